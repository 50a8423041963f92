"""The audit keeps what it knows when requests fail, and does not guess who wrote an object."""

import asyncio
import random

import pytest

from tests.cluster.test_audit import report_in
from tests.support.api import pod, simple
from tests.support.control_plane import ControlPlane
from tests.support.installation import Installation
from tests.support.process import forked_webhookd
from tests.support.report_crds import install_report_crds
from tests.support.reviews import deployment
from tests.support.scale import scaled
from tests.support.waiting import eventually
from webhookd import library
from webhookd.audit import report_store
from webhookd.audit.auditor import Auditor
from webhookd.audit.settings import AuditSettings
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import connect
from webhookd.cluster.credentials import Credentials
from webhookd.engine.executor import Live
from webhookd.engine.snapshot import Current
from webhookd.kube.resources import parse_resource
from webhookd.loading.sources import load

pytestmark = pytest.mark.xdist_group("audit faults")
BY_WRITER = """
    policies:
      - {use: service-types, severity: high, category: Network}
      - use: cel
        name: by-ada
        resources: [services]
        with: {validations: [{expression: "request.userInfo.extra.team == ['a']"}]}
    exceptions: [{policy: service-types, names: [excused], groups: [network], reason: theirs}]
"""


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """One of its own, since an audit lists every namespace."""
    with ControlPlane(tmp_path_factory.mktemp("audit-faults")) as started:
        install_report_crds(started.api, "openreports")
        yield started


def owned(obj, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    obj["metadata"]["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    return obj


def test_no_finding_and_no_first_seen_time_is_lost_whichever_request_fails(plane, monkeypatch, figure):
    api, namespaces, chance = plane.api, [plane.new_namespace() for _ in range(2)], random.Random(1)
    for namespace in namespaces:
        api.create(deployment(pod(image="nginx")), namespace)
        api.create(pod("bare", image="nginx"), namespace)
        # Only this one's Pod is at fault, and the finding reaches the Deployment through the ReplicaSet.
        fine = deployment(pod()) | {"metadata": {"name": "fine"}}
        between = api.create(owned(deployment(pod(), kind="ReplicaSet"), api.create(fine, namespace)), namespace)
        api.create(owned(pod("made", image="nginx"), between), namespace)
    monkeypatch.setattr(report_store, "_BETWEEN_WRITES_SECONDS", 0)

    def first_seen():
        reports = api.must("GET", "/apis/openreports.io/v1alpha1/reports")["items"]
        return {one["properties"]["resultID"]: one["timestamp"] for report in reports for one in report["results"]}

    async def scans():
        async with connect(Credentials(str(plane.kubeconfig), None)) as client:
            send, share, faults = client.request, 0, []

            async def request(method, target, **options):
                if chance.random() < share:
                    faults.append(status := chance.choice([403, 410, 429, 503, 0]))
                    raise ApiError(status, f"an injected {status}")
                return await send(method, target, **options)

            client.request = request
            settings = AuditSettings(
                1, tuple(map(parse_resource, ["pods", "deployments", "replicasets"])), "openreports"
            )
            auditor = Auditor(
                client, "faulty", settings, Current(load([library.pinned_images()])), Live(), (), tuple, str
            )
            await auditor._scan(None)
            true = first_seen()
            assert len(true) == 6
            client.now, share = lambda: 1, 0.08
            for _ in range(scaled(40, 200)):
                try:
                    await auditor._scan(None)
                except ApiError:
                    continue
                assert first_seen().items() >= true.items(), faults[-5:]
            share = 0
            await auditor._scan(None)
            assert first_seen() == true
            figure(f"the audit lost nothing through {len(faults)} failed requests")

    asyncio.run(scans())


def test_a_scan_on_request_skips_what_depends_on_the_writer_and_goes_on_past_a_refused_report(plane, tmp_path):
    site = Installation(plane, tmp_path, "--set=audit.enabled=true", "--set=audit.resources={services}", forked=True)
    full, source = plane.new_namespace(), site.source(BY_WRITER, ".yaml")
    for name, namespace in (("excused", site.workloads), ("plain", site.workloads), ("plain", full)):
        site.api.create(simple("Service", name, spec={"type": "NodePort", "ports": [{"port": 80}]}), namespace)
    quota = site.api.create(
        simple("ResourceQuota", spec={"hard": (none := {"count/reports.openreports.io": "0"})}), full
    )
    site.api.must(
        "PUT",
        f"/api/v1/namespaces/{full}/resourcequotas/sample/status",
        quota | {"status": {"hard": none, "used": none}},
    )
    try:
        (replica,) = site.start(source, "--audit", "--audit-resources=services", count=1)
        eventually(lambda: replica.status["audit"]["finished"])
        (found,) = report_in(site, site.workloads)["results"]
        assert (found["resources"][0]["name"], found["severity"], found["category"]) == ("plain", "high", "Network")
        assert report_in(site, site.workloads)["summary"]["skip"] == 3
        assert f"incomplete: in {full}" in site.command("doctor", ask=[replica]).stdout
        site.api.delete("Service", "plain", site.workloads)
        done = site.command("report", "--scan", "-n", site.workloads, ask=[replica])
        assert (done.returncode, report_in(site, site.workloads)) == (0, None), done.stderr
        checking = ["check", "--cluster", "-p", source, "-n", site.workloads, f"--kubeconfig={plane.kubeconfig}"]
        assert forked_webhookd(*checking).returncode == 0
    finally:
        site.close()
