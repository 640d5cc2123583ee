"""A Pratt parser for R's expression syntax. Nothing is ever evaluated as Python."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastols.errors import FormulaError, shorten

MAX_LENGTH = 1_000_000
MAX_DEPTH = 100


class Span(NamedTuple):
    """A stretch of the text that was parsed."""

    source: str = ""
    start: int = 0
    end: int = 0

    @classmethod
    def of(cls, text: str) -> "Span":
        """The whole of some text."""
        return cls(text, 0, len(text))

    @property
    def text(self) -> str:
        """The stretch itself."""
        return self.source[self.start : self.end]

    def error(self, message: str) -> FormulaError:
        """An error that shows the text around this stretch, with carets under it."""
        if not self.source:
            return FormulaError(message)
        left = max(0, self.start - 50)
        shown = re.sub(r"\s", " ", self.source[left : self.start + 70])
        carets = "^" * max(1, min(self.end - self.start, 70))
        return FormulaError(f"{message}\n  {shown}\n  {' ' * (self.start - left)}{carets}")


@dataclass(frozen=True, slots=True)
class Node:
    """An expression. Two nodes are equal if they mean the same, however they were spaced.

    ``kind`` says what ``value`` holds:

    - ``name``, ``number``, ``text``, ``logical``: the column's name or the literal.
    - ``dot``: nothing.
    - ``call``: the function, applied to ``children``.
    - ``keyword``: the name of an argument, whose value is the one child.
    - ``unary``: the operator.
    - ``chain``: a tuple of operators of one precedence, which stand between the children.
      A long sum is thus one wide node, not a deep tree.
    - ``each``, ``pick``, ``option``: never parsed. The side of a placeholder; the position of one
      of the columns that its child gives; and the value of an argument that is not an expression.
    """

    kind: str
    value: Any = ""
    children: tuple["Node", ...] = ()
    span: Span = field(default=Span(), compare=False, repr=False)
    _hash: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:  # Nodes are looked up many times for each block of rows.
        object.__setattr__(self, "_hash", hash((self.kind, self.value, self.children)))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:  # Another process has other hashes.
        return Node, (self.kind, self.value, self.children, self.span)

    @property
    def label(self) -> str:
        """The expression as typed, without backticks."""
        return str(self.value) if self.kind == "name" else self.span.text.replace("`", "")

    @property
    def operators(self) -> tuple[str, ...]:
        """Those of a chain."""
        return self.value if self.kind == "chain" else ()

    def calls(self, *functions: str) -> bool:
        """Whether this is a call of one of some functions."""
        return self.kind == "call" and self.value in functions

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, innermost first."""
        for child in self.children:
            yield from child.walk()
        yield self

    def columns(self) -> list[str]:
        """The names that it reads, with any repeats."""
        if self.kind == "name":
            return [str(self.value)]
        return [str(node.value) for node in self.walk() if node.kind == "name"]


TOKEN = re.compile(
    r"""(?P<date>(?:[0-9]{4}-[01]?[0-9]-[0-3]?[0-9]|[0-9]{4}/[01]?[0-9]/[0-3]?[0-9]
                 |[0-3]?[0-9][-/][0-3]?[0-9][-/](?:19|20)[0-9]{2})(?![0-9.]))
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>(?:[a-z]+::)?(?:[^\W\d]|\.)[\w.]*(?:\[[0-9]+\])?)
      | (?P<quoted>`(?:[^`\\]|\\.)*+`)
      | (?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
      | (?P<operator>%in%|%%|%/%|//|\*\*|[<>=!]=|&&|\|\||[-+*/^:~()\[\],=<>!&|])
      | (?P<stray>\S)""",
    re.VERBOSE | re.DOTALL,
)
_PACKAGE = re.compile(r"^(np\.|numpy\.|(base|stats|splines)::)")
_SPELLINGS = {"**": "^", "&&": "&", "||": "|"}
_LOGICALS = {"TRUE": True, "FALSE": False, "True": True, "False": False}
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_INFIX = {"~": 1, "|": 2, "&": 3, "+": 6, "-": 6, "*": 7, "/": 7, "%in%": 8, "%%": 8, ":": 9}
_INFIX |= {"//": 7, "%/%": 8, "^": 11} | dict.fromkeys(COMPARISONS, 5)
_PREFIX = {"!": 4, "-": 10, "+": 10}
_HINTS = {
    "=": "Write == to compare, and ~ between the response and the predictors.",
    "and": "Write & for 'and'.",
    "or": "Write | for 'or'.",
    "in": "Write %in% for 'in'.",
}


class _Token(NamedTuple):
    """A word or a symbol."""

    kind: str
    text: str
    span: Span


def _tokens(source: str) -> Iterator[_Token]:
    for match in TOKEN.finditer(source):
        kind, text, span = str(match.lastgroup), match.group(), Span(source, *match.span())
        if kind == "stray" and text in "`'\"":
            raise span.error("This quote is never closed.")
        if kind == "date":
            raise span.error("This would be arithmetic. Quote a date, as in '2024-01-31'.")
        yield _Token(kind, _SPELLINGS.get(text, text), span)
    while True:
        yield _Token("end", "", Span(source, len(source), len(source)))


class _Parser:
    """A position among the tokens of one text."""

    def __init__(self, source: str) -> None:
        self.tokens = _tokens(source)
        self.last = self.next = next(self.tokens)

    def advance(self) -> _Token:
        """Take the next token."""
        self.last, self.next = self.next, next(self.tokens)
        return self.last

    def accept(self, text: str) -> bool:
        """Take the next token if it is this one, and say whether it was."""
        return self.next.text == text and bool(self.advance())

    def expect(self, text: str) -> None:
        """Take the next token, or raise if it is not this one."""
        if self.accept(text):
            return
        if self.next.kind == "end":
            raise self.next.span.error(f"A closing {text!r} is missing.")
        hint = _HINTS.get(self.next.text, "Put a name with spaces or symbols in `backticks`.")
        raise self.next.span.error(f"Unexpected {shorten(self.next.text)}. {hint}")

    def since(self, first: _Token) -> Span:
        """The text from a token up to the last one taken."""
        return Span(first.span.source, first.span.start, self.last.span.end)

    def expression(self, weakest: int, depth: int) -> Node:
        """Parse operands joined by operators that bind more tightly than ``weakest``."""
        if depth > MAX_DEPTH:
            raise _too_deep(self.next.span)
        first = self.next
        node = self.operand(depth + 1)
        while (strength := _INFIX.get(self.next.text, 0)) > weakest:
            operators, operands = [], [node]
            while _INFIX.get(self.next.text) == strength:
                operators.append(self.advance().text)
                right_to_left = operators[-1] == "^"
                operands.append(self.expression(strength - right_to_left, depth + 1))
            node = Node("chain", tuple(operators), tuple(operands), self.since(first))
        return node

    def operand(self, depth: int) -> Node:
        """Parse a leaf, a call, a list, a prefix operator or a part in brackets."""
        token = self.advance()
        if token.text in _PREFIX:
            operand = self.expression(_PREFIX[token.text], depth)
            return Node("unary", token.text, (operand,), self.since(token))
        if token.text == "(":
            inner = self.expression(0, depth)
            self.expect(")")
            return inner
        if token.text == "[":
            return Node("call", "c", self.arguments("]", depth), self.since(token))
        if token.kind == "name" and self.accept("("):
            function = _PACKAGE.sub("", token.text)
            return Node("call", function, self.arguments(")", depth), self.since(token))
        return _leaf(token)

    def arguments(self, closing: str, depth: int) -> tuple[Node, ...]:
        """Parse the items of a call or a list, and its closing bracket."""
        arguments = []
        while not self.accept(closing):
            first = self.next
            argument = self.expression(1, depth)
            if argument.kind == "name" and self.accept("="):
                value = self.expression(1, depth)
                argument = Node("keyword", argument.value, (value,), self.since(first))
            arguments.append(argument)
            if not self.accept(","):
                self.expect(closing)
                break
        return tuple(arguments)


def _leaf(token: _Token) -> Node:
    kind, text, span = token
    if kind == "number":
        return Node(
            "number", int(text) if text.isdigit() and len(text) < 39 else float(text), (), span
        )
    if kind in ("quoted", "text"):
        unescaped = re.sub(r"""\\([\\`'"])""", r"\1", text[1:-1])
        return Node("name" if kind == "quoted" else "text", unescaped, (), span)
    if text in _LOGICALS:
        return Node("logical", _LOGICALS[text], (), span)
    if kind == "name":
        return Node("dot" if text == "." else "name", text, (), span)
    found = "nothing follows" if kind == "end" else f"found {text!r}"
    raise span.error(f"Expected a column or a value, but {found}. A formula reads 'y ~ x + z'.")


def _too_deep(span: Span) -> FormulaError:
    return span.error(f"This is nested over {MAX_DEPTH} deep. Compute it as a column first.")


def parse(source: str) -> Node:
    """The tree of a formula or a condition."""
    if len(source) > MAX_LENGTH:
        raise FormulaError("The formula is over 1 MB. Use '.' or each(\"pattern*\") to shorten it.")
    parser = _Parser(source)
    tree = parser.expression(0, 0)
    parser.expect("")
    level = [tree]  # Chains stack up on their left operand without the parser recursing.
    for _ in range(MAX_DEPTH + 1):
        level = [child for node in level for child in node.children]
        if not level:
            return tree
    raise _too_deep(level[0].span)


def quote(name: str) -> str:
    """A column's name, spelt so that it parses as that name."""
    if name.replace(".", "_").isidentifier() and name.isascii() and name[0] != ".":
        return f"`{name}`" if name in _LOGICALS else name
    return "`" + re.sub(r"([\\`])", r"\\\1", name) + "`"
