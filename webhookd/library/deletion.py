"""The built-in `protect-deletion`, which refuses to delete labelled objects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.cel.writing import literal
from webhookd.field_paths import child_path, follow
from webhookd.kube.builtin_resources import BY_PLURAL
from webhookd.kube.objects import GroupVersionResource, Object, labels_of, metadata_of
from webhookd.kube.resources import ANY, Resource, parse_resource
from webhookd.kube.selectors import Requirement, Selector, check_label_key, parse_selector
from webhookd.library.building import as_list, built_in, checking, validator
from webhookd.policy.context import Search, current_context
from webhookd.policy.definition import Policy, parse_resources
from webhookd.policy.gate_checks import Check, GateChecks
from webhookd.policy.options import ValidateOptions
from webhookd.policy.parts import Body, Match, Needs, Right, Rule

_NAMESPACES, _CRDS = parse_resource("namespaces"), parse_resource("customresourcedefinitions")
# Kubernetes copies a Service's labels to these, and a template's labels to the others.
_OF_A_SERVICE = (("", "endpoints"), ("discovery.k8s.io", "endpointslices"))
_OF_A_TEMPLATE = (("", "pods"), ("apps", "replicasets"), ("apps", "controllerrevisions"), ("batch", "jobs"))
_CONTROLLERS = ("system:serviceaccount:kube-system:", "system:kube-controller-manager")
# These remove a Pod whose node is gone, or which must make room. Refusing would only keep a dead Pod's record.
_POD_KEEPERS = (
    *("system:node:", "system:kube-scheduler"),
    *(f"system:serviceaccount:kube-system:{name}" for name in ("node-controller", "pod-garbage-collector")),
)
# What is looked for in a namespace under a wildcard, unless more is granted. Listing Secrets would be too much to ask.
_WORKLOADS = ("deployments", "statefulsets", "daemonsets", "cronjobs")
_USUALLY_HELD = parse_resources(["configmaps", "persistentvolumeclaims", "pods", "services", *_WORKLOADS, "ingresses"])
_SHOWN = 5


@built_in
def protect_deletion(
    *,
    label: str = "webhookd/protected",
    users: Sequence[str] = (),
    groups: Sequence[str] = (),
    resources: Sequence[str] = ("*", "namespaces", "customresourcedefinitions"),
    **options: Unpack[ValidateOptions],
) -> Policy:
    """Objects with a label cannot be deleted.

    `label`: its key; any value but `false` protects. `users`, `groups`: who may delete such an object.
    If either is given, only they may remove the label, through `status` too; if not, anyone who can edit the object
    may, and then delete it. Takes `resources`; by default every namespaced resource, Namespaces and CRDs.

    | Deleting | |
    |---|---|
    | A namespace or a CRD that holds a protected object | Refused, for a namespace even to `users` and `groups`, if webhookd may `list` that object's resource. For a policy in its value `policies`, the chart grants that for ConfigMaps, PersistentVolumeClaims, Pods, Services, Deployments, StatefulSets, DaemonSets, CronJobs and Ingresses. Add others with `rbac.read`, or label the namespace or the CRD itself. |
    | The same, without that grant | Allowed, with a warning. A CRD's objects are lost. A namespace stays Terminating, with its protected objects, until you remove their label. |
    | An object that got the label from a Service or a template | Kubernetes' controllers may delete these: Endpoints, EndpointSlices, and Pods, ReplicaSets, ControllerRevisions and Jobs that have an owner. List other controllers under `users`. |
    | A Pod, by eviction or with its node | Goes ahead. A PodDisruptionBudget stops evictions. |
    | The owner of another protected object | The object stays. A foreground deletion waits until you remove the label, so label the owner too. |

        with: {label: example.com/protected, groups: [platform-admins]}
    """  # noqa: E501
    with checking("label"):
        check_label_key(label)
    allowed_users, allowed_groups = set(as_list(users)), set(as_list(groups))
    who = " or ".join([*sorted(allowed_users), *(f"a member of {group}" for group in sorted(allowed_groups))])
    field, guarded = child_path("metadata.labels", label), parse_resources(as_list(resources))
    with checking("object_selector"):
        labelled = (Requirement(label, "Exists"), Requirement(label, "NotIn", ("false",)))
        selector = Selector((*labelled, *parse_selector(options.get("object_selector")).requirements))

    def is_protected(obj: object) -> bool:
        return labels_of(obj).get(label, "false") != "false"

    async def contents_of(request: AdmissionRequest) -> Search:
        context = current_context.get()
        inside, namespace = _resources_inside(request, guarded)
        if not (inside and context):
            return Search([], [])
        return await context.cluster.search(inside, namespace, selector, context.deadline.start_by())

    holders = [(_NAMESPACES, any(resource.namespaced is not False for resource in guarded))]
    holders += [(_CRDS, any(resource.plural == ANY or resource.namespaced is None for resource in guarded))]
    searched = (_USUALLY_HELD if own.plural == ANY else [own] for own in guarded if own.namespaced is not False)
    rights = tuple(
        Right(one.group, one.plural, ("list",)) for found in searched for one in found if not one.subresource
    )
    also = Match(
        rules=tuple(_status_rules(guarded)) if who else (),
        unselected_rules=tuple((holder, ("DELETE",)) for holder, can_hold in holders if can_hold),
    )

    @validator(
        resources,
        options,
        Body(_gate(label, sorted(allowed_users), sorted(allowed_groups))),
        Needs(rights=rights),
        also,
        operations=["UPDATE", "DELETE"] if who else ["DELETE"],
        object_selector={"matchExpressions": [{"key": label, "operator": "Exists"}]},
        allow_existing=False,
    )
    async def protect_deletion(request: AdmissionRequest) -> Violation | None:
        """Labelled objects cannot be deleted."""
        resource, old = request._review.attributes.resource, request.old_object
        may_delete = request.user.username in allowed_users or allowed_groups.intersection(request.user.groups)
        # Whoever asks, a namespace is emptied by a controller, which a protected object would hold up for ever.
        if may_delete and not _NAMESPACES.is_named(resource.group, resource.resource):
            return None
        # Its deletion has begun, by an eviction or by someone who may. Refusing now would leave it stuck.
        if metadata_of(old).get("deletionTimestamp") or _is_housekeeping(request.user.username, resource, old):
            return None
        advice = f"ask {who} to delete it or to remove the label" if who else "remove the label first"
        # A Namespace or a CRD is sent to us whatever its labels, and may be guarded only for what it holds.
        is_named = any(own.is_named(resource.group, resource.resource) for own in guarded)
        is_guarded = request._review.is_namespaced or (is_named and selector.matches(labels_of(old)))
        if is_protected(old) and not is_protected(request.object) and is_guarded and not may_delete:
            return (
                Violation(f"it is protected by the label {label}; {advice}", field)
                if who or not request.object
                else None
            )
        search = await contents_of(request)
        held = sorted(_title(obj) for its_resource, obj in search.found if _would_be_lost(its_resource, obj))
        if held:
            return Violation(
                f"it holds {_some_of(held)}, protected by the label {label}; {who or 'someone'} must remove that first"
            )
        if search.unread:
            request.warn(f"could not look for protected objects among {_some_of(sorted(search.unread))}")
        return None

    return protect_deletion


def _gate(label: str, users: list[str], groups: list[str]) -> GateChecks:
    def is_protected(root: str) -> str:
        return f"{root}.?metadata.?labels[?{literal(label)}].orValue('false') != 'false'"

    def is_one_of(names: Sequence[tuple[str, str]]) -> str:
        return (
            f"request.resource.group + '/' + request.resource.resource in {literal(['/'.join(name) for name in names])}"
        )

    def is_by(prefixes: Sequence[str]) -> str:
        return f"({' || '.join(f'request.userInfo.username.startsWith({literal(prefix)})' for prefix in prefixes)})"

    holders = [(holder.group, holder.plural) for holder in (_NAMESPACES, _CRDS)]
    has_copied_label = (
        f"{is_one_of(_OF_A_SERVICE)} || {is_one_of(_OF_A_TEMPLATE)} && size(oldObject.metadata.ownerReferences) > 0"
    )
    deletes_namespace = "request.operation == 'DELETE' && request.resource.resource == 'namespaces'"
    by_whom = {
        f"request.userInfo.username in {literal(users)}": users,
        f"request.userInfo.groups.exists(group, group in {literal(groups)})": groups,
    }
    alternatives = [
        *(f"{condition} && !({deletes_namespace})" for condition, given in by_whom.items() if given),
        "has(oldObject.metadata.deletionTimestamp)",
        f"{is_by(_CONTROLLERS)} && ({has_copied_label})",
        f"{is_by(_POD_KEEPERS)} && {is_one_of([('', 'pods')])}",
        is_protected("object"),
        f"!({is_protected('oldObject')}) && !(request.operation == 'DELETE' && {is_one_of(holders)})",
    ]
    return GateChecks((Check(" || ".join(alternatives)),))


def _status_rules(guarded: Sequence[Resource]) -> Iterator[Rule]:
    """On a built-in kind, a write to `status` can change the labels too."""
    for resource in guarded:
        known = BY_PLURAL.get((resource.group, resource.rule_name))
        subresources = ["status"] if resource.plural == ANY else known.subresources if known else []
        yield from (
            (replace(resource, subresource=name), ("UPDATE",))
            for name in subresources
            if name in ("status", "finalize")
        )


def _resources_inside(request: AdmissionRequest, guarded: Sequence[Resource]) -> tuple[list[Resource], str]:
    """Return the guarded resources whose objects would go with this one, and their namespace."""
    resource = request._review.attributes.resource
    if request.operation == "DELETE" and _NAMESPACES.is_named(resource.group, resource.resource):
        return [own for own in guarded if own.namespaced is not False], request.name
    if request.operation != "DELETE" or not _CRDS.is_named(resource.group, resource.resource):
        return [], ""
    plural, _, group = request.name.partition(".")
    namespaced = follow(request.old_object, "spec.scope")[1] != "Cluster"
    served = GroupVersionResource(group, ANY, plural)
    is_guarded = any(
        replace(reading, version=ANY).matches(served, "", namespaced=namespaced)
        for own in guarded
        for reading in own.readings
    )
    return [Resource(group, ANY, plural)] if is_guarded else [], ""


def _has_copied_label(resource: GroupVersionResource, obj: Object) -> bool:
    name = (resource.group, resource.resource)
    return name in _OF_A_SERVICE or (name in _OF_A_TEMPLATE and bool(metadata_of(obj).get("ownerReferences")))


def _is_housekeeping(username: str, resource: GroupVersionResource, obj: Object) -> bool:
    if (resource.group, resource.resource) == ("", "pods") and username.startswith(_POD_KEEPERS):
        return True
    return username.startswith(_CONTROLLERS) and _has_copied_label(resource, obj)


def _would_be_lost(resource: GroupVersionResource, obj: Object) -> bool:
    return not (_has_copied_label(resource, obj) or metadata_of(obj).get("deletionTimestamp"))


def _title(obj: Object) -> str:
    return f"{obj['kind']} " + "/".join(filter(None, map(obj["metadata"].get, ("namespace", "name"))))


def _some_of(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")
