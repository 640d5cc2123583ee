"""Say in a sentence what each coefficient of one model means.

A coefficient is a slope or a difference only where the rest of the model can stand still. Where
it cannot, the sentence says so.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from fastols.estimators.penalised import Penalised
from fastols.formula.design import Coefficient, Part, level_label
from fastols.formula.expressions import literal
from fastols.formula.functions import function_of
from fastols.formula.functions.elementwise import unwrapped
from fastols.formula.syntax import Node
from fastols.formula.variables import SumContrast, Variable
from fastols.plots.canvas import is_dated
from fastols.plots.models import OneModel

_OUTSIDE = " That point lies outside the data."
_Piece = tuple[Variable, Part]


def explain(model: OneModel, tidy: Sequence[Mapping[str, Any]]) -> list[tuple[str, str]]:
    """Each coefficient's name and meaning, given the model's rows of ``tidy``."""
    return [
        (one.name, _meaning(model, one, row["estimate"]) + _doubt(row))
        for one, row in zip(model.coefficients, tidy, strict=False)
    ]


def _doubt(row: Mapping[str, Any]) -> str:
    spans_zero = row["p_value"] is not None and row["conf_low"] < 0 < row["conf_high"]
    return " The coefficient's interval includes zero." * spans_zero


def _meaning(model: OneModel, one: Coefficient, estimate: float | None) -> str:
    if estimate is None:
        lost = " or it is measured from a baseline that they lack," * bool(model.factors)
        return (
            "Not estimated: in these rows its column is constant or a combination of earlier ones,"
            f"{lost} so they say nothing of it."
        )
    if estimate == 0 and isinstance(model.catalogue.spec.estimator, Penalised):
        return "The penalised fit sets it to 0: the other columns predict well enough without it."
    pieces = list(zip(one.term.variables, one.column, strict=True))
    active = [piece for piece in pieces if piece[0] not in one.term.complete]
    within = [_is_level(*piece) for piece in pieces if piece[0] in one.term.complete]
    if not active:
        return _level(model, one, estimate, within)
    partners = _partners(model, one)
    if partners is None or len(active) > 2:
        return f"One part of the interaction {one.term.label}; it cannot be read alone."
    where = [*within, *_at_zero(model, partners)]
    if any(_siblings(model, variable) or variable.width > 1 for variable, _ in active):
        return _part_of_curve(model, active, estimate, where)
    if len(active) == 2:
        return _sentence(where, _interaction(model, active, estimate))
    own = {*one.term.variables, *partners}
    fixed = ", with the other predictors held fixed" * any(v not in own for v in model.variables)
    sentence = _sentence(where, _effect(model, *active[0], estimate) + fixed)
    return sentence + _OUTSIDE * _is_outside(model, partners)


def _sentence(conditions: Sequence[str], claim: str) -> str:
    """Every claim starts with a word of ours, so no name changes case."""
    if conditions:
        return f"Where {_listing(conditions)}, {claim}."
    return f"{claim[0].upper()}{claim[1:]}."


def _listing(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _level_of(part: Part) -> str:
    return level_label(part.input.level if isinstance(part.input, SumContrast) else part.level)


def _is_level(variable: Variable, part: Part) -> str:
    return f"{variable.label} is {_level_of(part)}"


def _baseline(model: OneModel, factor: Variable) -> str:
    if factor.coding == "sum":
        return "averaged over its levels"
    return level_label(model.design.levels[factor][0])


def _power(model: OneModel, variable: Variable) -> tuple[Node, float]:
    """A numeric variable as a base and a whole exponent."""
    node, exponent = unwrapped(model.resolved(variable.expression)), 1.0
    if node.operators == ("^",) and literal(node.children[1]) in range(1, 1000):
        node, exponent = unwrapped(node.children[0]), float(node.children[1].value)
    return node, exponent


def _siblings(model: OneModel, variable: Variable) -> list[Variable]:
    """The other variables that move when this one does, as they are made of the same columns."""
    own = set(model.resolved(variable.expression).columns())
    others = (one for one in (*model.variables, *model.formula.offsets) if one != variable)
    return [one for one in others if own & set(model.resolved(one.expression).columns())]


def _partners(model: OneModel, one: Coefficient) -> list[Variable] | None:
    """The variables that switch off the interactions above a term, or ``None`` if none can."""
    own, found = set(one.term.variables), []
    for term in dict.fromkeys(other.term for other in model.coefficients):
        if term != one.term and one.term.required <= set(term.variables):
            extra = [v for v in term.variables if v not in own and v not in term.complete]
            if not extra:
                return None
            found += extra
    return list(dict.fromkeys(found))


def _at_zero(model: OneModel, variables: Iterable[Variable]) -> list[str]:
    """The conditions under which the columns of some variables are zero."""
    return list(dict.fromkeys(_zero_of(model, variable) for variable in variables))


def _zero_of(model: OneModel, variable: Variable) -> str:
    if variable in model.factors:
        return f"{variable.label} is {_baseline(model, variable)}"
    base, _ = _power(model, variable)
    if variable.form == "basis":
        return variable.reading.zero.format(call=variable.label, x=variable.expression.label)
    if base.children and _exponents(model, variable) is None:
        return f"{base.label} is 0"  # Beside x, "x is 1" for log(x) would contradict "x is 0".
    if base.kind == "call":
        return function_of(base).reading.zero.format(call=base.label, x=base.children[0].label)
    return f"{base.label} is {'1970-01-01' if is_dated(model.type_of(base)) else 0}"


def _never_zero(model: OneModel, variable: Variable) -> bool:
    for node in _power(model, variable)[0], variable.expression:
        if (limits := model.range_of(node)) is not None:
            return variable.form != "basis" and not limits[0] <= 0 <= limits[1]
    return False


def _is_outside(model: OneModel, variables: Iterable[Variable]) -> bool:
    """Whether the rows never come to where some variables are all zero."""
    return any(_never_zero(model, one) for one in variables if one not in model.factors)


def _level(model: OneModel, one: Coefficient, estimate: float, within: Sequence[str]) -> str:
    """The intercept, or what stands for it at one level of a factor."""
    rivals = (other.term for other in model.coefficients if not other.term.required)
    if any(term != one.term for term in rivals):
        return "The factors' cells share the overall level between them; it cannot be read alone."
    required = {variable for other in model.coefficients for variable in other.term.required}
    others = [v for v in model.variables if v in required and v not in one.term.variables]
    response = model.response
    claim = f"the expected {response.label} is {estimate:.4g}"
    if (typical := _unlogged(response, estimate)) is not None:
        claim += f", so the geometric mean of {response.children[0].label} is {typical:.4g}"
    offsets = [f"{one.label} is 0" for one in model.formula.offsets]
    sentence = _sentence([*within, *_at_zero(model, others), *offsets], claim)
    if _is_outside(model, others):
        sentence += " That lies outside the data: it anchors the fit, but is no prediction."
    return sentence


def _unlogged(response: Node, value: float) -> float | None:
    """Undo the response's logarithm, if it has one and the result is of a sane size."""
    base = function_of(response).log_base
    return base**value if base and abs(value) < 100 else None


def _change(model: OneModel, amount: float) -> str:
    response = model.response
    direction = "higher" if amount >= 0 else "lower"
    if (ratio := _unlogged(response, amount)) is None:
        return f"the expected {response.label} is {abs(amount):.4g} {direction}"
    size = (
        f"{100 * abs(ratio - 1):.3g}% {direction}" if ratio < 10 else f"{ratio:.3g} times as high"
    )
    return f"the geometric mean of {response.children[0].label} is {size}"


def _step(model: OneModel, variable: Variable) -> tuple[str, float]:
    """A change in a numeric variable, in words, and how far it moves the variable's column."""
    node = unwrapped(model.resolved(variable.expression))
    if variable.form == "basis":
        return f"each rise of 1 in {variable.label}", 1.0
    reading, x = function_of(node).reading, node
    if reading.step:
        x = node.children[0]
    kind = model.type_of(x)
    unit = "one day" if kind is not None and pa.types.is_temporal(kind) else "1"
    step = reading.step or "each rise of {unit} in {x}"
    return step.format(unit=unit, x=x.label), reading.size


def _contrast(model: OneModel, variable: Variable, part: Part) -> str:
    return f"when {_is_level(variable, part)} than when it is {_baseline(model, variable)}"


def _effect(model: OneModel, variable: Variable, part: Part, estimate: float) -> str:
    if variable in model.factors:
        contrast = _contrast(model, variable, part)
        change = _change(model, estimate)
        if change.endswith("high"):
            contrast = contrast.replace(" than when ", " as when ")
        return f"{change} {contrast}"
    step, size = _step(model, variable)
    return f"{_change(model, estimate * size)} for {step}"


def _interaction(model: OneModel, active: Sequence[_Piece], estimate: float) -> str:
    (first, first_part), (second, second_part) = sorted(
        active, key=lambda piece: piece[0] in model.factors
    )
    response = model.response.label
    changed = f"the slope of {response} on {model.resolved(first.expression).label}"
    if first in model.factors:
        changed = (
            f"the difference in {response} of {first.label} {_level_of(first_part)} "
            f"from {_baseline(model, first)}"
        )
    elif first.form == "basis":
        changed = f"the slope of {response} on {first.label}"
    if second in model.factors:
        cause, size = _contrast(model, second, second_part), 1.0
    else:
        step, size = _step(model, second)
        cause = f"for {step}"
    direction = "higher" if estimate >= 0 else "lower"
    return f"{changed} is {abs(estimate * size):.4g} {direction} {cause}"


def _exponents(model: OneModel, variable: Variable) -> list[float] | None:
    """The powers of a variable's base that the model has, if it has that base in no other way."""
    base, found = _power(model, variable)[0], []
    for one in (variable, *_siblings(model, variable)):
        own, exponent = _power(model, one)
        if own != base or one.form in ("basis", "offset") or one in model.factors:
            return None
        found += [exponent * k for k in range(1, one.width + 1)]
    return found


def _part_of_curve(
    model: OneModel, active: Sequence[_Piece], estimate: float, where: Sequence[str]
) -> str:
    variable, part = active[0]
    exponents = _exponents(model, variable) if len(active) == 1 else None
    base, exponent = _power(model, variable)
    if variable.form == "powers":
        exponent *= float(part.input.children[1].value)  # type: ignore[union-attr]
    x = (base.children[0] if function_of(base).only_shifts else base).label
    slope = f"the slope of {model.response.label} on {x}"
    if exponents and exponent == 1:
        claim = f"{slope} is {estimate:.4g}; it differs elsewhere, as the fit is curved"
        sentence = _sentence([*where, _zero_of(model, variable)], claim)
        return sentence + _OUTSIDE * _never_zero(model, variable)
    if exponents and exponent == max(exponents) == 2:
        bend, moves = ("upwards", "rises") if estimate >= 0 else ("downwards", "falls")
        claim = (
            f"the curve bends {bend}: {slope} {moves} by {abs(2 * estimate):.4g} per unit of {x}"
        )
        return _sentence(where, claim)
    columns = (name for one, _ in active for name in model.resolved(one.expression).columns())
    return (
        f"One of several coefficients that together give the shape of the fit in "
        f"{_listing(list(dict.fromkeys(columns)))}; it cannot be read alone."
    )
