"""The keys of a YAML policy file, derived from the Python signatures so that the two cannot drift."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from webhookd import library
from webhookd.loading.shapes import json_schema
from webhookd.policy.definition import Policy
from webhookd.policy.options import CHOICES, MutateOptions

EXCEPTION_KEYS: dict[str, Any] = {
    "policy": Sequence[str],
    "reason": str,
    "namespaces": Sequence[str],
    "namespaceSelector": Mapping[str, Any],
    "names": Sequence[str],
    "workloads": Sequence[str],
    "labels": Mapping[str, Any],
    "users": Sequence[str],
    "groups": Sequence[str],
    "serviceAccounts": Sequence[str],
    "containers": Sequence[str],
    "images": Sequence[str],
    "controls": Sequence[str],
    "expires": str,
}
WORKLOAD_KIND_KEYS = ("resource", "template")


def yaml_key(python_name: str) -> str:
    return re.sub(r"_(.?)", lambda match: match[1].upper(), python_name)


def option_hints(options: type, *, resources: bool) -> dict[str, tuple[str, Any]]:
    hints = options.__annotations__
    hints = hints | ({"resources": Sequence[str]} if resources else {})
    return {yaml_key(name): (name, hint) for name, hint in hints.items()}


@dataclass(frozen=True)
class BuiltInPolicy:
    function: Callable[..., Policy]

    @property
    def use(self) -> str:
        return self.function.__name__.replace("_", "-")

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """Those under `with`, by YAML key."""
        every = inspect.signature(self.function).parameters.values()
        return {
            yaml_key(parameter.name): parameter for parameter in every if parameter.name not in ("options", "resources")
        }

    @property
    def options(self) -> dict[str, tuple[str, Any]]:
        """The Python name and the type of those beside `use`, by YAML key."""
        return option_hints(self._options_type, resources="resources" in inspect.signature(self.function).parameters)

    @property
    def mutates(self) -> bool:
        return self._options_type is MutateOptions

    @property
    def _options_type(self) -> Any:
        return get_args(self.function.__annotations__["options"])[0]


BUILT_IN_POLICIES = {
    built_in.use: built_in
    for built_in in (BuiltInPolicy(getattr(library, name)) for name in library.__all__)
    if built_in.function.__annotations__.get("return") is Policy
}


def file_schema() -> dict[str, Any]:
    """The JSON Schema of a policy file, for editors."""
    python_policy = {"type": "string", "description": "The name of a Python policy"}
    policy = {
        "type": "object",
        "required": ["use"],
        "properties": {"use": {"anyOf": [{"enum": list(BUILT_IN_POLICIES)}, python_policy]}},
        "allOf": [
            {"if": {"properties": {"use": {"const": use}}, "required": ["use"]}, "then": _policy_schema(built_in)}
            for use, built_in in BUILT_IN_POLICIES.items()
        ],
    }
    exception = _closed({key: json_schema(hint) for key, hint in EXCEPTION_KEYS.items()}, ["policy", "reason"])
    workload_kind = _closed({key: {"type": "string"} for key in WORKLOAD_KIND_KEYS}, list(WORKLOAD_KIND_KEYS))
    items = {"policies": policy, "exceptions": exception, "workloadKinds": workload_kind}
    lists = {key: {"type": "array", "items": item} for key, item in items.items()}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "webhookd policy file",
        **_closed(lists, []),
        "patternProperties": {"^x-": {}},
    }


def _policy_schema(built_in: BuiltInPolicy) -> dict[str, Any]:
    parameters = built_in.parameters
    required = [key for key, parameter in parameters.items() if parameter.default is parameter.empty]
    properties = {
        "use": {"description": built_in.description.partition("\n")[0]},
        "with": _closed({key: json_schema(parameter.annotation) for key, parameter in parameters.items()}, required),
    }
    for key, (name, hint) in built_in.options.items():
        properties[key] = json_schema(hint)
        if name in CHOICES:
            words = {"enum": sorted({form for word in CHOICES[name] for form in (word, word.lower())})}
            properties[key] = {"anyOf": [words, {"type": "array", "items": words}]} if name == "operations" else words
    return _closed(properties, ["with"] if required else [])


def _closed(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
