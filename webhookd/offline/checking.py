"""`webhookd check` on files: each manifest to a judgement."""

from collections.abc import Collection
from dataclasses import dataclass

from webhookd.admission.review import MalformedReview, Operation, User, metadata_of
from webhookd.errors import LoadError
from webhookd.offline.judge import Judge
from webhookd.offline.manifests import Inputs, Manifest
from webhookd.offline.reports import Report
from webhookd.offline.requests import review_of
from webhookd.offline.offline_cluster import Object, World
from webhookd.policy.policy_set import Catalog

_DEFAULTS_NOTE = "only the common defaults were filled in; in a cluster, policies see all of the API server's"


@dataclass(frozen=True)
class Scenario:
    """How the manifests are taken to be written."""

    user: User
    namespace: str
    excluded: Collection[str]
    operation: Operation | None = None


async def check_files(catalog: Catalog, inputs: Inputs, old: Inputs, scenario: Scenario, report: Report) -> None:
    world = World((each.obj for each in (*old.manifests, *inputs.manifests)), scenario.namespace)
    judge = Judge(catalog, world, scenario.excluded)
    stored = {_identity(world, each.obj): each.obj for each in old.manifests}
    report.skipped += inputs.skipped
    report.errors += [*old.errors, *inputs.errors]
    if not inputs.manifests and not report.errors and not inputs.skipped:
        report.errors.append("the input holds no manifest")
    for manifest in inputs.manifests:
        try:
            obj, old_object = manifest.obj, stored.get(_identity(world, manifest.obj))
            review = review_of(world, obj, old_object, scenario.operation, scenario.user)
            result = await judge.judge(review, plural_is_guessed=world.type_of(obj).guessed)
        except (LoadError, MalformedReview, UnicodeEncodeError) as error:
            report.errors.append(f"{manifest.document.file}:{manifest.line()}: {error}")
        else:
            if obj["kind"] == "AdmissionReview":
                manifest = Manifest(obj["request"].get("object") or obj, manifest.document)
            elif result.matched and _DEFAULTS_NOTE not in report.skipped:
                report.skipped.append(_DEFAULTS_NOTE)
            report.add(result, manifest)


def _identity(world: World, obj: Object) -> tuple[object, ...]:
    kind = world.type_of(obj).kind
    return kind.group, kind.kind, world.namespace_of(obj), metadata_of(obj).get("name")
