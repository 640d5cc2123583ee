"""Polars expressions, against NumPy on each group's or window's rows alone."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import fastols
import fastols.polars as fp
from tests.support import assert_close, run_python

ENGINES = ["in-memory", "streaming"]


def panel(n=240, seed=0):
    """Four groups in no order, one with a null key; and times that are not in row order."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, n))
    keys = pl.Series([["a", "b", "c", None][k] for k in rng.integers(0, 4, n)], dtype=pl.String)
    columns = {"g": keys, "t": rng.permutation(n), "w": rng.uniform(1, 3, n), "x": x, "z": z}
    return pl.DataFrame(columns | {"y": 1 + 2 * x - z + noise})


def line(rows, weights=1.0):
    root = np.sqrt(weights) * np.ones(len(rows))
    design = np.column_stack([np.ones(len(rows)), rows["x"]])
    estimate = np.linalg.lstsq(design * root[:, None], rows["y"].to_numpy() * root)[0]
    return estimate, rows["y"].to_numpy() - design @ estimate


def by_group(frame):
    """Each row's residual and slope under its group's weighted line."""
    resid, slope = np.empty((2, len(frame)))
    for rows in frame.with_row_index().partition_by("g"):
        estimate, resid[rows["index"]] = line(rows, rows["w"].to_numpy())
        slope[rows["index"]] = estimate[1]
    return resid, slope


def by_window(frame, size):
    slope = np.full(len(frame), np.nan)
    for rows in frame.with_row_index().sort("t").partition_by("g"):
        for stop in range(size, len(rows) + 1):
            slope[rows["index"][stop - 1]] = line(rows[stop - size : stop])[0][1]
    return slope


@pytest.mark.parametrize("engine", ["eager", *ENGINES])
@pytest.mark.parametrize("grouping", ["by", "over"])
def test_each_row_gets_its_own_value(engine, grouping):
    frame, by = panel(), "g" if grouping == "by" else None
    wanted = {
        "resid": fp.augment("y ~ x", "resid", by=by, weights="w"),
        "slope": fp.augment("y ~ x", "x", by=by, weights="w"),
        "beta": fp.rolling("y ~ x", "x", by=by, order_by="t", window=9),
    }
    wanted = wanted if by else {name: one.over("g") for name, one in wanted.items()}
    if engine == "eager":
        found = frame.with_columns(**wanted)
    else:
        pieces = [piece.lazy() for piece in frame.iter_slices(50)]
        found = pl.concat(pieces).with_columns(**wanted).collect(engine=engine)
    assert_frame_equal(found.select(frame.columns), frame)
    for name, expected in zip(wanted, [*by_group(frame), by_window(frame, 9)], strict=True):
        assert_close(found[name].to_list(), expected, note=name)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "later",
    [
        lambda rows: rows.filter(pl.col("x") > 0),
        lambda rows: rows.filter(pl.col("g") == "a"),
        lambda rows: rows.head(30),
        lambda rows: rows.slice(100, 30),
        lambda rows: rows.tail(30),
        lambda rows: rows.sort("t").head(30),
    ],
)
def test_a_later_filter_or_slice_does_not_change_the_fitted_rows(tmp_path, engine, later):
    frame = panel()
    frame.write_parquet(tmp_path / "rows.parquet", row_group_size=40)
    wanted = {
        "resid": fp.augment("y ~ x", "resid"),
        "beta": fp.rolling("y ~ x", "x", by="g", order_by="t", window=9),
    }
    query = later(pl.scan_parquet(tmp_path / "rows.parquet").with_columns(**wanted))
    expected = frame.with_columns(resid=line(frame)[1], beta=by_window(frame, 9)).fill_nan(None)
    assert_frame_equal(query.collect(engine=engine), later(expected))


@pytest.mark.parametrize("starts", [(0, 80, 160), (0, 160, 80), (0, 80, 80)])
def test_slices_of_one_array_are_rejoined_only_if_they_are_in_its_order(starts):
    whole = panel()
    frame = pl.concat([whole.slice(start, 80) for start in starts], rechunk=False)
    assert fp._rejoined(frame["x"]).n_chunks() == (1 if starts == (0, 80, 160) else 3)
    assert_close(frame.select(fp.augment("y ~ x"))["resid"].to_list(), line(frame)[1])


@given(st.integers(0, 99), st.integers(40, 200))
def test_any_order_of_the_rows_gives_each_the_same_values(seed, n):
    frame, wanted = panel(n, seed), fp.augment("y ~ x + z", ["resid", "z"], by="g")
    assert_frame_equal(
        frame.sort("t").with_columns(wanted), frame.with_columns(wanted).sort("t"), abs_tol=1e-9
    )


def test_a_list_gives_a_struct_whose_schema_is_known_without_a_run():
    frame, names = panel(), ["cooks_d", "Intercept", "dfbetas_x"]
    query = frame.lazy().select(fp.augment("y ~ x", names))
    assert query.collect_schema() == {"fit": pl.Struct(dict.fromkeys(names, pl.Float64))}
    expected = fastols.ols("y ~ x", frame).augment(["cooks_d", "dfbetas"])
    expected = expected.with_columns(Intercept=line(frame)[0][0]).select(names)
    assert_frame_equal(query.collect().unnest("fit"), expected)
    both = frame.select(fp.rolling("y ~ x", ["resid", "x"], window=len(frame))).item(-1, 0)
    assert both == pytest.approx({"resid": line(frame)[1][-1], "x": line(frame)[0][1]})


def test_only_the_columns_that_are_named_are_read():
    wanted = fp.augment("Y ~ Q('x')", by="g", subset="z > -1", vcov="cluster:t")
    assert "5/6 COLUMNS" in panel().lazy().select(wanted).explain()


def test_weights_may_be_an_expression():
    frame = panel()
    found = frame.select(fp.augment("y ~ x", weights="1 / w^2"))
    assert_close(found["resid"].to_list(), line(frame, frame["w"].to_numpy() ** -2)[1])


def test_effects_are_absorbed():
    frame = panel().drop_nulls()
    within = frame.with_columns(pl.col("x", "y") - pl.col("x", "y").mean().over("g"))
    assert_close(frame.select(fp.augment("y ~ x | g"))["resid"].to_list(), line(within)[1])


def test_names_mean_what_they_do_in_a_plain_call():
    names = {"y": "Sales ", "x": "^a.*$", "z": "status", "w": "1 / (w"}
    frame, options = panel().rename(names), {"by": "G", "weights": "1 / (w"}
    for formula in ("sales ~ `^a.*$` + status", "sales ~ . - t"):
        fit = fastols.ols(formula, frame, **options)
        found = frame.select("g", fp.augment(formula, ["resid", "status"], **options)).unnest("fit")
        assert_close(found["resid"].to_list(), fit.augment()["resid"].to_list())
        slopes = found.unique("g").sort("g", nulls_last=True)["status"]
        assert_close(slopes.to_list(), fit.tidy(terms="status")["estimate"].to_list())


def test_a_group_outside_the_subset_and_a_frame_of_no_rows_get_no_numbers():
    frame, wanted = panel(), fp.augment("y ~ x", "x", by="g", subset="g == 'a'")
    assert frame.select(wanted)["x"].is_not_null().equals(frame["g"].eq_missing("a"))
    nothing = frame.clear().select(fp.augment("y ~ g", "g[T.b]"))
    assert nothing.schema == {"g[T.b]": pl.Float64} and nothing.is_empty()


@pytest.mark.parametrize("function", [fp.augment, fp.rolling])
@pytest.mark.parametrize("formula", [["y ~ x", "y ~ z"], "each(y, z) ~ x", "y ~ each(x, z)"])
def test_several_models_a_row_are_refused_at_once(function, formula):
    with pytest.raises(fastols.FormulaError, match="one formula"):
        function(formula, "resid")


@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("y ~ x", "resids", "Did you mean 'resid'"),
        ("y ~ x", [], "Name a column"),
        ("y ~ leverage", "leverage", r"I\(leverage\)"),
        ("y ~ q", "resid", "no column 'q'"),
        ("p ~ q", "resid", "no column 'p'"),
    ],
)
def test_refusals(formula, columns, message):
    with pytest.raises(fastols.FastolsError, match=message):
        panel().rename({"z": "leverage"}).select(fp.augment(formula, columns))


def test_a_misspelt_option_fails_before_the_query_runs():
    with pytest.raises(TypeError, match="weight"):
        fp.augment("y ~ x", weight="w")


def test_polars_is_imported_late_and_its_absence_is_explained():
    script = "import sys, fastols; assert 'polars' not in sys.modules; "
    result = run_python("-c", script + "sys.modules['polars'] = None; fastols.polars")
    assert 'pip install ".[polars]"' in result.stderr.splitlines()[-1]
