"""Tables with a row for each row of data, a batch at a time: ``augment`` and ``predict``."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastols.errors import DataError
from fastols.estimators.fitted import Fitted
from fastols.estimators.rowpass import RowPass, View
from fastols.formula.names import Names
from fastols.io.arrays import contiguous, from_numpy, new_array
from fastols.io.tables import Column, Table, assemble, export, output_field, restore
from fastols.kernels.compiler import Floats, Ints
from fastols.results.catalogue import Catalogue
from fastols.rows.blocks import Block
from fastols.rows.data import Reading
from fastols.rows.doubles import permuted
from fastols.rows.kernel_inputs import Inputs

DEFAULT_COLUMNS = ("fitted", "resid", "leverage", "std_resid", "student_resid", "cooks_d")
COLUMNS = (*DEFAULT_COLUMNS, "dffits", "dfbetas")


class Batch(NamedTuple):
    table: pa.Table
    rows: Ints | None = None  # In the source, unless the batches have all its rows.


class Stream(NamedTuple):
    """A row table that is still to be computed."""

    schema: pa.Schema
    batches: Iterator[Batch]
    container: str
    pandas_index: Any

    def reader(self) -> pa.RecordBatchReader:
        batches = (piece for batch in self.batches for piece in batch.table.to_batches())
        return pa.RecordBatchReader.from_batches(self.schema, batches)

    def collect(self) -> Table:
        batches, index = list(self.batches), self.pandas_index
        if index is not None and batches and batches[0].rows is not None:
            index = index[np.concatenate([batch.rows for batch in batches])]
        table = (
            pa.concat_tables(batch.table for batch in batches)
            if batches
            else self.schema.empty_table()
        )
        return export(table, self.container, index)


def one_per_row(catalogue: Catalogue) -> tuple[Fitted, dict[int, str]]:
    """The models to apply to rows, and for each of a group's, the suffix of its columns."""
    part = catalogue.parts[0]
    design, lanes = part.model.design, part.lanes
    several = {
        "formula": len(catalogue.parts) > 1,
        "place": catalogue.call.placed and len(lanes) > 1,
    }
    several["predictor"] = (
        "predictor" in design.each and len(set(design.choices("predictor", lanes))) > 1
    )
    for key in filter(several.get, several):
        raise DataError(
            f"Each row has a model for each {key}. Choose one first, with filter({key}=…)."
        )
    if len(lanes) == 1:
        return part, {int(lanes[0]): ""}
    labels = part.model.formula.each_labels["response"]
    return part, {lane: f"_{labels[design.choices('response', lane)]}" for lane in lanes.tolist()}


def carried(
    reading: Reading, table: pa.Table, names: Sequence[str], results: Mapping[str, Column]
) -> pa.Table:
    """Some of the input's columns, then the results."""
    keys = []
    for name in names:
        field = output_field(reading.scan.schema.field(name))
        keys.append((field, restore(contiguous(table.column(name)), field.type)))
    return assemble(keys, results)


def empty_block(reading: Reading) -> Block:
    return Block.of(reading.scan.schema.empty_table(), reading.by)


def in_table_order(pieces: Sequence[tuple[Block, Mapping[str, Any]]]) -> dict[str, Any]:
    """Put values of the blocks of one table in their rows. Rows with none get NaN."""
    (block, values), *_ = pieces
    positions = [block.positions for block, _ in pieces]
    if positions[0] is None:
        return dict(values)
    if block.rows is None:  # Every row has a place, and gathering is quicker than scattering.
        places = np.empty(block.size, np.int32)
        places[positions[0]] = np.arange(block.size, dtype=np.int32)
        return {name: permuted(array, places) for name, array in values.items()}
    placed = {name: new_array(block.table.num_rows) for name in values}
    for array in placed.values() if block.size < block.table.num_rows else ():
        array.fill(np.nan)
    for (_, values), rows in zip(pieces, positions, strict=True):
        rows = np.asarray(rows, np.int64)
        for name in placed.keys() & values.keys():
            placed[name][rows] = values[name]
    return placed


class Augmenter:
    def __init__(self, catalogue: Catalogue, columns: Sequence[str], keep: Any) -> None:
        self.catalogue, self.columns = catalogue, columns
        self.fitted, self.suffixes = one_per_row(catalogue)
        kept = Names(catalogue.source.names).find_all(keep) if catalogue.source else []
        self.reading = catalogue.reading(kept)
        self.carried = list(dict.fromkeys([*catalogue.call.by, *kept]))
        names, maps = set(columns) - {"dfbetas"}, None
        if "dfbetas" in columns:
            # Deleting a row moves b by (XᵀWX)⁻¹x·w·r / (1 − h); each is in units of its error.
            names |= {"student_resid", "leverage", "weight"}
            root = self.fitted.root_covariance / self.fitted.solution.unit_error[:, :, None]
            known = self.fitted.reported(self.fitted.solution.estimate) * 0.0
            maps = self.fitted.whitening @ root.transpose(0, 2, 1) + known[:, None, :]
        self.row_pass = RowPass(self.fitted, catalogue.keys, sorted(names), maps)

    def stream(self) -> Stream:
        block = empty_block(self.reading)
        views = self.row_pass.views(
            Inputs(block, self.fitted.model.design.levels), np.empty(0, np.int64), True
        )
        container = self.catalogue.call.container
        index = self.reading.source.index if container == "pandas" else None
        batches = self.row_pass.reread(self.reading, "Augmenting", self._batch)
        return Stream(self._batch(block, views).table.schema, batches, container, index)

    def _columns(self, views: Iterable[View], wanted: Sequence[str]) -> dict[str, Floats]:
        columns: dict[str, Floats] = {}
        for view in views:
            values, suffix = view.values, self.suffixes[view.lane]
            for name in wanted:
                if name == "dfbetas":
                    values["mapped"] *= values["student_resid"] * np.sqrt(
                        values["weight"] / (1 - values["leverage"])
                    )
                    labels = (f"dfbetas_{label}{suffix}" for label in self.fitted.model.names)
                    columns |= dict(zip(labels, values["mapped"], strict=True))
                else:
                    columns[name + suffix] = values[name]
        return columns

    def _batch(self, block: Block, views: Iterable[View]) -> Batch:
        pieces, table = [(block, self._columns(views, self.columns))], block.table
        if self.reading.subset is not None:
            pieces.append(self._outside_subset(table))
        columns = in_table_order(pieces)
        if not self.catalogue.narrowed:
            return Batch(carried(self.reading, table, self.carried, columns))
        rows = np.sort(np.concatenate([piece.table_rows() for piece, _ in pieces]))
        whole = carried(self.reading, table, self.carried, columns)
        return Batch(whole.take(from_numpy(rows)), block.first_row + rows)

    def _outside_subset(self, table: pa.Table) -> tuple[Block, dict[str, Floats]]:
        """These rows were not fitted, so they have only what new rows would."""
        outside = np.ones(table.num_rows, np.bool_)
        outside[self.reading.rows_in_subset(table)] = False
        block = Block.of(table, self.reading.by, np.flatnonzero(outside))
        found = self.row_pass.index.find(block.runs.keys)
        inputs = Inputs(block.only(found >= 0), self.fitted.model.design.levels, strict=False)
        views = self.row_pass.views(inputs, found[found >= 0], refitted=False)
        return inputs.block, self._columns(
            views, [name for name in self.columns if name in ("fitted", "resid")]
        )


def weighted_residuals(catalogue: Catalogue) -> Floats | None:
    """√w·r in the usable rows of a catalogue's one model, or ``None`` if the rows are out of reach."""
    if not catalogue.has_rows:
        return None

    def work(view: View) -> Floats:
        weight = view.values["weight"]
        return (np.sqrt(weight) * view.values["resid"])[weight > 0]

    with np.errstate(all="ignore"):
        row_pass = RowPass(catalogue.parts[0], catalogue.keys, ["resid", "weight"])
    return np.concatenate(list(row_pass.reread_each(catalogue.reading(), "Summarising", work)))
