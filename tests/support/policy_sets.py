"""ClusterPolicySets and PolicySets, and waiting for what the leader says of them."""

import json
import time
from statistics import median

import yaml

from tests.support.api import path_of, simple
from tests.support.tools import ROOT
from tests.support.waiting import eventually

CRDS = list(yaml.safe_load_all((ROOT / "deploy/crds.yaml").read_text()))
VALUES = ("--set=policySets.enabled=true", "--set=policySets.tenants.enabled=true")
FLAGS = ("--policy-sets", "--tenants")


def policy_set(name, *policies, exceptions=(), namespace="", installation="webhookd"):
    metadata = {"name": name, "labels": {"webhookd/installation": installation}}
    return {
        "apiVersion": "policy.webhookd/v1",
        "kind": "PolicySet" if namespace else "ClusterPolicySet",
        "metadata": metadata | ({"namespace": namespace} if namespace else {}),
        "spec": {"policies": list(policies), "exceptions": list(exceptions)},
    }


def needs_label(key, **options):
    return {"use": "required-labels", "with": {"keys": [key]}, **options}


def rule(expression, message="no", **options):
    validations = [{"expression": expression, "message": message}]
    return {"use": "cel", "name": "rule", "resources": ["pods"], "with": {"validations": validations}, **options}


def path_to(obj):
    namespace = obj["metadata"].get("namespace")
    collection = f"namespaces/{namespace}/policysets" if namespace else "clusterpolicysets"
    return f"/apis/policy.webhookd/v1/{collection}/{obj['metadata']['name']}"


def install_crds(api):
    for crd in CRDS:
        api.call("POST", path_of(crd["kind"]), crd)
        eventually(lambda crd=crd: api.call("GET", f"/apis/policy.webhookd/v1/{crd['spec']['names']['plural']}").ok)


def apply(api, obj, headers=None):
    headers = {"Content-Type": "application/apply-patch+yaml", **(headers or {})}
    return api.call("PATCH", f"{path_to(obj)}?fieldManager=test&force=true", obj, headers)


def conditions(api, obj):
    """By type, those that are about its newest generation."""
    found = api.must("GET", path_to(obj))
    listed = found.get("status", {}).get("conditions", ())
    return {one["type"]: one for one in listed if one["observedGeneration"] == found["metadata"]["generation"]}


def until(api, obj, kind, status, seconds=30):
    def reached():
        said = conditions(api, obj).get(kind, {})
        return said.get("status") == status and said

    return eventually(reached, seconds, f"{kind}={status} for {obj['metadata']}", every=0.02)


def enforce(api, obj):
    reply = apply(api, obj)
    assert reply.ok, reply.message
    until(api, obj, "InForce", "True")
    return obj


def time_changes(api, kubectl, folder, namespace, changes, installation="webhookd"):
    """Each change must hold for the very next writes. Both times include kubectl's start."""
    file, plain, in_force = folder / "applied.json", [], []

    def applying(obj):
        file.write_text(json.dumps(obj))
        started = time.perf_counter()
        kubectl("apply", "-n", namespace, "-f", file)
        return started

    for number in range(changes):
        started = applying(simple("ConfigMap", "plain", {f"k{number}": "a"}))
        plain.append(time.perf_counter() - started)
        policy = needs_label(f"k{number}", resources=["configmaps"], objectSelector={"timed": "a"}, gate=False)
        started = applying(changed := policy_set("timed", policy, installation=installation))
        until(api, changed, "InForce", "True")
        in_force.append(time.perf_counter() - started)
        for key, status in [(f"k{number}", 201), (f"k{number - 1}", 403)] * 3:
            assert api.dry_run(simple("ConfigMap", labels={"timed": "a", key: "a"}), namespace).status == status
    api.must("DELETE", path_to(changed))
    return (
        f"Over {changes} changes, a set is in force {median(in_force):.2f} s after `kubectl apply` starts, and "
        f"{max(in_force):.2f} s at worst. A ConfigMap's takes {median(plain):.2f} s: "
        f"{median(in_force) / median(plain):.1f} times."
    )
