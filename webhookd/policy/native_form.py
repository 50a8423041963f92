"""A mutator's edits written in CEL, so that the API server can make the same change with no replica."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from webhookd.kube.objects import Object

EACH = "*"  # in a path: every item of a list, which the edit's CEL then calls `item`
Path = tuple[str, ...]


class Edit(NamedTuple):
    """Its CEL reads the object as it was before any edit of its mutator. Missing parents are made."""

    action: Literal["set", "append", "insert", "remove"]  # the path of `insert` ends in a position
    path: Path
    value: str = ""
    when: str = "true"
    container: Object | None = None  # stands for `value`, where the mutator adds a container


class NativeForm(NamedTuple):
    # All true only if no edit can raise, and the edits are exactly what the function would do, with no warning.
    plain: tuple[str, ...]
    edits: tuple[Edit, ...]
    # What it does to a new container of a plain Pod, in the fields that the API server would otherwise fill in first.
    prefill: Callable[[Object], Object] | None = None
    reads: frozenset[str] | None = None  # each word of its user's expressions, if it runs any
