"""The annotations on an installation's objects, and what they mean. Their keys and values are a stored format."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from webhookd.errors import Problem
from webhookd.kube.objects import annotations_of
from webhookd.timestamps import parse_time

# On both configurations.
STATE = "webhookd/state"
MESSAGE = "webhookd/message"
FINGERPRINT = "webhookd/fingerprint"  # on the Lease too, where it is the holder's
PAUSED = "webhookd/paused"
PUBLISHED = "webhookd/published"
EXPRESSIONS = "webhookd/expressions"
NEEDS_REPLICA = "webhookd/needs-replica"  # a ReplicaNeeds, as JSON
# On the validating one only.
SCAN = "webhookd/scan"  # the token of the last `report --scan`
PAUSED_POLICIES = "webhookd/paused-policies"  # a PolicyPause for each paused policy, as JSON
# On the Lease: the holder's LeaderReport, as JSON.
REPORT = "webhookd/report"
# On the Secret.
LEAF_EXPIRY = "webhookd/leaf-expiry"
DROPPED = "webhookd/dropped"
ROTATE = "webhookd/rotate"
REVOKE = "webhookd/revoke"


def recorded_expressions(configuration: Mapping[str, Any] | None) -> dict[str, list[dict[str, Any]]]:
    """Return the namespace expressions that the leader last wrote, by the name of each entry that it wrote."""
    try:
        written = annotations_of(configuration).get(EXPRESSIONS, "")
        return msgspec.json.decode(written, type=dict[str, list[dict[str, Any]]])
    except msgspec.DecodeError:
        return {}


def belongs_to_argo_cd(obj: Mapping[str, Any]) -> bool:
    managers = {fields.get("manager") for fields in obj["metadata"].get("managedFields") or ()}
    return "argocd.argoproj.io/tracking-id" in annotations_of(obj) or "argocd-controller" in managers


def configuration_problem(subject: str, configuration: Mapping[str, Any] | None) -> Problem | None:
    """Say why the leader cannot put entries in one of our two configurations, and how to fix that."""
    if configuration is None:
        return Problem(f"{subject} does not exist", "`helm upgrade`, `kubectl apply` or a sync creates it")
    # Under Helm 3, a pre-delete hook swaps each configuration for an empty twin, which must stay empty.
    if "helm.sh/hook" in annotations_of(configuration):
        return Problem(
            f"{subject} is marked as Helm's uninstall hook, so it is left empty",
            f"unless an uninstall is under way, run `kubectl annotate {subject} helm.sh/hook-`",
        )
    return None


def paused_until(configuration: Mapping[str, Any] | None) -> float:
    """Return 0 if it is not paused. The annotation holds a time, or any word but `false` for a pause with no end."""
    written = annotations_of(configuration).get(PAUSED, "false")
    try:
        return 0 if written.lower() == "false" else parse_time(written)
    except ValueError:
        return math.inf


def is_paused(configuration: Mapping[str, Any] | None, now: float) -> bool:
    return now < paused_until(configuration)


def state_of(configurations: Collection[Mapping[str, Any] | None], now: float) -> str:
    """Return the worst state of the two configurations."""
    if any(is_paused(configuration, now) for configuration in configurations):
        return "paused"
    states = {annotations_of(configuration).get(STATE) for configuration in configurations}
    return "enforcing" if states == {"enforcing"} else "invalid" if "invalid" in states else "waiting"
