"""CA rotation under a stream of writes, each on a new connection."""

import signal
import time

import pytest

from tests.support.installation import GOOD, KINDS, TEAM
from tests.support.scale import scaled
from tests.support.supplied import new_authority, supply
from tests.support.waiting import eventually, throughout
from webhookd.pki.certificates import issue_leaf, join_bundle, make_authority
from webhookd.pki.keyring import Keyring, encode_base64

QUICK = (TEAM, "--settle-time=1s", "--lease-duration=4s")


def test_rotations_in_a_row(site, figure):
    site.start(*QUICK, fresh=True)
    with site.writing() as writer:
        seen = {site.until_served(site.ask_for_rotation()) for _ in range(scaled(3, 10))}
    assert len(seen) == scaled(3, 10)
    assert seen < site.trusted
    figure(f"{len(seen)} rotations: {writer.writes} writes")


def test_short_lifetimes_renew_rotate_and_drop_by_themselves(site):
    (replica, _) = site.start(*QUICK, "--ca-lifetime=24s", "--leaf-lifetime=12s", count=2, fresh=True)
    first = replica.status["leaf"]
    with site.writing():
        eventually(lambda: replica.status["leaf"]["fingerprint"] != first["fingerprint"])
        assert replica.status["leaf"]["issuer"] == first["issuer"]
        eventually(lambda: first["issuer"] not in site.trusted, 60)


def test_the_leader_is_killed_at_each_stage(site):
    flags = (*QUICK, "--settle-time=2s")
    site.start(*flags, fresh=True)
    stages = {
        "asked": lambda old: True,
        "staged": lambda old: site.keyring.next_signer or site.keyring.signer.fingerprint != old,
        "published": lambda old: site.trusted - trusted_before,
        "issued": lambda old: site.keyring.signer.fingerprint != old,
    }
    with site.writing():
        for stage, reached in list(stages.items()) * scaled(1, 3):
            leader, trusted_before = site.leader(), site.trusted
            with site.out_of_service(leader):
                old = site.ask_for_rotation()
                eventually(lambda old=old, reached=reached: reached(old), what=stage, every=0.01)
                leader.kill()
            site.spawn(*flags, fresh=True).until_ready()
            site.until_served(old)


def test_a_replica_whose_view_is_held_back_and_one_that_starts_midway(site):
    replicas = site.start(*QUICK, "--settle-time=5s", fresh=True)
    behind = next(each for each in replicas if each is not site.leader())
    with site.writing() as writer:
        first = behind.status["leaf"]["issuer"]
        behind.link.hold()
        for _ in range(scaled(1, 10)):
            old = site.ask_for_rotation()
            eventually(lambda: site.keyring.next_signer)
            newcomer = site.spawn(*QUICK, fresh=True).until_ready()
            site.until_served(old, [each for each in site.live if each is not behind])
            writer.more(10)
            site.stop(newcomer)
        assert (behind.ready, behind.status["leaf"]["issuer"]) == (True, first)
        behind.link.release()
        site.until_served(first)


def test_revoking_waits_to_see_every_replica(site):
    replicas = site.start(*QUICK, fresh=True)
    old_bundle = site.bundle
    with site.writing():
        refused = site.command("rotate", "--revoke", "--replica=http://127.0.0.1:1", ask=replicas)
        assert refused.returncode == 2
        assert "http://127.0.0.1:1 could not be asked" in refused.stderr
        assert len(site.trusted) == 2
        done = site.command("rotate", "--revoke", ask=replicas)
        assert (done.returncode, "every replica serves the new leaf" in done.stdout) == (0, True)
        assert site.trusted == {site.keyring.signer.fingerprint}
        assert not any(each.verifies_against(old_bundle) for each in replicas)
        assert site.command("rotate", "--revoke", "--force").returncode == 0


def test_a_frozen_leader_undoes_nothing_when_it_wakes(site):
    site.start(*QUICK, fresh=True)
    frozen = site.leader()
    others = [each for each in site.live if each is not frozen]
    with site.writing() as writer:
        with site.out_of_service(frozen):
            old = site.ask_for_rotation()
            frozen.process.send_signal(signal.SIGSTOP)
            site.leader(others)
            site.until_served(old, others)
            site.until_served(site.ask_for_rotation(), others)
            before = [site.secret, *map(site.configuration, KINDS)]
            frozen.process.send_signal(signal.SIGCONT)
        eventually(lambda: "no longer leading" in frozen.log)
        site.until_served(old)
        writer.more(20)
    assert [site.secret, *map(site.configuration, KINDS)] == before
    assert frozen.ready


def test_a_deleted_emptied_or_junk_secret_and_a_deleted_lease(site):
    site.start(*QUICK, fresh=True)
    junk = dict.fromkeys(("tls.crt", "tls.key", "ca.crt", "ca.key"), encode_base64(b"junk"))
    with site.writing():
        for damage in (
            lambda: site.api.delete("Secret", f"{site.name}-tls", site.namespace),
            lambda: site.patch_secret({"data": None}),
            lambda: site.patch_secret({"data": junk, "metadata": {"annotations": {"webhookd/leaf-expiry": "=,junk"}}}),
        ):
            old = site.keyring.signer.fingerprint
            damage()
            assert {old, site.until_served(old)} <= site.trusted
        site.api.delete("Lease", site.name, site.namespace)
        eventually(lambda: site.api.get("Lease", site.name, site.namespace))
        throughout(lambda: sum(each.status["leader"] for each in site.live) <= 1, 1)
        site.until_served(site.ask_for_rotation())


def test_it_recovers_from_having_every_certificate_expired(site, figure):
    site.stop(site.start(*QUICK, count=1)[0])
    authority, key = make_authority(time.time() - 200, 100)
    leaf = issue_leaf(authority, key, ["127.0.0.1"], time.time() - 200, 50)
    site.patch_secret(Keyring((authority,), key, leaf=leaf).as_patch())
    for kind in KINDS:
        entries = site.configuration(kind)["webhooks"]
        for entry in entries:
            entry["clientConfig"]["caBundle"] = encode_base64(join_bundle([authority]))
        site.api.patch(kind, site.name, "", {"webhooks": entries})
    assert site.write(GOOD).status == 500
    started = time.monotonic()
    for _ in range(3):
        site.spawn(TEAM, fresh=True)
    eventually(lambda: site.write(GOOD).ok, 60)
    figure(f"with every certificate expired, writes passed {time.monotonic() - started:.1f} s after the start")
    eventually(lambda: authority.fingerprint not in site.trusted)


def test_someone_elses_ca_and_leaf_are_swapped_at_once(site, tmp_path):
    folder, first = tmp_path / "tls", new_authority()
    supply(folder, first)
    replicas = site.start(*QUICK, f"--tls-dir={folder}", fresh=True)

    def serving(leaf):
        return all(each.status["leaf"]["fingerprint"] == leaf for each in replicas)

    assert (site.trusted, site.keyring.key) == ({first[0].fingerprint}, None)
    with site.writing():
        for _ in range(scaled(1, 10)):
            second = new_authority()
            good = supply(folder, second)
            eventually(lambda good=good: serving(good))
        assert site.trusted >= {first[0].fingerprint, second[0].fingerprint}
        for fault, words in (
            ({"key": first[1]}, "tls.key does not match tls.crt"),
            ({"ends_in": -5}, "tls.crt expired"),
            ({"hosts": ["other.test"]}, "no SAN for 127.0.0.1"),
        ):
            supply(folder, second, **fault)
            eventually(lambda words=words: all(words in each.log for each in replicas))
            assert serving(good)
    assert "holds no CA of webhookd's" in site.command("rotate").stderr


def test_a_new_version_gets_ready_whichever_way_it_has_its_certificate(site, tmp_path):
    """Readiness must need nothing that only the new version's leader could do."""
    supply(tmp_path / "tls", theirs := new_authority())
    (own,) = site.start(*QUICK, count=1, fresh=True)
    with site.writing():
        first = own.status["leaf"]["issuer"]
        supplied = site.replace(own, *QUICK, f"--tls-dir={tmp_path / 'tls'}", fresh=True)
        assert site.until_served(first) == theirs[0].fingerprint
        site.replace(supplied, *QUICK, fresh=True)
        site.until_served(theirs[0].fingerprint)


@pytest.mark.parametrize("old_flag", ["--no-webhooks", "--tls-dir=absent"])
def test_a_leader_with_no_leaf_to_offer_steps_down_to_a_new_version(site, old_flag):
    site.spawn(*QUICK, old_flag)
    site.leader()
    (new,) = site.start(*QUICK, count=1)
    assert site.leader() is new
