"""What the API server would do with a write while every replica is down."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from webhookd.admission.review import Review
from webhookd.cel.errors import CelError, TooMuchWork
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.engine.api_server import as_decoded, as_validated, with_plugins_again
from webhookd.engine.cel_inputs import REVIEW_INPUTS, Inputs, namespace_input
from webhookd.engine.policy_set import PolicySet
from webhookd.engine.scope import compile_condition
from webhookd.installation.names import owner_of
from webhookd.kube.objects import Object
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.registration.deriving import widest
from webhookd.registration.entries import Binding, Entry
from webhookd.registration.native_patches import with_plain_maps
from webhookd.registration.registering import Placement, register
from webhookd.registration.safe_terms import Unprovable

# Returns the review as an entry would be sent it, or None if the entry's selectors and conditions leave it out.
Selects = Callable[[Entry, Review], Awaitable[Review | None]]


class Outage:
    def __init__(self, policy_set: PolicySet, placement: Placement, cluster: OfflineCluster, selects: Selects) -> None:
        self._plan = register(policy_set.entries, placement).gates
        self._cluster = cluster
        self._selects = selects
        steps = self._plan.native.steps if self._plan.native else ()
        self._steps = [Program(with_plain_maps(step), REVIEW_INPUTS) for step in steps]

    async def send(self, review: Review) -> tuple[list[str], Review]:
        """Return the policies for want of which the write fails, and what is stored if there are none."""
        mutated = self._natively_mutated(review)
        needed = await self._needed("mutate", mutated)
        if mutated is not review:
            again = with_plugins_again(mutated, self._cluster.surroundings_of(review.attributes.namespace))
            mutated = again if again is mutated else self._natively_mutated(again)
        validated = as_validated(mutated, was_mutated=mutated is not review)
        return list(dict.fromkeys([*needed, *await self._needed("validate", validated)])), validated

    async def _needed(self, verb: str, review: Review) -> list[str]:
        needed: list[str] = []
        for entry in self._plan.entries:
            if entry.registered_as != verb or entry.shared.failure_policy != "Fail":
                continue
            if not (sent := await self._selects(entry, review)):
                continue
            request = sent.attributes
            asked = request.resource, request.sub_resource, request.operation, sent.is_namespaced
            matching = [
                one
                for one in entry.bindings
                if one.match.has_rule_for(*asked) and self._plan.reason_of(entry, one) is not None
            ]
            if matching and not _evaluates_to(False, self._plan.expressions.get(entry.key), sent):
                at_fault = [one for one in matching if not _evaluates_to(True, _spares(one), sent)]
                needed += (owner_of(binding.policy.name) for binding in at_fault or matching)
        return needed

    def _natively_mutated(self, review: Review) -> Review:
        request = review.attributes
        if request.operation != "CREATE" or request.sub_resource or request.resource.group not in ("", "batch"):
            return review
        if not (self._plan.native and _evaluates_to(True, self._plan.native.condition, review)):
            return review
        bare = {"metadata": {"name": request.namespace, "labels": {NAMESPACE_NAME_LABEL: request.namespace}}}
        namespace = namespace_input(review, self._cluster.namespaces.get(request.namespace, bare))
        for step in self._steps:
            with suppress(CelError, TooMuchWork):  # the policy's failurePolicy is Ignore
                if patch := step.evaluate(Inputs(review, meter := Meter(), {}, namespace), meter):
                    review = as_decoded(review.with_object(msgspec.json.encode(_patched(review.copy().object, patch))))
        return review


@cache
def _spares(binding: Binding) -> str | None:
    try:
        return None if binding.on_workloads else widest(binding.policy)[0].text
    except Unprovable:
        return None


def _evaluates_to(wanted: bool, expression: str | None, review: Review) -> bool:
    if expression is None or isinstance(program := compile_condition(expression), str):
        return False
    try:
        return program.evaluate(Inputs(review, meter := Meter(), {}, {}), meter) is wanted
    except (CelError, TooMuchWork):
        return False


def _patched(obj: Object, patch: list[Object]) -> Object:
    for change in msgspec.json.decode(msgspec.json.encode(patch)):  # a copy, since a value may be a constant
        holder: Any = obj
        *parents, last = (key.replace("~1", "/").replace("~0", "~") for key in change["path"].split("/")[1:])
        for key in parents:
            holder = holder[int(key) if isinstance(holder, list) else key]
        if change["op"] == "remove":
            del holder[last]
        elif isinstance(holder, list):
            holder.insert(len(holder) if last == "-" else int(last), change["value"])
        else:
            holder[last] = change["value"]
    return obj
