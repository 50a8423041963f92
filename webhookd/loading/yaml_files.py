"""Reading `policies:` and `exceptions:` from a YAML file. Nothing in it is ever ignored."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from webhookd.documents.parser import Document, parse_documents
from webhookd.errors import LoadError, OptionError, suggest
from webhookd.kube.selectors import parse_selector
from webhookd.loading.error_places import locate_error
from webhookd.loading.file_format import BUILT_IN_POLICIES, EXCEPTION_KEYS, yaml_key
from webhookd.loading.shapes import read_value
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption
from webhookd.timestamps import LAST_TIME, parse_time

_DAY = 86400


def load_yaml(text: str, file: str) -> list[Any]:
    found: list[Any] = []
    for document in parse_documents(text, file):
        top = document.data
        if not isinstance(top, dict) or "apiVersion" in top:
            from webhookd.loading.native_files import read_objects  # brings in CEL

            found += read_objects(document, top, text)
            continue
        # As in Compose files, a key that starts with x- is a place to define anchors.
        _refuse_unknown(document, top, ["policies", "exceptions", *(key for key in top if key.startswith("x-"))])
        found += (_policy(document, item, text) for item in _items(document, top, "policies"))
        found += (_exemption(document, item) for item in _items(document, top, "exceptions"))
    return found


def _items(document: Document, top: dict[str, Any], key: str) -> Iterator[dict[str, Any]]:
    items = [] if top.get(key) is None else top[key]
    if not isinstance(items, list):
        raise document.error(top, key, f"{key}: expected a list; start each item with `- `")
    for index, item in enumerate(items):
        if not isinstance(item, dict):
            raise document.error(items, index, f"{key}: expected a mapping for each item")
        yield item


def _refuse_unknown(document: Document, mapping: dict[str, Any], known: Collection[str]) -> None:
    for key in mapping:
        if key not in known:
            raise document.error(mapping, key, f"unknown key {key!r}{suggest(key, known)}")


def _required(document: Document, mapping: dict[str, Any], key: str, meaning: str) -> str:
    if key not in mapping or not (text := read_value(document, mapping, key, str, key).strip()):
        raise document.error(mapping, key, f"add `{key}:`, {meaning}")
    return str(text)


def _policy(document: Document, item: dict[str, Any], text: str) -> Policy:
    use = _required(document, item, "use", f"one of: {', '.join(BUILT_IN_POLICIES)}")
    if not (built_in := BUILT_IN_POLICIES.get(use.lower())):
        raise document.error(item, "use", f"unknown use {use!r}{suggest(use, BUILT_IN_POLICIES)}")
    given = {} if item.get("with") is None else item["with"]
    if not isinstance(given, dict):
        raise document.error(item, "with", f"with: expected a mapping of {', '.join(built_in.parameters)}")
    _refuse_misplaced(document, item, built_in.parameters.keys() - built_in.options.keys(), "under `with:`")
    _refuse_misplaced(document, given, built_in.options.keys() - built_in.parameters.keys(), "beside `use:`")
    _refuse_unknown(document, item, ["use", "with", *built_in.options])
    _refuse_unknown(document, given, built_in.parameters)
    arguments = {}
    for key, parameter in built_in.parameters.items():
        if key in given:
            arguments[parameter.name] = read_value(document, given, key, parameter.annotation, key)
        elif parameter.default is parameter.empty:
            raise document.error(item, "with", f"{use} needs `{key}:` under `with:`")
    for key, (name, hint) in built_in.options.items():
        if key in item:
            _quote_labels(document, item[key] if key.endswith("Selector") else None)
            arguments[name] = read_value(document, item, key, hint, key)
    try:
        policy = built_in.function(**arguments)
    except OptionError as error:
        key = yaml_key(error.option)
        raise locate_error(document, given if key in given else item, key, error, text) from None
    except LoadError as error:
        raise document.error(item, "use", str(error)) from None
    return replace(policy, origin=f"{document.file}:{document.line_of(item)}")


def _refuse_misplaced(document: Document, mapping: dict[str, Any], keys: set[str], place: str) -> None:
    for key in sorted(keys & mapping.keys()):
        raise document.error(mapping, key, f"{key!r} belongs {place}; move it there")


def _quote_labels(document: Document, selector: Any) -> None:
    """Everything in a selector is text, so `enabled: true` and `version: 1.10` mean what they say."""
    if isinstance(selector, dict | list):
        for key in list(selector) if isinstance(selector, dict) else range(len(selector)):
            _quote_labels(document, selector[key])
            if isinstance(selector[key], bool | int | float):
                selector[key] = document.as_written(selector, key) or str(selector[key])


def _exemption(document: Document, item: dict[str, Any]) -> Exemption:
    _refuse_unknown(document, item, EXCEPTION_KEYS)
    _quote_labels(document, item.get("labels"))
    policy = _required(document, item, "policy", "the name of the policy to make an exception to")
    reason = _required(document, item, "reason", "saying why this exception exists")
    values = {key: read_value(document, item, key, EXCEPTION_KEYS[key], key) for key in item}
    criteria = [key for key in EXCEPTION_KEYS if key not in ("policy", "reason", "expires")]
    if not any(key in values for key in criteria):
        raise document.error(item, None, f"this exception would cover everything; add one of: {', '.join(criteria)}")
    for key in criteria:
        if key in values and not values[key]:
            raise document.error(item, key, f"{key}: is empty; list what it covers, or remove the key")
    for account in values.get("serviceAccounts", ()):
        if not re.fullmatch(r"[^/:]+/[^/:]+", account):
            raise document.error(item, "serviceAccounts", f"serviceAccounts: write {account!r} as NAMESPACE/NAME")
    try:
        labels = parse_selector(values.get("labels"))
    except LoadError as error:
        raise document.error(item, "labels", f"labels: {error}") from None
    if "labels" in values and not labels:
        raise document.error(item, "labels", "labels: is empty; list what it covers, or remove the key")
    return Exemption(
        policy=policy,
        reason=reason,
        namespaces=tuple(values.get("namespaces", ())),
        names=tuple(values.get("names", ())),
        labels=labels,
        users=tuple(values.get("users", ())),
        groups=tuple(values.get("groups", ())),
        service_accounts=tuple(values.get("serviceAccounts", ())),
        expires=_expiry(document, item, values["expires"]) if "expires" in values else None,
        origin=f"{document.file}:{document.line_of(item)}",
    )


def _expiry(document: Document, item: dict[str, Any], text: str) -> float:
    """A date holds through that whole day, in UTC."""
    try:
        if re.match(r"\d{4}-\d\d-\d\d", text):
            return max(1, min(parse_time(text) + (_DAY if len(text) == len("2030-01-31") else 0), LAST_TIME))
    except ValueError:
        pass
    raise document.error(item, "expires", f"expires: write {text!r} like 2030-01-31 or 2030-01-31T12:00:00Z")
