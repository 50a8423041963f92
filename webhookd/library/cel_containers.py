"""Applying an exception's `containers` and `images` to a CEL rule, which does not say which container failed.

A validation that fails is tried again, with the excepted containers left out of its loop.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from webhookd.admission.review import Review
from webhookd.admission.violation import Violation
from webhookd.cel.errors import CelError, CompileError, TooMuchWork
from webhookd.cel.parser import parse
from webhookd.cel.program import Program
from webhookd.cel.syntax import (
    Call,
    Conditional,
    Constant,
    Index,
    Logical,
    Name,
    Node,
    Select,
    children_of,
    dotted_name,
)
from webhookd.engine.cel_inputs import Inputs
from webhookd.engine.cel_rules import Rules, Validation, is_true
from webhookd.field_paths import follow
from webhookd.kube.objects import CONTAINER_LISTS
from webhookd.kube.workloads import find_workload
from webhookd.policy.exemption import Exemption, Subjects

# The input that maps a name to the excepted containers and volumes that have it.
EXCEPTED = "_webhookd_excepted"
_LISTS = (*CONTAINER_LISTS, "volumes")


def excepted_items(review: Review, exemptions: Sequence[Exemption]) -> tuple[dict[str, list[Any]], str]:
    """Return the value of EXCEPTED, and the reasons of the exceptions that put something in it."""
    workload = find_workload(review.attributes.resource)
    spec, subjects = workload.path_to("spec") if workload else "spec", Subjects(review.object)
    by_name: dict[str, list[Any]] = {}
    reasons: dict[str, None] = {}
    for path in (f"{spec}.{name}" for name in _LISTS):
        items = follow(review.object, path)[1]
        for index, item in enumerate(items if isinstance(items, list) else ()):
            place = Violation("", f"{path}[{index}]")
            if exemption := next((found for found in exemptions if found.drops(place, subjects)), None):
                by_name.setdefault(str(follow(item, "name")[1]), []).append(item)
                reasons[exemption.reason] = None
    return by_name, "; ".join(reasons)


def skipping_programs(rules: Rules) -> dict[Validation, Program]:
    """Return the rewritten program of each validation that has a loop over containers."""
    skipper = _LoopSkipper({name: program.tree for name, program in rules.variables.items()})
    declarations, programs = rules.declarations | {EXCEPTED: None}, {}
    for validation in rules.validations:
        with suppress(CompileError, RecursionError):  # it is too deep with the addition, so it gets no exceptions
            if tree := skipper.rewritten(validation.program.tree):
                programs[validation] = Program(validation.program.source, declarations, tree)
    return programs


def passes(program: Program | None, inputs: Inputs) -> bool:
    with suppress(CelError, TooMuchWork):
        return program is not None and is_true(program, inputs)
    return False


class _LoopSkipper:
    """Rewrites only a loop that says "each container must...". In any other, skipping one could excuse the others."""

    def __init__(self, variables: Mapping[str, Node]) -> None:
        self._variables = variables

    def rewritten(self, validation: Node) -> Node | None:
        """Return None if it has no such loop."""
        changed = self._skipping(validation, True, in_loop=False, writes_out=True)
        return None if changed == validation else changed

    def _skipping(self, node: Node, wanted: bool, *, in_loop: bool, writes_out: bool) -> Node:
        """`wanted` is the value that the node must have for the validation to pass."""

        def inner(child: Node, value: bool = wanted) -> Node:
            return self._skipping(child, value, in_loop=in_loop, writes_out=writes_out)

        # Only one level is written out. Inside a loop, the loop's own variable could hide a name in it.
        if writes_out and (variable := self._variables.get(dotted_name(node) or "")):
            changed = self._skipping(variable, wanted, in_loop=False, writes_out=False)
            return node if changed == variable else changed
        if isinstance(node, Logical):
            needs_all = (node.operator == "&&") == wanted
            is_about_one = sum(map(self._reads_containers, node.operands)) <= 1
            return node._replace(operands=list(map(inner, node.operands))) if needs_all or is_about_one else node
        if isinstance(node, Conditional):
            return node._replace(if_true=inner(node.if_true), if_false=inner(node.if_false))
        if isinstance(node, Call) and node.function == "!":
            return node._replace(arguments=[inner(node.arguments[0], not wanted)])
        if isinstance(node, Call) and node.function == ("all" if wanted else "exists") and len(node.arguments) == 2:
            is_over_containers = in_loop or (node.target and self._reads_containers(node.target))
            return self._skipping_loop(node, wanted) if is_over_containers else node
        return node

    def _skipping_loop(self, loop: Call, wanted: bool) -> Node:
        item, body = loop.arguments
        assert isinstance(item, Name) and loop.target
        if isinstance(loop.target, Call) and loop.target.function == "map":
            return loop  # its items are no longer containers
        is_excepted = (
            f"(type({item.name}) == map && {item.name} in {EXCEPTED}[?{item.name}.?name.orValue('')].orValue([]))"
        )

        def excusing(part: Node) -> Node:
            """A part that is about the Pod, or about other containers too, still has to hold."""
            if isinstance(part, Logical) and (part.operator == "&&") == wanted:
                return part._replace(operands=list(map(excusing, part.operands)))
            is_about_item = any(dotted_name(node) == item.name for node in _walk(part, {}))
            changed = self._skipping(part, wanted, in_loop=is_about_item, writes_out=False)
            if not is_about_item or self._reads_containers(part):
                return changed
            operands = [parse(is_excepted if wanted else f"!{is_excepted}"), changed]
            return Logical(loop.offset, "||" if wanted else "&&", operands)

        return loop._replace(arguments=[item, excusing(body)])

    def _reads_containers(self, node: Node) -> bool:
        return any(map(_is_a_list, _walk(node, self._variables)))


def is_about_one_item(validation: Validation, rules: Rules) -> bool:
    """Whether its field names a container or a volume by position, and the expression reads no other."""
    if "[" not in (validation.field or ""):
        return False
    nodes = list(_walk(validation.program.tree, {name: program.tree for name, program in rules.variables.items()}))
    named = [
        node
        for node in nodes
        if isinstance(node, Index)
        and isinstance(node.operand, Select)
        and isinstance(node.key, Constant)
        and _is_a_list(node.operand)
        and f".{node.operand.field}[{node.key.value}]" in (validation.field or "")
    ]
    return bool(named) and len(named) == sum(map(_is_a_list, nodes))


def _is_a_list(node: Node) -> bool:
    if isinstance(node, Index):
        return isinstance(node.key, Constant) and node.key.value in _LISTS
    return isinstance(node, Select) and node.field in _LISTS


def _walk(node: Node, variables: Mapping[str, Node]) -> Iterator[Node]:
    """Go into each variable once. Asking only whether a list is there does not count as reading it."""
    waiting, seen = [node], set()
    while waiting:
        yield (current := waiting.pop())
        if isinstance(current, Call) and current.function == "has":
            waiting += children_of(current.arguments[0])
        else:
            waiting += children_of(current)
        if (name := dotted_name(current) or "") in variables and name not in seen:
            seen.add(name)
            waiting.append(variables[name])
