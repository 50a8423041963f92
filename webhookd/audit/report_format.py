"""Reports as OpenReports and the policy working group define them. Pure."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from webhookd.audit.findings import Filed, Subject
from webhookd.cluster.references import Ref
from webhookd.installation.names import INSTALLATION_LABEL
from webhookd.kube.objects import Object, annotations_of

# The true number of findings by policy and result, as JSON, since the results may be capped.
TOTALS = "webhookd/totals"
MAX_RESULTS = 500
_MAX_BYTES = 512 * 1024
_STORED = ("fail", "warn", "error")
Totals = dict[str, dict[str, int]]


class Format(NamedTuple):
    group: str
    version: str
    kind: str
    where_to_get: str

    def ref(self, name: str, namespace: str) -> Ref:
        return Ref(self.group, self.version, f"{self.kind_in(namespace).lower()}s", name, namespace)

    def kind_in(self, namespace: str) -> str:
        return self.kind if namespace else f"Cluster{self.kind}"


FORMATS = {
    "openreports": Format("openreports.io", "v1alpha1", "Report", "config/install.yaml in openreports/reports-api"),
    "wgpolicy": Format(
        "wgpolicyk8s.io",
        "v1alpha2",
        "PolicyReport",
        "policy-report/crd/v1alpha2 in kubernetes-sigs/wg-policy-prototypes",
    ),
}


def totals_in(report: Object | None) -> Totals:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(annotations_of(report).get(TOTALS, ""), type=Totals)
    return {}


def filed_in(report: Object | None) -> Iterator[Filed]:
    for result in (report or {}).get("results") or ():
        properties = result.get("properties") or {}
        for resource in (result.get("resources") or ())[:1]:
            subject = Subject(*(resource.get(key, "") for key in Subject._fields))
            place = (properties.get("foundIn", ""), properties.get("field", ""))
            yield Filed(
                result["policy"],
                subject,
                *place,
                result.get("result", ""),
                properties.get("mode", ""),
                result.get("message", ""),
            )


def build_report(
    name: str,
    namespace: str,
    filed: Sequence[Filed],
    stored: Object | None,
    now: float,
    *,
    passed: int = 0,
    undecided: int = 0,
    carried: Collection[str] = (),
    not_audited: Mapping[str, str] | None = None,
    labels_of_policies: Mapping[str, Mapping[str, str]] = {},
) -> Object:
    """The `carried` policies were not run this time, and keep their stored results."""
    before: list[Object] = (stored or {}).get("results") or []
    first_seen = {_identity_of(result): result.get("timestamp") for result in before}
    filed = list({found.identity: found for found in reversed(filed)}.values())
    counted = Counter((found.policy, found.result) for found in filed if found.policy not in carried)
    totals = {policy: counts for policy, counts in totals_in(stored).items() if policy in carried}
    for (policy, word), count in counted.items():
        totals.setdefault(policy, {})[word] = count
    kept = [found for found in filed if found.result in _STORED and found.policy not in carried]
    kept += (found for found in filed_in(stored) if found.policy in carried)
    results: list[Object] = [
        {"policy": policy, "result": "skip", "message": f"not audited: {why}", "properties": {"resultID": policy}}
        for policy, why in (not_audited or {}).items()
    ]
    results += (
        _result(found, namespace) | dict(labels_of_policies.get(found.policy, {}))
        for found in _fair_share(sorted(kept))
    )
    size, capped = 0, []
    for result in results[:MAX_RESULTS]:
        timestamp = first_seen.get(_identity_of(result)) or {"seconds": int(now), "nanos": 0}
        if (size := size + len(msgspec.json.encode(result))) <= _MAX_BYTES:
            capped.append(result | {"source": "webhookd", "timestamp": timestamp})
    summary = {result: sum(counts.get(result, 0) for counts in totals.values()) for result in (*_STORED, "skip")}
    labels = {INSTALLATION_LABEL: name, "app.kubernetes.io/managed-by": "webhookd"}
    return {
        "metadata": {"labels": labels, "annotations": {TOTALS: json.dumps(totals, sort_keys=True)}},
        "summary": summary | {"pass": passed, "skip": summary["skip"] + undecided},
        "results": sorted(capped, key=lambda result: (result["policy"], _identity_of(result))),
    }


def says_the_same(report: Object, stored: Object) -> bool:
    """The number of passes does not count, or every new Pod would cause a write."""
    return (report["results"], totals_in(report)) == (stored.get("results"), totals_in(stored))


def _fair_share(filed: Sequence[Filed]) -> list[Filed]:
    """Take one of each policy in turn, so that a noisy policy does not crowd out the others."""
    ranks: Counter[str] = Counter()
    ranked = []
    for found in filed:
        ranks[found.policy] += 1
        ranked.append((ranks[found.policy], found))
    return [found for _, found in sorted(ranked)[:MAX_RESULTS]]


def _result(found: Filed, namespace: str) -> Object:
    properties = {"resultID": found.identity, "mode": found.mode, "foundIn": found.found_in, "field": found.field}
    return {
        "policy": found.policy,
        "result": found.result,
        "resources": [found.subject._asdict() | ({"namespace": namespace} if namespace else {})],
        "properties": {key: value for key, value in properties.items() if value},
    } | ({"message": found.message} if found.message else {})


def _identity_of(result: Object) -> str:
    return str((result.get("properties") or {}).get("resultID"))
