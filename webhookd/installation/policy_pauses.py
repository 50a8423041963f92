"""The policies that a person has paused by name, as stored in an annotation of the validating configuration."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from webhookd.installation.annotations import PAUSED_POLICIES
from webhookd.kube.objects import annotations_of
from webhookd.timestamps import LAST_TIME, format_time


class PolicyPause(msgspec.Struct, frozen=True, omit_defaults=True):
    by: str = ""
    reason: str = ""
    until: float | None = None

    def __str__(self) -> str:
        ends = format_time(self.until) if self.until else "it is resumed"
        return f"paused by {self.by or 'someone'} until {ends}" + (f": {self.reason}" if self.reason else "")


def policy_pauses(configuration: Mapping[str, Any] | None, now: float) -> dict[str, PolicyPause]:
    """Return those that have not ended. An annotation that cannot be read pauses nothing."""
    with suppress(msgspec.DecodeError):
        stored = msgspec.json.decode(
            annotations_of(configuration).get(PAUSED_POLICIES, "{}"), type=dict[str, PolicyPause]
        )
        return {name: pause for name, pause in stored.items() if pause.until is None or now < pause.until < LAST_TIME}
    return {}


def encode_pauses(pauses: Mapping[str, PolicyPause]) -> str | None:
    return msgspec.json.encode(pauses, order="sorted").decode() if pauses else None
