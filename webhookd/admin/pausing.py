"""Pausing and resuming. A pause needs no replica: one write to each configuration removes its entries and marks it."""

from collections.abc import Callable
from contextlib import suppress

from webhookd.admin.survey import or_default
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.events import post_event
from webhookd.cluster.references import Ref, configurations_of
from webhookd.errors import WebhookdError
from webhookd.installation.annotations import MESSAGE, PAUSED, STATE
from webhookd.installation.names import Installation
from webhookd.installation.policy_pauses import policy_pauses
from webhookd.kube.objects import Object, annotations_of
from webhookd.timestamps import format_time

_ATTEMPTS = 20
_SELF_REVIEWS = Ref("authentication.k8s.io", "v1", "selfsubjectreviews")


async def update(client: Client, target: Ref, change: Callable[[Object], Object]) -> Object | None:
    """Read, change and write conditionally, again if the leader wrote in between. Return what was read."""
    for _ in range(_ATTEMPTS):
        found = await client.get(target)
        try:
            if found and (patch := change(found)):
                await client.patch(target, found, patch)
            return found
        except ApiError as error:
            if not error.is_stale:
                raise
    raise WebhookdError(f"{target} keeps changing; try again")


def not_installed(installation: Installation) -> WebhookdError:
    return WebhookdError(f"there is no installation named {installation.name}; check --name and --context")


async def whoami(client: Client) -> str:
    """A pause must not fail for want of a name, since another webhook may be refusing this request too."""
    with suppress(ApiError, KeyError):
        review = {"apiVersion": _SELF_REVIEWS.api_version, "kind": "SelfSubjectReview"}
        return str(
            (await client.request("POST", _SELF_REVIEWS, body=review, timeout=1))["status"]["userInfo"]["username"]
        )
    return ""


async def pause(client: Client, installation: Installation, seconds: float | None, reason: str = "") -> list[str]:
    """Return the lines to show."""
    until = format_time(client.now() + seconds) if seconds else None
    message = f"paused until {until or '`webhookd resume`'}: no policy is enforced"

    def change(configuration: Object) -> Object:
        return {
            "metadata": {"annotations": {PAUSED: until or "true", STATE: "paused", MESSAGE: message}},
            "webhooks": installation.other_entries(configuration),
        }

    # Validators go first, or for a moment they would refuse what a mutator used to fix.
    targets = list(reversed(configurations_of(installation).values()))
    if not any([await update(client, target, change) for target in targets]):
        raise not_installed(installation)
    await post_event(
        client, installation, "Paused", "; ".join(filter(None, [message, await whoami(client), reason])), warning=True
    )
    lines = [f"{installation.name} is {message}"]
    for target in targets:
        for configuration in await or_default(client.list_all(target._replace(name="")), [], lines):
            lines += (
                f"still in the way: the hand-written entry {entry['name']}; "
                f"remove it with `kubectl edit {target.plural}/{configuration['metadata']['name']}`"
                for entry in configuration.get("webhooks") or ()
                if installation.is_hand_written(entry, configuration) and entry["failurePolicy"] == "Fail"
            )
    return lines


async def resume(client: Client, installation: Installation) -> str:
    def change(configuration: Object) -> Object:
        lifted = {PAUSED: None, STATE: "waiting", MESSAGE: "resumed; waiting for a ready leader"}
        return {"metadata": {"annotations": lifted}} if PAUSED in annotations_of(configuration) else {}

    found = [await update(client, target, change) for target in configurations_of(installation).values()]
    if not any(found):
        raise not_installed(installation)
    single = ", ".join(name for configuration in found for name in policy_pauses(configuration, client.now()))
    reminder = f"\nstill paused: {single}; name them to resume them" if single else ""
    if not any(PAUSED in annotations_of(configuration) for configuration in found):
        return f"{installation.name} was not paused{reminder}"
    await post_event(client, installation, "Resumed", "resumed by a person")
    when = "once a ready leader passes the canary; `webhookd wait` tells when"
    return f"{installation.name} enforces again {when}{reminder}"
