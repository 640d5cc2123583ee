"""Say in a sentence what each coefficient of one model means.

A coefficient is a slope or a difference only where the rest of the model can stand still. Where
it cannot, the sentence says so.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from fastols.formula.design import Coefficient, Part, level_label
from fastols.formula.expressions import literal
from fastols.formula.syntax import Node
from fastols.formula.variables import Variable
from fastols.kernels.state import HIGH, LOW
from fastols.pictures.subject import Subject

_LOG_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}
_OUTSIDE = " That point lies outside the data."
_Piece = tuple[Variable, Part]


def explain(subject: Subject, tidy: Sequence[Mapping[str, Any]]) -> list[tuple[str, str]]:
    """Each coefficient's name and meaning, given the model's rows of ``tidy``."""
    return [
        (one.name, _meaning(subject, one, row["estimate"]) + _doubt(row))
        for one, row in zip(subject.coefficients, tidy, strict=False)
    ]


def _doubt(row: Mapping[str, Any]) -> str:
    spans_zero = row["p_value"] is not None and row["conf_low"] < 0 < row["conf_high"]
    return " The coefficient's interval includes zero." * spans_zero


def _meaning(subject: Subject, one: Coefficient, estimate: float | None) -> str:
    if estimate is None:
        lost = " or it is measured from a baseline that they lack," * bool(subject.factors)
        return (
            "Not estimated: in these rows its column is constant or a combination of earlier ones,"
            f"{lost} so they say nothing of it."
        )
    pieces = list(zip(one.term.variables, one.column, strict=True))
    active = [piece for piece in pieces if piece[0] not in one.term.complete]
    within = [_is_level(*piece) for piece in pieces if piece[0] in one.term.complete]
    if not active:
        return _level(subject, one, estimate, within)
    partners = _partners(subject, one)
    if partners is None or len(active) > 2:
        return f"One part of the interaction {one.term.label}; it cannot be read alone."
    where = [*within, *_at_zero(subject, partners)]
    if any(_siblings(subject, variable) or variable.degree > 1 for variable, _ in active):
        return _part_of_curve(subject, active, estimate, where)
    if len(active) == 2:
        return _sentence(where, _interaction(subject, active, estimate))
    own = {*one.term.variables, *partners}
    fixed = ", with the other predictors held fixed" * any(v not in own for v in subject.variables)
    sentence = _sentence(where, _effect(subject, *active[0], estimate) + fixed)
    return sentence + _OUTSIDE * _is_outside(subject, partners)


def _sentence(conditions: Sequence[str], claim: str) -> str:
    """Every claim starts with a word of ours, so no name changes case."""
    if conditions:
        return f"Where {_listing(conditions)}, {claim}."
    return f"{claim[0].upper()}{claim[1:]}."


def _listing(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _is_level(variable: Variable, part: Part) -> str:
    return f"{variable.label} is {level_label(part.level)}"


def _baseline(subject: Subject, factor: Variable) -> str:
    return level_label(subject.fitted.model.design.levels[factor][0])


def _power(subject: Subject, variable: Variable) -> tuple[Node, float]:
    """A numeric variable as a base and a whole exponent."""
    node, exponent = _unwrapped(subject.resolved(variable.expression)), 1.0
    if node.operators == ("^",) and literal(node.children[1]) in range(1, 1000):
        node, exponent = _unwrapped(node.children[0]), float(node.children[1].value)  # type: ignore[arg-type]
    return node, exponent


def _unwrapped(node: Node) -> Node:
    return _unwrapped(node.children[0]) if node.calls("I") else node


def _siblings(subject: Subject, variable: Variable) -> list[Variable]:
    """The other variables that move when this one does, as they are made of the same columns."""
    own = set(subject.resolved(variable.expression).columns())
    others = (one for one in subject.variables if one != variable)
    return [one for one in others if own & set(subject.resolved(one.expression).columns())]


def _partners(subject: Subject, one: Coefficient) -> list[Variable] | None:
    """The variables that switch off the interactions above a term, or ``None`` if none can."""
    own, found = set(one.term.variables), []
    for term in dict.fromkeys(other.term for other in subject.coefficients):
        if term != one.term and one.term.required <= set(term.variables):
            extra = [v for v in term.variables if v not in own and v not in term.complete]
            if not extra:
                return None
            found += extra
    return list(dict.fromkeys(found))


def _at_zero(subject: Subject, variables: Iterable[Variable]) -> list[str]:
    """The conditions under which the columns of some variables are zero."""
    return list(dict.fromkeys(_zero_of(subject, variable) for variable in variables))


def _zero_of(subject: Subject, variable: Variable) -> str:
    if variable in subject.factors:
        return f"{variable.label} is {_baseline(subject, variable)}"
    base, _ = _power(subject, variable)
    if variable.form == "poly":
        return f"{variable.label} is averaged over the rows"
    if base.children and _exponents(subject, variable) is None:
        return f"{base.label} is 0"  # Beside x, "x is 1" for log(x) would contradict "x is 0".
    if base.calls("center", "scale"):
        return f"{base.children[0].label} is at its mean"
    if base.calls(*_LOG_BASES):
        return f"{base.children[0].label} is 1"
    kind = subject.type_of(base)
    dated = kind is not None and (pa.types.is_date(kind) or pa.types.is_timestamp(kind))
    return f"{base.label} is {'1970-01-01' if dated else 0}"


def _never_zero(subject: Subject, variable: Variable) -> bool:
    position = subject.fitted.model.design.position
    nodes = _power(subject, variable)[0], variable.expression
    for column in (position[Part(node),] for node in nodes if (Part(node),) in position):
        low, high = subject.fitted.state.moments[0, [LOW, HIGH], column]
        return variable.form != "poly" and not low <= 0 <= high
    return False


def _is_outside(subject: Subject, variables: Iterable[Variable]) -> bool:
    """Whether the rows never come to where some variables are all zero."""
    return any(_never_zero(subject, one) for one in variables if one not in subject.factors)


def _level(subject: Subject, one: Coefficient, estimate: float, within: Sequence[str]) -> str:
    """The intercept, or what stands for it at one level of a factor."""
    rivals = (other.term for other in subject.coefficients if not other.term.required)
    if any(term != one.term for term in rivals):
        return "The factors' cells share the overall level between them; it cannot be read alone."
    required = {variable for other in subject.coefficients for variable in other.term.required}
    others = [v for v in subject.variables if v in required and v not in one.term.variables]
    response = subject.response
    claim = f"the expected {response.label} is {estimate:.4g}"
    if (typical := _unlogged(response, estimate)) is not None:
        claim += f", so the geometric mean of {response.children[0].label} is {typical:.4g}"
    sentence = _sentence([*within, *_at_zero(subject, others)], claim)
    if _is_outside(subject, others):
        sentence += " That lies outside the data: it anchors the fit, but is no prediction."
    return sentence


def _unlogged(response: Node, value: float) -> float | None:
    """Undo the response's logarithm, if it has one and the result is of a sane size."""
    if response.calls(*_LOG_BASES) and abs(value) < 100:
        return _LOG_BASES[str(response.value)] ** value
    return None


def _change(subject: Subject, amount: float) -> str:
    response = subject.response
    direction = "higher" if amount >= 0 else "lower"
    if (ratio := _unlogged(response, amount)) is None:
        return f"the expected {response.label} is {abs(amount):.4g} {direction}"
    size = (
        f"{100 * abs(ratio - 1):.3g}% {direction}" if ratio < 10 else f"{ratio:.3g} times as high"
    )
    return f"the geometric mean of {response.children[0].label} is {size}"


def _step(subject: Subject, variable: Variable) -> tuple[str, float]:
    """A change in a numeric variable, in words, and how far it moves the variable's column."""
    node = _unwrapped(subject.resolved(variable.expression))
    if variable.form == "poly":
        return f"each rise of 1 in {variable.label}", 1.0
    if node.calls(*_LOG_BASES):
        return f"each doubling of {node.children[0].label}", math.log(
            2, _LOG_BASES[str(node.value)]
        )
    if node.calls("scale"):
        return f"each rise of one standard deviation in {node.children[0].label}", 1.0
    node = node.children[0] if node.calls("center") else node
    kind = subject.type_of(node)
    unit = "one day" if kind is not None and pa.types.is_temporal(kind) else "1"
    return f"each rise of {unit} in {node.label}", 1.0


def _contrast(subject: Subject, variable: Variable, part: Part) -> str:
    return f"when {_is_level(variable, part)} than when it is {_baseline(subject, variable)}"


def _effect(subject: Subject, variable: Variable, part: Part, estimate: float) -> str:
    if variable in subject.factors:
        contrast = _contrast(subject, variable, part)
        change = _change(subject, estimate)
        contrast = (
            contrast.replace(" than when ", " as when ") if change.endswith("high") else contrast
        )
        return f"{change} {contrast}"
    step, size = _step(subject, variable)
    return f"{_change(subject, estimate * size)} for {step}"


def _interaction(subject: Subject, active: Sequence[_Piece], estimate: float) -> str:
    (first, first_part), (second, second_part) = sorted(
        active, key=lambda piece: piece[0] in subject.factors
    )
    response = subject.response.label
    changed = f"the slope of {response} on {subject.resolved(first.expression).label}"
    if first in subject.factors:
        changed = (
            f"the difference in {response} of {first.label} {level_label(first_part.level)} "
            f"from {_baseline(subject, first)}"
        )
    elif first.form == "poly":
        changed = f"the slope of {response} on {first.label}"
    if second in subject.factors:
        cause, size = _contrast(subject, second, second_part), 1.0
    else:
        step, size = _step(subject, second)
        cause = f"for {step}"
    return (
        f"{changed} is {abs(estimate * size):.4g} {'higher' if estimate >= 0 else 'lower'} {cause}"
    )


def _exponents(subject: Subject, variable: Variable) -> list[float] | None:
    """The powers of a variable's base that the model has, if it has that base in no other way."""
    base, found = _power(subject, variable)[0], []
    for one in (variable, *_siblings(subject, variable)):
        own, exponent = _power(subject, one)
        if own != base or one.form == "poly" or one in subject.factors:
            return None
        found += [exponent * k for k in range(1, one.degree + 1)]
    return found


def _part_of_curve(
    subject: Subject, active: Sequence[_Piece], estimate: float, where: Sequence[str]
) -> str:
    variable, part = active[0]
    exponents = _exponents(subject, variable) if len(active) == 1 else None
    base, exponent = _power(subject, variable)
    if variable.form == "raw_poly":
        exponent *= float(part.input.children[1].value)  # type: ignore[union-attr,arg-type]
    x = base.children[0].label if base.calls("center") else base.label
    slope = f"the slope of {subject.response.label} on {x}"
    if exponents and exponent == 1:
        claim = f"{slope} is {estimate:.4g}; it differs elsewhere, as the fit is curved"
        sentence = _sentence([*where, _zero_of(subject, variable)], claim)
        return sentence + _OUTSIDE * _never_zero(subject, variable)
    if exponents and exponent == max(exponents) == 2:
        bend, moves = ("upwards", "rises") if estimate >= 0 else ("downwards", "falls")
        claim = (
            f"the curve bends {bend}: {slope} {moves} by {abs(2 * estimate):.4g} per unit of {x}"
        )
        return _sentence(where, claim)
    columns = (name for one, _ in active for name in subject.resolved(one.expression).columns())
    return (
        f"One of several coefficients that together give the shape of the fit in "
        f"{_listing(list(dict.fromkeys(columns)))}; it cannot be read alone."
    )
