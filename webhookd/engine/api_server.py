"""What the API server does between its calls to webhooks, for the workload preview and for `check`."""

import time
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from webhookd.admission.review import Review
from webhookd.engine.outcome import Outcome, Verdict
from webhookd.engine.routing import Router
from webhookd.kube.controller_pods import UID
from webhookd.kube.objects import Object, generated_name
from webhookd.kube.pod_defaults import apply_pod_defaults
from webhookd.kube.pod_resources import apply_limit_ranges
from webhookd.kube.workloads import PODS
from webhookd.registration.entries import Entry
from webhookd.timestamps import format_time

Applies = Callable[[Entry, Review], Awaitable[bool]]
Call = Callable[[Entry, Review], Awaitable[list[Outcome]]]


async def mutate_as_api_server(
    router: Router, review: Review, applies: Applies, call: Call, limit_ranges: Sequence[Object] = ()
) -> tuple[Verdict, Review]:
    """Call the mutating entries one by one, then once more those that asked for it and saw a later change.

    Return what they said, and the review that validators get.
    """
    outcomes: list[Outcome] = []
    current = start = _with_limit_ranges(review, limit_ranges)
    seen: dict[Entry, Review] = {}
    for again in (False, True):
        for entry in router.mutating_entries:
            if again and not (entry.shared.reinvoke and seen.get(entry, current) is not current):
                continue
            if await applies(entry, current):
                verdict = Verdict(current, await call(entry, current))
                outcomes += verdict.outcomes
                if not verdict.allowed:
                    return Verdict(start, outcomes), current
                current = seen[entry] = _with_defaults(verdict)
        if not again and current is not start:
            current = _with_limit_ranges(current, limit_ranges)
    return Verdict(start, outcomes), as_validated(current)


def is_new_pod(review: Review) -> bool:
    request = review.attributes
    return request.operation == "CREATE" and request.resource == PODS and not request.sub_resource


def as_validated(review: Review) -> Review:
    """Between mutators and validators, the API server gives a new object its name, its uid and its time."""
    if not review.object or review.attributes.operation != "CREATE" or review.attributes.sub_resource:
        return review
    filled = {"uid": UID, "creationTimestamp": format_time(time.time())}
    if not review.name and (prefix := review.metadata.get("generateName")):
        filled["name"] = generated_name(str(prefix))
    metadata = {**review.metadata, **{key: value for key, value in filled.items() if not review.metadata.get(key)}}
    attributes = msgspec.structs.replace(review.attributes, name=review.name or filled.get("name", ""))
    return Review(attributes, review.api_version, msgspec.json.encode({**review.object, "metadata": metadata}))


def _with_limit_ranges(review: Review, limit_ranges: Sequence[Object]) -> Review:
    if limit_ranges and is_new_pod(review) and apply_limit_ranges(pod := review.copy().object, limit_ranges):
        return review.with_object(msgspec.json.encode(pod), pod)
    return review


def _with_defaults(verdict: Verdict) -> Review:
    """After a mutation, the API server fills in its defaults again."""
    review = verdict.final
    if review is verdict.review or review.attributes.resource != PODS or review.attributes.sub_resource:
        return review
    apply_pod_defaults(review.object)
    return review.with_object(msgspec.json.encode(review.object), review.object)
