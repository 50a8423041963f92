"""Compiling and evaluating CEL variables and validations, for `use: cel` and ValidatingAdmissionPolicies."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from webhookd.cel.compiler import Declarations
from webhookd.cel.errors import CelError, CompileError, TooMuchWork, Unknown
from webhookd.cel.program import Program
from webhookd.cel.values import type_name
from webhookd.engine.cel_inputs import Inputs
from webhookd.errors import OptionError, suggest

_MAX_MESSAGE_BYTES = 5 * 1024
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Validation(NamedTuple):
    program: Program
    message: str
    message_program: Program | None
    field: str | None


class Failed(NamedTuple):
    validation: Validation
    message: str
    error: Exception | None = None  # set if the expression gave no answer


def read_items(
    option: str, items: object, required: Sequence[str], optional: Sequence[str] = ()
) -> list[dict[str, str]]:
    """Check a list of mappings whose values are all text. Raises OptionError."""
    if not isinstance(items, list | tuple):
        raise OptionError(option, f"give a list of mappings, each with {' and '.join(required)}")
    for index, item in enumerate(items):
        if not isinstance(item, Mapping):
            raise OptionError(option, f"each item is a mapping with {' and '.join(required)}", (index,))
        for key, value in item.items():
            if key not in (*required, *optional):
                raise OptionError(option, f"unknown key {key!r}{suggest(key, [*required, *optional])}", (index, key))
            if not isinstance(value, str | None):
                raise OptionError(option, f"{key} must be text; put it in quotes", (index, key))
        for key in required:
            if not (item.get(key) or "").strip():
                raise OptionError(option, f"add `{key}:`", (index,))
    return [{key: value for key, value in item.items() if value and value.strip()} for item in items]


def compile_item(option: str, index: int, key: str, source: str, declarations: Declarations) -> Program:
    try:
        return Program(source, declarations)
    except CompileError as error:
        raise OptionError(option, str(error), (index, key), error.offset) from None


class Rules:
    def __init__(self, variables: object, validations: object, declarations: Declarations) -> None:
        """Raises OptionError."""
        self.declarations = dict(declarations)
        self.variables: dict[str, Program] = {}
        for index, item in enumerate(read_items("variables", variables, ("name", "expression"))):
            name = f"variables.{item['name']}"
            if name in self.variables or not _IDENTIFIER.fullmatch(item["name"]):
                problem = "is taken" if name in self.variables else "must be of letters, digits and underscores"
                raise OptionError("variables", f"the name {item['name']!r} {problem}", (index, "name"))
            self.variables[name] = compile_item("variables", index, "expression", item["expression"], self.declarations)
            self.declarations[name] = None
        items = read_items(
            "validations", validations, ["expression"], ("message", "messageExpression", "field", "reason")
        )
        self.validations = [self._validation(index, item) for index, item in enumerate(items)]

    def _validation(self, index: int, item: dict[str, str]) -> Validation:
        programs = {
            key: compile_item("validations", index, key, item[key], self.declarations)
            for key in ("expression", "messageExpression")
            if key in item
        }
        message = item.get("message", "").strip() or f"failed expression: {item['expression'].strip()}"
        return Validation(programs["expression"], message, programs.get("messageExpression"), item.get("field"))

    def reads(self, name: str) -> bool:
        programs = [*self.variables.values()]
        programs += (
            program for found in self.validations for program in (found.program, found.message_program) if program
        )
        return any(name in program.inputs_used for program in programs)

    def failures(self, inputs: Inputs) -> list[Failed]:
        """Raises Interrupted."""
        failed = []
        for validation in self.validations:
            try:
                if not is_true(validation.program, inputs):
                    failed.append(Failed(validation, _message(validation, inputs)))
            except (CelError, TooMuchWork) as error:
                failed.append(Failed(validation, error_message(validation.program, error), error))
        return failed


def is_true(program: Program, inputs: Inputs) -> bool:
    value = program.evaluate(inputs, inputs.meter)
    if value is True or value is False:
        return value
    raise CelError(f"it gives a {type_name(value)}, not true or false")


def conditions_hold(conditions: Sequence[Program], inputs: Inputs) -> bool:
    """A false condition outweighs an error in another. Raises CelError, whose message names the expressions."""
    errors: list[tuple[Program, Exception]] = []
    for program in conditions:
        try:
            if not is_true(program, inputs):
                return False
        except (CelError, TooMuchWork) as error:
            errors.append((program, error))
    for _, raised in errors:
        if isinstance(raised, Unknown):
            raise raised
    if messages := list(dict.fromkeys(error_message(*found) for found in errors)):
        raise CelError(messages[0] if len(messages) == 1 else f"[{', '.join(messages)}]")
    return True


def error_message(program: Program, error: Exception) -> str:
    return f"expression '{program.source}' resulted in error: {error}"


def _message(validation: Validation, inputs: Inputs) -> str:
    """As in the API server, a messageExpression that fails or gives no usable line is passed over."""
    try:
        text: Any = validation.message_program and validation.message_program.evaluate(inputs, inputs.meter)
    except (CelError, TooMuchWork):
        return validation.message
    text = text.strip() if type(text) is str else ""
    is_usable = text and "\n" not in text and len(text.encode(errors="replace")) <= _MAX_MESSAGE_BYTES
    return str(text) if is_usable else validation.message
