"""Saved models. The files in ``saved/`` are never rewritten; those of version 1 are tested here."""

import hashlib
import itertools
import json
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf

import fastols
from fastols import DataError
from tests.support import ROOT, assert_close, assert_tables_close

SAVED = ROOT / "tests" / "saved"
SIZES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm"]
RECIPES = {
    "factors": lambda data: fastols.ols(
        "body_mass_g ~ flipper_length_mm * sex",
        data,
        by="species",
        weights="bill_depth_mm",
        subset="year > 2007",
    ),
    "learnt": lambda data: fastols.ols(
        "body_mass_g ~ poly(flipper_length_mm, 2) + center(bill_depth_mm)", data, by="species"
    ),
    "robust": lambda data: fastols.ols(
        "body_mass_g ~ flipper_length_mm", data, by="species", vcov="HC3"
    ),
    "each": lambda data: fastols.ols("each(body_mass_g, bill_depth_mm) ~ sex", data, by="species"),
    "selected": lambda data: fastols.select_terms(
        fastols.make_formula("body_mass_g", SIZES), data, by="species"
    ),
}


def version_1(name, penguins):
    """A saved fit's Gentoo models, and their rows."""
    fit = fastols.load(SAVED / f"v1_{name}.parquet").filter(species="Gentoo")
    return fit, penguins.to_pandas().query("species == 'Gentoo'").dropna(subset=SIZES)


def assert_coefficients(fit, expected):
    assert_close(fit.tidy()["estimate"], expected.params[fit.tidy()["term"].to_pylist()])
    assert_close(fit.tidy()["std_error"], expected.bse[fit.tidy()["term"].to_pylist()])


def test_version_1_with_factors_and_weights_grows(penguins):
    _, rows = version_1("factors", penguins)
    fit = fastols.load(SAVED / "v1_factors.parquet").with_rows(penguins).filter(species="Gentoo")
    twice = pd.concat([rows, rows]).query("year > 2007").dropna()
    formula = "body_mass_g ~ flipper_length_mm * sex"
    assert_coefficients(fit, smf.wls(formula, twice, weights=twice.bill_depth_mm).fit())


def test_version_1_with_learnt_transforms_predicts(penguins):
    fit, rows = version_1("learnt", penguins)
    formula = "body_mass_g ~ flipper_length_mm + I(flipper_length_mm**2) + bill_depth_mm"
    expected, found = smf.ols(formula, rows).fit().get_prediction(rows[:9]), fit.predict(rows[:9])
    assert_close(found["predicted"], expected.predicted_mean)
    assert_close(found["se_fit"], expected.se_mean)


def test_version_1_with_robust_errors(penguins):
    fit, rows = version_1("robust", penguins)
    assert_coefficients(fit, smf.ols("body_mass_g ~ flipper_length_mm", rows).fit(cov_type="HC3"))


@pytest.mark.parametrize("response", ["body_mass_g", "bill_depth_mm"])
def test_version_1_with_each(penguins, response):
    fit, rows = version_1("each", penguins)
    assert_coefficients(fit.filter(response=response), smf.ols(f"{response} ~ sex", rows).fit())


def test_version_1_with_a_search(penguins):
    fit, rows = fastols.load(SAVED / "v1_selected.parquet"), penguins.to_pandas()
    subsets = [terms for k in (1, 2, 3) for terms in itertools.combinations(SIZES, k)]
    for species, own in rows.groupby("species"):
        fits = [smf.ols("body_mass_g ~ " + " + ".join(terms), own).fit() for terms in subsets]
        best = min(fits, key=lambda one: one.bic)
        assert fit.filter(species=species).tidy()["term"].to_pylist() == list(best.params.index)
        assert_coefficients(fit.filter(species=species), best)


MORE_RECIPES = {
    "no keys": lambda data: fastols.ols("body_mass_g ~ . - island", data),
    "no rows": lambda data: fastols.ols("body_mass_g ~ sex", data[:0], by="species"),
    "failed": lambda data: fastols.ols("body_mass_g ~ sex", data, by=["sex", "year"], min_obs=55),
    "list": lambda data: fastols.ols(
        ["year ~ sex", "year ~ island", "year ~ 1"], data, by="species"
    ),
    "clusters": lambda data: fastols.ols("body_mass_g ~ sex", data, vcov=fastols.Cluster("year")),
    "narrowed": lambda data: fastols.ols("year ~ each('bill_*')", data, by="sex").filter(
        predictor="bill_depth_mm", sex="male"
    ),
    "places": lambda data: fastols.select_terms("body_mass_g ~ sex + year", data, top=3),
}


def reloaded(fit, folder):
    fit.save(folder / "model.parquet")
    return fastols.load(folder / "model.parquet")


@pytest.mark.parametrize("name", RECIPES | MORE_RECIPES)
def test_saving_and_pickling_change_no_bit(penguins, tmp_path, name):
    fit = (RECIPES | MORE_RECIPES)[name](penguins)
    for copy in (reloaded(fit, tmp_path), pickle.loads(pickle.dumps(fit))):
        for method in ("coef", "tidy", "glance", "cov", "vif"):
            assert_tables_close(getattr(copy, method)(), getattr(fit, method)(), 0, 0)
        if name not in ("list", "places"):
            assert_tables_close(
                copy.predict(penguins, "prediction"), fit.predict(penguins, "prediction"), 0, 0
            )
        assert repr(copy) == repr(fit)


@pytest.mark.parametrize(
    "key",
    [
        pa.array([1, 0], pa.timestamp("s", "Asia/Tokyo")),
        pa.array([1001, 1000], pa.timestamp("ns")),
        pa.array([86_400_000, 0], pa.date64()),
        pa.array([2**64 - 1, 0], pa.uint64()),
        pa.array([2, 1], pa.decimal128(5, 2)),
        pa.array([True, False]),
        pa.DictionaryArray.from_arrays([1, 0], ["z", "a"], ordered=True),
    ],
    ids=lambda key: str(key.type),
)
def test_keys_and_levels_keep_their_types(tmp_path, key):
    table = pa.table(
        {"g": key.take([0, 0, 1, 1] * 2), "k": key.take([0, 1] * 4), "y": np.arange(8) ** 2}
    )
    fit = fastols.ols("y ~ factor(k)", table, by="g")
    copy = reloaded(fit, tmp_path)
    assert copy.coef().equals(fit.coef())
    assert_close(copy.predict(table)["predicted"], np.tile([8, 13, 20, 29], 2))


@pytest.mark.parametrize(
    ("convert", "kind"), [(pa.Table.to_pandas, pd.DataFrame), (pl.from_arrow, pl.DataFrame)]
)
def test_the_table_type_is_kept_if_installed(penguins, tmp_path, monkeypatch, convert, kind):
    fit = reloaded(RECIPES["robust"](convert(penguins)), tmp_path)
    assert isinstance(fit.glance(), kind)
    monkeypatch.setitem(sys.modules, kind.__module__.split(".")[0], None)
    assert isinstance(fit.glance(), pa.Table)


@pytest.mark.parametrize("method", ["augment", "diagnose"])
def test_a_loaded_fit_says_that_it_has_no_rows(method):
    with pytest.raises(DataError, match="needs the rows"):
        getattr(fastols.load(SAVED / "v1_factors.parquet"), method)()


def test_loading_from_a_uri():
    assert len(fastols.load((SAVED / "v1_factors.parquet").as_uri())) == 3


def test_every_changed_byte_is_noticed(tmp_path):
    content, path = (SAVED / "v1_factors.parquet").read_bytes(), tmp_path / "model.parquet"
    for place in range(0, len(content), 7):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(DataError, match=r"model\.parquet"):
            fastols.load(path)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        (SAVED / "v1_each.parquet").read_bytes()[:-9],
        (ROOT / "data/penguins.parquet").read_bytes(),
        pickle.dumps({}),
    ],
    ids=["empty", "cut", "foreign", "pickle"],
)
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "model.parquet").write_bytes(content)
    with pytest.raises(DataError, match=r"model\.parquet"):
        fastols.load(tmp_path / "model.parquet")


def rewritten(path, columns, footer):
    """A saved model with some changes, and the checksum that docs/format.md describes."""
    original, blank = SAVED / "v1_factors.parquet", b"-" * 64
    table = pa.table(pq.read_table(original).to_pydict() | columns)
    text = json.dumps(json.loads(pq.read_metadata(original).metadata[b"fastols"]) | footer)
    with pq.ParquetWriter(path, table.schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"fastols": text, "fastols.sha256": blank})
    content = path.read_bytes()
    path.write_bytes(content.replace(blank, hashlib.sha256(content).hexdigest().encode()))
    return path


def test_another_writer_can_follow_the_format(tmp_path):
    fit = fastols.load(rewritten(tmp_path / "model.parquet", {"key_0": list("abc")}, {}))
    assert fit.glance()["species"].to_pylist() == list("abc")


@pytest.mark.parametrize(
    ("columns", "footer", "message"),
    [
        ({}, {"version": 3}, "version 3, from a newer"),
        ({"triangle": [[1.0]] * 3}, {}, "damaged"),
        ({"estimate": [[1.0] * 3, [1.0] * 4, [1.0] * 5]}, {}, "damaged"),
        ({"lane": [0, 0, 2**40]}, {}, "damaged"),
        ({"status": [0, 0, 99]}, {}, "damaged"),
        ({"formula": [0, 0, 1]}, {}, "damaged"),
        ({}, {"container": "os"}, "damaged"),
        ({}, {"subset": "__import__('os')"}, "damaged"),
    ],
)
def test_a_right_checksum_earns_no_trust(tmp_path, columns, footer, message):
    with pytest.raises(DataError, match=rf"model\.parquet .*{message}"):
        fastols.load(rewritten(tmp_path / "model.parquet", columns, footer))


def test_saving_never_replaces_an_input(penguins, tmp_path):
    old, new, link = (tmp_path / f"{name}.parquet" for name in ("old", "new", "link"))
    for path in (old, new):
        pq.write_table(penguins, path)
    link.symlink_to(old)
    fit = fastols.ols("body_mass_g ~ sex", old)
    for one, path in [
        (fit, old),
        (fit, link),
        (fit.with_rows(new, "new"), old),
        (fit.with_rows(new, "new"), new),
    ]:
        with pytest.raises(DataError, match="also an input"):
            one.save(path)
        assert pq.read_table(path).equals(penguins)


def test_spellings_that_version_1_read_otherwise_keep_their_meaning():
    """It was saved as y ~ I(x * pi) beside a column PI, where day >= 2024-01-21 kept every row."""
    x = np.arange(12.0)
    fit = fastols.load(SAVED / "v1_spellings.parquet")
    assert fit.terms == ["Intercept", "I(x * PI)"]
    assert_close(fit.tidy()["estimate"], np.polyfit(x * (x % 5 + 1), np.sin(x), 1)[::-1])
    early = {"x": [1.0], "PI": [2.0], "y": [0.0], "day": np.array(["2024-01-01"], "M8[D]")}
    assert fit.with_rows(early).glance()["nobs"].to_pylist() == [13]
