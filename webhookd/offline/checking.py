"""`webhookd check` on files: judging each manifest, and adding the result to the report."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

from webhookd.admission.review import MalformedReview, Operation, User
from webhookd.engine.policy_set import PolicySet
from webhookd.errors import LoadError, suggest
from webhookd.kube.fields import POD_TEMPLATE, FieldProblem, field_problems, object_problems
from webhookd.kube.objects import Object, metadata_of
from webhookd.kube.resources import ANY
from webhookd.kube.workloads import find_workload
from webhookd.offline.default_notes import fields_read, notes_on_defaults
from webhookd.offline.judge import Judge
from webhookd.offline.manifests import Inputs, Manifest
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.offline.reports import Report
from webhookd.offline.requests import review_of
from webhookd.offline.result import Judgement
from webhookd.offline.unknown_kinds import doubt_plural, doubt_scope
from webhookd.policy.registries import ImageVerifier
from webhookd.registration.registering import Placement


@dataclass(frozen=True)
class Scenario:
    """How the manifests are taken to be written."""

    user: User
    namespace: str
    excluded: Collection[str]
    operation: Operation | None = None
    enforce: bool = False  # policies that only warn or audit are taken to enforce
    as_stored: bool = False  # for a cluster: no mutator runs first
    knows_writer: bool = True  # for a cluster: whether `user` was given
    outage: Placement | None = None  # how webhookd is installed, if what an outage would stop is wanted
    images: ImageVerifier = field(default_factory=ImageVerifier)


async def check_files(policy_set: PolicySet, inputs: Inputs, old: Inputs, scenario: Scenario, report: Report) -> None:
    report.skipped += inputs.skipped
    report.errors += [*old.errors, *inputs.errors]
    report.doubt(*inputs.doubts)
    if not inputs.manifests and not report.errors and not inputs.skipped:
        report.errors.append("the input holds no manifest")
    before = [manifest for manifest, _ in _well_shaped(old, report)]
    readable = list(_well_shaped(inputs, report))
    given = (manifest.obj for manifest in (*before, *(manifest for manifest, _ in readable)))
    cluster = OfflineCluster(policy_set, given, scenario.namespace)
    stored = {_identity(cluster, manifest.obj): manifest.obj for manifest in before}
    read = fields_read(policy_set, cluster)
    report.doubt(*_resources_without_crd(policy_set, cluster))
    with Judge(policy_set, cluster, scenario.excluded, enforce=scenario.enforce, images=scenario.images) as judge:
        outage = scenario.outage and judge.outage(scenario.outage)
        for manifest, problems in readable:
            report.doubt(
                *(manifest.describe(found.field, found.message) for found in problems if found.fault == "unknown")
            )
            if wrong := _misshapen_template(manifest, cluster, policy_set):
                report.errors += wrong
                continue
            obj, before_it = manifest.obj, stored.get(_identity(cluster, manifest.obj))
            judge_it = partial(_judge, judge, cluster, obj, before_it, scenario)
            try:
                result = await judge_it()
                doubts = await doubt_plural(result, obj, cluster, policy_set, judge_it)
                await doubt_scope(result, obj, cluster, judge_it)
                if outage and result.allowed:
                    review = review_of(cluster, obj, before_it, scenario.operation, scenario.user)
                    result.needs_replica = await judge.needed_in(outage, review)
            except (LoadError, MalformedReview, UnicodeEncodeError) as error:
                report.errors.append(manifest.describe(None, str(error)))
                continue
            if missing := _still_missing(problems, result):
                report.errors += (manifest.describe(found.field, found.message) for found in missing)
                continue
            report.doubt(*(manifest.describe(None, doubt) for doubt in doubts))
            report.doubt(*_exceptions_that_miss_its_pods(result, policy_set))
            if manifest.obj["kind"] == "AdmissionReview":
                manifest = Manifest(manifest.obj["request"].get("object") or manifest.obj, manifest.document)
            else:
                result.notes += notes_on_defaults(result, obj, read)
            report.add(result, manifest)


def _well_shaped(inputs: Inputs, report: Report) -> Iterator[tuple[Manifest, list[FieldProblem]]]:
    """Yield the manifests that the API server could decode, each with what else is wrong with its fields."""
    for manifest in inputs.manifests:
        problems = object_problems(manifest.obj)
        if wrong := [manifest.describe(found.field, found.message) for found in problems if found.fault == "shape"]:
            report.errors += wrong
        else:
            yield manifest, problems


def _misshapen_template(manifest: Manifest, cluster: OfflineCluster, policy_set: PolicySet) -> list[str]:
    """A custom kind's own fields are unknown to us, but its Pods' are not."""
    workload = find_workload(cluster.type_of(manifest.obj).resource, policy_set.workloads)
    if not workload or workload.is_built_in:
        return []
    problems = field_problems(workload.template(manifest.obj), POD_TEMPLATE, workload.template_path)
    return [manifest.describe(found.field, found.message) for found in problems if found.fault == "shape"]


def _exceptions_that_miss_its_pods(result: Judgement, policy_set: PolicySet) -> Iterator[str]:
    faulted = {found.policy for found in result.findings if found.is_about_template and found.result != "excepted"}
    for exemption in policy_set.exemptions if faulted else ():
        if exemption.policy in faulted and result.name in exemption.names:
            yield (
                f"{exemption.origin}: the exception to {exemption.policy} names {result.name}, but that policy sees "
                f"the names of its Pods; write `workloads: [{result.kind}/{result.name}]`"
            )


def _still_missing(problems: list[FieldProblem], result: Judgement) -> list[FieldProblem]:
    """The API server looks for required fields only after the mutators, and not at all on a DELETE."""
    missing = [problem for problem in problems if problem.fault == "missing"]
    if not missing or result.object is None:
        return []
    return (
        [problem for problem in object_problems(result.object) if problem.fault == "missing"]
        if result.patch
        else missing
    )


async def _judge(
    judge: Judge, cluster: OfflineCluster, obj: Object, old: Object | None, scenario: Scenario
) -> Judgement:
    return await judge.judge(review_of(cluster, obj, old, scenario.operation, scenario.user))


def _resources_without_crd(policy_set: PolicySet, cluster: OfflineCluster) -> Iterator[str]:
    for policy in policy_set.policies:
        for resource in (resource for resource in policy.match.resources if resource.plural != ANY):
            defined = [plural for reading in resource.readings for plural in cluster.plurals_in(reading.group)]
            if defined and resource.plural not in defined and resource.namespaced is None:
                problem = f"{policy.name} is on {resource}, which none of the given CRDs of that group defines"
                yield f"{policy.origin}: {problem}{suggest(resource.plural, defined)}"


def _identity(cluster: OfflineCluster, obj: Object) -> tuple[object, ...]:
    kind = cluster.type_of(obj).kind
    return kind.group, kind.kind, cluster.namespace_of(obj), metadata_of(obj).get("name")
