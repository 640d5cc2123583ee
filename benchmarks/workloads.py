"""The seeded tables that every tool is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
import pyarrow as pa

SEED = 2718


@dataclass(frozen=True)
class Workload:
    """A table of only the used columns, and the model to fit. The keys, if any, are `g` and `h`."""

    table: pa.Table
    shape: str
    xs: list[str]
    formula: str

    @cached_property
    def by(self) -> list[str]:
        return [name for name in self.table.column_names if name in ("g", "h")]

    @cached_property
    def groups(self) -> int:
        return len(self.table["g"].unique()) if self.by else 1

    def names(self, prefix: str) -> list[str]:
        return [name for name in self.table.column_names if name.startswith(prefix)]


def additive(y: str, xs: list[str]) -> str:
    return f"{y} ~ {' + '.join(xs)}"


def numbered(prefix: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{prefix}{j}": row for j, row in enumerate(rows, 1)}


def linear(rng: np.random.Generator, x: np.ndarray, effects: np.ndarray | None = None) -> pa.Table:
    effects = rng.uniform(0.5, 1.5, len(x)) if effects is None else effects
    return pa.table({**numbered("x", x), "y": 1 + effects @ x + rng.standard_normal(x.shape[1])})


def in_groups(table: pa.Table, groups: int, note: str = "") -> Workload:
    """Splits the rows into equal, sorted groups. One group needs no key."""
    xs, rows = table.column_names[:-1], len(table) // groups
    if groups > 1:
        table = table.add_column(0, "g", pa.array(np.repeat(np.arange(groups), rows)))
    return Workload(table, f"{groups:,} × {rows:,} × {len(xs)}{note}", xs, additive("y", xs))


def balanced(groups: int, rows: int, predictors: int, effects: list | None = None) -> Workload:
    rng = np.random.default_rng(SEED)
    x = rng.standard_normal((predictors, groups * rows))
    return in_groups(linear(rng, x, None if effects is None else np.array(effects)), groups)


def shuffled(base: Workload) -> Workload:
    order = np.random.default_rng(SEED).permutation(len(base.table))
    return replace(base, table=base.table.take(order), shape=f"{base.shape}, shuffled")


def by_date(base: Workload) -> Workload:
    """As a panel is appended: every group's first row, then every second, and so on."""
    order = np.arange(len(base.table)).reshape(base.groups, -1).T.ravel()
    return replace(base, table=base.table.take(order), shape=f"{base.shape}, in date order")


def messy() -> Workload:
    """Log-normal group sizes, text keys, and a null in one row of fifty."""
    rng = np.random.default_rng(SEED)
    sizes = np.clip(rng.lognormal(4.8, 1.7, 10_000), 1, 50_000).astype(int)
    table = linear(rng, rng.standard_normal((8, sizes.sum())))
    holes = np.where(rng.random(len(table)) < 0.02, rng.integers(9, size=len(table)), -1)
    columns = {
        name: pa.array(table[name].to_numpy(), mask=holes == j)
        for j, name in enumerate(table.column_names)
    }
    names = pa.array([f"store-{i:05}" for i in range(len(sizes))])
    keys = names.take(np.repeat(np.arange(len(sizes)), sizes))
    xs = table.column_names[:-1]
    shape = f"{len(sizes):,} × {sizes.min()} to {sizes.max():,} × 8, text keys, 2% null rows"
    return shuffled(Workload(pa.table({"g": keys, **columns}), shape, xs, additive("y", xs)))


def collinear() -> Workload:
    rng = np.random.default_rng(SEED)
    rotation, _ = np.linalg.qr(rng.standard_normal((8, 8)))
    x = (rotation * np.logspace(0, -8, 8)) @ rng.standard_normal((8, 5_000_000))
    return in_groups(linear(rng, x), 10_000, ", condition number 1e8")


def factors(groups: int, rows: int, levels: int) -> Workload:
    base = balanced(groups, rows, 2)
    codes = np.random.default_rng(SEED + 1).integers(levels, size=len(base.table))
    table = base.table.append_column(
        "f", pa.array([f"level_{k:02}" for k in range(levels)]).take(codes)
    )
    return Workload(table, f"{groups:,} × {rows:,}, {levels} levels", base.xs, "y ~ x1 * f + x2")


def responses(count: int, null_share: float = 0.0) -> Workload:
    rng = np.random.default_rng(SEED)
    x = rng.standard_normal((10, 5_000))
    y = rng.normal(0, 0.05, (count, 10)) @ x + rng.standard_normal((count, 5_000))
    ys = {
        name: pa.array(column, mask=rng.random(5_000) < null_share if null_share else None)
        for name, column in numbered("y", y).items()
    }
    xs = numbered("x", x)
    shape = f"5,000 × 10, {count:,} responses" + (f", {null_share:.0%} null" if null_share else "")
    return Workload(pa.table({**xs, **ys}), shape, list(xs), additive('each("y*")', list(xs)))


def scan() -> Workload:
    base = balanced(1, 5_000, 10)
    candidates = numbered("s", np.random.default_rng(SEED + 1).standard_normal((2_000, 5_000)))
    table = pa.table({**{name: base.table[name] for name in [*base.xs, "y"]}, **candidates})
    formula = additive("y", ['each("s*")', *base.xs])
    return Workload(table, "5,000 × 10, 2,000 predictors", base.xs, formula)


def weak_signal(groups: int, terms: int) -> Workload:
    """Every t is near 1.5, so a search can rule out few subsets early."""
    base = balanced(groups, 200, terms, [0.1] * terms)
    return replace(base, shape=f"{base.shape}, weak signal")


def daily(interleaved: bool) -> Workload:
    """A row for every group and day, so that 60 days are also 60 rows."""
    base = balanced(2_000, 1_000, 3)
    days = np.tile(np.datetime64("2020-01-01") + np.arange(1_000), 2_000)
    table = base.table.append_column("date", pa.array(days))
    if not interleaved:
        return replace(base, table=table)
    return replace(base, table=table.sort_by("date"), shape=f"{base.shape}, in date order")


def recast(base: Workload, note: str, names: list[str], *types: pa.DataType) -> Workload:
    """Casts some columns through the given types in turn."""
    columns = {name: base.table[name] for name in base.table.column_names}
    for name, kind in product(names, types):
        columns[name] = columns[name].cast(kind, safe=False)
    return replace(base, table=pa.table(columns), shape=f"{base.shape}, {note}")


def with_text_keys(base: Workload) -> Workload:
    return recast(base, "text keys", ["g"], pa.string())


def lopsided() -> Workload:
    base = balanced(22_000, 100, 5)
    keys = np.r_[np.zeros(2_000_000, int), 1 + np.arange(200_000) // 20]
    table = base.table.set_column(0, "g", pa.array(keys))
    return replace(base, table=table, shape="1 × 2,000,000 and 10,000 × 20, × 5")


def in_chunks(base: Workload, rows: int) -> Workload:
    table = pa.Table.from_batches(base.table.to_batches(rows))
    return replace(base, table=table, shape=f"{base.shape}, in chunks of {rows}")


def with_two_keys(base: Workload) -> Workload:
    outer, inner = np.divmod(base.table["g"].to_numpy(), 50)
    table = base.table.set_column(0, "g", pa.array(outer)).append_column("h", pa.array(inner))
    return replace(base, table=table, shape=f"{base.shape}, two keys")


def with_weights(base: Workload) -> Workload:
    weights = np.random.default_rng(SEED + 1).uniform(0.1, 2, len(base.table))
    table = base.table.append_column("w", pa.array(weights))
    return replace(base, table=table, shape=f"{base.shape}, weights")


def with_nulls(base: Workload) -> Workload:
    missing = np.random.default_rng(SEED + 1).random(len(base.table)) < 0.1
    table = base.table.set_column(1, "x1", pa.array(base.table["x1"].to_numpy(), mask=missing))
    return replace(base, table=table, shape=f"{base.shape}, 10% null rows")


def with_transforms(base: Workload) -> Workload:
    formula = "y ~ log(abs(x1)) + I(x2^2) + exp(x3) + x4:x5"
    return replace(base, formula=formula, shape=f"{base.shape}, transformed")


def with_clusters(base: Workload) -> Workload:
    """Adds `firm`, with about five rows of each firm in a group, and at most 1,000 firms."""
    count = min(len(base.table) // base.groups // 5, 1_000)
    firms = np.random.default_rng(SEED + 1).integers(count, size=len(base.table))
    return replace(base, table=base.table.append_column("firm", pa.array(firms)))


def candidate_terms(workload: Workload) -> list[list[str]]:
    """Thirty models to compare: every run of two or more predictors, and two single ones."""
    xs = workload.xs
    runs = [xs[i:j] for i in range(len(xs)) for j in range(i + 2, len(xs) + 1)]
    return [xs[:1], xs[1:2], *runs]


typical, simple = partial(balanced, 10_000, 500, 8), partial(balanced, 50_000, 100, 1)
million, untuned = partial(balanced, 1_000_000, 8, 1), partial(balanced, 5_000, 600, 5)

WORKLOADS: dict[str, Callable[[], Workload]] = {
    "tiny": partial(balanced, 200_000, 20, 3),
    "typical": typical,
    "wide": partial(balanced, 200, 10_000, 40),
    "single": partial(balanced, 1, 5_000_000, 10),
    "simple": simple,
    "by_date": lambda: by_date(typical()),
    "shuffled": lambda: shuffled(typical()),
    "messy": messy,
    "splines": partial(balanced, 2_000, 2_000, 5),
    "collinear": collinear,
    "factors": partial(factors, 2_000, 1_000, 12),
    "small": partial(balanced, 1, 200, 3),
    "responses": partial(responses, 2_000),
    "responses_20000": partial(responses, 20_000),
    "responses_nulls": partial(responses, 2_000, 0.05),
    "scan": scan,
    "subsets": partial(balanced, 1_000, 200, 20, [0.5, 0.0] * 10),
    "subsets_12": partial(weak_signal, 100, 12),
    "subsets_30": partial(weak_signal, 10, 30),
    "subsets_40": partial(weak_signal, 2, 40),
    "rolling": partial(balanced, 2_000, 1_000, 3),
    "rolling_long": partial(balanced, 100, 20_000, 3),
    "rolling_wide": partial(balanced, 2_000, 1_000, 10),
    "rolling_daily": partial(daily, interleaved=False),
    "rolling_interleaved": partial(daily, interleaved=True),
    "simple_shuffled": lambda: shuffled(simple()),
    "million": million,
    "million_shuffled": lambda: shuffled(million()),
    "million_text": lambda: with_text_keys(shuffled(million())),
    "lopsided": lopsided,
    "predictors_15": partial(balanced, 700, 3_000, 15),
    "predictors_150": partial(balanced, 100, 2_000, 150),
    "predictors_1000": partial(balanced, 1, 5_000, 1_000),
    "text_keys": lambda: with_text_keys(untuned()),
    "date_keys": lambda: recast(untuned(), "date keys", ["g"], pa.int32(), pa.date32()),
    "float32": lambda: recast(untuned(), "float32", ["x1", "x2", "x3"], pa.float32()),
    "integers": lambda: recast(untuned(), "integers", ["x1", "x2", "x3"], pa.int64()),
    "chunks": lambda: in_chunks(untuned(), 500),
    "two_keys": lambda: with_two_keys(untuned()),
    "weights": lambda: with_weights(untuned()),
    "nulls": lambda: with_nulls(untuned()),
    "transforms": lambda: with_transforms(untuned()),
    "levels_50": partial(factors, 100, 5_000, 50),
}
