"""What clusters do to their clients."""

import asyncio
import json
import re
import subprocess
import sys
import threading

import pytest

from tests.support.api import Api, crd, path_of, simple
from tests.support.installation import FORBIDDEN, TEAM
from tests.support.process import Server
from tests.support.relay import Relay
from tests.support.scale import scaled
from tests.support.tools import ROOT, tool
from tests.support.waiting import eventually, free_port, throughout
from tests.support.writer import Writer
from webhookd.background import running
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import connect
from webhookd.cluster.credentials import Credentials
from webhookd.cluster.references import Ref
from webhookd.cluster.watch import watch_object
from webhookd.logs import Problems

QUICK = (TEAM, "--settle-time=1s", "--lease-duration=4s")


def test_replicas_cut_off_from_the_api_server_stay_ready_and_answer(site):
    replicas = site.start(*QUICK, fresh=True)
    with site.writing():
        for each in replicas:
            each.link.hold()
        throughout(lambda: all(each.ready for each in replicas), scaled(8, 60), every=0.5)
        assert not any(each.status["leader"] for each in replicas)
        for each in replicas:
            each.link.release()
        site.leader()
        site.until_served(site.ask_for_rotation())


def test_a_watch_that_goes_silent_is_noticed(site):
    replicas = site.start(*QUICK, count=2, fresh=True, constants=scaled({"cluster.watch.WATCH_SECONDS": 2}, {}))
    with site.writing():
        next(each for each in replicas if each is not site.leader()).link.silence_open_connections()
        site.until_served(site.ask_for_rotation())


def test_a_410_leads_to_a_new_list(plane):
    namespace = plane.new_namespace()
    # The API server's memory of a new resource starts at its CRD, so the first version is too old for it.
    widget = Ref(f"{namespace}.example.com", "v1", "widgets", "sample", namespace)
    widgets = widget._replace(name="").path
    plane.api.create(crd(widget.group))
    sample = {"apiVersion": widget.api_version, "kind": "Widget", "metadata": {"name": widget.name}}
    eventually(lambda: plane.api.call("POST", widgets, sample).ok)
    seen = []

    async def watch():
        async with connect(Credentials(str(plane.kubeconfig))) as client:
            real_pages = client.pages

            async def first_from_long_ago(*arguments):
                async for page in real_pages(*arguments):
                    yield page if seen else {**page, "metadata": {"resourceVersion": "1"}}

            client.pages = first_from_long_ago
            async with running(lambda: watch_object(client, widget, seen.append, Problems())):
                await asyncio.to_thread(eventually, lambda: len(seen) >= 2, 15)

    too_old = f"{widgets}?watch=true&resourceVersion=1&timeoutSeconds=1"
    eventually(lambda: plane.api.call("GET", too_old).body.get("object", {}).get("code") == 410)
    asyncio.run(watch())
    assert seen[0] == seen[1] is not None


def test_throttling_is_survived(site):
    replicas = site.start(TEAM, "--settle-time=1s", count=2, fresh=True)
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    subject = {"kind": "ServiceAccount", "serviceAccount": {"name": site.name, "namespace": site.namespace}}
    rule = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    flow = {
        "priorityLevelConfiguration": {"name": site.name},
        "matchingPrecedence": 2,
        "rules": [{"subjects": [subject], "resourceRules": [rule]}],
    }
    site.api.create(simple("PriorityLevelConfiguration", site.name, spec={"type": "Limited", "limited": limited}))
    site.api.create(simple("FlowSchema", site.name, spec=flow))
    rival = Api(site.plane.write_kubeconfig(site.folder / "rival", {"tokenFile": str(site.token_file)}))
    statuses, stop = [], threading.Event()

    def hog_the_only_seat():
        while not stop.wait(0.005) and len(statuses) < 50_000:
            statuses.append(rival.call("PATCH", path_of("Lease", site.name, site.namespace) + "?dryRun=All", {}).status)

    def ours_rejected():
        rejected = re.search(
            rf'rejected_requests_total{{flow_schema="{site.name}".*}} (\d+)', site.api.call("GET", "/metrics").message
        )
        return rejected and int(rejected[1]) > statuses.count(429) + len(hogs)

    hogs = [threading.Thread(target=hog_the_only_seat) for _ in range(2)]
    with site.writing():
        try:
            for hog in hogs:
                hog.start()
            old = site.ask_for_rotation()
            eventually(ours_rejected, 60, every=1)
        finally:
            stop.set()
        assert all(each.ready for each in replicas)
        site.until_served(old)


def test_a_rotated_token_is_picked_up(site):
    site.api.create(simple("Secret", "anchor"), site.namespace)
    site.issue_token(boundObjectRef={"apiVersion": "v1", "kind": "Secret", "name": "anchor"})
    old = Api(site.plane.write_kubeconfig(site.folder / "old", {"token": site.token_file.read_text()}))
    site.start(*QUICK, count=2, fresh=True)
    with site.writing():
        site.issue_token()
        site.api.delete("Secret", "anchor", site.namespace)
        eventually(lambda: old.call("GET", path_of("Lease", site.name, site.namespace)).status == 401, every=0.5)
        site.until_served(site.ask_for_rotation())


def test_an_api_server_that_is_not_there_yet_is_waited_for(plane, tmp_path):
    kubeconfig = plane.write_kubeconfig(tmp_path / "kubeconfig", {"token": "none"}, free_port())
    server = Server(tmp_path, TEAM, f"--kubeconfig={kubeconfig}", "--url=https://127.0.0.1:1", "--drain-time=0")
    try:
        eventually(lambda: "cannot be reached" in server.probe("/readyz")[1], 60)
        assert server.probe("/livez")[0] == 200
        server.process.terminate()
        assert server.process.wait(30) == 0
    finally:
        server.kill()


def test_entries_wiped_by_helm_force_return(site, figure):
    def helm(*flags):
        chart = [site.name, ROOT / "helm/webhookd", "-n", site.namespace, "--set=offCluster.enabled=true"]
        subprocess.run(
            [tool("helm3"), "upgrade", "--install", *chart, f"--kubeconfig={site.plane.kubeconfig}", *flags], check=True
        )

    helm("--take-ownership")
    only_on_watch = {"leader.term._AT_REST_SECONDS": 3600}
    site.start(TEAM, constants=only_on_watch, count=1)
    generation = site.configuration()["metadata"]["generation"]
    with Writer(site.api, site.workloads, [], [FORBIDDEN], rate=scaled(10, 50)) as writer:
        helm("--force")
        site.until_enforcing()
        writer.more(10)
    assert site.configuration()["metadata"]["generation"] > generation
    assert site.write(FORBIDDEN).status == 403
    gap = max(writer.admitted_at, default=0) - min(writer.admitted_at, default=0)
    figure(f"helm upgrade --force: {len(writer.admitted)} admitted over {gap:.2f} s, {len(writer.failed)} failed")


def test_every_write_is_conditional_on_the_object_as_it_was_read(plane):
    namespace = plane.new_namespace()
    target = Ref("", "v1", "configmaps", "sample", namespace)

    async def is_refused_as_stale(write):
        async with connect(Credentials(str(plane.kubeconfig))) as client:
            with pytest.raises(ApiError) as raised:
                await write(client)
        return raised.value.is_stale

    def patch(client):
        return client.patch(target, read, {"data": {"a": "stale"}})

    read = plane.api.create(simple("ConfigMap"), namespace)
    plane.api.patch("ConfigMap", "sample", namespace, {"data": {"a": "newer"}})
    assert asyncio.run(is_refused_as_stale(patch))
    assert asyncio.run(is_refused_as_stale(lambda client: client.create(target, {"kind": "ConfigMap", "metadata": {}})))
    plane.api.delete("ConfigMap", "sample", namespace)
    assert asyncio.run(is_refused_as_stale(patch))
    # Made anew, and by chance with the version that was read.
    read["metadata"]["resourceVersion"] = plane.api.create(simple("ConfigMap"), namespace)["metadata"][
        "resourceVersion"
    ]
    assert asyncio.run(is_refused_as_stale(patch))


def test_wait_outlasts_an_api_server_that_does_not_answer_its_first_request(site):
    site.start(TEAM, count=1)
    link = Relay(lambda: [site.plane.port])
    link.blocked = True
    admin = json.loads(site.plane.kubeconfig.read_text())["users"][0]["user"]
    kubeconfig = site.plane.write_kubeconfig(site.folder / "flaky", admin, link.port)
    command = [sys.executable, "-m", "webhookd", "wait", f"--name={site.name}", f"--kubeconfig={kubeconfig}"]
    try:
        assert subprocess.run([*command, "--timeout=1s"], capture_output=True, check=False).returncode == 2
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as waiting:
            first_line = waiting.stdout.readline()
            link.blocked = False
            assert (first_line.startswith("waiting: the API server"), waiting.wait(60)) == (True, 0)
    finally:
        link.close()
