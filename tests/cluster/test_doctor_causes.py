"""Faults whose symptom points away from their cause, or that have no symptom."""

import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import crd, path_of, simple
from tests.support.installation import GOOD, MUTATING, TEAM, VALIDATING
from tests.support.policy_sets import install_crds, needs_label, path_to, policy_set
from tests.support.supplied import new_authority
from tests.support.waiting import eventually, free_port
from webhookd.pki.keyring import encode_base64

MISSPELT = """
    from webhookd import validate
    rule = validate("pods", name="rule", gate="has(object.spec.hostnetwork)")(lambda request: "no")
"""
RAISING = """
    from webhookd import validate
    rule = validate("pods", name="rule", gate=False)(lambda request: request.object["absent"])
"""
EXCEPTED = """
    policies: [{use: pinned-images}]
    exceptions: [{policy: pinned-images, groups: ["system:authenticated"], reason: let CI deploy}]
"""
UNSERVED = "policies: [{use: required-labels, with: {keys: [team]}, resources: [widgits.example.com]}]"


def assert_first_fault(site, words):
    done = site.command("doctor", ask=site.live)
    assert (done.returncode, words in done.stdout.partition("\n")[0]) == (1, True), done.stdout


@pytest.mark.parametrize(
    ("text", "suffix", "words"),
    [
        (MISSPELT, ".py", "reads the field hostnetwork, which does not exist"),
        (RAISING, ".py", "a policy cannot judge a plain Pod"),
        (EXCEPTED, ".yaml", "nothing is enforced, since every write is covered by an exception"),
        (UNSERVED, ".yaml", "nothing is enforced: a policy is on widgits"),
    ],
    ids=["misspelt", "raising", "excepted", "unserved"],
)
def test_a_policy_that_cannot_work_is_a_fault_before_any_write(site, text, suffix, words):
    site.api.call("POST", path_of("ServiceAccount", "", "default"), simple("ServiceAccount", "default"))
    replica = site.spawn(site.source(text, suffix)).until_ready()
    eventually(lambda: replica.status["state"] == "enforcing", 60)
    # The API server acknowledges no configuration, so doctor's own write may come too early for it.
    eventually(lambda: assert_first_fault(site, words) is None)


def test_what_lies_between_the_api_server_and_ready_replicas_is_named(install):
    site, staging = install(), install()
    (replica,) = site.start(TEAM, "--lease-duration=2s", count=1)
    (stranger,) = staging.start(staging.source("policies: [{use: https-ingress}]", ".yaml"), count=1)
    targets = site.service.targets
    for ports, words in (([replica.port, stranger.port], "something else may answer"), ([free_port()], "not lead to")):
        site.service.targets = lambda ports=ports: ports
        site.service.drop_connections()
        assert_first_fault(site, words)
    site.service.targets = targets
    client_ca = site.source(new_authority()[0].pem.decode(), ".crt")
    site.replace(replica, TEAM, f"--client-ca={client_ca}")
    assert_first_fault(site, "the replicas ask for a client certificate")
    site.patch_secret({"immutable": True})
    assert_first_fault(site, "is immutable")


def test_a_set_that_nothing_enforces_is_a_fault(site):
    install_crds(site.api)
    site.start(TEAM, count=1)
    wanted = policy_set("forgotten", needs_label("owner"), installation=site.name)
    assert site.plane.kubectl("apply", "-f", "-", text=json.dumps(wanted)).returncode == 0
    try:
        assert site.write(GOOD).ok
        assert_first_fault(site, "the ClusterPolicySet forgotten is not in force: policy sets are off")
    finally:
        site.api.call("DELETE", path_to(wanted))


def test_a_gate_that_raises_is_a_fault_until_it_is_corrected(site):
    def source(gate):
        return site.source(f'policies: [{{use: service-types, gate: "{gate}"}}]', ".yaml")

    (replica,) = site.start(source("object.metadata.labels.a == 'b'"), count=1)
    service = simple("Service", spec={"ports": [{"port": 80}]})
    eventually(lambda: "no such key" in site.write(service).message)
    assert_first_fault(site, "it raises on an object with no labels")
    site.replace(replica, source("object.metadata.?labels.a.orValue('') == 'b'"))
    eventually(lambda: site.write(service).ok)
    eventually(lambda: site.command("doctor", ask=site.live).returncode == 0)


def test_a_policy_on_a_version_that_is_no_longer_served_is_a_fault(site):
    site.api.create(crd("dropped.example.com", ("v1",)))
    on_beta = "{use: required-labels, with: {keys: [a]}, resources: [widgets.v1beta1.dropped.example.com]}"
    site.start(TEAM, site.source(f"policies: [{on_beta}]", ".yaml"), count=1)
    assert_first_fault(site, "version v1beta1 of widgets.dropped.example.com, which the cluster serves only as v1")


def test_static_entries_are_healthy_until_they_call_a_policy_that_is_gone(site):
    (replica,) = site.start(TEAM, count=1)
    entry, name = site.entries()[0], f"{site.name}-static"
    site.replace(replica, TEAM, "--no-registration")
    eventually(lambda: not site.entries() and not site.entries(MUTATING))
    site.api.create(simple(VALIDATING, name, webhooks=[entry]))
    try:
        eventually(lambda: site.command("doctor", ask=site.live).returncode == 0)
        entry["clientConfig"]["url"] += "-of-last-year"
        site.api.patch(VALIDATING, name, "", {"webhooks": [entry]})
        assert_first_fault(site, "calls team-label-of-last-year, which no replica has loaded")
    finally:
        site.api.delete(VALIDATING, name)


def entry_on(resource, client, **more):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}
    named = {"name": "theirs.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    return named | {"clientConfig": client, "rules": [rule], **more}


def test_faults_beside_a_healthy_canary_are_named(site):
    site.start(TEAM, count=1)
    dead = {"url": f"https://127.0.0.1:{free_port()}/inject"}
    distrusting = {"url": f"{site.url}/validate/team-label", "caBundle": encode_base64(new_authority()[0].pem)}
    only_here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.workloads}}}
    for entry, words in (
        (entry_on("pods", dead, **only_here), f"a Pod in {site.workloads} fails on a webhook that cannot be called"),
        (entry_on("configmaps", distrusting, **only_here), "calls webhookd with a caBundle that lacks the CA"),
    ):
        site.api.create(simple(MUTATING, f"{site.name}-theirs", webhooks=[entry]))
        try:
            eventually(lambda words=words: assert_first_fault(site, words) is None)
        finally:
            site.api.delete(MUTATING, f"{site.name}-theirs")
    site.service.largest_read = 9000
    assert_first_fault(site, "small reviews reach the replicas, but a large one is lost")
    site.service.largest_read = math.inf
    site.api.delete("Namespace", site.namespace)
    assert_first_fault(site, "is being deleted")


def test_a_controller_that_keeps_removing_the_entries_is_named(site):
    site.start(TEAM, count=1)
    stop = threading.Event()

    def keep_removing():
        while not stop.wait(0.05):
            site.api.patch(VALIDATING, site.name, "", {"webhooks": None})

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_removing)
        try:
            eventually(lambda: assert_first_fault(site, "something removes our entries") is None)
        finally:
            stop.set()
