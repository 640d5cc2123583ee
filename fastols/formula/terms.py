"""Expand a formula's operators into an ordered list of terms, as R's ``terms`` does."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import chain

from fastols.errors import FormulaError
from fastols.formula.each import find_alternatives
from fastols.formula.functions import function_of
from fastols.formula.functions.entries import arithmetic
from fastols.formula.names import Names
from fastols.formula.syntax import Node, parse, quote
from fastols.formula.variables import Variable, read_variable

MAX_TERMS = 10_000
_MAX_WORK = 3_000_000  # Variables handled while expanding, so that no formula takes long.

# The placeholders that each(…) leaves. Every model puts one alternative in their place.
EACH_RESPONSE = Variable("response", "each", Node("each", "response"), "each")
EACH_PREDICTOR = Variable("each", "each", Node("each", "predictor"), "each")

Term = tuple[Variable, ...]
_Terms = dict[frozenset[int], None]  # An ordered set of terms, each a set of variable numbers.


@dataclass(frozen=True, eq=False)
class Formula:
    """A formula whose names are matched to a table's columns."""

    text: str
    response: Variable
    terms: tuple[Term, ...]
    intercept: bool
    each: dict[str, list[Node]]  # The alternatives for "response" and for "predictor".
    columns: tuple[str, ...]  # All that it reads.
    effects: tuple[tuple[str, ...], ...] = ()  # Those after '|': each a column or a combination.
    offsets: tuple[Variable, ...] = ()

    @property
    def has_constant(self) -> bool:
        """Whether it has an intercept, or effects that stand in for one."""
        return self.intercept or bool(self.effects)

    @cached_property
    def effect_columns(self) -> list[str]:
        """The columns after '|'. A null in one drops its row."""
        return [name for effect in self.effects for name in effect]

    @cached_property
    def labels(self) -> list[str]:
        """The columns in factor(…) or after '|', whose values name things even if they look like numbers."""
        nodes = [one.expression for one in self.variables if one.form == "factor"]
        for part in (part for one in self.variables for part in one.expression.walk()):
            nodes += part.children if function_of(part).takes_labels else ()
        named = [node.value for node in nodes if node.kind == "name"]
        return named + self.effect_columns

    @cached_property
    def fixed_columns(self) -> list[str]:
        """The columns that it reads outside each(…)."""
        nodes = (one.expression for one in (self.response, *self.variables))
        return [name for node in nodes for name in node.columns()] + self.effect_columns

    @cached_property
    def each_labels(self) -> dict[str, tuple[str, ...]]:
        """The name of each alternative of each side."""
        return {side: tuple(node.label for node in nodes) for side, nodes in self.each.items()}

    @cached_property
    def variables(self) -> list[Variable]:
        """The distinct variables on the right of '~', with the offsets last."""
        return [*dict.fromkeys(variable for term in self.terms for variable in term), *self.offsets]

    @cached_property
    def offset(self) -> Node | None:
        """The sum of the offsets, if there are any."""
        nodes = [one.expression for one in self.offsets]
        return reduce(lambda a, b: arithmetic(a, "+", b), nodes) if nodes else None


def term_label(term: Term) -> str:
    """A term's name in tables."""
    return ":".join(variable.label for variable in term)


def term_source(term: Term) -> str:
    """A term spelt so that it parses again."""
    return ":".join(variable.source for variable in term)


@lru_cache(maxsize=64)
def read_formula(text: str, columns: tuple[str, ...], roles: tuple[str, ...] = ()) -> Formula:
    """The formula that a text spells. ``roles`` are the columns that ``.`` and patterns leave out."""
    tree = parse(text)
    if tree.operators != ("~",):
        raise tree.span.error("A formula has one '~', as in 'y ~ x + z'.")
    left, right = tree.children
    names = Names(columns)
    right, effects = _read_effects(right, names)
    absorbed = [name for effect in effects for name in effect]
    roles = (*roles, *absorbed)
    each = find_alternatives(left, right, names, roles)
    if left.kind in ("chain", "unary"):
        raise left.span.error(
            f"Arithmetic on the left of '~' needs I(…), as in I({left.span.text[:40]}). "
            "For a model of each of several responses, write each(y1, y2)."
        )
    response = EACH_RESPONSE if "response" in each else _read_response(left, names)
    modelled = [response.expression, *each.get("response", ()), *each.get("predictor", ())]
    modelled_columns = [name for node in modelled for name in node.columns()]

    expander = _Expander(names, {*roles, *modelled_columns})
    terms = expander.terms(right)
    used = dict.fromkeys(variable for term in terms for variable in term)
    offsets = tuple(expander.offsets)
    if response in used:
        raise left.span.error("The response is also a predictor. Remove it on the right of '~'.")
    if not terms and not expander.intercept and not effects:
        raise right.span.error("Nothing is left to fit. Write 'y ~ 1' for a mean.")
    if "predictor" in each and EACH_PREDICTOR not in used:
        raise right.span.error("each(…) is in no term. Remove it, or add it with +.")
    scanned = set(each.get("predictor", ()))
    for variable in (one for term in terms if len(term) > 1 for one in term):
        if variable.expression in scanned:
            raise variable.expression.span.error(
                "This is in each(…) and in an interaction. Fit it separately."
            )
    read = modelled_columns + [
        name for one in (*used, *offsets) for name in one.expression.columns()
    ]
    intercept, columns = expander.intercept and not effects, tuple(dict.fromkeys(read + absorbed))
    return Formula(text, response, terms, intercept, each, columns, effects, offsets)


def _read_effects(right: Node, names: Names) -> tuple[Node, tuple[tuple[str, ...], ...]]:
    """The right side up to any '|', and the effects after it."""
    in_parentheses = right.span.source[: right.span.start].count("(") > right.span.source[
        : right.span.start
    ].count(")")
    if set(right.operators) != {"|"} or in_parentheses:
        return right, ()
    if len(right.children) > 2:
        raise right.span.error("A formula has at most one '|'. Instruments are not fitted.")
    terms, listed = right.children
    effects: dict[frozenset[str], tuple[str, ...]] = {}
    for effect in listed.children if set(listed.operators) == {"+"} else (listed,):
        columns = tuple(dict.fromkeys(_combined_columns(effect, names)))
        effects.setdefault(frozenset(columns), columns)
    return terms, tuple(effects.values())


def _combined_columns(effect: Node, names: Names) -> list[str]:
    if effect.operators and set(effect.operators) <= {":", "^"}:
        return [name for child in effect.children for name in _combined_columns(child, names)]
    if effect.kind != "name" and not effect.calls("Q"):
        raise effect.span.error("An effect is a column, or a combination such as firm:year.")
    return names.bind(effect).columns()


def _read_response(node: Node, names: Names) -> Variable:
    response = read_variable(node, names)
    if response.form != "value":
        raise node.span.error("The response must be one numeric column or expression.")
    return response


class _Expander:
    """Turns the operators on the right of one formula into its terms."""

    def __init__(self, names: Names, taken: set[str]) -> None:
        self.names = names
        self.taken = taken  # The columns that "." leaves out.
        self.numbers: dict[Variable, int] = {}  # In order of first appearance.
        self.offsets: dict[Variable, None] = {}
        self.intercept = True
        self.work = 0

    def terms(self, node: Node) -> tuple[Term, ...]:
        """Main effects first, then pairs, and so on."""
        expanded = sorted(self.expand(node), key=len)
        variables = list(self.numbers)
        return tuple(tuple(variables[number] for number in sorted(term)) for term in expanded)

    def expand(self, node: Node, adding: bool | None = True) -> _Terms:
        """``adding`` is what a 1 would do to the intercept here; ``None`` inside a product."""
        if node.kind == "number":
            if node.value not in (0, 1) or adding is None:
                raise node.span.error("A number is not a term. For arithmetic, use I(…).")
            self.intercept = adding == bool(node.value)
            return {}
        if node.kind == "unary" and node.value != "!":
            return self.sum((str(node.value),), node.children, adding)
        if node.kind not in ("chain", "unary"):
            return self.operand(node, adding)
        operators = set(node.operators)
        if operators and operators <= {"+", "-"}:
            return self.sum(("+", *node.operators), node.children, adding)
        if operators == {"^"}:
            return self.power(node)
        if operators and operators <= {"*", "/", ":", "%in%"}:
            return self.product(node)
        if operators == {"|"}:
            raise node.span.error(
                "Random effects are not written in a formula. Fit each group with by=, and pool them with "
                "shrink(). For fixed effects, write y ~ x | g."
            )
        raise node.span.error(f"This operator needs I(…), as in I({node.span.text[:40]}).")

    def operand(self, node: Node, adding: bool | None) -> _Terms:
        """A term for each variable of an operand. An offset is noted, and gives none."""
        variables = self.read(node)
        if not any(one.form == "offset" for one in variables):
            return self.checked((frozenset([self.number(one)]) for one in variables), node)
        if not adding:
            raise node.span.error("An offset is added with +. Put any sign or product inside it.")
        self.offsets.update(dict.fromkeys(variables))
        return {}

    def number(self, variable: Variable) -> int:
        """A variable's place in order of first appearance."""
        return self.numbers.setdefault(variable, len(self.numbers))

    def read(self, node: Node) -> list[Variable]:
        """The variables that an operand stands for: several for '.' or a 2-D array."""
        if any(part.calls("each") for part in node.walk()):
            return [EACH_PREDICTOR]
        if node.kind == "dot":
            columns = [name for name in self.names.columns if name not in self.taken]
        elif not (columns := self.names.matrix(node)):
            return [read_variable(one, self.names) for one in self.by_column(node)]
        bound = (self.names.bind(Node("name", name, (), node.span)) for name in columns)
        return [Variable(name.label, quote(name.label), name) for name in bound]

    def by_column(self, node: Node) -> list[Node]:
        """An operand, or a copy for each column of the 2-D array that it transforms."""
        arrays = (part for part in node.walk() if self.names.matrix(part))
        if (array := next(arrays, None)) is None:
            return [node]
        source, start, end = array.span
        before, after = source[node.span.start : start], source[end : node.span.end]
        return [parse(before + name + after) for name in self.names.matrix(array)]

    def sum(self, signs: Sequence[str], operands: Sequence[Node], adding: bool | None) -> _Terms:
        """The terms of operands that are added or removed in turn."""
        total: _Terms = {}
        for sign, operand in zip(signs, operands, strict=True):
            if sign == "+":
                total.update(self.expand(operand, adding))
            else:
                for term in self.expand(operand, None if adding is None else not adding):
                    total.pop(term, None)
            if len(total) > MAX_TERMS:
                raise _too_many(operand)
        return self.checked(total, operands[0])

    def product(self, node: Node) -> _Terms:
        """The terms of operands joined by ``*``, ``/``, ``:`` or ``%in%``."""
        left = self.expand(node.children[0], None)
        for operator, operand in zip(node.operators, node.children[1:], strict=True):
            right = self.expand(operand, None)
            if operator == "/":
                terms = chain(left, _cross([frozenset().union(*left)], right))
            elif operator == "%in%":
                terms = chain(_cross(left, [frozenset().union(*right)]))
            else:
                terms = chain(*((left, right) if operator == "*" else ()), _cross(left, right))
            left = self.checked(terms, node)
        return left

    def power(self, node: Node) -> _Terms:
        """The terms of ``(a + b)^n``: their interactions up to that order."""
        base_node, exponent = node.children
        terms = base = self.expand(base_node, None)
        if len(base) == 1 and base_node.kind != "dot":
            raise node.span.error(
                f"In a formula, ^ crosses terms. For a power, write I({node.span.text[:40]})."
            )
        if exponent.kind != "number" or not isinstance(exponent.value, int) or exponent.value < 1:
            raise exponent.span.error("The order of an interaction must be a whole number from 1.")
        for _ in range(1, min(exponent.value, len(base))):
            terms = self.checked(_cross(base, terms), node)
        return terms

    def checked(self, terms: Iterable[frozenset[int]], node: Node) -> _Terms:
        """The distinct terms. Raises if they, or the work so far, are too many."""
        distinct: _Terms = {}
        for term in terms:
            distinct[term] = None
            self.work += len(term)
            if len(distinct) > MAX_TERMS or self.work > _MAX_WORK:
                raise _too_many(node)
        return distinct


def _cross(
    left: Iterable[frozenset[int]], right: Collection[frozenset[int]]
) -> Iterator[frozenset[int]]:
    return (a | b for a in left for b in right)


def _too_many(node: Node) -> FormulaError:
    return node.span.error(
        f"Expanding this formula passes {MAX_TERMS:,} terms. List fewer, or scan them with each(…)."
    )
