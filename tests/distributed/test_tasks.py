"""The tasks with no engine: shuffled by hand, against the fit of all the rows at once."""

import pickle
from dataclasses import replace
from functools import partial
from operator import methodcaller

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastols
from fastols.distributed.partitions import numbered
from fastols.distributed.tasks import (
    RowTasks,
    StateTasks,
    may_share_baselines,
    pickled,
    states_are_enough,
)
from tests.distributed.cases import assert_same_rows, panel
from tests.support import assert_tables_close, run_python

ROWS = panel()
APART = [[0], [1, 2], [], [3]]  # The groups of each partition.


class Cluster:
    """A call on rows that are cut into three, and then sent to the partition of their group."""

    def __init__(self, function, formula, rows=ROWS, partitions=APART, **options):
        call = partial(function, formula, by="g", **options)
        self.local, self.partitions = call(rows), partitions
        if function is fastols.rolling:
            spec, models = self.local._spec, [self.local._sliding.model]
        else:  # Each formula on a design of its own, as the driver describes them.
            texts = [formula] if isinstance(formula, str) else formula
            alone = [function(text, rows, by="g", **options)._catalogue for text in texts]
            spec, models = self.local._catalogue.spec, [one.parts[0].model for one in alone]
        spec = replace(spec, formulas=[model.formula for model in models], models=models)
        pieces = rows.select(spec.wanted.columns)
        self.spec = spec = replace(spec, schema=pieces.schema)
        if states_are_enough(spec):
            self.tasks = StateTasks(spec)
            thirds = (self.tasks.reduce([pieces.slice(start, 60)]) for start in (0, 60, 120))
            pieces = pa.concat_tables(table for tables in thirds for table in tables)
        else:
            self.tasks = RowTasks(spec, pieces.schema, call)
        self.tasks, self.pieces = pickle.loads(pickle.dumps(self.tasks)), self.shuffled(pieces)

    def shuffled(self, table):
        owned = (pa.array(own, pa.int64()) for own in self.partitions)
        return [table.filter(pc.is_in(table.column(0), own)) for own in owned]

    def answer(self, question, new=None, baselines=True):
        new = pa.table({"g": pa.nulls(0, pa.int64())}) if new is None else new
        pools = pa.table({"pool": [self.tasks.pool([own]) for own in self.pieces] * 2})
        (trial, *_) = self.tasks.answer(question, new.schema, [])
        answers = []
        for pieces, rows in zip(self.pieces, self.shuffled(new), strict=True):
            pieces = pieces.rename_columns(numbered(pieces.num_columns))
            pieces = pieces.append_column("place", pa.array(np.arange(len(pieces))))
            parts = [new[:0], pieces[:0], pools if baselines else pools[:0], pieces, rows]
            mixed = pa.concat_tables(parts, promote_options="default")
            batches = map(pa.table, mixed.to_batches(max_chunksize=25))
            answers += self.tasks.answer(question, new.schema, batches)
        return pa.concat_tables([trial, *answers])

    def check(self, method, *arguments, **options):
        ask = methodcaller(method, *arguments, **options)
        found = self.answer(lambda fit, _: ask(fit))
        assert_same_rows(found, ask(self.local))
        return found


BY_STATES = [
    (fastols.ols, "log(y) ~ x + f", {"weights": "w", "subset": "z > -1.5"}),
    (fastols.ols, ["each(y, w) ~ f + x", "y ~ each(x, z)"], {}),
    (fastols.select_terms, "y ~ x + z + f", {"top": 2}),
    (fastols.ols, "y ~ hinge(x, 0) + cut(z, c(-9, 0, 9)) + offset(a)", {"weights": "1 / w^2"}),
    (fastols.ols, "y ~ C(f, Sum) + ns(z, knots=0, Boundary.knots=c(-2, 2))", {}),
    (fastols.ols, "y ~ x + interaction(f, a)", {}),
    (fastols.ridge, "y ~ x + z + f", {"penalty": 0.1, "unpenalized": "f[T.c]"}),
    (fastols.ols, "y ~ x + z + f", {"bounds": {"z": (0, None), "f[T.c]": (-9, 0)}}),
]
BY_ROWS = [
    (fastols.ols, "each(y, w) ~ x + f | firm", {}),
    (fastols.ols, "y ~ x + a + almost | firm + year", {"vcov": "cluster:firm", "subset": "g > 0"}),
    (fastols.lasso, "y ~ x + z + f", {}),
    (fastols.ols, "y ~ center(x) + I(g * z)", {"bounds": {"Intercept": (3.3, None)}}),
    (fastols.ridge, "y ~ x + z + f", {"penalty": "cv_1se", "folds": "year"}),
    (fastols.ols, "y ~ ns(x, df=3) + bs(z, df=4) + f", {"weights": "1 / w^2"}),
    (fastols.ols, "y ~ x + f", {"vcov": "HC3"}),
    (fastols.ols, ["y ~ x + f", "y ~ z + f"], {"vcov": "cluster:firm", "weights": "w"}),
    (fastols.ols, "y ~ x + f", {"vcov": "newey-west:2:t"}),
    (fastols.ols, "y ~ poly(x, 2) + scale(z) + f", {}),
]
CALLS = pytest.mark.parametrize(("function", "formula", "options"), BY_STATES + BY_ROWS)


@CALLS
def test_model_tables_are_those_of_all_the_rows(function, formula, options):
    cluster = Cluster(function, formula, **options)
    assert isinstance(cluster.tasks, StateTasks) == ((function, formula, options) in BY_STATES)
    tables = dict.fromkeys(("coef", "tidy", "glance", "cov", "vif", "equation"), ())
    for method, arguments in (tables | {"anova": [2]}).items():
        if not cluster.spec.refusal(method):
            cluster.check(method, *arguments)


@pytest.mark.parametrize(("function", "formula", "options"), BY_ROWS)
def test_fits_of_partitions_join_into_the_whole_fit(function, formula, options, tmp_path):
    cluster = Cluster(function, formula, **options)
    whole = fastols.Fit(cluster.tasks.unpickled(cluster.answer(pickled)))
    whole.save(tmp_path / "model")
    for fit in (whole, fastols.load(tmp_path / "model")):
        assert_tables_close(fit.tidy(adjust="holm"), cluster.local.tidy(adjust="holm"))
        assert_tables_close(fit.glance(), cluster.local.glance())
        if "|" in formula:
            assert_tables_close(fit.effects(), cluster.local.effects())
            cluster.check("effects")
        if isinstance(formula, str):
            assert_tables_close(fit.predict(ROWS), cluster.local.predict(ROWS))


@pytest.mark.parametrize(
    ("function", "formula", "options"), [one for one in BY_STATES + BY_ROWS if "top" not in one[2]]
)
def test_new_rows_meet_their_models(function, formula, options):
    formula = formula if isinstance(formula, str) else formula[0]
    cluster = Cluster(function, formula, partitions=[[0, 9], [1, 2], [8], [3]], **options)
    new = panel(seed=1).drop_columns("g")
    new = new.add_column(0, "g", pa.array([0, 1, 2, 3, 8, 9, 3, 3] * 20))
    found = cluster.answer(lambda fit, rows: fit.predict_batches(rows, keep="id"), new)
    assert_same_rows(found, cluster.local.predict(new, keep="id"))
    found = cluster.answer(lambda fit, rows: fit.score(rows, "response"), new)
    assert_same_rows(found, cluster.local.score(new, "response"))


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_questions_about_a_factor(vcov):
    cluster = Cluster(fastols.ols, "y ~ x * f", vcov=vcov)
    for method, argument in [("means", "f"), ("contrasts", "f"), ("anova", 3), ("lines", "x")]:
        cluster.check(method, argument)


@pytest.mark.parametrize("penalty", ["cv", [0.1, 0.01]])
def test_paths(penalty):
    Cluster(fastols.lasso, "y ~ x + z + f", penalty=penalty).check("path")


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + scale(z)", "y ~ x | firm"])
def test_what_pools_across_groups_does_so_once_they_are_collected(formula):
    for vcov, pool in [("moderated", lambda fit: fit), ("classical", methodcaller("shrink", "x"))]:
        cluster = Cluster(fastols.ols, formula, vcov=vcov)
        if isinstance(cluster.tasks, StateTasks):
            whole = cluster.tasks.fit(cluster.pieces, None)
        else:
            whole = fastols.Fit(cluster.tasks.unpickled(cluster.answer(pickled)))
        assert_tables_close(pool(whole).tidy(), pool(cluster.local).tidy(), rtol=1e-6)


@pytest.mark.parametrize(
    "options", [{"window": 12}, {"halflife": 8, "step": 3}, {"window": "50i", "min_obs": 6}]
)
def test_windows(options):
    cluster = Cluster(fastols.rolling, "y ~ x + f", order_by="t", **options)
    for method in ("coef", "glance", "augment"):
        cluster.check(method)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (fastols.ols, {}),
        (fastols.ols, {"vcov": "HC1"}),
        (fastols.select_terms, {"force": ["a", "x"], "hierarchy": False}),
        (fastols.rolling, {"window": 20, "order_by": "t"}),
        (fastols.rolling, {"halflife": 20, "order_by": "t"}),
    ],
)
@pytest.mark.parametrize(("other", "is_baseline"), [("b", True), ("almost", False)])
def test_a_baseline_must_be_one_in_every_partition(function, options, other, is_baseline):
    if "force" in options:
        options = options | {"force": [*options["force"], other]}
    table = Cluster(function, f"y ~ x + a + {other}", **options).check("coef", prefix="")
    first = table.filter(pc.field("g") == 0)
    assert (first["a"].null_count < len(first)) == is_baseline


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_what_shows_no_coefficient_needs_no_pools(vcov):
    cluster = Cluster(fastols.ols, "y ~ x + f + a + almost", vcov=vcov)
    alone = partial(cluster.answer, baselines=False)
    assert alone(lambda fit, _: fit.coef())["a"].null_count < cluster.local.coef()["a"].null_count
    asks = [methodcaller(name) for name in ("glance", "vif")]
    asks += [methodcaller("anova", kind) for kind in (2, 3)]
    asks += [methodcaller(name, "f") for name in ("means", "contrasts")]
    if isinstance(cluster.tasks, RowTasks):
        asks += [methodcaller("diagnose"), methodcaller("augment")]
    for ask in asks:
        assert_same_rows(alone(lambda fit, _, ask=ask: ask(fit)), ask(cluster.local))
    new = ROWS.select(["g", "x", "f", "a", "almost", "y"])
    for ask in (fastols.Fit.score, partial(fastols.Fit.predict, interval="confidence")):
        assert_same_rows(alone(ask, new), ask(cluster.local, new))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("y ~ a", False), ("y ~ 0 + a", False), ("y ~ 0 + a + b", True), (["y ~ a", "y ~ f"], True)],
)
def test_one_column_is_no_set(formula, expected):
    assert may_share_baselines(Cluster(fastols.ols, formula).spec) == expected


@pytest.mark.parametrize("formula", ["y ~ scale(x) + f", "y ~ x | firm"])
def test_shuffled_rows_are_read_again(formula):
    cluster = Cluster(fastols.ols, formula)
    assert_same_rows(cluster.answer(lambda fit, _: fit.augment_batches()), cluster.local.augment())
    if not cluster.spec.refusal("diagnose"):
        cluster.check("diagnose")


def test_an_invalid_group_has_no_say_in_baselines_wherever_its_rows_are():
    y = ROWS["y"].to_numpy().copy()
    y[np.flatnonzero(np.array(ROWS["g"]) == 3)[0]] = np.inf
    rows = ROWS.drop_columns("y").append_column("y", pa.array(y))
    table = Cluster(fastols.ols, "y ~ a + almost", rows).check("coef")
    assert table["a"].null_count == 1


def test_baselines_are_told_apart_by_formula_and_response():
    Cluster(fastols.ols, ["each(y, w) ~ a + almost", "y ~ x + a + b", "z ~ b + a"]).check("tidy")


def test_an_ill_conditioned_group_keeps_the_accuracy_of_qr():
    x = np.linspace(1, 2, 180)
    rows = pa.table({"g": np.zeros(180, int), "x": x, "y": np.polyval(np.ones(7), x)})
    tidy = Cluster(fastols.ols, "y ~ poly(x, 6, raw=TRUE)", rows).answer(lambda fit, _: fit.tidy())
    np.testing.assert_allclose(tidy["estimate"], 1, rtol=1e-7)


@settings(max_examples=10)
@given(st.integers(0, 99), st.lists(st.integers(0, 2), min_size=4, max_size=4), st.booleans())
def test_no_answer_depends_on_which_groups_share_a_partition(seed, homes, robust):
    partitions = [[group for group in range(4) if homes[group] == home] for home in range(3)]
    vcov = "HC1" if robust else "classical"
    Cluster(fastols.ols, "y ~ f + a + almost", panel(seed), partitions, vcov=vcov).check("tidy")


def test_tasks_import_no_engine():
    script = "import sys, fastols.distributed.tasks; print({'pyspark', 'polars'} & {*sys.modules})"
    assert run_python("-c", script).stdout.strip() == "set()"
