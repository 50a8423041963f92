"""Which parts of the object a CEL rule depends on, so that an update which keeps them needs no replica."""

from collections.abc import Iterable, Iterator, Mapping

from webhookd.cel.syntax import Name, Node, Select, children_of
from webhookd.field_paths import steps_of

Path = tuple[str, ...]


class Reads:
    def __init__(self, variables: Mapping[str, Node]) -> None:
        """`variables` are in order, by their short names."""
        self._of_variables: dict[str, set[Path]] = {}
        for name, tree in variables.items():
            self._of_variables[name] = set(self._paths(tree))

    def of(self, trees: Iterable[Node], field: str | None) -> tuple[Path, ...] | None:
        """Return None if it may be the whole object. The value in `field` tells an old violation from a new one."""
        paths = {path for tree in trees for path in self._paths(tree)} | ({_cut(steps_of(field))} if field else set())
        return None if () in paths else tuple(sorted(paths))

    def _paths(self, node: Node) -> Iterator[Path]:
        fields: list[str] = []
        while isinstance(node, Select):
            fields.insert(0, node.field)
            node = node.operand
        if isinstance(node, Name) and node.name == "object":
            yield _cut(tuple(fields))
        elif isinstance(node, Name) and node.name == "variables" and fields:
            yield from self._of_variables.get(fields[0], ())
        for child in children_of(node):
            yield from self._paths(child)


def _cut(path: Path) -> Path:
    """Only `metadata` is sure to be a map, in which a key can be looked for without an error."""
    return path[: 2 if path[:1] == ("metadata",) else 1]
