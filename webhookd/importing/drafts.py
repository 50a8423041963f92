"""Drafts: the webhookd policies that one imported policy becomes, before they have their final names."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from webhookd.importing.exactness import Strict, differs
from webhookd.importing.logic import Logic, any_of, negated, written
from webhookd.kube.objects import Object

WORKLOADS_NEED_A_REPLICA = (
    "a workload is judged by the Pod that it would make, and not by its own name or kind; "
    "that needs a replica, unless you give --workloads warn"
)


class Expression(Strict):
    name: str
    expression: str


class Validation(Strict):
    expression: str
    message: str = ""
    message_expression: str = ""
    reason: str = ""


class Piece(NamedTuple):
    """What a rule does to one operation on one resource."""

    resource: str
    operation: str
    item: Object  # a policy, with no name, resources or operations
    kind: tuple[str, str] = ("", "")  # its group and its name


@dataclass
class Draft:
    name: str
    item: Object
    rule: str = ""  # what a PolicyException calls it
    kinds: list[tuple[str, str]] = field(default_factory=list)


def drafts_of(name: str, pieces: Iterable[Piece], rule: str = "") -> list[Draft]:
    """Pieces that are alike share a policy."""
    by_item: dict[tuple[str, str], list[Piece]] = {}
    for piece in pieces:
        by_item.setdefault((json.dumps(piece.item), piece.resource), []).append(piece)
    drafts: dict[tuple[str, ...], Draft] = {}
    for (text, resource), alike in by_item.items():
        operations, (item, kind) = list(dict.fromkeys(piece.operation for piece in alike)), alike[0][2:]
        is_usual = operations == (["CREATE"] if item["use"] == "cel-patch" else ["CREATE", "UPDATE"])
        scope: Object = {"resources": []} | ({} if is_usual else {"operations": operations})
        is_later_operation = any(resource in other.item["resources"] for other in drafts.values())
        suffix = operations[0] if is_later_operation else resource.partition(".")[0]
        suffix = item["mode"] if any(other.item["mode"] != item["mode"] for other in drafts.values()) else suffix
        its_name = f"{name}-{suffix}" if drafts else name
        draft = drafts.setdefault((text, *operations), Draft(its_name, {"use": item["use"]} | scope | item, rule))
        draft.item["resources"].append(resource)
        draft.kinds.append(kind)
    return list(drafts.values())


def generated_rule(applies: Logic, admits: Logic, message: Object) -> Object | None:
    """Return the parameters of `use: cel`, or None if it could refuse nothing."""
    if (passes := any_of(negated(applies), admits)) is True:
        return None
    return {"validations": [{"expression": written(passes), **message}]}


def copied_rules(
    applies: Logic, conditions: Sequence[str], variables: Sequence[Expression], validations: Sequence[Validation]
) -> Object:
    """Match conditions join the rule, since each distinct one would cost an entry and rule out `workloads`."""
    listed = [{"name": one.name, "expression": _tidy(one.expression)} for one in variables]
    tests = [*([] if applies is True else [written(applies)]), *map(_tidy, conditions)]
    name = "applies"
    while any(one.name == name for one in variables):
        name += "Too"
    if tests:
        listed.append({"name": name, "expression": " &&\n".join(map(bracketed, tests)) if tests[1:] else tests[0]})
    rules = []
    for one in validations:
        # With ||, an error in a condition would be lost whenever the rule holds.
        test = f"!variables.{name} ? true :\n{_tidy(one.expression)}" if tests else _tidy(one.expression)
        texts = {"message": one_line(one.message), "messageExpression": _tidy(one.message_expression)}
        rules.append({"expression": test} | {key: text for key, text in texts.items() if text})
    return ({"variables": listed} if listed else {}) | {"validations": rules}


def bracketed(expression: str) -> str:
    return f"({expression}\n)" if "//" in expression else f"({expression})"


def _tidy(expression: str) -> str:
    """Long lines are broken between operands. Text in quotes and comments stay as they are."""
    tokens = r"""[rR]"(?!"")[^"\n]*"|[rR]'(?!'')[^'\n]*'|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|//.*|\n|&& |\|\| |."""
    if '"""' in expression or "'''" in expression:
        return expression.strip()
    lines = [""]
    for token in re.findall(tokens, expression.strip()):
        lines[-1] += token.strip("\n")
        if token == "\n" or (token in ("&& ", "|| ") and len(lines[-1]) > 70):
            lines.append("")
    return "\n".join(line.rstrip() for line in lines if line.strip())


def one_line(message: str) -> str:
    return " ".join(message.split())


def preview_option(is_generated: bool, workloads: str) -> dict[str, Any]:
    """For a validator of Pods. `is_generated` says whether the original also judged their controllers."""
    if is_generated:
        differs(WORKLOADS_NEED_A_REPLICA if workloads == "enforce" else "a bad workload gets only a warning")
    return {"workloads": workloads if is_generated else "off"}
