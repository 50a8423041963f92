"""Label selectors, with the meaning that Kubernetes gives them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from webhookd.errors import LoadError, suggest

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_DNS = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_KEY = re.compile(rf"((?=[^/]{{1,253}}/){_DNS}(\.{_DNS})*/)?{_NAME}")
_VALUE = re.compile(f"({_NAME})?")


def check_label_key(key: object) -> str:
    if not isinstance(key, str) or not _KEY.fullmatch(key):
        raise LoadError(f"{key!r} is not a label key; write it like team or example.com/team")
    return key


def check_label_value(value: object) -> str:
    if not isinstance(value, str):
        raise LoadError(f"the label value {value!r} must be a string; put it in quotes")
    if not _VALUE.fullmatch(value):
        raise LoadError(f"{value!r} is not a label value; use at most 63 letters, digits, '-', '_' and '.'")
    return value


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    def as_expression(self) -> dict[str, Any]:
        return {"key": self.key, "operator": self.operator, **({"values": list(self.values)} if self.values else {})}

    def __str__(self) -> str:
        if self.values:
            return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"
        return self.key if self.operator == "Exists" else f"!{self.key}"


@dataclass(frozen=True)
class Selector:
    """Requirements in sorted order, so that two spellings of one selector are equal."""

    requirements: tuple[Requirement, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.holds(labels) for requirement in self.requirements)

    def matches_namespace(self, name: str, labels: Mapping[str, str] | None) -> bool | None:
        """None when the answer depends on labels that are not known."""
        known = {**(labels or {}), NAMESPACE_NAME_LABEL: name}
        decidable = [requirement for requirement in self.requirements if labels is not None or requirement.key in known]
        if not all(requirement.holds(known) for requirement in decidable):
            return False
        return True if len(decidable) == len(self.requirements) else None

    def as_expressions(self) -> list[dict[str, Any]]:
        return [requirement.as_expression() for requirement in self.requirements]

    def could_match(self) -> bool:
        values: dict[str, dict[str, list[set[str]]]] = {}
        for key, operator, listed in self.requirements:
            values.setdefault(key, {}).setdefault(operator, []).append(set(listed))
        for on_key in values.values():
            if "DoesNotExist" in on_key and on_key.keys() & {"In", "Exists"}:
                return False
            if "In" in on_key and not set.intersection(*on_key["In"]).difference(*on_key.get("NotIn", ())):
                return False
        return True

    @property
    def namespace_names(self) -> tuple[str, ...] | None:
        """The only namespaces that it can select, or None if it may select any."""
        named = (found.values for found in self.requirements if found[:2] == (NAMESPACE_NAME_LABEL, "In"))
        return next(named, None)


def parse_selector(given: object) -> Selector:
    """A Kubernetes LabelSelector, or a plain mapping that stands for its matchLabels."""
    if given is None:
        return Selector()
    if not isinstance(given, Mapping):
        raise LoadError("a selector is a mapping of labels, or of matchLabels and matchExpressions")
    sections = ("matchLabels", "matchExpressions")
    if not any(key in sections or isinstance(value, Mapping | list) for key, value in given.items()):
        given = {"matchLabels": given}
    _check_keys(given, sections)
    labels, expressions = given.get("matchLabels") or {}, given.get("matchExpressions") or []
    if not isinstance(labels, Mapping) or not isinstance(expressions, list | tuple):
        raise LoadError("matchLabels is a mapping and matchExpressions is a list")
    requirements = {Requirement(check_label_key(key), "In", (check_label_value(labels[key]),)) for key in labels}
    selector = Selector(tuple(sorted(requirements | set(map(_parse_expression, expressions)))))
    if not selector.could_match():
        raise LoadError(f"no labels can match {selector}; remove one of the requirements")
    return selector


def matches_label_selector(stored: Mapping[str, Any] | None, labels: Mapping[str, str]) -> bool:
    """For a selector read from the API server, which has checked it. An absent one matches nothing."""
    if stored is None:
        return False
    expressions = (
        Requirement(expression["key"], expression["operator"], tuple(expression.get("values") or ()))
        for expression in stored.get("matchExpressions") or ()
    )
    return (stored.get("matchLabels") or {}).items() <= labels.items() and Selector(tuple(expressions)).matches(labels)


def _check_keys(given: Mapping[Any, Any], known: tuple[str, ...]) -> None:
    for key in given:
        if key not in known:
            raise LoadError(f"unknown key {key!r}{suggest(key, known)}")


def _parse_expression(given: object) -> Requirement:
    if not isinstance(given, Mapping):
        raise LoadError("each of matchExpressions is a mapping of key, operator and values")
    _check_keys(given, ("key", "operator", "values"))
    written, values = given.get("operator"), given.get("values") or []
    operator = next((known for known in _OPERATORS if known.lower() == str(written).lower()), None)
    if operator is None:
        raise LoadError(f"unknown operator {written!r}{suggest(written, _OPERATORS)}")
    if not isinstance(values, list | tuple) or bool(values) != (operator in ("In", "NotIn")):
        raise LoadError("In and NotIn take a list of values; Exists and DoesNotExist take none")
    return Requirement(check_label_key(given.get("key")), operator, tuple(sorted(set(map(check_label_value, values)))))
