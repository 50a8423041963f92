"""Pods that a mutator must treat with care, and what it may do to a Pod that already exists."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from webhookd.admission.request import AdmissionRequest
from webhookd.field_paths import follow
from webhookd.kube.objects import CONTAINER_LISTS, MIRROR_ANNOTATION, Object, annotations_of, mappings_in

LINUX_ONLY = (
    *("seccompProfile", "appArmorProfile", "seLinuxOptions", "seLinuxChangePolicy", "capabilities", "privileged"),
    *("readOnlyRootFilesystem", "allowPrivilegeEscalation", "procMount", "runAsUser", "runAsGroup", "fsGroup"),
    *("fsGroupChangePolicy", "sysctls", "supplementalGroups", "supplementalGroupsPolicy", "hostPID", "hostIPC"),
    *("hostUsers", "shareProcessNamespace"),
)
PLACEHOLDER_IMAGE = "auto"  # Istio's injector replaces it
Edit = Callable[[AdmissionRequest], None]


def is_windows(pod: Object) -> bool:
    return "windows" in (follow(pod, "spec.os.name")[1], follow(pod, "spec.nodeSelector[kubernetes.io/os]")[1])


def goes_to_windows(pod: Object) -> bool:
    """Like `is_windows`, but node affinity counts too."""
    required = follow(pod, "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution")[1]
    only_windows = {"key": "kubernetes.io/os", "operator": "In", "values": ["windows"]}
    terms = [
        only_windows in mappings_in(term, "matchExpressions") for term in mappings_in(required, "nodeSelectorTerms")
    ]
    return is_windows(pod) or bool(terms and all(terms))


def warn_of_mirror(request: AdmissionRequest) -> bool:
    """Return True if it is a mirror Pod, which only reports what a node runs from a file."""
    if is_mirror := MIRROR_ANNOTATION in annotations_of(request.object):
        request.warn("left alone, since it is a mirror Pod; edit the manifest on its node")
    return is_mirror


def pod_defaulter(edit: Edit) -> Edit:
    """For a mutator that adds to a Pod's spec, which cannot change once the Pod exists.

    On an update it puts back only what the stored Pod has, so that `kubectl replace` with the first manifest works.
    """

    @wraps(edit)
    def careful(request: AdmissionRequest) -> None:
        is_new = request.operation == "CREATE"
        if is_new and MIRROR_ANNOTATION not in annotations_of(request.object):
            edit(request)
            return
        trial = AdmissionRequest(request._review.copy(), [])
        with suppress(ValueError):  # a quantity that we cannot read is no reason to refuse a Pod that we leave alone
            edit(trial)
        if is_new and trial.object != request.object:
            warn_of_mirror(request)
        elif not is_new and isinstance(spec := request.object.get("spec"), dict):
            _put_back(spec, trial.object["spec"], (request.old_object or {}).get("spec"))

    return careful


def _put_back(written: dict[str, Any], edited: dict[str, Any], stored: Any) -> None:
    for key, value in edited.items() if isinstance(stored, dict) else ():
        if value == written.get(key) or key not in stored:
            continue
        if key in (*CONTAINER_LISTS, "volumes"):
            own, before = ({item["name"]: item for item in items} for items in (written.get(key) or (), stored[key]))
            for item in value:
                if item["name"] in own:
                    _put_back(own[item["name"]], item, before.get(item["name"]))
            names = [item["name"] for item in value]
            written[key] = [own.get(name) or before[name] for name in names if name in own or name in before]
        elif isinstance(written.get(key), dict):
            _put_back(written[key], value, stored[key])
        else:
            written[key] = stored[key]
