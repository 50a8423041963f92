"""A replica's workers: one for all of the users' code, and a second if some Python policies only warn or audit.

The code calls such a policy on trial. In a worker of its own it may crash, spin or leak, and still fail no write.
"""

from collections.abc import Callable, Sequence

from webhookd.admission.review import Review
from webhookd.engine.answer import Answer
from webhookd.installation.status import WorkerStatus
from webhookd.policy.cache import Cache
from webhookd.policy.context import Context
from webhookd.policy.definition import Policy
from webhookd.worker.dispatch import Dispatcher
from webhookd.worker.supervisor import Supervisor


class Workers:
    def __init__(self, main: Supervisor) -> None:
        """`main` has loaded the policies."""
        loaded = main.policy_set
        on_trial = {policy.is_python_on_trial for policy in loaded.policies if not policy.body.built_in}
        has_other_work = False in on_trial or loaded.checks or loaded.leader_tasks or loaded.conversions
        main.is_on_trial = not has_other_work
        self.main = main
        self.supervisors = [main, main.for_trials()] if True in on_trial and has_other_work else [main]
        self._dispatchers = list(map(Dispatcher, self.supervisors))
        self.convert = self._dispatchers[0].convert
        self.configure = self._dispatchers[0].configure

    async def run(self, policies: Sequence[Policy], review: Review, context: Context) -> list[Answer]:
        """Files that cannot be loaded twice, such as one that binds a port, keep all their policies in one worker."""
        is_apart = policies[0].is_python_on_trial and self.supervisors[-1].has_served
        return await self._dispatchers[-1 if is_apart else 0].run(policies, review, context)

    def follow(self, caches_are_filled: Callable[[], bool], on_replacement: Callable[[str], None]) -> None:
        for supervisor in self.supervisors:
            supervisor.caches_are_filled, supervisor.on_replacement = caches_are_filled, on_replacement

    def cache_changed(self, cache: Cache, place: tuple[str, str] | None) -> None:
        for supervisor in self.supervisors:
            supervisor.cache_changed(cache, place)

    def unready_reason(self) -> str | None:
        is_starting = any(not (second.has_served or second.has_failed) for second in self.supervisors[1:])
        waiting = "waiting for the worker of the policies that only warn or audit" if is_starting else None
        return self.main.unready_reason() or waiting

    def status(self) -> WorkerStatus:
        statuses = [supervisor.status() for supervisor in self.supervisors]
        counts: dict[tuple[str, str], int] = {}
        for cause, policy, count in (found for status in statuses for found in status.counts):
            counts[cause, policy] = counts.get((cause, policy), 0) + count
        return WorkerStatus(
            sum(status.alive for status in statuses),
            sum(status.memory_bytes for status in statuses),
            [(*key, count) for key, count in counts.items()],
            sorted((found for status in statuses for found in status.recent), key=lambda found: found.time),
        )
