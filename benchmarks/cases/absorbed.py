"""The workloads and cases of absorbed effects and clustered errors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

import fastols
from benchmarks.cases.case import Case, fit_and, report
from benchmarks.rivals.absorbing import fereg_effects, fereg_report, fixest_report, numpy_neutralise
from benchmarks.workloads import SEED, Workload, additive, balanced, numbered, recast, shuffled


def panel(
    effects: list[str], groups: int, workers: int, firms: int = 0, ring: bool = False
) -> Workload:
    """Ten years of each worker, who is in a firm at random, or else in the next of a ring."""
    rng, rows = np.random.default_rng(SEED), np.arange(groups * workers * 10)
    firm = rows % firms if ring else rng.integers(max(firms, 1), size=len(rows))
    keys = {"worker": rows // 10 % workers, "firm": firm, "year": rows % 10}
    keys = {name: keys[name] for name in effects}
    shared = sum(rng.standard_normal(key.max() + 1)[key] for key in keys.values())
    x = rng.standard_normal((3, len(rows))) + shared / 2
    y = rng.uniform(0.5, 1.5, 3) @ x + shared + rng.standard_normal(len(rows))
    by, xs = {"g": rows // (workers * 10)} if groups > 1 else {}, numbered("x", x)
    levels = ", ".join(f"{key.max() + 1:,}" for key in keys.values())
    shape = f"{groups:,} × {workers * 10:,} × 3; levels: {levels}" + ", in a ring" * ring
    formula = f"{additive('y', list(xs))} | {' + '.join(effects)}"
    return Workload(pa.table({**by, **keys, **xs, "y": y}), shape, list(xs), formula)


def with_levels(base: Workload, word: str, **counts: int) -> Workload:
    """Adds columns of levels, drawn at random."""
    rng, table = np.random.default_rng(SEED + 1), base.table
    for name, count in counts.items():
        table = table.append_column(name, pa.array(rng.integers(count, size=len(table))))
    shape = f"{base.shape}; {word}: {', '.join(f'{count:,}' for count in counts.values())}"
    return replace(base, table=table, shape=shape)


def crossed(rows: int, workers: int) -> Workload:
    w = with_levels(balanced(1, rows, 3), "levels", worker=workers, firm=workers // 10)
    return replace(w, formula=f"{w.formula} | worker + firm")


def clustered(name: str, workload: str, *columns: str) -> Case:
    call = partial(report, vcov=fastols.Cluster(*columns))
    return Case(name, workload, call, (partial(fereg_report, clusters="+".join(columns)),), 5)


def signals(dates: int, stocks: int, count: int) -> Workload:
    rng, n = np.random.default_rng(SEED), dates * stocks
    columns = {
        "g": np.arange(n) // stocks,
        "industry": np.tile(rng.permutation(stocks) % 60, dates),
        "size": rng.standard_normal(n),
        "w": rng.lognormal(size=n),
        **numbered("signal", rng.standard_normal((count, n))),
    }
    shape = f"{dates} × {stocks:,}, weighted; {count} signals, 60 industries"
    return Workload(pa.table(columns), shape, ["size"], 'each("signal*") ~ size | industry')


def neutralise(w: Workload, data: Any) -> Any:
    return fastols.ols(w.formula, data, by=w.by, weights="w").augment(columns="resid")


def with_text_levels(base: Workload) -> Workload:
    names = [name for name in THREE if name in base.table.column_names]
    return replace(recast(base, "", names, pa.string()), shape=f"{base.shape}, text keys")


THREE = ["worker", "firm", "year"]
one, three = partial(panel, ["worker"], 1, 500_000), partial(panel, THREE, 1, 500_000, 20_000)
single = partial(balanced, 1, 5_000_000, 10)

WORKLOADS: dict[str, Callable[[], Workload]] = {
    "absorb_1": one,
    "absorb_1_shuffled": lambda: shuffled(one()),
    "absorb_1_text": lambda: with_text_levels(shuffled(one())),
    "absorb_3": three,
    "absorb_3_shuffled": lambda: shuffled(three()),
    "absorb_3_text": lambda: with_text_levels(shuffled(three())),
    "absorb_hard": partial(panel, THREE, 1, 500_000, 19_999, ring=True),
    "absorb_groups": partial(panel, ["worker", "year"], 1_000, 200),
    "clusters_1": lambda: with_levels(single(), "clusters", firm=20_000),
    "clusters_2": lambda: with_levels(single(), "clusters", firm=20_000, year=100),
    "neutralise": partial(signals, 250, 2_000, 100),
}

CLUSTERED, BOTH = partial(report, vcov=fastols.Cluster("worker")), (fereg_report, fixest_report)
CAPPED = partial(fixest_report, cap=15)

CASES = [
    Case("absorb-1", "absorb_1", CLUSTERED, BOTH, 4),
    Case("absorb-3", "absorb_3", CLUSTERED, BOTH, 2.5),
    Case("absorb-hard", "absorb_hard", CLUSTERED, (fereg_report, CAPPED), 2.5),
    Case("absorb-groups", "absorb_groups", CLUSTERED, BOTH, 15),
    clustered("clustered-one-way", "clusters_1", "firm"),
    clustered("clustered-two-way", "clusters_2", "firm", "year"),
    Case("neutralise", "neutralise", neutralise, (numpy_neutralise,), 2),
    *(
        Case(f"absorb-{count}-{kind}", f"absorb_{count}_{kind}", CLUSTERED, (fereg_report,))
        for count in (1, 3)
        for kind in ("shuffled", "text")
    ),
    Case("effects-1", "absorb_1", fit_and("effects"), (fereg_effects,)),
    Case("effects-3", "absorb_3", fit_and("effects"), (fereg_effects,)),
]
