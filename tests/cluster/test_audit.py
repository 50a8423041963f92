"""The background audit, its reports, and reading them."""

import json
from contextlib import ExitStack

import pytest
import yaml

from tests.support.api import path_of, pod, simple
from tests.support.control_plane import ControlPlane
from tests.support.installation import VALIDATING, Installation, render
from tests.support.process import forked_webhookd
from tests.support.report_crds import install_report_crds
from tests.support.reviews import deployment
from tests.support.waiting import eventually
from webhookd.audit.findings import Filed, Subject
from webhookd.audit.report_format import FORMATS, MAX_RESULTS, build_report, totals_in

# So that one process runs them all, and starts their API server once.
pytestmark = pytest.mark.xdist_group("audit")

POLICIES = """
    policies:
      - {use: pinned-images, mode: audit}
      - {use: default-labels, with: {labels: {team: unowned}}}
      - {use: required-labels, with: {keys: [team]}, mode: warn}
      - {use: required-labels, name: everything, with: {keys: [no]}, resources: ["*"], namespaceSelector: {all: "yes"}}
      - {use: service-types}
    exceptions: [{policy: pinned-images, containers: [vendor], reason: theirs}]
"""
PYTHON = """
    from webhookd import validate
    leak = validate("secrets", name="leak", mode="audit")(lambda request: str(request.object))
    @validate("pods", mode="audit", gate="has(object.spec.hostIPC)", workloads="off")
    def markup(request):
        return request.annotations.get("say")
"""


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """One of its own, since an audit lists every namespace."""
    with ControlPlane(tmp_path_factory.mktemp("audited")) as started:
        yield started


def report_in(site, namespace, name="openreports"):
    reply = site.api.call("GET", FORMATS[name].ref(site.name, namespace).path)
    return reply.body if reply.ok else None


def after_two_scans(replica):
    for _ in range(2):
        last = eventually(lambda: replica.status["audit"])["finished"]
        eventually(lambda last=last: replica.status["audit"]["finished"] > last, 120, replica.log)


def kubeconfig_of(site, account, namespace):
    token = site.api.must("POST", path_of("ServiceAccount", account, namespace) + "/token", {})["status"]["token"]
    return site.plane.write_kubeconfig(site.folder / f"{account}.kubeconfig", {"token": token})


def test_a_team_reads_its_findings_and_sees_them_go(install):
    site = install("--set=audit.enabled=true", "--set=audit.resources={pods,deployments,replicasets.apps,secrets}")
    api, work = site.api, site.workloads
    api.create(pod("bare", {}, containers=[{"name": "vendor", "image": "a"}]), work)
    api.create(simple("Secret", stringData={"key": "hunter2"}), work)
    said = pod() | {"metadata": {"name": "loud", "labels": {"team": "a"}, "annotations": {"say": "<script>x</script>"}}}
    api.create(said, work)
    api.create(deployment(pod(labels={"team": "a"}, image="nginx")), work)
    api.patch("Namespace", work, "", {"metadata": {"labels": {"all": "no"}}})
    flags = [
        "--audit",
        "--audit-interval=1s",
        "--audit-resources=pods,deployments,replicasets,secrets",
        "--lease-duration=2s",
    ]
    sources = [site.source(POLICIES, ".yaml"), site.source(PYTHON)]
    with site.plane.controllers("deployment", "replicaset", "garbagecollector", "clusterrole-aggregation"):
        (replica,) = site.start(*sources, *flags, count=1)
        after_two_scans(replica)
        assert (
            replica.metric(f'webhookd_audit_findings{{namespace="{work}",policy="pinned-images",result="fail"}}') == 1
        )
        assert replica.metric('webhookd_audit_gate_faults{policy="markup"}') == 1
        assert "lacks the CRDs of openreports.io" in site.command("doctor", ask=[replica]).stdout
        install_report_crds(api, "openreports")
        first = eventually(lambda: report_in(site, work))
        found = {(result["policy"], result["resources"][0]["name"], result["result"]) for result in first["results"]}
        assert found == {
            ("pinned-images", "web", "fail"),
            ("required-labels", "bare", "warn"),
            ("default-labels", "bare", "warn"),  # it was stored before the mutator was there
            ("leak", "sample", "fail"),
            ("markup", "loud", "fail"),
        }
        assert (first["summary"]["fail"], first["summary"]["skip"], "aHVudGVy" in str(first)) == (3, 1, False)
        assert "audit.resources lacks services" in str(eventually(lambda: report_in(site, "")))

        # Neither new Pods, nor a new leader, nor a policy on every resource changes the report.
        api.patch("Deployment", "web", work, {"spec": {"replicas": 3}})
        eventually(lambda: len(api.get("Pod", "", work)["items"]) == 5)
        after_two_scans(replica := site.replace(replica, *sources, *flags))
        assert report_in(site, work) == first

        subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": work}]
        api.create(simple("RoleBinding", roleRef={"kind": "ClusterRole", "name": "view"}, subjects=subjects), work)
        viewer = ["-n", work, f"--kubeconfig={kubeconfig_of(site, 'default', work)}"]
        table = eventually(lambda: forked_webhookd("report", *viewer, "--policy=pinned-images").stdout)
        assert "Deployment/web" in table
        assert "Pod: spec.containers[name=web].image" in table
        assert "required-labels" not in table
        assert len(json.loads(forked_webhookd("report", *viewer, "-o", "json").stdout)["findings"]) == 5
        page = forked_webhookd("report", *viewer, "-o", "html").stdout
        assert ("&lt;script&gt;x" in page, page.count("<script>")) == (True, 1)
        assert "add -n" in forked_webhookd("report", viewer[2]).stderr
        stored, recreated = (
            forked_webhookd("check", "--cluster", "-p", sources[0], *viewer, *more) for more in (["--as-stored"], [])
        )
        assert ("required-labels" in stored.stdout, "required-labels" in recreated.stdout, stored.returncode) == (
            True,
            False,
            0,
        )

        api.patch(
            "Deployment",
            "web",
            work,
            {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}, "template": {"spec": pod()["spec"]}}},
        )
        eventually(lambda: "Deployment" not in str(report_in(site, work)))
        assert [result for result in first["results"] if result["policy"] != "pinned-images"] == report_in(site, work)[
            "results"
        ]
        api.patch("Namespace", work, "", {"metadata": {"labels": {"all": "yes"}}})
        eventually(lambda: "everything" in str(report_in(site, work)))
        api.patch("Namespace", work, "", {"metadata": {"labels": {"all": "no"}}})
        for kind, name in (("Pod", "bare"), ("Pod", "loud"), ("Secret", "sample")):
            api.delete(kind, name, work)
        eventually(lambda: report_in(site, work) is None)
        assert report_in(site, "")["metadata"]["ownerReferences"][0]["name"] == f"{site.name}-reports"


def test_findings_are_told_apart_and_outlast_a_slow_object_and_a_lost_grant(install):
    site = install("--set=audit.enabled=true", "--set=audit.resources={configmaps}")
    api, work = site.api, site.workloads
    install_report_crds(api, "openreports")
    owner = {"apiVersion": "a.test/v1", "kind": "Owner", "name": "top", "uid": "1", "controller": True}
    for name in ("a-slow", "b", "c"):
        api.create(
            simple("ConfigMap")
            | {"metadata": {"name": name, "labels": {"judge": site.name}, "ownerReferences": [owner]}},
            work,
        )
    text = f"""
        import time
        from webhookd import validate
        @validate("configmaps", timeout_seconds=1, object_selector={{"judge": "{site.name}"}})
        def two(request):
            time.sleep(1 if request.name == "a-slow" else 0)
            return ["first", "second"]
    """
    (replica,) = site.start(
        site.source(text), "--audit", "--audit-interval=1s", "--audit-resources=configmaps", count=1
    )
    first = eventually(lambda: report_in(site, work))
    assert (first["summary"]["fail"] >= 4, first["summary"]["error"]) == (True, 1)
    rules = [rule for rule in api.get("ClusterRole", site.name)["rules"] if rule["resources"] != ["configmaps"]]
    api.patch("ClusterRole", site.name, "", {"rules": rules})
    eventually(lambda: "may not list configmaps" in str(replica.status["notes"]))
    assert report_in(site, work)["results"] == first["results"]


@pytest.mark.parametrize("name", FORMATS)
def test_ten_thousand_findings_give_a_capped_report_with_true_totals(plane, name):
    install_report_crds(plane.api, name)
    subjects = [Subject("v1", "Pod", f"p{number}", f"u{number}") for number in range(10_000)]
    filed = [Filed("noisy", subject, "Pod", "spec", "fail", "audit", "é" * 500) for subject in subjects]
    filed.append(Filed("quiet", subjects[0], "Pod", "", "warn", "warn", "m"))
    for namespace in (plane.new_namespace(), ""):
        report, target = (
            build_report("big", namespace, filed, None, 1, not_audited={"other": "why"}),
            FORMATS[name].ref("", namespace),
        )
        body = report | {
            "apiVersion": target.api_version,
            "kind": FORMATS[name].kind_in(namespace),
            "metadata": report["metadata"] | {"name": "big"},
        }
        stored = plane.api.must("POST", f"{target.path}?dryRun=All&fieldValidation=Strict", body)
        assert stored["results"] == report["results"]
        assert "not audited: why" in str(stored)
        assert (len(stored["results"]) <= MAX_RESULTS, stored["results"][-1]["policy"]) == (True, "quiet")
        assert (stored["summary"]["fail"], totals_in(stored)) == (
            10_000,
            {"noisy": {"fail": 10_000}, "quiet": {"warn": 1}},
        )


def test_an_expired_list_goes_on(tmp_path):
    """With no watch cache, the API server reads each page from etcd, which compacts every second."""
    with ControlPlane(tmp_path, "--etcd-compaction-interval=1s", "--watch-cache=false") as plane, ExitStack() as stack:
        site = Installation(plane, tmp_path, "--set=audit.enabled=true,audit.format=wgpolicy")
        stack.callback(site.close)
        install_report_crds(plane.api, "wgpolicy")
        for number in range(60):
            plane.api.create(pod(f"p{number:02}"), site.workloads)
        text = f"""
            import pathlib, time
            from webhookd import validate
            seen = pathlib.Path({str(tmp_path / "seen")!r})
            @validate("pods", timeout_seconds=30)
            def waits(request):
                if request.name == "p00":
                    seen.write_text(seen.read_text() + "x" if seen.exists() else "x")
                    while not seen.with_name("go").exists():
                        time.sleep(0.05)
                return "no"
        """
        site.start(site.source(text), "--audit", "--audit-format=wgpolicy", count=1)
        eventually((tmp_path / "seen").exists)
        pods = path_of("Pod", "", site.workloads)
        token = plane.api.must("GET", f"{pods}?limit=1")["metadata"]["continue"]
        eventually(lambda: plane.api.call("GET", f"{pods}?limit=1&continue={token}").status == 410, 20)
        (tmp_path / "go").touch()
        report = eventually(lambda: report_in(site, site.workloads, "wgpolicy"))
        assert (report["summary"]["fail"], (tmp_path / "seen").read_text()) == (60, "x")


def test_check_finds_the_policies_in_the_pod_template(site):
    inline = json.dumps({"a.yaml": {"policies": [{"use": "pinned-images"}]}})
    for values, words in (([], "are in its image"), ([f"--set-json=policies={inline}"], "implies the tag latest")):
        chart = render("--no-hooks", *values, release="webhookd-x", namespace="webhookd-x").replace(
            "webhookd-x", site.name
        )
        (ours,) = (obj for obj in yaml.safe_load_all(chart) if obj and obj["kind"] == "Deployment")
        site.api.create(ours, site.namespace)
        site.api.create(pod(f"p{len(values)}", image="nginx"), site.workloads)
        done = site.command("check", "--cluster", "-n", site.workloads, "-o", "sarif")
        assert words in done.stdout + done.stderr
        site.api.delete("Deployment", site.name, site.namespace)
    location = json.loads(done.stdout)["runs"][0]["results"][0]["locations"][0]["physicalLocation"]
    assert location["artifactLocation"]["uri"] == f"cluster/{site.workloads}/Pod/p0"


def test_reviews_are_answered_in_the_middle_of_a_scan(install, tmp_path):
    site = install("--set=audit.enabled=true")
    install_report_crds(site.api, "openreports")
    site.api.create(pod("held"), site.workloads)
    source = site.source("""
        import os, time
        from webhookd import validate

        @validate("pods", timeout_seconds=30)
        def holds(request):
            while request.name == "held" and not os.path.exists("go"):
                open("reached", "w").close()
                time.sleep(0.05)
            return "no"
    """)
    (replica,) = site.start(source, "--audit", count=1)
    eventually((tmp_path / "reached").exists)
    assert (site.write(pod()).status, replica.status["audit"]["finished"]) == (403, 0)
    (tmp_path / "go").touch()
    eventually(lambda: replica.status["audit"]["finished"])


def test_check_fills_caches_from_the_cluster_or_from_the_one_namespace_that_it_may_read(site):
    source = site.source("""
        from webhookd import Cache, validate

        settings = Cache("configmaps")

        @validate("pods")
        def configured(request):
            if not settings.get(request.name, request.namespace):
                yield "add its ConfigMap"
    """)
    for obj in (pod("with"), simple("ConfigMap", "with"), pod("without")):
        site.api.create(obj, site.workloads)
    rules = [{"apiGroups": [""], "resources": ["pods", "configmaps"], "verbs": ["list"]}]
    site.api.create(simple("Role", rules=rules), site.workloads)
    subjects = [{"kind": "User", "name": "ada", "apiGroup": "rbac.authorization.k8s.io"}]
    site.api.create(
        simple("RoleBinding", roleRef={"kind": "Role", "name": "sample"}, subjects=subjects), site.workloads
    )
    admin = json.loads(site.plane.kubeconfig.read_text())["users"][0]["user"]
    for user in (admin, admin | {"as": "ada"}):
        kubeconfig = site.plane.write_kubeconfig(site.folder / "reader", user)
        done = forked_webhookd(
            "check", "--cluster", "-p", source, "-n", site.workloads, "-o", "json", "--kubeconfig", kubeconfig
        )
        verdicts = {result["name"]: result["allowed"] for result in json.loads(done.stdout)["results"]}
        assert verdicts == {"with": True, "without": False}
        assert ("holds only the objects in" in done.stderr) == ("as" in user)


def test_a_resumed_policy_is_audited_without_waiting_for_the_interval(install):
    site = install("--set=audit.enabled=true")
    site.api.create(pod(image="nginx"), site.workloads)
    site.api.patch(VALIDATING, site.name, "", {"metadata": {"annotations": {"webhookd/paused-policies": '{"a": {}}'}}})
    source = site.source(f"policies: [{{use: pinned-images, name: a, namespaces: [{site.workloads}]}}]", ".yaml")
    (replica,) = site.start(source, "--audit", count=1)
    eventually(lambda: (replica.status["audit"] or {}).get("finished"))
    assert replica.status["audit"]["findings"] == []
    site.api.patch(VALIDATING, site.name, "", {"metadata": {"annotations": {"webhookd/paused-policies": None}}})
    assert eventually(lambda: replica.status["audit"]["findings"]) == [["a", site.workloads, "fail", 1]]
