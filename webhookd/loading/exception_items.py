"""Reading an item of `exceptions:`."""

import re
from collections.abc import Sequence
from typing import Any

from webhookd.documents.parser import Document
from webhookd.errors import LoadError
from webhookd.kube.selectors import Selector, parse_selector
from webhookd.kube.workload_owners import WorkloadName, parse_workload_name
from webhookd.loading.file_format import EXCEPTION_KEYS
from webhookd.loading.shapes import quote_labels, read_required, read_value, refuse_unknown
from webhookd.policy.exemption import Exemption
from webhookd.timestamps import LAST_TIME, parse_time

_DAY = 86400
_CRITERIA = [key for key in EXCEPTION_KEYS if key not in ("policy", "reason", "expires")]


def read_exemptions(document: Document, item: dict[str, Any]) -> list[Exemption]:
    """Return one for each policy that it names."""
    refuse_unknown(document, item, EXCEPTION_KEYS)
    if not item.get("policy"):
        raise document.error(item, "policy", "add `policy:`, the name of the policy to make an exception to")
    reason = read_required(document, item, "reason", "saying why this exception exists")
    values = {key: read_value(document, item, key, EXCEPTION_KEYS[key], key) for key in item}
    if not any(key in values for key in _CRITERIA):
        raise document.error(item, None, f"this exception would cover everything; add one of: {', '.join(_CRITERIA)}")
    values |= {key: _selector(document, item, key) for key in ("labels", "namespaceSelector") if key in item}
    for key in _CRITERIA:
        if key in values and not values[key]:
            raise document.error(item, key, f"{key}: is empty; list what it covers, or remove the key")
    for account in values.get("serviceAccounts", ()):
        if not re.fullmatch(r"[^/:]+/[^/:]+", account):
            raise document.error(item, "serviceAccounts", f"serviceAccounts: write {account!r} as NAMESPACE/NAME")
    workloads = _workloads(document, item, values.get("workloads", ()))
    if workloads and "namespaces" not in values:
        raise document.error(item, "workloads", "workloads: add `namespaces`, since any namespace can hold that name")
    return [
        Exemption(
            policy=policy.strip(),
            reason=reason,
            namespaces=tuple(values.get("namespaces", ())),
            namespace_selector=values.get("namespaceSelector", Selector()),
            names=tuple(values.get("names", ())),
            workloads=workloads,
            labels=values.get("labels", Selector()),
            users=tuple(values.get("users", ())),
            groups=tuple(values.get("groups", ())),
            service_accounts=tuple(values.get("serviceAccounts", ())),
            containers=tuple(values.get("containers", ())),
            images=tuple(values.get("images", ())),
            controls=tuple(values.get("controls", ())),
            expires=_expiry(document, item, values["expires"]) if "expires" in values else None,
            origin=f"{document.file}:{document.line_of(item)}",
        )
        for policy in dict.fromkeys(values["policy"])
    ]


def _workloads(document: Document, item: dict[str, Any], written: Sequence[str]) -> tuple[WorkloadName, ...]:
    try:
        return tuple(map(parse_workload_name, written))
    except LoadError as error:
        raise document.error(item, "workloads", f"workloads: {error}") from None


def _selector(document: Document, item: dict[str, Any], key: str) -> Selector:
    quote_labels(document, item[key])
    try:
        return parse_selector(item[key])
    except LoadError as error:
        raise document.error(item, key, f"{key}: {error}") from None


def _expiry(document: Document, item: dict[str, Any], text: str) -> float:
    """A date holds through that whole day, in UTC."""
    try:
        if re.match(r"\d{4}-\d\d-\d\d", text):
            return max(1, min(parse_time(text) + (_DAY if len(text) == len("2030-01-31") else 0), LAST_TIME))
    except ValueError:
        pass
    raise document.error(item, "expires", f"expires: write {text!r} like 2030-01-31 or 2030-01-31T12:00:00Z")
