"""Evaluate expressions on a block of rows, as R would: NaN stands for both null and undefined."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import shorten
from fastols.formula.constants import literal
from fastols.formula.design import MICROSECONDS_A_DAY, level_label
from fastols.formula.expressions import is_comparison
from fastols.formula.functions import function_of
from fastols.formula.functions.entries import Labelled, Spline
from fastols.formula.syntax import Node
from fastols.io.arrays import canonical, flags_of, kind_of_type, new_array
from fastols.io.labels import is_period, own_type, period_starts
from fastols.io.values import as_printed
from fastols.kernels.compiler import Flags, Floats
from fastols.kernels.splines import spline_basis
from fastols.rows.blocks import Block
from fastols.rows.comparisons import compare, in_one_zone, unless_null
from fastols.rows.doubles import address_of, doubles, permuted


@lru_cache(maxsize=4)
def _zeros(size: int) -> Floats:
    """Zeros that are never written, and so take no memory and stay in the cache."""
    return np.zeros(size)


def _power(base: Any, exponent: Any) -> Any:
    if np.ndim(exponent) or exponent % 1 != 0:
        return base**exponent
    if exponent == 2:
        return base * base
    magnitude = np.abs(base) ** exponent  # NumPy is twenty times slower on a negative base.
    return np.copysign(magnitude, base) if exponent % 2 else magnitude


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": _power,
    "%%": np.mod,
    "%/%": np.floor_divide,
    "//": np.floor_divide,
}
_PREFIX: dict[str, Callable[..., Any]] = {"-": np.negative, "+": np.positive, "!": lambda x: 1 - x}


class Evaluator:
    """The values of expressions on one block, in run order, each computed once and kept alive."""

    def __init__(self, block: Block, learnt: Mapping[Node, Floats] | None = None) -> None:
        """``learnt`` has a row of parameters for each run."""
        self.block, self.learnt = block, learnt or {}
        self.known: dict[Node, Any] = {}

    @classmethod
    def at_points(
        cls,
        block: Block,
        learnt: Mapping[Node, Floats],
        numbers: Mapping[Node, Floats],
        nodes: Sequence[Node],
    ) -> Callable[[Node], Floats]:
        """Evaluates some ``nodes`` where columns have given values, and every condition holds."""
        evaluator = cls(block, learnt)
        parts = (part for node in nodes for part in node.walk())
        held = (part for part in parts if is_comparison(part) or function_of(part).reads_column)
        evaluator.known = dict.fromkeys(held, np.ones(block.size))
        evaluator.known |= numbers
        return evaluator.value

    def value(self, node: Node) -> Floats:
        """An expression's value in each row: for labels, their codes."""
        found = self.result(node)
        return found.codes if isinstance(found, Labelled) else found

    def result(self, node: Node) -> Any:
        """What an expression gives: a column of doubles, several of those, or labels."""
        if node not in self.known:
            if node.kind == "name":
                found = self.block.numbers(str(node.value))
            elif (zoned := in_one_zone(self.block, node.columns())) is not self.block:
                found = Evaluator(zoned, self.learnt).result(node)
            else:
                with np.errstate(all="ignore"):
                    found = self._compute(node)
            self.known[node] = self._in_every_row(found)
        return self.known[node]

    def _in_every_row(self, found: Any) -> Any:
        if isinstance(found, Labelled):
            return found._replace(codes=self._in_every_row(found.codes))
        return np.full(self.block.size, found) if getattr(found, "ndim", 1) == 0 else found

    def in_runs(self, values: Floats) -> Floats:
        """Some values of the block's rows, put in run order."""
        order = self.block.runs.order
        return values if order is None else permuted(values, order)

    def operand(self, node: Node) -> Any:
        """An expression's values, but one number for a literal, and its own value for an option."""
        if node.kind == "option":
            return node.value
        value = literal(node)
        return self.value(node) if value is None else np.float64(value)

    def parameters(self, call: Node) -> list[Floats]:
        """Each number that a call learnt from the row's group."""
        return list(map(self.block.runs.spread, self.learnt[call].T))

    def is_null(self, node: Node) -> Flags:
        """Where a column of any type, or an expression, is null."""
        if node.kind != "name":
            return np.isnan(self.value(node))
        missing = flags_of(canonical(self.block.column(node.value)).is_null())
        order = self.block.runs.order
        return missing if order is None else missing[order]

    def presence(self, column: Node) -> Floats:
        """0, or NaN where a column is null. It must not be written to."""
        values = self.block.column(column.value)
        hides_nulls = pa.types.is_floating(values.type) or pa.types.is_dictionary(values.type)
        if values.null_count or hides_nulls:
            return np.where(self.is_null(column), np.nan, 0.0)
        return _zeros(1 << len(values).bit_length())[: len(values)]

    def microseconds(self, column: Node) -> Floats:
        """A time, in microseconds."""
        return self.block.numbers(column.value, MICROSECONDS_A_DAY)

    def time_field(self, column: Node, field: str) -> Floats:
        """A part of a time in its own zone, under Arrow's name for it. Monday is 1."""
        if column.kind != "name":
            raise column.span.error("This must be a plain column of dates or timestamps.")
        times, own = self.block.column(column.value), self.block.table.field(column.value)
        times = canonical(period_starts(times, own_type(own)) if is_period(own) else times)
        if pa.types.is_date(times.type) or pa.types.is_null(times.type):
            times = times.cast(pa.timestamp("ms"))
        if not pa.types.is_timestamp(times.type):
            raise column.span.error(
                f"{shorten(column.label)} is {times.type}. Cast it to dates or timestamps first."
            )
        return self.in_runs(doubles(getattr(pc, field)(times))) + (field == "day_of_week")

    def is_text(self, node: Node) -> bool:
        """Whether an expression gives labels."""
        if node.kind == "name" and node not in self.known:
            return kind_of_type(self.block.column(node.value).type) == "text"
        return isinstance(self.result(node), Labelled)

    def labelled(self, node: Node) -> Labelled:
        """The values of any expression, as labels."""
        if node.kind == "name":
            coded = canonical(self.block.column(node.value)).dictionary_encode()
            codes, values = self.in_runs(doubles(coded.indices)), coded.dictionary
            if pa.types.is_float32(values.type):
                values = as_printed(values)
            return Labelled(codes, list(map(level_label, values.to_pylist())))
        if isinstance(found := self.result(node), Labelled):
            return found
        distinct, places = np.unique(found, return_inverse=True)
        is_logical = is_comparison(node) or not {"&", "|"}.isdisjoint(node.operators)
        names = (distinct != 0 if is_logical else distinct).tolist()
        return Labelled(np.where(found == found, places, np.nan), list(map(level_label, names)))

    def spline_basis(self, x: Node, spline: Spline, knots: Floats) -> Floats:
        """A spline's columns, given one row of knots, or one for each run."""
        size = self.block.size
        starts = np.array([0, size]) if len(knots) == 1 else self.block.runs.starts
        columns = new_array((spline.width, size))
        shape = spline.degree, spline.natural, spline.intercept
        spline_basis(address_of(self.value(x)), starts, knots, *shape, columns)
        return columns

    def _compute(self, node: Node) -> Any:
        if node.kind == "text":
            return Labelled(np.zeros(self.block.size), [node.value])
        if literal(node) is not None:
            return self.operand(node)
        if node.kind == "pick":
            return self.value(node.children[0])[node.value]
        if node.kind == "call":
            return function_of(node).evaluate(self, node)
        if is_comparison(node):
            return compare(self, node)
        operands = list(map(self.operand, node.children))
        if node.kind == "unary":
            return _PREFIX[str(node.value)](*operands)
        if node.operators[0] in "&|":
            return reduce(_both if node.operators[0] == "&" else _either, operands)
        result = operands[0]
        for symbol, operand in zip(node.operators, operands[1:], strict=True):
            before = result
            result = _ARITHMETIC[symbol](before, operand)
            if symbol == "^":  # NaN⁰ and 1^NaN are 1 to NumPy.
                result = unless_null(result, before, operand)
        return result


def _both(a: Floats, b: Floats) -> Floats:
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _either(a: Floats, b: Floats) -> Floats:
    return np.where((a == 1) | (b == 1), 1.0, a + b)
