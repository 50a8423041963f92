"""Loading policy sets outside a replica, for `check`, `admit` and `policies`: from files, or from the stored copy."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from webhookd.engine.policy_set import PolicySet
from webhookd.errors import LoadError
from webhookd.field_paths import follow
from webhookd.installation.names import DEFAULT_EXCLUDED_NAMESPACES
from webhookd.installation.policy_sets import API_VERSION, TENANT_KIND, SetRules, StoredSet, StoredSets
from webhookd.kube.objects import metadata_of
from webhookd.loading.applying import read_applying
from webhookd.loading.assembly import PendingUse, SetInFile, with_gates_from_python
from webhookd.loading.remarks import remarks_on
from webhookd.loading.set_assembly import with_sets
from webhookd.loading.set_reading import ReadSet, read_set, read_stored
from webhookd.policy.definition import Policy


def _use_loaded(files: PolicySet, use: PendingUse, _: object) -> Policy:
    """Raises LoadError."""
    return with_gates_from_python((use.configure(files.in_python),))[0]


def with_sets_in_files(files: PolicySet, found: Sequence[SetInFile]) -> PolicySet:
    """Raises LoadError at the first fault, as for any other source."""
    sets: dict[str, ReadSet] = {}
    shown: dict[str, Policy] = {}
    unseen: set[str] = set()
    for one in found:
        given, applying = _identity(one), follow(one.obj, "status.applying")[1]
        rules = SetRules(excluded_namespaces=DEFAULT_EXCLUDED_NAMESPACES)
        if isinstance(applying, dict):
            shown |= {policy.name: policy for policy in read_applying(one.document, applying, one.text)}
            unseen.update(map(str, applying.get("notShown") or ()))
            rules = rules._replace(tenant_resources=tuple(map(str, applying.get("resources") or ())))
        if given.key in sets:
            raise LoadError(f"{one.origin}: there are two {given.kind}s named {given.key}; keep one")
        sets[given.key] = read_set(given, one.document, one.text, rules, partial(_use_loaded, files))
    read = [policy for one in sets.values() for policy in one.policies]
    known = {policy.name for policy in (*files.policies, *read)}
    added = [policy for name, policy in shown.items() if name not in known]
    for its in sets.values():
        its.exemptions = [exemption for exemption in its.exemptions if exemption.policy not in unseen - known]
    remarks = [remark for policy in read for remark in remarks_on(policy)]
    missing = [f"not tried, since a PolicySet's status cannot show it: {name}" for name in sorted(unseen - known)]
    files = replace(
        files,
        policies=(*files.policies, *added),
        exemptions=(*files.exemptions, *(one for policy in added for one in policy.match.exemptions)),
        warnings=(*files.warnings, *(remark.text for remark in remarks if not remark.is_mistake)),
        mistakes=(*files.mistakes, *(remark.text for remark in remarks if remark.is_mistake), *missing),
    )
    policy_set, faults = with_sets(files, sets.values())
    for first, *_ in faults.values():
        raise LoadError(first)
    return policy_set


def with_stored_sets(files: PolicySet, stored: StoredSets, rules: SetRules) -> PolicySet:
    """What cannot be loaded here is a mistake, and the rest is still tried."""
    use_python = partial(_use_loaded, files)
    policy_set, faults = with_sets(files, (read_stored(one, rules, use_python) for one in stored.sets.values()), stored)
    left_out = (f"not tried, in the set {key}: {fault}" for key, listed in faults.items() for fault in listed)
    return replace(policy_set, mistakes=(*policy_set.mistakes, *left_out))


def _identity(found: SetInFile) -> StoredSet:
    obj, metadata = found.obj, metadata_of(found.obj)
    namespace: Any = metadata.get("namespace") if obj["kind"] == TENANT_KIND else ""
    if obj["apiVersion"] != API_VERSION:
        raise LoadError(f"{found.origin}: write apiVersion: {API_VERSION}")
    if obj["kind"] == TENANT_KIND and not (namespace and isinstance(namespace, str)):
        raise LoadError(f"{found.origin}: a PolicySet covers its own namespace; add metadata.namespace")
    for key in sorted(obj.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}):
        raise found.document.error(obj, key, f"unknown key {key!r}; policies and exceptions go under `spec`")
    return StoredSet(str(metadata.get("name") or ""), namespace, obj.get("spec"))
