"""What the API server does around the engine: exclusions, selectors, mutators, then validators."""

from collections.abc import Callable, Collection
from functools import partial
from itertools import product
from typing import Any, NamedTuple, Self

import msgspec

from webhookd.admission.patch import diff
from webhookd.admission.review import Review
from webhookd.admission.violation import Violation
from webhookd.engine.api_server import as_validated, mutate_as_api_server
from webhookd.engine.calls import Unanswered
from webhookd.engine.engine import Engine
from webhookd.engine.evaluation import Overloaded
from webhookd.engine.exceptions import is_covered
from webhookd.engine.executor import Live
from webhookd.engine.outcome import Outcome, Verdict
from webhookd.engine.routing import Route, selects_object
from webhookd.engine.scope import meets_conditions, selects_namespace
from webhookd.engine.workload_pods import locator, pod_review, workload_of
from webhookd.errors import LoadError
from webhookd.gates.verifying import GateVerifier
from webhookd.kube.resources import ANY
from webhookd.kube.workloads import PODS, template_paths
from webhookd.offline.converting import Versions
from webhookd.offline.findings import enforcing, findings_of
from webhookd.offline.manifests import object_problem
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.offline.result import Edit, Judgement, PolicyViolation
from webhookd.policy.cache import offering_to_threads
from webhookd.policy.entries import Binding, Entry
from webhookd.policy.image_rules import ImageVerifier, owner_of
from webhookd.policy.policy_set import PolicySet
from webhookd.worker.runner import Runner

# Takes a workload's Pod, and returns a function that moves a violation from it to the template.
_LocatorFor = Callable[[Any], Callable[[Violation], Violation]]


class _Run(NamedTuple):
    mutation: Verdict
    validated: Review  # as the validators got it
    whole: Verdict
    notes: list[str]


class _Scope(NamedTuple):
    applies: bool
    doubt: str = ""  # why the entry might be passed over all the same
    error: Unanswered | None = None  # of a match condition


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
        live: Live | None = None,
        images: ImageVerifier | None = None,
    ) -> None:
        """`as_stored` runs mutators only on a workload's future Pods. `live` uses a replica's caches and worker."""
        self._as_stored = as_stored
        self._caches = None if live else cluster.store_for
        self._modes = {policy.name: policy.options.mode for policy in policy_set.policies}
        self._policy_set = policy_set = enforcing(policy_set) if enforce else policy_set
        self._runner = Runner()
        self._gates = GateVerifier(conditions_are_assumed=assume_conditions)
        self._gate_faults: list[tuple[str, str]] = []
        self._engine = Engine(policy_set, live.python if live else self._runner)
        self._engine.cluster, self._engine.images = cluster, live.images if live else images or ImageVerifier()
        self._versions = Versions(() if live else policy_set.conversions, cluster, self._runner)
        self._native = None
        if policy_set.native:
            from webhookd.offline.native_verdicts import NativeJudge  # brings in CEL

            self._native = NativeJudge(policy_set.native, cluster, enforce=enforce)
        self._cluster = cluster
        self._excluded = excluded
        self._assume_conditions = assume_conditions
        # A workload's Pod is judged here in full, so the entries that only preview it are left out.
        entries = [entry for entry in policy_set.entries if not entry.bindings[0].on_workloads]
        self._validating = [entry for entry in entries if entry.shared.verb == "validate"]
        self._resources = {resource for policy in policy_set.policies for resource in policy.resources}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.threads.close()

    def skip(self, policies: Collection[str]) -> None:
        self._engine.paused = frozenset(policies)

    async def judge(self, review: Review, *, plural_is_guessed: bool = False, with_pods: bool = True) -> Judgement:
        request = review.attributes
        namespace = request.namespace if review.is_namespaced else ""
        result = Judgement(request.kind.kind, namespace, review.name or review.metadata.get("generateName", ""))
        result.object = review.object
        if request.namespace in self._excluded:
            if self._native:
                self._native.add_to(result, as_validated(review))
            if not self._native or self._policy_set.policies:
                whose = " by webhookd's policies" if self._native else ""
                result.notes.append(f"not judged{whose}: the namespace {request.namespace} is excluded")
            return result
        self._cluster.partial_reads.clear()
        self._gate_faults = result.gate_faults
        with offering_to_threads(self._cluster.store_for):
            run = await self._decide(review, result, result.title, None)
            if run.mutation.final is not review:
                result.object = msgspec.json.decode(run.mutation.final.encoded)
                result.patch = diff(review.object, result.object)
            if self._native and run.mutation.allowed:
                self._native.add_to(result, run.validated)
            if with_pods:
                await self._judge_pods(review, result)
        result.notes += (
            f"the cache of {name} holds only the objects that were given"
            for name in sorted(self._cluster.partial_reads)
        )
        self._doubt_type(review, result, plural_is_guessed)
        for edit in result.edits:
            if "kind" in edit.before and (problem := object_problem(edit.after)):
                result.notes.append(f"the API server would refuse what the mutators made: {problem[1]}")
                result.allowed = False
        return result

    async def _judge_pods(self, review: Review, result: Judgement) -> None:
        workload = workload_of(review, self._policy_set)
        if workload and (template := workload.template(result.object)):
            pod = pod_review(result.object, template, review, self._policy_set)
            await self._decide(pod, result, f"the Pods of {result.title}", partial(locator, workload, template))
        elif review.attributes.resource != PODS and any(policy.sees_new_pods for policy in self._policy_set.policies):
            result.notes += (
                f"the Pod template at {path} was not judged; list its kind under `workloadKinds:` in a policy file"
                for path in template_paths(result.object)
            )

    def _doubt_type(self, review: Review, result: Judgement, plural_is_guessed: bool) -> None:
        asked = review.attributes.resource
        in_group = [
            resource for resource in self._resources if resource.group == asked.group and resource.plural != ANY
        ]
        same = [resource for resource in in_group if resource.plural == asked.resource]
        is_other_version = same and all(resource.version not in (ANY, asked.version) for resource in same)
        if is_other_version and not self._versions.can_convert(review):
            note = f"the API server would convert it to {same[0].version} first; write it in that version"
        elif (
            plural_is_guessed
            and not same
            and any(resource.plural.startswith(result.kind.lower()[:-2]) for resource in in_group)
        ):
            note = f"its plural is not known to be {asked.resource}; give its CRD too"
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
    ) -> _Run:
        """Where it is not known whether an entry applies, try both. Only an answer that holds either way counts."""
        unknown: dict[Entry, str] = {}
        mutates = bool(locator_for) or not self._as_stored
        runs = [await self._run(review, unknown, {"mutate": False, "validate": False}, mutates=mutates)]
        for mutate, validate in list(product((False, True), repeat=2))[1:] if unknown else ():
            runs.append(await self._run(review, unknown, {"mutate": mutate, "validate": validate}, mutates=mutates))
        # Show a refusal, or else the run in which the doubtful validators were asked.
        shown = next((run for run in runs if not run.whole.allowed), runs[min(1, len(runs) - 1)])
        answers = {run.whole.allowed for run in runs}
        allowed = answers.pop() if len(answers) == 1 else None
        if allowed is False and await self._may_be_excepted(shown):
            allowed = None
            shown.notes.append(f"an exception may apply: the Namespace {review.attributes.namespace} was not given")
        if allowed is False or result.allowed is True:  # a refusal outweighs a doubt, and a doubt outweighs an allow
            result.allowed = allowed
        result.matched = result.matched or any(run.whole.outcomes for run in runs)
        result.undecided.update(binding.policy.name for entry in unknown for binding in entry.bindings)
        for outcome in shown.whole.outcomes:
            if locator_for:
                relocate = locator_for(shown.validated.object)
                outcome.answer.violations = list(map(relocate, outcome.answer.violations))
                outcome.dropped = list(map(relocate, outcome.dropped))
            result.findings += findings_of(
                outcome, self._modes[owner_of(outcome.name)], is_about_template=bool(locator_for)
            )
            found = [PolicyViolation(outcome.name, finding.message, finding.field) for finding in outcome.findings]
            kept = result.violations if outcome.refuses else result.tolerated
            kept += [violation for violation in found if violation not in kept]
            # An image that could not be verified has not passed, even under `failurePolicy: Ignore`.
            is_unverified = outcome.binding.policy.image_rule and outcome.binding.mode == "enforce"
            if outcome.answer.failure and (outcome.refuses or is_unverified):
                result.broken.add(outcome.name)
            if outcome.excepted_for:
                result.notes.append(f"{outcome.name}: excepted: {outcome.excepted_for}")
        result.warnings = list(dict.fromkeys([*result.warnings, *shown.whole.warnings]))
        result.notes = list(dict.fromkeys([*result.notes, *unknown.values(), *shown.notes]))
        if any(outcome.answer.edited for outcome in shown.mutation.outcomes):
            result.edits.append(Edit(subject, review.object, msgspec.json.decode(shown.mutation.final.encoded)))
        return shown

    async def _may_be_excepted(self, run: _Run) -> bool:
        """Whether every policy that refuses has an exception that depends on a Namespace that is not known."""
        context, exemptions = self._engine.evaluation(1).context, self._policy_set.exemptions_by_policy
        for outcome in (outcome for outcome in run.whole.outcomes if outcome.refuses):
            possible = [
                exemption
                for exemption in exemptions.get(outcome.name, ())
                if await is_covered(exemption, run.validated, context) is None
            ]
            if not possible or not all(
                any(exemption.drops(violation, run.validated.object) for exemption in possible)
                for violation in outcome.answer.violations
            ):
                return False
        return True

    async def _run(self, review: Review, unknown: dict[Entry, str], assumed: dict[str, bool], *, mutates: bool) -> _Run:
        failed: list[Outcome] = []

        async def applies(entry: Entry, current: Review) -> bool:
            matching = self._matching(entry, current)
            if not matching or not selects_object(matching[0], current):
                return False
            scope = await self._scope_of(
                entry, await self._versions.convert(current, self._versions.version_for(entry, current))
            )
            if scope.error and (not scope.doubt or assumed[entry.shared.verb]):
                failed.extend(Outcome(binding, scope.error.answer()) for binding in matching)
            if not (why := scope.doubt):
                return scope.applies
            unknown[entry] = f"{', '.join(binding.policy.name for binding in matching)} may or may not apply: {why}"
            return scope.applies and assumed[entry.shared.verb]

        limit_ranges = await self._cluster.limit_ranges(review.attributes.namespace)
        mutation, mutated = (
            await mutate_as_api_server(self._engine.router, review, applies, self._call_entry, limit_ranges)
            if mutates
            else (Verdict(review, []), review)
        )
        outcomes = list(mutation.outcomes)
        notes = [
            f"{outcome.name} is not idempotent: run again, it changes the object again"
            for outcome in outcomes
            if await self._edits_again(outcome, review)
        ]
        for entry in self._validating if mutation.allowed or self._as_stored else ():
            if await applies(entry, mutated):
                outcomes += await self._call_entry(entry, mutated)
        notes += (
            f"{outcome.name} edits the object, which a validator must not; use @mutate"
            for outcome in outcomes
            if outcome.answer.edits_object
        )
        return _Run(mutation, mutated, Verdict(review, [*outcomes, *failed]), notes)

    def _matching(self, entry: Entry, review: Review) -> tuple[Binding, ...]:
        version = self._versions.version_for(entry, review)
        return self._engine.router.matching(entry, self._versions.relabel(review, version))

    async def _scope_of(self, entry: Entry, review: Review) -> _Scope:
        context = self._engine.evaluation(entry.shared.timeout_seconds).context
        selected = await selects_namespace(entry.shared.namespace_selector, review, context)
        if selected is False:
            return _Scope(applies=False)
        doubt = "" if selected else f"the Namespace {review.attributes.namespace} was not given"
        try:
            met = self._assume_conditions or await meets_conditions(entry.shared.match_conditions, review, context)
        except Unanswered as error:
            return _Scope(False, doubt, error)
        if met is None:
            return _Scope(True, doubt or "only the API server can evaluate its match conditions")
        return _Scope(True, doubt) if met else _Scope(applies=False)

    async def _edits_again(self, outcome: Outcome, review: Review) -> bool:
        route = self._engine.router.route(f"/mutate/{outcome.name}") if outcome.answer.edited else None
        if outcome.binding.policy.traits:
            return False  # built-ins are idempotent, and each has a test for that
        return bool(route and (await self._answer(route, review.with_object(outcome.answer.edited))).patch)

    async def _call_entry(self, entry: Entry, review: Review) -> list[Outcome]:
        sent = await self._versions.convert(review, self._versions.version_for(entry, review))
        outcomes = (await self._answer(self._engine.router.entry_route(entry), sent)).outcomes
        self._gate_faults += (
            fault for fault in self._gates.faults_in(outcomes, sent) if fault not in self._gate_faults
        )
        for answer in (outcome.answer for outcome in outcomes if outcome.answer.edited and sent is not review):
            back = await self._versions.convert(sent.with_object(answer.edited), review.attributes.resource.version)
            answer.edited, answer.patch = bytes(back.encoded), msgspec.json.encode(diff(review.object, back.object))
        return outcomes

    async def _answer(self, route: Route, review: Review) -> Verdict:
        try:
            return await self._engine.answer(route, review, caches=self._caches)
        except Overloaded:
            stuck = ", ".join(sorted({call.name for call in self._runner.stuck.values()}))
            cause = f", since earlier calls of {stuck} have not returned" if stuck else ""
            raise LoadError(f"no thread is free{cause}") from None
