"""The merge patches that bring one of our two configurations up to date. An empty patch means that it already is."""

import json
from collections.abc import Sequence

from webhookd.installation.annotations import (
    EXPRESSIONS,
    FINGERPRINT,
    MESSAGE,
    NEEDS_REPLICA,
    PAUSED,
    STATE,
    recorded_expressions,
)
from webhookd.installation.names import Installation
from webhookd.kube.objects import Object, annotations_of
from webhookd.pki.bundles import with_bundle

ENFORCING_MESSAGE = "the entries are current"
_AKS_OPT_OUT, _AKS_KEYS = "admissions.enforcer/disabled", ("control-plane", "kubernetes.azure.com/managedby")


def annotate(configuration: Object, wanted: dict[str, str | None]) -> Object:
    live = annotations_of(configuration)
    changed = {key: value for key, value in wanted.items() if live.get(key) != value}
    return {"metadata": {"annotations": changed}} if changed else {}


def canary_patch(configuration: Object, canary: Object, bundle: str) -> Object:
    live = configuration.get("webhooks") or []
    (wanted,) = _keeping_foreign_expressions([with_bundle(canary, bundle)], configuration)
    if wanted in live:
        return {}
    return {"webhooks": [wanted, *(entry for entry in live if entry["name"] != canary["name"])]}


def enforce_patch(
    configuration: Object,
    installation: Installation,
    wanted: Sequence[Object],
    bundle: str,
    fingerprint: str,
    needs: str | None,
    refusal: str,
) -> Object:
    """`refusal` says which entries the API server refuses, if it does."""
    entries = _keeping_foreign_expressions([with_bundle(entry, bundle) for entry in wanted], configuration)
    # Record our expressions. Otherwise an expression that we stop using would look like another writer's, and stay.
    ours = {entry["name"]: _expressions(entry) for entry in wanted}
    annotations = {
        STATE: "invalid" if refusal else "enforcing",
        FINGERPRINT: fingerprint,
        EXPRESSIONS: json.dumps(ours, separators=(",", ":")) if ours else None,
        NEEDS_REPLICA: needs,
        PAUSED: None,
    }
    patch = annotate(configuration, annotations) | _replace_policy_entries(configuration, installation, entries)
    return patch and patch | annotate(configuration, {**annotations, MESSAGE: refusal or ENFORCING_MESSAGE})


def pause_patch(configuration: Object, installation: Installation) -> Object:
    annotations: dict[str, str | None] = {STATE: "paused", MESSAGE: "paused by a person; run `webhookd resume`"}
    return annotate(configuration, annotations) | _replace_policy_entries(configuration, installation, [])


def _replace_policy_entries(configuration: Object, installation: Installation, entries: list[Object]) -> Object:
    if installation.policy_entries(configuration) == entries:
        return {}
    return {"webhooks": [*installation.other_entries(configuration), *entries]}


def _expressions(entry: Object) -> list[Object]:
    return (entry.get("namespaceSelector") or {}).get("matchExpressions") or []


def _keeping_foreign_expressions(entries: Sequence[Object], configuration: Object) -> list[Object]:
    """AKS adds expressions to every entry, again and again if they are removed. So keep them, in the live order."""
    live = {entry["name"]: _expressions(entry) for entry in configuration.get("webhooks") or ()}
    if annotations_of(configuration).get(_AKS_OPT_OUT) == "true":
        live = {name: [one for one in listed if one["key"] not in _AKS_KEYS] for name, listed in live.items()}
    recorded = recorded_expressions(configuration)

    def merged(entry: Object) -> Object:
        ours, retired = _expressions(entry), recorded.get(entry["name"], ())
        kept = [found for found in live.get(entry["name"], ()) if found in ours or found not in retired]
        added = [expression for expression in ours if expression not in kept]
        # The API server drops an empty list, and the entry would then never compare equal.
        return {**entry, "namespaceSelector": {"matchExpressions": [*kept, *added]} if kept or added else {}}

    return list(map(merged, entries))
