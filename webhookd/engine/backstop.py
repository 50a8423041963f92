"""The backstop's verdict: would the mutators still change the object that is about to be stored?"""

import hmac
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import msgspec

from webhookd.admission.patch import Patch, diff
from webhookd.admission.review import Review
from webhookd.admission.violation import Violation
from webhookd.engine.answer import Answer
from webhookd.engine.outcome import Outcome, Verdict
from webhookd.field_paths import child_path
from webhookd.kube.decoding import Undecodable, decode_object, known_kind
from webhookd.kube.objects import Object, generated_name
from webhookd.kube.storing import UID, prepare_new
from webhookd.registration.entries import Binding
from webhookd.timestamps import format_time

Mutate = Callable[[Review], Awaitable[list[Outcome]]]
_FIELDS_SHOWN = 3
_STAMPS = {"uid": UID, "creationTimestamp": format_time(0), "generation": 1}


async def missed_changes(mutate: Mutate, review: Review) -> list[Outcome]:
    """Return an outcome for each mutator. Its violations name the fields that it would change, and have no message."""
    outcomes: list[Outcome] = []
    for earlier in _as_mutators_may_have_seen(review):
        outcomes = _as_violations(await mutate(earlier), earlier)
        if not any(outcome.answer.violations or outcome.answer.failure for outcome in outcomes):
            break
    return outcomes


async def refuse_unmutated(mutate: Mutate, review: Review) -> list[Outcome]:
    outcomes = await missed_changes(mutate, review)
    message = (
        "it would still change this field, so the write is refused. A later webhook may have changed it, "
        "or the call to the mutator failed; try again, or give the policy `gate: false`"
    )
    for answer in (outcome.answer for outcome in outcomes):
        answer.violations = [Violation(message, found.field) for found in answer.violations]
    return outcomes


def _as_mutators_may_have_seen(review: Review) -> Iterator[Review]:
    request, metadata = review.attributes, review.metadata
    name, prefix = str(metadata.get("name") or ""), str(metadata.get("generateName") or "")
    if request.operation == "CREATE" and prefix and name == generated_name(prefix, name[-5:]):
        nameless = review.object | {"metadata": {key: value for key, value in metadata.items() if key != "name"}}
        yield Review(msgspec.structs.replace(request, name=""), review.api_version, msgspec.json.encode(nameless))
    yield review


def lasting_changes(before: Review, after: Review) -> list[str]:
    """Return the fields in which the API server would store the two differently."""
    if after is before:
        return []
    return [_field_of(change["path"]) for change in diff(*(_as_stored(one.object, before) for one in (before, after)))]


def _as_violations(outcomes: Sequence[Outcome], review: Review) -> list[Outcome]:
    """One mutator may undo what another did, so a change counts only if it lasts."""
    lasts = lasting_changes(review, Verdict(review, list(outcomes)).final)
    found, current = dict[Binding, Outcome](), review
    for outcome in outcomes:
        own, answer = (
            found.setdefault(outcome.binding, Outcome(outcome.binding, Answer(), outcome.excepted_for)),
            outcome.answer,
        )
        own.answer.seconds += answer.seconds
        if answer.failure:
            own.answer.failure, own.answer.reason, own.answer.private_detail = (
                answer.failure,
                answer.reason,
                answer.private_detail,
            )
        if answer.edited and lasts:
            changed = lasting_changes(current, current := review.with_object(answer.edited))
            own.answer.violations = [*own.answer.violations, *(Violation("", one) for one in changed)][:_FIELDS_SHOWN]
    return list(found.values())


def _as_stored(obj: Object, review: Review) -> Object:
    """Spell it as the API server would, and leave out what no mutator can decide."""
    if not review.attributes.sub_resource:
        with suppress(Undecodable):
            obj = decode_object(obj)
            obj["metadata"].pop("managedFields", None)
            if known_kind(obj) and review.attributes.operation == "CREATE":
                obj["metadata"] |= _STAMPS | {key: review.metadata[key] for key in _STAMPS if key in review.metadata}
                prepare_new(obj, keeps_status=True, shares_labels=False)
            if known_kind(obj) and obj["kind"] != "Node":
                obj.pop("status", None)
    without_repeats: Object = _without_repeats(obj)
    return without_repeats


def _without_repeats(value: Any) -> Any:
    """A mutator that appends a port does not know it again, once that has gained a `protocol`."""
    if isinstance(value, dict):
        return {key: _without_repeats(item) for key, item in value.items()}
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return value
    return list({msgspec.json.encode(item, order="sorted"): item for item in map(_without_repeats, value)}.values())


def _field_of(pointer: str) -> str:
    keys = (key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:])
    return reduce(child_path, (int(key) if key.isdecimal() else key for key in keys), "")


# In a rollout, one version may mutate a write and another be its backstop. The first then leaves a seal in `selfLink`,
# which the API server shows to validators and never stores.


def seal_patch(key: bytes, entry_hash: str, review: Review) -> Patch:
    seals = str(review.metadata.get("selfLink") or "").split()[-20:]
    if (seal := _seal(key, entry_hash, review, 0)) in seals or "metadata" not in (review.object or ()):
        return []
    return [{"op": "add", "path": "/metadata/selfLink", "value": " ".join([*seals, seal])}]


def is_sealed(key: bytes, entry_hash: str, review: Review) -> bool:
    seals = str(review.metadata.get("selfLink") or "").split()
    return bool(seals) and any(_seal(key, entry_hash, review, minutes) in seals for minutes in (-1, 0, 1))


def _seal(key: bytes, entry_hash: str, review: Review, minutes_ahead: int) -> str:
    request = review.attributes
    about = [
        entry_hash,
        request.namespace,
        request.user_info.username,
        bool(request.dry_run),
        int(time.time() // 60) + minutes_ahead,
    ]
    return f"webhookd-{hmac.digest(key, msgspec.json.encode(about), 'sha256').hex()[:32]}"
