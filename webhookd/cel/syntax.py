"""The tree of an expression. Each node knows where in the text it is, for error messages."""

from typing import Any, NamedTuple


class Constant(NamedTuple):
    offset: int
    value: Any


class Name(NamedTuple):
    offset: int
    name: str


class Select(NamedTuple):
    """`operand.field`, or `operand.?field`."""

    offset: int
    operand: "Node"
    field: str
    optional: bool


class Index(NamedTuple):
    """`operand[key]`, or `operand[?key]`."""

    offset: int
    operand: "Node"
    key: "Node"
    optional: bool


class Call(NamedTuple):
    """A function, a method of `target`, a macro, or an operator such as `+`."""

    offset: int
    function: str
    arguments: list["Node"]
    target: "Node | None" = None


class Logical(NamedTuple):
    """A whole run of `&&` or of `||`, so that a long one is not a deep tree."""

    offset: int
    operator: str
    operands: list["Node"]


class Conditional(NamedTuple):
    offset: int
    condition: "Node"
    if_true: "Node"
    if_false: "Node"


class Item(NamedTuple):
    """One item of a list, or with a key one of a map. An optional item is left out if it has no value."""

    value: "Node"
    key: "Node | None" = None
    optional: bool = False


class ListOf(NamedTuple):
    offset: int
    items: list[Item]


class MapOf(NamedTuple):
    offset: int
    items: list[Item]


Node = Constant | Name | Select | Index | Call | Logical | Conditional | ListOf | MapOf


def dotted_name(node: Node | None) -> str | None:
    """Return `a.b.c` if that is all that the node is."""
    fields: list[str] = []
    while isinstance(node, Select) and not node.optional:
        fields.append(node.field)
        node = node.operand
    return ".".join([node.name, *reversed(fields)]) if isinstance(node, Name) else None


def children_of(node: Node) -> list[Node]:
    if isinstance(node, Select):
        return [node.operand]
    if isinstance(node, Index):
        return [node.operand, node.key]
    if isinstance(node, Call):
        return [*filter(None, [node.target]), *node.arguments]
    if isinstance(node, Conditional):
        return [node.condition, node.if_true, node.if_false]
    if isinstance(node, ListOf | MapOf):
        return [part for item in node.items for part in (item.key, item.value) if part]
    return node.operands if isinstance(node, Logical) else []
