"""Coefficients that the rows do not identify."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastols
from fastols import FitWarning, ols
from tests.support import assert_close

RNG = np.random.default_rng(0)
U = np.array([1, 2, 3, 1, 3, 2, 1, 3, 5, 6.0])
NOISY_PRICE = np.float32(np.round(1.99 * U, 2)) / np.float32(U)


def estimates(fit):
    return fit.tidy().set_index("term").estimate


@given(st.integers(0, 10**6), st.booleans())
def test_no_coefficient_depends_on_the_order_of_the_terms(seed, intercept):
    rng = np.random.default_rng(seed)
    mixing = rng.choice([0, 0, 1, -2, 3], (rng.integers(2, 5), 4))
    X = rng.integers(-99, 99, (12, len(mixing))) @ mixing * 10.0 ** rng.integers(-6, 7, 4)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=rng.normal(size=12))
    design = np.column_stack(
        [X / np.maximum(np.abs(X).max(axis=0), 1e-99), np.ones((12, int(intercept)))]
    )
    rank = np.linalg.matrix_rank(design)
    identified = [np.linalg.matrix_rank(np.delete(design, j, 1)) < rank for j in range(4)]
    scaled = np.linalg.lstsq(design, frame.y)[0][:4] / np.maximum(np.abs(X).max(axis=0), 1e-99)
    orders = [f"y ~ {int(intercept)} + {' + '.join(order)}" for order in permutations("abcd")]
    for fit in (ols(orders, frame), ols(orders[seed % 24], frame)):
        for found in fit.coef()[list("abcd")].to_numpy():
            assert_close(found, np.where(identified, scaled, np.nan), rtol=1e-7)


def promotions():
    promo = np.arange(20) % 4 == 0
    frame = pd.DataFrame({"promo": promo * 1, "price": np.where(promo, 1.79, 1.99)})
    return frame.assign(u=RNG.uniform(1, 9, 20), t=RNG.normal(size=20))


@pytest.mark.parametrize("right", ["log(price) + promo + t", "t + promo + log(price)"])
def test_a_price_that_changes_only_on_promotion_has_no_elasticity(right):
    frame = promotions()
    with pytest.warns(FitWarning, match=r"rank_deficient.*'log\(price\)'") as caught:
        fit = ols(f"log(u) ~ {right}", frame)
    assert caught[0].message.counts == {"rank_deficient": 1}
    plain = ols("log(u) ~ promo + t", frame)
    assert list(estimates(fit).dropna().index) == ["t"]
    assert_close(estimates(fit)["t"], estimates(plain)["t"])
    assert_close(fit.predict(frame).predicted, plain.predict(frame).predicted)
    assert_close(fit.glance().aic, plain.glance().aic)
    assert fit.equation().equation.isna().all()
    assert fit.wald_test("promo").p_value.isna().all()
    assert fit.cov().promo.isna().all()


def test_a_term_is_not_tested_in_place_of_one_that_it_hides():
    frame = pd.DataFrame({"f": list("abc") * 6, "z": [1, 5, 2] * 6, "y": RNG.normal(size=18)})
    assert ols("y ~ f + z", frame).wald_test("f").p_value.isna().all()


def one_hot():
    frame = pd.get_dummies(pd.Series(list("abc") * 12), dtype=float)
    return frame.assign(g=np.arange(36) // 18, y=RNG.normal(size=36), x=RNG.normal(size=36), k=7)


def test_a_constant_and_the_last_of_a_full_set_cost_no_other_coefficient():
    frame = one_hot()
    found = ols("y ~ k + a + b + c + x", frame, by="g").coef()
    expected = ols("y ~ a + b + x", frame, by="g").coef()
    assert found[["k", "c"]].isna().all(axis=None)
    assert_close(found[["Intercept", "a", "b", "x"]], expected.iloc[:, 1:5])
    windows = fastols.rolling("y ~ k + a + b + c + x", frame, window=18).coef(prefix="")
    assert_close(windows.loc[[17, 35], ["Intercept", "a", "b", "x"]], expected.iloc[:, 1:5])


def test_a_group_that_lacks_that_last_column_lacks_its_baseline():
    found = ols("y ~ a + b + c + x", one_hot(), by="g", subset="g == 0 | c == 0").coef()
    assert found[["Intercept", "a", "b"]].notna().to_numpy().tolist() == [[True] * 3, [False] * 3]
    assert found.x.notna().all()


def test_columns_that_sum_to_one_in_only_some_groups_are_no_set():
    found = ols("y ~ a + b", one_hot(), by="g", subset="g == 0 | c == 0").coef()
    assert found.a.notna().tolist() == [True, False]


def test_with_no_intercept_the_first_full_set_stands_in_for_it():
    frame = one_hot().assign(p=np.arange(36) % 2, q=1 - np.arange(36) % 2)
    found, expected = (estimates(ols(f"y ~ 0 + a + b + c + p{q}", frame)) for q in (" + q", ""))
    assert_close(found, [*expected, None])


def test_columns_of_zeros_need_no_rows():
    frame = pd.DataFrame(
        {"day": np.arange(12) // 4, "run": np.arange(12) // 2, "y": RNG.random(12)}
    )
    assert ols("y ~ C(day) / C(run)", frame).glance().df_resid.tolist() == [6]


@pytest.mark.parametrize(
    "right",
    ["p", "log(p)", "I(1 / p)", "scale(p)", "I(p - 2)", "p + I(p^2)", "log(p) * t", "each(log(p))"],
)
def test_the_rounding_of_a_float32_is_not_signal(right):
    assert len(set(NOISY_PRICE)) > 1
    frame = pd.DataFrame({"u": U, "p": NOISY_PRICE, "t": np.arange(10.0)})
    glance = ols(f"log(u) ~ {right}", frame).glance()
    assert glance.df_model.tolist() == [right.count("* t")]


def test_a_float32_keeps_its_real_signal():
    year, (x, y) = np.float32(np.arange(2000, 2020)), RNG.normal(size=(2, 20))
    frame = pd.DataFrame({"year": year, "x": np.float32(x), "y": y, "f": list("ab") * 10})
    for right in ["year + I(year^2) + I(year^3)", "log(year) + exp(9 * x)", "I(x * (f == 'a'))"]:
        assert ols(f"y ~ {right}", frame).glance().status.tolist() == ["ok"]
