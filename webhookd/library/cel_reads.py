"""Which parts of the object a CEL rule depends on, so that an update which keeps them needs no replica."""

from collections.abc import Iterable, Iterator

from webhookd.cel.parser import parse
from webhookd.cel.syntax import Name, Node, Select, children_of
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
    for child in children_of(node):
        yield from _paths(child)
