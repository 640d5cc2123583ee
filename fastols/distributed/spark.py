"""The plan of a fit on Spark: which tasks run, and what is shuffled between them."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, functions

from fastols.api import penalised, regression, windows
from fastols.api.fit import Fit, Names
from fastols.api.options import check_tables
from fastols.distributed.frames import SUMMARY, Frame, beside, by_group, quietly, run, summarised
from fastols.distributed.tasks import (
    Question,
    RowTasks,
    StateTasks,
    may_share_baselines,
    pickled,
    states_are_enough,
)
from fastols.errors import DataError
from fastols.estimators.moderated import Moderated
from fastols.estimators.robust import NeweyWest
from fastols.estimators.windows import Windows
from fastols.formula.names import Names as ColumnNames
from fastols.inference.coefficients import Statistic
from fastols.inference.scales import Scale
from fastols.results.keyed import as_list

Formulas = str | Sequence[str]
Route = tuple[StateTasks | RowTasks, DataFrame]  # Some tasks, and their pieces.
_PLACE = "place"  # A piece's place in its frame, so that the order of a shuffle changes no result.


def ols(formula: Formulas, data: DataFrame, *, threads: int = 1, **options: Any) -> "SparkFit":
    """Fit a linear regression to each group of a Spark frame's rows.

    The options are those of ``fastols.ols``, with ``threads`` for each task. A formula with factors
    runs one Spark job now, to find their levels; all else waits until a result is used.
    """
    return SparkFit(_Plan(regression.ols, formula, data, threads, options))


def lasso(formula: Formulas, data: DataFrame, *, threads: int = 1, **options: Any) -> "SparkFit":
    """``fastols.lasso`` on a Spark frame, as ``ols`` is. Cross-validation needs ``by``."""
    return SparkFit(_Plan(penalised.lasso, formula, data, threads, options))


def ridge(formula: Formulas, data: DataFrame, *, threads: int = 1, **options: Any) -> "SparkFit":
    """``fastols.ridge`` on a Spark frame, as ``ols`` is. Cross-validation needs ``by``."""
    return SparkFit(_Plan(penalised.ridge, formula, data, threads, options))


def select_terms(formula: str, data: DataFrame, *, threads: int = 1, **options: Any) -> "SparkFit":
    """``fastols.select_terms`` on a Spark frame, as ``ols`` is."""
    return SparkFit(_Plan(regression.select_terms, formula, data, threads, options))


def rolling(
    formula: str, data: DataFrame, *, threads: int = 1, **options: Any
) -> "SparkRollingFit":
    """``fastols.rolling`` on a Spark frame, as ``ols`` is. It needs ``by`` and ``order_by``."""
    return SparkRollingFit(_Plan(windows.rolling, formula, data, threads, options))


class _Plan:
    """A call of a fitting function on a frame, and the jobs that answer questions of its fit."""

    def __init__(
        self, function: Callable[..., Any], formula: Any, data: Any, threads: int, options: dict
    ) -> None:
        self.frame, self.tables = Frame(data), options.pop("tables", None)  # Tasks need Arrow.
        check_tables(self.tables)
        self.call = partial(function, formula, **options | {"threads": threads, "progress": False})
        with quietly():
            self.call(self.frame)
        self.spec = spec = self.frame.spec
        for method in (spec.estimator, spec.covariance):
            if isinstance(method, Windows | NeweyWest) and method.order_by is None:
                raise DataError("A Spark frame's rows have no order to rely on. Give order_by=.")
        self.tasks, self.pieces = self._states() if states_are_enough(spec) else self.rows([])

    def _states(self) -> Route:
        tasks = StateTasks(self.spec)
        return tasks, _placed(run(self.frame.select(self.spec.schema.names), tasks.reduce))

    def rows(self, keep: Names) -> Route:
        """The tasks that fit whole groups of rows, and those rows with any further columns."""
        if not self.spec.by:
            raise DataError(
                "This needs all of a group's rows in one task's memory, so on Spark it needs by=. "
                "For one model, use fastols' own functions on the files."
            )
        names = self.columns(keep)
        tasks = RowTasks(self.spec, self.frame.schema_of(names), self.call)
        return tasks, _placed(self.frame.select(names))

    def columns(self, keep: Names) -> list[str]:
        """Those that the fit reads, with the keys first; and then some more."""
        kept = ColumnNames(self.frame.names).find_all(keep)
        return list(dict.fromkeys([*self.spec.schema.names, *kept]))

    def answer(
        self,
        question: Question,
        route: Route | None = None,
        further: tuple[Frame, Sequence[str]] | None = None,
        baselines: bool = True,
    ) -> DataFrame:
        """A question's table. It may take another ``route``, or some columns of ``further`` rows.

        One that depends on ``baselines`` costs a shuffle more, which gives each task all the pools.
        """
        (tasks, pieces), keys = route or (self.tasks, self.pieces), self.spec.by
        if baselines and may_share_baselines(self.spec):
            pieces = summarised(by_group(pieces, len(keys)), tasks.pool)
        if further is None:
            mixed, schema = by_group(pieces, len(keys)), pa.schema([])
        else:
            frame, names = further
            mixed, schema = beside(pieces, frame.select(names), keys), frame.schema_of(names)
        return run(_in_order(mixed), partial(tasks.answer, question, schema))


def _placed(pieces: DataFrame) -> DataFrame:
    return pieces.withColumn(_PLACE, functions.monotonically_increasing_id())


def _in_order(mixed: DataFrame) -> DataFrame:
    """Each partition as ``Tasks.answer`` reads it: any pools, the pieces, and any further rows."""
    place = functions.asc_nulls_last(_PLACE)
    if SUMMARY in mixed.columns:
        return mixed.sortWithinPartitions(functions.isnull(SUMMARY), place)
    return mixed.sortWithinPartitions(place).withColumn(SUMMARY, functions.lit(None).cast("binary"))


def _model_table(method: Callable[..., Any], baselines: bool = True) -> Callable[..., DataFrame]:
    """The method that gives a table of ``Fit`` as a lazy frame. It may depend on ``baselines``."""

    def table(self: "SparkFit", *arguments: Any, **options: Any) -> DataFrame:
        given = inspect.signature(method).bind(self, *arguments, **options).arguments
        if given.get("adjust") and method.__name__ != "contrasts":
            raise DataError("adjust= works across all the models. Call collect() first.")
        return self._answer(lambda fit, _: method(fit, *arguments, **options), baselines=baselines)

    return update_wrapper(table, method, assigned=("__name__", "__doc__"))


class SparkFit:
    """Models of a Spark frame. Its tables are lazy frames, with ``Fit``'s columns, in no order."""

    def __init__(self, plan: _Plan) -> None:
        self._plan = plan

    def _answer(self, question: Question, **how: Any) -> DataFrame:
        if isinstance(self._plan.spec.covariance, Moderated):
            raise DataError("Moderated errors draw on all the models. Call collect() first.")
        return self._plan.answer(question, **how)

    coef = _model_table(Fit.coef)
    tidy = _model_table(Fit.tidy)
    glance = _model_table(Fit.glance, baselines=False)
    cov = _model_table(Fit.cov)
    anova = _model_table(Fit.anova, baselines=False)
    means = _model_table(Fit.means, baselines=False)
    contrasts = _model_table(Fit.contrasts, baselines=False)
    vif = _model_table(Fit.vif, baselines=False)
    wald_test = _model_table(Fit.wald_test)
    lines = _model_table(Fit.lines)
    vertex = _model_table(Fit.vertex)
    equation = _model_table(Fit.equation)
    effects = _model_table(Fit.effects)
    path = _model_table(Fit.path)

    def diagnose(self) -> DataFrame:
        """A row for each model: tests of its assumptions, its worst rows, and ``flags``."""
        return self._answer(
            lambda fit, _: fit.diagnose(), route=self._plan.rows([]), baselines=False
        )

    def augment(self, columns: Names = None, keep: Names = None) -> DataFrame:
        """A row for each input row. These are shuffled, so ``keep`` the columns that identify them."""
        plan = self._plan
        self._require_one_model_a_row()

        def question(fit: Fit, _: Any) -> pa.RecordBatchReader:
            return fit.augment_batches(columns, keep)

        baselines = "dfbetas" in as_list(columns)
        if isinstance(plan.tasks, RowTasks):
            return self._answer(question, route=plan.rows(keep), baselines=baselines)
        return self._answer(question, further=(plan.frame, plan.columns(keep)), baselines=baselines)

    def predict(self, new: DataFrame, *arguments: Any, **options: Any) -> DataFrame:
        """``Fit.predict`` for a Spark frame's rows. These are shuffled, so ``keep`` what identifies them."""
        given = inspect.signature(Fit.predict).bind(self, new, *arguments, **options).arguments
        self._require_one_model_a_row()
        return self._answer(
            lambda fit, rows: fit.predict_batches(rows, *arguments, **options),
            further=self._new_rows(new, given.get("keep")),
            baselines=False,
        )

    def score(self, new: DataFrame, scale: Scale = "model") -> DataFrame:
        """A row for each model: the errors of its predictions on a Spark frame's rows."""
        return self._answer(
            lambda fit, rows: fit.score(rows, scale), further=self._new_rows(new), baselines=False
        )

    def _new_rows(self, new: DataFrame, keep: Names = None) -> tuple[Frame, list[str]]:
        """A frame, and those of its columns that the models may use, with the keys first."""
        spec, frame = self._plan.spec, Frame(new)
        names = ColumnNames(frame.names)
        used = [name for name in spec.schema.names if name in spec.by or name in names]
        return frame, list(dict.fromkeys([*names.find_all(used), *names.find_all(keep)]))

    def _require_one_model_a_row(self) -> None:
        """Refuse now what the tasks would: their trial has no models to tell apart."""
        spec = self._plan.spec
        for key in ["formula"] * (len(spec.formulas) > 1) + [*spec.estimator.keys_of(np.arange(1))]:
            raise DataError(
                f"Each row has a model for each {key}. Fit one, or choose it with "
                f"collect().filter({key}=…)."
            )

    def collect(self) -> Fit:
        """All the models on the driver, as a Fit with no rows. It gives Arrow tables, or ``tables``."""
        plan, tasks = self._plan, self._plan.tasks
        if isinstance(tasks, StateTasks):
            pieces = by_group(plan.pieces, len(plan.spec.by))
            states = run(pieces.sortWithinPartitions(_PLACE), tasks.merge).toArrow()
            catalogue = tasks.fit([states], None)._catalogue
        else:
            with quietly():
                catalogue = tasks.unpickled(plan.answer(pickled).toArrow())
        catalogue.warn()
        spec = replace(catalogue.spec, container=plan.tables or "arrow", tables=plan.tables)
        return Fit(replace(catalogue, spec=spec))


class SparkRollingFit:
    """A model for each row of a Spark frame. Its tables are lazy frames, in no order.

    They start with the keys and ``order_by``, on which they can be joined.
    """

    def __init__(self, plan: _Plan) -> None:
        self._plan = plan

    def coef(self, value: Statistic = "estimate", prefix: str = "b_") -> DataFrame:
        """A column for each coefficient, holding a statistic of ``tidy``; then ``status``."""
        return self._plan.answer(lambda fit, _: fit.coef(value, prefix))

    def glance(self) -> DataFrame:
        """Each window's status, counts and statistics of fit."""
        return self._plan.answer(lambda fit, _: fit.glance(), baselines=False)

    def tidy(self, level: float = 0.95, terms: Names = None) -> DataFrame:
        """A row for each input row and coefficient. There is no ``row``, as a frame has no positions."""
        return self._plan.answer(lambda fit, _: fit.tidy(level, terms).drop_columns("row"))

    def augment(self, keep: Names = None) -> DataFrame:
        """Each row's ``fitted`` and ``resid`` under its own window's model. ``keep`` copies columns."""
        return self._plan.answer(
            lambda fit, _: fit.augment(keep), self._plan.rows(keep), baselines=False
        )
