"""Which parts of the object a CEL rule depends on, so that an update which keeps them needs no replica."""

from collections.abc import Iterable, Iterator

from webhookd.cel.parser import parse
from webhookd.cel.syntax import Call, Conditional, Index, ListOf, Logical, MapOf, Name, Node, Select
from webhookd.field_paths import steps_of


def paths_read(expressions: Iterable[str], field: str | None) -> tuple[tuple[str, ...], ...] | None:
    """Return None if it may be the whole object. The value in `field` tells an old violation from a new one."""
    paths = [path for expression in expressions for path in _paths(parse(expression))]
    paths += [steps_of(field)] if field else []
    # Only `metadata` is sure to be a map, in which a key can be looked for without an error.
    cut = sorted({path[: 2 if path[:1] == ("metadata",) else 1] for path in paths})
    return None if () in cut else tuple(cut)


def _paths(node: Node) -> Iterator[tuple[str, ...]]:
    fields: list[str] = []
    while isinstance(node, Select):
        fields.insert(0, node.field)
        node = node.operand
    if isinstance(node, Name) and node.name == "object":
        yield tuple(fields)
    for child in _children(node):
        yield from _paths(child)


def _children(node: Node) -> list[Node]:
    if isinstance(node, Index):
        return [node.operand, node.key]
    if isinstance(node, Call):
        return [*filter(None, [node.target]), *node.arguments]
    if isinstance(node, Conditional):
        return [node.condition, node.if_true, node.if_false]
    if isinstance(node, ListOf | MapOf):
        return [part for item in node.items for part in (item.key, item.value) if part]
    return node.operands if isinstance(node, Logical) else []
