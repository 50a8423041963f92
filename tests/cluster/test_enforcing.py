"""Three replicas and one leader in front of a real API server."""

import socket
import time

import pytest

from tests.support.api import path_of, pod, simple
from tests.support.installation import FORBIDDEN, GOOD, KINDS, MUTATING, TEAM, VALIDATING
from tests.support.process import webhookd
from tests.support.scale import scaled
from tests.support.tools import ROOT
from tests.support.waiting import eventually, free_port, throughout

EXAMPLES = ROOT / "examples/policies"


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("attempt", range(scaled(1, 20)))
def test_replicas_started_together_end_with_one_ca(site, attempt):
    held = [site.spawn(TEAM, held=True) for _ in range(3)]
    eventually(lambda: all(each.probe("/livez")[0] == 200 for each in held), 60)
    for each in held:
        each.link.release()
    site.until_enforcing()
    assert site.trusted == {site.keyring.signer.fingerprint}
    assert all(each.until_ready().verifies_against(site.bundle) for each in held)
    assert sum(each.status["leader"] for each in held) == 1


def test_good_bad_and_mutated_pods_and_every_replica_answers(site):
    replicas = site.start(EXAMPLES, fresh=True)
    stored = site.api.create(GOOD, site.workloads)
    assert stored["spec"]["nodeSelector"] == {"capacity": "spot"}
    refused = site.write(pod(image="nginx", hostPID=True))
    assert refused.status == 403
    assert "team-label: metadata.labels: add a team label" in refused.message
    assert "baseline: spec.hostPID: is true" in refused.message
    assert "implies the tag latest" in refused.warnings[0]
    eventually(
        lambda: (
            site.write(FORBIDDEN) and all(each.metric('webhookd_reviews_total{result="denied"') for each in replicas)
        )
    )
    for namespace in (site.namespace, "kube-system"):
        site.api.call("POST", path_of("ServiceAccount", "", namespace), simple("ServiceAccount", "default"))
        assert site.api.dry_run(FORBIDDEN, namespace).ok
    owner = site.api.get("ServiceAccount", site.name, site.namespace)["metadata"]["uid"]
    for obj in (site.secret, site.api.get("Lease", site.name, site.namespace)):
        assert [each["uid"] for each in obj["metadata"]["ownerReferences"]] == [owner]
    eventually(lambda: site.configuration()["metadata"].get("ownerReferences", [{}])[0].get("kind") == "Namespace")


@pytest.mark.skipif(not has_ipv6_loopback(), reason="needs ::1")
def test_the_api_server_calls_over_ipv6_while_probes_come_over_ipv4(site):
    port = free_port()
    site.url = f"https://[::1]:{port}"
    site.start(TEAM, "--host=::", f"--port={port}", count=1)
    assert site.entries()[0]["clientConfig"]["url"].startswith(site.url)
    assert (site.write(GOOD).status, site.write(FORBIDDEN).status) == (201, 403)


def test_nothing_is_enforced_until_the_api_server_has_reached_us(site):
    site.service.blocked = True
    replica = site.spawn(TEAM).until_ready()
    eventually(lambda: "cannot reach webhookd" in (site.annotation("message") or ""))
    throughout(lambda: not site.entries() and not site.entries(MUTATING) and site.annotation("state") == "waiting", 2)
    eventually(lambda: "the API server cannot reach webhookd" in replica.log)
    site.service.blocked = False
    site.until_enforcing()
    site.service.blocked = True
    site.api.patch(VALIDATING, site.name, "", {"metadata": {"annotations": {"webhookd/fingerprint": "other"}}})
    eventually(lambda: "cannot reach webhookd" in site.annotation("message"))
    assert site.entries(), "a fault took enforcement away"


def test_restarting_each_replica_fails_no_write(site, figure):
    replicas = site.start(TEAM, "--lease-duration=10m")  # so that nobody leads unless the Lease is released
    with site.writing() as writer:
        for replica in sorted(replicas, key=lambda each: each.status["leader"]):
            was_leader, started = replica.status["leader"], time.monotonic()
            replica.process.terminate()
            site.leader([each for each in site.live if each is not replica])
            if was_leader:
                figure(f"another replica led {time.monotonic() - started:.2f} s after SIGTERM")
                assert site.api.get("Lease", site.name, site.namespace)["spec"]["leaseTransitions"] == 1
            assert replica.process.wait(30) == 0
            site.spawn(TEAM).until_ready()
    figure(f"restarting each replica: {writer.writes} writes")


def test_another_replica_leads_after_sigkill(site, figure):
    site.start(TEAM, *scaled(["--lease-duration=3s"], []))
    site.leader().kill()
    started = time.monotonic()
    site.leader()
    figure(f"another replica led {time.monotonic() - started:.1f} s after SIGKILL")
    assert site.write(FORBIDDEN).status == 403


def test_wiped_bundles_and_entries_come_back(site, figure):
    site.start(TEAM)
    for kind in KINDS:
        whole = site.configuration(kind)["webhooks"]
        bare = [{**each, "clientConfig": {"url": each["clientConfig"]["url"]}} for each in whole]
        for what, wiped in (("caBundle", bare), ("entry list", None)):
            site.api.patch(kind, site.name, "", {"webhooks": wiped})
            started = time.monotonic()
            eventually(lambda kind=kind, whole=whole: site.configuration(kind).get("webhooks") == whole, 15, every=0.02)
            figure(f"a wiped {what} was back after {time.monotonic() - started:.2f} s")


def test_at_rest_only_the_lease_is_written(site):
    site.start(TEAM)
    eventually(lambda: all("ownerReferences" in site.configuration(kind)["metadata"] for kind in KINDS))

    def events():
        return site.api.get("Event", "", site.namespace)["items"]

    def stored():
        return [*map(site.configuration, KINDS), site.secret, events()]

    eventually(lambda: sum(each["reason"] == "Enforcing" for each in events()) == 2)
    assert {"LeaderChanged", "CAStaged", "CAInUse"} <= {each["reason"] for each in events()}
    before, lease = stored(), site.api.get("Lease", site.name, site.namespace)
    throughout(lambda: stored() == before, scaled(6, 60), every=1)
    assert site.api.get("Lease", site.name, site.namespace)["spec"]["renewTime"] > lease["spec"]["renewTime"]


def test_a_deleted_configuration_is_never_created_again(site):
    (replica,) = site.start(TEAM, count=1)
    site.api.delete(VALIDATING, site.name)
    eventually(lambda: "does not exist" in replica.log)
    kept = site.configuration(MUTATING)
    site.stop(replica)
    assert (site.configuration(), site.configuration(MUTATING)) == (None, kept)


@pytest.mark.parametrize("both", [False, True])
def test_a_bad_match_condition_is_reported_once_and_holds_up_no_other_entry(site, both):
    (old,) = site.start(TEAM, count=1)
    bad = site.source(
        """
        from webhookd import mutate, validate
        broken = {"match_conditions": [{"name": "bad", "expression": "not CEL"}]}
        bad = validate("pods", name="bad", **broken)(print)
        other = mutate("secrets", name="other", **(broken if BOTH else {}))(print)
    """.replace("BOTH", str(both))
    )
    site.replace(old, bad)
    eventually(lambda: site.annotation("state") == "invalid")
    assert "entry of bad" in site.annotation("message")
    settled = site.configuration()["metadata"]["annotations"]
    throughout(lambda: site.configuration()["metadata"]["annotations"] == settled, 1, every=0.01)
    assert ("not CEL" in str(site.entries()), len(site.entries(MUTATING))) == (False, 0 if both else 1)


def test_a_403_names_the_grant_once_and_is_waited_out(site):
    binding = site.api.get("RoleBinding", site.name, site.namespace)
    site.api.patch("RoleBinding", site.name, site.namespace, {"subjects": []})
    replica = site.spawn(TEAM)
    wanted = f"grant the verb get on leases.coordination.k8s.io named {site.name}"
    eventually(lambda: wanted in replica.log, 60)
    throughout(lambda: replica.log.count(wanted) == 1, 2.5)
    assert "grant the verb" in replica.probe("/readyz")[1]
    site.api.patch("RoleBinding", site.name, site.namespace, {"subjects": binding["subjects"]})
    site.until_enforcing()


def test_url_refuses_an_installation_that_runs_in_the_cluster(site):
    target = {"service": {"namespace": site.namespace, "name": site.name}}
    entry = {
        "name": f"canary.{site.name}.webhookd",
        "clientConfig": target,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    site.api.patch(VALIDATING, site.name, "", {"webhooks": [entry]})
    replica = site.spawn(TEAM)
    assert replica.process.wait(60) == 2
    assert "points at a Service" in replica.log
    assert site.api.get("Lease", site.name, site.namespace) is None


def test_serve_never_picks_up_the_current_context(site):
    done = webhookd("serve", "--url", site.url, KUBECONFIG=str(site.plane.kubeconfig))
    assert (done.returncode, "--kubeconfig and --url go together" in done.stderr) == (2, True)
