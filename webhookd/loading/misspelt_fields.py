"""Finding a misspelt field in CEL. Under `has()` or `.?` it raises nothing, and the rule is silently never met."""

import difflib
from collections.abc import Iterator, Mapping, Sequence

from webhookd.cel.syntax import Call, Index, Name, Node, Select, children_of
from webhookd.kube.builtin_resources import BY_PLURAL
from webhookd.kube.fields import fields_of, type_of_kind, type_of_part
from webhookd.kube.resources import Resource

_LOOPS = ("all", "exists", "exists_one", "map", "filter")
# A name that is further than this from every known one may be a field of a newer Kubernetes.
_LIKENESS = 0.88
_Types = Mapping[str, Sequence[str]]  # those that each variable may have


def misspelt_fields(tree: Node, resources: Sequence[Resource]) -> list[tuple[str, str]]:
    """Return each field that none of the resources has, with the one that was probably meant."""
    kinds = list(map(_type_of_resource, resources))
    types = [kind for kind in kinds if kind]
    return list(_search(tree, {"object": types, "oldObject": types})) if len(types) == len(kinds) else []


def _type_of_resource(resource: Resource) -> str | None:
    built_in = None if resource.subresource else BY_PLURAL.get((resource.group, resource.plural))
    return type_of_kind(f"{resource.group}/{resource.version}".lstrip("/"), built_in.kind) if built_in else None


def _search(node: Node, variables: _Types) -> Iterator[tuple[str, str]]:
    if isinstance(node, Select):
        types = _types_of(node.operand, variables)
        known = {name.lower(): name for one in types for name in fields_of(one)}
        if all(fields_of(one) and not type_of_part(one, node.field) for one in types):
            for meant in difflib.get_close_matches(node.field.lower(), known, 1, _LIKENESS):
                yield node.field, known[meant]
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
