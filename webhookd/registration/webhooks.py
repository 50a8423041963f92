"""Entries as the API server stores them, with its defaults spelled out so that they can be compared."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

from webhookd.errors import LoadError
from webhookd.installation.canary import CANARY, CANARY_TIMEOUT_SECONDS
from webhookd.installation.names import CANARY_PATH, CONFIGURATION_KINDS, Installation
from webhookd.installation.policy_sets import CHECK_PATH, GROUP, PLURALS, PROOF
from webhookd.installation.stored_entries import POLICIES_PREFIX
from webhookd.kube.objects import Object
from webhookd.kube.resources import Resource, parse_resource
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL, Requirement, Selector
from webhookd.registration.entries import Entry, SharedOptions
from webhookd.registration.essential_writes import own_conditions


def policy_webhooks(
    entries: Sequence[Entry], installation: Installation, excluded_namespaces: Sequence[str], *, has_sets: bool = False
) -> dict[str, list[Object]]:
    """By verb, and without a caBundle."""
    excluded = Requirement(NAMESPACE_NAME_LABEL, "NotIn", tuple(sorted({installation.namespace, *excluded_namespaces})))
    webhooks: dict[str, list[Object]] = {verb: [] for verb in CONFIGURATION_KINDS}
    for entry in entries:
        namespaces = Selector((excluded, *entry.shared.namespace_selector.requirements))
        if not namespaces.could_match():
            policy = entry.bindings[0].policy
            raise LoadError(
                f"{policy.origin}: {policy.name} selects only namespaces that are never judged "
                f"({', '.join(excluded.values)}); change its selector or the excluded namespaces"
            )
        webhook = _webhook(
            POLICIES_PREFIX + entry.key,
            entry.path,
            replace(entry.shared, verb=entry.registered_as),
            entry.rules,
            installation,
        )
        webhook["namespaceSelector"] = _selector(namespaces)
        conditions = [
            *entry.shared.match_conditions,
            *own_conditions(entry.rules.keys(), installation, has_sets=has_sets),
        ]
        if conditions:
            webhook["matchConditions"] = [{"name": name, "expression": text} for name, text in conditions]
        webhooks[entry.registered_as].append(webhook)
    return webhooks


def canary_webhook(verb: str, installation: Installation) -> Object:
    """Matches only a label that the leader adds to our Lease inside a dry run."""
    shared = SharedOptions(
        verb=verb,
        version_key="v1",
        namespace_selector=Selector((Requirement(NAMESPACE_NAME_LABEL, "In", (installation.namespace,)),)),
        object_selector=Selector((Requirement(CANARY, "In", (installation.name,)),)),
        match_conditions=(),
        failure_policy="Fail",
        timeout_seconds=CANARY_TIMEOUT_SECONDS,
        side_effects="None",
        reinvoke=False,
    )
    return _webhook("canary", CANARY_PATH, shared, {parse_resource("leases"): {"UPDATE"}}, installation)


def proof_webhook(verb: str, installation: Installation, others: Sequence[Object]) -> Object:
    """A canary whose label names the other entries. If the API server calls it, it uses those too."""
    digest = hashlib.sha256(json.dumps([verb, others], sort_keys=True).encode()).hexdigest()[:20]
    return canary_webhook(verb, installation) | {
        "name": installation.entry_name("sets-proof"),
        "objectSelector": _selector(Selector((Requirement(PROOF, "In", (digest,)),))),
        "failurePolicy": "Ignore",
    }


def set_check_webhook(installation: Installation) -> Object:
    """Only for a quick error. The leader decides, so nothing is lost if this call fails."""
    shared = SharedOptions("validate", "v1", Selector(), Selector(), (), "Ignore", 2, "None", reinvoke=False)
    rules = {Resource(GROUP, "v1", plural): {"CREATE", "UPDATE"} for plural in PLURALS.values()}
    return _webhook("sets-check", CHECK_PATH, shared, rules, installation)


def _webhook(
    label: str, path: str, shared: SharedOptions, rules: dict[Resource, set[str]], installation: Installation
) -> Object:
    webhook = {
        "name": installation.entry_name(label),
        "admissionReviewVersions": ["v1"],
        "clientConfig": installation.client_config(path),
        "rules": [
            _rule(reading, operations) for resource, operations in rules.items() for reading in resource.readings
        ],
        "matchPolicy": "Equivalent",
        "namespaceSelector": _selector(shared.namespace_selector),
        "objectSelector": _selector(shared.object_selector),
        "failurePolicy": shared.failure_policy,
        "timeoutSeconds": shared.timeout_seconds,
        "sideEffects": shared.side_effects,
    }
    if shared.verb == "mutate":
        webhook["reinvocationPolicy"] = "IfNeeded" if shared.reinvoke else "Never"
    return webhook


def _rule(resource: Resource, operations: set[str]) -> Object:
    return {
        "apiGroups": [resource.group],
        "apiVersions": [resource.version],
        "resources": [resource.rule_name],
        "operations": sorted(operations),
        "scope": {True: "Namespaced", False: "Cluster", None: "*"}[resource.namespaced],
    }


def _selector(selector: Selector) -> Object:
    return {"matchExpressions": selector.as_expressions()} if selector else {}
