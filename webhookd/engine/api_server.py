"""Imitating what the API server does between its calls to webhooks, for the workload preview and for `check`."""

from collections.abc import Awaitable, Callable

import msgspec

from webhookd.admission.review import Rehearsal, Review
from webhookd.engine.outcome import Outcome, Verdict
from webhookd.engine.routing import Router
from webhookd.kube.admission_plugins import Surroundings, apply_plugins
from webhookd.kube.decoding import Undecodable, decode_object, known_kind
from webhookd.kube.objects import Object, is_kind
from webhookd.kube.storing import prepare_new, stamp
from webhookd.kube.updating import prepare_update
from webhookd.registration.entries import Entry

Applies = Callable[[Entry, Review], Awaitable[bool]]
Call = Callable[[Entry, Review], Awaitable[list[Outcome]]]


async def mutate_as_api_server(
    router: Router, review: Review, applies: Applies, call: Call, surroundings: Surroundings
) -> tuple[Verdict, Review]:
    """Call the mutating entries one by one, then once more those that asked for it and saw a later change.

    Return what they said, and the review that validators get.
    """
    outcomes: list[Outcome] = []
    current = review
    seen: dict[Entry, Review] = {}
    for again in (False, True):
        for entry in router.mutating_entries:
            if again and not (entry.shared.reinvoke and seen.get(entry, current) is not current):
                continue
            if await applies(entry, current):
                verdict = Verdict(current, await call(entry, current))
                outcomes += verdict.outcomes
                if not verdict.allowed:
                    return Verdict(review, outcomes), current
                current = seen[entry] = current if verdict.final is current else as_decoded(verdict.final)
        if not again and current is not review:
            current = with_plugins_again(current, surroundings)
    return Verdict(review, outcomes), as_validated(current, was_mutated=current is not review)


def with_plugins_again(review: Review, surroundings: Surroundings) -> Review:
    """After a mutation, the admission plugins get a second turn. Return the same review if they change nothing."""
    if review.attributes.operation != "CREATE":
        return review
    again = as_decoded(review, lambda obj: apply_plugins(obj, surroundings))
    return review if again.object == review.object else again


def as_validated(review: Review, *, was_mutated: bool = False) -> Review:
    """Between mutators and validators, the API server gives an object its name, its uid, its status and more."""
    request = review.attributes
    if not review.object or request.sub_resource:
        return review

    def prepare(obj: Object) -> None:
        if not isinstance(request, Rehearsal):  # a captured review may have passed this step already
            if request.operation == "CREATE" and isinstance(obj.get("metadata"), dict):
                stamp(obj)
        elif request.operation == "UPDATE":
            prepare_update(obj, review.old_object, keeps_status=request.keeps_status)
        else:
            if (kind := known_kind(obj)) is None or "generation" in kind.stamps:
                obj["metadata"]["generation"] = 1
            prepare_new(obj, keeps_status=request.keeps_status, shares_labels=request.shares_labels and not was_mutated)
            if is_kind(obj, "certificates.k8s.io/v1", "CertificateSigningRequest"):
                requester = msgspec.to_builtins(request.user_info)
                obj["spec"] = {key: value for key, value in (obj["spec"] | requester).items() if value}

    if was_mutated:
        prepared = as_decoded(review, prepare)
    else:
        prepare(obj := review.copy().object)
        prepared = review.with_object(msgspec.json.encode(obj), obj)
    if request.name or not prepared.name:
        return prepared
    return Review(msgspec.structs.replace(request, name=prepared.name), review.api_version, prepared.encoded)


def as_decoded(review: Review, then: Callable[[Object], None] | None = None) -> Review:
    """The API server decodes what a mutator made, with its defaults. What it could not decode is left as it is."""
    if review.attributes.sub_resource:
        return review
    try:
        obj = decode_object(review.object, getattr(review.attributes, "schema", None))
    except Undecodable:
        return review
    if review.is_namespaced:
        obj["metadata"].setdefault("namespace", review.attributes.namespace)
    if then:
        then(obj)
    return review.with_object(msgspec.json.encode(obj), obj)
