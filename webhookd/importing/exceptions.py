"""Translating Kyverno's PolicyExceptions: the classic kind into exceptions, and the CEL kind into conditions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from webhookd.importing.drafts import Draft, Expression
from webhookd.importing.exactness import LeftOut, Strict, differs, shaped
from webhookd.importing.matching import Filter, Filters, kind_parts
from webhookd.importing.places import fits, has_wildcard
from webhookd.kube.objects import Object, metadata_of, without_nulls

_CONTROLLERS = (
    *(("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")),
    *(("batch", "Job"), ("batch", "CronJob"), ("", "ReplicationController")),
)
_BY_HAND = "an exception, written by hand"


class _Named(Strict):
    policy_name: str
    rule_names: list[str]


class _Classic(Strict):
    exceptions: list[_Named]
    match: Filters
    background: bool = True
    conditions: Any = None
    pod_security: Any = None


class _Reference(Strict):
    name: str
    kind: Literal["ValidatingPolicy"]


class _InCel(Strict):
    policy_refs: list[_Reference]
    match_conditions: list[Expression] = []
    report_result: str = ""


def conditions_by_policy(obj: Object) -> dict[str, list[str]]:
    """For an exception in CEL, which becomes a part of each policy that it names."""
    spec = shaped(without_nulls(obj.get("spec") or {}), _InCel, "spec")
    return {one.name: [condition.expression for condition in spec.match_conditions] for one in spec.policy_refs}


def from_exception(obj: Object, imported: Mapping[str, Sequence[Draft]]) -> list[Object]:
    """`imported` is by the name of a ClusterPolicy, or NAMESPACE/NAME of a Policy."""
    spec, metadata = shaped(without_nulls(obj.get("spec") or {}), _Classic, "spec"), metadata_of(obj)
    if spec.conditions or spec.pod_security or spec.match.needs_all:
        raise LeftOut("it has conditions, podSecurity or several filters under `all`", _BY_HAND)
    reason = f"from the PolicyException {metadata.get('namespace', '')}/{metadata['name']}".replace(" /", " ")
    items = []
    for named in spec.exceptions:
        if named.policy_name not in imported:
            raise LeftOut(f"its policy {named.policy_name} was not imported", _BY_HAND)
        for draft in imported[named.policy_name]:
            rules = {"own": [draft.rule], "generated": [f"autogen-{draft.rule}", f"autogen-cronjob-{draft.rule}"]}
            lifted = {
                key for key, names in rules.items() for glob in named.rule_names for name in names if fits(glob, name)
            }
            for criteria in (
                found for one in spec.match.any or spec.match.all for found in _criteria(one, draft, lifted)
            ):
                items.append({"policy": draft.name, "reason": reason} | (criteria or {"names": ["*"]}))
    if not items:
        raise LeftOut("it covers no rule and kind that was imported")
    return items


def _criteria(given: Filter, draft: Draft, lifted: set[str]) -> Iterator[Object]:
    resources = given.resources
    names = [*filter(None, [resources.name]), *resources.names]
    if given.roles or given.cluster_roles or resources.annotations or (resources.name and resources.names):
        raise LeftOut("it selects by roles or annotations", _BY_HAND)
    if "[" in "".join([*names, *resources.namespaces]) or given == Filter():
        raise LeftOut("it has an empty filter, or a bracket in a name", _BY_HAND)
    if resources.operations and not {*draft.item.get("operations", ("CREATE", "UPDATE"))} <= {*resources.operations}:
        raise LeftOut("it covers only some operations", _BY_HAND)
    criteria = {
        "namespaces": resources.namespaces,
        "namespaceSelector": resources.namespace_selector,
        "labels": resources.selector,
        "users": [one.username for one in given.subjects if one.kind != "Group"],
        "groups": [one.name for one in given.subjects if one.kind == "Group"],
    }
    criteria = {key: value for key, value in criteria.items() if value}
    parts = [kind_parts(selector) for selector in resources.kinds or ["*"]]

    if any(version not in ("*", "v1") for _, version, _, _ in parts):
        raise LeftOut("it covers one version of a kind", _BY_HAND)

    def is_listed(kind: tuple[str, str]) -> bool:
        return any(fits(group, kind[0]) and fits(name, kind[1]) and not part for group, _, name, part in parts)

    if "own" in lifted and any(map(is_listed, draft.kinds)):
        if not all(map(is_listed, draft.kinds)) or any("/" in one for one in draft.item["resources"]):
            raise LeftOut(f"it covers only some of the kinds that {draft.name} judges", _BY_HAND)
        yield criteria | ({"names": names} if names else {})
        if draft.item.get("workloads") == "enforce":
            differs("a workload is let through if the exception covers its Pods")
        if not names or all(name.endswith("*") for name in names):
            return  # that covers the workloads' Pods too
    if "generated" in lifted and ("", "Pod") in draft.kinds and (controllers := list(filter(is_listed, _CONTROLLERS))):
        if not names or has_wildcard("".join(names)) or criteria.keys() != {"namespaces"}:
            raise LeftOut("it covers workloads and not their Pods", "an exception with `workloads`")
        differs("it also covers the Pods of the workloads that it names")
        yield criteria | {"workloads": [f"{kind}/{name}" for _, kind in controllers for name in names]}
