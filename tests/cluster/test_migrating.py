"""The path of docs/guides/migrating.md, from foreign policies in a cluster to webhookd enforcing them."""

import pytest

from tests.support.api import crd, pod
from tests.support.control_plane import ControlPlane
from tests.support.foreign import CONSTRAINT, TEMPLATE, cluster_policy
from tests.support.installation import Installation
from tests.support.manual import Shell, blocks_for
from tests.support.process import forked_webhookd
from tests.support.tools import ROOT
from tests.support.waiting import eventually

KYVERNO = cluster_policy({"pattern": {"spec": {"=(hostPID)": False}}, "message": "remove hostPID"})


@pytest.fixture
def site(tmp_path):
    """With an API server of its own, since `--cluster` reads all of one."""
    with ControlPlane(tmp_path) as plane:
        made = Installation(plane, tmp_path, forked=True)
        yield made
        made.close()


def install(api, obj):
    (group, _, version), plural = obj["apiVersion"].partition("/"), f"{obj['kind'].lower()}s"
    definition = crd(group) | {"metadata": {"name": f"{plural}.{group}"}}
    definition["spec"] |= {"scope": "Cluster", "names": {"kind": obj["kind"], "plural": plural}}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition["spec"]["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    api.create(definition)
    eventually(lambda: api.call("POST", f"/apis/{group}/{version}/{plural}", obj).ok)


def test_import_check_audit_and_enforce(site):
    for obj in (KYVERNO, TEMPLATE, CONSTRAINT):
        install(site.api, obj)
    good, bad = pod(labels={"x-owner": "a"}), pod("bad", {"x-owner": "a"}, hostPID=True)
    site.api.create(bad, site.workloads)
    cluster = ("--cluster", f"--kubeconfig={site.plane.kubeconfig}")
    enforced = forked_webhookd("import", *cluster)
    assert (enforced.returncode, enforced.stderr.splitlines()[-1]) == (0, "2 came over, 0 left out")
    (block,) = blocks_for("test_import_check_audit_and_enforce")
    shell = Shell(ROOT / "docs/guides/migrating.md", site.folder, KUBECONFIG=str(site.plane.kubeconfig))
    audited, checked = (shell.run(command) for command, _ in block.commands)
    audit, enforce = site.folder / "policies.yaml", site.source(enforced.stdout, ".yaml")
    assert audited.returncode == 0, audited.stderr
    assert (checked.returncode, "Pod bad: remove hostPID" in checked.stdout) == (1, True), checked.stdout

    (replica,) = site.start(audit, count=1)
    assert site.write(pod("new", hostPID=True)).ok
    replica = site.replace(replica, enforce)
    site.until_enforcing(replica.status["fingerprint"])
    eventually(
        lambda: (
            [site.write(one).status for one in (good, pod(), bad | {"metadata": good["metadata"]})] == [201, 403, 403]
        )
    )
    site.stop(replica)
    assert [site.write(one).status for one in (good, pod())] == [201, 500]
