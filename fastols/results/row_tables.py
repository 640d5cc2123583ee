"""Tables with a row for each row of data, a batch at a time: ``augment`` and ``predict``."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from fastols.errors import DataError
from fastols.estimators.fitted import Fitted
from fastols.estimators.lookup import Lookup
from fastols.estimators.rowpass import RowPass, View
from fastols.formula.names import Names
from fastols.io.arrays import from_numpy, new_array
from fastols.io.tables import Column, Table, export
from fastols.kernels.compiler import Floats, Ints
from fastols.results.catalogue import Catalogue
from fastols.results.keyed import input_columns, keyed_table
from fastols.rows.blocks import Block
from fastols.rows.data import Data
from fastols.rows.doubles import permuted

DEFAULT_COLUMNS = ("fitted", "resid", "leverage", "std_resid", "student_resid", "cooks_d")
AugmentColumn = Literal[
    "fitted", "resid", "leverage", "std_resid", "student_resid", "cooks_d", "dffits", "dfbetas"
]


class Piece(NamedTuple):
    """The part of a row table that one block gives."""

    table: pa.Table
    rows: Ints | None = None  # In the source, unless the batches have all its rows.


class Stream(NamedTuple):
    """A row table that is still to be computed."""

    schema: pa.Schema
    batches: Iterator[Piece]
    container: str
    pandas_index: Any

    def reader(self) -> pa.RecordBatchReader:
        """The table as a stream of Arrow batches."""
        batches = (piece for batch in self.batches for piece in batch.table.to_batches())
        return pa.RecordBatchReader.from_batches(self.schema, batches)

    def collect(self) -> Table:
        """The whole table, in the caller's type."""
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
    """The models to apply to rows, and for each variant, the suffix of its columns."""
    part = catalogue.parts[0]
    design, variants = part.model.design, part.variants
    keys = {"formula": np.arange(len(catalogue.parts))}
    keys |= catalogue.spec.estimator.keys_of(variants // design.n_variants)
    if "predictor" in design.each:
        keys["predictor"] = design.choices("predictor", variants)
    for key in (key for key, values in keys.items() if len(set(values)) > 1):
        raise DataError(
            f"Each row has a model for each {key}. Choose one first, with filter({key}=…)."
        )
    if len(variants) == 1:
        return part, {int(variants[0]): ""}
    labels = part.model.formula.each_labels["response"]
    return part, {one: f"_{labels[design.choices('response', one)]}" for one in variants.tolist()}


def carried(
    data: Data, table: pa.Table, names: Sequence[str], results: Mapping[str, Column]
) -> pa.Table:
    """Some of the input's columns, then the results."""
    return keyed_table(input_columns(data.scan.schema, table, names), results)


def empty_block(data: Data) -> Block:
    """A block of no rows, whose results give a table's schema."""
    return Block.of(data.scan.schema.empty_table(), data.by)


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
    """Makes the table of ``augment``."""

    def __init__(self, catalogue: Catalogue, columns: Sequence[str], keep: Any) -> None:
        self.catalogue, self.columns = catalogue, columns
        self.fitted, self.suffixes = one_per_row(catalogue)
        kept = Names(catalogue.source.names).find_all(keep) if catalogue.source else []
        self.data = catalogue.data(kept)
        self.carried = list(dict.fromkeys([*catalogue.spec.by, *kept]))
        names, maps = set(columns) - {"dfbetas"}, None
        if "dfbetas" in columns:
            # Deleting a row moves b by (XᵀWX)⁻¹x·w·r / (1 − h); each is in units of its error.
            names |= {"student_resid", "leverage", "weight"}
            root = self.fitted.root_covariance / self.fitted.unit_error[:, :, None]
            known = self.fitted.reported(self.fitted.estimate) * 0.0
            maps = self.fitted.whitening @ root.transpose(0, 2, 1) + known[:, None, :]
        self.row_pass = RowPass(self.fitted, catalogue.keys, sorted(names), maps)

    def stream(self) -> Stream:
        """The table, still to be computed."""
        block = empty_block(self.data)
        views = self.row_pass.views(
            self.row_pass.inputs(block), self.row_pass.index.models[:0], True
        )
        container = self.catalogue.spec.container
        index = self.data.source.index if container == "pandas" else None
        blocks = self.row_pass.blocks(self.data, self.catalogue.spec.executor())
        batches = self._reader().reread(blocks, "Augmenting", self._batch)
        return Stream(self._batch(block, views).table.schema, batches, container, index)

    def _reader(self) -> RowPass | Lookup:
        """Scattered rows need no sorting if each only has to look up its model's estimates."""
        data, index = self.data, self.row_pass.index
        whole = data.subset is None and index.has_all_groups and (index.models[:-1] >= 0).all()
        plain = set(self.columns) <= {"fitted", "resid"} and Lookup.serves(self.fitted)
        if whole and plain and not self.catalogue.may_lack_groups and not data.comes_in_runs():
            return Lookup(self.row_pass, self.catalogue.keys, data.by, refitted=True)
        return self.row_pass

    def _columns(self, views: Iterable[View], wanted: Sequence[str]) -> dict[str, Floats]:
        columns: dict[str, Floats] = {}
        for view in views:
            values, suffix = view.values, self.suffixes[view.variant]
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

    def _batch(self, block: Block, views: Iterable[View]) -> Piece:
        pieces, table = [(block, self._columns(views, self.columns))], block.table
        if self.data.subset is not None:
            pieces.append(self._outside_subset(table))
        columns = in_table_order(pieces)
        if not self.catalogue.may_lack_groups:
            return Piece(carried(self.data, table, self.carried, columns))
        rows = np.sort(np.concatenate([piece.table_rows() for piece, _ in pieces]))
        whole = carried(self.data, table, self.carried, columns)
        return Piece(whole.take(from_numpy(rows)), block.first_row + rows)

    def _outside_subset(self, table: pa.Table) -> tuple[Block, dict[str, Floats]]:
        """These rows were not fitted, so they have only what new rows would."""
        outside = np.ones(table.num_rows, np.bool_)
        outside[self.data.rows_in_subset(table)] = False
        block = Block.of(table, self.data.by, np.flatnonzero(outside))
        block, models = self.row_pass.index.restrict(block)
        inputs = self.row_pass.inputs(block, strict=False)
        views = self.row_pass.views(inputs, models, refitted=False)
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
    blocks = row_pass.blocks(catalogue.data(), catalogue.spec.executor(), rows_a_group=0)
    return np.concatenate(list(row_pass.reread_each(blocks, "Summarising", work)))
