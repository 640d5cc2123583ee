"""``lasso`` and ``ridge``: against glmnet, the optimality conditions, and their own promises."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastols
from fastols import DataError
from fastols.estimators import crossvalidated, penalised
from fastols.thresholds import THRESHOLDS
from tests.penalties import problems
from tests.support import ROOT, assert_close, assert_tables_close, values

GLMNET = json.loads((ROOT / "tests" / "r" / "penalties.json").read_text())
FORMULA = "y ~ a + b + c + f"


@pytest.fixture(scope="module")
def birds(penguins):
    """The rows that tests/r/penalties.R makes."""
    frame = penguins.to_pandas().assign(row=np.arange(344)).dropna()
    frame = frame.assign(fold=frame.row % 5, w=1 + frame.row % 3, year=frame.year - 2008)
    return pa.Table.from_pandas(frame, preserve_index=False)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(3)
    a, b, c, noise = rng.normal(size=(4, 400))
    f = rng.choice(list("pqr"), 400)
    columns = {"g": rng.integers(5, size=400), "a": a, "b": a + b, "c": c, "f": f}
    columns |= {"y": 1 + 2 * a - b + (f == "q") + noise, "z": b + noise}
    columns |= {"w": rng.integers(3, size=400), "fold": rng.choice(list("uvwx"), 400)}
    return pa.table({**columns, "c": pa.array(c, mask=rng.random(400) < 0.05)})


def estimates(fit):
    return values(fit.tidy(), "estimate").reshape(len(fit), -1)


@pytest.mark.parametrize("case", GLMNET.values(), ids=GLMNET)
def test_fits_and_cross_validation_equal_glmnet(birds, case):
    options, groups = {**case["options"], "data": birds, "by": "species"}, case["groups"]
    for rule in ("cv", "cv_1se"):
        fit = fastols.lasso(**options, penalty=rule, folds="fold")
        assert_close(fit.glance()["penalty"], [one[rule]["penalty"] for one in groups])
        assert_close(estimates(fit), [one[rule]["estimates"] for one in groups], 1e-6, 1e-5)
    for name in ("penalty", "n_nonzero", "cv_rmse", "cv_mse_std_error"):
        found = values(fit.path(), name).reshape(-1, 100)[:, ::9]
        assert_close(found, [one[name] for one in groups], 1e-6, note=name)
    listed = fastols.lasso(**options, penalty=groups[0]["penalty"]).filter(species="Adelie")
    assert_close(listed.coef()["penalty"], groups[0]["penalty"])
    assert_close(estimates(listed), groups[0]["estimates"], 1e-6, 1e-5)


@given(problems(widths=(1, 4, 12, 45)), st.sampled_from([0.3, 1e-3, "cv"]))
def test_solutions_are_optimal(problem, penalty):
    names = np.array([f"x{j}" for j in range(problem.x.shape[1])])
    fit = fastols.lasso(
        "y ~ ." if problem.intercept else "y ~ 0 + .",
        {**dict(zip(names.tolist(), problem.x.T, strict=True)), "y": problem.y, "w": problem.w},
        weights="w",
        penalty=penalty,
        l1_ratio=problem.l1_ratio,
        standardize=problem.standardize,
        unpenalized=names[~problem.penalised],
        bounds=dict(zip(names, zip(problem.lower, problem.upper, strict=True), strict=True)),
    )
    (glance,) = fit.glance().to_pylist()
    assert glance["status"] == "ok"
    assert problem.violation(estimates(fit)[0], glance["penalty"]) < 1e-9


def test_ridge_is_its_closed_form_and_has_no_errors(rows):
    fit = fastols.ridge("y ~ a + b", rows, penalty=0.7)
    x, y = np.column_stack([values(rows, "a"), values(rows, "b")]), values(rows, "y")
    gram, z = np.corrcoef(x.T), (x - x.mean(axis=0)) / x.std(axis=0)
    inverse = np.linalg.inv(gram + 0.7 / y.std() * np.eye(2))
    slopes = inverse @ z.T @ y / 400 / x.std(axis=0)
    residuals = y - y.mean() - (x - x.mean(axis=0)) @ slopes
    assert_close(estimates(fit)[0, 1:], slopes)
    assert fit.augment().column_names == ["fitted", "resid"]
    assert_close(fit.augment()["resid"], residuals)
    assert_close(fit.predict(rows)["predicted"], y - residuals)
    known = {
        name: value for name, value in fit.glance().to_pylist()[0].items() if value is not None
    }
    assert known == {
        "status": "ok",
        "nobs": 400,
        "n_dropped": 0,
        "penalty": 0.7,
        "df_model": pytest.approx((inverse @ gram).trace()),
        "r_squared": pytest.approx(1 - residuals.var() / y.var()),
        "rss": pytest.approx(residuals @ residuals),
    }
    assert [name for name in fit.tidy().column_names if not fit.tidy()[name].null_count] == [
        *("term", "estimate", "status")
    ]
    assert fit.predict(rows)["se_fit"].null_count == 400


@pytest.mark.parametrize("folds", [7, "fold"])
@pytest.mark.parametrize("formula", [FORMULA, "scale(y) ~ poly(a, 2) + center(b) + f"])
def test_row_order_threads_blocks_and_files_change_nothing(
    rows, folds, formula, tmp_path, monkeypatch
):
    options = {"by": "g", "weights": "w", "folds": folds}
    expected = fastols.lasso(formula, rows, threads=1, **options)
    shuffled = rows.take(np.random.default_rng(0).permutation(400))
    pq.write_table(shuffled, tmp_path / "rows.parquet", row_group_size=70)
    for data in (shuffled, tmp_path / "rows.parquet", rows.sort_by("g")):
        assert_tables_close(fastols.lasso(formula, data, **options).path(), expected.path())
    monkeypatch.setattr(THRESHOLDS, "fewest_block_rows", 64)
    monkeypatch.setattr(THRESHOLDS, "fold_bytes", 1)
    one, many = (fastols.lasso(formula, rows, threads=n, **options) for n in (1, 3))
    assert one.path() == many.path() and one.coef() == many.coef()
    assert_tables_close(one.path(), expected.path())


@pytest.mark.parametrize("folds", [5, "fold"])
def test_a_model_is_that_of_its_own_rows_and_terms(rows, folds):
    alone = fastols.lasso("y ~ f + a + c", rows, subset="g == 2", folds=folds).path()
    together = (
        (["y ~ a + c + f", "z ~ b + c"], {"formula": "y ~ a + c + f"}),
        ("each(z, y) ~ c + a + f", {"response": "y"}),
        ("y ~ each(b, c) + a + f", {"predictor": "c"}),
    )
    for formula, key in together:
        path = fastols.lasso(formula, rows, by="g", folds=folds).filter(g=2, **key).path()
        assert_tables_close(path.select(alone.column_names), alone)
    reader = fastols.lasso("y ~ f + a + c", rows.to_reader(90), subset="g == 2", folds=folds)
    assert_tables_close(reader.path(), alone)


def test_dealing_spreads_equal_rows_and_skips_unusable_ones(rows):
    few = rows.slice(0, 12).to_pandas().drop(columns="c")
    tripled = pd.concat([few.assign(fold=k, w=1) for k in range(3)])
    unusable = pd.concat([few.assign(a=np.nan, w=1), few.assign(w=0)]).assign(fold=0)
    dealt = fastols.lasso("y ~ a + b", pd.concat([tripled, unusable]), weights="w", folds=3)
    assert_close(
        dealt.path().cv_rmse, fastols.lasso("y ~ a + b", tripled, folds="fold").path().cv_rmse
    )
    singly = fastols.lasso("y ~ a + b", few.assign(fold=range(12)), folds="fold")
    assert_close(fastols.lasso("y ~ a + b", few, folds=10**9).path().cv_rmse, singly.path().cv_rmse)


@pytest.mark.parametrize("unit", [1e-150, 1e3, 1e150])
def test_units_change_nothing(rows, unit):
    frame = rows.to_pandas()
    scaled = frame.assign(a=frame.a * unit, y=frame.y * unit, b=frame.b + 1e6, w=frame.w * 1e9)
    fit, other = (
        fastols.lasso(FORMULA, data, l1_ratio=0.5, weights="w", folds="fold")
        for data in (frame, scaled)
    )
    assert_close(other.tidy().estimate[1:], fit.tidy().estimate[1:] * [1, *[unit] * 4], 1e-7)
    assert_close(other.glance().cv_rmse, fit.glance().cv_rmse * unit)


def test_a_time_is_penalised_and_bounded_by_the_day(rows):
    days = rows.append_column("n", pa.array(np.arange(400.0)))
    dates = rows.append_column("n", pa.array(np.arange(400).astype("datetime64[D]")))
    for options in ({"standardize": False}, {"bounds": {"n": (-1e-5, 1e-5)}}):
        a, b = (fastols.ridge("y ~ a + n", one, penalty=50, **options) for one in (days, dates))
        assert_close(estimates(b), estimates(a))


def test_a_bounded_intercept_is_held(rows):
    fit = fastols.ridge("y ~ a + b", rows, penalty=0, bounds={"Intercept": (None, -1)})
    x, y = np.column_stack([values(rows, "a"), values(rows, "b")]), values(rows, "y")
    slopes = np.linalg.lstsq(x, y + 1)[0]
    assert_close(estimates(fit)[0], [-1, *slopes])
    assert_close(fit.predict(rows)["predicted"], x @ slopes - 1)


def test_statuses():
    data = {
        "g": [0, 1, 1, 2, 2, 2, 3, 3, 3, 4],
        "x": [1, 1, 2, 1, 2, np.inf, 1, 2, 3, None],
        "y": [5, 1, 2, 1, 2, 3, 7, 7, 7, 1],
    }
    with pytest.warns(fastols.FitWarning, match="invalid_values"):
        fixed = fastols.lasso("y ~ x", data, by="g", penalty=0.1)
    lacking = ["ok", "invalid_values", "ok", "too_few_rows"]
    assert fixed.coef()["status"].to_pylist() == ["ok", *lacking]
    assert_close(estimates(fixed), [[5, 0], [0.3, 0.8], [np.nan] * 2, [7, 0], [np.nan] * 2])
    chosen = fastols.lasso("y ~ x", data, by="g")
    assert chosen.coef()["status"].to_pylist() == ["too_few_rows", *lacking]
    assert (
        chosen.glance()["penalty"].null_count * 100 == chosen.path()["n_nonzero"].null_count == 300
    )
    assert len(fastols.lasso("y ~ x", data, by="g", min_obs=3).filter(status="ok")) == 1
    for folds in (3, "g"):
        assert not fastols.lasso("y ~ x", data, subset="y > 9", folds=folds).path().num_rows


@pytest.mark.parametrize("module", [penalised, crossvalidated])
def test_a_model_that_does_not_converge_has_no_numbers(rows, module, monkeypatch):
    monkeypatch.setattr(module, "OPTIMAL", -1.0)
    with pytest.warns(fastols.FitWarning, match="not_converged"):
        fit = fastols.lasso(FORMULA, rows)
    known = [name for name, value in fit.glance().to_pylist()[0].items() if value is not None]
    assert known == ["status", "nobs", "n_dropped"] and np.isnan(estimates(fit)).all()
    assert set(fit.predict(rows)["status"].to_pylist()) == {"not_converged"}


def test_a_fit_survives_saving_and_pickling(rows, tmp_path):
    options = {"by": "g", "bounds": {"b": (-0.5, None)}, "unpenalized": "f", "folds": "fold"}
    for penalty in ("cv_1se", 0.1, [0.1]):
        fit = fastols.lasso("y ~ . - z - w", rows, penalty=penalty, **options)
        assert fit.terms == ["Intercept", "a", "b", "c", "f[T.q]", "f[T.r]"]
        fit.save(tmp_path / "model.parquet")
        for other in (fastols.load(tmp_path / "model.parquet"), pickle.loads(pickle.dumps(fit))):
            assert other.glance() == fit.glance() and other.path() == fit.path()
            assert other.predict(rows.drop_columns("fold")) == fit.predict(rows)


@pytest.mark.parametrize("penalty", [0.05, [0.3, 0.01]])
def test_more_rows_give_the_fit_of_all(rows, penalty):
    def fit(data):
        return fastols.lasso(FORMULA, data, penalty=penalty, l1_ratio=0.5, by="g")

    assert_tables_close(fit(rows[:150]).with_rows(rows[150:]).tidy(), fit(rows).tidy())
    assert_tables_close(
        fastols.combine([fit(rows[:150]), fit(rows[150:])]).coef(), fit(rows).coef()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"penalty": bad}, "penalty must") for bad in (-1, "aic", [], [1, np.nan], np.inf, None)),
        *(({"l1_ratio": bad}, "l1_ratio") for bad in (1.5, "half", np.nan)),
        *(({"folds": bad}, "folds must") for bad in (1, 2.5, [1, 2])),
        ({"folds": "flod"}, "Did you mean 'fold'"),
        ({"folds": "g", "by": "g"}, "is also in by"),
        ({"standardize": "no"}, "standardize"),
        ({"unpenalized": ["aa"]}, "Did you mean 'a'"),
        ({"bounds": {"d*": (0, 1)}, "penalty": 1}, "no coefficient"),
        ({"bounds": (0, 1)}, "is a dict"),
        *(({"bounds": {"a": bad}}, "lower and an upper") for bad in (0, (1, 0), (np.nan, 1), "01")),
        ({"bounds": {"a": (1, 2)}}, "must hold 0"),
    ],
)
def test_bad_options_are_explained(rows, options, message):
    with pytest.raises(DataError, match=message):
        fastols.lasso(FORMULA, rows, **options)


def test_what_needs_least_squares_is_refused(rows):
    fit = fastols.lasso(FORMULA, rows)
    for call in (fit.anova, fit.cov, fit.vif, fit.diagnose, lambda: fit.augment("leverage")):
        with pytest.raises(DataError, match="penalised fit"):
            call()
    with pytest.raises(DataError, match="intervals"):
        fit.predict(rows, interval="prediction")
    with pytest.raises(DataError, match="cross-validated"):
        fit.with_rows(rows[:9])
    with pytest.raises(DataError, match="Only a penalised"):
        fastols.ols(FORMULA, rows).path()


def test_the_plot_shows_the_path(rows, tmp_path):
    fit = fastols.lasso(FORMULA, rows)
    slopes, errors = fit.plot("path").axes
    assert_close(errors.lines[0].get_ydata(), values(fit.path(), "cv_rmse"))
    assert_close(errors.lines[1].get_xdata()[0], values(fit.glance(), "penalty")[0])
    drawn = np.array([line.get_ydata() for line in slopes.lines[:-1]])
    assert_close((drawn != 0).sum(axis=0), values(fit.path(), "n_nonzero"))
    assert len(fastols.ridge(FORMULA, rows, penalty=1).plot().axes) == 1
    assert "CV RMSE" in fit.summary()
    fit.report(tmp_path / "page.html")
    assert "The fit at each penalty" in (tmp_path / "page.html").read_text("utf-8")


def test_a_sum_coded_factor_is_cross_validated_as_its_columns(rows):
    frame = rows.slice(0, 40).to_pandas()
    last = (frame.f == "r") * 1.0
    frame = frame.assign(p=(frame.f == "p") - last, q=(frame.f == "q") - last, fold=range(40))
    expected = fastols.lasso("y ~ a + p + q", frame, folds="fold").path()
    assert_close(fastols.lasso("y ~ a + C(f, Sum)", frame, folds=40).path(), expected)
    dealt = (fastols.lasso("y ~ a * C(f, Sum)", one).path() for one in (frame, frame[::-1]))
    assert_close(*dealt)
