"""Comparing a gate that was derived from Python with what the policy does."""

import asyncio
import itertools
import json
import sys
from pathlib import Path

from tests.support.tools import ROOT
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.engine.answer import Answer
from webhookd.engine.calls import call_async, call_plain
from webhookd.engine.cel_inputs import REVIEW_INPUTS, Inputs
from webhookd.engine.engine import Engine
from webhookd.engine.snapshot import Current
from webhookd.loading.sources import load
from webhookd.registration.planning import plan_gates

CORPUS = ROOT / "tests/fixtures/python-policies"
_numbers = itertools.count()


class _InThisThread:
    async def run(self, policies, review, context):
        answers = [Answer() for _ in policies]
        for policy, answer in zip(policies, answers, strict=True):
            given = review.copy()
            await call_async(policy, given, answer) if policy.body.is_async else call_plain(policy, given, answer)
            answer.edits_object = not policy.mutates and given.was_edited()
        return answers


class Derived:
    """A module's policies. If it has a function `edit`, that is called once they have been loaded."""

    def __init__(self, folder, text):
        self.text, path = text, Path(folder, f"program_{next(_numbers)}.py")
        path.write_text(text)
        self.policy_set = load([path])
        path.unlink()
        self.policy = self.policy_set.policies[0]
        vars(sys.modules.pop(path.stem)).get("edit", lambda: None)()
        self._engine = Engine(Current(self.policy_set), _InThisThread())
        plan = plan_gates(self.policy_set.entries, witness="none")
        self.gates = [plan.expressions.get(entry.key) for entry in self.policy_set.entries]
        self._programs = [gate and Program(gate, REVIEW_INPUTS) for gate in self.gates]

    def skips(self, sent, entry=0):
        """Raises if the gate does."""
        program = self._programs[entry]
        return bool(program) and not program.evaluate(Inputs(sent, meter := Meter(), {}, {}), meter)

    def acts(self, sent, entry=0):
        route = self._engine.router.entry_route(self.policy_set.entries[entry])
        verdict = asyncio.run(self._engine.answer(route, sent.copy()))
        return any(
            outcome.result not in ("allowed", "excepted") or outcome.answer.warnings for outcome in verdict.outcomes
        )


def corpus(part):
    """Yield each policy's file, and its good and bad cases as the arguments of `admit`."""
    for path in sorted((CORPUS / part).glob("*.py")):
        cases = json.loads(path.with_suffix(".json").read_text())
        yield path, *([{"obj": case.pop("object"), **case} for case in cases[which]] for which in ("good", "bad"))
