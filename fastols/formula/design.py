"""The columns that a pass over the rows builds, and the models that are made of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fastols.errors import DataError, shorten
from fastols.formula.coding import INTERCEPT, CodedTerm, code_terms
from fastols.formula.expressions import NUMERIC, Kinds, kind_of, require_number
from fastols.formula.functions import learnt_calls, why_not_learnt
from fastols.formula.functions.elementwise import in_microseconds, presence
from fastols.formula.functions.entries import arithmetic
from fastols.formula.functions.factors import SEPARATOR
from fastols.formula.syntax import Node
from fastols.formula.terms import EACH_PREDICTOR, Formula
from fastols.formula.variables import Variable, sum_contrasts
from fastols.formula.weights import read_weights

MAX_COLUMNS = 2_000
MICROSECONDS_A_DAY = 86_400e6

Input = Node | Variable  # One value a row: a number, or the code of a factor's level.
Levels = Mapping[Variable, tuple[Any, ...]]  # The baseline comes first.


class Part(NamedTuple):
    """A multiplicand of a column: an input, or the indicator that it equals ``level``."""

    input: Input
    level: Any = None


Column = tuple[Part, ...]


class Coefficient(NamedTuple):
    """A coefficient's name, its term, and the column that it multiplies."""

    name: str
    term: CodedTerm
    column: Column  # Empty for the intercept.


@dataclass(frozen=True, eq=False)
class Design:
    """The columns whose cross-products make a state, for one formula or several."""

    columns: tuple[Column, ...]  # Those that change with each(…) come last.
    raw: tuple[Column, ...]  # Raw predictors, kept only for their means and ranges.
    inputs: tuple[Input, ...]
    levels: Levels
    weights: Node | None
    each: Mapping[str, Sequence[Node]]
    formulas: tuple[str, ...] = ()  # Those that it was built for.
    offset: Node | None = None  # What is taken from each response of each(…).

    @cached_property
    def position(self) -> dict[Column, int]:
        """Where each column stands in a state."""
        return {column: index for index, column in enumerate(self.columns + self.raw)}

    @cached_property
    def level_slices(self) -> dict[Variable, slice]:
        """Where each factor stands in the list of all levels."""
        slices, start = {}, 0
        for factor, levels in self.levels.items():
            slices[factor] = slice(start, start := start + len(levels))
        return slices

    @cached_property
    def redundant(self) -> list[bool]:
        """The last of each full set of dummies, which the others determine once all are centred."""
        sets = [
            [self.position.get((Part(factor, level),), -1) for level in levels]
            for factor, levels in self.levels.items()
        ]
        last = {max(places) for places in sets if min(places, default=-1) >= 0}
        return [place in last for place in range(len(self.columns))]

    @property
    def n_variants(self) -> int:
        """How many models each(…) makes of this design."""
        return math.prod(map(len, self.each.values()))

    def choices(self, side: str, variants: Any) -> Any:
        """Which of a side's alternatives some variants take. The predictor varies fastest."""
        stride = self.n_variants // len(self.each[side]) if side == "response" else 1
        return variants // stride % len(self.each[side])

    def alternatives(self, side: str, variants: Sequence[int]) -> list[Node]:
        """The expression that each of some variants puts in a side's placeholder."""
        return [self.each[side][k] for k in self.choices(side, np.array(variants, int)).tolist()]

    def inputs_for(self, side: str, variants: Sequence[int]) -> list[Node]:
        """The same as they are loaded: responses are less the offset."""
        nodes = self.alternatives(side, variants)
        if side == "response" and self.offset:
            return [arithmetic(node, "-", self.offset) for node in nodes]
        return nodes

    @cached_property
    def learnt(self) -> list[Node]:
        """The transforms that are learnt from each group's rows, innermost first."""
        return learnt_calls(one for one in self.inputs if isinstance(one, Node) and one.children)


@dataclass(frozen=True, eq=False)
class Model:
    """One formula, as a choice among the columns of a design."""

    formula: Formula
    design: Design
    terms: tuple[CodedTerm, ...]
    coefficients: tuple[Coefficient, ...]
    kinds: Kinds
    baselines: np.ndarray | None = None  # As ``aliasing`` finds them, if it did so in more rows.

    @cached_property
    def names(self) -> list[str]:
        """Those of the coefficients."""
        return [coefficient.name for coefficient in self.coefficients]

    @property
    def response(self) -> Column:
        """The column that the coefficients are fitted to."""
        return _response(self.formula)

    @cached_property
    def positions(self) -> list[int]:
        """The design column of each coefficient (-1 for the intercept), then of the response."""
        columns = [coefficient.column for coefficient in self.coefficients] + [self.response]
        return [self.design.position[column] if column else -1 for column in columns]

    @cached_property
    def units(self) -> list[float]:
        """What turns each coefficient of a design column into the one reported: time is in days."""
        return [
            MICROSECONDS_A_DAY ** sum(_is_time(part.input) for part in coefficient.column)
            for coefficient in self.coefficients
        ]

    @cached_property
    def members(self) -> dict[CodedTerm, list[int]]:
        """The coefficients of each term."""
        members: dict[CodedTerm, list[int]] = {term: [] for term in self.terms}
        for index, coefficient in enumerate(self.coefficients):
            if coefficient.column:
                members[coefficient.term].append(index)
        return members

    def sum_by_term(self, values: np.ndarray) -> np.ndarray:
        """Sums of (models, coefficients) by term. A product would leave BLAS threads spinning."""
        sums = np.zeros((len(self.terms), len(values)))
        for place, members in enumerate(self.members.values()):
            if members:
                values[:, members[0] : members[-1] + 1].sum(axis=1, out=sums[place])
        return sums.T

    @cached_property
    def factors(self) -> list[Variable]:
        """The variables that are coded by levels."""
        return [one for one in self.formula.variables if one in self.design.levels]

    @cached_property
    def predictors(self) -> list[Node]:
        """The raw columns behind the numeric variables, whose means and ranges the state holds."""
        return _predictors(self.formula, self.design.levels, self.kinds)

    @cached_property
    def inputs(self) -> set[Input]:
        """Those of the design's inputs that a prediction needs."""
        parts = (part for coefficient in self.coefficients for part in coefficient.column)
        offsets = [self.formula.offset] if self.formula.offset else []
        return {*self.factors, *self.predictors, *offsets, *(part.input for part in parts)}

    @cached_property
    def predictor_uses(self) -> list[list[bool]]:
        """[coefficient][raw predictor]: whether the one depends on the other."""
        used = [
            {name for variable in one.term.variables for name in variable.expression.columns()}
            for one in self.coefficients
        ]
        return [[node.value in names for node in self.predictors] for names in used]


def _response(formula: Formula) -> Column:
    node, offset = formula.response.expression, formula.offset
    return (Part(arithmetic(node, "-", offset) if offset and node.kind != "each" else node),)


def _is_time(value: Input) -> bool:
    return isinstance(value, Node) and any(value == in_microseconds(x) for x in value.children)


def find_factors(formula: Formula, kinds: Kinds) -> list[Variable]:
    """The variables that are coded by levels. Also checks every expression."""
    if formula.response.form != "each":
        require_number(formula.response.expression, kinds)
    for alternatives in formula.each.values():
        for node in alternatives:
            if node.kind != "name" or kinds[str(node.value)] not in NUMERIC:
                _check_alternative(node, kinds)
    return [variable for variable in formula.variables if variable.is_factor(kinds)]


def _check_alternative(node: Node, kinds: Kinds) -> None:
    if kind_of(node, kinds) in ("text", "other"):
        raise node.span.error(f"each(…) takes numbers, and {shorten(node.label)} is not numeric.")
    for call in learnt_calls([node]):
        raise call.span.error(why_not_learnt(call, "each(…) learns nothing"))


def build_models(
    formulas: Sequence[Formula],
    kinds: Kinds,
    levels: Levels,
    weights: str | None,
    required: Sequence[str] = (),
) -> list[Model]:
    """The models of some formulas, on one design that holds the union of their columns.

    A null in a ``required`` column drops a row, though the column is in no formula.
    """
    coded = [tuple(code_terms(formula, levels)) for formula in formulas]
    for terms in coded:
        check_width(terms, {factor: len(found) for factor, found in levels.items()})
    coefficients = [
        _coefficients(formula, terms, kinds, levels)
        for formula, terms in zip(formulas, coded, strict=True)
    ]
    columns = [one.column for listed in coefficients for one in listed if one.column]
    columns += map(_response, formulas)
    raw = [(Part(node),) for formula in formulas for node in _predictors(formula, levels, kinds)]
    raw += [(Part(formula.offset),) for formula in formulas if formula.offset]
    weight = None if weights is None else read_weights(weights, kinds)
    required = [*required, *formulas[0].effect_columns]
    design = new_design(columns, raw, levels, weight, formulas[0].each, required)
    design = replace(
        design, formulas=tuple(one.text for one in formulas), offset=formulas[0].offset
    )
    return [
        Model(formula, design, terms, listed, kinds)
        for formula, terms, listed in zip(formulas, coded, coefficients, strict=True)
    ]


def _is_placeholder(value: Input) -> bool:
    return isinstance(value, Node) and value.kind == "each"


def varies(column: Column) -> bool:
    """Whether a column changes with each(…)."""
    return any(_is_placeholder(part.input) for part in column)


def _in_order(inputs: Sequence[Input]) -> tuple[Input, ...]:
    """Each once, with those that change with each(…) last."""
    return tuple(sorted(dict.fromkeys(inputs), key=_is_placeholder))


def new_design(
    columns: Sequence[Column],
    raw: Sequence[Column],
    levels: Levels,
    weight: Node | None,
    each: Mapping[str, Sequence[Node]],
    required: Sequence[str] = (),
) -> Design:
    """The design of some columns, without repeats, and of the inputs that they need."""
    distinct = dict.fromkeys(sorted(columns, key=varies) if each else columns)
    extra = tuple(column for column in dict.fromkeys(raw) if column not in distinct)
    inputs = [*levels, *(part.input for column in (*distinct, *extra) for part in column)]
    inputs += [weight] if weight else []
    inputs += [presence(name) for name in required]
    return Design(tuple(distinct), extra, _in_order(inputs), levels, weight, each)


def design_of(nodes: Sequence[Node], like: Design, unlearnt: Sequence[Node] = ()) -> Design:
    """An unweighted design of plain columns, on the same usable rows as ``like``.

    Inputs that hold an ``unlearnt`` transform give way to the nulls of the columns behind them.
    """
    inputs: list[Input] = list(like.levels)
    for value in like.inputs:
        if isinstance(value, Node) and any(part in unlearnt for part in value.walk()):
            inputs += (
                presence(name) for name in value.columns() if Node("name", name) not in nodes
            )
        else:
            inputs.append(value)
    columns = tuple((Part(node),) for node in nodes)
    used = like.weights and Node("chain", ("!=",), (like.weights, Node("number", 0)))
    distinct = _in_order([*inputs, *nodes, *([used] if used else [])])
    return replace(like, columns=columns, raw=(), inputs=distinct, weights=used)


def _predictors(formula: Formula, levels: Levels, kinds: Kinds) -> list[Node]:
    numeric = [one.expression for one in formula.variables if one not in levels]
    names = dict.fromkeys(name for node in numeric for name in node.columns())
    scanned = [EACH_PREDICTOR.expression] if "predictor" in formula.each else []
    return [Node("name", name) for name in names if kinds[name] in NUMERIC] + scanned


def check_width(terms: Sequence[CodedTerm], n_levels: Mapping[Variable, int]) -> None:
    """Refuse a design that is too wide, before any of its columns is listed."""
    widths = [
        math.prod(
            max(0, n_levels.get(one, one.width) - (one in term.contrasted))
            for one in term.variables
        )
        for term in terms
    ]
    if sum(widths) <= MAX_COLUMNS:
        return
    widest = terms[widths.index(max(widths))]
    factors = [one for one in widest.variables if one in n_levels]
    advice = "List fewer terms, or scan the predictors one at a time with each(…)."
    if factors:
        factor = max(factors, key=n_levels.__getitem__)
        advice = (
            f"The factor {shorten(factor.label)} has too many levels. "
            "Absorb it after a bar, as in y ~ x | g; or for a model of each level, pass it as by=."
        )
    raise DataError(f"The design has over {MAX_COLUMNS:,} columns. {advice}")


def _coefficients(
    formula: Formula, terms: Sequence[CodedTerm], kinds: Kinds, levels: Levels
) -> tuple[Coefficient, ...]:
    coefficients = [Coefficient("Intercept", INTERCEPT, ())] if formula.intercept else []
    taken = {"Intercept"} if formula.intercept else set()
    for term in terms:
        choices = [_parts(variable, term, kinds, levels) for variable in term.variables]
        for backwards in product(*reversed(choices)):  # In R the first variable varies fastest.
            labels, parts = zip(*reversed(backwards), strict=True)
            name = ":".join(labels)
            while name in taken:
                name += "_"
            taken.add(name)
            coefficients.append(Coefficient(name, term, parts))
    return tuple(coefficients)


def _parts(
    variable: Variable, term: CodedTerm, kinds: Kinds, levels: Levels
) -> list[tuple[str, Part]]:
    if variable not in levels:
        return [(label, Part(node)) for label, node in variable.numeric_inputs(kinds)]
    contrasted = variable in term.contrasted
    if contrasted and variable.coding == "sum":
        contrasts = sum_contrasts(variable, levels[variable])
        return [(f"{one.label}[S.{level_label(one.level)}]", Part(one)) for one in contrasts]
    return [
        (f"{variable.label}[{'T.' * contrasted}{level_label(level)}]", Part(variable, level))
        for level in levels[variable][contrasted:]
    ]


def level_label(level: Any) -> str:
    """A level as text. A whole number is spelt alike whether its column holds integers or floats."""
    whole = isinstance(level, float) and level.is_integer() and abs(level) < 1e16
    return str(int(level) if whole else level).replace(SEPARATOR, ".")
