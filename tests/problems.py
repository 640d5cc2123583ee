"""Small ragged tables for Hypothesis, and a naive twin of ``ols`` built on statsmodels."""

import numpy as np
import pandas as pd
import patsy
import pyarrow as pa
import statsmodels.api as sm
from hypothesis import strategies as st

from tests.support import assert_close

FORMULAS = [
    "y ~ x",
    "y ~ x + z + u",
    "y ~ x + f",
    "y ~ x * f",
    "y ~ 0 + f + z",
    "y ~ 0 + x + u",
    "y ~ x * z",
    "y ~ 1",
]


@st.composite
def tables(draw, most_rows=40):
    """Groups with nulls, zero weights, absent levels, constant, aliased and exactly fitted columns."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    groups = []
    for key, n in enumerate(draw(st.lists(st.integers(1, most_rows), min_size=1, max_size=4))):
        x, z, u, noise = rng.normal(size=(4, n))
        quirk = draw(st.sampled_from(["", "", "constant", "alias", "exact", "offset"]))
        x = np.full(n, 0.1) if quirk == "constant" else x + 100 * (quirk == "offset")
        u = 2 * x - z + 1 if quirk == "alias" else u
        f = rng.choice(list(draw(st.sampled_from(["abc", "abc", "ab", "bc", "c"]))), n)
        y = 1 + 2 * x + (0 if quirk == "exact" else z * rng.integers(2) + (f == "b") + noise)
        weights = rng.choice([0, 0.5, 1, 3], n, p=[0.05, 0.3, 0.35, 0.3])
        groups.append(
            pd.DataFrame({"g": key, "x": x, "z": z, "u": u, "f": f, "y": y, "w": weights})
        )
    frame = pd.concat(groups, ignore_index=True)
    rate = draw(st.sampled_from([0, 0.1]))
    for name in "xzfyw":
        frame.loc[rng.random(len(frame)) < rate, name] = None
    if draw(st.booleans()):
        frame = frame.sample(frac=1, random_state=rng)
    return pa.Table.from_pandas(frame, preserve_index=False)


def usable_rows(frame, formula, weights):
    rows = frame.dropna(
        subset=[name for name in "xzufy" if name in formula] + ["w"] * bool(weights)
    )
    return rows[rows.w > 0] if weights else rows


def naive_fit(rows, formula, weights):
    """What R does with one group's usable rows; ``None`` if there are too few."""
    if rows.empty:
        return None
    y, X = patsy.dmatrices(formula, rows.astype({"f": object}), return_type="dataframe")
    if len(X) < X.any().sum():
        return None
    order = sorted(X.columns, key=lambda name: (name.count(":"), formula.find(name[0], 2)))
    kept = []
    for name in order:
        if np.linalg.matrix_rank(X[[*kept, name]], tol=1e-9) > len(kept):
            kept.append(name)
    model = sm.WLS(y.y, X[kept], rows.w if weights else 1.0, hasconst="Intercept" in X)
    result = model.fit(method="qr")
    result.n_listed = X.shape[1]
    # A coefficient is identified if the rank falls without it, once constants are set aside.
    varying = X.loc[:, (X.nunique() > 1) | (X.columns == "Intercept") | ("Intercept" not in X)]
    ranks = {
        name: np.linalg.matrix_rank(varying.drop(columns=name), tol=1e-9)
        if varying.shape[1] > 1
        else 0
        for name in kept
    }
    result.identified = [name for name in kept if ranks[name] < len(kept)]
    return result


def assert_equals_twin(fit, table, formula, weights):
    """Check each group of a fit by ``g`` against ``naive_fit``."""
    frame = table.to_pandas()
    usable = usable_rows(frame, formula, weights)
    tidy, augmented = fit.tidy().to_pandas(), fit.augment().to_pandas()
    for glance in fit.glance().to_pylist():
        rows = usable[usable.g == glance["g"]]
        assert (glance["nobs"], glance["n_dropped"]) == (
            len(rows),
            (frame.g == glance["g"]).sum() - len(rows),
        )
        twin = naive_fit(rows, formula, weights)
        assert (glance["status"] == "too_few_rows") == (twin is None)
        if twin is None:
            continue
        assert glance["df_resid"] == twin.df_resid
        assert_close(augmented.fitted[rows.index], twin.fittedvalues, atol=1e-9)
        lacks_baseline = "f" in formula and "0" not in formula and rows.f.min() != usable.f.min()
        if twin.df_resid == 0 or twin.ssr < 1e-18:
            assert glance["status"] == ("perfect_fit" if twin.df_resid else "saturated")
            continue
        own = tidy[tidy.g == glance["g"]].set_index("term")
        if lacks_baseline:
            assert glance["status"] == "baseline_absent"
            assert list(own.estimate.dropna().index) == [
                name for name in twin.identified if name == "x" and "*" not in formula
            ]
        else:
            assert glance["status"] == ("ok" if len(twin.params) == len(own) else "rank_deficient")
            expected = np.column_stack(
                [twin.params, twin.bse, twin.tvalues, twin.pvalues, twin.conf_int()]
            )
            expected = expected[twin.params.index.isin(twin.identified)]
            assert_close(own.dropna().iloc[:, 1:7], expected, rtol=1e-7, atol=1e-10)
        names = ["r_squared", "adj_r_squared", "log_lik", "aic", "rss"]
        expected = [twin.rsquared, twin.rsquared_adj, twin.llf, twin.aic + 2, twin.ssr]
        assert_close([glance[name] for name in names], expected, atol=1e-10)
        if glance["df_model"]:
            assert_close(
                [glance["f_value"], glance["f_p_value"]],
                [twin.fvalue, twin.f_pvalue],
                rtol=1e-7,
                atol=1e-10,
            )
