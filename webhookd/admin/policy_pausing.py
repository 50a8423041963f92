"""Pausing and resuming single policies. Every replica watches the annotation, and the leader narrows the entries."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from webhookd.admin.pausing import not_installed, update, whoami
from webhookd.cluster.client import Client
from webhookd.cluster.events import post_event
from webhookd.cluster.probe import ProbeFailed, probe
from webhookd.cluster.references import configurations_of
from webhookd.errors import WebhookdError, suggest
from webhookd.installation.annotations import (
    FINGERPRINT,
    NEEDS_REPLICA,
    PAUSED_POLICIES,
    STATE,
    is_paused,
    recorded_expressions,
)
from webhookd.installation.names import Installation, owner_of
from webhookd.installation.policy_pauses import PolicyPause, encode_pauses, policy_pauses
from webhookd.installation.status import recorded_needs
from webhookd.installation.stored_entries import (
    NATIVE,
    POLICIES_PREFIX,
    WITNESS,
    key_of,
    marker_of,
    names_in,
    policies_of,
)
from webhookd.kube.objects import Object, annotations_of
from webhookd.policy.options import check_dns_label

_RESUME_SECONDS = 30


async def pause_policies(
    client: Client, installation: Installation, names: Sequence[str], seconds: float | None, reason: str
) -> tuple[list[str], bool]:
    """Return the lines to show, and whether the pause is in effect."""
    targets = configurations_of(installation)
    validating, entries = await _read(client, installation)
    _check_names(names := list(map(owner_of, names)), entries, policy_pauses(validating, client.now()))
    pause = PolicyPause(await whoami(client), reason, seconds and round(client.now() + seconds))
    paused: dict[str, PolicyPause] = {}

    def without_paused_entries(configuration: Object) -> Object:
        """This needs no replica. The leader would do the same."""
        every, kept = configuration.get("webhooks") or [], []
        for entry in every:
            if not installation.is_policy_entry(entry):
                kept.append(entry)
            elif marker_of(entry) == NATIVE:
                # The API server would go on applying a paused mutator for as long as this entry is there.
                kept += [] if paused.keys() & {*policies_of(entry)} else [entry]
            elif rules := [rule for rule, on_it in _shares(entry, configuration) if not (on_it and on_it <= {*paused})]:
                kept.append(entry | {"rules": rules})
        return {"webhooks": kept} if kept != every else {}

    def mark(configuration: Object) -> Object:
        paused.clear()
        paused.update(policy_pauses(configuration, client.now()) | dict.fromkeys(names, pause))
        return {"metadata": {"annotations": {PAUSED_POLICIES: encode_pauses(paused)}}} | without_paused_entries(
            configuration
        )

    await update(client, targets["validate"], mark)
    await update(client, targets["mutate"], without_paused_entries)
    lines = [f"{name} is {pause}" for name in names]
    for line in lines:
        await post_event(client, installation, "PolicyPaused", line, warning=True)
    if not entries:
        lines.append("no entry of ours is registered, so the names could not be checked")
    failing = (
        on_it for entry in entries if entry["failurePolicy"] == "Fail" for _, on_it in _shares(entry, validating)
    )
    sharing = sorted({name for others in failing if {*others} & {*names} for name in others} - {*paused})
    try:
        if sharing:
            await probe(client, installation)
    except ProbeFailed as failure:
        opening = "if no replica answers," if failure.not_allowed else "but no replica answers, so"
        lines.append(
            f"{opening} its writes still fail: on its resources it shares an entry with {', '.join(sharing)}. "
            "Pause those too, or else only a full `webhookd pause` helps"
        )
        return lines, failure.not_allowed
    return lines, True


def _shares(entry: Object, configuration: Object) -> Iterator[tuple[Object, set[str]]]:
    """Yield each rule with the policies on it, or with all of the entry's if that is not recorded."""
    masks, names = _masks_of(entry, configuration), sorted({*names_in(entry)})
    for rule in entry.get("rules") or ():
        mask = int(masks.get(_resource_of(rule), "-1"), 16)
        yield rule, {owner_of(name) for position, name in enumerate(names) if mask >> position & 1}


def _masks_of(entry: Object, configuration: Object) -> dict[str, str]:
    """Return the leader's record of which of the entry's policies are on each resource, if there is one."""
    annotations = annotations_of(configuration)
    # Entries that were refused or are half written may be older than the record, and a witness has fewer names.
    is_recorded = annotations.get(STATE) == "enforcing" and entry["name"].startswith(POLICIES_PREFIX)
    return recorded_needs(annotations).shares.get(key_of(entry), {}) if is_recorded else {}


def _resource_of(rule: Object) -> str:
    return f"{rule['apiGroups'][0]}/{rule['resources'][0]}"


def _lacks_a_rule(configuration: Object, installation: Installation) -> bool:
    entries = [entry for entry in installation.policy_entries(configuration) if marker_of(entry) != WITNESS]
    there = {(key_of(entry), _resource_of(rule)) for entry in entries for rule in entry.get("rules") or ()}
    return not there >= {(key_of(entry), resource) for entry in entries for resource in _masks_of(entry, configuration)}


async def resume_policies(client: Client, installation: Installation, names: Sequence[str]) -> tuple[list[str], bool]:
    """Return the lines to show, and whether nothing is left to wait for."""
    validating, entries = await _read(client, installation)
    paused = policy_pauses(validating, client.now())
    _check_names(names := list(map(owner_of, names)), entries, paused)

    def lift(configuration: Object) -> Object:
        kept = {name: pause for name, pause in policy_pauses(configuration, client.now()).items() if name not in names}
        return {"metadata": {"annotations": {PAUSED_POLICIES: encode_pauses(kept)}}}

    await update(client, configurations_of(installation)["validate"], lift)
    resumed, who = [name for name in names if name in paused], await whoami(client)
    for name in resumed:
        await post_event(client, installation, "PolicyResumed", f"{name} is resumed by {who}")
    all_are_paused = is_paused(validating, client.now())
    registered = set() if all_are_paused else await _until_registered(client, installation, resumed)
    needed = "`webhookd resume` has ended the pause of all" if all_are_paused else "a ready leader has registered it"
    pending = f"is resumed, but is enforced only once {needed}"
    lines = [
        f"{name} {'was not paused' if name not in paused else 'is enforced again' if name in registered else pending}"
        for name in names
    ]
    return lines, all_are_paused or registered.issuperset(resumed)


def _check_names(names: Sequence[str], entries: list[Object], paused: Collection[str]) -> None:
    known = [*(name for entry in entries for name in policies_of(entry)), *paused]
    for name in names:
        if "/".join(map(check_dns_label, name.split("/"))) not in known and entries:
            raise WebhookdError(f"there is no policy {name!r}{suggest(name, known)}")


async def _until_registered(client: Client, installation: Installation, names: Collection[str]) -> set[str]:
    registered: set[str] = set()
    with suppress(TimeoutError):
        async with asyncio.timeout(_RESUME_SECONDS):
            while not registered.issuperset(names):
                await asyncio.sleep(0.2)
                found = [await client.get(target) or {} for target in configurations_of(installation).values()]
                registered = wholly_registered(found, installation)
    # No API server says that it uses the new entries. By the end of a round trip to a replica, both have caught up.
    with suppress(ProbeFailed):
        await probe(client, installation)
    return registered


def wholly_registered(configurations: Sequence[Object], installation: Installation) -> set[str]:
    """Return the policies of which no entry or rule is missing, or none while the leader is still writing."""
    entries = [entry for found in configurations for entry in found.get("webhooks") or ()]
    written = {name for found in configurations for name in recorded_expressions(found)}
    # `pause` removes entries and rules itself, and the leader writes one configuration at a time.
    lacks_a_rule = any(_lacks_a_rule(found, installation) for found in configurations)
    is_whole = written <= {entry["name"] for entry in entries} and not lacks_a_rule
    is_alike = (
        len({tuple(map(annotations_of(found).get, (NEEDS_REPLICA, FINGERPRINT))) for found in configurations}) == 1
    )
    # A companion does not count for its validator, since the mutating configuration is written first.
    names = {name for entry in installation.policy_entries(*configurations) for name in names_in(entry)}
    return names if is_whole and is_alike else set()


async def _read(client: Client, installation: Installation) -> tuple[Object, list[Object]]:
    """Return the validating configuration, and the policy entries of both."""
    found = {verb: await client.get(target) for verb, target in configurations_of(installation).items()}
    if not (validating := found["validate"]):
        raise not_installed(installation)
    return validating, installation.policy_entries(*found.values())
