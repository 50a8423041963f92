"""Telling the writer that a finding is about something that the API server adds, and that the manifest lacks."""

import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

from webhookd.engine.policy_set import PolicySet
from webhookd.field_paths import child_path, follow
from webhookd.kube.objects import Object
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.offline.result import Judgement

_Path = tuple[str | int, ...]


def fields_read(policy_set: PolicySet, cluster: OfflineCluster) -> dict[str, set[str]]:
    """Return the names of the fields in each policy's CEL. For Python, that is the CEL of its gate."""
    sources: dict[str, list[str]] = {}
    for policy in policy_set.policies:
        if not isinstance(gate := policy.body.gate, str):
            sources[policy.name] = [*(check.passes for check in gate.checks), *(text for _, text in gate.variables)]
    for native, _ in cluster.native.bound if cluster.native else ():
        programs = [*(validation.program for validation in native.rules.validations), *native.rules.variables.values()]
        sources[native.name] = [program.source for program in programs]
    return {name: set(re.findall(r"\.\??(\w+)", " ".join(texts))) - {"namespace"} for name, texts in sources.items()}


def notes_on_defaults(result: Judgement, manifest: Object, read: Mapping[str, set[str]]) -> list[str]:
    added: list[str] = []
    for finding in (finding for finding in result.findings if finding.result != "excepted"):
        if finding.field:
            is_added = follow(manifest, finding.field)[1] is None and follow(result.received, finding.field)[1]
            added += [finding.field] if is_added else []
        # With no field to go by, a default counts if the policy reads one of that name.
        elif keys := read.get(finding.policy):
            added += (reduce(child_path, path, "") for path in _added(manifest, result.received, keys, ()))
    return [f"{path} is not in the manifest; the API server fills it in" for path in dict.fromkeys(added)]


def _added(written: Any, received: Any, keys: set[str], path: _Path) -> list[_Path]:
    found: list[_Path] = []
    if isinstance(received, list):
        for index, (one, other) in enumerate(zip(written, received, strict=False)):
            found += _added(one, other, keys, (*path, index)) if type(one) is dict else ()
    elif isinstance(received, dict):
        found += ((*path, key) for key in sorted(keys & received.keys()) if written.get(key) is None and received[key])
        for key, one in written.items():
            if type(one) in (dict, list) and type(received.get(key)) is type(one):
                found += _added(one, received[key], keys, (*path, key))
    return found
