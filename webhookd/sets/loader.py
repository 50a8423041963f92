"""From stored sets to policies, in a replica. A set is read again only when its spec changes."""

import asyncio
import json
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from webhookd.engine.policy_set import PolicySet, digest
from webhookd.errors import LoadError
from webhookd.installation.policy_sets import SetRules, StoredSet, StoredSets
from webhookd.loading.assembly import PendingUse
from webhookd.loading.set_assembly import Assembled, with_sets
from webhookd.loading.set_reading import ReadSet, TryAgain, read_stored
from webhookd.policy.definition import Policy
from webhookd.worker.description import DescribedPolicy, rebuild_policy
from webhookd.worker.workers import Workers

# The stored copy has room for fewer sets than this.
_SETS_KEPT = 1024


class SetLoader:
    """Call its methods in a thread. Each raises TryAgain while the worker cannot answer."""

    def __init__(self, files: PolicySet, rules: SetRules, workers: Workers | None) -> None:
        self.files = files
        self.rules = rules
        self._workers = workers
        self._loop = asyncio.get_running_loop()
        self._python = files.in_python
        self._read = lru_cache(_SETS_KEPT)(self._read_anew)

    def read(self, given: StoredSet) -> ReadSet:
        return self._read(given.name, given.namespace, msgspec.json.encode(given.spec))

    def assemble(self, stored: StoredSets) -> Assembled:
        return with_sets(self.files, map(self.read, stored.sets.values()), stored)

    def first_fault(self, given: StoredSet) -> str:
        """Return the first fault of the set by itself. One that uses Python passes, since a rollout may bring that."""

        def pass_over(use: PendingUse, _: object) -> Policy:
            raise TryAgain

        try:
            found = read_stored(given, self.rules, pass_over)
        except TryAgain:
            return ""
        return next(iter(found.faults), "")

    def _read_anew(self, name: str, namespace: str, spec: bytes) -> ReadSet:
        return read_stored(StoredSet(name, namespace, msgspec.json.decode(spec)), self.rules, self._use_python)

    def _use_python(self, use: PendingUse, item: dict[str, Any]) -> Policy:
        if not (self._workers and use.name in self._python):
            return use.configure(self._python)  # which says that there is none of that name
        text = json.dumps(item, ensure_ascii=False)
        answer = asyncio.run_coroutine_threadsafe(self._workers.configure(use.name, text), self._loop).result()
        if answer.failure == "overloaded":
            raise TryAgain
        if not answer.edited:
            raise LoadError(f"use: {use.name}: {answer.reason}")
        policy = rebuild_policy(msgspec.msgpack.decode(answer.edited, type=DescribedPolicy))
        arguments = digest([self.files.source_digest, text])
        return replace(policy, body=replace(policy.body, uses=(use.name, text), arguments=arguments))
