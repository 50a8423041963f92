"""The events that must fail no write and admit no forbidden object."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from tests.e2e.lab import CONFIGURATIONS, FORBIDDEN, NAMESPACE, WORKLOADS, image_flag, marked, run
from tests.support.api import pod, simple
from tests.support.manual import Shell, assert_as_shown, blocks_in
from tests.support.supplied import new_authority, supply
from tests.support.tools import ROOT, tool
from tests.support.waiting import eventually
from webhookd.pki.bundles import authorities_in


def install(lab, version, *flags):
    with lab.writing(f"helm install{' --wait' if flags else ''} (Helm {version})", armed=False) as writer:
        lab.deploy(*flags, version=version)
        assert all(map(lab.refuses, FORBIDDEN)), "the first forbidden write after helm returned got in"
        writer.armed = True
    assert json.loads(lab.helm("status", "webhookd", "-o", "json").stdout)["info"]["status"] == "deployed"


def uninstall(lab, version):
    with lab.writing(f"helm uninstall (Helm {version})") as writer:
        writer.armed = False
        lab.helm("uninstall", "webhookd", version=version)
        lab.assert_nothing_left()


def restart(lab, title, expect="zero"):
    with lab.writing(title, expect):
        lab.kubectl("rollout", "restart", "deployment")
        lab.settle()


def upgrade_and_roll_back(lab):
    added, removed = marked("Secret", "added"), marked("Pod", "removed")
    with lab.writing("helm upgrade: add, remove, rename and rescope a policy"):
        lab.deploy(policies="second")
        assert (lab.refuses(added), lab.refuses(removed)) == (True, False)
    with lab.writing("helm rollback"):
        lab.helm("rollback", "webhookd")
        assert (lab.refuses(added), lab.refuses(removed)) == (False, True)


def revoke(lab):
    def trusted():
        entries = json.loads(lab.kubectl("get", *CONFIGURATIONS, "-o", "json"))["items"]
        return {ca for each in entries for entry in each["webhooks"] for ca in authorities_in(entry["clientConfig"])}

    old = trusted()
    with lab.writing("webhookd rotate --revoke"):
        lab.webhookd("rotate", "--revoke")
    assert trusted()
    assert not old & trusted()


def core(lab):
    """The short life that CI runs."""
    install(lab, 4)
    imports = lab.kubectl(
        "exec", lab.leader(), "--", "sh", "-c", "python -v -c 'import webhookd.replica.membership' 2>&1"
    )
    assert not re.search(r"code object from /\S+\.py\n", imports), "the image's bytecode is not used"
    restart(lab, "Rolling restart")
    upgrade_and_roll_back(lab)
    revoke(lab)
    uninstall(lab, 4)


def disruptions(lab):
    lab.api.create(simple("Namespace", NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"}))
    install(lab, 3, "--wait")
    with lab.writing("helm upgrade with unchanged values"):
        before = lab.pod_names()
        lab.deploy(version=3)
        assert lab.pod_names() == before
    with lab.writing("Deleting the leader's Pod"):
        lab.kubectl("delete", "pod", lab.leader())
        lab.settle()
    with lab.writing("Draining each node in turn"):
        for node in sorted({each["spec"]["nodeName"] for each in lab.pods()}):
            try:
                lab.kubectl("drain", node, "--ignore-daemonsets", "--delete-emptydir-data")
            finally:
                lab.kubectl("uncordon", node)
        lab.settle()
    broken_upgrade(lab)
    with lab.writing("Scaling 3 to 1 to 5"):
        for count in (1, 5):
            lab.kubectl("scale", "deployment/webhookd", f"--replicas={count}")
            lab.settle()
    lab.deploy("--set=replicaCount=1", version=3)
    restart(lab, "Rolling restart with one replica")
    uninstall(lab, 3)


def broken_upgrade(lab):
    with lab.writing("helm upgrade to a policy that does not load, then deleting each old Pod"):
        old = lab.pod_names()
        assert lab.deploy(policies="broken", version=3, check=False).returncode != 0
        statuses = [each["status"].get("containerStatuses") for each in lab.pods()]
        assert "version.py:4: resources: unknown resource 'podz'" in json.dumps(statuses)
        for name in old:
            lab.kubectl("delete", "pod", name, "--wait=false")

            def replaced(name=name):
                live = [each for each in lab.pods() if not each["metadata"].get("deletionTimestamp")]
                return sum(each["status"].get("containerStatuses", [{}])[0].get("ready", False) for each in live) == 3

            eventually(replaced, 90, every=0.5)
        lab.helm("rollback", "webhookd", version=3)


def topologies(lab):
    lab.deploy("--set=leader.separate=true", "--wait")
    assert lab.leader() in [each["metadata"]["name"] for each in lab.pods("leader")]
    as_webhook = f"--as=system:serviceaccount:{NAMESPACE}:webhookd-webhook"
    for target in ("secret/webhookd-tls", "lease/webhookd", *CONFIGURATIONS):
        assert lab.kubectl("auth", "can-i", "patch", target, as_webhook, check=False).strip() == "no"
    restart(lab, "Rolling restart with a separate leader")
    lab.helm("uninstall", "webhookd")
    lab.assert_nothing_left()
    lab.deploy("--set=webhooks.enabled=false", "--wait")
    assert not lab.kubectl("get", *CONFIGURATIONS, "secret/webhookd-tls", "--ignore-not-found")
    assert not lab.refuses(FORBIDDEN[0])
    assert lab.webhookd("doctor").returncode == 0
    lab.deploy()
    assert lab.refuses(FORBIDDEN[0])


def options(lab):
    """Chart values that no other scenario uses: one node, someone else's certificate, the host's network."""
    authority = new_authority()
    with tempfile.TemporaryDirectory() as folder:
        supply(Path(folder), authority, [f"webhookd.{NAMESPACE}.svc"])
        lab.api.create(simple("Namespace", NAMESPACE))
        lab.kubectl("create", "secret", "generic", "theirs", f"--from-file={folder}/..data/")
    node = lab.api.get("Node")["items"][-1]["metadata"]["name"]
    lab.deploy("--set=tls.existingSecret=theirs", f"--set=nodeSelector.kubernetes\\.io/hostname={node}")
    assert authority[0].fingerprint in lab.webhookd("status").stdout
    assert f"all replicas are on the node {node}" in lab.webhookd("doctor").stdout
    with lab.writing("helm upgrade from a supplied certificate to our own, and to hostNetwork"):
        lab.deploy("--set=hostNetwork=true,replicaCount=2,ports.http=9080")
        eventually(lambda: authority[0].fingerprint not in lab.webhookd("status").stdout.partition("Rotation")[0], 60)


def manifest(lab):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "deploy", folder, dirs_exist_ok=True)
        name, _, tag = lab.image.rpartition(":")
        settings = Path(folder, "kustomization.yaml")
        settings.write_text(
            re.sub(r"newName: .*\n( +)newTag: .*", rf'newName: {name}\n\1newTag: "{tag}"', settings.read_text())
        )
        text = run(tool("kubectl"), "kustomize", folder).stdout
    privileged = pod(hostNetwork=True)
    objects = {"good": [pod()], "forbidden": [privileged]}
    with lab.writing("kubectl apply, then again client side and server side", armed=False, **objects) as writer:
        lab.kubectl("apply", "-f", "-", text=text)
        lab.kubectl(
            "wait", "--for=jsonpath={.metadata.annotations.webhookd/state}=enforcing", *CONFIGURATIONS, "--timeout=2m"
        )
        writer.armed = True
        lab.kubectl("apply", "-f", "-", text=text)
        lab.kubectl("apply", "--server-side", "-f", "-", text=text)
    with lab.writing("kubectl delete", **objects) as writer:
        writer.armed = False
        lab.kubectl("delete", "-f", "-", text=text)
    lab.assert_nothing_left()


def quick_start(lab):
    """The README's own lines, with nothing added but the image."""
    readme = ROOT / "README.md"
    kubeconfig = os.environ.get("KUBECONFIG", str(Path.home() / ".kube/config"))
    with tempfile.TemporaryDirectory() as folder:
        shell = Shell(readme, Path(folder), [tool("helm4"), tool("kubectl")], KUBECONFIG=kubeconfig)
        try:
            for command, shown in (step for block in blocks_in(readme, "cluster") for step in block.commands):
                image = f" {image_flag(lab.image)}" if command.startswith("helm ") else ""
                assert_as_shown(shell.run(command + image), shown)
        finally:
            shell.run("kubectl delete pod good --ignore-not-found --wait=false")
    assert lab.api.dry_run(pod(labels={"team": "web"}), WORKLOADS).ok
    lab.note("The README's quick start works as written.")
