"""Pooling the slopes of fits with absorbed effects, against the same fits with dummies."""

import numpy as np
import pytest

import fastols
from tests.estimators.pooling.test_shrink import fit, simulate, statuses
from tests.support import assert_close, assert_tables_close, values


@pytest.mark.parametrize("effects", ["a", "a + b"])
@pytest.mark.parametrize("terms", [["x"], ["x", "z"]])
def test_it_equals_pooling_beside_free_dummies(effects, terms, tmp_path):
    rows, _ = simulate([24] * 20)
    place = np.arange(len(rows))
    rows = rows.assign(a=np.take(list("pqrs"), place % 4), b=np.take(list("uvw"), place % 3))
    rows["x"] = rows.x.where(rows.g > 0, 0.1 * (place % 4) + 0.7)  # The effects explain it.
    pooled, dummies = (fit(rows, f"y ~ x + z {sign} {effects}").shrink(terms) for sign in "|+")
    assert set(statuses(pooled)) == {"ok"}
    assert_tables_close(pooled.tidy(), dummies.tidy(terms=["x", "z"]), 1e-4, 1e-6)
    assert_tables_close(pooled.augment(), dummies.augment(), 1e-4, 1e-6)
    for name in ("r_squared", "sigma", "rss"):
        assert_close(pooled.glance()[name], values(dummies.glance(), name), 1e-5)

    pooled.save(tmp_path / "model.parquet")
    new = rows.assign(x=rows.x + 1)
    found, expected = fastols.load(tmp_path / "model.parquet").predict(new), dummies.predict(new)
    assert_close(found.predicted, expected.predicted, 1e-4, 1e-6)
    assert_close(found.se_fit, expected.se_fit if effects == "a" else np.nan, 1e-4)
