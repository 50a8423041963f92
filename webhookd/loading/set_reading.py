"""Reading the spec of a ClusterPolicySet or PolicySet, which is a policy file."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from webhookd.documents.parser import Document, parse_documents
from webhookd.errors import LoadError, describe_exception
from webhookd.installation.policy_sets import SetRules, StoredSet
from webhookd.loading.assembly import PendingUse, check_gate
from webhookd.loading.exception_items import read_exemptions
from webhookd.loading.policy_items import read_policy
from webhookd.loading.set_limits import CLUSTER_CAPS, TENANT_CAPS, confine_exception, limited
from webhookd.loading.shapes import refuse_unknown
from webhookd.loading.tenant_patterns import check_patterns
from webhookd.loading.yaml_files import items_under
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption
from webhookd.policy.options import check_dns_label

# Configures a Python policy that is already loaded. It is also given the item. Raises LoadError.
UsePython = Callable[[PendingUse, dict[str, Any]], Policy]
_PLACE = re.compile(r"\bspec:(\d+)")


class TryAgain(Exception):
    """Nothing is known about the set, since the worker that holds the Python policies did not answer."""


@dataclass
class ReadSet:
    """An item that does not load is left out. That refuses a new set, but a stored one goes on with the others."""

    key: str
    namespace: str
    policies: list[Policy] = field(default_factory=list)
    exemptions: list[Exemption] = field(default_factory=list)  # with the names of their policies as they are written
    faults: list[str] = field(default_factory=list)


def read_set(given: StoredSet, document: Document, text: str, rules: SetRules, use_python: UsePython) -> ReadSet:
    found, spec = ReadSet(given.key, given.namespace), {} if given.spec is None else given.spec
    policies, exceptions = list[dict[str, Any]](), list[dict[str, Any]]()
    with _noting(found):
        policies, exceptions = _lists_of(given, spec, document, rules)
    for item in policies:
        with _noting(found):
            policy = read_policy(document, item, text)
            if isinstance(policy, PendingUse):
                policy = policy.configure({}) if given.namespace else use_python(policy, item)
            name, origin = f"{given.key}/{policy.name}", f"{document.file}:{document.line_of(item)}"
            if any(other.name == name for other in found.policies):
                raise document.error(item, "use", f"two policies are named {policy.name!r}; give one another `name`")
            check_gate(policy := replace(policy, name=name, origin=origin))
            found.policies.append(limited(policy, document, item, given.namespace, rules))
    for item in exceptions:
        with _noting(found):
            if given.namespace:
                confine_exception(document, item, given.namespace)
            found.exemptions += read_exemptions(document, item)
    return found


@contextmanager
def _noting(found: ReadSet) -> Iterator[None]:
    try:
        yield
    except TryAgain:
        raise
    except LoadError as error:
        found.faults.append(str(error))
    except Exception as error:  # whatever a set holds, it must stop no other
        found.faults.append(f"it could not be read: {describe_exception(error)}")


def _lists_of(
    given: StoredSet, spec: Any, document: Document, rules: SetRules
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    most_bytes, most_policies, most_exceptions = TENANT_CAPS if given.namespace else CLUSTER_CAPS
    try:
        check_dns_label(given.name)
    except LoadError as error:
        raise document.error(spec, None, f"metadata.name: {error}") from None
    if given.namespace and rules.tenant_resources is None:
        raise LoadError("this installation takes no PolicySets; set policySets.tenants.enabled=true")
    if not isinstance(spec, dict):
        raise document.error(spec, None, "spec: expected a mapping with `policies` or `exceptions`")
    refuse_unknown(document, spec, ["policies", "exceptions", *(key for key in spec if key.startswith("x-"))])
    policies, exceptions = (list(items_under(document, spec, key)) for key in ("policies", "exceptions"))
    named = sum(len(item["policy"]) if isinstance(item.get("policy"), list) else 1 for item in exceptions)
    for count, most, unit in (
        (len(msgspec.json.encode(spec)), most_bytes, "bytes"),
        (len(policies), most_policies, "policies"),
        (named, most_exceptions, "exceptions"),
    ):
        if count > most:
            raise document.error(spec, None, f"it has {count:,} {unit}, and a {given.kind} may have {most:,}; split it")
    if given.namespace:
        check_patterns(document, policies)
    return policies, exceptions


def read_stored(given: StoredSet, rules: SetRules, use_python: UsePython) -> ReadSet:
    """The API server keeps no lines, so a fault quotes its place."""
    found = ReadSet(given.key, given.namespace)
    with _noting(found):
        text = json.dumps(given.spec or {}, indent=1, ensure_ascii=False)
        (document,) = parse_documents(text, "spec")
        found = read_set(msgspec.structs.replace(given, spec=document.data), document, text, rules, use_python)

        def placed(said: str) -> str:
            return _PLACE.sub(lambda line: _place_of(document, text, int(line[1])), said, count=1)

        found.faults = list(map(placed, found.faults))
        found.policies = [replace(one, origin=f"{given.kind}/{given.key}") for one in found.policies]
        found.exemptions = [replace(one, origin=placed(one.origin).partition(", at")[0]) for one in found.exemptions]
    return found


def _place_of(document: Document, text: str, line: int) -> str:
    starts = [
        (document.line_of(item), f"spec.{key}[{position}]")
        for key, items in (document.data.items() if isinstance(document.data, dict) else ())
        for position, item in enumerate(items if isinstance(items, list) else ())
        if isinstance(item, dict) and item
    ]
    item = max((one for one in starts if one[0] <= line), default=(0, "spec"))[1]
    written = "".join(text.split("\n")[line - 1 : line]).strip(" ,[{")
    return f"{item}, at `{written[:60]}`" if written else item
