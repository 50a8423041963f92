"""The leader's loop for policy sets: checking each new or changed set, and storing the good ones as a new revision."""

import asyncio
import json
from collections.abc import Iterable, Mapping
from functools import partial
from time import monotonic
from typing import NamedTuple

import msgspec

from webhookd.background import running, wait_for_event
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import TIMEOUT_SECONDS, Client
from webhookd.cluster.ownership import Ownership
from webhookd.cluster.references import Ref, configurations_of, stored_sets_of
from webhookd.engine.allowance import Allowance
from webhookd.engine.snapshot import Current
from webhookd.installation.policy_sets import CLUSTER_KIND, DATA_KEY, FORMAT, TENANT_KIND, StoredSet, StoredSets, set_of
from webhookd.installation.stored_entries import path_of, revision_in
from webhookd.kube.objects import Object
from webhookd.loading.set_reading import TryAgain
from webhookd.logs import Problems, log
from webhookd.policy.parts import Right
from webhookd.sets.accepting import Refusal, Room, Trial, next_copy, try_sets
from webhookd.sets.conditions import RELABELLED, Standing, Written
from webhookd.sets.follower import SetFollower
from webhookd.sets.proposals import Proposal, Proposals
from webhookd.sets.reporter import SetReporter

# How often to look again, since no watch tells us when a right is granted or a CRD comes back.
_AGAIN_SECONDS = 15
# How long a change waits for the one before it to be in force.
_PATIENCE_SECONDS = 5
_ACCESS_REVIEWS = Ref("authorization.k8s.io", "v1", "selfsubjectaccessreviews")
_TOPIC, _ORPHANS = "policy sets", "sets without objects"


class _Refused(NamedTuple):
    version: tuple[str, int]
    refusal: Refusal
    revision: int  # of the copy beside which it was tried
    at: float


class SetKeeper:
    def __init__(
        self, client: Client, current: Current, follower: SetFollower, ownership: Ownership, problems: Problems
    ) -> None:
        assert current.placement and current.placement.sets
        self.orphans: list[str] = []
        self._placement = current.placement
        self._client = client
        self._current = current
        self._follower = follower
        self._ownership = ownership
        self._problems = problems
        self._wake = asyncio.Event()
        installation = self._placement.installation
        kinds = [CLUSTER_KIND, *([] if current.placement.sets.tenant_resources is None else [TENANT_KIND])]
        self._kinds = {kind: Proposals(client, kind, installation.name, self._changed, problems) for kind in kinds}
        self._reporter = SetReporter(client, current, self._standings, self._wake.set)
        self._refused: dict[str, _Refused] = {}
        # Each change costs every replica a new snapshot, so a namespace gets a dozen, and then one in five seconds.
        self._changes = Allowance(12, 0.2)
        self._stored_at = monotonic()
        self._newest_entry = -1  # until the entries have been read

    @property
    def counts(self) -> dict[str, int]:
        return {"refused": len(self._refused), "orphaned": len(self.orphans)}

    def note_entries(
        self,
        live: Iterable[Object],
        *,
        revision: int,
        proofs: tuple[str, ...],
        refused: Mapping[str, str],
        paused: Iterable[str],
        is_final: bool,
    ) -> str | None:
        """`live` are the entries now. The rest describes those that the leader wants, and `is_final` that they match.

        Return why the leader must not write yet, if the live entries are newer: its own would drop some sets.
        """
        newest = max((revision_in(path_of(entry)) for entry in live), default=0)
        refused_sets = {set_of(name): words for name, words in refused.items()}
        paused_sets = {set_of(name): name for name in sorted(paused)}
        written = Written(revision, proofs, refused_sets, paused_sets) if is_final else None
        if (newest, written) != (self._newest_entry, self._reporter.written):
            self._newest_entry, self._reporter.written = newest, written
            self._changed()
        return "waiting for the stored policy sets, or for their objects" if newest > revision else None

    def _changed(self) -> None:
        self._wake.set()
        self._reporter.wake()

    async def run(self) -> None:
        self._follower.on_change.append(self._changed)
        try:
            async with running(self._reporter.run, *(kind.run for kind in self._kinds.values())):
                while True:
                    self._wake.clear()
                    try:
                        pause = await self._pass()
                        self._problems.clear(_TOPIC)
                    except (ApiError, TryAgain) as error:
                        if isinstance(error, ApiError) and not error.is_stale:
                            self._problems.report(_TOPIC, f"the policy sets cannot change: {error}; trying again")
                        await asyncio.sleep(0.3)
                        continue
                    await wait_for_event(self._wake, pause)
        finally:
            self._follower.on_change.remove(self._changed)

    @property
    def _proposals(self) -> list[Proposal]:
        return [proposal for kind in self._kinds.values() for proposal in kind.by_key.values()]

    def _standings(self) -> list[Standing]:
        left = [Standing(one, None, RELABELLED, []) for kind in self._kinds.values() for one in kind.left.values()]
        return left + [
            Standing(
                proposal,
                self._follower.stored.sets.get(key := proposal.given.key),
                refused.refusal
                if (refused := self._refused.get(key)) and refused.version == proposal.version
                else None,
                self._follower.faults.get(key, []),
            )
            for proposal in self._proposals
        ]

    async def _pass(self) -> float:
        """Return the time until the next pass, if nothing wakes the loop."""
        stored, copy = self._follower.stored, self._follower.copy
        if self._follower.waiting_for() or (copy and copy.format > FORMAT):
            return _AGAIN_SECONDS
        if stored.revision > (copy.revision if copy else 0):
            log.warning("restoring the stored copy of the policy sets")
            await self._store(stored)
        if stored.revision != self._current.snapshot.revision or self._newest_entry < 0:
            return _AGAIN_SECONDS
        # The ConfigMap was deleted and no replica remembers it. Its entries fail closed until it has been rebuilt.
        is_lost = self._newest_entry > stored.revision
        if is_lost:
            self._follower.seen(await self._client.get(stored_sets_of(self._placement.installation)))
            if self._follower.stored is not stored:
                return 0  # only the watch was behind
            self._wake.clear()
        if is_lost and not all(kind.has_listed for kind in self._kinds.values()):
            return _AGAIN_SECONDS
        is_in_use = (proved := self._reporter.proved) is not None and proved.revision >= stored.revision
        if not (is_in_use or is_lost) and (left := self._stored_at + _PATIENCE_SECONDS - monotonic()) > 0:
            return left
        due, pause = self._due(stored)
        accepted, dropped = await self._accept(stored, due), await self._dropped(stored)
        if accepted or dropped or is_lost:
            revision = max(stored.revision + 1, self._newest_entry + 1, int(self._client.now() * 1000))
            step = partial(next_copy, self._follower.loader, stored, accepted, dropped, revision, is_in_use=is_in_use)
            await self._store(await asyncio.to_thread(step))
            log.info("stored %d changed and %d deleted policy sets", len(accepted), len(dropped))
        return pause

    def _due(self, stored: StoredSets) -> tuple[list[Proposal], float]:
        due, pause, proposals = [], float(_AGAIN_SECONDS), self._proposals
        self._refused = {
            one.given.key: self._refused[one.given.key] for one in proposals if one.given.key in self._refused
        }
        for proposal in proposals:
            given, record = proposal.given, stored.sets.get(proposal.given.key)
            if record and record.uid == given.uid and record.generation >= given.generation:
                self._refused.pop(given.key, None)
                continue
            refused = self._refused.get(given.key)
            is_retry = refused is not None and refused.version == proposal.version
            if refused and is_retry:
                # A tenant's is not tried again for each change of the others, which would use up its allowance.
                is_same = given.namespace or refused.revision == stored.revision
                if is_same and monotonic() - refused.at < _AGAIN_SECONDS * (4 if given.namespace else 1):
                    continue
            if given.namespace and (wait := self._changes.wait_of(given.namespace)):
                pause = min(pause, wait)
                continue
            self._changes.spend(given.namespace, 1)
            due.append(proposal)
        return due, pause

    async def _accept(self, stored: StoredSets, due: list[Proposal]) -> list[StoredSet]:
        if not due:
            return []
        kinds = {proposal.given.kind for proposal in due}
        crd_uids = {kind: await self._kinds[kind].crd_uid() for kind in kinds}
        proposed = [
            msgspec.structs.replace(one.given, crd_uid=crd_uids[one.given.kind], revision=stored.revision)
            for one in due
            if not one.fault and crd_uids[one.given.kind]
        ]
        webhooks, gates = self._current.snapshot.registration
        room = await asyncio.to_thread(Room, stored.sets, webhooks, gates.entries)
        results = await asyncio.to_thread(try_sets, self._follower.loader, self._placement, stored, proposed, room)
        accepted = {given.key: given for given in proposed}
        for proposal in (one for one in due if crd_uids[one.given.kind]):
            result = Refusal("TooLarge", proposal.fault) if proposal.fault else results[proposal.given.key]
            if refusal := await self._refusal_of(result) if isinstance(result, Trial) else result:
                accepted.pop(proposal.given.key, None)
                self._refused[proposal.given.key] = _Refused(proposal.version, refusal, stored.revision, monotonic())
                self._reporter.wake()
            else:
                self._refused.pop(proposal.given.key, None)
        return list(accepted.values())

    async def _refusal_of(self, trial: Trial) -> Refusal | None:
        for right in trial.rights:
            if not all([await self._may(right, verb) for verb in right.verbs]):
                rule = json.dumps(right.as_value())
                return Refusal(
                    "MissingRight", f"webhookd may not read {right.plural}; in the chart, add {rule} to rbac.read"
                )
        for verb, target in configurations_of(self._placement.installation).items():
            try:
                if entries := trial.webhooks[verb]:
                    await self._client.warnings_of_dry_run(target, {"webhooks": entries}, TIMEOUT_SECONDS)
            except ApiError as error:
                if error.status != 422:
                    raise
                words = "; ".join(f"{cause.field.partition('.')[2]}: {cause.words}" for cause in error.causes)
                return Refusal("Invalid", f"the API server refuses its entry: {words or error}")
        return None

    async def _may(self, right: Right, verb: str) -> bool:
        asked = {
            "group": right.group,
            "resource": right.plural,
            "verb": verb,
            "namespace": right.namespace,
            "name": right.name,
        }
        review = await self._client.request("POST", _ACCESS_REVIEWS, body={"spec": {"resourceAttributes": asked}})
        return bool(review["status"].get("allowed"))

    async def _dropped(self, stored: StoredSets) -> list[str]:
        """A set is dropped only if someone deleted it, and not if it went with its CRD."""
        dropped, orphans = list[str](), list[str]()
        for name, kind in self._kinds.items():
            missing = [one for one in stored.sets.values() if one.kind == name and not self._has_heir(one, kind)]
            crd_uid = await kind.crd_uid() if missing else ""
            orphans += (one.key for one in missing if one.crd_uid != crd_uid)
            gone = [one for one in missing if one.crd_uid == crd_uid and kind.has_listed and await kind.has_gone(one)]
            dropped += [one.key for one in gone] if gone and await kind.crd_uid() == crd_uid else []
        self.orphans = orphans
        if orphans:
            fix = "apply the CRDs and the sets again; to be rid of one, apply it and then delete it"
            self._problems.report(
                _ORPHANS, f"the CRD of {', '.join(orphans[:5])} was deleted, and they stay in force; {fix}"
            )
        else:
            self._problems.clear(_ORPHANS)
        return dropped

    def _has_heir(self, record: StoredSet, kind: Proposals) -> bool:
        """Whether an object keeps the stored set in force: its own, or a new one of that name until it is refused."""
        found = kind.by_key.get(record.key)
        return found is not None and (found.given.uid == record.uid or record.key not in self._refused)

    async def _store(self, stored: StoredSets) -> None:
        patch = {"metadata": {}, "data": {DATA_KEY: msgspec.json.encode(stored).decode()}}
        target = stored_sets_of(self._placement.installation)
        self._follower.seen(await self._ownership.write(target, "ConfigMap", self._follower.config_map, patch))
        self._stored_at = monotonic()
