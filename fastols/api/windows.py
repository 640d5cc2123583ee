"""``rolling``: a regression for each row, on the rows that lead up to it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pyarrow as pa

from fastols.api.options import By, check_level, prepare, refuse_each
from fastols.errors import DataError, FormulaError, check_choice
from fastols.estimators.fitted import Fitted
from fastols.estimators.passes import describe_models
from fastols.estimators.spans import check_order_type, read_window
from fastols.estimators.spec import Spec
from fastols.estimators.status import STATUSES
from fastols.estimators.windows import Sliding, Windows
from fastols.formula.design import build_models
from fastols.formula.functions import why_not_learnt
from fastols.inference.coefficients import STATISTICS, Statistic
from fastols.io.arrays import from_numpy, new_array
from fastols.io.tables import Column, Container, Labels, Table, Whole, export
from fastols.kernels.compiler import Flags, Ints
from fastols.machine import check_memory
from fastols.report import printed
from fastols.results import model_tables
from fastols.results.catalogue import Entries
from fastols.results.keyed import Chooser, as_list, input_columns, keyed_table
from fastols.results.warning import count_statuses, null_terms, warn_of_statuses
from fastols.rows.data import Data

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
    tables: Container | None = None,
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
    if not isinstance(order_by, str | None):
        raise DataError(f"order_by is the name of one column, not {order_by!r}.")
    windows = Windows(span, order_by, bool(include_current))
    options = by, weights, subset, min_obs, threads, progress
    spec, rows = prepare(formula, data, *options, windows, tables=tables)
    refuse_each(spec, "rolling")
    check_order_type(span, next(map(spec.schema.field, spec.required), None))
    if min_obs is None and span.unit != "rows":
        raise DataError(
            f"With window={span.text}, say how many rows a window needs: min_obs=20, for example."
        )
    if span.unit == "rows" and spec.min_obs > span.length:
        raise DataError(f"min_obs={min_obs} is more than a window of {span.length} rows can hold.")
    table = rows.scan.whole(rows.ordered)
    with np.errstate(all="ignore"):
        sliding = _sliding(
            spec, rows.holding(table), span.length if min_obs is None else spec.min_obs
        )
    fit = RollingFit(spec, table, rows.source.index, sliding)
    warn_of_statuses(fit._status_counts(), fit._null_terms, expected=("ok", "too_few_rows"))
    return fit


def _sliding(spec: Spec, rows: Data, min_obs: int) -> Sliding:
    """The windows over some rows in memory."""
    ((model,),) = describe_models(spec, rows, spec.executor(), [spec.formulas], exact_levels=True)
    for call in model.design.learnt:
        raise FormulaError(why_not_learnt(call, "those reach beyond a window"))
    # Rows with a null order gave no levels. They are in no window, so the design need not check.
    (model,) = build_models(spec.formulas, model.kinds, model.design.levels, spec.weights)
    return Sliding(cast(Windows, spec.estimator), model, rows, rows.scan.table, min_obs)


class RollingFit:
    """A model for each input row. Tables are in input order, so they attach with no join.

    A row outside ``subset``, or with a null ``order_by``, has no model and a null status.
    """

    def __init__(self, spec: Spec, table: pa.Table, index: Any, sliding: Sliding) -> None:
        self._spec, self._sliding, self._index, self._n_rows = spec, sliding, index, table.num_rows
        keys = input_columns(spec.schema, table, list(dict.fromkeys([*spec.by, *spec.required])))
        # Copies, since the caller may edit the frame.
        self._keys = [(field, pa.concat_arrays([array])) for field, array in keys]
        self._shown: Flags | None = None  # The input rows that filter() kept.
        terms: set[str] = set()

        def estimates(part: Fitted, _: Ints) -> Entries:
            terms.update(null_terms(part))
            return model_tables.coef(part, "estimate", "")

        # The estimates are all that most callers want, and the statuses come with them.
        self._estimates, self._null_terms = self._columns(estimates), sorted(terms)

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
        sliding.visit(work, self._spec.executor(), wanted)
        return {name: _like(column, arrays[name]) for name, column in template.columns.items()}

    def _arrow(self, columns: Mapping[str, Column], rows: Ints | None = None) -> pa.Table:
        """``rows`` is the input row of each entry, unless there is one for each."""
        table, shown = keyed_table(self._keys, columns, rows), self._shown
        if shown is None:
            return table
        return table.filter(from_numpy(shown if rows is None else shown[rows]))

    def _by_row(self, columns: Mapping[str, Column]) -> Table:
        index = (
            self._index if self._index is None or self._shown is None else self._index[self._shown]
        )
        return export(self._arrow(columns), self._spec.container, index)

    def __len__(self) -> int:
        return sum(self._status_counts().values())

    def _status_counts(self) -> dict[str, int]:
        codes = self._estimates["status"][0].ravel()
        codes = codes if self._shown is None else codes[self._shown]
        return count_statuses([np.count_nonzero(codes == code) for code in range(len(STATUSES))])

    def filter(self, conditions: Mapping[str, Any] | Table = None, /, **more: Any) -> "RollingFit":
        """Narrow to the rows with given keys, ``order_by`` values or ``status``, as ``Fit.filter`` does."""
        chooser = Chooser(self._keys, None, {"status": self._estimates["status"]})
        narrowed, (chosen, _) = copy.copy(self), chooser.choose(conditions, more)
        narrowed._shown = chosen if self._shown is None else chosen & self._shown
        return narrowed

    def coef(self, value: Statistic = "estimate", prefix: str = "b_") -> Table:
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
        picked = None if terms is None else as_list(terms)
        model_tables.check_terms(picked or (), [self._sliding.model])
        columns = self._columns(lambda part, _: model_tables.tidy(part, level, picked))
        codes = columns["term"][0]
        codes[:] = np.arange(codes.shape[1])
        rows = new_array(codes.shape, np.int64)
        rows[:] = np.arange(self._n_rows)[:, None]
        return export(self._arrow({"row": rows, **columns}, rows.ravel()), self._spec.container)

    def augment(self) -> Table:
        """Each row's ``fitted`` and ``resid`` under its own window's model."""
        return self._by_row(
            self._columns(lambda part, places: Entries(self._sliding.own_rows(part, places)))
        )

    def plot(self, kind: Literal["coef"] | None = None) -> "Figure":
        """A Matplotlib figure of each coefficient along time. Needs the extra ``[plot]``."""
        from fastols.plots.models import LEVEL
        from fastols.plots.rolling import plot_rolling

        check_choice("kind", kind, (None, "coef"))
        tidy = self._columns(lambda part, _: model_tables.tidy(part, LEVEL, None))
        keys = {field.name: array for field, array in self._keys}
        heading = self._heading()
        title = f"{heading.formulas[0]}, window {heading.window}"
        return plot_rolling(title, keys, heading.by, next(iter(self._spec.required), None), tidy)

    def with_rows(self, more: Any) -> "RollingFit":
        """Always raises: windows cannot be merged."""
        raise DataError(
            "A rolling fit cannot take more rows. Call rolling() on them and the window before."
        )

    def _heading(self) -> printed.Heading:
        spec = self._spec
        return printed.Heading(
            [self._sliding.model.formula.text],
            spec.by,
            self._status_counts(),
            spec.weights,
            window=cast(Windows, spec.estimator).window.text,
        )

    def _preview(self) -> pa.Table:
        table = self._arrow(self._estimates)
        return table.slice(max(0, table.num_rows - printed.PREVIEW_ROWS))

    def __repr__(self) -> str:
        return printed.overview(self._heading(), self._preview())

    def _repr_html_(self) -> str:
        return printed.overview_html(self._heading(), self._preview())


def _blank(column: Column, shape: tuple[int, int], complete: bool) -> np.ndarray:
    """Space for a column of all rows, null to start with unless all will be filled."""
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
