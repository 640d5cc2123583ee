"""``rolling``: a regression for each row, on the rows that lead up to it."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pyarrow as pa

from fastols.api.options import By, check_level, prepare, refuse_each
from fastols.errors import DataError, FormulaError, check_choice, check_count
from fastols.estimators.fitted import Fitted
from fastols.estimators.passes import describe_models
from fastols.estimators.spans import Span, check_order_type, read_halflife, read_window
from fastols.estimators.spec import Spec
from fastols.estimators.status import STATUSES
from fastols.estimators.windows import Sliding, Windows
from fastols.formula.design import build_models
from fastols.formula.functions import why_not_learnt
from fastols.formula.names import Names
from fastols.inference.coefficients import STATISTICS, Statistic
from fastols.io.arrays import from_numpy, new_array
from fastols.io.scans import Source
from fastols.io.tables import Column, Container, Labels, Table, Whole, export
from fastols.kernels.compiler import Flags, Ints
from fastols.kernels.threads import map_all
from fastols.machine import check_memory
from fastols.report import printed
from fastols.results import model_tables
from fastols.results.catalogue import Entries
from fastols.results.keyed import Chooser, KeyColumns, as_list, input_columns, keyed_table
from fastols.results.warning import count_statuses, null_terms, warn_of_statuses
from fastols.rows.data import Data

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PIECE_ROWS = 2**17  # Of the input, whose part of a table one thread puts together.


def rolling(
    formula: str,
    data: Any,
    *,
    window: int | str | None = None,
    halflife: float | str | None = None,
    step: int = 1,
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
        halflife: In rows, or a span. A row of that age has half its weight.
        step: Fit only every such row of a group. The others get a null status.
        order_by: The column that orders the rows. By default, input order counts.
        include_current: If false, the window ends just before the row, its ties or its month.
        min_obs: The fewest usable rows for estimates. It defaults to a half-life or else a window
            that is in rows, and must otherwise be given.

    The other options are those of ``ols``.
    """
    spans = {"window": read_window(window)}
    if halflife is not None:
        spans["halflife"] = read_halflife(halflife)
    if not isinstance(formula, str):
        raise FormulaError("rolling() takes one formula. Call it once for each.")
    if not isinstance(order_by, str | None):
        raise DataError(f"order_by is the name of one column, not {order_by!r}.")
    windows = Windows(
        spans["window"],
        order_by,
        bool(include_current),
        spans.get("halflife"),
        check_count("step", step),
    )
    options = by, weights, subset, min_obs, threads, progress
    spec, rows = prepare(formula, data, *options, windows, tables=tables)
    refuse_each(spec, "rolling")
    for option, span in spans.items():
        check_order_type(option, span, next(map(spec.schema.field, spec.required), None))
    fewest = _default_min_obs(spans) if min_obs is None else spec.min_obs
    if windows.window.unit == "rows" and fewest > windows.window.length:
        raise DataError(f"min_obs={min_obs} is more than a window of {window} rows can hold.")
    table = rows.scan.whole(rows.ordered)
    with np.errstate(all="ignore"):
        sliding = _sliding(spec, rows.holding(table), fewest)
    fit = RollingFit(spec, table, rows.source, sliding)
    warn_of_statuses(fit._status_counts(), fit._null_terms, expected=("ok", "too_few_rows"))
    return fit


def _default_min_obs(spans: Mapping[str, Span]) -> int:
    """The shorter of the window and the half-life, of those that are in rows."""
    if lengths := [span.length for span in spans.values() if span.unit == "rows"]:
        return math.ceil(min(lengths))
    given = " and ".join(f"{option}={span.text}" for option, span in spans.items())
    raise DataError(f"With {given}, say how many rows a window needs: min_obs=20, for example.")


def _sliding(spec: Spec, rows: Data, min_obs: int) -> Sliding:
    """The windows over some rows in memory."""
    ((model,),) = describe_models(spec, rows, spec.executor(), [spec.formulas], exact_levels=True)
    for call in model.design.learnt:
        raise FormulaError(why_not_learnt(call, "those reach beyond a window"))
    # Rows with a null order gave no levels. They are in no window, so the design need not check.
    (plain,) = build_models(spec.formulas, model.kinds, model.design.levels, spec.weights)
    model = replace(model, design=plain.design)
    return Sliding(cast(Windows, spec.estimator), model, rows, rows.scan.table, min_obs)


class RollingFit:
    """A model for each input row. Tables are in input order, so they attach with no join.

    A row outside ``subset``, with a null ``order_by`` or between steps has no model and a null status.
    """

    def __init__(self, spec: Spec, table: pa.Table, source: Source, sliding: Sliding) -> None:
        self._spec, self._source, self._sliding = spec, source, sliding
        self._index, self._n_rows = source.index, table.num_rows
        keys = input_columns(spec.schema, table, list(dict.fromkeys([*spec.by, *spec.required])))
        # Copies, since the caller may edit the frame.
        self._keys = [(field, pa.concat_arrays([array])) for field, array in keys]
        self._shown: Flags | None = None  # The input rows that filter() kept.
        terms: set[str] = set()
        counts: list[Ints] = []

        def estimates(part: Fitted, _: Ints) -> Entries:
            terms.update(null_terms(part))
            counts.append(_count_codes(part.status))
            return model_tables.coef(part, "estimate", "")

        # The estimates are all that most callers want, and the statuses come with them.
        self._estimates = self._columns(estimates, errors=False)
        self._null_terms, self._counts = sorted(terms), sum(counts)

    def _columns(
        self, entries_of: Callable[[Fitted, Ints], Entries], errors: bool = True
    ) -> dict[str, Column]:
        """Slide over the rows, and put each chunk's entries in their input rows."""
        sliding, nowhere = self._sliding, np.empty(0, np.int64)
        with np.errstate(all="ignore"):
            template = entries_of(sliding.fit(nowhere, errors), nowhere)
        shape = (self._n_rows, template.each)
        complete = sliding.size == self._n_rows and self._shown is None and sliding.due is None
        check_memory(self._n_rows, 4 * template.each * len(template.columns), "rows")
        arrays = {
            name: _blank(column, shape, complete) for name, column in template.columns.items()
        }

        def work(places: Ints) -> None:
            rows: Any = places if sliding.positions is None else sliding.positions[places]
            if complete and sliding.positions is None:
                rows = slice(places[0], places[-1] + 1)
            for name, column in entries_of(sliding.fit(places, errors), places).columns.items():
                values = column[0] if isinstance(column, Labels | Whole) else column
                arrays[name][rows] = values.reshape(len(places), template.each)

        wanted = self._shown
        if wanted is not None and sliding.positions is not None:
            wanted = wanted[sliding.positions]
        sliding.visit(work, self._spec.executor(), wanted)
        return {name: _like(column, arrays[name]) for name, column in template.columns.items()}

    def _arrow(
        self, columns: Mapping[str, Column], kept: KeyColumns = (), terms: Labels | None = None
    ) -> pa.Table:
        """The keys, any ``kept`` columns, and some results: one for each row, or for its ``terms``."""
        if terms is not None:  # Every piece has the same.
            size, each = min(self._n_rows, _PIECE_ROWS), len(terms.codes)
            owners, codes = np.arange(size).repeat(each), np.tile(terms.codes, size)

        def piece(start: int) -> pa.Table:
            rows = slice(start, min(start + _PIECE_ROWS, self._n_rows))
            keys = [(field, array[rows]) for field, array in (*self._keys, *kept)]
            own = {name: _sliced(column, rows) for name, column in columns.items()}
            shown, places = None if self._shown is None else self._shown[rows], None
            if terms is not None:
                places = owners[: (rows.stop - start) * each]
                numbers = np.add(places, start, out=new_array(len(places), np.int64))
                own = {"row": numbers, "term": Labels(codes[: len(places)], terms.names), **own}
                shown = None if shown is None else shown[places]
            table = keyed_table(keys, own, places)
            return table if shown is None else table.filter(from_numpy(shown))

        starts = range(0, max(self._n_rows, 1), _PIECE_ROWS)
        return pa.concat_tables(map_all(piece, starts, self._spec.threads))

    def _by_row(self, columns: Mapping[str, Column], kept: KeyColumns = ()) -> Table:
        index = self._index
        if index is not None and self._shown is not None:
            index = index[self._shown]
        return export(self._arrow(columns, kept), self._spec.container, index)

    def __len__(self) -> int:
        return sum(self._status_counts().values())

    def _status_counts(self) -> dict[str, int]:
        if self._shown is None:
            return count_statuses(self._counts)
        return count_statuses(_count_codes(self._estimates["status"][0][self._shown]))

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
        codes, names = cast(Labels, columns.pop("term"))  # A row with no model has its terms too.
        listed = Labels(np.arange(codes.shape[1], dtype=np.int32), names)
        return export(self._arrow(columns, terms=listed), self._spec.container)

    def augment(self, keep: str | Sequence[str] | None = None) -> Table:
        """Each row's ``fitted`` and ``resid`` under its own window's model.

        ``keep`` copies input columns, which are read now.
        """
        kept = self._kept(keep)
        own_rows = self._sliding.own_rows
        columns = self._columns(lambda part, places: Entries(own_rows(part, places)), errors=False)
        return self._by_row(columns, kept)

    def _kept(self, keep: str | Sequence[str] | None) -> KeyColumns:
        """Some input columns, less those that are keys."""
        keys = {field.name for field, _ in self._keys}
        names = [name for name in Names(self._spec.columns).find_all(keep) if name not in keys]
        if not names:
            return []
        if not self._source.rereadable:
            raise DataError(
                "keep needs the rows again, but a reader can be read only once. Pass a table or a path."
            )
        wanted = self._spec.wanted
        added = [name for name in names if name not in wanted.columns]
        wanted = replace(wanted, columns=[*wanted.columns, *added], labels=[*wanted.labels, *added])
        data = self._spec.open(self._source, wanted)
        table = data.scan.whole(data.ordered)
        if table.num_rows != self._n_rows or not self._sliding.is_of(data.holding(table), table):
            raise DataError("The data has changed since the fit. Fit again.")
        return input_columns(data.scan.schema, table, names)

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
        spec, windows = self._spec, cast(Windows, self._spec.estimator)
        halflife = f", half-life {windows.halflife.text}" if windows.halflife else ""
        return printed.Heading(
            [self._sliding.model.formula.text],
            spec.by,
            self._status_counts(),
            spec.weights,
            window=windows.window.text + halflife,
        )

    def _preview(self) -> pa.Table:
        table = self._arrow(self._estimates)
        return table.slice(max(0, table.num_rows - printed.PREVIEW_ROWS))

    def __repr__(self) -> str:
        return printed.overview(self._heading(), self._preview())

    def _repr_html_(self) -> str:
        return printed.overview_html(self._heading(), self._preview())


def _count_codes(codes: np.ndarray) -> Ints:
    return np.array([np.count_nonzero(codes == code) for code in range(len(STATUSES))])


def _blank(column: Column, shape: tuple[int, int], complete: bool) -> np.ndarray:
    """Space for a column of all rows, null to start with unless all will be filled."""
    dtype, null = (np.int32, -1) if isinstance(column, Labels) else (np.float64, np.nan)
    array = new_array(shape, dtype)
    if not complete:
        array.fill(null)
    return array


def _sliced(column: Column, rows: slice) -> Column:
    if isinstance(column, Labels | Whole):
        return type(column)(column[0][rows], column[1])  # type: ignore[arg-type]
    return column[rows]


def _like(column: Column, array: np.ndarray) -> Column:
    if isinstance(column, Labels):
        return Labels(array, column.names)
    return Whole(array) if isinstance(column, Whole) or column.dtype == np.int64 else array
