"""Losing replicas, with gates and with an ungated policy beside them."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.e2e.lab import CHART, CONFIGURATIONS, NAMESPACE, POLICIES, image_flag
from tests.support.api import pod
from tests.support.tools import ROOT
from tests.support.waiting import eventually


def sized_pod(labels=None, image="registry.example.com/web:1", memory="64Mi", **spec):
    container = {"name": "web", "image": image, "resources": {"limits": {"memory": memory}}}
    return pod(labels={"team": "shop", "tier": "web", **(labels or {})}, containers=[container], **spec)


# One for each validator, and as many good ones.
FORBIDDEN = [sized_pod(hostPID=True), sized_pod({"team": ""}), sized_pod(image="nginx"), sized_pod(memory="8Gi")]
FORBIDDEN += [sized_pod(hostname="db"), sized_pod({"forbid": "a"})]
GOOD = [sized_pod(), sized_pod(hostname="web"), sized_pod(memory="4Gi")] * 2


def deploy(lab, *extra_files):
    deploy_only(lab, (POLICIES / "gated.yaml", POLICIES / "own_gate.py", *extra_files), FORBIDDEN)


def deploy_only(lab, files, forbidden):
    sources = ["--set-file=policies.{}={}".format(file.name.replace(".", "\\."), file) for file in files]
    lab.helm("upgrade", "--install", "webhookd", CHART, "--create-namespace", image_flag(lab.image), *sources)
    assert all(map(lab.refuses, forbidden))


def in_python(lab):
    """The benchmark's four checks, as they are."""
    privileged, unlimited, unlabelled = sized_pod(), sized_pod(), sized_pod()
    privileged["spec"]["containers"][0]["securityContext"] = {"privileged": True}
    del unlimited["spec"]["containers"][0]["resources"], unlabelled["metadata"]["labels"]["team"]
    forbidden = [privileged, unlimited, unlabelled, sized_pod(image="nginx")]
    deploy_only(lab, [ROOT / "bench/contenders" / name for name in ("checks.py", "plain_def.py")], forbidden)
    with lab.titled("In Python: "):
        lose_replicas(lab, "zero", GOOD[:4], forbidden)


def gated(lab):
    deploy(lab)
    with lab.titled("Gated: "):
        lose_replicas(lab, "zero")


def ungated(lab):
    deploy(lab, POLICIES / "ungated.py")
    with lab.titled("With an ungated policy: "):
        lose_replicas(lab, "measured")


def tightening(lab):
    """A gate that is older than its policy would let the newly forbidden Pod in."""
    deploy(lab)
    retired = sized_pod(image="old.example.com/web:1")
    assert not lab.refuses(retired)
    with (
        tempfile.TemporaryDirectory() as folder,
        lab.writing("helm upgrade to tighter parameters", good=GOOD, forbidden=FORBIDDEN),
    ):
        (tighter := Path(folder, "gated.yaml")).write_text(
            (POLICIES / "gated.yaml").read_text().replace(", old.example.com", "")
        )
        files = [f"--set-file=policies.gated\\.yaml={tighter}", "--reuse-values"]
        lab.helm("upgrade", "webhookd", CHART, *files)
        assert lab.refuses(retired)


def lose_replicas(lab, expect, good=GOOD, forbidden=FORBIDDEN):
    def writing(title):
        return lab.writing(title, expect, good=good, forbidden=forbidden, any_refusal=True)

    if lab.has("SIGKILL", "E2E_KILL"):
        with writing("SIGKILL of the busiest replica") as writer:
            lab.hook("E2E_KILL", NAMESPACE, lab.busiest(writer))
            writer.more(200)
        lab.settle()
    for count, title in (
        ((1, "losing a node"), (2, "losing two nodes")) if lab.has("losing nodes", "E2E_UNPLUG", "E2E_PLUG") else ()
    ):
        with writing(title) as writer, unplugged(lab, lab.busiest(writer), count):
            writer.more(100)
        lab.settle()
    with writing("scaling to zero") as writer:
        lab.kubectl("scale", "deployment/webhookd", "--replicas=0")
        eventually(lambda: not lab.pods(), 90, every=0.5)
        writer.more(300)
        lab.kubectl("scale", "deployment/webhookd", "--replicas=3")
        lab.settle()
    with writing("deleting every Pod"):
        lab.kubectl("delete", "pods", "--all", "--grace-period=1")
        lab.settle()
    with writing("deleting our namespace") as writer:
        lab.kubectl("delete", "namespace", NAMESPACE, "--wait=false")
        while (asked := time.monotonic()) and lab.kubectl("get", CONFIGURATIONS[0], "--ignore-not-found"):
            last_seen = asked
        writer.disarm_since(last_seen)


@contextmanager
def unplugged(lab, first_pod, count):
    """Cut off the nodes of that Pod and of others, until Kubernetes has noticed."""
    pods = sorted(lab.pods(), key=lambda found: found["metadata"]["name"] != first_pod)
    chosen = dict(list({found["spec"]["nodeName"]: found["metadata"]["name"] for found in pods}.items())[:count])
    assert len(chosen) == count, "the replicas share a node"
    try:
        for node in chosen:
            lab.hook("E2E_UNPLUG", node)
        lab.kubectl("wait", "--for=condition=Ready=false", *(f"pod/{name}" for name in chosen.values()), "--timeout=3m")
        yield
    finally:
        for node in chosen:
            lab.hook("E2E_PLUG", node)
