"""The options that every policy takes, checked once when it is defined."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from webhookd.errors import LoadError, OptionError, suggest
from webhookd.kube.selectors import NAMESPACE_NAME_LABEL, Requirement, Selector, check_label_key, parse_selector

# The API server takes 64 match conditions on an entry, and we may add one.
MAX_MATCH_CONDITIONS = 63
OWN_CONDITION_PREFIX = "webhookd/"
CHOICES = {
    "operations": ("CREATE", "UPDATE", "DELETE", "CONNECT", "*"),
    "mode": ("enforce", "warn", "audit"),
    "failure_policy": ("Fail", "Ignore"),
    "side_effects": ("None", "NoneOnDryRun"),
    "severity": ("critical", "high", "medium", "low", "info"),
    "workloads": ("warn", "enforce", "off"),
}
_MAX_MESSAGE_LENGTH = 500
_DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class CommonOptions(TypedDict, total=False):
    name: str
    operations: Sequence[str]
    mode: str
    message: str
    namespaces: Sequence[str]
    exclude_namespaces: Sequence[str]
    namespace_selector: Mapping[str, Any]
    object_selector: Mapping[str, Any]
    match_conditions: Sequence[Mapping[str, str]]
    failure_policy: str
    timeout_seconds: int
    side_effects: str
    gate: str | bool
    audit: bool
    severity: str
    category: str


class ValidateOptions(CommonOptions, total=False):
    allow_existing: bool
    workloads: str
    tenant_exceptions: bool


class MutateOptions(CommonOptions, total=False):
    reinvoke: bool


@dataclass(frozen=True)
class Options:
    name: str = ""
    operations: tuple[str, ...] = ()
    mode: str = "enforce"
    message: str = ""
    failure_policy: str = "Fail"
    timeout_seconds: int = 5
    side_effects: str = "None"
    allow_existing: bool = False
    workloads: str = "warn"
    audit: bool = True
    severity: str = ""
    category: str = ""
    reinvoke: bool = False
    tenant_exceptions: bool = False
    gate: str | bool | None = None  # CEL, or False for none; never True


def parse_options(given: Mapping[str, Any], *, mutates: bool) -> dict[str, Any]:
    """Return the fields of Options that were given, and the selectors and `match_conditions`."""
    known = (MutateOptions if mutates else ValidateOptions).__annotations__
    parsed: dict[str, Any] = {}
    for option, value in given.items():
        if option not in known:
            if option in Options.__annotations__:
                raise OptionError(option, f"only {'validators' if mutates else 'mutators'} take it; remove it")
            raise OptionError(option, f"unknown option{suggest(option, known)}")
        try:
            parsed[option] = _PARSERS[option](value) if option in _PARSERS else _choice(value, CHOICES[option])
        except LoadError as error:
            raise OptionError(option, str(error)) from None
    for option, operator in (("namespaces", "In"), ("exclude_namespaces", "NotIn")):
        if names := parsed.pop(option, None):
            named = Requirement(NAMESPACE_NAME_LABEL, operator, names)
            requirements = {named, *parsed.get("namespace_selector", Selector()).requirements}
            parsed["namespace_selector"] = Selector(tuple(sorted(requirements)))
            if operator == "NotIn" and not parsed["namespace_selector"].could_match():
                raise OptionError(option, "leaves out every namespace that the policy selects; remove one of them")
    return parsed


def check_dns_label(name: object) -> str:
    if not isinstance(name, str) or not _DNS_LABEL.fullmatch(name):
        raise LoadError(f"{name!r} is not a DNS label; use at most 63 lowercase letters, digits and hyphens")
    return name


def name_of(function: object, given: str | None = None) -> str:
    if given:
        return check_dns_label(given)
    derived = getattr(function, "__name__", "").strip("_").replace("_", "-").lower()
    if not _DNS_LABEL.fullmatch(derived):
        raise LoadError(f"{derived!r} cannot be used as a name; pass name= with a DNS label")
    return derived


def _choice(value: object, choices: tuple[str, ...]) -> str:
    for choice in choices:
        if choice.lower() == str(value).lower():
            return choice
    raise LoadError(f"unknown value {value!r}{suggest(value, choices)}")


def _operations(value: object) -> tuple[str, ...]:
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list | tuple | set) or not values:
        raise LoadError("give a list of CREATE, UPDATE, DELETE or CONNECT")
    return tuple(sorted({_choice(operation, CHOICES["operations"]) for operation in values}))


def _namespaces(value: object) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set | frozenset) or not names:
        raise LoadError("give a list of names, or leave it out")
    if any("*" in str(name) for name in names):
        raise LoadError("the API server matches whole names only; label the namespaces, and use a namespace selector")
    return tuple(sorted(set(map(check_dns_label, names))))


def _message(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= _MAX_MESSAGE_LENGTH:
        raise LoadError(f"give a text of at most {_MAX_MESSAGE_LENGTH} characters, such as a link to your wiki")
    return " ".join(value.split())


def _category(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= 100:
        raise LoadError("give a text of at most 100 characters, such as Pod Security")
    return " ".join(value.split())


def _gate(value: object) -> str | bool:
    if value is False or str(value).lower() == "false":
        return False
    if not isinstance(value, str) or value.strip().lower() in ("", "true"):
        raise LoadError("give a CEL expression that is true where the policy is needed, or false to always call it")
    return value.strip()


def _timeout(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= 30:
        raise LoadError(f"{value!r} is not a whole number from 1 to 30")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise LoadError(f"{value!r} is not true or false")
    return value


def _match_conditions(value: object) -> tuple[tuple[str, str], ...]:
    shape = "give a list of mappings, each with a name and a CEL expression"
    if not isinstance(value, list | tuple):
        raise LoadError(shape)
    conditions: dict[str, str] = {}
    for condition in value:
        if not isinstance(condition, Mapping) or set(condition) != {"name", "expression"}:
            raise LoadError(shape)
        name, expression = check_label_key(condition["name"]), condition["expression"]
        if not isinstance(expression, str) or not expression.strip():
            raise LoadError(shape)
        if name in conditions or name.startswith(OWN_CONDITION_PREFIX):
            raise LoadError(f"the name {name!r} is taken; choose another")
        conditions[name] = expression.strip()
    if len(conditions) > MAX_MATCH_CONDITIONS:
        raise LoadError(f"at most {MAX_MATCH_CONDITIONS} are allowed; join some with &&")
    return tuple(sorted(conditions.items()))


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "name": check_dns_label,
    "operations": _operations,
    "message": _message,
    "category": _category,
    "gate": _gate,
    "namespaces": _namespaces,
    "exclude_namespaces": _namespaces,
    "namespace_selector": parse_selector,
    "object_selector": parse_selector,
    "match_conditions": _match_conditions,
    "timeout_seconds": _timeout,
    "allow_existing": _flag,
    "reinvoke": _flag,
    "audit": _flag,
    "tenant_exceptions": _flag,
}
