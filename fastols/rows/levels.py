"""Find the levels of a formula's factors, in a pass of their own."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten, suggest
from fastols.formula.design import MAX_COLUMNS, Design, Levels, Model, Part, level_label, presence
from fastols.formula.expressions import Kinds, kind_of
from fastols.formula.functions import function_of, learns
from fastols.formula.functions.entries import SortKey
from fastols.formula.syntax import Node
from fastols.formula.terms import Formula
from fastols.formula.variables import Variable
from fastols.formula.weights import read_weights
from fastols.io.arrays import canonical, from_constants, from_numpy, is_text, plain_type
from fastols.io.known import Known, united
from fastols.io.values import as_printed
from fastols.kernels.compiler import Flags
from fastols.rows.blocks import Block
from fastols.rows.data import Data
from fastols.rows.executor import Executor
from fastols.rows.kernel_inputs import Inputs
from fastols.rows.passes import Blocks

_DIGITS = r"[-+−(]?[$€£¥]?\s?[-+−]?\d*[.,]?\d[\d.,'\s]*(e[-+]?\d+)?"
_NUMBER = re.compile(
    rf"\s*{_DIGITS}(\)|-|\s?[%$€£¥]|\s°?[^\W\d]{{1,5}}|k?g|[cmk]m|k)?\s*", re.IGNORECASE
)
_DATE = re.compile(
    r"\s*\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9})[-/. ]\d{1,4}([ T].*)?|[a-z]{3,9} \d{1,2}, \d{4}",
    re.IGNORECASE,
)
_PLAIN_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", re.IGNORECASE)
_BLANK = re.compile(r"\W*|n\.?/?a\.?|null|none|missing", re.IGNORECASE)


class Usable:
    """The rows that are complete for some formulas."""

    def __init__(
        self, formulas: Sequence[Formula], weights: str | None, required: Sequence[str]
    ) -> None:
        self.weights = weights
        variables = [one for formula in formulas for one in (formula.response, *formula.variables)]
        self.nodes = [presence(name) for name in (*required, *formulas[0].effect_columns)]
        for node in (variable.expression for variable in variables if variable.form != "each"):
            plain = node.kind == "name" or learns(node)
            self.nodes += map(presence, node.columns()) if plain else [node]
        self.sides = [side for formula in formulas for side in formula.each.values()]

    def rows(self, inputs: Inputs) -> Flags:
        """Which of a block's rows are usable."""
        usable = np.ones(inputs.block.size, np.bool_)
        for node in self.nodes:
            usable &= ~np.isnan(inputs[node])
        for alternatives in self.sides:  # A row counts if any one model uses it.
            missing = np.ones_like(usable)
            for node in alternatives:
                missing &= np.isnan(Inputs(inputs.block)[node])
            usable &= ~missing
        if self.weights is not None:
            weights = read_weights(self.weights, inputs.block.table.column_names)
            usable &= np.abs(inputs[weights]) > 0
        return usable


def distinct_values(
    data: Data, executor: Executor, factors: Sequence[Variable], usable: Usable | None
) -> dict[Variable, pa.Array]:
    """The values of the factors that declare no levels. Stops once one has too many."""
    sought = [factor for factor in factors if factor.levels is None]
    logical = {factor: kind_of(factor.expression, data.kinds) == "logical" for factor in sought}
    if not sought or not data.source.rereadable:
        return {factor: _without_a_pass(factor, logical[factor]) for factor in sought}

    def work(block: Block, _: None) -> list[pa.Array]:
        inputs = Inputs(block)
        values = [inputs.factor_values(factor, logical[factor]) for factor in sought]
        if usable is not None:
            rows = from_numpy(usable.rows(inputs))
            values = [column.filter(rows) for column in values]
        return [canonical(pc.unique(column)) for column in values]

    ungrouped = data.ungrouped(
        None if usable else [name for one in sought for name in one.expression.columns()]
    )
    distinct: dict[Variable, pa.Array] = {}
    blocks = Blocks(ungrouped, executor, data.block_size(len(ungrouped.kinds)))
    for found in blocks.map("Finding levels", work):
        for factor, values in zip(sought, found, strict=True):
            distinct[factor] = pc.unique(
                pa.concat_arrays([distinct.get(factor, values[:0]), values])
            )
        if too_many(distinct.values()):
            break
    data.scan.categories.update(ungrouped.scan.categories)
    return {factor: values.drop_null() for factor, values in distinct.items()}


def too_many(found: Iterable[Sequence[Any]]) -> bool:
    """Whether any factor has more levels than a design can hold."""
    return any(len(values) > MAX_COLUMNS + 2 for values in found)


def _without_a_pass(factor: Variable, logical: bool) -> pa.Array:
    if logical:
        return from_numpy(np.array([False, True]))
    raise DataError(
        f"A reader can be read only once, so the levels of {shorten(factor.label)} must be given: "
        f"write factor({factor.expression.span.text}, levels=[…]), or pass a table, dataset or path."
    )


def arrange_levels(
    data: Data, factor: Variable, distinct: pa.Array | None, earlier: Levels | None = None
) -> tuple[Any, ...]:
    """Put a factor's values in order, with the baseline first."""
    node = factor.expression
    kind = {"logical": pa.bool_(), "text": pa.string()}.get(kind_of(node, data.kinds), pa.float64())
    if node.kind == "name":
        kind = data.scan.schema.field(str(node.value)).type
    before = (earlier or {}).get(factor, ())
    if factor.levels is not None:
        levels = list(before or dict.fromkeys(_as_levels(factor.levels, kind, factor)))
    else:
        found = pa.nulls(0) if distinct is None else distinct[: 2 * MAX_COLUMNS]
        if before:
            known, found = united([from_constants(before), found], factor.label)
            before = tuple(_as_python(known, factor))
        levels = _as_python(found, factor)
        if factor.form != "factor" and node.kind == "name" and is_text(kind) and not earlier:
            _refuse_numbers_as_text(factor, levels)
        levels = in_order([*before, *levels], node, data.scan.categories, data.kinds)
    if before:
        return with_baseline(levels, before[0])
    if factor.ref is None or not levels or too_many([levels]):
        return tuple(levels)
    baseline = _as_levels((factor.ref,), kind, factor)[0]
    baseline = {level_label(level): level for level in levels}.get(baseline, baseline)
    if baseline not in levels:
        raise DataError(
            f"ref={factor.ref!r} is not a level of {shorten(node.label)} in the usable rows. "
            + suggest(str(factor.ref), map(level_label, levels))
        )
    return with_baseline(levels, baseline)


def _as_levels(constants: Sequence[Any], kind: pa.DataType, factor: Variable) -> list[Any]:
    """The levels that a formula names, as values of its column's type."""
    if pa.types.is_null(kind):
        return list(constants)
    known, levels = Known(pa.nulls(0, plain_type(kind)), factor.label), []
    for constant in constants:
        levels += _as_python(known.spell(from_constants([constant]))[0], factor)
        if levels[-1] is None:
            raise DataError(
                f"The levels of {shorten(factor.label)}, such as {shorten(constant)}, are not "
                f"values of type {kind}. Check the column's type."
            )
    return levels


def with_levels_alike(models: Sequence[Model]) -> list[Model]:
    """Several fits' models of one formula, with the equal levels of their designs spelt alike."""
    designs = [model.design for model in models]
    shared = (one for one in models[0].factors if all(one in design.levels for design in designs))
    for factor in list(shared):
        alike = united([from_constants(design.levels[factor]) for design in designs], factor.label)
        designs = [
            _with_levels(design, factor, tuple(_as_python(levels, factor)))
            for design, levels in zip(designs, alike, strict=True)
        ]
    return [replace(model, design=design) for model, design in zip(models, designs, strict=True)]


def _with_levels(design: Design, factor: Variable, levels: tuple[Any, ...]) -> Design:
    pairs = zip(design.levels[factor], levels, strict=True)
    parts = {Part(factor, old): Part(factor, new) for old, new in pairs}
    columns = tuple(tuple(parts.get(part, part) for part in column) for column in design.columns)
    return replace(design, columns=columns, levels={**design.levels, factor: levels})


def _as_python(values: pa.Array, factor: Variable) -> list[Any]:
    try:
        return _listed(values)
    except (ValueError, OverflowError) as error:  # Such as nanoseconds, without pandas.
        raise DataError(
            f"Cannot list the levels of {shorten(factor.label)}. Cast it to text. ({error})"
        ) from None


def _listed(values: pa.Array) -> list[Any]:
    """Python's values. A float32 is the number that it prints as."""
    return (as_printed(values) if pa.types.is_float32(values.type) else values).to_pylist()


def in_order(
    levels: Iterable[Any], node: Node, categories: Mapping[str, pa.Array], kinds: Kinds
) -> list[Any]:
    """An expression's distinct levels: in any order of its own, and the others sorted after them."""
    if function_of(node).order:
        return sorted(set(levels), key=_order_of_labels(node, categories, kinds))
    place = {value: k for k, value in enumerate(_categories_of(node, categories))}
    return sorted(set(levels), key=lambda level: (place.get(level, len(place)), level))


def _categories_of(node: Node, categories: Mapping[str, pa.Array]) -> list[Any]:
    known = categories.get(node.value) if node.kind == "name" else None
    return [] if known is None else _listed(known)


def _order_of_labels(node: Node, categories: Mapping[str, pa.Array], kinds: Kinds) -> SortKey:
    """The same order, for an expression's values as text."""
    if order := function_of(node).order:
        return order(node, lambda part: _order_of_labels(part, categories, kinds))
    place = {level_label(value): k for k, value in enumerate(_categories_of(node, categories))}
    numeric = kind_of(node, kinds) != "text"

    def key(label: str) -> tuple[int, float, str]:
        number = float(label) if numeric and _PLAIN_NUMBER.fullmatch(label) else 0.0
        return place.get(label, len(place)), number, label

    return key


def with_baseline(levels: Sequence[Any], baseline: Any) -> tuple[Any, ...]:
    """Levels, with one moved to the front."""
    return (baseline, *(level for level in levels if level != baseline))


def _refuse_numbers_as_text(factor: Variable, values: Sequence[str]) -> None:
    """A number saved with a comma or a unit would otherwise become a level for each value."""
    values = [value[:64] for value in values if not _BLANK.fullmatch(value[:64])]
    dates = [value for value in values if _DATE.fullmatch(value)]
    numbers = [value for value in values if _NUMBER.fullmatch(value)]
    ending = f"or write factor({factor.source}) if its values are categories."
    if 2 * len(dates) > len(values):
        raise DataError(
            f"{shorten(factor.label)} is text that holds dates, such as {shorten(dates[0])}. Cast it "
            f"to dates (for a CSV file, give their format in fastols.Csv(path, dates=)), {ending}"
        )
    if 2 * len(numbers) > len(values):
        raise DataError(
            f"{shorten(factor.label)} is text that holds mostly numbers, with values such as "
            f"{shorten(least_numeric(values))}. Cast it to a number, without units (for a CSV file, "
            f"name what is missing in fastols.Csv(path, nulls=)), {ending}"
        )


def least_numeric(values: Sequence[str]) -> str:
    """A value that does not read as a plain number, if there is one."""
    odd = (value for value in values if not _PLAIN_NUMBER.fullmatch(value))
    return next(odd, values[0])
