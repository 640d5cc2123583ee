"""How our own time grows: with rows, groups, levels, formulas, columns and history."""

from functools import partial
from itertools import combinations, islice

import numpy as np
import pyarrow as pa
import pytest

import fastols
from benchmarks.cases import load
from benchmarks.cases.absorbed import crossed
from benchmarks.cases.case import fit_and, report
from benchmarks.limits import arrow_file, linux_only, python, race, record
from benchmarks.workloads import Workload, additive, balanced


def formulas(w: Workload, terms: int, count: int) -> list[str]:
    return [additive("y", xs) for xs in islice(combinations(w.xs, terms), count)]


def glance(w: Workload, formula: str | list[str]) -> pa.Table:
    return fastols.ols(formula, w.table, by=w.by).glance()


@pytest.mark.parametrize(("what", "shape"), [("rows", (5_000, 5_000)), ("groups", (50_000, 500))])
def test_scaling(benchmark, what, shape):
    large, base = balanced(*shape, 4), balanced(5_000, 500, 4)
    label = f"Report on ten times the {what}, over {base.shape}"
    race(benchmark, label, *(partial(report, w, w.table) for w in (large, base)), 12)


@linux_only
@pytest.mark.parametrize(
    ("what", "shape"),
    [("rows", (10_000_000, 10_000)), ("levels", (1_000_000, 100_000))],
    ids=["rows", "levels"],
)
def test_absorbed_scaling(benchmark, scratch, what, shape):
    def rise(w):
        path = arrow_file(w.table, scratch / "table.arrow")
        return int(python("-m", "benchmarks.memory", "rise", w.formula, path))

    large, base = crossed(*shape), crossed(1_000_000, 10_000)
    label = f"Absorbed effects at ten times the {what}, over {base.shape}"
    race(benchmark, f"{label}: time", *(partial(report, w, w.table) for w in (large, base)), 12)
    peak, least = rise(large), rise(base)
    label += f": peak memory beyond the table ({peak / 1e6:,.0f} MB over {least / 1e6:,.0f} MB)"
    record(benchmark, label, peak / least, 12, "×")


def test_formulas_together(benchmark):
    w = balanced(2_000, 200, 8)
    texts = formulas(w, 3, 48)

    def one_by_one():
        return pa.concat_tables(glance(w, text) for text in texts)

    together = partial(glance, w, texts)
    np.testing.assert_allclose(*(np.sort(run()["rss"]) for run in (together, one_by_one)))
    label = f"`glance` of 48 formulas in one call, over the same one by one, on {w.shape}"
    race(benchmark, label, together, one_by_one, 1)


def test_many_formulas(benchmark):
    w = balanced(1, 1_000, 20)
    many, few = (partial(glance, w, formulas(w, 4, count)) for count in (3_000, 300))
    race(benchmark, f"`glance` of 3,000 formulas, over 300, on {w.shape}", many, few, 15)


def test_wide_anova(benchmark):
    w = balanced(1, 5_000, 400)
    anova, fit = (partial(call, w, w.table) for call in (fit_and("anova", type=2), report))
    race(benchmark, f"Fit and `anova(2)`, over the report, on {w.shape}", anova, fit, 5)


def test_diagnose(benchmark):
    w = load("typical")
    diagnose, fit = (partial(call, w, w.table) for call in (fit_and("diagnose"), report))
    race(benchmark, "Fit and `diagnose`, over the report, on `typical`", diagnose, fit, None)


def test_update(benchmark, scratch):
    w = balanced(1_000, 301 * 10, 3)
    number = np.arange(len(w.table)) % 301
    first, *history, last = (w.table.take(np.flatnonzero(number == k)) for k in range(301))
    fit = fastols.ols(w.formula, first, by=w.by)
    fit.save(scratch / "short.parquet")
    for batch in history:
        fit = fit.with_rows(batch)
    fit.save(scratch / "long.parquet")

    def update(name):
        fastols.load(scratch / f"{name}.parquet").with_rows(last).save(scratch / "new.parquet")

    update("long")
    found = fastols.load(scratch / "new.parquet").glance()
    np.testing.assert_allclose(found["rss"], glance(w, w.formula)["rss"])
    label = "`load`, `with_rows` and `save` after 300 batches of 1,000 × 10 × 3, over after one"
    race(benchmark, label, partial(update, "long"), partial(update, "short"), None)
