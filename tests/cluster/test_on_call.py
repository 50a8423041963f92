"""What someone who is paged sees and does: `doctor`, `status`, a pause of one policy, a scan now, and traces."""

import json
import queue
import textwrap
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from tests.support.api import path_of, pod, simple
from tests.support.control_plane import ControlPlane
from tests.support.installation import GOOD, KINDS, TEAM, VALIDATING, Installation
from tests.support.registry_front import Front
from tests.support.tools import ROOT
from tests.support.waiting import eventually
from webhookd.admin.policy_pausing import wholly_registered
from webhookd.installation import names

BROKEN = """
    from webhookd import leader_task, validate
    runbook = validate("pods", name="runbook", gate=False)(lambda request: request.object["metadata"]["absent"])
    @leader_task
    async def make_quotas(client):
        raise KeyError("quota")
"""


def test_a_policy_or_a_task_that_raises_is_a_fault_with_its_line(site):
    (replica,) = site.start(site.source(BROKEN), count=1)
    assert site.write(GOOD).status == 500
    eventually(lambda: replica.metric('webhookd_leader_task_failures_total{task="make-quotas"}') >= 2)
    done = site.command("doctor", ask=[replica])
    first, second = done.stdout.split("\n\n")[:2]
    assert (done.returncode, "raised KeyError at source_" in first, "`webhookd pause runbook`" in first) == (
        1,
        True,
        True,
    )
    assert second.startswith("FAULT the leader task make-quotas has failed")
    assert "webhookd pause runbook" in site.command("status", ask=[replica]).stdout
    assert any(one["reason"] == "LeaderTaskFailed" for one in site.api.get("Event", "", site.namespace)["items"])
    site.command("pause", "runbook")
    assert "failed on" not in site.command("doctor", ask=[replica]).stdout


def registered(site):
    configurations = [site.configuration(kind) for kind in KINDS]
    return wholly_registered(configurations, names.Installation(site.name, site.namespace, site.url))


def test_with_no_replica_one_pause_lifts_only_its_resources_and_doctor_reads_the_entries(site):
    policies = """
        policies:
          - {use: required-labels, with: {keys: [team]}, gate: false}
          - {use: required-labels, name: maps, with: {keys: [team]}, resources: [configmaps], gate: false}
    """
    (replica,) = site.start(site.source(policies, ".yaml"), count=1)
    site.stop(replica)
    assert site.write(simple("ConfigMap")).status == 500
    assert "maps" in registered(site)
    assert site.command("pause", "maps").returncode == 0
    assert "maps" not in registered(site), "its name is still in the path, but `resume` must wait for its rule"
    eventually(lambda: site.write(simple("ConfigMap")).ok)
    assert site.write(pod()).status == 500
    site.api.patch(VALIDATING, site.name, "", {"metadata": {"annotations": {"webhookd/paused-policies": None}}})
    site.command("pause", "--for=1s")
    eventually(lambda: "FAULT no policy is enforced: the configurations hold none" in site.command("doctor").stdout)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ("{use: pinned-images, namespaceSelector: {tier: prodution}}", "no namespace fits the entries' selectors"),
        (
            """{use: cel-patch, resources: [pods], with: {set: [{path: spec.restartPolicy, value: "'always'"}]}}""",
            "a mutator makes a valid Pod in default invalid",
        ),
    ],
)
def test_doctor_sees_a_policy_that_loads_and_is_still_wrong(site, policy, words):
    site.api.call("POST", path_of("ServiceAccount", "", "default"), simple("ServiceAccount", "default"))
    (replica,) = site.start(site.source(f"policies: [{policy}]", ".yaml"), count=1)
    eventually(lambda: words in site.command("doctor", ask=[replica]).stdout.partition("\n")[0])
    site.command("pause", replica.status["policies"][0]["name"])
    eventually(lambda: "FAULT nothing is enforced, since every policy is paused" in site.command("doctor").stdout)


def test_doctor_names_a_policy_that_keeps_refusing(site):
    remover = "policies: [{use: cel-patch, resources: [pods], with: {remove: [{path: metadata.labels.team}]}}]"
    (replica,) = site.start(TEAM, site.source(remover, ".yaml"), count=1)
    assert "that reached it" not in site.command("doctor", ask=[replica]).stdout
    eventually(lambda: all(site.write(GOOD).status == 403 for _ in range(10)))
    first = site.command("doctor", ask=[replica]).stdout.partition("\n")[0]
    assert first.startswith("RISK  the policy team-label refused ") and first.endswith("most recently of pods")


def test_a_copy_of_our_configuration_is_a_risk_and_then_a_fault(site):
    (replica,) = site.start(TEAM, count=1)
    entry = next(one for one in site.entries(VALIDATING) if one["name"].startswith("policies-"))
    name = f"{site.name}-backup"
    site.api.create(simple(VALIDATING, name, webhooks=[entry]))
    try:
        words = f"validatingwebhookconfiguration/{name} holds a copy of our entries"
        assert f"RISK  {words}" in site.command("doctor", ask=[replica]).stdout
        entry["clientConfig"]["url"] += "-renamed"
        site.api.patch(VALIDATING, name, "", {"webhooks": [entry]})
        done = site.command("doctor", ask=[replica])
        assert (done.returncode, done.stdout.startswith(f"FAULT {words}")) == (1, True)
    finally:
        site.api.call("DELETE", path_of(VALIDATING, name))


def test_doctor_lists_what_aks_exempts_and_the_opt_out_ends_that(site):
    (replica,) = site.start(TEAM, count=1)
    entries = site.configuration()["webhooks"]
    for entry in entries:
        entry["namespaceSelector"]["matchExpressions"].append({"key": "control-plane", "operator": "DoesNotExist"})
    site.api.patch(VALIDATING, site.name, "", {"webhooks": entries})
    site.api.patch("Namespace", site.workloads, "", {"metadata": {"labels": {"control-plane": "true"}}})
    eventually(lambda: site.write(pod()).ok)
    assert site.workloads in site.command("doctor", ask=[replica]).stdout.partition("now exempt:")[2]
    site.api.patch(VALIDATING, site.name, "", {"metadata": {"annotations": {"admissions.enforcer/disabled": "true"}}})
    eventually(lambda: site.write(pod()).status == 403)


def test_the_examples_generate_and_clean_up_with_the_rights_that_they_name(install):
    examples = [ROOT / f"examples/extensions/{name}.py" for name in ("default_network_policy", "delete_by_age")]
    rules = [
        {"apiGroups": ["networking.k8s.io"], "resources": ["networkpolicies"], "verbs": ["create"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["watch", "delete"]},
    ]
    site = install(f"--set-json=rbac.extraRules={json.dumps(rules)}")
    site.api.create(simple("Namespace", "scratch"))
    for name, seconds in (("brief", "1"), ("lasting", "3600")):
        site.api.create(simple("ConfigMap", name, {"keep-seconds": seconds}), "scratch")
    (replica,) = site.start(*examples, count=1)
    site.api.patch("Namespace", site.workloads, "", {"metadata": {"labels": {"isolated": "true"}}})
    eventually(lambda: site.api.get("NetworkPolicy", "default", site.workloads))
    eventually(lambda: not site.api.get("ConfigMap", "brief", "scratch"))
    assert site.api.get("ConfigMap", "lasting", "scratch")
    assert (site.api.get("NetworkPolicy", "default", "scratch"), replica.status["failingTasks"]) == (None, [])


@pytest.fixture
def receiver():
    """Yield the address of an OTLP receiver, and the spans that it gets, each with its service's name."""
    spans = queue.SimpleQueue()

    class Receiver(service.TraceServiceServicer):
        def Export(self, request, context):
            for sent in request.resource_spans:
                name = next(one.value.string_value for one in sent.resource.attributes if one.key == "service.name")
                for span in (span for scope in sent.scope_spans for span in scope.spans):
                    spans.put((name, span))
            return messages.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(2))
    service.add_TraceServiceServicer_to_server(Receiver(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield address, spans
    server.stop(0)


def test_a_review_is_a_span_in_the_api_server_s_trace(receiver, registry, tmp_path):
    (address, arriving), trace_id, spans = receiver, "4b" * 16, []
    (tmp_path / "tracing.yaml").write_text(
        textwrap.dedent(f"""
            apiVersion: apiserver.config.k8s.io/v1beta1
            kind: TracingConfiguration
            endpoint: {address}
        """)
    )
    with ControlPlane(tmp_path, "--tracing-config-file=tracing.yaml") as plane, Front(registry) as front:
        site = Installation(plane, tmp_path)
        verifying = {
            "use": "verify-images",
            "with": {"images": [front.host], "keys": [registry.key()], "plainHttp": True},
        }
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
        try:
            source = site.source(json.dumps({"policies": [verifying]}), ".yaml")
            site.start(TEAM, source, count=1, OTEL_BSP_SCHEDULE_DELAY="100", **variables)
            written = pod("hunter2", image=f"{front.host}/shop/web:signed")
            sampled = {"traceparent": f"00-{trace_id}-{'1' * 16}-01"}
            assert site.api.dry_run(written, site.workloads, sampled).status == 403

            def parents():
                while not arriving.empty():
                    spans.extend(one for one in [arriving.get()] if one[1].trace_id.hex() == trace_id)
                owners = {span.span_id: (name, span.name) for name, span in spans}
                return {
                    (span.name, owners.get(span.parent_span_id, ("",))[0]) for name, span in spans if name == "webhookd"
                }

            wanted = {("validate", "apiserver"), ("policy team-label", "webhookd"), ("registry HEAD", "webhookd")}
            eventually(lambda: parents() >= wanted, 30, lambda: parents())
        finally:
            site.close()
    assert "hunter2" not in str([span for name, span in spans if name == "webhookd"])
