"""The previewed Pod and the built-in mutators, with the real API server and its controllers as the oracle."""

import copy
import json
import random
import re

import yaml

from tests.support.api import crd, path_of, pod, simple
from tests.support.odd_pods import MUTATORS, odd_pod, varied_workload
from tests.support.reviews import deployment
from tests.support.scale import scaled
from tests.support.waiting import eventually
from webhookd import validate
from webhookd.kube.fields import object_problems
from webhookd.testing import admit

CONTROLLERS = ("deployment", "replicaset", "statefulset", "daemonset", "job", "cronjob")
MADE_UP = ("managedFields", "resourceVersion", "creationTimestamp")
LIMIT_RANGE = {"limits": [{"type": "Container", "max": {"memory": "4Gi"}, "defaultRequest": {"cpu": "50m"}}]}


def previewed(workload, *others):
    seen = []
    admit(
        validate("pods", name="look")(lambda request: seen.append(copy.deepcopy(request.object))),
        workload,
        cached=others,
    )
    return seen[0]


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if key not in MADE_UP}
    return list(map(comparable, value)) if isinstance(value, list) else value


def assert_alike(preview, real):
    """The preview has a stand-in wherever the cluster chooses a value."""
    wanted, found = (json.dumps(comparable(one), sort_keys=True, indent=1).splitlines() for one in (preview, real))
    for expected, line in zip(wanted, found, strict=False):
        pattern = re.sub(r"(0{8}\\-0{4}\\-0{4}\\-0{4}\\-0{12}|30{7}|x{5,})", "[a-z0-9-]+", re.escape(expected))
        assert re.fullmatch(pattern, line), "\n".join([expected, line, json.dumps(comparable(real))])
    assert len(wanted) == len(found)


def test_the_previewed_pod_is_the_one_that_the_controller_makes(plane):
    api, work, seeded = plane.api, plane.new_namespace(), random.Random(1)
    limit_range = api.create(simple("LimitRange", spec=LIMIT_RANGE), work) | {"spec": LIMIT_RANGE}
    account = api.get("ServiceAccount", "default", work)
    api.create(simple("Node", work), "")
    kinds = ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"] * scaled(5, 20)
    workloads = [varied_workload(seeded, kind, number, work) for number, kind in enumerate(kinds)]
    for workload in workloads:
        api.create(workload, work)
        if workload["kind"] == "CronJob":  # so that it is overdue, and does not wait for the next minute
            path = path_of("CronJob", workload["metadata"]["name"], work)
            api.must("PATCH", f"{path}/status", {"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}})

    def pods_by_workload():
        found = {made["metadata"]["labels"]["app"]: made for made in api.get("Pod", "", work)["items"]}
        return len(found) == len(workloads) and found

    with plane.controllers(*CONTROLLERS):
        real = eventually(pods_by_workload, 120)
    api.delete("Node", work)
    for number, workload in enumerate(workloads):
        api.delete(workload["kind"], workload["metadata"]["name"], work)
        assert_alike(
            previewed(workload, limit_range, account), {"apiVersion": "v1", "kind": "Pod", **real[f"w{number}"]}
        )


def test_mutators_in_any_order_leave_a_valid_pod_valid_and_a_second_pass_changes_nothing(plane, tmp_path):
    work, seeded, changed, warnings = plane.new_namespace(), random.Random(2), 0, set()
    for _ in range(scaled(150, 2000)):
        written = odd_pod(seeded)
        assert (reply := plane.api.dry_run(written, work)).ok, reply.message
        policies = [
            make(reinvoke=seeded.random() < 0.5) for make in seeded.sample(MUTATORS, seeded.randint(2, len(MUTATORS)))
        ]
        once = admit(policies, written)
        once.object["metadata"].pop("namespace")
        assert once.allowed, once
        assert (reply := plane.api.dry_run(once.object, work)).ok, f"{reply.message}\n{yaml.safe_dump(once.object)}"
        assert admit(policies, reply.body).patch == []
        changed += bool(once.patch)
        warnings |= {re.sub(r"\d+", "", warning)[-40:] for warning in once.warnings}
    assert changed > 100
    assert len(warnings) >= 9


def test_a_limit_range_a_custom_kind_and_an_unrelated_mutator_in_the_live_preview(site):
    api, work = site.api, site.workloads
    group = f"{site.name}.example.com"
    text = f"""
        policies:
          - {{use: required-resources, with: {{limits: [memory]}}, workloads: enforce}}
          - {{use: pinned-images, workloads: enforce}}
          - use: rewrite-registry
            with: {{from: docker.io, to: mirror.example.com}}
            matchConditions: [{{name: asks, expression: "authorizer.path('/x').check('get').allowed()"}}]
        workloadKinds: [{{resource: widgets.{group}, template: spec.pod}}]
    """
    api.create(crd(group))
    site.start(site.source(text, ".yaml"), count=1)
    eventually(lambda: "limit is missing" in site.write(deployment(pod())).message)
    api.create(simple("LimitRange", spec=LIMIT_RANGE), work)
    assert site.write(deployment(pod())).ok
    assert "uses the tag latest" in site.write(deployment(pod(image="nginx:latest"))).message
    widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"pod": pod(image="a")}}
    refusal = api.call("POST", f"/apis/{group}/v1/namespaces/{work}/widgets", widget)
    assert "spec.pod.spec.containers[0].image" in refusal.message


def test_replacing_with_the_first_manifest_loses_no_default(site):
    text = """
        policies:
          - {use: default-labels, with: {labels: {team: unowned}}, resources: [pods, deployments]}
          - {use: default-resources, with: {limits: {memory: 1Gi}}}
          - {use: default-fields, with: {containers: {securityContext: {runAsUser: 7}}}}
          - {use: default-fields, name: history, with: {fields: {spec: {minReadySeconds: 7}}}, resources: [deployments]}
          - {use: inject-container, with: {containers: [{name: logs, image: "logs:1"}]}}
          - {use: rewrite-registry, with: {from: docker.io, to: mirror.example.com}}
    """
    site.api.create(pod("older"), site.workloads)
    site.start(site.source(text, ".yaml"), count=1)
    eventually(lambda: site.write(pod()).body["metadata"].get("labels"))
    for manifest in (deployment(pod()), pod(image="nginx:1", serviceAccountName="default", priority=0)):
        created = site.api.create(manifest, site.workloads)
        manifest["spec"] |= {"preemptionPolicy": created["spec"].get("preemptionPolicy")}
        replaced = site.api.must("PUT", path_of(manifest["kind"], "web", site.workloads), manifest)
        assert (replaced["spec"], replaced["metadata"]["labels"]) == (created["spec"], {"team": "unowned"})
    assert (
        "labels"
        not in site.api.patch("Pod", "older", site.workloads, {"metadata": {"annotations": {"a": "b"}}})["metadata"]
    )


def test_check_calls_a_field_required_or_misshapen_only_if_the_api_server_does(plane):
    work, seeded, refused = plane.new_namespace(), random.Random(3), 0
    port = {"port": 80, "httpHeaders": [{"name": "a", "value": "b"}]}
    rich = pod(hostAliases=[{"ip": "10.0.0.1"}], securityContext={"sysctls": [{"name": "kernel.msgmax", "value": "1"}]})
    rich["spec"]["containers"][0] |= {"livenessProbe": {"httpGet": port}, "env": [{"name": "A", "value": "b"}]}
    backend = {"service": {"name": "a", "port": {"number": 80}}}
    rule = {"host": "a.test", "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}
    samples = [rich, simple("Service", spec={"ports": [{"port": 80}]}), simple("Ingress", spec={"rules": [rule]})]
    samples += [simple("RoleBinding", roleRef={"kind": "Role", "name": "a"}, subjects=[{"kind": "User", "name": "a"}])]
    samples += (varied_workload(seeded, kind, 0, work) for kind in ("StatefulSet", "CronJob", "Job", "Deployment"))

    def places(value):
        for key, item in list(
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        ):
            yield from [] if key in ("apiVersion", "kind", "metadata") else [(value, key), *places(item)]

    for sample in samples:
        assert object_problems(sample) == []
        for parent, key in list(places(sample)):
            kept = parent[key]
            for wrong in (None, seeded.choice([7, "7", True, 1.5, [7], {"a": 7}])):
                parent[key] = wrong
                reply, faults = plane.api.dry_run(sample, work), {found.fault for found in object_problems(sample)}
                assert ("shape" in faults) == (reply.status == 400), (key, wrong, reply.message)
                assert not ("missing" in faults and reply.ok), key
                refused += "missing" in faults
            parent[key] = kept
    assert refused > 30
