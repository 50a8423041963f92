"""The election on a clock that jumps to the next timer, so that minutes pass in milliseconds."""

import asyncio
import itertools
import random
import selectors
from contextlib import suppress

import pytest

from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.election import Election
from webhookd.cluster.lease import Timing, holder_of
from webhookd.logs import Problems


class JumpingClock(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += max(timeout, 1e-6)
        return []


def run(scenario):
    clock = JumpingClock()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(scenario(Lease()))


def now():
    return asyncio.get_running_loop().time()


class Lease:
    """A value with compare-and-swap, which is all that the election asks of its store."""

    def __init__(self):
        self.value = None
        self.terms = []  # each is a name, a start and an end
        self.watchers = []
        self.versions = itertools.count()


class Candidate:
    def __init__(self, lease, name, reluctant=False, stop_seconds=0):
        self.is_cut_off = False
        self.delay = 0.01
        self.election = Election(self, name, Timing(15), Problems(), clock=now)
        self._lease, self._name, self._stop_seconds = lease, name, stop_seconds
        self.task = asyncio.create_task(self.election.run(self._lead, lambda: reluctant))

    async def _lead(self):
        self._lease.terms.append(term := [self._name, now(), float("inf")])
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.sleep(self._stop_seconds)
        term[2] = now()

    async def read(self):
        await asyncio.sleep(1000 if self.is_cut_off else self.delay)
        return self._lease.value

    async def write(self, read, spec):
        if await self.read() is not read:
            raise ApiError(409, "conflict")
        stored = self._lease.value = {
            "spec": {**(read or {}).get("spec", {}), **spec, "version": next(self._lease.versions)}
        }
        for watcher in self._lease.watchers:
            watcher(stored)
        await asyncio.sleep(self.delay)
        return stored

    async def watch(self, seen):
        self._lease.watchers.append(lambda lease: self.is_cut_off or seen(lease))


async def first_leads(lease, **options):
    first = Candidate(lease, "first", **options)
    await asyncio.sleep(1)
    second = Candidate(lease, "second")
    await asyncio.sleep(60)
    assert [term[0] for term in lease.terms] == ["first"]
    return first, second


def test_a_leader_that_cannot_renew_stops_within_10_s_and_the_next_starts_after_15():
    async def scenario(lease):
        first, _ = await first_leads(lease)
        first.is_cut_off, cut_at = True, now()
        await asyncio.sleep(30)
        return lease.terms[0][2] - cut_at, lease.terms[1][1] - cut_at

    stopped, started = run(scenario)
    assert (8 <= stopped <= 10, 13 <= started <= 15.1) == (True, True)


def test_an_outage_shorter_than_the_renew_deadline_ends_no_term():
    async def scenario(lease):
        first, _ = await first_leads(lease)
        first.is_cut_off = True
        await asyncio.sleep(3)
        first.is_cut_off = False
        await asyncio.sleep(60)
        return [list(term) for term in lease.terms]

    assert [(name, end) for name, _, end in run(scenario)] == [("first", float("inf"))]


@pytest.mark.parametrize(("stop_seconds", "gap"), [(0, (0, 0.1)), (3, (3, 3.1)), (8, (13, 15.1))])
def test_the_lease_is_released_only_after_the_leaders_work_has_ended(stop_seconds, gap):
    async def scenario(lease):
        first, _ = await first_leads(lease, stop_seconds=stop_seconds)
        first.election.stop()
        stopped_at = now()
        await asyncio.sleep(30)
        return lease.terms[1][1] - stopped_at

    assert gap[0] <= run(scenario) <= gap[1]


def test_a_reluctant_candidate_and_one_that_stepped_down_let_another_win():
    async def scenario(lease):
        Candidate(lease, "reluctant", reluctant=True)
        keen = Candidate(lease, "keen")
        await asyncio.sleep(5)
        keen.election.step_down()
        await asyncio.sleep(5)
        return [term[0] for term in lease.terms], holder_of(lease.value)

    assert run(scenario) == (["keen", "reluctant"], "reluctant")


@pytest.mark.parametrize("seed", range(20))
def test_terms_never_overlap_whatever_is_slow_or_cut_off(seed):
    async def scenario(lease):
        seeded = random.Random(seed)
        candidates = [Candidate(lease, name, stop_seconds=seeded.uniform(0, 4.9)) for name in "abc"]
        for _ in range(100):
            chosen = seeded.choice(candidates)
            chosen.is_cut_off, chosen.delay = seeded.random() < 0.4, seeded.choice([0.01, 0.5, 2])
            if seeded.random() < 0.1:
                chosen.election.step_down()
            await asyncio.sleep(seeded.uniform(0, 10))
        return [list(term) for term in lease.terms]

    terms = run(scenario)
    assert len(terms) > 3
    assert all(earlier[2] <= later[1] for earlier, later in itertools.pairwise(terms))
