import itertools
import sys
from dataclasses import replace

import msgspec
import pytest

from tests.support.reviews import engine_of
from tests.support.scale import scaled
from tests.support.simulation import GOALS, INSTALLATION, LIFETIMES, OWN, History
from webhookd import validate
from webhookd.cluster.lease import Observation, Timing, claim
from webhookd.leader import rotation
from webhookd.pki.keyring import Keyring
from webhookd.registration.webhooks import policy_webhooks

HISTORIES = scaled(60, 10_000)


@pytest.mark.parametrize("part", range(4))
def test_the_invariants_hold_in_every_history(part):
    for seed in range(part, HISTORIES, 4):
        try:
            History(seed).run()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error


@pytest.mark.parametrize("seed", [463, 1078])
def test_a_stale_leader_that_makes_the_secret_anew_keeps_a_ca_that_only_a_crd_holds(seed):
    history = History(seed)
    history.run()
    assert history.served[0]


def using_before_publishing(real):
    return lambda *arguments, settled: real(*arguments, settled=True)


def dropping_before_the_leaf_ends(real):
    return lambda keyring, needed, now: real(keyring, needed, now + LIFETIMES.leaf)


def forgetting_the_live_bundles(real):
    return lambda keyring, found, *rest: real(keyring, (), *rest)


@pytest.mark.parametrize(
    ("function", "sabotage"),
    [
        ("next_own", using_before_publishing),
        ("_drop_unused", dropping_before_the_leaf_ends),
        ("adopt", forgetting_the_live_bundles),
    ],
)
def test_the_simulation_catches_swapped_stages(monkeypatch, function, sabotage):
    monkeypatch.setattr(rotation, function, sabotage(getattr(rotation, function)))
    with pytest.raises(AssertionError, match="invariant 3"):
        for seed in range(200):
            History(seed).run()


def test_an_unwritable_target_delays_a_new_ca_until_a_day_before_the_old_one_ends():
    year, day = rotation.Lifetimes(365 * 86400, 365 * 86400, 120), 86400
    staged = rotation.next_own(Keyring(), 2e9, "host", year, settled=False).keyring
    keyring = rotation.next_own(staged, 2e9, "host", year, settled=True).keyring
    assert [rotation.can_wait_for_stragglers(keyring, 2e9 + days * day, "host", year) for days in (363.9, 364.1)] == [
        True,
        False,
    ]


def test_a_pass_is_linear_in_the_number_of_entries(monkeypatch):
    def work_for(count):
        """Counts the lines that run and the characters that are parsed, since a clock would be noisy."""
        policies = [validate("secrets", name=f"p{n}", object_selector={"a": f"v{n}"})(print) for n in range(count)]
        history, work = History(0), []
        goal = replace(GOALS[0], webhooks=policy_webhooks(engine_of(*policies).policy_set.entries, INSTALLATION, ()))
        leader = history.leader(goal)
        for _ in range(200):
            next(leader)
        assert len(history.objects[OWN[1]]["webhooks"]) > count

        def trace(*_):
            work.append(1)
            return trace

        with monkeypatch.context() as patched:
            decode = msgspec.json.decode
            patched.setattr(
                msgspec.json, "decode", lambda text, **options: work.append(len(text)) or decode(text, **options)
            )
            previous = sys.gettrace()
            sys.settrace(trace)
            try:
                list(itertools.islice(leader, 5))
            finally:
                sys.settrace(previous)
        return sum(work)

    assert work_for(200) < 4.2 * work_for(50)


def lease(holder, renewed="2001-01-01T00:00:00.000000Z"):
    return {"spec": {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed, "leaseTransitions": 3}}


@pytest.mark.parametrize(
    ("seen", "free_at"),
    [
        ([None], 0),
        ([lease("")], 0),
        ([lease("me")], 0),
        ([lease("other")], 115),  # however old its renewTime looks
        ([lease("other"), lease("other")], 115),
        ([lease("other"), lease("other", "renewed")], 116),
        ([lease("other"), None], 115),
    ],
)
def test_a_lease_expires_on_the_local_clock(seen, free_at):
    observation = Observation()
    for now, each in enumerate(seen, 100):
        observation = observation.updated(each, now)
    assert observation.free_at("me", Timing(15)) == free_at


def test_a_takeover_is_counted_and_a_renewal_is_not():
    taken = claim(lease("other"), "me", Timing(15), 0)
    assert (taken["leaseTransitions"], taken["acquireTime"]) == (4, "1970-01-01T00:00:00.000000Z")
    assert claim(lease("me"), "me", Timing(15), 0).keys() == {"holderIdentity", "leaseDurationSeconds", "renewTime"}
