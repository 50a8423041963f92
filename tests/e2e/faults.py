"""Coming back from the loss of every Pod, and the control that shows that the suite can fail."""

import time

from tests.e2e.lab import WORKLOADS
from tests.e2e.lifecycle import restart
from tests.support.api import simple
from tests.support.waiting import eventually


def faults(lab):
    lab.deploy()
    delete_every_pod(lab)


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
