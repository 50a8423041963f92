"""Judging one object, and a workload's Pods, with no API server. What cannot be known leaves the verdict open."""

from collections.abc import Callable, Collection
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, Self

import msgspec

from webhookd.admission.patch import diff
from webhookd.admission.review import Rehearsal, Review
from webhookd.admission.violation import Violation
from webhookd.engine.api_server import as_validated
from webhookd.engine.engine import Engine
from webhookd.engine.exceptions import excuse_unknown_writer, is_covered
from webhookd.engine.executor import Live
from webhookd.engine.policy_set import PolicySet
from webhookd.engine.snapshot import Current
from webhookd.engine.workload_pods import locator, pod_review, workload_of
from webhookd.field_paths import follow
from webhookd.installation.names import owner_of
from webhookd.kube.admission_plugins import without_stand_ins
from webhookd.kube.builtin_resources import BY_KIND, SUBRESOURCES_OF_ANOTHER_KIND
from webhookd.kube.decoding import Undecodable, decode_object, known_kind, table
from webhookd.kube.resources import ANY
from webhookd.kube.workloads import PODS, template_paths
from webhookd.offline.api_server_pass import ApiServerPass, Run
from webhookd.offline.converting import Versions
from webhookd.offline.findings import enforcing, findings_of
from webhookd.offline.manifests import object_problem
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.offline.result import Edit, Finding, Judgement, PolicyViolation
from webhookd.policy.cache import offering_to_threads
from webhookd.policy.exemption import Subjects
from webhookd.policy.registries import ImageVerifier
from webhookd.registration.entries import Entry
from webhookd.registration.registering import Placement
from webhookd.worker.runner import Runner

if TYPE_CHECKING:
    from webhookd.offline.outage import Outage

# Takes a workload's Pod, and returns a function that moves a violation from it to the template.
_LocatorFor = Callable[[Any], Callable[[Violation], Violation]]


class Judge:
    def __init__(
        self,
        policy_set: PolicySet,
        cluster: OfflineCluster,
        excluded: Collection[str],
        *,
        assume_conditions: bool = False,
        enforce: bool = False,
        as_stored: bool = False,
        knows_writer: bool = True,
        live: Live | None = None,
        images: ImageVerifier | None = None,
    ) -> None:
        """`as_stored` runs mutators only on a workload's future Pods. `live` uses a replica's caches and worker."""
        self._as_stored, self._knows_writer = as_stored, knows_writer
        self._modes = {policy.name: policy.options.mode for policy in policy_set.policies}
        self._policy_set = policy_set = enforcing(policy_set) if enforce else policy_set
        self._runner = Runner()
        self._engine = Engine(Current(policy_set), live.python if live else self._runner)
        self._engine.cluster, self._engine.images = cluster, live.images if live else images or ImageVerifier()
        self._engine.judges_stored = cluster.is_in_cluster
        self._versions = Versions(() if live else policy_set.conversions, cluster, self._runner)
        self._native = None
        if cluster.native:
            from webhookd.offline.native_verdicts import NativeJudge  # brings in CEL

            self._native = NativeJudge(cluster.native, cluster, enforce=enforce)
        self._cluster = cluster
        self._excluded = excluded
        caches = None if live else cluster.store_for
        self._pass = ApiServerPass(
            self._engine,
            self._versions,
            self._runner,
            caches,
            assume_conditions=assume_conditions,
            validates_anyway=as_stored,
        )
        self._resources = {resource for policy in policy_set.policies for resource in policy.match.resources}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.threads.close()

    def outage(self, placement: Placement) -> "Outage":
        from webhookd.offline.outage import Outage  # brings in CEL

        return Outage(self._policy_set, placement, self._cluster, self._pass.selects)

    async def needed_in(self, outage: "Outage", review: Review) -> list[str]:
        """Return the policies for want of which the write, or the creation of its Pods, would fail."""
        if review.attributes.namespace in self._excluded:
            return []
        needed, stored = await outage.send(review)
        if review.attributes.operation != "DELETE" and (pod := self._pod_of(stored.object, review)):
            needed += (await outage.send(pod))[0]
        return list(dict.fromkeys(needed))

    def _pod_of(self, obj: Any, review: Review) -> Review | None:
        workload = workload_of(review, self._policy_set)
        if not (workload and (template := workload.template(obj))):
            return None
        surroundings = self._cluster.surroundings_of(review.attributes.namespace)
        return pod_review(obj, template, review, self._policy_set, surroundings)

    async def add_missed(self, stored: Review, result: Judgement) -> None:
        """Add the mutations that a stored object lacks. They refuse nothing."""
        if stored.attributes.namespace in self._excluded:
            return
        with offering_to_threads(self._cluster.store_for):
            for outcome in await self._pass.missed(stored):
                message = "this mutator would still change it, so it got in without that"
                result.findings += (
                    Finding(outcome.name, message, one.field, "enforce", "missed") for one in outcome.answer.violations
                )
                result.matched = True

    def skip(self, policies: Collection[str]) -> None:
        self._engine.paused = frozenset(policies)

    async def judge(self, review: Review, *, with_pods: bool = True) -> Judgement:
        request = review.attributes
        namespace = request.namespace if review.is_namespaced else ""
        result = Judgement(request.kind.kind, namespace, review.name or review.metadata.get("generateName", ""))
        result.received = result.object = review.object
        if request.namespace in self._excluded:
            if self._native:
                await self._native.add_to(result, as_validated(review))
            if not self._native or self._policy_set.policies:
                whose = " by webhookd's policies" if self._native else ""
                result.notes.append(f"not judged{whose}: the namespace {request.namespace} is excluded")
            return result
        self._cluster.partial_reads.clear()
        self._pass.gate_faults = result.gate_faults
        with offering_to_threads(self._cluster.store_for):
            run = await self._decide(review, result, result.title, None)
            if result.edits:
                _, before, result.object = result.edits[0]
                result.patch = diff(before, result.object)
            if self._native and run.mutation.allowed:
                await self._native.add_to(result, run.validated)
            if with_pods:
                await self._judge_pods(review, result)
        result.notes += (
            f"the cache of {name} holds only the objects that were given"
            for name in sorted(self._cluster.partial_reads)
        )
        self._doubt_version(review, result)
        for edit in result.edits:
            if "kind" in edit.before and (problem := _why_unreadable(edit.after)):
                result.notes.append(f"the API server would refuse what the mutators made: {problem}")
                result.allowed = False
        return result

    async def _judge_pods(self, review: Review, result: Judgement) -> None:
        workload = workload_of(review, self._policy_set)
        template = workload and workload.template(result.object)
        if workload and template and (template.get("metadata") or follow(template, "spec.containers")[1]):
            if pod := self._pod_of(result.object, review):
                await self._decide(pod, result, f"the Pods of {result.title}", partial(locator, workload, template))
            elif not self._cluster.is_in_cluster:
                result.notes.append(f"no Pod can be made from {workload.template_path}; correct its types")
                result.allowed = result.allowed and None
        elif review.attributes.resource != PODS and any(policy.sees_new_pods for policy in self._policy_set.policies):
            result.notes += (
                f"the Pod template at {path} was not judged; list its kind under `workloadKinds:` in a policy file"
                for path in template_paths(result.object)
            )

    def _doubt_version(self, review: Review, result: Judgement) -> None:
        asked, kind = review.attributes.resource, review.attributes.kind
        same = [one for one in self._resources if (one.group, one.plural) == (asked.group, asked.resource)]
        is_other_version = same and all(resource.version not in (ANY, asked.version) for resource in same)
        is_built_in = isinstance(review.attributes, Rehearsal) and (kind.group, kind.kind) in BY_KIND
        if is_other_version and not self._versions.can_convert(review):
            note = f"the API server would convert it to {same[0].version} first; write it in that version"
        elif (
            result.matched
            and is_built_in
            and not (self._cluster.is_in_cluster or known_kind(review.object or review.old_object))
        ):
            note = f"its defaults are not known: Kubernetes {table().kubernetes} has no {kind.kind} in {kind.version}"
        else:
            return
        result.notes.append(note)
        if result.allowed:
            result.allowed = None

    async def _decide(
        self,
        review: Review,
        result: Judgement,
        subject: str,
        locator_for: _LocatorFor | None,
    ) -> Run:
        """Where it is not known whether an entry applies, try both. Only an answer that holds either way counts."""
        unknown: dict[Entry, str] = {}
        mutates = bool(locator_for) or not self._as_stored
        runs = [await self._pass.run(review, unknown, {"mutate": False, "validate": False}, mutates=mutates)]
        for mutate, validate in list(product((False, True), repeat=2))[1:] if unknown else ():
            runs.append(
                await self._pass.run(review, unknown, {"mutate": mutate, "validate": validate}, mutates=mutates)
            )
        for run in () if self._knows_writer or locator_for else runs:  # a controller writes a workload's Pods
            for outcome in run.whole.outcomes:
                await excuse_unknown_writer(outcome, run.validated, self._engine.context(1))
        # Show a refusal, or else the run in which the doubtful validators were asked.
        shown = next((run for run in runs if not run.whole.allowed), runs[min(1, len(runs) - 1)])
        answers = {run.whole.allowed for run in runs}
        allowed = answers.pop() if len(answers) == 1 else None
        if allowed is False and await self._may_be_excepted(shown):
            allowed = None
            missing = f"the Namespace {review.attributes.namespace}"
            if review.attributes.sub_resource in SUBRESOURCES_OF_ANOTHER_KIND:
                missing = f"{review.attributes.resource.resource}/{review.name} or {missing}"
            shown.notes.append(f"an exception may apply: {missing} was not given")
        if allowed is False or result.allowed is True:  # a refusal outweighs a doubt, and a doubt outweighs an allow
            result.allowed = allowed
        result.matched = result.matched or any(run.whole.outcomes for run in runs)
        result.undecided.update(binding.policy.name for entry in unknown for binding in entry.bindings)
        relocate = locator_for and locator_for(shown.validated.object)
        for outcome in shown.whole.outcomes:
            if relocate:
                outcome.answer.violations = list(map(relocate, outcome.answer.violations))
                outcome.dropped = list(map(relocate, outcome.dropped))
            result.findings += findings_of(
                outcome, self._modes[owner_of(outcome.name)], is_about_template=bool(locator_for)
            )
            found = [PolicyViolation(outcome.name, finding.message, finding.field) for finding in outcome.findings]
            (result.violations if outcome.refuses else result.tolerated).extend(found)
            # An image that could not be verified has not passed, even under `failurePolicy: Ignore`.
            is_unverified = outcome.binding.policy.needs.registries and outcome.binding.mode == "enforce"
            if outcome.answer.failure and (outcome.refuses or is_unverified):
                result.broken.add(outcome.name)
            if outcome.excepted_for:
                result.notes.append(f"{outcome.name}: excepted: {outcome.excepted_for}")
        result.violations, result.tolerated = (
            [*dict.fromkeys(found)] for found in (result.violations, result.tolerated)
        )
        result.warnings = list(dict.fromkeys([*result.warnings, *shown.whole.warnings]))
        result.notes = list(dict.fromkeys([*result.notes, *unknown.values(), *shown.notes]))
        if shown.mutation.final is not review:
            mutated = msgspec.json.decode(shown.mutation.final.encoded)
            result.edits.append(Edit(subject, without_stand_ins(review.object), without_stand_ins(mutated)))
        return shown

    async def _may_be_excepted(self, run: Run) -> bool:
        """Whether every policy that refuses has an exception that depends on an object that is not known."""
        context, subjects = self._engine.context(1), Subjects(run.validated.object)
        for outcome in (outcome for outcome in run.whole.outcomes if outcome.refuses):
            possible = [
                exemption
                for exemption in outcome.binding.policy.match.exemptions
                if await is_covered(exemption, run.validated, context) is None
            ]
            if not possible or not all(
                any(exemption.drops(violation, subjects) for exemption in possible)
                for violation in outcome.answer.violations
            ):
                return False
        return True


def _why_unreadable(obj: Any) -> str:
    if problem := object_problem(obj):
        return problem[1]
    try:
        decode_object(obj)
    except Undecodable as error:
        return str(error)
    return ""
