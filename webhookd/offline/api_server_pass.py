"""One pass of a write through the entries, as the API server makes it: selectors, mutators, then validators."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import msgspec

from webhookd.admission.patch import diff
from webhookd.admission.review import Review
from webhookd.engine.api_server import mutate_as_api_server
from webhookd.engine.backstop import missed_changes
from webhookd.engine.engine import Engine
from webhookd.engine.evaluation import Overloaded
from webhookd.engine.outcome import Outcome, Verdict
from webhookd.engine.routing import Route
from webhookd.engine.scope import Applicability, applicability
from webhookd.errors import LoadError
from webhookd.offline.converting import Versions
from webhookd.offline.gate_faults import GateVerifier
from webhookd.policy.cache import Cache
from webhookd.policy.store import Store
from webhookd.registration.entries import Binding, Entry
from webhookd.worker.runner import Runner


class Run(NamedTuple):
    mutation: Verdict
    validated: Review  # as the validators got it
    whole: Verdict
    notes: list[str]


class ApiServerPass:
    def __init__(
        self,
        engine: Engine,
        versions: Versions,
        runner: Runner,
        caches: Callable[[Cache], Store] | None,
        *,
        assume_conditions: bool,
        validates_anyway: bool,
    ) -> None:
        """With `validates_anyway`, validators are called even if a mutator has failed."""
        self.gate_faults: list[tuple[str, str]] = []  # the caller may replace the list
        self._routes: dict[tuple[Binding, ...], Route] = {}
        self._engine = engine
        self._versions = versions
        self._runner = runner
        self._caches = caches
        self._assume_conditions = assume_conditions
        self._validates_anyway = validates_anyway
        self._gates = GateVerifier(conditions_are_assumed=assume_conditions)
        # A workload's Pod is judged in full, so the entries that only preview it are left out.
        entries = [entry for entry in engine.policy_set.entries if not entry.bindings[0].on_workloads]
        self._validating = [entry for entry in entries if entry.shared.verb == "validate"]

    async def run(self, review: Review, unknown: dict[Entry, str], assumed: dict[str, bool], *, mutates: bool) -> Run:
        """An entry whose scope is in doubt is added to `unknown`, and is called if `assumed` says so for its verb."""
        failed: list[Outcome] = []

        async def applies(entry: Entry, current: Review) -> bool:
            if not (matching := self._matching(entry, current)):
                return False
            scope = await self._scope_of(entry, current)
            if scope.error and (not scope.doubt or assumed[entry.shared.verb]):
                failed.extend(Outcome(binding, scope.error.answer()) for binding in matching)
            if not (why := scope.doubt):
                return scope.may_apply
            unknown[entry] = f"{', '.join(binding.policy.name for binding in matching)} may or may not apply: {why}"
            return scope.may_apply and assumed[entry.shared.verb]

        surroundings = await self._engine.cluster.surroundings(review.attributes.namespace)
        mutation, mutated = (
            await mutate_as_api_server(self._engine.router, review, applies, self._call_entry, surroundings)
            if mutates
            else (Verdict(review, []), review)
        )
        outcomes = list(mutation.outcomes)
        notes = [
            f"{outcome.name} is not idempotent: run again, it changes the object again"
            for outcome in outcomes
            if await self._edits_again(outcome, review)
        ]
        for entry in self._validating if mutation.allowed or self._validates_anyway else ():
            if await applies(entry, mutated):
                outcomes += await self._call_entry(entry, mutated)
        notes += (
            f"{outcome.name} edits the object, which a validator must not; use @mutate"
            for outcome in outcomes
            if outcome.answer.edits_object
        )
        return Run(mutation, mutated, Verdict(review, [*outcomes, *failed]), notes)

    async def missed(self, review: Review) -> list[Outcome]:
        """Return the enforcing mutators that would still change a stored object."""
        missed = []
        for entry in self._engine.router.mutating_entries:
            # Asking registries for every stored image would take too long.
            asked = [
                one
                for one in self._matching(entry, review)
                if one.mode == "enforce" and one.policy.options.audit and not one.policy.needs.registries
            ]
            if asked and (await self._scope_of(entry, review)).is_sure:
                route = replace(self._engine.router.entry_route(entry), bindings=tuple(asked))
                route = self._routes.setdefault(route.bindings, route)

                async def mutate(sent: Review, route: Route = route) -> list[Outcome]:
                    return (await self._answer(route, sent)).outcomes

                missed += [one for one in await missed_changes(mutate, review) if one.answer.violations]
        return missed

    async def selects(self, entry: Entry, review: Review) -> Review | None:
        """Return the review as the entry is sent it, unless its selectors or conditions surely leave it out."""
        scope = await self._scope_of(entry, review)
        if not (scope.may_apply or scope.error):
            return None
        return await self._versions.convert(review, self._versions.version_for(entry, review))

    def _matching(self, entry: Entry, review: Review) -> tuple[Binding, ...]:
        version = self._versions.version_for(entry, review)
        return self._engine.router.matching(entry, self._versions.relabel(review, version))

    async def _scope_of(self, entry: Entry, review: Review) -> Applicability:
        match = replace(entry.shared.match, conditions=()) if self._assume_conditions else entry.shared.match
        if match.conditions:
            review = await self._versions.convert(review, self._versions.version_for(entry, review))
        return await applicability(match, review, self._engine.context(entry.shared.timeout_seconds))

    async def _edits_again(self, outcome: Outcome, review: Review) -> bool:
        route = self._engine.router.route(f"/mutate/{outcome.name}") if outcome.answer.edited else None
        if (body := outcome.binding.policy.body).is_from_library and not body.reads_anything:
            return False  # the other built-ins are idempotent, and each has a test for that
        return bool(route and (await self._answer(route, review.with_object(outcome.answer.edited))).patch)

    async def _call_entry(self, entry: Entry, review: Review) -> list[Outcome]:
        sent = await self._versions.convert(review, self._versions.version_for(entry, review))
        outcomes = (await self._answer(self._engine.router.entry_route(entry), sent)).outcomes
        self.gate_faults += (fault for fault in self._gates.faults_in(outcomes, sent) if fault not in self.gate_faults)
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
