"""The values that a formula spells out: numbers, quoted text, TRUE, FALSE and lists of them."""

from fastols.formula.syntax import Node

Literal_ = str | float | bool


def literal(node: Node) -> Literal_ | None:
    """The value of a number, with its sign, or of quoted text, TRUE or FALSE."""
    if node.kind == "unary" and node.value == "-" and node.children[0].kind == "number":
        return -node.children[0].value
    return node.value if node.kind in ("number", "text", "logical") else None


def literals(node: Node) -> tuple[Literal_, ...]:
    """The values of ``c(1, 2)``, ``["a", "b"]`` or one bare value."""
    values = []
    for child in node.children if node.calls("c") else (node,):
        if (value := literal(child)) is None:
            raise child.span.error("Expected a number or quoted text, as in c(1, 2) or ['a', 'b'].")
        values.append(value)
    return tuple(values)
