"""Running a list of policies: built-ins in this process, and users' Python through a worker or another runner."""

from collections.abc import Mapping, Sequence
from time import monotonic
from typing import NamedTuple, Protocol

from webhookd.admission.review import Review
from webhookd.engine.answer import Answer, not_run, out_of_time
from webhookd.engine.calls import call_async, call_plain
from webhookd.installation.policy_sets import set_of
from webhookd.policy.context import Context, Deadline, current_context
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption
from webhookd.policy.registries import ImageVerifier

# For each policy, those of its exceptions that cover a review.
Covering = Mapping[Policy, Sequence[Exemption]]


class PythonRunner(Protocol):
    async def run(self, policies: Sequence[Policy], review: Review, context: Context) -> list[Answer]:
        """Return one answer for each policy, in time. A mutator sees the edits of those before it."""


class Live(NamedTuple):
    """What a replica lends to its audit."""

    python: PythonRunner | None = None
    images: ImageVerifier = ImageVerifier()


class Executor:
    """Runs built-ins here, since their cost is bounded, and hands all the Python of a review over in one call."""

    def __init__(self, python: PythonRunner | None = None) -> None:
        self._python = python

    async def run(
        self, policies: Sequence[Policy], review: Review, context: Context, covering: Covering
    ) -> list[Answer]:
        """The policies are all validators or all mutators."""
        on_trial = sum(policy.is_python_on_trial for policy in policies)
        if on_trial in (0, len(policies)):
            return await self._run(policies, review, context, covering)
        # Python that only warns or audits goes last and gets half the time left, so that it cannot cost a verdict.
        others = [policy for policy in policies if not policy.is_python_on_trial]
        answers = dict(zip(others, await self._run(others, review, context, covering), strict=True))
        context = context._replace(deadline=Deadline.after((context.deadline.reply_by - monotonic()) / 2))
        by_input: dict[Review, list[Policy]] = {}
        for policy in policies:
            if policy.is_python_on_trial:
                by_input.setdefault(review, []).append(policy)
            else:
                review = _after([answers[policy]], review)
        for given, tried in by_input.items():
            answers.update(zip(tried, await self._run(tried, given, context, covering), strict=True))
        return [answers[policy] for policy in policies]

    async def _run(
        self, policies: Sequence[Policy], review: Review, context: Context, covering: Covering
    ) -> list[Answer]:
        written_in_python = [index for index, policy in enumerate(policies) if policy.body.built_in is None]
        if not written_in_python:
            return await _run_built_ins(policies, review, context, covering)
        if self._python is None:
            raise RuntimeError("there are Python policies, and nothing to run them")
        if len(policies) > 1 and any(set_of(policy.name) for policy in policies):
            # A worker knows only the files' policies by name, so each of these goes by itself.
            answers: list[Answer] = []
            for policy in policies:
                answers += await self._run([policy], _after(answers, review), context, covering)
            return answers
        if len(written_in_python) == len(policies):
            return await self._python.run(policies, review, context)
        if not policies[0].mutates:
            theirs = iter(await self._python.run([policies[index] for index in written_in_python], review, context))
            built_ins = [policy for policy in policies if policy.body.built_in]
            ours = iter(await _run_built_ins(built_ins, review, context, covering))
            return [next(ours if policy.body.built_in else theirs) for policy in policies]
        # Mutators run in order, so the built-ins between two Python ones go along with them.
        first, end = written_in_python[0], written_in_python[-1] + 1
        answers = await _run_built_ins(policies[:first], review, context, covering)
        answers += await self._python.run(policies[first:end], _after(answers, review), context)
        if answers[-1].failure == "overloaded":
            return answers + not_run(len(policies) - end)
        return answers + await _run_built_ins(policies[end:], _after(answers, review), context, covering)


async def _run_built_ins(
    policies: Sequence[Policy], review: Review, context: Context, covering: Covering
) -> list[Answer]:
    answers = []
    for policy in policies:
        if context.deadline.caller_has_left():
            answers.append(out_of_time("the size of the object, or a lack of CPU,"))
            continue
        answers.append(answer := Answer())
        given = review.copy() if policy.mutates else review
        if policy.body.is_async:
            is_plain = policy not in covering and not policy.tenant
            own = context if is_plain else context._replace(exemptions=covering.get(policy, ()), tenant=policy.tenant)
            token = current_context.set(own)
            await call_async(policy, given, answer)
            current_context.reset(token)
        else:
            call_plain(policy, given, answer)
        if answer.edited:
            review = review.with_object(answer.edited)
    return answers


def _after(answers: list[Answer], review: Review) -> Review:
    return next((review.with_object(answer.edited) for answer in reversed(answers) if answer.edited), review)
