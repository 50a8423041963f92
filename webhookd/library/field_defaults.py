"""A built-in that sets absent fields."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import product
from operator import getitem
from typing import Any, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.cel.writing import all_hold, json_literal, lookup
from webhookd.errors import OptionError
from webhookd.field_paths import child_path, follow
from webhookd.kube.builtin_resources import BY_PLURAL
from webhookd.kube.fields import CONTAINER, type_of_kind
from webhookd.kube.objects import APPARMOR_ANNOTATION, Object, annotations_of, labels_of
from webhookd.kube.workloads import PREVIEWED
from webhookd.library.building import SIZED_CONTAINERS, as_list, built_in, checked_fields, containers_of, mutator
from webhookd.library.gate_parts import each_container
from webhookd.library.native_parts import CONTAINERS, IS_NO_MIRROR, IS_NOT_FOR_WINDOWS, IS_SMALL
from webhookd.library.unusual_pods import LINUX_ONLY, goes_to_windows, pod_defaulter
from webhookd.policy.definition import Policy, parse_resources
from webhookd.policy.gate_checks import Check, GateChecks
from webhookd.policy.native_form import EACH, Edit, NativeForm
from webhookd.policy.options import MutateOptions
from webhookd.policy.parts import Body
from webhookd.registration.safe_terms import Unprovable

# Each holds one of several alternatives, so filling in part of one would mix them.
TAKEN_WHOLE = (
    *("seccompProfile", "appArmorProfile", "livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop"),
    *("strategy", "updateStrategy"),
)
_ONLY_WHILE_RUNNING = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle")
_UNSAFE = {
    "it could put a request above its limit; use default-resources": ("resources",),
    "the API server has acted on it before any webhook; use a Python mutator": (
        *("priority", "priorityClassName", "preemptionPolicy", "runtimeClassName", "overhead", "tolerations"),
        *("serviceAccountName", "automountServiceAccountToken"),
    ),
    "it must fit the rest of each Pod; use inject-container, or a Python mutator": (
        *("volumes", "volumeMounts", "volumeDevices", "ports", "resizePolicy", "schedulingGates", "os", "nodeName"),
        *("hostNetwork", "containers", "initContainers", "restartPolicy"),
    ),
}
_SECCOMP_ANNOTATIONS = ("seccomp.security.alpha.kubernetes.io/pod", "container.seccomp.security.alpha.kubernetes.io/")
_HOST_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC")
_FILLED_BY_API_SERVER = ("imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy")
# `_unfit_for_pod` and `_unfit_for_container` in CEL, by a field's name and the repr of its default.
_UNFIT_FOR_POD = {
    ("runAsNonRoot", "True"): (
        f"({CONTAINERS} + [object.spec]).exists(c, c.?securityContext.?runAsUser.orValue(1) == 0)"
    ),
    ("hostUsers", "False"): " || ".join(
        [*(f"has(object.spec.{key})" for key in _HOST_NAMESPACES), f"{CONTAINERS}.exists(c, has(c.volumeDevices))"]
    ),
    ("shareProcessNamespace", "True"): "has(object.spec.hostPID)",
}
_UNFIT_FOR_CONTAINER = {
    ("runAsNonRoot", "True"): (
        "item.?securityContext.?runAsUser.or(object.spec.?securityContext.?runAsUser).orValue(1) == 0"
    ),
    ("allowPrivilegeEscalation", "False"): "item.?securityContext.?privileged.orValue(false) || "
    "['SYS_ADMIN', 'CAP_SYS_ADMIN'].exists(name, name in item.?securityContext.?capabilities.?add.orValue([]))",
}
_HAS_NO_PROFILE_ANNOTATION = (
    "[object.metadata.?annotations.orValue({})].all(keys, size(keys) <= 200 && "
    "keys.all(key, !key.contains('seccomp.security') && !key.contains('apparmor.security')))"
)


@built_in
def default_fields(
    *,
    fields: Mapping[str, Any] | None = None,
    containers: Mapping[str, Any] | None = None,
    resources: Sequence[str] = ("pods",),
    **options: Unpack[MutateOptions],
) -> Policy:
    """Set fields that are absent.

    `fields`: a part of the object. `containers`: a part of each container and init container of a Pod. Mappings are
    merged. A list, a probe or a profile is set only if there is none. Takes `resources`, Pods by default. A field that
    the API server fills in itself, such as `imagePullPolicy`, is never absent, and one whose `0` or `false` it drops,
    such as `minReadySeconds`, counts as absent when it has that value. Fields that must fit the rest of a Pod, such as
    `volumes` or `priorityClassName`, are refused. On other kinds, take care not to default one of two that exclude each
    other.

    A container gets no default for a setting made at Pod level, and a plain init container no probe. A mirror Pod is
    left alone. A default is left out, with a warning, if it is for Linux and the Pod is for Windows, or if it
    contradicts the Pod: `runAsNonRoot` with the user 0, or `allowPrivilegeEscalation: false` when privileged.

        with:
          fields: {spec: {imagePullSecrets: [{name: registry}]}}
          containers: {securityContext: {allowPrivilegeEscalation: false}}
    """
    parsed = parse_resources(as_list(resources))
    own_fields = checked_fields("fields", fields or {}, "any")
    for resource in parsed:
        if kind := BY_PLURAL.get((resource.group, resource.rule_name)):
            type_name = type_of_kind(resource.api_version, kind.kind)
            checked_fields("fields", own_fields, type_name or "any", prefix=f"for {resource}: ")
    container_fields = checked_fields("containers", containers or {}, CONTAINER)
    are_pods = all(resource.is_pods for resource in parsed)
    if not (own_fields or container_fields):
        raise OptionError("fields", "give fields or containers to fill in")
    if not are_pods and (container_fields or any(resource.is_pods for resource in parsed)):
        raise OptionError("resources", "Pods need a policy of their own, and only they have `containers`")
    _refuse_unsafe("containers", container_fields)
    _refuse_unsafe("fields", own_fields.get("spec", {}) if are_pods else {})
    if any(follow(own_fields, f"{workload.template_path}.spec")[1] for workload in PREVIEWED):
        raise OptionError("fields", "a template's spec needs the care that Pods get; set these fields on pods instead")

    def fill_pod(request: AdmissionRequest) -> None:
        """Absent fields are set."""
        pod, left_out = request.object, list[str]()
        _fill(pod, _without(own_fields, _unfit_for_pod(pod), pod, left_out))
        unfit_anywhere = _unfit_anywhere(pod)
        for path, container in containers_of(pod, SIZED_CONTAINERS):
            defaults = _without(container_fields, _not_for(container, path, pod), container, [])
            unfit = unfit_anywhere | _unfit_for_container(container, pod)
            _fill(container, _without(defaults, unfit, container, left_out))
        if left_out:
            request.warn(f"left out, since the Pod would not run with it: {', '.join(dict.fromkeys(left_out))}")

    def fill_other(request: AdmissionRequest) -> None:
        """Absent fields are set."""
        is_update = request.operation == "UPDATE"
        _fill(request.object, _shared_with(own_fields, request.old_object) if is_update else own_fields)

    body = Body(
        _gate(own_fields, container_fields, are_pods=are_pods),
        native=partial(_native_form, own_fields, container_fields, are_pods=are_pods),
        writes_labels=tuple(labels_of(own_fields)),
        edits_containers=are_pods,
    )
    define = mutator(resources, options, body, name="default-fields", operations=["CREATE", "UPDATE"])
    return define(pod_defaulter(fill_pod) if are_pods else fill_other)


def _refuse_unsafe(parameter: str, defaults: Object) -> None:
    for reason, keys in _UNSAFE.items():
        for key in (key for key in keys if key in defaults):
            raise OptionError(parameter, f"{key} cannot be a default, since {reason}")


def _gate(own_fields: Object, container_fields: Object, *, are_pods: bool) -> GateChecks:
    def has(root: str, path: tuple[str, ...]) -> str:
        return f"{lookup(root, path)}.orValue(null) != null"

    def is_left_alone(path: tuple[str, ...], field: str) -> str:
        alternatives = [has("c", path)]
        alternatives += [has("object.spec", path[:2])] if path[0] == "securityContext" and path[1:] else []
        is_skipped = field == "initContainers" and path[0] in _ONLY_WHILE_RUNNING
        return " || ".join([*alternatives, *(["c.?restartPolicy.orValue('') != 'Always'"] if is_skipped else [])])

    conditions = [has("object", path) for path in _leaves(own_fields)]
    conditions += (
        each_container(all_hold(is_left_alone(path, field) for path in _leaves(container_fields)), [field])
        for field in (SIZED_CONTAINERS if container_fields else ())
    )
    reads = (("spec",),) if are_pods else tuple((key,) for key in own_fields)
    return GateChecks((Check(all_hold(conditions), reads),), "true" if are_pods else None, trusts_types=are_pods)


def _native_form(own_fields: Object, container_fields: Object, *, are_pods: bool) -> NativeForm:
    def value_at(defaults: Object, path: tuple[str, ...]) -> Any:
        return reduce(getitem, path, defaults)

    def is_absent(root: str, path: tuple[str, ...]) -> str:
        return f"{lookup(root, path)}.orValue(null) == null"

    edits = [
        Edit("set", path, json_literal(value_at(own_fields, path)), is_absent("object", path))
        for path in _leaves(own_fields)
    ]
    if not are_pods:
        return NativeForm((), tuple(edits))
    for_whole_pod = follow(own_fields, "spec.securityContext")[1] or {}
    keys = {key for fields in (own_fields, container_fields) for path in _leaves(fields) for key in path}
    if "windowsOptions" in keys or for_whole_pod.get("runAsUser") == 0:
        raise Unprovable("its defaults are for Windows, or for the user 0")
    plain = [IS_SMALL, IS_NO_MIRROR, IS_NOT_FOR_WINDOWS]
    if keys & {"seccompProfile", "appArmorProfile"}:
        plain.append(_HAS_NO_PROFILE_ANNOTATION)
    for path in _leaves(own_fields):
        if unfit := _UNFIT_FOR_POD.get((path[-1], repr(value_at(own_fields, path)))):
            plain.append(f"!({is_absent('object', path)} && ({unfit}))")
    for path, listed in product(_leaves(container_fields), SIZED_CONTAINERS):
        conditions = [is_absent("item", path)]
        if path[0] == "securityContext" and path[1:]:
            conditions.append("false" if path[1] in for_whole_pod else is_absent("object.spec", path[:2]))
        if listed == "initContainers" and path[0] in _ONLY_WHILE_RUNNING:
            conditions.append("item.?restartPolicy.orValue('') == 'Always'")
        value, when = value_at(container_fields, path), " && ".join(conditions)
        edits += (
            [] if "false" in conditions else [Edit("set", ("spec", listed, EACH, *path), json_literal(value), when)]
        )
        if unfit := _UNFIT_FOR_CONTAINER.get((path[-1], repr(value))):
            # The user that this policy gives the Pod is not 0, so the Pod's own tells whether it is root.
            plain.append(f"{CONTAINERS}.all(item, !({when} && ({unfit})))")
    defaulted = {key: container_fields[key] for key in _FILLED_BY_API_SERVER if key in container_fields}
    return NativeForm(tuple(plain), tuple(edits), (lambda container: defaulted | container) if defaulted else None)


def _leaves(defaults: Object) -> Iterator[tuple[str, ...]]:
    for key, value in defaults.items():
        is_merged = isinstance(value, dict) and value and key not in TAKEN_WHOLE
        yield from ((key, *path) for path in _leaves(value)) if is_merged else [(key,)]


def _fill(target: Object, defaults: Object) -> None:
    for key, value in defaults.items():
        if target.get(key) is None:
            target[key] = copy.deepcopy(value)
        elif isinstance(value, dict) and isinstance(target[key], dict) and key not in TAKEN_WHOLE:
            _fill(target[key], value)


def _shared_with(defaults: Object, stored: Any) -> Object:
    """An update gets only the fields that the stored object has, since another may be immutable."""
    return {
        key: _shared_with(value, stored[key]) if isinstance(value, dict) and key not in TAKEN_WHOLE else value
        for key, value in defaults.items()
        if isinstance(stored, dict) and stored.get(key) is not None
    }


def _without(
    defaults: Object, unfit: set[tuple[str, Any]], target: Object, left_out: list[str], path: str = ""
) -> Object:
    """`unfit` has keys, each with the value that does not fit or with None for any."""
    kept = {}
    for key, value in defaults.items():
        if (key, None) in unfit or (isinstance(value, bool | int) and (key, value) in unfit):
            left_out += [key] if follow(target, child_path(path, key))[1] is None else []
        elif not (isinstance(value, dict) and value and key in ("spec", "securityContext", "nodeSelector")):
            kept[key] = value
        elif inner := _without(value, unfit, target, left_out, child_path(path, key)):
            kept[key] = inner
    return kept


def _not_for(container: Object, path: str, pod: Object) -> set[tuple[str, Any]]:
    keys = [key for key, value in (follow(pod, "spec.securityContext")[1] or {}).items() if value is not None]
    keys += _ONLY_WHILE_RUNNING if "initContainers" in path and container.get("restartPolicy") != "Always" else ()
    keys += ["appArmorProfile"] if f"{APPARMOR_ANNOTATION}{container.get('name')}" in annotations_of(pod) else []
    return {(key, None) for key in keys}


def _unfit_for_pod(pod: Object) -> set[tuple[str, Any]]:
    spec = pod.get("spec") or {}
    unfit = _unfit_anywhere(pod) | _unfit_for_root([spec, *(container for _, container in containers_of(pod))])
    has_devices = any(container.get("volumeDevices") for _, container in containers_of(pod))
    unfit |= {("hostUsers", False)} if any(map(spec.get, _HOST_NAMESPACES)) or has_devices else set()
    unfit |= {("kubernetes.io/os", None)} if goes_to_windows(pod) else set()
    unfit |= {("shareProcessNamespace", True)} if spec.get("hostPID") else set()
    has_annotation = any(key.startswith(APPARMOR_ANNOTATION) for key in annotations_of(pod))
    return unfit | ({("appArmorProfile", None)} if has_annotation else set())


def _unfit_for_container(container: Object, pod: Object) -> set[tuple[str, Any]]:
    context = container.get("securityContext") or {}
    added = {*(follow(context, "capabilities.add")[1] or ())}
    can_escalate = context.get("privileged") or added & {"SYS_ADMIN", "CAP_SYS_ADMIN"}
    unfit = _unfit_for_root([container if "runAsUser" in context else pod["spec"]])
    return unfit | ({("allowPrivilegeEscalation", False)} if can_escalate else set())


def _unfit_anywhere(pod: Object) -> set[tuple[str, Any]]:
    unfit: set[tuple[str, Any]] = {(key, None) for key in (LINUX_ONLY if goes_to_windows(pod) else ("windowsOptions",))}
    if any(key.startswith(_SECCOMP_ANNOTATIONS) for key in annotations_of(pod)):
        unfit.add(("seccompProfile", None))
    return unfit


def _unfit_for_root(holders: list[Object]) -> set[tuple[str, Any]]:
    is_root = any(follow(holder, "securityContext.runAsUser")[1] == 0 for holder in holders)
    return {("runAsNonRoot", True)} if is_root else set()
