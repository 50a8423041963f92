"""Gates with one check removed, and the seeds of writes that such a gate wrongly skips.

A rare write is needed to catch some of them. Running this module searches for those, so that `make test` need not.
"""

import asyncio
import json
import random
import re
from unittest import mock

from tests.support.gate_cases import USERS, any_write, as_review, policies_by_built_in
from tests.support.reviews import engine_of
from tests.support.tools import ROOT
from webhookd.cel.meter import Meter
from webhookd.cel.parser import parse
from webhookd.cel.program import Program
from webhookd.cel.syntax import Call, Constant, Logical
from webhookd.engine.cel_inputs import REVIEW_INPUTS, Inputs
from webhookd.registration import deriving

SEEDS_FILE = ROOT / "tests/fixtures/telling-seeds.json"
_SEARCHED = 12_000


def judged_writes(policy, seeds):
    """Yield each seed whose write matches the policy, with that write and whether the policy acted on it."""
    engine = engine_of(policy)
    entries = engine.policy_set.entries[: 2 if policy.name == "protect-deletion" else 1]
    routes = list(map(engine.router.entry_route, entries))
    with asyncio.Runner() as runner:
        for seed in seeds:
            seeded = random.Random(seed)
            sent = as_review(
                *any_write(seeded, policy), seeded.choice(USERS), namespace=seeded.choice(["shop", "default"])
            )
            if matching := [route for route in routes if engine.router.plan(route, sent).direct]:
                yield seed, sent.copy(), not runner.run(engine.answer(matching[0], sent)).is_plain_allow


def _weakened(node):
    """Yield the tree with one of its checks taken for true, and that check."""
    if isinstance(node, Logical):
        children, rebuild = node.operands, lambda changed: node._replace(operands=changed)
    elif isinstance(node, Call) and node.function == "all":
        children, rebuild = node.arguments[1:], lambda changed: node._replace(arguments=[node.arguments[0], *changed])
    else:
        return
    for position, child in enumerate(children):
        is_check = isinstance(node, Logical) and node.operator == "&&" and not isinstance(child, Constant)
        for changed, removed in [*([(Constant(0, True), child)] if is_check else []), *_weakened(child)]:
            yield rebuild([*children[:position], changed, *children[position + 1 :]]), removed


def _gate_with(policy, text, tree):
    with (
        mock.patch.object(deriving, "_parse", lambda own: tree if own == text else parse(own)),
        mock.patch.object(deriving, "_spared", deriving._spared.__wrapped__),
    ):
        return Program(deriving.widest(policy)[0].text, REVIEW_INPUTS)


def first_catches(policies, writes):
    """Map each removed check to the number of a policy and the seed of a write that catches it, or to None."""
    catches = {}
    for number, policy in enumerate(policies):
        acted_on = [(seed, sent) for seed, sent, acted in writes[number] if acted]
        for text in (found.passes for found in policy.body.gate.checks):
            for tree, removed in [(Constant(0, True), parse(text)), *_weakened(parse(text))]:
                # The same words in another case's gate are the same check, which may be implied by another there.
                if not catches.get(name := re.sub(r"offset=\d+, ", "", repr(removed))):
                    spares = _gate_with(policy, text, tree).evaluate
                    found = (seed for seed, sent in acted_on if spares(Inputs(sent, meter := Meter(), {}, {}), meter))
                    catches[name] = next(((number, seed) for seed in found), None)
    return catches


def write_seeds():
    lines = []
    for use, policies in policies_by_built_in().items():
        found = first_catches(policies, [judged_writes(policy, range(_SEARCHED)) for policy in policies]).values()
        seeds = [
            sorted({catch[1] for catch in found if catch and catch[0] == number}) for number in range(len(policies))
        ]
        lines.append(f"  {json.dumps(use)}: {json.dumps(seeds)}")
    SEEDS_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_seeds()
