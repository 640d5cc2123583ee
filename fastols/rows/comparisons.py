"""Comparisons and ``%in%`` on a block of rows: 1, 0, or NaN for null.

Most are of doubles. Those of plain columns that doubles would misread go by the columns' types.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten
from fastols.formula.expressions import literal, literals
from fastols.formula.syntax import COMPARISONS, Node
from fastols.io.arrays import canonical, contiguous, from_constants, is_text, plain_type
from fastols.io.known import Known, by_python_type
from fastols.io.labels import is_period, is_ranked, own_type, period_starts, respelt
from fastols.io.values import comparable, converted, family_of, in_sortable_form, in_zone, signs
from fastols.kernels.compiler import Floats
from fastols.rows.blocks import Block
from fastols.rows.doubles import doubles

# NumPy and Arrow give these the same names.
_TESTS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_COMPARE = dict(zip(COMPARISONS, _TESTS, strict=True))
_MIRROR = str.maketrans("<>", "><")
_UNQUOTED_DATE = re.compile(r"\d{4}[-/]\d\d?([-/]\d\d?)?|\d\d?[-/]\d\d?[-/]\d+")


class Values(Protocol):
    """The values of expressions on a block, in run order."""

    block: Block

    def value(self, node: Node) -> Floats:
        """An expression's value in each row."""

    def operand(self, node: Node) -> Any:
        """The same, but one number for a literal."""

    def in_runs(self, values: Floats) -> Floats:
        """Some values of the block's rows, put in run order."""


class _Side(NamedTuple):
    """A column's values, with its field; or some literals of one type."""

    values: pa.Array
    field: pa.Field | None = None


def compare(rows: Values, node: Node) -> Floats:
    """The value of a comparison or of ``%in%`` in each row."""
    (left, right), symbol = node.children, node.operators[0]
    if symbol == "%in%" and not literals(right):
        return np.zeros(rows.block.size)
    fields = [_field(rows.block, side) for side in node.children]
    if _needs_types(node, [field.type for field in fields if field is not None]):
        try:
            return rows.in_runs(_by_type(rows.block, node))
        except DataError as error:
            raise node.span.error(f"These cannot be compared. {error}") from None
    if symbol == "%in%":
        wanted = _beside(fields[0], right, np.array(literals(right), float))
        return np.isin(rows.value(left), wanted).astype(float)
    x = _beside(fields[1], left, rows.operand(left))
    y = _beside(fields[0], right, rows.operand(right))
    return unless_null(getattr(np, _COMPARE[symbol])(x, y).astype(float), x, y)


def _field(block: Block, side: Node) -> pa.Field | None:
    """A plain column's field. New rows may lack a column, which is an error only if it is read."""
    place = block.table.schema.get_field_index(side.value) if side.kind == "name" else -1
    return None if place < 0 else block.table.field(place)


def _beside(field: pa.Field | None, side: Node, values: Any) -> Any:
    """The doubles of one side, as the column on the other takes them."""
    if field is None or side.columns():
        return values
    if family_of(field.type) == "dates" and _UNQUOTED_DATE.fullmatch(side.span.text):
        raise side.span.error("This would be arithmetic. Quote a date, as in '2024-01-31'.")
    is_single = pa.types.is_float32(plain_type(field.type))
    return np.float32(values).astype(float) if is_single else values


def _needs_types(node: Node, kinds: Sequence[pa.DataType]) -> bool:
    """Whether both sides are plain, and doubles could lose a digit, a zone or a label."""
    families = set(map(family_of, kinds))
    if len(kinds) == 2:  # Beside a number, a time is days.
        in_days = families in ({"numbers", "dates"}, {"numbers", "durations"})
        return not in_days and not all(map(pa.types.is_floating, kinds))
    listed = (
        literals(node.children[1]) if node.operators == ("%in%",) else map(literal, node.children)
    )
    constants = [value for value in listed if value is not None]
    if not kinds or not constants:
        return False
    numbers = [value for value in constants if not isinstance(value, str)]
    if len(numbers) < len(constants) or pa.types.is_dictionary(kinds[0]):
        return True
    if families == {"numbers"}:
        return not pa.types.is_floating(kinds[0]) and max(map(abs, numbers)) >= 2**53
    return not families <= {"booleans", "dates", "durations"}


def _by_type(block: Block, node: Node) -> Floats:
    """A comparison of plain columns and literals, not yet in run order."""

    def side(child: Node) -> _Side:
        if child.kind != "name":
            return _Side(from_constants([literal(child)]))
        return _Side(block.column(str(child.value)), _field(block, child))

    (left, right), symbol = node.children, node.operators[0]
    if left.kind != "name":
        left, right, symbol = right, left, symbol.translate(_MIRROR)
    column = side(left)
    if symbol == "%in%":
        lists = (_Side(from_constants(values)) for values in by_python_type(literals(right)))
        return reduce(np.maximum, (_is_in(column, wanted) for wanted in lists))
    x, y = _alike(column, side(right), in_order=symbol not in ("==", "!="))
    if "nulls" in (family_of(x.type), family_of(y.type)):
        return np.full(len(x), np.nan)
    if right.kind != "name" and (cast := converted(y, x.type)[0][0]).is_valid:
        return doubles(getattr(pc, _COMPARE[symbol])(x, cast))
    differences = signs(x, y)
    return unless_null(getattr(np, _COMPARE[symbol])(differences, 0).astype(float), differences)


def _is_in(column: _Side, wanted: _Side) -> Floats:
    values, others = _alike(column, wanted, in_order=False)
    return doubles(pc.is_in(values, value_set=converted(others, values.type)[0].drop_null()))


def _alike(column: _Side, other: _Side, in_order: bool) -> tuple[pa.Array, pa.Array]:
    """Two sides as plain values of one family and zone. With ``in_order``, they sort as they mean."""
    sides = column, other
    periods = [side.field for side in sides if side.field is not None and is_period(side.field)]
    if periods:
        x, y = (_as_time(side, own_type(periods[0])) for side in sides)
    elif in_order and (ranked := next(filter(_has_own_order, sides), None)):
        known = Known(ranked.values.dictionary, ranked.field.name)  # type: ignore[union-attr]
        x, y = (_places(side, known) for side in sides)
    else:
        x, y = (canonical(side.values) for side in sides)
    if is_text(x.type) and is_text(y.type):
        if other.field is None and own_type(column.field) == "uuid":
            y = canonical(respelt(y, "uuid"))
        if in_order and x.null_count < len(x):
            both = in_sortable_form(pa.concat_arrays([x, y]))
            x, y = both[: len(x)], both[len(x) :]
        return x, y
    if is_text(x.type) or _lacks_the_zone_of(x, y):
        return comparable(x, y.type), y
    return x, comparable(y, x.type)


def _lacks_the_zone_of(times: pa.Array, others: pa.Array) -> bool:
    return bool(getattr(others.type, "tz", None)) and not getattr(times.type, "tz", None)


def _as_time(side: _Side, period: str) -> pa.Array:
    """A period as the time at which it starts. Text, or a bare year, is read as a period."""
    if side.field is not None and is_period(side.field):
        return period_starts(side.values, own_type(side.field))
    if side.field is None or family_of(side.values.type) == "text":
        return period_starts(side.values.cast(pa.string()), period)
    return canonical(side.values)


def _has_own_order(side: _Side) -> bool:
    """Whether a side has ordered labels. Numbers or times in their usual order need no list."""
    if side.field is None or not is_ranked(side.field) or not len(side.values.dictionary):
        return False
    labels = canonical(side.values.dictionary)
    return is_text(labels.type) or not (signs(labels[1:], labels[:-1]) > 0).all()


def _places(side: _Side, order: Known) -> pa.Array:
    """Where each value stands among some ordered labels."""
    places = order.encode(side.values).indices
    if places.null_count > side.values.null_count:
        stray = canonical(side.values).filter(places.is_null()).drop_null()[0].as_py()
        raise DataError(
            f"{shorten(stray)} is not among the ordered labels of {shorten(order.name)}."
        )
    return places


def unless_null(result: Any, *operands: Any) -> Any:
    """A result, with NaN wherever one of its operands is."""
    for operand in operands:
        if np.isnan(np.min(operand, initial=0.0)):
            result = np.where(np.isnan(operand), np.nan, result)
    return result


def in_one_zone(block: Block, names: Sequence[str]) -> Block:
    """A block in which those of some columns that are times with no zone have the others' zone."""
    if len(names) < 2:
        return block
    table = block.table
    places = {table.schema.get_field_index(name) for name in names} - {-1}
    types = {place: table.field(place).type for place in sorted(places)}
    zone = next(filter(None, (getattr(kind, "tz", None) for kind in types.values())), None)
    for place, kind in types.items() if zone else ():
        if pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and not kind.tz):
            times = in_zone(contiguous(table.column(place)), zone)
            table = table.set_column(place, table.field(place).name, times)
    return block if table is block.table else replace(block, table=table)
