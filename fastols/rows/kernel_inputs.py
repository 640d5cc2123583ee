"""The arrays that kernels read from a block: numbers, and the codes of factors' levels.

NaN stands for a null, and drops its row. An undefined result, such as log(-1), becomes infinity,
which marks its group invalid.
"""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, shorten
from fastols.formula.design import Input, Levels, presence
from fastols.formula.functions import learns
from fastols.formula.functions.entries import Labelled
from fastols.formula.syntax import Node
from fastols.formula.variables import SumContrast, Variable
from fastols.io.arrays import canonical, flags_of, from_constants, from_numpy, plain
from fastols.io.known import Known
from fastols.io.stacks import find_stack
from fastols.io.values import family_of
from fastols.kernels.compiler import Floats, Ints
from fastols.rows.blocks import Block
from fastols.rows.doubles import address_of, addresses_in_place, doubles, of_matrix
from fastols.rows.expressions import Evaluator


class Inputs(Evaluator):
    """The inputs of a design on one block, in run order, each computed once and kept alive."""

    def __init__(
        self,
        block: Block,
        levels: Levels | None = None,
        learnt: Mapping[Node, Floats] | None = None,
        strict: bool = True,
    ) -> None:
        """``strict`` makes an error of a value outside a factor's declared levels."""
        super().__init__(block, learnt)
        self.levels, self.strict = levels or {}, strict
        self.ready: dict[Input, Floats] = {}
        self.copies: list[Floats] = []  # Columns out of stacks.
        self.given: Mapping[Input, Floats] = {}
        self.offset: Node | None = None  # Of the models that the rows were last loaded under.

    def give(self, values: Mapping[Input, Floats]) -> None:
        """Use these values, whatever the block holds."""
        self.given = values
        self.ready.update(values)
        self.known.update({node: known for node, known in values.items() if isinstance(node, Node)})

    def __getitem__(self, value: Input) -> Floats:
        if value not in self.ready:
            if isinstance(value, SumContrast):
                codes = self[value.factor]
                signs = (codes == value.code) * 1.0 - (codes == value.last)
                self.ready[value] = np.where(np.isfinite(codes), signs, codes)
            elif isinstance(value, Variable):
                self.ready[value] = self._marked(value.expression, self._codes(value))
            else:
                self.ready[value] = self._marked(value, self.value(value))
        return self.ready[value]

    def _marked(self, node: Node, values: Floats) -> Floats:
        """Put infinity wherever an expression is NaN though none of its columns is null."""
        if node.kind == "name" or not np.isnan(np.min(self.value(node), initial=0.0)):
            return values
        if isinstance(self.result(node), Labelled):  # It may be null of its own accord.
            for child in (child for child in node.children if child.kind != "option"):
                values = self._marked(child, values)
            return values
        undefined = np.isnan(self.value(node))
        for name in node.columns():
            column = Node("name", name)
            undefined &= ~np.isnan(self.value(column if column in self.known else presence(name)))
        return np.where(undefined, np.inf, values)

    def addresses(self, values: Sequence[Input]) -> Ints:
        """Where some inputs are in memory, for as long as this object lives."""
        names = [name for name in map(column_name, values) if name is not None]
        columns = iter(self.column_addresses(names).tolist())
        found = [
            address_of(self[one]) if column_name(one) is None else next(columns) for one in values
        ]
        return np.array(found, np.int64)

    def column_addresses(self, names: Sequence[str]) -> Ints:
        """The same for columns of the table, with no step of Python for each where it can be."""
        found = np.zeros(len(names), np.int64) if self.given else self._in_bulk(names)
        for k in (found == 0).nonzero()[0].tolist():
            found[k] = address_of(self[Node("name", names[k])])
        return found

    def _in_bulk(self, names: Sequence[str]) -> Ints:
        """The addresses of the columns that are in place, ready or in stacks, and else 0."""
        block = self.block
        if names and (stack := find_stack(block.table, names[0])):
            places = np.fromiter(map(stack[1].get, names, repeat(-1)), np.int64, len(names))
            found, inside = np.empty(len(names), np.int64), places >= 0
            columns, found[inside] = of_matrix(stack[0], places[inside], block.positions)
            self.copies.append(columns)
            found[~inside] = self._in_bulk([names[k] for k in np.flatnonzero(~inside).tolist()])
            return found
        if names and names[0] in block.ready:
            ready = map(block.ready.get, names)
            return np.array([0 if one is None else address_of(one) for one in ready], np.int64)
        if names and block.rows is None and block.runs.order is None:
            return addresses_in_place(block.table, names)
        return np.zeros(len(names), np.int64)

    def relearnt(self, learnt: Mapping[Node, Floats]) -> "Inputs":
        """The same rows under other parameters."""
        other = Inputs(self.block, self.levels, learnt, self.strict)
        other.known = {node: known for node, known in self.known.items() if not learns(node)}
        other.ready = {
            factor: codes for factor, codes in self.ready.items() if isinstance(factor, Variable)
        }
        other.give(self.given)
        return other

    def factor_values(self, factor: Variable, logical: bool) -> pa.Array:
        """What a factor's levels are found among. Only a plain column is not in run order."""
        if factor.expression.kind == "name":
            column = self.block.column(str(factor.expression.value))
            if family_of(column.type) == "objects":
                raise DataError(
                    f"{shorten(factor.label)} cannot have levels of type {column.type}."
                )
            return column if pa.types.is_dictionary(column.type) else plain(column)
        values = self.result(factor.expression)
        if isinstance(values, Labelled):
            codes = from_numpy(
                np.nan_to_num(values.codes).astype(np.int32), ~np.isnan(values.codes)
            )
            return pa.DictionaryArray.from_arrays(codes, pa.array(values.names, pa.string()))
        return from_numpy(values != 0 if logical else values, values == values)

    def _codes(self, factor: Variable) -> Floats:
        levels = self.levels[factor]
        values = self.factor_values(factor, logical=bool(levels) and isinstance(levels[0], bool))
        codes = level_codes(values, levels, factor)
        numbers = doubles(codes)
        if self.strict and codes.null_count > values.null_count:
            strays = flags_of(codes.is_null()) & flags_of(canonical(values).is_valid())
            if factor.levels is not None and strays.any():
                stray = canonical(values)[int(strays.argmax())].as_py()
                raise DataError(
                    f"{shorten(stray)} is not among the levels of {shorten(factor.label)}. "
                    "Add it to levels=, or leave its rows out with subset=."
                )
            # Such a row is usable only if the data changed after its levels were found.
            numbers[strays] = np.inf
        return self.in_runs(numbers) if factor.expression.kind == "name" else numbers


def column_name(value: Input) -> str | None:
    """The column that an input is, if it is no more than that."""
    return value.value if type(value) is Node and value.kind == "name" else None


def level_codes(values: pa.Array, levels: tuple[Any, ...], factor: Variable) -> pa.Array:
    """Each value's position among the levels, or null."""
    if not levels:
        return pa.nulls(len(values), pa.int32())
    return Known(from_constants(levels), factor.label).encode(values).indices
