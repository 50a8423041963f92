"""The manual's commands that need Helm or a cluster, against a real API server.

It has no nodes. So the chart is only rendered, and one process stands in for the Pods of its Deployment.
"""

import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.support import policy_sets
from tests.support.api import path_of, simple
from tests.support.control_plane import ControlPlane
from tests.support.installation import FORBIDDEN, TEAM, Installation
from tests.support.manual import PAGES, Shell, assert_as_shown, blocks_for, blocks_in, name_of, save_files
from tests.support.report_crds import install_report_crds
from tests.support.tools import tool
from tests.support.waiting import eventually
from webhookd.replica.clusters_file import read_clusters

pytestmark = pytest.mark.xdist_group("manual")
FLAGS = (*policy_sets.FLAGS, "--audit", "--settle-time=1s", "--drain-time=0s")


class Cluster:
    def __init__(self, site):
        self.site = site
        self._running = {}

    def run_replica(self, files):
        """With no files, none runs."""
        if files == self._running:
            return
        for replica in self.site.live:
            self.site.stop(replica)
        self._running = files
        if files:
            folder = Path(tempfile.mkdtemp(dir=self.site.folder))
            for name, text in files.items():
                (folder / name).write_text(text)
            self.site.start(folder, *FLAGS, count=1)
            eventually(lambda: self.site.write(FORBIDDEN).status == 403)

    def follow_deployment(self):
        deployment = self.site.api.get("Deployment", "webhookd", "webhookd")
        spec = deployment["spec"]
        (volume,) = (each for each in spec["template"]["spec"]["volumes"] if each["name"] == "policies")
        texts = spec["template"]["metadata"]["annotations"]
        items = volume["downwardAPI"]["items"] if spec["replicas"] else ()
        self.run_replica({item["path"]: texts[item["fieldRef"]["fieldPath"].split("'")[1]] for item in items})
        counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), spec["replicas"])
        deployment["status"] = counts | {"observedGeneration": deployment["metadata"]["generation"]}
        self.site.api.must("PUT", path_of("Deployment", "webhookd", "webhookd") + "/status", deployment)

    def run(self, shell, command):
        if command.startswith("helm "):
            done = shell.run(re.sub(r"^helm \w+", "helm template", command).replace("--reuse-values", ""))
            if command.startswith("helm install") and not done.returncode:
                (deployment,) = (each for each in yaml.safe_load_all(done.stdout) if each["kind"] == "Deployment")
                self.site.api.call("DELETE", path_of("Deployment", "webhookd", "webhookd"))
                self.site.api.create(deployment, "webhookd")
                self.follow_deployment()
            return done
        if re.match(r"webhookd (status|rotate|report --scan)", command):
            command += f" --replica=http://127.0.0.1:{self.site.live[0].probe_port}"
        done = shell.run(command)
        if command.startswith("kubectl scale"):
            self.follow_deployment()
        return done


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With an API server of its own, since the manual uses the name webhookd and the namespace default."""
    folder = tmp_path_factory.mktemp("manual")
    with ControlPlane(folder) as plane:
        policy_sets.install_crds(plane.api)
        install_report_crds(plane.api, "openreports")
        plane.api.create(simple("Namespace", "shop"))
        plane.api.create(simple("ServiceAccount", "default", automountServiceAccountToken=False), "default")
        values = (*policy_sets.VALUES, "--set=audit.enabled=true")
        site = Installation(plane, folder, *values, name="webhookd", forked=True)
        yield Cluster(site)
        site.close()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_in(page, "cluster")], ids=name_of)
def test_commands_do_what_the_page_shows(cluster, page, tmp_path):
    steps = [step for block in blocks_in(page, "cluster") for step in block.commands]
    if not steps[0][0].startswith("helm "):
        cluster.run_replica({"team.py": TEAM.read_text()})
    variables = {"KUBECONFIG": str(cluster.site.plane.kubeconfig), "WEBHOOKD_TIMEOUT": "1m"}
    shell = Shell(page, tmp_path, [tool("kubectl"), tool("helm4")], **variables)
    try:
        for command, shown in steps:
            assert_as_shown(cluster.run(shell, command), shown)
    finally:
        cluster.site.api.call("DELETE", path_of("Pod", "", "default"))


def test_a_replica_outside_the_cluster_starts_as_documented(cluster, tmp_path):
    site = cluster.site
    serving, listing = blocks_for("test_a_replica_outside_the_cluster_starts_as_documented")
    for folder in (site.folder, tmp_path):
        (folder / "policies").mkdir()
        shutil.copy(TEAM, folder / "policies")
    shutil.copy(site.plane.kubeconfig, tmp_path)
    save_files([listing], tmp_path)
    (target,) = read_clusters(tmp_path / listing.file, 8080)
    assert (target.cluster, target.sources) == ("eu", [str(tmp_path / "policies")])

    cluster.run_replica({})
    (replica,) = site.start(*shlex.split(serving.text.replace(target.url, site.url))[2:], "--drain-time=0s", count=1)
    eventually(lambda: site.write(FORBIDDEN).status == 403)
    site.stop(replica)
