"""The built-ins where only a real control plane can show their behaviour. test_agreement.py runs each on Pods."""

import json

from tests.support.api import path_of, pod, simple
from tests.support.built_in_cases import CASES, binding, ingress, replicated
from tests.support.reviews import deployment
from tests.support.tools import ROOT
from tests.support.waiting import eventually

REGISTRIES = "policies: [{use: allowed-registries, with: {registries: [registry.example.com]}, workloads: %s}]"


def test_kubectl_debug_with_a_forbidden_image_is_refused_and_a_mirror_is_used(site):
    site.start(ROOT / "tests/fixtures/every-built-in.yaml", count=1)
    site.api.create(pod("plain", {"allowed-registries": "true"}), site.workloads)
    site.api.create(pod("mirrored", {"allowed-registries": "true", "rewrite-registry": "true"}), site.workloads)
    refused, mirrored = (
        site.plane.kubectl("debug", name, "-n", site.workloads, "--image=busybox:1") for name in ("plain", "mirrored")
    )
    assert "spec.ephemeralContainers[0].image" in refused.stderr
    assert mirrored.returncode == 0, mirrored.stderr
    (added,) = site.api.get("Pod", "mirrored", site.workloads)["spec"]["ephemeralContainers"]
    assert added["image"] == "mirror.example.com/hub/library/busybox:1"


def test_protected_objects_are_deleted_only_by_those_who_may(site):
    site.start(ROOT / "tests/fixtures/every-built-in.yaml", count=1)
    site.api.create(simple("ConfigMap", labels={"keep": "true"}), site.workloads)
    site.api.patch("Namespace", site.workloads, "", {"metadata": {"labels": {"keep": "true"}}})
    path = path_of("ConfigMap", "sample", site.workloads)
    for reply in (
        site.api.call("DELETE", path),
        site.api.call("PATCH", path, {"metadata": {"labels": None}}),
        site.api.call("DELETE", path_of("Namespace", site.workloads)),
    ):
        assert "ask a member of keepers" in reply.message
    assert site.api.call("PATCH", path, {"data": {"a": "b"}}).ok
    keeper = ["--as=ada", "--as-group=keepers", "--as-group=system:masters"]
    assert site.plane.kubectl("delete", "configmap/sample", "-n", site.workloads, *keeper).returncode == 0


def test_a_workload_is_warned_about_by_an_entry_that_cannot_fail(site):
    site.start(site.source(REGISTRIES % "warn", ".yaml"), count=1)
    assert [each["failurePolicy"] for each in site.entries() if "deployments" in str(each["rules"])] == ["Ignore"]
    for kind, prefix in (
        ("Deployment", ""),
        ("StatefulSet", ""),
        ("DaemonSet", ""),
        ("Job", ""),
        ("CronJob", "spec.jobTemplate."),
    ):
        reply = site.write(deployment(pod(image="nginx"), kind=kind))
        assert reply.ok, reply.message
        assert f"allowed-registries: {prefix}spec.template.spec.containers[0].image: " in reply.warnings[0]


def test_what_is_older_than_a_policy_completes_scales_and_goes(site):
    api, work = site.api, site.workloads
    api.create(deployment(pod(image="nginx"), "old", "Job"), work)
    api.create(deployment(pod(image="nginx"), "web"), work)
    with site.plane.controllers("job", "deployment", "replicaset", "garbagecollector"):
        eventually(lambda: len(api.get("Pod", "", work)["items"]) == 2, 90)
        strict = site.source(
            "from webhookd import validate\nnever = validate('pods', name='never', workloads='off')(lambda r: 'no')"
        )
        site.start(site.source(REGISTRIES % "enforce", ".yaml"), strict, count=1)
        assert site.write(deployment(pod(image="nginx"), "new")).status == 403
        (job_pod,) = [
            each["metadata"] for each in api.get("Pod", "", work)["items"] if "job-name" in each["metadata"]["labels"]
        ]
        assert job_pod["finalizers"]
        api.must("PATCH", path_of("Pod", job_pod["name"], work) + "/status", {"status": {"phase": "Succeeded"}})
        eventually(lambda: api.get("Job", "old", work)["status"].get("completionTime"))
        assert site.plane.kubectl("scale", "deployment/web", "--replicas=2", "-n", work).returncode == 0
        api.patch("Deployment", "web", work, {"spec": {"replicas": 1}})
        restarted = api.call(
            "PATCH", path_of("Deployment", "web", work), {"spec": {"template": {"metadata": {"labels": {"a": "b"}}}}}
        )
        assert "new Pods will be refused" in restarted.warnings[0]
        api.must("DELETE", path_of("Deployment", "web", work) + "?propagationPolicy=Foreground")
        eventually(lambda: api.get("Deployment", "web", work) is None, 90)


def test_each_smaller_built_in_through_the_api_server(install):
    site = install('--set-json=policies={"a.yaml": {"policies": [{"use": "unique-ingress-hosts"}]}}')
    api, work = site.api, site.workloads
    items = [{"use": use, "with": given, "objectSelector": {use: "a"}} for use, (given, _, _) in CASES.items()]
    items += [{"use": "no-default-namespace", "resources": ["configmaps"]}, {"use": "unique-ingress-hosts"}]
    items += [{"use": "replica-limits", "name": "scaling", "with": {"min": 2, "max": 7}, "namespaces": [work]}]
    api.create(replicated(9) | {"metadata": {"name": "older"}}, work)
    api.create(binding("cluster-admin", "a", "b", kind="RoleBinding") | {"metadata": {"name": "older"}}, work)
    (replica,) = site.start(site.source(json.dumps({"policies": items}), ".yaml"), count=1)
    eventually(lambda: "no-default-namespace" in api.dry_run(simple("ConfigMap"), "default").message)
    assert site.write(simple("ConfigMap")).ok
    for use, (_, *objects) in CASES.items():
        good, bad = (
            api.dry_run(
                obj | {"metadata": obj["metadata"] | {"labels": {use: "a"}}}, work * ("Cluster" not in obj["kind"])
            )
            for obj in objects
        )
        assert good.ok, good.message
        assert (bad.status, f"{use}: " in bad.message) == (403, True), use
    scale = path_of("Deployment", "older", work) + "/scale"
    assert [api.call("PATCH", scale, {"spec": {"replicas": count}}).ok for count in (10, 8, 1, 0, 1)] == [0, 1, 0, 1, 0]
    for users, allowed in ((["a", "c"], False), (["a"], True)):
        patch = {"metadata": {"labels": {"no-cluster-admin": "a"}}, "subjects": binding("", *users)["subjects"]}
        assert api.call("PATCH", path_of("RoleBinding", "older", work), patch).ok == allowed
    api.create(ingress("first", f"{work}.test"), work)
    elsewhere = site.plane.new_namespace()
    eventually(lambda: f"{work}/first" in api.dry_run(ingress("second", f"{work}.test"), elsewhere).message)
    assert site.write(ingress("canary", f"{work}.test")).ok
    assert replica.workers == []


def test_an_old_privileged_pod_gets_no_new_image_and_status_lists_exceptions(site):
    api, work = site.api, site.workloads
    api.create(pod(hostPID=True), work)
    text = """
        policies:
          - {use: pod-security, with: {level: baseline}}
          - {use: required-labels, with: {keys: [a]}, resources: [deployments/scale], objectSelector: {b: c}}
        exceptions: [{policy: pod-security, controls: [host-ports], containers: [web], reason: the edge}]
    """
    replicas = site.start(site.source(text, ".yaml"), count=1)
    new_image = {"spec": {"containers": [{"name": "web", "image": "other:1"}]}}
    eventually(lambda: "hostPID" in api.call("PATCH", path_of("Pod", "web", work) + "?dryRun=All", new_image).message)
    api.patch("Pod", "web", work, {"metadata": {"labels": {"a": "b"}}})
    assert "containers=web controls=host-ports" in site.command("status", ask=replicas).stdout
    assert "deployments.apps/scale carries no labels" in replicas[0].log
    findings = site.command("doctor", ask=replicas).stdout
    assert ("deployments/scale carries no labels" in findings, "does not serve" in findings) == (True, False)
