"""``Fit``, the public face of fitted models, and the functions that merge and load them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pyarrow as pa

from fastols.api.options import check_level, check_tables
from fastols.errors import DataError, check_choice, check_count
from fastols.estimators.spec import Spec
from fastols.estimators.subsets import Criterion
from fastols.inference.anova import AnovaType
from fastols.inference.coefficients import STATISTICS, Statistic
from fastols.inference.multiplicity import Adjustment
from fastols.inference.scales import Scale
from fastols.io.tables import Container, Table, export
from fastols.report import printed
from fastols.report.layouts import LAYOUTS
from fastols.report.side_by_side import side_by_side
from fastols.results import forecasts, merging, model_tables, paths, pooling, questions, row_tables
from fastols.results.catalogue import Catalogue, Entries
from fastols.results.effects import effects_table
from fastols.results.keyed import as_list
from fastols.results.prediction import Interval, read_request
from fastols.rows.data import Data

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None
PanelKind = Literal["residuals", "qq", "scale_location", "leverage", "cooks", "histogram"]
PlotKind = Literal["diagnostics", "fit", "vif", "coef", "path", PanelKind]
_ADJUSTMENTS = (None, *get_args(Adjustment))


class Fit:
    """Fitted models: one for each group, and within it for each formula, response or predictor.

    Tables come in the type that the data came in, start with the keys, and have nulls for
    whatever is undefined. Get a Fit from ``ols``, ``select_terms``, ``combine`` or ``load``.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def _table(self, entries_of: Callable[..., Entries], *arguments: Any) -> Table:
        return self._exported(self._arrow(entries_of, *arguments))

    def _arrow(self, entries_of: Callable[..., Entries], *arguments: Any) -> pa.Table:
        self._catalogue.spec.require(entries_of.__name__)
        return self._catalogue.table_by_ranges(lambda part: entries_of(part, *arguments))

    def _exported(self, table: pa.Table) -> Table:
        return export(table, self._catalogue.spec.container)

    def _in_arrow(self) -> "Fit":
        """The same models, giving Arrow tables."""
        return Fit(
            replace(self._catalogue, spec=replace(self._catalogue.spec, container="settled"))
        )

    def __len__(self) -> int:
        return len(self._catalogue)

    @property
    def formulas(self) -> list[str]:
        """The formulas, as they were given."""
        return [formula.text for formula in self._catalogue.spec.formulas]

    @property
    def by(self) -> list[str]:
        """The columns whose values define the groups."""
        return list(self._catalogue.spec.by)

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients of all the formulas, as in ``tidy``."""
        names = (name for part in self._catalogue.parts for name in part.model.names)
        return list(dict.fromkeys(names))

    def filter(self, conditions: Mapping[str, Any] | Table = None, /, **more: Any) -> "Fit":
        """Narrow by keys or ``status``, as in ``filter(store=17)`` or ``filter({"id": [1, 2]})``.

        Given a table, keep the models whose keys are in one of its rows.
        """
        return Fit(self._catalogue.narrow(conditions, more))

    def coef(self, value: Statistic = "estimate", prefix: str = "") -> Table:
        """A row for each model and a column for each coefficient, holding a statistic of ``tidy``."""
        check_choice("value", value, STATISTICS)
        if value != "estimate":
            return self._table(model_tables.coef, value, prefix)
        # There is nothing to compute, and so nothing for threads to share.
        return self._exported(
            self._catalogue.table(lambda one: model_tables.coef(one, value, prefix))
        )

    def tidy(
        self, level: float = 0.95, terms: Names = None, adjust: Adjustment | None = None
    ) -> Table:
        """A row for each model and coefficient: its estimate, error, test and interval.

        ``terms`` picks coefficients. ``adjust`` adds ``p_adjusted``: a coefficient that is in every
        one of several models is a family of tests, and all others but the intercept are one.
        """
        check_level(level)
        check_choice("adjust", adjust, _ADJUSTMENTS)
        picked = None if terms is None else as_list(terms)
        model_tables.check_terms(picked or (), [part.model for part in self._catalogue.parts])
        table = self._catalogue.table_by_ranges(lambda part: model_tables.tidy(part, level, picked))
        if adjust is not None:
            table = model_tables.with_adjusted(table, adjust, len(self))
        return self._exported(table)

    def glance(self) -> Table:
        """A row for each model: its status, counts, R², F test, likelihood, AIC and BIC."""
        return self._table(model_tables.glance)

    def cov(self) -> Table:
        """Each model's covariance matrix of the coefficients, with a row for each."""
        return self._table(model_tables.cov)

    def effects(self) -> Table:
        """A row for each model and level of the effects after ``|``: its estimate and its rows."""
        return self._exported(effects_table(self._catalogue))

    def _augmenter(self, columns: Names, keep: Names) -> row_tables.Stream:
        usual = row_tables.DEFAULT_COLUMNS
        served = [name for name in usual if not self._catalogue.spec.refusal(name)] or usual
        wanted = served if columns is None else list(dict.fromkeys(as_list(columns)))
        if not wanted:
            raise DataError("Name at least one column, or leave out columns= for the usual ones.")
        for name in wanted:
            check_choice("A column of augment", name, get_args(row_tables.AugmentColumn))
            self._catalogue.spec.require(name)
        with np.errstate(all="ignore"):
            return row_tables.Augmenter(self._catalogue, wanted, keep).stream()

    def augment(self, columns: Names = None, keep: Names = None) -> Table:
        """A row for each input row: fitted value, residual, leverage and influence.

        ``columns`` picks among the defaults, ``dffits`` and ``dfbetas``. ``keep`` copies input columns.
        """
        return self._augmenter(columns, keep).collect()

    def augment_batches(self, columns: Names = None, keep: Names = None) -> pa.RecordBatchReader:
        """``augment`` as a stream. If the data has changed, it raises at the end at the latest."""
        return self._augmenter(columns, keep).reader()

    def _predictor(
        self,
        new: Any,
        interval: Interval | None,
        level: float,
        keep: Names,
        columns: Names,
        scale: Scale,
    ) -> row_tables.Stream:
        check_level(level)
        request = read_request(columns, interval, level, scale)
        self._catalogue.spec.require(interval or "predict")
        with np.errstate(all="ignore"):
            return forecasts.predict(self._catalogue, new, request, keep)

    def predict(
        self,
        new: Any,
        interval: Interval | None = None,
        level: float = 0.95,
        keep: Names = None,
        *,
        columns: Names = None,
        scale: Scale = "model",
    ) -> Table:
        """A row for each row of ``new``, from its group's model; null if that cannot determine it.

        ``new`` is a table, whose type the result takes, or one dict of scalars. ``interval`` is
        ``"confidence"`` or ``"prediction"``. Only the ``columns`` that are named are computed.
        ``scale="response"`` undoes a logarithm or a square root on the left of the formula.
        """
        return self._predictor(new, interval, level, keep, columns, scale).collect()

    def predict_batches(
        self,
        new: Any,
        interval: Interval | None = None,
        level: float = 0.95,
        keep: Names = None,
        *,
        columns: Names = None,
        scale: Scale = "model",
    ) -> pa.RecordBatchReader:
        """``predict`` as a stream."""
        return self._predictor(new, interval, level, keep, columns, scale).reader()

    def score(self, new: Any, scale: Scale = "model") -> Table:
        """A row for each model: the errors of its predictions on ``new``, and its intervals' coverage."""
        check_choice("scale", scale, get_args(Scale))
        self._catalogue.spec.require("predict")
        with np.errstate(all="ignore"):
            return self._exported(forecasts.score(self._catalogue, new, scale))

    def anova(self, type: AnovaType = 1, adjust: Adjustment | None = None) -> Table:
        """Test each term: in turn (1), after those that do not contain it (2), or after all (3).

        ``"overall"`` tests them together. With robust errors, types 2 and 3 are Wald tests.
        ``adjust`` adds ``p_adjusted``, as in ``tidy``.
        """
        check_choice("type", type, get_args(AnovaType))
        check_choice("adjust", adjust, _ADJUSTMENTS)
        table = self._arrow(model_tables.anova, type)
        return self._exported(
            model_tables.with_adjusted(table, adjust, len(self)) if adjust else table
        )

    def means(self, factor: str, level: float = 0.95) -> Table:
        """The mean at each level of a factor, with numbers at their means and other factors balanced."""
        check_level(level)
        return self._table(questions.means, factor, level)

    def contrasts(
        self, factor: str, against: Any = None, adjust: Adjustment | None = "holm"
    ) -> Table:
        """Differences of ``means``: of each pair of levels, or of each level ``against`` one.

        ``p_adjusted`` treats each model's contrasts as a family.
        """
        check_choice("adjust", adjust, _ADJUSTMENTS)
        return self._table(questions.contrasts, factor, against, adjust)

    def best(self, criterion: Criterion = "bic") -> "Fit":
        """From a list of formulas, each group's best by ``"bic"``, ``"aic"`` or ``"adj_r_squared"``."""
        check_choice("criterion", criterion, get_args(Criterion))
        self._catalogue.spec.require("best")
        with np.errstate(all="ignore"):
            return Fit(questions.best(self._catalogue, criterion))

    def vif(self) -> Table:
        """Each term's variance inflation factor, generalised for terms of several columns."""
        return self._table(model_tables.vif)

    def wald_test(self, *hypotheses: str, adjust: Adjustment | None = None) -> Table:
        """Test restrictions jointly, as in ``wald_test("a = b", "c = 0")``, or a whole term by name.

        ``adjust`` adds ``p_adjusted``, with the models' tests as one family.
        """
        check_choice("adjust", adjust, _ADJUSTMENTS)
        table = self._arrow(model_tables.wald_test, hypotheses)
        return self._exported(model_tables.with_one_family(table, adjust) if adjust else table)

    def diagnose(self) -> Table:
        """A row for each model: tests of its assumptions, its worst rows, and ``flags``."""
        self._catalogue.spec.require("diagnose")
        return self._exported(model_tables.diagnose(self._catalogue))

    def lines(self, x: str) -> Table:
        """The line in ``x`` for each model and level of the factors, with the rest at their means."""
        return self._table(model_tables.lines, x)

    def vertex(self, x: str) -> Table:
        """The turning point of each model's quadratic in ``x``."""
        return self._table(model_tables.vertex, x)

    def equation(self, digits: int = 4) -> Table:
        """Each model as text, such as ``y = 6.211 + 1.033 x``."""
        return self._table(model_tables.equation, min(check_count("digits", digits), 17))

    def path(self) -> Table:
        """For ``lasso`` and ``ridge``: each model's size and cross-validated error at 100 penalties."""
        return self._table(paths.path, paths.penalised_estimator(self._catalogue))

    def shrink(self, terms: Names = None, *, within: Names = None) -> "Fit":
        """The Fit with some coefficients drawn toward those of the other groups. It reads no rows.

        ``terms`` picks up to 8 coefficients, and is all by default. ``within`` names some of the
        ``by`` columns, each of whose values has its own mean.
        """
        chosen = None if terms is None else tuple(as_list(terms))
        keys = [] if within is None else as_list(within)
        with np.errstate(all="ignore"):
            pooled, notes = pooling.shrink(self._catalogue, chosen, keys)
        pooled.warn(notes)
        return Fit(pooled)

    def pools(self) -> Table:
        """After ``shrink``, each pool's means with their errors, and the groups' spread about them."""
        return self._exported(pooling.pools(self._catalogue))

    def with_rows(self, more: Any, batch: str | None = None, decay: float = 1.0) -> "Fit":
        """The Fit of the old rows and ``more``, without reading the old ones. Baselines stay.

        Rows that are already in are refused. If ``batch`` names them, they change nothing instead,
        so that a job is safe to retry. ``decay`` multiplies the factor of every old row.
        """
        if not isinstance(batch, str | None):
            raise DataError(f'batch is a name as text, such as "2027-01-02", not {batch!r}.')
        with np.errstate(all="ignore"):
            merged, notes = merging.add_rows(self._catalogue, more, batch, decay)
        merged.warn(notes)
        return Fit(merged)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one Parquet file, atomically, that ``fastols.load`` reads. It holds no rows."""
        from fastols.results import storage

        storage.save(self._catalogue, path)

    def summary(self) -> str:
        """R's printed summary of one model; two to six side by side; of more, each coefficient's spread."""
        if 2 <= len(self) <= 6:
            return LAYOUTS["text"](side_by_side([self._catalogue], None))
        tables = self._in_arrow()
        if len(self) != 1:
            return printed.summarise_many(self._heading(), tables.tidy(), tables.glance())
        return printed.summarise_one(
            self._heading(),
            tables.tidy(),
            tables.glance(),
            row_tables.weighted_residuals(self._catalogue),
            printed.tests_line(self._catalogue.parts[0]),
        )

    def plot(
        self, kind: PlotKind | None = None, *, terms: Names = None, ax: "Axes | None" = None
    ) -> "Figure":
        """A Matplotlib figure. Needs the extra ``[plot]``.

        For one model, ``kind`` is ``"diagnostics"`` (the default) or one of its panels, ``"fit"``,
        ``"vif"`` or ``"coef"``. A penalised one has ``"path"``. For several it is ``"coef"`` or ``"fit"``.
        ``terms`` picks what to draw, and a plot of one panel can be drawn in your own ``ax``.
        """
        from fastols.plots.canvas import Request
        from fastols.plots.kinds import plot

        return plot(self._catalogue, kind, Request(None if terms is None else as_list(terms), ax))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page, atomically. Needs the extra ``[plot]``."""
        from fastols.report.write import write_report

        write_report(self._catalogue, self._heading(), path)

    def _heading(self) -> printed.Heading:
        spec, parts = self._catalogue.spec, self._catalogue.parts
        return printed.Heading(
            self.formulas,
            spec.by,
            self._catalogue.status_counts(),
            spec.weights,
            spec.covariance.label,
            parts[0].selected,
            note=spec.estimator.note,
        )

    def _preview(self) -> pa.Table:
        return Fit(self._catalogue.first_models(printed.PREVIEW_ROWS))._in_arrow().coef()

    def __repr__(self) -> str:
        return printed.overview(self._heading(), self._preview())

    def _repr_html_(self) -> str:
        return printed.overview_html(self._heading(), self._preview())


def fit_spec(spec: Spec, data: Data) -> Fit:
    """Run a spec's estimator on its rows, and warn of any trouble."""
    with np.errstate(all="ignore"):
        keys, separate = spec.estimator.fit(spec, data, spec.executor())
        parts = spec.covariance.across(separate)
    catalogue = Catalogue(spec, keys, data.scan.categories, parts, data.source)
    catalogue.warn(stacklevel=5)
    return Fit(catalogue)


def combine(fits: Iterable[Fit]) -> Fit:
    """The Fit of all the rows of some fits, which must share their formulas and options."""
    fits = as_list(fits)
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise DataError("combine takes a list of fits from ols(); rolling fits cannot be merged.")
    with np.errstate(all="ignore"):
        merged = merging.merge_catalogues([fit._catalogue for fit in fits])
    merged.warn()
    return Fit(merged)


def load(path: str | os.PathLike[str], *, tables: Container | None = None) -> Fit:
    """Read a Fit that ``Fit.save`` wrote. No code from the file is run.

    ``tables`` is as for ``ols``; by default, tables come out as they did before it was saved.
    """
    from fastols.results import storage

    check_tables(tables)
    catalogue = storage.load(path)
    spec = replace(catalogue.spec, container=tables, tables=tables) if tables else catalogue.spec
    return Fit(replace(catalogue, spec=spec))
