"""What the promise does not cover, measured; and the control that shows that the suite can fail."""

import time

from tests.e2e.lab import CONFIGURATIONS, NAMESPACE, WORKLOADS
from tests.e2e.lifecycle import restart
from tests.support.api import simple
from tests.support.waiting import eventually


def faults(lab):
    lab.deploy()
    if lab.has("SIGKILL", "E2E_KILL"):
        with lab.writing("SIGKILL of the busiest replica", "measured") as writer:
            lab.hook("E2E_KILL", NAMESPACE, lab.busiest(writer))
            writer.more(300)
            lab.settle()
    if lab.has("losing a node", "E2E_UNPLUG", "E2E_PLUG"):
        unplug(lab)
    delete_every_pod(lab)
    with lab.writing("Deleting our namespace", "measured") as writer:
        writer.armed = False
        lab.kubectl("delete", "namespace", NAMESPACE)
        eventually(lambda: not lab.kubectl("get", *CONFIGURATIONS, "--ignore-not-found"), 60, every=0.5)


def unplug(lab):
    with lab.writing("Unplugging the busiest replica's node", "measured") as writer:
        name = lab.busiest(writer)
        node = lab.api.get("Pod", name, NAMESPACE)["spec"]["nodeName"]
        lab.hook("E2E_UNPLUG", node)
        try:
            lab.kubectl("wait", "--for=condition=Ready=false", f"pod/{name}", "--timeout=3m")
            writer.more(600)
        finally:
            lab.hook("E2E_PLUG", node)
    lab.settle()


def delete_every_pod(lab):
    def heartbeats():
        return {
            each["metadata"]["name"]: each["spec"]["renewTime"]
            for each in lab.api.get("Lease", "", "kube-node-lease")["items"]
        }

    with lab.writing("Deleting every Pod at once, with 1 s of grace", "measured"):
        old, before, started = set(lab.pod_names()), heartbeats(), time.monotonic()
        lab.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")

        def back():
            for namespace in ("kube-node-lease", WORKLOADS):
                assert lab.api.dry_run(simple("Lease"), namespace).ok or lab.note("FAILED: a Lease write was refused")
            ready = [each for each in lab.pods() if each["status"].get("containerStatuses", [{}])[0].get("ready")]
            return {each["metadata"]["name"] for each in ready} - old and not old & set(lab.pod_names())

        eventually(back, 120, every=0.2)
        lab.note(f"With every Pod deleted, a new one was ready after {time.monotonic() - started:.0f} s.")
        lab.settle()
    eventually(lambda: all(heartbeats()[node] > then for node, then in before.items()), 15)


def control(lab):
    lab.deploy("--set=drainSeconds=0")
    title = "Control: rolling restart with no drain"
    for _ in range(5):  # it is a race, and a restart can be lucky
        restart(lab, title, "failures")
        if lab.rows[title].failed[-1]:
            return
