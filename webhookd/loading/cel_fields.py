"""Comparing the fields that a user's CEL reads with those that a built-in kind has."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from webhookd.cel.errors import CompileError
from webhookd.cel.parser import parse
from webhookd.cel.syntax import Call, Index, Name, Node, Select, children_of
from webhookd.kube.builtin_resources import BY_PLURAL
from webhookd.kube.fields import fields_of, is_required, type_of_kind, type_of_part
from webhookd.kube.resources import Resource

_LOOPS = ("all", "exists", "exists_one", "map", "filter")
# A name that is further than this from every known one may be a field of a newer Kubernetes.
_LIKENESS = 0.88
_ALWAYS_SENT = ("metadata", "spec", "status", "template", "jobTemplate", "resources")
_Types = Mapping[str, Sequence[str]]  # those that each variable may have


def misspelt_fields(expressions: Sequence[str], resources: Sequence[Resource]) -> Iterator[tuple[str, str]]:
    """Yield each field that none of the resources has, with the one that was probably meant.

    Under `has()` or `.?` such a field raises nothing, so the rule silently misses what it was written for.
    """
    for node, types in _reads(expressions, resources):
        if all(fields_of(one) and not type_of_part(one, node.field) for one in types):
            known = {name.lower(): name for one in types for name in fields_of(one)}
            for meant in difflib.get_close_matches(node.field.lower(), known, 1, _LIKENESS):
                yield node.field, known[meant]


def unguarded_fields(expressions: Sequence[str], resources: Sequence[Resource]) -> Iterator[str]:
    """Yield each field that an ordinary object may lack, and whose presence none of the expressions tests."""
    text = " ".join(expressions)
    for node, types in _reads(expressions, resources):
        name = re.escape(node.field)
        is_tested = re.search(rf"""has\([^()]*\.{name}\)|\.\?{name}\b|["']{name}["']""", text)
        if not (is_tested or _is_optional(node)) and any(_may_lack(one, node.field) for one in types):
            yield node.field


def _is_optional(node: Node) -> bool:
    """After one `.?`, the rest of a chain is optional too."""
    return isinstance(node, Select | Index) and (node.optional or _is_optional(node.operand))


def _may_lack(type_name: str, field: str) -> bool:
    """Text and numbers are left out, since many of them get a default."""
    part = type_of_part(type_name, field)
    is_whole = part and (part == "boolean" or part.startswith(("[]", "{}")) or fields_of(part))
    return bool(is_whole) and not is_required(type_name, field) and field not in _ALWAYS_SENT


def _reads(expressions: Sequence[str], resources: Sequence[Resource]) -> Iterator[tuple[Select, Sequence[str]]]:
    """Yield each read of a field, with the types that it may be read from."""
    kinds = list(map(_type_of_resource, resources))
    types = [kind for kind in kinds if kind]
    for expression in expressions if len(types) == len(kinds) else ():
        with suppress(CompileError):  # whoever compiles it reports that
            yield from _search(parse(expression), {"object": types, "oldObject": types})


def _type_of_resource(resource: Resource) -> str | None:
    built_in = None if resource.subresource else BY_PLURAL.get((resource.group, resource.plural))
    return type_of_kind(f"{resource.group}/{resource.version}".lstrip("/"), built_in.kind) if built_in else None


def _search(node: Node, variables: _Types) -> Iterator[tuple[Select, Sequence[str]]]:
    if isinstance(node, Select):
        yield node, _types_of(node.operand, variables)
    inner, loops_over = variables, None
    if isinstance(node, Call) and node.target:
        # Whatever a macro binds hides a variable of that name.
        inner = {**variables, **{one.name: () for one in node.arguments[:-1] if isinstance(one, Name)}}
        loops_over = node.target
        if node.function in _LOOPS and len(node.arguments) == 2 and isinstance(item := node.arguments[0], Name):
            inner = {**variables, item.name: _items_of(_types_of(node.target, variables))}
    for child in children_of(node):
        yield from _search(child, variables if child is loops_over else inner)


def _types_of(node: Node, variables: _Types) -> Sequence[str]:
    """Return none if they are not known."""
    if isinstance(node, Name):
        return variables.get(node.name, ())
    if isinstance(node, Select):
        return [part for one in _types_of(node.operand, variables) if (part := type_of_part(one, node.field))]
    if isinstance(node, Index):
        return _items_of(_types_of(node.operand, variables))
    if isinstance(node, Call) and node.function == "orValue" and node.target:
        return _types_of(node.target, variables)
    return ()


def _items_of(types: Sequence[str]) -> list[str]:
    return [one.removeprefix("[]") for one in types if one.startswith("[]")]
