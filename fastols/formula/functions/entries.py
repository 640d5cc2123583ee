"""What an entry of the registry holds, and what it may ask of the rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastols.formula.constants import Literal_
from fastols.formula.syntax import Node

Floats = NDArray[np.float64]
# ``single`` is a float32 column, and ``time`` a timestamp or duration: numbers with a history.
Kind = Literal["number", "single", "time", "logical", "text", "other"]
Form = Literal["value", "factor", "powers", "basis", "offset", "each"]
Coding = Literal["treatment", "sum"]
SortKey = Callable[[str], Any]
REQUIRED: Any = object()


class Operand(NamedTuple):
    """An argument that has a value in each row. The name ``...`` stands for any number of them."""

    name: str
    kind: Literal["number", "logical", "any"] = "number"
    default: Any = REQUIRED  # With ``None``, it may be left out.


class Option(NamedTuple):
    """An argument that is the same in all rows. ``read`` gives its value, or raises."""

    name: str
    read: Callable[[Node], Any]
    default: Any = REQUIRED
    positional: bool = True


X = Operand("x")


class Labelled(NamedTuple):
    """The values of an expression that gives labels."""

    codes: Floats  # Positions among the names, or NaN.
    names: Sequence[str]


class Spline(NamedTuple):
    """The shape of a spline's basis."""

    degree: int
    natural: bool  # Whether it is straight at and beyond its boundary.
    intercept: bool  # Whether its columns span a constant.
    n_inner: int = 0  # Knots.

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.n_inner + self.degree + self.intercept - 2 * self.natural


class Rows(Protocol):
    """A block of rows, with each group's together. NaN stands for null."""

    learnt: Mapping[Node, Floats]  # Each call's parameters, with a row for each group.

    def value(self, node: Node) -> Floats:
        """An expression's value in each row."""

    def operand(self, node: Node) -> Any:
        """The same, but one number for a literal, and its own value for an option."""

    def parameters(self, call: Node) -> Sequence[Floats]:
        """Each number that a call learnt from the row's group."""

    def is_null(self, node: Node) -> NDArray[np.bool_]:
        """Where a column of any type, or an expression, is null."""

    def presence(self, column: Node) -> Floats:
        """0, or NaN where a column is null. It must not be written to."""

    def microseconds(self, column: Node) -> Floats:
        """A time, in microseconds."""

    def time_field(self, column: Node, field: str) -> Floats:
        """A part of a time, under Arrow's name for it."""

    def is_text(self, node: Node) -> bool:
        """Whether an expression gives labels."""

    def labelled(self, node: Node) -> Labelled:
        """The values of any expression, as labels."""

    def spline_basis(self, x: Node, spline: Spline, knots: Floats) -> Floats:
        """A spline's columns, given one row of knots, or one for each group."""


class Moments(NamedTuple):
    """A request for the unweighted state of some columns, in each model's usable rows."""

    columns: Sequence[Node]


class Quantiles(NamedTuple):
    """A request for the values that cut each model's usable rows into equal parts, ends included."""

    x: Node
    parts: int
    low: float  # Values beyond these limits do not count.
    high: float


class Learning(NamedTuple):
    """What a call learns from each model's rows. All three are given the call's arguments."""

    count: Callable[..., int]  # Of the parameters.
    needs: Callable[..., Moments | Quantiles]
    parameters: Callable[..., Floats]  # (models, count). The answer to ``needs`` comes first.
    instead: str  # What to do where nothing can be learnt.


class Reading(NamedTuple):
    """How a report words a call. ``{x}`` stands for the first argument, ``{call}`` for it all."""

    zero: str = "{call} is 0"  # Where its columns are zero.
    step: str = ""  # A natural change, if not a rise of 1. ``{unit}`` is "1" or "one day".
    size: float = 1.0  # How far that change moves its column.


PLAIN_READING = Reading()


@dataclass(frozen=True)
class Entry:
    """A name that formulas can call."""

    name: str
    _: KW_ONLY
    arguments: tuple[Operand | Option, ...] = (X,)
    aliases: tuple[str, ...] = ()
    reading: Reading = PLAIN_READING
    internal: bool = False  # Other entries call it, and users cannot.


@dataclass(frozen=True)
class Function(Entry):
    """A function that gives a value for each row, or an internal one that gives several."""

    evaluate: Callable[[Rows, Node], Any]
    _: KW_ONLY
    # These two are given a call's arguments as they were typed. The first may raise, and the second
    # may give an expression to read in the call's place.
    check: Callable[..., None] = lambda *arguments: None
    rewrite: Callable[..., Node | None] = lambda *arguments: None
    gives: Callable[[Sequence[Kind]], Kind] = lambda kinds: "number"  # From its operands' kinds.
    learning: Learning | None = None
    # As a polynomial in its first argument: of degree 1; or of 1, 2, … in its several columns.
    degree: Literal["affine", "rising"] | None = None
    only_shifts: bool = False  # Whether a slope on it is the slope on its argument.
    # For labels that do not sort as text: their order, given a way to find that of an argument.
    order: Callable[[Node, Callable[[Node], SortKey]], SortKey] | None = None
    log_base: float | None = None
    takes_labels: bool = False  # Whether its columns name things, even if they look like numbers.
    reads_column: bool = False  # Whether it needs more of a column than its values as doubles.


class Meaning(NamedTuple):
    """What a variable is made of. See ``Variable``."""

    expression: Node
    form: Form
    columns: tuple[Node, ...] = ()
    ref: Literal_ | None = None
    levels: tuple[Literal_, ...] | None = None
    coding: Coding = "treatment"


@dataclass(frozen=True)
class TermFunction(Entry):
    """A function that is a whole variable, such as a factor. ``expand`` is given its arguments."""

    expand: Callable[..., Meaning]


def of_values(function: Callable[..., Any]) -> Callable[[Rows, Node], Any]:
    """The evaluation that applies a function to the values of a call's arguments."""
    return lambda rows, call: function(*map(rows.operand, call.children))


def call_of(name: str, *arguments: Any) -> Node:
    """A call of an entry, on expressions and options."""
    children = (one if isinstance(one, Node) else Node("option", one) for one in arguments)
    return Node("call", name, tuple(children))


def arguments_of(call: Node) -> list[Any]:
    """The reverse of ``call_of``."""
    return [child.value if child.kind == "option" else child for child in call.children]


def arithmetic(left: Node, operator: str, right: Node | float) -> Node:
    """Two operands, joined by an operator."""
    operand = right if isinstance(right, Node) else Node("number", right)
    return Node("chain", (operator,), (left, operand))


def picks(call: Node, count: int) -> tuple[Node, ...]:
    """An expression for each column of a call that gives several."""
    return tuple(Node("pick", k, (call,)) for k in range(count))
