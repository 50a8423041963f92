"""`webhookd check` on files: each manifest to a judgement."""

from collections.abc import Collection
from dataclasses import dataclass

import msgspec

from webhookd.admission.review import MalformedReview, Operation, Review, User, decode_review, metadata_of
from webhookd.errors import LoadError
from webhookd.offline.judge import Judge
from webhookd.offline.manifests import Inputs, Manifest
from webhookd.offline.reports import Report
from webhookd.offline.requests import review_of
from webhookd.offline.world import Object, World
from webhookd.policy.catalog import Catalog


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
            if manifest.obj["kind"] == "AdmissionReview":
                result = await judge.judge(decode_review(msgspec.json.encode(manifest.obj)))
                manifest = Manifest(manifest.obj["request"].get("object") or manifest.obj, manifest.document)
            else:
                review = _review(world, manifest.obj, stored.get(_identity(world, manifest.obj)), scenario)
                result = await judge.judge(review, plural_is_guessed=world.type_of(manifest.obj).guessed)
        except (LoadError, MalformedReview, UnicodeEncodeError) as error:
            report.errors.append(f"{manifest.document.file}:{manifest.line()}: {error}")
        else:
            report.add(result, manifest)


def _identity(world: World, obj: Object) -> tuple[object, ...]:
    kind = world.type_of(obj).kind
    return kind.group, kind.kind, world.namespace_of(obj), metadata_of(obj).get("name")


def _review(world: World, obj: Object, old: Object | None, scenario: Scenario) -> Review:
    operation = scenario.operation or ("UPDATE" if old else "CREATE")
    if operation == "UPDATE" and old is None:
        raise LoadError("an UPDATE needs the stored object; give one of the same kind and name with --old")
    if problem := world.misspelling(obj):
        raise LoadError(problem)
    return review_of(world, obj, old, operation, scenario.user)
