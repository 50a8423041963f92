"""The reviews that are sent: a real one of 8 KB, and what is derived from it."""

import copy
import json
from pathlib import Path

GOOD = json.loads((Path(__file__).parent / "pod-review.json").read_text())


def encode(review):
    return json.dumps(review, separators=(",", ":")).encode()


def changed(change):
    review = copy.deepcopy(GOOD)
    change(review["request"]["object"])
    return review


def break_every_check(pod):
    del pod["metadata"]["labels"]["team"]
    pod["spec"]["containers"][0] |= {"image": "nginx", "securityContext": {"privileged": True}, "resources": {}}


def ten_times_the_size(pod):
    """More of what a Pod is made of, in the same proportions."""
    pod["metadata"]["managedFields"] *= 10
    environment = pod["spec"]["containers"][0]["env"]
    while len(encode(pod)) < 10 * len(encode(GOOD["request"]["object"])):
        environment += [
            {"name": f"SETTING_{len(environment)}_{n}", "value": "a value of ordinary length"} for n in range(10)
        ]


def ten_times_the_containers(pod):
    pod["spec"]["containers"] = [
        {**each, "name": f"{each['name']}-{n}"} for n in range(10) for each in pod["spec"]["containers"]
    ]


def harden(pod):
    """The sample breaks `restricted` in five places. This is the Pod that passes."""
    pod["spec"]["securityContext"] |= {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    for each in (*pod["spec"]["initContainers"], *pod["spec"]["containers"]):
        each.setdefault("securityContext", {}).update(allowPrivilegeEscalation=False, capabilities={"drop": ["ALL"]})


HARDENED = changed(harden)
BAD = changed(break_every_check)
LARGER = {"10x size": changed(ten_times_the_size), "10x containers": changed(ten_times_the_containers)}
BODIES = {"pod": GOOD, "passing": HARDENED, **LARGER}
