"""The built-ins where only a real control plane can show their behaviour. test_agreement.py runs each on Pods."""

from tests.support.api import path_of, pod, simple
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
