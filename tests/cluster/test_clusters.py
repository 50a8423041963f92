"""Two processes that each serve two clusters."""

import json
import threading
from contextlib import ExitStack, suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import pod
from tests.support.installation import TEAM, Installation
from tests.support.process import Server
from tests.support.scale import scaled
from tests.support.waiting import eventually, free_port

OWNED = pod(labels={"owner": "ada"})
TEAMED = pod(labels={"team": "shop"})


class Backend:
    """One cluster's port of one process, as that cluster's load balancer sees it."""

    def __init__(self, cluster):
        self.cluster, self.port, self.in_service = cluster, free_port(), False

    def follow(self, server):
        while server.alive and not threading.Event().wait(0.1):
            with suppress(OSError):
                self.in_service = server.probe(f"/readyz/clusters/{self.cluster}")[0] == 200
        self.in_service = False


@pytest.mark.parametrize(
    ("with_python", "with_yaml", "stops_leader"),
    scaled([("near", "far", True)], [("near", "far", True), ("far", "near", False)]),
)
def test_each_cluster_has_its_own_policies_and_ca_and_no_outage_reaches_the_other(
    site, other, tmp_path, with_python, with_yaml, stops_leader
):
    """The far cluster is the one that loses its API server."""
    far = Installation(other, other.folder, name=site.name)
    sites, backends = {"near": site, "far": far}, {"near": [], "far": []}
    (tmp_path / "owner.yaml").write_text("policies: [{use: required-labels, with: {keys: [owner]}}]")
    sources = {with_python: [str(TEAM)], with_yaml: "owner.yaml"}
    good_and_forbidden = {with_python: ([TEAMED], [OWNED]), with_yaml: ([OWNED], [TEAMED])}
    # Like a cloud's plugin, it fails while its cluster is out of reach.
    credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    plugin = {"apiVersion": credential["apiVersion"], "interactiveMode": "Never"}
    plugin |= {"command": "sh", "args": ["-c", f"cat {tmp_path}/credential 2>/dev/null"]}
    site.plane.write_kubeconfig(tmp_path / "near", {"tokenFile": str(site.token_file)})
    other.write_kubeconfig(tmp_path / "far", {"exec": plugin})
    (tmp_path / "far").write_text(json.dumps(json.loads((tmp_path / "far").read_text()) | {"current-context": "none"}))

    def spawn(file):
        own, listed = [Backend(name) for name in sites], []
        for backend in own:
            backends[name := backend.cluster].append(backend)
            given = {"name": name, "kubeconfig": name, "context": "test", "sources": sources[name]}
            listed.append(given | {"url": sites[name].url, "port": backend.port})
        (tmp_path / file).write_text(json.dumps({"clusters": listed}))
        flags = [f"--clusters={tmp_path / file}", f"--name={site.name}", f"--namespace={site.name}", "--drain-time=2s"]
        flags.append("--settle-time=1s")
        stack.callback((server := Server(other.folder, *flags, has_port=False, forked=True)).kill)
        for backend in own:
            threading.Thread(target=backend.follow, args=[server], daemon=True).start()
        return server

    def ask(name, *command):
        return sites[name].command(*command, ask=[server for server in servers if server.alive])

    with ExitStack() as stack:
        stack.callback(far.service.close)
        for name, installed in sites.items():
            installed.service.targets = lambda name=name: [found.port for found in backends[name] if found.in_service]
        servers = [spawn("first.yaml"), spawn("second.yaml")]
        site.until_enforcing()
        with site.writing(*good_and_forbidden["near"]):
            assert (servers[0].until_ready().probe("/readyz/clusters/far")[0], servers[0].probe("/livez")[0]) == (
                503,
                200,
            )
            assert "[-]clusters/far failed: webhookd.start: " in servers[0].probe("/readyz?verbose")[1]
            (tmp_path / "credential").write_text(
                json.dumps(credential | {"status": {"token": far.token_file.read_text()}})
            )
            far.until_enforcing()
            eventually(lambda: all(backend.in_service for found in backends.values() for backend in found))
            assert site.trusted.isdisjoint(far.trusted)

            with far.writing(*good_and_forbidden["far"]):
                before, trusted = (site.secret, site.configuration()), far.trusted
                assert ask("far", "rotate", "--revoke").returncode == 0
                assert ((site.secret, site.configuration()), far.trusted.isdisjoint(trusted)) == (before, True)

                metrics = list(text_string_to_metric_families(servers[0].probe("/metrics")[1]))
                samples = [
                    sample for family in metrics for sample in family.samples if sample.name.startswith("webhookd")
                ]
                assert len({family.name for family in metrics}) == len(metrics)
                assert {sample.labels["cluster"] for sample in samples} == {"near", "far"}
                workers = {
                    sample.labels["cluster"]: sample.value for sample in samples if sample.name == "webhookd_workers"
                }
                assert workers == {with_python: 1, with_yaml: 0}

                stopped, survivor = sorted(
                    servers, key=lambda server: server.status["clusters"][1]["status"]["leader"] != stops_leader
                )
                stopped.process.terminate()
                assert stopped.process.wait(40) == 0
                eventually(lambda: all(cluster["status"]["leader"] for cluster in survivor.status["clusters"]))
            assert (status := ask("far", "status")).returncode == 0, status.stdout

            other.kill_api_server()
            eventually(lambda: survivor.status["clusters"][1]["status"]["problems"])
            servers.append(late := spawn("third.yaml"))
            eventually(lambda: backends["near"][-1].in_service)
            survivor.process.terminate()
            assert survivor.process.wait(40) == 0
            eventually(lambda: late.status["clusters"][0]["status"]["leader"])
        lines = [json.loads(line) for line in survivor.log.splitlines()]
        assert all(line.get("cluster") in sites for line in lines), survivor.log
        denials = {(line["cluster"], line["policy"]) for line in lines if line["message"] == "denied"}
        assert denials == {(with_python, "team-label"), (with_yaml, "required-labels")}
