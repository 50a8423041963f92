"""The JSON Patch (RFC 6902) that turns one document into another."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

import msgspec

Patch = list[dict[str, Any]]

_encode = msgspec.json.Encoder().encode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def diff(before: Any, after: Any) -> Patch:
    """`before` may be a msgspec.Raw. Then only the parts whose bytes differ are ever decoded."""
    patch: Patch = []
    if type(before) is msgspec.Raw or not _same(before, after):
        _diff(before, after, "", patch)
    return patch


def _same(before: Any, after: Any) -> bool:
    if type(before) is msgspec.Raw:
        return before == msgspec.Raw(_encode(after))
    # Python holds 1 == True, at any depth; their encodings differ.
    return before == after and (type(before) is str or _encode(before) == _encode(after))


def _diff(before: Any, after: Any, path: str, patch: Patch) -> None:
    if type(before) is msgspec.Raw:
        if isinstance(after, dict) and memoryview(before)[0] == ord("{"):
            _diff_objects(_decode_members(before), after, path, patch)
        # Unequal bytes prove nothing: the API server escapes other characters than we do.
        elif not _same(decoded := msgspec.json.decode(before), after):
            _diff(decoded, after, path, patch)
    elif isinstance(before, dict) and isinstance(after, dict):
        _diff_objects(before, after, path, patch)
    elif isinstance(before, list) and isinstance(after, list):
        _diff_lists(before, after, path, patch)
    else:
        patch.append({"op": "replace", "path": path, "value": after})


def _child(path: str, key: object) -> str:
    return f"{path}/{str(key).replace('~', '~0').replace('/', '~1')}"


def _diff_objects(before: dict[str, Any], after: dict[str, Any], path: str, patch: Patch) -> None:
    for key in before:
        if key not in after:
            patch.append({"op": "remove", "path": _child(path, key)})
    for key, value in after.items():
        if key not in before:
            patch.append({"op": "add", "path": _child(path, key), "value": value})
        elif not _same(before[key], value):
            _diff(before[key], value, _child(path, key), patch)


def _diff_lists(before: list[Any], after: list[Any], path: str, patch: Patch) -> None:
    """Works left to right, so the list being patched always equals `after` up to `new`."""
    old = new = 0
    for old_anchor, new_anchor in [*_anchors(before, after), (len(before), len(after))]:
        for _ in range((old_anchor - old) - (new_anchor - new)):
            patch.append({"op": "remove", "path": f"{path}/{new_anchor}"})
        paired = list(zip(range(old, old_anchor), range(new, new_anchor), strict=False))
        for index in range(new + len(paired), new_anchor):
            patch.append({"op": "add", "path": f"{path}/{index}", "value": after[index]})
        if old_anchor < len(before):
            paired.append((old_anchor, new_anchor))
        for old_index, new_index in paired:
            if not _same(before[old_index], after[new_index]):
                _diff(before[old_index], after[new_index], f"{path}/{new_index}", patch)
        old, new = old_anchor + 1, new_anchor + 1


def _identity(item: Any) -> Hashable:
    """Kubernetes keys most lists by name, so an edited container is still that container."""
    if isinstance(item, dict) and isinstance(name := item.get("name"), str):
        return name
    return _encode(item)


def _anchors(before: list[Any], after: list[Any]) -> list[tuple[int, int]]:
    """Index pairs of the items that stay, in order, found in O(n log n)."""
    old, new = [_identity(item) for item in before], [_identity(item) for item in after]
    shortest = min(len(old), len(new))
    head = tail = 0
    while head < shortest and old[head] == new[head]:
        head += 1
    while tail < shortest - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    places: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for index in range(head, len(old) - tail):
        places[old[index]].append(index)
    shared = [(places[new[index]].popleft(), index) for index in range(head, len(new) - tail) if places[new[index]]]
    return [
        *((index, index) for index in range(head)),
        *_longest_rising(shared),
        *((len(old) - back, len(new) - back) for back in range(tail, 0, -1)),
    ]


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    ends: list[tuple[int, int]] = []
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in pairs:
        length = bisect_left(ends, pair)
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run = []
    last = ends[-1] if ends else None
    while last:
        run.append(last)
        last = previous[last]
    return run[::-1]
