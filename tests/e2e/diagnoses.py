"""Each fault is staged, and `webhookd doctor` must name it first."""

import json
import re
import time
from contextlib import contextmanager

from tests.e2e.lab import FORBIDDEN, GOOD, NAMESPACE, WORKLOADS
from tests.support.waiting import eventually
from webhookd.pki.keyring import encode_base64

# The policies are ungated, which is the only risk.
HEALTHY = "RISK  with no replica up, good Pods could be refused[^\n]*\n[^\n]*\n"


def healthy(lab):
    eventually(
        lambda: re.fullmatch(HEALTHY, lab.webhookd("doctor", check=False).stdout), 120, "a quiet doctor", every=1
    )


def names_first(lab, title, *words):
    started = time.monotonic()
    done = lab.webhookd("doctor", check=False)
    seconds = time.monotonic() - started
    first = done.stdout.partition("\n\n")[0]
    assert done.returncode == 1, done
    assert all(word in first for word in words), f"{title}:\n{done.stdout}"
    lab.note(f"doctor named it first in {seconds:.1f} s: {title}")


@contextmanager
def patched(lab, kind, name, namespace, fault, cure):
    lab.api.patch(kind, name, namespace, fault)
    yield
    lab.api.patch(kind, name, namespace, cure)


def doctor(lab):
    lab.deploy()
    healthy(lab)
    status = json.loads(lab.webhookd("status", "-o", "json").stdout)
    assert [(each["ready"], each["fingerprint"]) for each in status["replicas"]] == [(True, status["fingerprint"])] * 3
    network_faults(lab)
    binding = lab.api.get("ClusterRoleBinding", "webhookd")
    with patched(lab, "ClusterRoleBinding", "webhookd", "", {"subjects": []}, {"subjects": binding["subjects"]}):
        names_first(lab, "missing RBAC", "RBAC is missing", "patch validatingwebhookconfigurations/webhookd")
    lab.webhookd("pause")
    names_first(lab, "paused", "paused", "webhookd resume")
    lab.webhookd("resume")
    healthy(lab)
    all_dead(lab)
    no_leader(lab)
    bad_upgrades(lab)


def network_faults(lab):
    def ports(target):
        return {"spec": {"ports": [{"name": "https", "port": 443, "targetPort": target}]}}

    with patched(lab, "Service", "webhookd", NAMESPACE, ports(8443), ports("https")):
        names_first(lab, "a wrong target port", "wrong target port, 8443")
    with patched(
        lab, "Service", "webhookd", NAMESPACE, {"spec": {"selector": {"x": "y"}}}, {"spec": {"selector": {"x": None}}}
    ):
        names_first(lab, "a selector that matches no Pod", "selector", "matches no")
    healthy(lab)
    if lab.has("a firewall", "E2E_BLOCK", "E2E_UNBLOCK"):
        lab.hook("E2E_BLOCK")
        try:
            names_first(lab, "traffic from the control plane dropped", "control plane to the Pods is dropped")
        finally:
            lab.hook("E2E_UNBLOCK")
    healthy(lab)


def all_dead(lab):
    lab.kubectl("scale", "deployment/webhookd", "--replicas=0")
    eventually(lambda: not lab.pods(), 60)
    names_first(lab, "scaled to zero", "scaled to zero")
    assert not lab.api.dry_run(GOOD[0], WORKLOADS).ok
    started = time.monotonic()
    lab.webhookd("pause")
    eventually(lambda: lab.api.dry_run(GOOD[0], WORKLOADS).ok)
    lab.note(f"With every replica dead, a write passed {time.monotonic() - started:.1f} s after `pause` was started.")
    names_first(lab, "scaled to zero and paused", "scaled to zero")
    assert "firewall" not in lab.webhookd("doctor", check=False).stdout
    lab.kubectl("scale", "deployment/webhookd", "--replicas=3")
    lab.webhookd("wait", "--allow-paused")
    assert not lab.refuses(FORBIDDEN[0])
    lab.webhookd("resume")
    lab.settle()
    assert lab.refuses(FORBIDDEN[0])


def no_leader(lab):
    lab.deploy("--set=leader.separate=true", "--force-conflicts")
    lab.kubectl("scale", "deployment/webhookd-leader", "--replicas=0")
    eventually(lambda: not lab.pods("leader"), 60)
    foreign = lab.kubectl("get", "configmap", "kube-root-ca.crt", "-o", 'go-template={{index .data "ca.crt"}}')
    change = [{"op": "replace", "path": "/webhooks/1/clientConfig/caBundle", "value": encode_base64(foreign.encode())}]
    lab.kubectl("patch", "validatingwebhookconfiguration/webhookd", "--type=json", "-p", json.dumps(change))
    names_first(lab, "a foreign caBundle with no leader", "caBundle does not hold", "no leader")
    lab.deploy("--force-conflicts")


def bad_upgrades(lab):
    def staged(source, settled):
        lab.deploy("--set=wait.enabled=false", policies=source)
        eventually(lambda: settled(json.loads(lab.webhookd("status", "-o", "json").stdout)), 120, source, every=1)

    def noted(word):
        return lambda status: any(word in (each["note"] or "") for each in status["replicas"])

    staged("broken", noted("podz"))
    names_first(lab, "a policy that does not load", "does not start", "version.py:4", "podz")
    staged("unsynced", lambda status: noted("forbidden")(status) and not noted("podz")(status))
    names_first(lab, "a cache that cannot sync", "cache of ingresses", "rbac.read")
    staged("bad_condition", lambda status: status["state"] == "invalid")
    names_first(lab, "a bad match condition", "the match condition bad: compilation failed")
