"""From a tree to closures. This is where unknown names and functions are found."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import Any

from webhookd.cel import access, code, libraries
from webhookd.cel.code import FIRST_LOCAL, INPUTS, Code
from webhookd.cel.errors import CelError, CompileError, Interrupted
from webhookd.cel.macros import MACROS, Loop, Macro
from webhookd.cel.meter import Meter
from webhookd.cel.overloads import FUNCTIONS, METHODS
from webhookd.cel.parser import MAX_DEPTH, TOO_DEEP
from webhookd.cel.syntax import (
    Call,
    Conditional,
    Constant,
    Index,
    ListOf,
    Logical,
    MapOf,
    Name,
    Node,
    Select,
    dotted_name,
)
from webhookd.cel.values import NOTHING, TYPE_NAMES, Optional, Type
from webhookd.errors import closest, suggest

# The inputs that an expression may name, each with its fields if they are known. A name may have a dot in it.
Declarations = Mapping[str, Collection[str] | None]
_TYPES = {name: Type(name) for name in (*TYPE_NAMES.values(), "net.IP", "net.CIDR")}
_FOLDING_LIMIT = 1000


class Compiler:
    def __init__(self, declarations: Declarations) -> None:
        self.inputs_used: set[str] = set()
        self.frame_size = FIRST_LOCAL
        self.nodes = 0
        self._declarations = declarations
        self._locals: list[str] = []
        self._constants: dict[Code, Any] = {}
        self._depth = 0

    def compile(self, node: Node) -> Code:
        self.nodes += 1
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise CompileError(TOO_DEEP, node.offset)
        match node:
            case Constant(_, value):
                compiled = self._constant(value)
            case Name() | Select() | Index():
                operand, steps = self._chain(node)
                compiled = access.chain(operand, steps) if steps else operand
            case Call():
                compiled = self._special_call(node) or self._call(node)
            case Logical(_, operator, operands):
                compiled = code.logical(list(map(self.compile, operands)), decisive=operator == "||")
            case Conditional(_, condition, if_true, if_false):
                compiled = code.conditional(*map(self.compile, (condition, if_true, if_false)))
            case ListOf(_, items):
                values = list(map(self.compile, [item.value for item in items]))
                pairs = list(zip(values, [item.optional for item in items], strict=True))
                compiled = self._folded(code.list_of(pairs), values)
            case MapOf(_, items):
                keys = list(map(self.compile, [item.key for item in items if item.key]))
                values = list(map(self.compile, [item.value for item in items]))
                triples = list(zip(keys, values, [item.optional for item in items], strict=True))
                compiled = self._folded(code.map_of(triples), [*keys, *values])
        self._depth -= 1
        return compiled

    def _constant(self, value: Any) -> Code:
        self._constants[compiled := code.constant(value)] = value
        return compiled

    def _folded(self, compiled: Code, parts: list[Code]) -> Code:
        """Work out now what depends only on constants. An error is left for later, since that code may never run."""
        if all(part in self._constants for part in parts):
            with suppress(CelError, Interrupted):
                return self._constant(compiled([Meter(_FOLDING_LIMIT, is_hurried=True)]))
        return compiled

    def _chain(self, node: Node) -> tuple[Code, list[access.Step]]:
        """Split `a.b[0].c` into where it starts and the steps from there."""
        links: list[Select | Index] = []
        while isinstance(node, Select | Index) and not self._is_type(node):
            links.insert(0, node)
            node = node.operand
            if len(links) > MAX_DEPTH:
                raise CompileError(TOO_DEEP, node.offset)
        if self._is_type(node):
            operand = self._constant(_TYPES[str(dotted_name(node))])
        else:
            operand = self._name(node, links) if isinstance(node, Name) else self.compile(node)
        steps = []
        for link in links:
            key = self.compile(link.key) if isinstance(link, Index) else self._constant(link.field)
            steps.append(access.Step(self._constants.get(key), None if key in self._constants else key, link.optional))
        return operand, steps

    def _is_type(self, node: Node) -> bool:
        return (name := dotted_name(node)) in _TYPES and str(name).partition(".")[0] not in self._locals

    def _name(self, node: Name, links: list[Select | Index]) -> Code:
        """Takes the first link away if it is part of the name, as in `variables.x`."""
        name = node.name
        if name in self._locals:
            return itemgetter(FIRST_LOCAL + len(self._locals) - 1 - self._locals[::-1].index(name))
        first = links[0] if links and isinstance(links[0], Select) else None
        optional = False
        if first and f"{name}.{first.field}" in self._declarations:
            name, optional = f"{name}.{first.field}", links.pop(0).optional
        elif name not in self._declarations:
            is_prefix = first and any(known.startswith(f"{name}.") for known in self._declarations)
            written = f"{name}.{first.field}" if first and is_prefix else name
            raise CompileError(
                f"unknown variable {written!r}{suggest(written, [*self._locals, *self._declarations])}", node.offset
            )
        elif first and (fields := self._declarations[name]) is not None and first.field not in fields:
            raise CompileError(f"{name} has no field {first.field!r}{suggest(first.field, fields)}", first.offset)
        self.inputs_used.add(name)
        return (lambda frame: Optional(frame[INPUTS][name])) if optional else lambda frame: frame[INPUTS][name]

    def _special_call(self, node: Call) -> Code | None:
        """Compile a call whose arguments are not simply evaluated first, or return None."""
        if node.target is None:
            return self._has(node) if node.function == "has" else None
        if macro := MACROS.get((node.function, len(node.arguments))):
            return self._macro(macro, node, self.compile(node.target))
        if node.function in ("or", "orValue") and len(node.arguments) == 1:
            return _fallback(self.compile(node.target), self.compile(node.arguments[0]), unwrap=node.function != "or")
        return None

    def _has(self, node: Call) -> Code:
        if len(node.arguments) != 1 or not isinstance(field := node.arguments[0], Select) or field.optional:
            raise CompileError(
                "has() takes a field, as in has(object.spec.type); for a key, write 'key' in map", node.offset
            )
        operand, steps = self._chain(field)
        return access.presence(operand, steps) if steps else lambda frame: operand(frame) is not NOTHING

    def _macro(self, macro: Macro, node: Call, target: Code) -> Code:
        names = [variable.name for variable in node.arguments[: macro.variables] if isinstance(variable, Name)]
        if len(set(names)) != macro.variables:
            example = "x" if macro.variables == 1 else "key, value"
            raise CompileError(f"name the loop's variables first, as in {node.function}({example}, ...)", node.offset)
        start = FIRST_LOCAL + len(self._locals)
        self._locals += names
        self.frame_size = max(self.frame_size, start + len(names))
        nodes_before = self.nodes
        bodies = list(map(self.compile, node.arguments[macro.variables :]))
        del self._locals[-len(names) :]
        place = start if len(names) == 1 else slice(start, start + 2)
        return macro.build(Loop(target, place, (self.nodes - nodes_before) // 4), *bodies)

    def _call(self, node: Call) -> Code:
        name, operands, table = node.function, node.arguments, FUNCTIONS
        if node.target is not None:
            if (qualified := f"{dotted_name(node.target)}.{name}") in FUNCTIONS:
                name = qualified
            else:
                operands, table = [node.target, *operands], METHODS
        if name not in table or len(operands) not in table[name].counts:
            raise CompileError(_why_not_callable(name, node, is_method=table is METHODS), node.offset)
        arguments = list(map(self.compile, operands))
        for position, argument in enumerate(arguments):
            if problem := libraries.literal_problem(name, position, self._constants.get(argument)):
                raise CompileError(problem, operands[position].offset)
        return self._folded(code.call(table[name], arguments), arguments)


def _fallback(optional: Code, alternative: Code, *, unwrap: bool) -> Code:
    """`or` and `orValue` evaluate their argument only if it is needed."""

    def run(frame: code.Frame) -> Any:
        if (found := optional(frame)) is NOTHING:
            return alternative(frame)
        return found.value if type(found) is Optional and unwrap else found

    return run


def _why_not_callable(name: str, node: Call, *, is_method: bool) -> str:
    own, other = (METHODS, FUNCTIONS) if is_method else (FUNCTIONS, METHODS)
    macros = {macro for macro, _ in MACROS} | {"or", "orValue"}
    if name in own or (is_method and name in macros):
        return f"{name} does not take {len(node.arguments)} argument(s)"
    if name in other or name in macros:
        return f"write it as {name}(value)" if is_method else f"write it as value.{name}(...)"
    prefix = dotted_name(node.target)
    written = f"{prefix}.{name}" if any(known.startswith(f"{prefix}.") for known in FUNCTIONS) else name
    meant = closest(written, [*METHODS, *FUNCTIONS, *macros, "has"])
    return f"unknown function {written!r}" + (
        f"; did you mean {meant!r}?" if meant else "; see the list in docs/reference/cel.md"
    )
