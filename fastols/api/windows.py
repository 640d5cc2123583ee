"""``rolling``: a regression for each row, on the rows that lead up to it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fastols.api.options import By, Prepared, check_level, prepare
from fastols.display import text
from fastols.errors import DataError, FormulaError, check_choice
from fastols.estimators.fitted import Fitted
from fastols.estimators.ols import describe_models
from fastols.estimators.spans import check_order_type, read_window
from fastols.estimators.status import STATUSES
from fastols.estimators.windows import Sliding
from fastols.formula.design import build_models
from fastols.formula.names import Names
from fastols.inference.coefficients import STATISTICS
from fastols.io.arrays import canonical, contiguous, from_numpy, new_array
from fastols.io.tables import (
    Column,
    Labels,
    Table,
    Whole,
    assemble,
    export,
    output_field,
    restore,
    to_arrow,
)
from fastols.kernels.compiler import Flags, Ints
from fastols.results import model_tables
from fastols.results.catalogue import (
    Entries,
    count_statuses,
    find_key,
    is_among,
    listed,
    warn_of_statuses,
)
from fastols.rows.memory import check_memory
from fastols.rows.progress import Progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def rolling(
    formula: str,
    data: Any,
    *,
    window: int | str | None,
    order_by: str | None = None,
    include_current: bool = True,
    by: By = None,
    weights: str | None = None,
    subset: str | None = None,
    min_obs: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> "RollingFit":
    """Fit a model for each row, on a window of its group's rows.

    Args:
        window: A count of rows; a span of ``order_by`` such as ``"90d"``, ``"6mo"`` or ``"60i"``,
            open at its old end; or ``None`` for all rows so far.
        order_by: The column that orders the rows. By default, input order counts.
        include_current: If false, the window ends just before the row, its ties or its month.
        min_obs: The fewest usable rows for estimates. It defaults to a count of rows, and must be
            given for any other window.

    The other options are those of ``ols``.
    """
    span = read_window(window)
    if not isinstance(formula, str):
        raise FormulaError("rolling() takes one formula. Call it once for each.")
    extra = [] if order_by is None else [order_by]
    job = prepare(formula, data, by, weights, subset, min_obs, threads, progress, extra)
    reading, order_by = job.request.reading, next(iter(job.extra), None)
    check_order_type(span, None if order_by is None else reading.scan.schema.field(order_by))
    if min_obs is None and span.unit != "rows":
        raise DataError(
            f"With window={span.text}, say how many rows a window needs: min_obs=20, for example."
        )
    if span.unit == "rows" and job.request.min_obs > span.length:
        raise DataError(f"min_obs={min_obs} is more than a window of {span.length} rows can hold.")
    if job.formulas[0].each:
        raise FormulaError("rolling() takes a formula without each(…). Call it once for each.")

    table = reading.scan.whole(reading.ordered)
    request = replace(
        job.request,
        reading=reading.of_table(table),
        min_obs=span.length if min_obs is None else job.request.min_obs,
    )
    with np.errstate(all="ignore"):
        (model,) = describe_models(request, job.formulas, exact_levels=True)
        if model.design.learnt:
            raise FormulaError(
                "center(), scale() and poly() would look beyond a window. Use I(…) or poly(…, raw=TRUE)."
            )
        # Rows with a null order gave no levels. They are in no window, so the design need not check.
        model = build_models(job.formulas, model.kinds, model.design.levels, request.weights)[0]
        sliding = Sliding(request, model, table, order_by, span, bool(include_current))
    fit = RollingFit(job, table, sliding, span.text)
    warn_of_statuses(fit._status_counts(), expected=("ok", "too_few_rows"))
    return fit


class RollingFit:
    """A model for each input row. Tables are in input order, so they attach with no join.

    A row outside ``subset``, or with a null ``order_by``, has no model and a null status.
    """

    def __init__(self, job: Prepared, table: pa.Table, sliding: Sliding, window: str) -> None:
        self._call, self._sliding, self._window = job.call, sliding, window
        self._order_by, self._index = job.extra, job.request.reading.source.index
        fields = [
            output_field(job.call.schema.field(name))
            for name in dict.fromkeys([*job.call.by, *job.extra])
        ]
        self._keys = [
            (field, restore(contiguous(table.column(field.name)), field.type)) for field in fields
        ]
        self._n_rows = table.num_rows
        self._shown: Flags | None = None  # The input rows that filter() kept.
        # The estimates are all that most callers want, and the statuses come with them.
        self._estimates = self._columns(lambda part, _: model_tables.coef(part, "estimate", ""))

    def _columns(self, entries_of: Callable[[Fitted, Ints], Entries]) -> dict[str, Column]:
        """Slide over the rows, and put each chunk's entries in their input rows."""
        sliding, nowhere = self._sliding, np.empty(0, np.int64)
        with np.errstate(all="ignore"):
            template = entries_of(sliding.fit(nowhere), nowhere)
        shape = (self._n_rows, template.each)
        complete = sliding.size == self._n_rows and self._shown is None
        check_memory(self._n_rows, 4 * template.each * len(template.columns), "rows")
        arrays = {
            name: _blank(column, shape, complete) for name, column in template.columns.items()
        }

        def work(part: Fitted, places: Ints) -> None:
            rows = places if sliding.positions is None else sliding.positions[places]
            where = (
                slice(rows[0], rows[-1] + 1)
                if sliding.positions is None and self._shown is None
                else rows
            )
            for name, column in entries_of(part, places).columns.items():
                values = column[0] if isinstance(column, Labels | Whole) else column
                arrays[name][where] = values.reshape(len(places), template.each)

        wanted = (
            self._shown
            if self._shown is None or sliding.positions is None
            else self._shown[sliding.positions]
        )
        sliding.visit(work, Progress(self._call.progress), wanted)
        return {name: _like(column, arrays[name]) for name, column in template.columns.items()}

    def _arrow(self, columns: Mapping[str, Column], rows: Ints | None = None) -> pa.Table:
        """``rows`` is the input row of each entry, unless there is one for each."""
        keys, shown = self._keys, self._shown
        if rows is not None:
            keys = [(field, array.take(from_numpy(rows))) for field, array in keys]
            shown = None if shown is None else shown[rows]
        table = assemble(keys, columns)
        return table if shown is None else table.filter(from_numpy(shown))

    def _by_row(self, columns: Mapping[str, Column]) -> Table:
        index = (
            self._index if self._index is None or self._shown is None else self._index[self._shown]
        )
        return export(self._arrow(columns), self._call.container, index)

    def __len__(self) -> int:
        return sum(self._status_counts().values())

    def _status_counts(self) -> dict[str, int]:
        codes = self._estimates["status"][0].ravel()
        codes = codes if self._shown is None else codes[self._shown]
        return count_statuses([np.count_nonzero(codes == code) for code in range(len(STATUSES))])

    def filter(self, conditions: Mapping[str, Any] | None = None, /, **more: Any) -> "RollingFit":
        """Narrow to the rows with given keys, ``order_by`` values or ``status``."""
        known = {"status": to_arrow(self._estimates["status"])} | {
            field.name: array for field, array in self._keys
        }
        narrowed = copy.copy(self)
        narrowed._shown = (
            np.ones(self._n_rows, np.bool_) if self._shown is None else self._shown.copy()
        )
        for given, values in {**(conditions or {}), **more}.items():
            name = find_key(Names(list(known)), given)
            narrowed._shown &= is_among(canonical(known[name]), values, name)
        return narrowed

    def coef(self, value: str = "estimate", prefix: str = "b_") -> Table:
        """A column for each coefficient, holding a statistic of ``tidy``; then ``status``."""
        check_choice("value", value, STATISTICS)
        if value != "estimate":
            return self._by_row(
                self._columns(lambda part, _: model_tables.coef(part, value, prefix))
            )
        *estimates, status = self._estimates.values()
        names = [prefix + name for name in self._sliding.model.names]
        return self._by_row({**model_tables.named(names, estimates, ["status"]), "status": status})

    def glance(self) -> Table:
        """Each window's status, counts and statistics of fit."""
        return self._by_row(self._columns(lambda part, _: model_tables.glance(part)))

    def tidy(self, level: float = 0.95, terms: str | Sequence[str] | None = None) -> Table:
        """A row for each input row and coefficient. ``row`` is the input position, from 0."""
        check_level(level)
        picked = None if terms is None else listed(terms)
        model_tables.check_terms(picked or (), [self._sliding.model])
        columns = self._columns(lambda part, _: model_tables.tidy(part, level, picked))
        codes = columns["term"][0]
        codes[:] = np.arange(codes.shape[1])
        rows = new_array(codes.shape, np.int64)
        rows[:] = np.arange(self._n_rows)[:, None]
        return export(self._arrow({"row": rows, **columns}, rows.ravel()), self._call.container)

    def augment(self) -> Table:
        """Each row's ``fitted`` and ``resid`` under its own window's model."""
        return self._by_row(
            self._columns(lambda part, places: Entries(self._sliding.own_rows(part, places)))
        )

    def plot(self, kind: str | None = None) -> "Figure":
        """A Matplotlib figure of each coefficient along time. Needs the extra ``[plot]``."""
        from fastols.pictures.paths import plot_paths
        from fastols.pictures.subject import LEVEL

        check_choice("kind", kind, (None, "coef"))
        tidy = self._columns(lambda part, _: model_tables.tidy(part, LEVEL, None))
        keys = {field.name: array for field, array in self._keys}
        return plot_paths(self._heading(), keys, next(iter(self._order_by), None), tidy)

    def with_rows(self, more: Any) -> "RollingFit":
        """Always raises: windows cannot be merged."""
        raise DataError(
            "A rolling fit cannot take more rows. Call rolling() on them and the window before."
        )

    def _heading(self) -> text.Heading:
        call = self._call
        return text.Heading(
            [self._sliding.model.formula.text],
            call.by,
            self._status_counts(),
            call.weights,
            window=self._window,
        )

    def _preview(self) -> pa.Table:
        table = self._arrow(self._estimates)
        return table.slice(max(0, table.num_rows - text.PREVIEW_ROWS))

    def __repr__(self) -> str:
        return text.overview(self._heading(), self._preview())

    def _repr_html_(self) -> str:
        return text.overview_html(self._heading(), self._preview())


def _blank(column: Column, shape: tuple[int, int], complete: bool) -> np.ndarray:
    """Room for a column of all rows, null to start with unless all will be filled."""
    if isinstance(column, Labels):
        codes = new_array(shape, np.int32)
        codes.fill(-1)
        return codes
    array = new_array(shape)
    if not complete:
        array.fill(np.nan)
    return array


def _like(column: Column, array: np.ndarray) -> Column:
    if isinstance(column, Labels):
        return Labels(array, column.names)
    return Whole(array) if isinstance(column, Whole) or column.dtype == np.int64 else array
