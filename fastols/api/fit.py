"""``Fit``, the public face of fitted models, and the functions that merge and load them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fastols.api.options import check_count, check_level
from fastols.display import text
from fastols.errors import DataError, check_choice
from fastols.inference.coefficients import STATISTICS
from fastols.io.tables import Table, export
from fastols.results import merging, model_tables, row_tables
from fastols.results.catalogue import Catalogue, Entries, listed, warn_of_statuses
from fastols.results.prediction import Predictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None


class Fit:
    """Fitted models: one for each group, and within it for each formula, response or predictor.

    Tables come in the type that the data came in, start with the keys, and have nulls for
    whatever is undefined. Get a Fit from ``ols``, ``select_terms``, ``combine`` or ``load``.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def _table(self, entries_of: Callable[..., Entries], *arguments: Any) -> Table:
        table = self._catalogue.table(lambda part: entries_of(part, *arguments))
        return export(table, self._catalogue.call.container)

    def _in_arrow(self) -> "Fit":
        """The same models, giving Arrow tables."""
        return Fit(replace(self._catalogue, call=replace(self._catalogue.call, container="arrow")))

    def __len__(self) -> int:
        return len(self._catalogue)

    def filter(self, conditions: Mapping[str, Any] | None = None, /, **more: Any) -> "Fit":
        """Narrow by keys or ``status``, as in ``filter(store=17)`` or ``filter({"id": [1, 2]})``."""
        if not isinstance(conditions, Mapping | None):
            raise DataError("filter takes keys and their values, as in filter(store=17).")
        return Fit(self._catalogue.narrow({**(conditions or {}), **more}))

    def coef(self, value: str = "estimate", prefix: str = "") -> Table:
        """A row for each model and a column for each coefficient, holding a statistic of ``tidy``."""
        check_choice("value", value, STATISTICS)
        return self._table(model_tables.coef, value, prefix)

    def tidy(self, level: float = 0.95, terms: Names = None, adjust: str | None = None) -> Table:
        """A row for each model and coefficient: its estimate, error, test and interval.

        ``terms`` picks coefficients. ``adjust``, ``"fdr"`` or ``"bonferroni"``, adds ``p_adjusted``
        for each coefficient across the models.
        """
        check_level(level)
        check_choice("adjust", adjust, (None, "fdr", "bonferroni"))
        picked = None if terms is None else listed(terms)
        model_tables.check_terms(picked or (), [part.model for part in self._catalogue.parts])
        table = self._catalogue.table(lambda part: model_tables.tidy(part, level, picked))
        if adjust is not None:
            table = model_tables.with_adjusted(table, adjust)
        return export(table, self._catalogue.call.container)

    def glance(self) -> Table:
        """A row for each model: its status, counts, R², F test, likelihood, AIC and BIC."""
        return self._table(model_tables.glance)

    def cov(self) -> Table:
        """Each model's covariance matrix of the coefficients, with a row for each."""
        return self._table(model_tables.cov)

    def _augmenter(self, columns: Names, keep: Names) -> row_tables.Stream:
        wanted = (
            row_tables.DEFAULT_COLUMNS if columns is None else list(dict.fromkeys(listed(columns)))
        )
        if not wanted:
            raise DataError("Name at least one column, or leave out columns= for the usual ones.")
        for name in wanted:
            check_choice("A column of augment", name, row_tables.COLUMNS)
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
        self, new: Any, interval: str | None, level: float, keep: Names
    ) -> row_tables.Stream:
        check_choice("interval", interval, (None, "confidence", "prediction"))
        check_level(level)
        with np.errstate(all="ignore"):
            return Predictor(self._catalogue, new, interval, level, keep).stream()

    def predict(
        self, new: Any, interval: str | None = None, level: float = 0.95, keep: Names = None
    ) -> Table:
        """A row for each row of ``new``, from its group's model; null if that cannot determine it.

        ``interval`` is ``"confidence"`` or ``"prediction"``. The table's type follows ``new``.
        """
        return self._predictor(new, interval, level, keep).collect()

    def predict_batches(
        self, new: Any, interval: str | None = None, level: float = 0.95, keep: Names = None
    ) -> pa.RecordBatchReader:
        """``predict`` as a stream."""
        return self._predictor(new, interval, level, keep).reader()

    def anova(self, type: int | str = 1) -> Table:
        """Sums of squares: sequential (1), each term after the others (2), or ``"overall"``."""
        check_choice("type", type, (1, 2, "overall"))
        if self._catalogue.call.vcov != "classical":
            raise DataError(
                "anova rests on sums of squares, which ignore robust errors. Use wald_test(term)."
            )
        return self._table(model_tables.anova, type)

    def vif(self) -> Table:
        """Each term's variance inflation factor, generalised for terms of several columns."""
        return self._table(model_tables.vif)

    def wald_test(self, *hypotheses: str) -> Table:
        """Test restrictions jointly, as in ``wald_test("a = b", "c = 0")``, or a whole term by name."""
        return self._table(model_tables.wald_test, hypotheses)

    def diagnose(self) -> Table:
        """A row for each model: tests of its assumptions, its worst rows, and ``flags``."""
        return export(model_tables.diagnose(self._catalogue), self._catalogue.call.container)

    def lines(self, x: str) -> Table:
        """The line in ``x`` for each model and level of the factors, with the rest at their means."""
        return self._table(model_tables.lines, x)

    def vertex(self, x: str) -> Table:
        """The turning point of each model's quadratic in ``x``."""
        return self._table(model_tables.vertex, x)

    def equation(self, digits: int = 4) -> Table:
        """Each model as text, such as ``y = 6.211 + 1.033 x``."""
        return self._table(model_tables.equation, min(check_count("digits", digits), 17))

    def with_rows(self, more: Any) -> "Fit":
        """The Fit of the old rows and ``more``, without reading the old ones. Baselines stay."""
        with np.errstate(all="ignore"):
            merged = merging.add_rows(self._catalogue, more)
        warn_of_statuses(merged.status_counts())
        return Fit(merged)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one Parquet file, atomically, that ``fastols.load`` reads. It holds no rows."""
        from fastols.results import storage

        storage.save(self._catalogue, path)

    def summary(self) -> str:
        """R's printed summary of one model; for many, the spread of each coefficient."""
        tables = self._in_arrow()
        if len(self) != 1:
            return text.summarise_many(self._heading(), tables.tidy(), tables.glance())
        return text.summarise_one(
            self._heading(),
            tables.tidy(),
            tables.glance(),
            row_tables.weighted_residuals(self._catalogue),
        )

    def plot(self, kind: str | None = None) -> "Figure":
        """A Matplotlib figure. Needs the extra ``[plot]``.

        For one model, ``kind`` is ``"diagnostics"`` (the default), ``"fit"``, ``"vif"`` or ``"coef"``.
        For many it is ``"coef"``: the estimates across them.
        """
        from fastols.pictures.plots import plot

        return plot(self._catalogue, kind)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page, atomically. Needs the extra ``[plot]``."""
        from fastols.pictures.report import write_report

        write_report(self._catalogue, self._heading(), path)

    def _heading(self) -> text.Heading:
        call, parts = self._catalogue.call, self._catalogue.parts
        formulas = [part.model.formula.text for part in parts]
        return text.Heading(
            formulas,
            call.by,
            self._catalogue.status_counts(),
            call.weights,
            call.vcov,
            parts[0].selected,
        )

    def _preview(self) -> pa.Table:
        return Fit(self._catalogue.first_models(text.PREVIEW_ROWS))._in_arrow().coef()

    def __repr__(self) -> str:
        return text.overview(self._heading(), self._preview())

    def _repr_html_(self) -> str:
        return text.overview_html(self._heading(), self._preview())


def combine(fits: Iterable[Fit]) -> Fit:
    """The Fit of all the rows of some fits, which must share their formulas and options."""
    fits = listed(fits)
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise DataError("combine takes a list of fits from ols(); rolling fits cannot be merged.")
    with np.errstate(all="ignore"):
        merged = merging.merge_catalogues([fit._catalogue for fit in fits])
    warn_of_statuses(merged.status_counts())
    return Fit(merged)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a Fit that ``Fit.save`` wrote. No code from the file is run."""
    from fastols.results import storage

    return Fit(storage.load(path))
