"""A PolicySet's `status.applying`, which shows a tenant the platform's policies: writing it, and reading it back."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from webhookd.documents.parser import Document
from webhookd.engine.policy_set import PolicySet
from webhookd.installation.names import owner_of
from webhookd.kube.objects import Object
from webhookd.kube.selectors import Selector
from webhookd.loading.exception_items import read_exemptions
from webhookd.loading.file_format import BUILT_IN_POLICIES, EXCEPTION_KEYS, yaml_key
from webhookd.loading.policy_items import read_policy
from webhookd.loading.yaml_files import items_under
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption
from webhookd.timestamps import format_time

_MOST_BYTES = 128 * 1024


def applying_to(namespace: str, policy_set: PolicySet) -> Object:
    """Return it as a policy file. `notShown` names the policies that need Python, a registry or more room."""
    shown: Object = {"policies": [], "exceptions": [], "notShown": []}
    room = _MOST_BYTES
    for policy in (one for one in policy_set.policies if not one.tenant and owner_of(one.name) == one.name):
        if policy.match.namespace_selector.matches_namespace(namespace, None) is False:
            continue
        exceptions = [_exception_item(one, namespace) for one in policy.match.exemptions if _reaches(one, namespace)]
        item = _policy_item(policy)
        room -= len(msgspec.json.encode([item, exceptions]))
        if item and room > 0:
            shown["policies"].append(item)
        else:
            shown["notShown"].append(policy.name)
        shown["exceptions"] += exceptions if room > 0 else []
    plain: Object = msgspec.json.decode(msgspec.json.encode(shown))
    return plain


def _reaches(exemption: Exemption, namespace: str) -> bool:
    """A tenant's own exceptions are in its sets."""
    is_named = any(fnmatchcase(namespace, pattern) for pattern in exemption.namespaces or ["*"])
    is_selected = exemption.namespace_selector.matches_namespace(namespace, None) is not False
    return is_named and is_selected and not exemption.tenant


def _policy_item(policy: Policy) -> Object | None:
    if not (call := policy.body.built_in) or policy.needs.registries:
        return None
    built_in = BUILT_IN_POLICIES[call.function.replace("_", "-")]
    given = {yaml_key(name): value for name, value in call.arguments.items() if value is not None}
    parameters = {key: given.pop(key) for key in built_in.parameters if key in given}
    return {"use": built_in.use, **given, "name": policy.name} | ({"with": parameters} if parameters else {})


def _exception_item(exemption: Exemption, namespace: str) -> Object:
    def written(value: Any) -> Any:
        if isinstance(value, Selector):
            return {"matchExpressions": value.as_expressions()}
        return list(map(str, value)) if isinstance(value, tuple) else value

    fields = {yaml_key(name): value for name, value in vars(exemption).items() if value}
    item = {key: written(fields[key]) for key in EXCEPTION_KEYS if key in fields} | {"namespaces": [namespace]}
    return item | ({"expires": format_time(exemption.expires)} if exemption.expires else {})


def read_applying(document: Document, shown: Object, text: str) -> Iterator[Policy]:
    """Yield the policies, each with its exceptions. Raises LoadError."""
    exemptions = [one for item in items_under(document, shown, "exceptions") for one in read_exemptions(document, item)]
    for item in items_under(document, shown, "policies"):
        name = str(item.pop("name", ""))
        policy = read_policy(document, item, text)
        policy = policy if isinstance(policy, Policy) else policy.configure({})
        own = tuple(exemption for exemption in exemptions if exemption.policy == name)
        yield replace(policy, name=name or policy.name, match=replace(policy.match, exemptions=own))
