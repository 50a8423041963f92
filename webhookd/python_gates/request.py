"""The attributes of an AdmissionRequest, each as a gate sees it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from webhookd.kube.builtin_resources import BY_PLURAL, CONNECT_SUBRESOURCES, SUBRESOURCES_OF_ANOTHER_KIND
from webhookd.kube.fields import ANY_OBJECT, type_of_kind
from webhookd.python_gates.json_data import NULL, lookup, type_among, with_default
from webhookd.python_gates.sight import Run
from webhookd.python_gates.values import NONE, Const, Data, Method, Request, Unseen, Value, typed

_OF_A_PREVIEWED_POD: Mapping[str, Value] = {
    "operation": Const("CREATE"),
    "old_object": NONE,
    "namespace": typed("workloadRequest.namespace", "string"),
    "dry_run": Const(True),
    "resource": Const("pods"),
    "subresource": Const(""),
    "kind": Const("Pod"),
}


def _operations(run: Run) -> set[str]:
    return {"CREATE"} if run.sight.is_template else {one for _, operations in run.sight.rules for one in operations}


def _declared(run: Run) -> Iterator[str]:
    for resource, _ in run.sight.rules:
        known = BY_PLURAL.get((resource.group, resource.plural))
        if resource.subresource in CONNECT_SUBRESOURCES:
            yield "any"
        elif known and resource.subresource not in SUBRESOURCES_OF_ANOTHER_KIND and not resource.may_lack_version:
            yield type_of_kind(resource.api_version, known.kind) or ANY_OBJECT
        else:
            yield ANY_OBJECT


def _root(run: Run, name: str, *present_on: str) -> Value:
    operations = _operations(run)
    if operations.isdisjoint(present_on):
        return NONE
    types = frozenset(["map"] if operations <= {*present_on} else ["map", NULL])
    declared = frozenset(["core.v1.Pod"] if run.sight.is_template else _declared(run))
    return Data(name, types, declared, (name,))


def _object(run: Run) -> Value:
    return _root(run, "object", "CREATE", "UPDATE", "CONNECT")


def _old_object(run: Run) -> Value:
    return _root(run, "oldObject", "UPDATE", "DELETE")


def _operation(run: Run) -> Value:
    first, *others = sorted(_operations(run))
    return typed("request.operation", "string") if others else Const(first)


def _in_metadata(run: Run, key: str, default: str, empty: object) -> Data:
    """On DELETE it is the old object's."""
    operations = _operations(run)
    is_deleted = "DELETE" in operations and (len(operations) == 1 or run.decide('request.operation == "DELETE"'))
    root = _old_object(run) if is_deleted else _object(run)
    assert isinstance(root, Data)
    metadata = with_default(lookup(run, root, Const("metadata")), "{}", {})
    return with_default(lookup(run, metadata, Const(key)), default, empty)


def _read_only(key: str) -> Callable[[Run], Value]:
    def read(run: Run) -> Value:
        type_among(run, found := _in_metadata(run, key, "{}", {}), "map")
        return replace(found, types=frozenset(["map"]), disguise="mappingproxy")

    return read


def _name(run: Run) -> Value:
    """A collection delete sends no name, and nor does a create that leaves it to `generateName`."""
    own = "request.?name.orValue('')"
    if run.decide(f"{own} != ''"):
        return typed(own, "string")
    type_among(run, found := _in_metadata(run, "name", '""', ""), "string")
    return typed(run.read(found), "string")


def _always(cel: str, name: str = "string") -> Callable[[Run], Value]:
    return lambda _: typed(cel, name)


ATTRIBUTES: Mapping[str, Callable[[Run], Value]] = {
    "object": _object,
    "old_object": _old_object,
    "operation": _operation,
    "name": _name,
    "namespace": _always("request.?namespace.orValue('')"),
    "labels": _read_only("labels"),
    "annotations": _read_only("annotations"),
    "user": lambda _: Request("user"),
    "dry_run": _always("(request.?dryRun.orValue(false) == true)", "bool"),
    "resource": _always("request.resource.resource"),
    "subresource": _always("request.?subResource.orValue('')"),
    "kind": _always("request.kind.kind"),
    "warn": lambda _: Method(Request(), "warn"),
}
_OF_THE_USER: Mapping[str, Value] = {
    "username": typed("request.userInfo.?username.orValue('')", "string"),
    "uid": typed("request.userInfo.?uid.orValue('')", "string"),
    "groups": replace(typed("request.userInfo.?groups.orValue([])", "list"), disguise="tuple"),
}


def attribute_of(run: Run, request: Request, name: str) -> Value:
    if run.sight.is_template and name not in ("object", "labels", "annotations", "warn"):
        found = _OF_A_PREVIEWED_POD.get(name)
    elif request.part == "user":
        found = _OF_THE_USER.get(name)
    else:
        found = ATTRIBUTES[name](run) if name in ATTRIBUTES else None
    if found is None:
        raise Unseen("a gate does not have that part of the request")
    return found
