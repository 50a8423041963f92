"""Loading a replica's policies: in the server if they are all built-ins in YAML, and otherwise in a worker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from webhookd.background import running
from webhookd.engine.policy_set import PolicySet
from webhookd.loading.sources import holds_only_yaml, load
from webhookd.worker.process import WorkerProcess
from webhookd.worker.settings import WorkerSettings
from webhookd.worker.supervisor import Supervisor
from webhookd.worker.workers import Workers


class PolicyLoading:
    def __init__(self, settings: WorkerSettings) -> None:
        """Begin at once, so that a worker loads while the server is still importing. Raises LoadError."""
        self._settings = settings
        self._built_ins = load(settings.sources) if holds_only_yaml(settings.sources) else None
        # A built-in needs the worker too if it has a pattern that only Python can compile.
        if self._built_ins and not all(policy.body.built_in for policy in self._built_ins.policies):
            self._built_ins = None
        self._process = None if self._built_ins else WorkerProcess(settings)

    @asynccontextmanager
    async def loaded(self) -> AsyncIterator[tuple[PolicySet, Workers | None]]:
        """Raises LoadError. The workers are kept running for the length of the block."""
        if self._built_ins:
            yield self._built_ins, None
            return
        supervisors = [Supervisor(self._settings, self._process)]
        try:
            policy_set = await supervisors[0].load()
            supervisors = (workers := Workers(supervisors[0])).supervisors
            async with running(*(supervisor.run for supervisor in supervisors)):
                yield policy_set, workers
        finally:
            await asyncio.gather(*(supervisor.close() for supervisor in supervisors))
