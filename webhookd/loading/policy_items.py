"""Reading an item of `policies:`, which uses a built-in or configures a Python policy."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from webhookd.documents.parser import Document
from webhookd.errors import LoadError, OptionError, exception_text, suggest
from webhookd.loading.assembly import PendingUse
from webhookd.loading.error_places import locate_error
from webhookd.loading.file_format import BUILT_IN_POLICIES, option_hints, yaml_key
from webhookd.loading.shapes import quote_labels, read_required, read_value, refuse_unknown
from webhookd.policy.definition import Policy, reconfigure
from webhookd.policy.introspection import keyword_parameters
from webhookd.policy.options import MutateOptions, ValidateOptions


@dataclass(frozen=True, eq=False)
class _Use:
    name: str
    document: Document
    item: dict[str, Any]
    text: str  # of the whole file

    def configure(self, loaded: Mapping[str, Policy]) -> Policy:
        if not (policy := loaded.get(self.name)):
            hint = suggest(self.name, [*BUILT_IN_POLICIES, *loaded]) or "; `webhookd policies` lists the built-ins"
            raise self.document.error(self.item, "use", f"unknown use {self.name!r}{hint}")
        parameters = {yaml_key(name): found for name, found in keyword_parameters(policy.body.function).items()}
        options = option_hints(
            MutateOptions if policy.mutates else ValidateOptions, resources=not policy.body.is_from_library
        )

        def read_parameter(given: dict[str, Any], key: str, parameter: inspect.Parameter) -> Any:
            return self._convert(given, key, _hint_of(policy, parameter))

        return self.read(
            parameters, options, read_parameter, lambda filled, changes: reconfigure(policy, changes, filled)
        )

    def read(
        self,
        parameters: Mapping[str, inspect.Parameter],
        options: Mapping[str, tuple[str, Any]],
        read_parameter: Callable[[dict[str, Any], str, inspect.Parameter], Any],
        make: Callable[[dict[str, Any], dict[str, Any]], Policy],
    ) -> Policy:
        """`make` takes what is under `with` and what is beside `use`, by their Python names."""
        document, item = self.document, self.item
        given = {} if item.get("with") is None else item["with"]
        if given and not parameters:
            raise document.error(item, "with", f"{self.name} takes no parameters; remove `with:`")
        if not isinstance(given, dict):
            raise document.error(item, "with", f"with: expected a mapping of {', '.join(parameters)}")
        self._refuse_misplaced(item, parameters.keys() - options.keys(), "under `with:`")
        self._refuse_misplaced(given, options.keys() - parameters.keys(), "beside `use:`")
        refuse_unknown(document, item, ["use", "with", *options])
        refuse_unknown(document, given, parameters)
        filled, chosen = {}, {}
        for key, parameter in parameters.items():
            if key in given:
                filled[parameter.name] = read_parameter(given, key, parameter)
            elif parameter.default is parameter.empty:
                raise document.error(item, "with", f"{self.name} needs `{key}:` under `with:`")
        for key, (name, hint) in options.items():
            if key in item:
                quote_labels(document, item[key] if key.endswith("Selector") else None)
                chosen[name] = read_value(document, item, key, hint, key)
        try:
            policy = make(filled, chosen)
        except OptionError as error:
            key = yaml_key(error.option)
            raise locate_error(document, given if key in given else item, key, error, self.text) from None
        except LoadError as error:
            raise document.error(item, "use", str(error)) from None
        return replace(policy, origin=f"{document.file}:{document.line_of(item)}")

    def _refuse_misplaced(self, mapping: dict[str, Any], keys: set[str], place: str) -> None:
        for key in sorted(keys & mapping.keys()):
            raise self.document.error(mapping, key, f"{key!r} belongs {place}; move it there")

    def _convert(self, given: dict[str, Any], key: str, hint: Any) -> Any:
        if hint in (str, list[str], Sequence[str], dict[str, str], Mapping[str, str]):
            # As for a built-in, `1.10` is text where text is wanted, and one value may stand for a list.
            general = {list[str]: Sequence[str], dict[str, str]: Mapping[str, str]}
            return read_value(self.document, given, key, general.get(hint, hint), key)
        try:
            return msgspec.convert(given[key], hint)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$")
            raise self.document.error(
                given, key, f"{key}{path.rstrip('`')}: {problem[0].lower()}{problem[1:]}"
            ) from None
        except TypeError as error:
            raise self.document.error(given, key, f"{key}: its type cannot be read from YAML: {error}") from None


def read_policy(document: Document, item: dict[str, Any], text: str) -> Policy | PendingUse:
    use = _Use(
        read_required(document, item, "use", "the name of a built-in or of a Python policy"), document, item, text
    )
    if not (built_in := BUILT_IN_POLICIES.get(use.name.lower())):
        return PendingUse(use.name, use.configure)
    return use.read(
        built_in.parameters,
        built_in.options,
        lambda given, key, parameter: read_value(document, given, key, parameter.annotation, key),
        lambda filled, chosen: built_in.function(**filled, **chosen),
    )


def _hint_of(policy: Policy, parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    # Only this one is resolved, since the request's own type may be imported just for a type checker.
    holder = type("Parameter", (), {"__annotations__": {"value": parameter.annotation}})
    try:
        names = getattr(inspect.unwrap(policy.body.function), "__globals__", {})
        return typing.get_type_hints(holder, names, include_extras=True)["value"]
    except Exception as error:
        raise LoadError(f"{policy.origin}: the type of {parameter.name}: {exception_text(error)}") from None
