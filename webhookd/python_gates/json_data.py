"""Reading the request's dicts and lists in CEL, where absent, null and empty must be told apart."""

import hashlib
import re
from dataclasses import replace
from typing import Any

from webhookd.kube.fields import type_of_part
from webhookd.python_gates.constants import as_default, cel_of
from webhookd.python_gates.facts import MARK, TRUE, Atom, Fact, any_of
from webhookd.python_gates.sight import Run
from webhookd.python_gates.values import NONE, Const, Data, Many, Unseen, Value, typed

NULL = "null_type"
FALSY = {NULL: "null", "bool": "false", "int": "0", "string": '""', "list": "[]", "map": "{}"}
CEL_TYPES = {dict: "map", list: "list", tuple: "list", str: "string", int: "int", bool: "bool", type(None): NULL}
_SCALARS = {
    **dict.fromkeys(["string", "bytes", "quantity"], ("string",)),
    "integer": ("int",),
    "boolean": ("bool",),
    "int-or-string": ("int", "string"),
}
_FIELD = re.compile(r"(?!(in|null|true|false|namespace|as|if|else|for|var|let|const|loop|void)$)[a-z][A-Za-z0-9]*")
_RESERVED = ("break", "continue", "function", "import", "package", "return", "while")


def is_of_type(data: Data, name: str) -> Fact:
    return TRUE if data.is_surely(name) else Atom(f"type({data.cel}) == {name}")


def type_among(run: Run, data: Data, *names: str) -> str:
    """Return which of these types it has. With any other, the write goes to a replica."""
    possible = [name for name in names if data.types is None or name in data.types]
    if not possible:
        raise Unseen(f"it is not of the type {' or '.join(names)}")
    return possible[run.choose([is_of_type(data, name) for name in possible])]


def require_type(run: Run, data: Data, *names: str) -> None:
    """Like `type_among`, where it does not matter which."""
    possible = [name for name in names if data.types is None or name in data.types]
    if len(possible) < 2:
        type_among(run, data, *names)
    elif data.types is None or not data.types <= {*names}:
        run.require(any_of(is_of_type(data, name) for name in possible))


def types_of(declared: frozenset[str]) -> frozenset[str] | None:
    """The API server vouches for the declared types, but it writes some empty values as null."""
    if not declared or declared & {"any", "number"}:
        return None
    return frozenset(
        [NULL, *(one for name in declared for one in _SCALARS.get(name, ["list" if name[0] == "[" else "map"]))]
    )


def _part(run: Run, holder: Data, key: str | None, cel: str, chain: str = "") -> Data:
    """`key` is None for an item of a list, or for a key that is not a constant."""
    found = [type_of_part(name, key) for name in holder.declared]
    declared = frozenset(filter(None, found)) if None not in found else frozenset()
    path = holder.path and (*holder.path, "*" if key is None else key)
    # The only list that is computed is that of a split string.
    types = (
        types_of(declared) if holder.path or declared else frozenset(["string"]) if holder.is_surely("list") else None
    )
    run.enter(holder, child := Data(cel, types, declared, path, chain, is_rooted=holder.is_rooted))
    return child


def lookup(run: Run, holder: Data, key: Value) -> Data:
    """Return what a dict has under the key, as an optional chain with no default yet."""
    type_among(run, holder, "map")
    start = holder.chain if holder.default == "{}" else holder.cel
    if holder.chain and holder.default != "{}":
        if holder.default.startswith("{"):
            run.read(holder)  # the default has keys of its own
        else:
            start = holder.chain
        note_presence(run, holder)
    if isinstance(key, Const) and type(key.value) is str:
        is_field = _FIELD.fullmatch(key.value) and key.value not in _RESERVED
        return _part(
            run, holder, key.value, "", f"{start}.?{key.value}" if is_field else f"{start}[?{cel_of(key.value)}]"
        )
    if not isinstance(key, Data):
        raise Unseen("the key is not text")
    type_among(run, key, "string")
    return _part(run, holder, None, "", f"{start}[?{run.read(key)}]")


def note_presence(run: Run, child: Data) -> None:
    if child.path and child.path[0] == "object":
        run.sight.asked_for.add(child.path[1:])


def is_present(run: Run, child: Data) -> str:
    note_presence(run, child)
    return f"{child.chain}.hasValue()"


def with_default(child: Data, cel: str, value: Any) -> Data:
    """The declared type no longer says what is inside it, if the default holds anything."""
    types = child.types and child.types | {CEL_TYPES[type(value)]}
    declared = frozenset() if value and isinstance(value, dict | list) else child.declared
    own = replace(child, cel=f"{child.chain}.orValue({cel})", default=cel, types=types, declared=declared)
    return replace(own, disguise="tuple") if value == () else own


def present(child: Data) -> Data:
    """For one that is known to be there. Its default is spelt as for a dict, so that guards are shared."""
    if child.types is None or "map" in child.types:
        return replace(child, cel=f"{child.chain}.orValue({{}})", default="{}")
    return replace(child, cel=f"{child.chain}.orValue(null)", default="null")


def item_of(run: Run, holder: Data, key: Value) -> Data:
    """`holder[key]`"""
    position = key.value if isinstance(key, Const) and type(key.value) is int else None
    if position is None:
        run.check(is_present(run, child := lookup(run, holder, key)), KeyError)
        return present(child)
    type_among(run, holder, "list")
    items = run.read(holder, only_its_length=True)
    run.check(f"size({items}) > {cel_of(position if position >= 0 else -position - 1)}", IndexError)
    return _part(run, holder, None, f"{items}[{position if position >= 0 else f'size({items}) - {-position}'}]")


def get(run: Run, holder: Data, key: Value, default: Value = NONE) -> Value:
    """`holder.get(key, default)`. A null that is there is returned, and not the default."""
    child = lookup(run, holder, key)
    if found := as_default(run, default):
        if found[0] != "{}":
            note_presence(run, child)
        return with_default(child, *found)
    return present(child) if run.decide(is_present(run, child)) else default


def or_empty(run: Run, data: Value, other: Value) -> Data | None:
    """`data or {}` and the like with no fork. A falsy value of another type goes to a replica, and so does a null."""
    if not isinstance(data, Data) or not data.chain or data.default not in FALSY.values() or data.view or data.disguise:
        return None
    if not (found := as_default(run, other)) or found[1] or found[1] is None:
        return None
    name = CEL_TYPES[type(found[1])]
    if data.types is not None and name not in data.types:
        return None
    type_among(run, result := with_default(data, *found), name)
    return replace(result, types=frozenset([name]))


def is_truthy(run: Run, data: Data) -> bool:
    if data.is_surely("bool"):
        return run.decide(run.read(data))
    if data.is_surely("list") or data.is_surely("map"):
        return run.decide(f"size({run.read(data, only_its_length=True)}) > 0")
    falsy = [text for name, text in FALSY.items() if data.types is None or name in data.types]
    return not run.decide(f"{run.read(data, only_its_length=True)} in [{', '.join(falsy)}]")


def length_of(run: Run, data: Data) -> Data:
    require_type(run, data, "list", "map", "string")
    return typed(f"size({run.read(data, only_its_length=True)})", "int")


def as_list(data: Data) -> Data:
    """For one that is known by now to be a list."""
    return replace(data, types=frozenset(["list"]), path=data.path or (None if data.is_surely("list") else ("", "*")))


def every_item(run: Run, data: Data) -> Many:
    """A loop goes over a list's items or a map's keys, in CEL as in Python."""
    require_type(run, data, "list", "map")
    over = run.read(data, only_its_length=True)
    # The same list gets the same name, so that what is known about one loop over it counts for the next.
    item = f"{MARK}i{hashlib.sha256(over.encode()).hexdigest()[:8]}{MARK}"
    while item in run.items:
        item = f"{item[:-1]}i{MARK}"
    if data.types is not None and "list" not in data.types:
        return Many(over, item, ((TRUE, (typed(item, "string"),)),), "any", data)
    is_list = data.types is not None and "map" not in data.types
    value = _part(run, data, None, item) if is_list else Data(item, path=data.path and (*data.path, "*"))
    return Many(over, item, ((TRUE, (value,)),), "list" if is_list else "unsure", data)
