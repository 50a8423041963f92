"""Built-ins that are written in CEL: the default namespace, Service types, cluster-admin and replica limits."""

from collections.abc import Sequence
from typing import Unpack

from webhookd.cel.writing import literal
from webhookd.errors import OptionError, suggest
from webhookd.kube.workloads import PREVIEWED
from webhookd.library.building import as_list, built_in
from webhookd.library.cel_policy import cel_built_in
from webhookd.policy.definition import Policy, parse_resources
from webhookd.policy.options import ValidateOptions
from webhookd.policy.parts import Right

_SERVICE_TYPES = ("ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
_WORKLOADS = tuple(workload.resource.plural for workload in PREVIEWED if workload.is_built_in)


@built_in
def no_default_namespace(
    *, resources: Sequence[str] = ("pods", *_WORKLOADS), **options: Unpack[ValidateOptions]
) -> Policy:
    """Nothing new is made in the namespace `default`.

    Takes `resources`; by default Pods, Deployments, StatefulSets, DaemonSets, Jobs and CronJobs.

        resources: [pods, deployments, services]
    """
    rule = {
        "expression": "!has(request.namespace) || request.namespace != 'default'",
        "message": "the namespace default is not used here; name another",
        "field": "metadata.namespace",
    }
    return cel_built_in(no_default_namespace, resources, [rule], options, operations=["CREATE"], workloads="off")


@built_in
def service_types(
    *, allow: Sequence[str] = ("ClusterIP",), external_ips: Sequence[str] = (), **options: Unpack[ValidateOptions]
) -> Policy:
    """Services have only these types and external IPs.

    `allow`: of `ClusterIP`, `NodePort`, `LoadBalancer` and `ExternalName`; `ClusterIP` by default. `externalIps`: the
    addresses that `spec.externalIPs` may hold; none by default, since a Service can take traffic for any address.

        with: {allow: [ClusterIP, LoadBalancer], externalIps: [203.0.113.7]}
    """
    for name in (allowed := as_list(allow)) or [""]:
        if name not in _SERVICE_TYPES:
            raise OptionError("allow", f"unknown type {name!r}{suggest(name, _SERVICE_TYPES)}")
    addresses = as_list(external_ips)
    if any("/" in address for address in addresses):
        raise OptionError("external_ips", "list single addresses, not ranges")
    was_there = "ip in oldObject.?spec.?externalIPs.orValue([])"
    rules = [
        {
            "expression": f"object.?spec.?type.orValue('ClusterIP') in {literal(allowed)}",
            "message": f"this type is not allowed here; use {' or '.join(allowed)}",
            "field": "spec.type",
        },
        {
            "expression": f"object.?spec.?externalIPs.orValue([]).all(ip, ip in {literal(addresses)} || {was_there})",
            "message": f"use only {', '.join(addresses)}" if addresses else "external IPs are not allowed; remove them",
            "field": "spec.externalIPs",
        },
    ]
    return cel_built_in(service_types, ["services"], rules, options)


@built_in
def no_cluster_admin(*, roles: Sequence[str] = ("cluster-admin",), **options: Unpack[ValidateOptions]) -> Policy:
    """Nobody new is bound to `cluster-admin`.

    `roles`: the ClusterRoles that no ClusterRoleBinding or RoleBinding may give. A binding that exists may lose
    subjects, but gain none. Make an exception for those who may.

        with: {roles: [cluster-admin]}
    """
    if not (names := as_list(roles)):
        raise OptionError("roles", "list at least one ClusterRole")
    rule = {
        "expression": f"""
            object.?roleRef.?kind.orValue('') != 'ClusterRole' || !(object.roleRef.name in {literal(names)}) ||
            (request.operation == 'UPDATE' &&
              object.?subjects.orValue([]).all(subject, oldObject.?subjects.orValue([]).exists(old,
                old.kind == subject.kind && old.name == subject.name &&
                old.?namespace.orValue('') == subject.?namespace.orValue(''))))""",
        "message": f"nobody new may be bound to {' or '.join(names)}; bind a narrower role",
        "field": "roleRef.name",
    }
    resources = ["clusterrolebindings", "rolebindings"]
    return cel_built_in(no_cluster_admin, resources, [rule], options, allow_existing=False)


@built_in
def replica_limits(
    *,
    min: int | None = None,
    max: int | None = None,
    allow_zero: bool = True,
    resources: Sequence[str] = ("deployments", "statefulsets"),
    **options: Unpack[ValidateOptions],
) -> Policy:
    """`spec.replicas` stays within limits.

    `min`, `max`: the limits. `allowZero`: whether a workload may be turned off in spite of `min`; true by default.
    Takes `resources`; by default Deployments and StatefulSets. `kubectl scale` and autoscalers are judged too, unless
    there is an `objectSelector`, since those requests carry no labels. A workload that is outside the limits may move
    toward them.

        with: {min: 2, max: 50}
    """
    for parameter, limit in (("min", min), ("max", max)):
        if limit is not None and (type(limit) is not int or not 0 <= limit < 2**31):
            raise OptionError(parameter, f"{limit!r} is not a number of replicas")
    if min is None and max is None:
        raise OptionError("min", "give min, max or both")
    if min is not None and max is not None and min > max:
        raise OptionError("min", f"{min} is above max, {max}; lower it")
    # A Scale leaves out a zero.
    now, before = (f"{name}.?spec.?replicas.orValue(0)" for name in ("object", "oldObject"))
    is_update, zero = "request.operation == 'UPDATE'", f" || {now} == 0" if allow_zero else ""
    limits = (
        (min, f"{now} >= {min}{zero} || ({is_update} && {now} >= {before} && ({before} > 0 || {now} == 0))", "least"),
        (max, f"{now} <= {max} || {now} <= {before}", "most"),
    )
    rules = [
        {"expression": expression, "message": f"use at {word} {limit} replicas", "field": "spec.replicas"}
        for limit, expression, word in limits
        if limit is not None
    ]
    names = as_list(resources)
    if any(resource.subresource for resource in parse_resources(names)):
        raise OptionError("resources", "name the workloads; their scale is judged too")
    # A request to scale carries no labels, so an exception by labels reads the workload.
    rights = tuple(Right(resource.group, resource.plural, ("get",)) for resource in parse_resources(names))
    if not options.get("object_selector") and "operations" not in options:
        names += [f"{name}/scale" for name in names]
    return cel_built_in(replica_limits, names, rules, options, rights, allow_existing=False)
