"""Control planes that differ from the plain one: several API servers, a restart, OpenShift's rules."""

import json
import time

from tests.e2e.lab import CONFIGURATIONS, FORBIDDEN, NAMESPACE, WORKLOADS
from tests.e2e.lifecycle import restart, revoke, upgrade_and_roll_back
from tests.support.api import simple
from tests.support.waiting import eventually, throughout


def two_api_servers(lab):
    if not lab.has("two API servers", "E2E_SECOND_CONTEXT"):
        return
    lab.deploy()
    with lab.titled("Two API servers: "):
        restart(lab, "Rolling restart")
        upgrade_and_roll_back(lab)
        revoke(lab)


def cold_start(lab):
    if not lab.has("a cluster restart", "E2E_STOP_API", "E2E_START_API", "E2E_KILL"):
        return
    lab.deploy(policies="refuse_all")
    lab.hook("E2E_STOP_API")
    lab.hook("E2E_KILL", NAMESPACE)
    started = time.monotonic()
    lab.hook("E2E_START_API")
    lab.reconnect()
    statuses = set()

    def enforcing():
        statuses.add((reply := lab.api.dry_run(simple("ConfigMap"), WORKLOADS)).status)
        return "nothing is allowed" in reply.message

    eventually(enforcing, 180, "a policy's own answer", every=0.2)
    lab.note(f"After a cluster restart, it was enforcing again in {time.monotonic() - started:.0f} s.")
    assert 201 not in statuses
    lab.settle()
    assert lab.api.get("EndpointSlice", "kubernetes", "default")["endpoints"]


def openshift(lab):
    """Any user id, and the admission plugin OwnerReferencesPermissionEnforcement."""
    if not lab.has("OpenShift's rules", "E2E_OWNER_ENFORCEMENT"):
        return
    with lab.titled("With OpenShift's rules: "):
        with lab.writing("helm install", armed=False):
            lab.deploy("--set=podSecurityContext.runAsUser=1000770000")
            assert all(map(lab.refuses, FORBIDDEN))
        lab.api.patch("Secret", "webhookd-tls", NAMESPACE, {"metadata": {"ownerReferences": None}})
        revoke(lab)

    def written():
        stored = json.loads(lab.kubectl("get", *CONFIGURATIONS, "secret/webhookd-tls", "-o", "json"))["items"]
        refused = [line for line in lab.kubectl("get", "--raw=/metrics").splitlines() if "OwnerReferences" in line]
        return stored, [line for line in refused if 'rejected="true"' in line and "_count" in line]

    before = written()
    assert before[1], "the API server does not run OwnerReferencesPermissionEnforcement"
    throughout(lambda: written() == before, 40, every=2)
    assert "does not let us set the owner" in lab.webhookd("doctor").stdout
