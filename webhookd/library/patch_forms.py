"""The gate and the native form of `cel-patch`, both of which the API server evaluates."""

import re
from collections.abc import Sequence

from webhookd.cel.program import Program
from webhookd.cel.writing import all_hold, json_literal, literal, lookup
from webhookd.library.patch_steps import Step
from webhookd.policy.gate_checks import Check, GateChecks
from webhookd.policy.native_form import EACH, Edit, NativeForm, Path
from webhookd.registration.deriving import LIMITS, ROOMY, native_prover
from webhookd.registration.safe_terms import Unprovable, all_of

Variables = tuple[tuple[str, str], ...]


def gate_of(when: Program | None, steps: Sequence[Step], variables: Variables) -> GateChecks:
    is_done = all_hold(_is_done(step, "object", step.path) for step in steps)
    # Not `!when || is_done`, which would also be true where `when` raises.
    passes = f"(\n{when.source}\n) ? {is_done} : true" if when else is_done
    return GateChecks((Check(passes),), variables=variables, trusts_types=False)


def _is_done(step: Step, root: str, path: Path) -> str:
    def at(keys: Path) -> str:
        return root + "".join(f"[?{key if key.isdecimal() else literal(key)}]" for key in keys)

    if EACH in path:
        position = path.index(EACH)
        return f"{at(path[:position])}.orValue([]).all(item, {_is_done(step, 'item', path[position + 1 :])})"
    if not step.value or step.stored is None:
        has_parents = f"{at(path[:-1])}.hasValue() && " if step.leaves_parents else ""
        return f"{has_parents}!{at(path)}.hasValue()"
    value = literal(step.stored) if step.is_constant else f"(\n{step.value.source}\n)"
    if step.action == "append":
        return f"{at(path)}.orValue([]).exists(present, present == {value})"
    return f"{at(path)}.hasValue() && {at(path)}.value() == {value}"


def native_form_of(when: Program | None, steps: Sequence[Step], variables: Variables) -> NativeForm:
    prover = native_prover(variables)
    yes, no = (all_of(prover.surely(when.tree, wanted)).text for wanted in (True, False)) if when else ("true", "false")
    exact, edits = [], []
    for step in steps:
        if step.path.count(EACH) > 1 or any(key.isdecimal() for key in step.path):
            raise Unprovable("a path of it has a position, or `[*]` twice")
        items, rest = (
            (step.path[: step.path.index(EACH)], step.path[step.path.index(EACH) + 1 :])
            if EACH in step.path
            else ((), step.path)
        )
        place, value, guards, is_needed = lookup("item" if items else "object", rest), "", [], "true"
        if step.value:
            term = prover.value(step.value.tree)
            value, guards = term.text, [clause.text for clause in term.guards]
        if step.action == "append":
            if not step.is_constant or any(
                one.stored == step.stored and one.path == step.path for one in steps[: steps.index(step)]
            ):
                raise Unprovable("it appends a value that is not a constant, or appends one twice")
            present = f"dyn({place}.orValue([]))"
            guards.append(f"size({present}) <= {LIMITS[0].items}")
            # On the host's network, a port is stored with a hostPort too.
            guards += ["!has(object.spec.hostNetwork)"] if step.path[-1] == "ports" else []
            is_needed = f"!{present}.exists(present, dyn(present) == dyn({json_literal(step.stored)}))"
        # A list that is null, as `containers` may be, cannot be patched.
        holders = [
            f"dyn({lookup('item' if items else 'object', rest[:end])}.orValue({{}})) != null"
            for end in range(1, len(rest))
        ]
        checks = " && ".join([*holders, *guards]) or "true"
        if items:
            listed = f"dyn({lookup('object', items)}.orValue([]))"
            checks = (
                f"type({listed}) == list && size({listed}) <= {LIMITS[ROOMY].items} && {listed}.all(item, {checks})"
            )
        exact.append(checks)
        edits.append(Edit(step.action, step.path, value, f"{yes} && {is_needed}"))
    programs = filter(None, [when, *(step.value for step in steps if not step.is_constant)])
    written = " ".join([*(program.source for program in programs), *(source for _, source in variables)])
    plain = f"{no} || {yes} && {' && '.join(exact)}"
    return NativeForm((plain,), tuple(edits), reads=frozenset(re.findall(r"\w+", written)))
