"""`webhookd check` on files: each manifest to a judgement."""

from collections.abc import Collection
from dataclasses import dataclass

from webhookd.admission.review import MalformedReview, Operation, User
from webhookd.errors import LoadError
from webhookd.kube.objects import Object, metadata_of
from webhookd.offline.judge import Judge
from webhookd.offline.manifests import Inputs, Manifest
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.offline.reports import Report
from webhookd.offline.requests import review_of
from webhookd.policy.policy_set import PolicySet

_DEFAULTS_NOTE = "only the common defaults were filled in; in a cluster, policies see all of the API server's"


@dataclass(frozen=True)
class Scenario:
    """How the manifests are taken to be written."""

    user: User
    namespace: str
    excluded: Collection[str]
    operation: Operation | None = None


async def check_files(policy_set: PolicySet, inputs: Inputs, old: Inputs, scenario: Scenario, report: Report) -> None:
    cluster = OfflineCluster(
        policy_set, (manifest.obj for manifest in (*old.manifests, *inputs.manifests)), scenario.namespace
    )
    stored = {_identity(cluster, manifest.obj): manifest.obj for manifest in old.manifests}
    report.skipped += inputs.skipped
    report.errors += [*old.errors, *inputs.errors]
    if not inputs.manifests and not report.errors and not inputs.skipped:
        report.errors.append("the input holds no manifest")
    with Judge(policy_set, cluster, scenario.excluded) as judge:
        for manifest in inputs.manifests:
            try:
                obj, old_object = manifest.obj, stored.get(_identity(cluster, manifest.obj))
                review = review_of(cluster, obj, old_object, scenario.operation, scenario.user)
                result = await judge.judge(review, plural_is_guessed=cluster.type_of(obj).guessed)
            except (LoadError, MalformedReview, UnicodeEncodeError) as error:
                report.errors.append(f"{manifest.document.file}:{manifest.line()}: {error}")
            else:
                if obj["kind"] == "AdmissionReview":
                    manifest = Manifest(obj["request"].get("object") or obj, manifest.document)
                elif result.matched and _DEFAULTS_NOTE not in report.skipped:
                    report.skipped.append(_DEFAULTS_NOTE)
                report.add(result, manifest)


def _identity(cluster: OfflineCluster, obj: Object) -> tuple[object, ...]:
    kind = cluster.type_of(obj).kind
    return kind.group, kind.kind, cluster.namespace_of(obj), metadata_of(obj).get("name")
