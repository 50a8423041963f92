"""Gates from Python, their witnesses, and exceptions in gates, on a real API server."""

import random
import time
from datetime import datetime

from tests.support import python_programs
from tests.support.api import crd, path_of, pod, simple
from tests.support.gate_cases import as_review
from tests.support.installation import FORBIDDEN, GOOD, TEAM, VALIDATING
from tests.support.many_validators import LARGE_POD, fifty_validators
from tests.support.python_gates import CORPUS, Derived
from tests.support.scale import scaled
from tests.support.unanswered_entries import register_without_replicas
from tests.support.waiting import eventually
from webhookd.installation.names import Installation
from webhookd.loading.sources import load
from webhookd.registration.fitting import with_gates
from webhookd.registration.registering import Placement, register
from webhookd.timestamps import format_time

# The gate takes the list for empty. It is filled in a way that the scan for edits does not see.
MISLEADING = """
    import operator
    from webhookd import mutate, readiness_check, validate
    BANNED = []

    @readiness_check()
    def filled():
        operator.methodcaller("append", "evil")(BANNED)

    @validate("pods")
    def no_banned(request):
        return "banned" if request.labels.get("team") in BANNED or "team" not in request.labels else None

    @mutate("configmaps")
    def marked(request):
        if request.name in BANNED:
            request.object["data"]["runs"] += "x"
"""


def test_the_api_server_compiles_the_gates_of_ordinary_policies(plane):
    for part in ("open", "held"):
        entries = with_gates(*register(load([CORPUS / part]).entries, Placement(Installation(), witness="none")))
        for entry in entries["mutate"]:
            del entry["reinvocationPolicy"]
        webhooks = [*entries["validate"], *entries["mutate"]]
        assert "webhookd/gate" in str(webhooks)
        assert (reply := plane.api.dry_run(simple(VALIDATING, webhooks=webhooks))).ok, reply.message[-1500:]


def test_the_api_server_agrees_on_the_gates_of_generated_programs(plane, tmp_path, figure):
    api, seeded, count, spared = plane.api, random.Random(26), 0, 0
    api.create(crd("programs.example.com"))
    eventually(lambda: api.call("GET", "/apis/programs.example.com/v1/widgets").ok)
    while count < scaled(50, 5000):
        programs, calls = {}, []
        while len(programs) < 25:
            text, resource = python_programs.any_program(seeded)
            if (derived := Derived(tmp_path, text)).gates[0] and len(derived.gates[0]) < 8000:
                programs[plane.new_namespace()] = derived, resource
        for namespace, (_, resource) in [*programs.items()] * 10:
            obj, _ = python_programs.any_write(seeded, resource)
            widgets = f"/apis/programs.example.com/v1/namespaces/{namespace}/widgets"
            request = ("POST", f"{path_of('Pod', '', namespace) if resource == 'pods' else widgets}?dryRun=All", obj)
            if (reply := api.call(*request)).ok:
                sent = as_review(
                    reply.body,
                    None,
                    resource,
                    ("admin", ["system:masters", "system:authenticated"]),
                    namespace=namespace,
                    dryRun=True,
                )
                calls.append((programs[namespace][0], request, sent))
        name = register_without_replicas(api, {key: derived.policy_set for key, (derived, _) in programs.items()})
        try:
            for derived, request, sent in calls:
                reply = api.call(*request)
                assert reply.ok or "failed calling webhook" in reply.message, (reply.message[-600:], derived.text)
                # The API server reads 2.0 as a double, which a gate leaves to a replica.
                assert reply.ok == derived.skips(sent) or (not reply.ok and "2.0" in str(request)), (
                    derived.text,
                    request,
                )
                assert not (reply.ok and derived.acts(sent)), (derived.text, request)
                count, spared = count + 1, spared + reply.ok
        finally:
            api.delete(VALIDATING, name)
    assert count / 5 < spared < count * 0.9
    figure(f"the API server agreed on {count} writes under generated programs, and spared {spared}")


def test_with_no_replica_good_writes_pass_and_a_live_one_still_sees_each_once(site):
    (replica,) = site.start(TEAM, count=1)
    before = replica.metric('webhookd_reviews_total{result="allowed",type="validate"}')
    assert [site.write(each).status for each in (GOOD, FORBIDDEN)] == [201, 403]
    assert replica.metric('webhookd_reviews_total{result="allowed",type="validate"}') == before + 1
    site.stop(replica)
    on_spot = pod(labels=GOOD["metadata"]["labels"], nodeSelector={"capacity": "spot"})
    assert [site.write(each).status for each in (on_spot, GOOD, FORBIDDEN)] == [201, 500, 500]


def test_a_wrong_gate_lets_nothing_past_a_live_replica_and_is_named(site):
    (replica,) = site.start(site.source(MISLEADING), count=1)
    assert (site.write(GOOD).ok, replica.metric("webhookd_gate_faults_total")) == (True, 0)
    assert site.write(pod(labels={"team": "evil"})).status == 403
    assert site.write(simple("ConfigMap", "evil", data={"runs": ""})).body["data"] == {"runs": "x"}
    assert replica.status["gateFaults"] == {"no-banned": 1, "marked": 1}
    assert replica.metric('webhookd_gate_faults_total{policy="no-banned"}') == 1
    doctor = site.command("doctor", ask=[replica])
    assert (doctor.returncode, "the gate of no-banned is wrong" in doctor.stdout, "gate=False" in doctor.stdout) == (
        1,
        True,
        True,
    )
    assert site.command("pause", "marked").returncode == 0
    assert "marked" not in str(site.configuration("MutatingWebhookConfiguration")["webhooks"])


def test_an_upgrade_that_tightens_a_policy_is_no_gate_fault(site):
    text = TEAM.read_text()
    (old,) = site.start(site.source(text), count=1)
    new = site.spawn(site.source(text.replace('"team" not in', '"owner" not in')), "--role=webhook").until_ready()
    with site.out_of_service(old):
        site.service.drop_connections()  # the API server would go on using one to the old replica
        assert eventually(lambda: site.write(GOOD).status == 403)
    assert new.metric("webhookd_gate_faults_total") == 0


def test_fifty_validators_let_a_large_pod_in_with_no_replica(site):
    (replica,) = site.start(*fifty_validators(site.folder), count=1)
    site.stop(replica)
    unlabelled = LARGE_POD | {"metadata": {"name": "web"}}
    assert [site.write(each).status for each in (LARGE_POD, unlabelled)] == [201, 500]


def test_an_excepted_pod_gets_in_with_no_replica_until_its_exception_expires(site):
    ends = int(time.time()) + 15
    exception = f"exceptions: [{{policy: team-label, reason: a, names: [web], expires: '{format_time(ends)}'}}]"
    (replica,) = site.start(TEAM, site.source(exception, ".yaml"), count=1)
    site.stop(replica)
    backdated = FORBIDDEN | {"metadata": FORBIDDEN["metadata"] | {"creationTimestamp": "2001-01-01T00:00:00Z"}}
    while (reply := site.write(backdated)).ok:
        assert datetime.fromisoformat(reply.body["metadata"]["creationTimestamp"]).timestamp() < ends
    assert (reply.status, time.time() >= ends) == (500, True)
