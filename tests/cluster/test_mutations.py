"""Mutated writes with no replica: the backstop, and the API server making the mutations itself."""

import json
import os
import random
import re
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import pytest
import yaml

from tests.support.api import path_of, pod, simple
from tests.support.control_plane import ControlPlane
from tests.support.installation import MUTATING, VALIDATING, Installation
from tests.support.mutations import CHOOSY, EXCEPTIONS, NATIVE_API, ORDINARY, PATCHES, any_pod_or_job
from tests.support.other_webhook import OtherWebhook
from tests.support.process import forked_webhookd
from tests.support.reviews import deployment
from tests.support.scale import scaled
from tests.support.tools import KUBERNETES_VERSION
from tests.support.waiting import eventually
from webhookd.kube.controller_pods import controller_pod
from webhookd.offline.manifests import read_inputs

pytestmark = pytest.mark.xdist_group("mutations")
NATIVE = "--set=gates.native=true"
POLICY = "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicies"
needs_the_api = pytest.mark.skipif(KUBERNETES_VERSION < "1.34", reason="it has no MutatingAdmissionPolicy in beta")


@pytest.fixture(scope="module")
def capable(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("native"), *NATIVE_API) as plane:
        yield plane


@pytest.fixture
def native(capable, tmp_path):
    site = Installation(capable, tmp_path, NATIVE, forked=True)
    yield site
    site.close()
    for name in (f"{POLICY}/{site.name}", *(f"{POLICY[:-3]}ybindings/{site.name}{end}" for end in ("", "-probe"))):
        site.api.call("DELETE", name)


def source(site, policies, exceptions=()):
    return site.source(yaml.safe_dump({"policies": policies, "exceptions": list(exceptions)}), ".yaml")


def outcome(reply):
    """What is stored, less what the API server makes up, and the warnings."""
    if not reply.ok:
        return reply.status, "failed calling webhook" in reply.message
    metadata = reply.body["metadata"]
    made_up = [metadata["uid"], metadata["name"] if "generateName" in metadata else "-"]
    kept = {key: metadata.get(key) for key in ("labels", "annotations")}
    text = json.dumps([kept, reply.body["spec"]], sort_keys=True, indent=1).replace(made_up[0], "UID")
    return re.sub(r"kube-api-access-\w{5}", "token", text), {
        one for one in reply.warnings if "webhookd" in one or ": left" in one
    }


def kill_all(site):
    for replica in site.live:
        replica.kill()
        replica.in_service = False


def inject_agent(_, request):
    containers = request["object"]["spec"]["containers"]
    agent = {"name": "agent", "image": "agent:1"}
    return (
        None
        if "agent" in [one["name"] for one in containers]
        else [{"op": "add", "path": "/spec/containers/-", "value": agent}]
    )


@needs_the_api
@pytest.mark.parametrize("neighbour", [None, *scaled([], ["a-first"]), "z-last"])
def test_objects_are_stored_alike_with_a_replica_with_native_mutation_and_with_no_replica(native, neighbour, figure):
    site, seeded = native, random.Random(f"{neighbour}{os.environ.get('SEED', '')}")
    site.api.patch("ServiceAccount", "default", site.workloads, {"automountServiceAccountToken": None})
    site.api.patch("Namespace", site.workloads, "", {"metadata": {"labels": {"near": "true"}}})
    # Where a neighbour is reinvoked, so are we, and what is stored then depends on the order of entries too.
    policies = source(site, [*ORDINARY, *PATCHES, *(CHOOSY[1:2] if neighbour else CHOOSY)], EXCEPTIONS)
    written = [any_pod_or_job(seeded, number) for number in range(scaled(30, 1700))]
    with OtherWebhook(site.folder, inject_agent) as other:
        if neighbour:
            selector = {"matchLabels": {"kubernetes.io/metadata.name": site.workloads}}
            site.api.create(
                simple(
                    MUTATING, neighbour, webhooks=[other.entry("/", ["pods"], ["CREATE"], namespaceSelector=selector)]
                )
            )
        (first,) = site.start(policies, "--gate-mutators", count=1)
        by_replica = [site.write(each) for each in written]
        second = site.replace(first, policies, "--gate-native")
        site.until_enforcing(second.status["fingerprint"])
        assert "in use for default-labels" in site.command("status").stdout
        with_both = [site.write(each) for each in written]
        kill_all(site)
        alone = [site.write(each) for each in written]
        site.api.call("DELETE", path_of(MUTATING, neighbour or "none"))
    counts = Counter()
    for each, expected, both, without in zip(written, by_replica, with_both, alone, strict=True):
        assert expected.status != 403, (expected.message, each)
        assert outcome(both) == outcome(expected), (both.message, each)
        if without.ok or not expected.ok:
            assert without.status == expected.status or without.status == 500, without.message
            assert not without.ok or outcome(without) == outcome(expected), each
        else:
            assert "failed calling webhook" in without.message
        counts[f"{each['kind']}s that {'passed' if without.ok else 'failed'}"] += 1
    assert counts["Pods that passed"] > len(written) / 5
    assert counts["Pods that failed"]
    figure(f"stored alike, with the neighbour {neighbour}; with no replica: {dict(counts)}")
    if not neighbour:
        given = [site.api.get("Namespace", site.workloads), *written]
        (file := site.folder / "all.json").write_text(json.dumps(given))
        flags = ["--outage", "--gate-native", "--user=admin", "-n", site.workloads, "-o", "json"]
        results = json.loads(forked_webhookd("check", "-p", policies, file, *flags).stdout)["results"][1:]
        for each, result, expected, without in zip(written, results, by_replica, alone, strict=True):
            if each["kind"] == "Pod" and expected.ok:
                assert (not result["needsReplica"]) == without.ok, (each, result, without.message)


@needs_the_api
def test_a_pause_stops_it_at_once_and_a_changed_policy_is_put_back(native):
    site = native
    site.start(source(site, ORDINARY[:2]), "--gate-native", count=1)
    stored = site.api.must("GET", f"{POLICY}/{site.name}")
    assert stored["metadata"]["ownerReferences"][0]["uid"] == site.configuration(MUTATING)["metadata"]["uid"]
    site.api.must("PATCH", f"{POLICY}/{site.name}", {"spec": {"variables": [{"name": "a", "expression": "1"}]}})
    eventually(lambda: site.api.must("GET", f"{POLICY}/{site.name}")["spec"] == stored["spec"])
    kill_all(site)
    eventually(lambda: site.write(pod()).body["metadata"].get("labels") == {"team": "unowned"})
    site.command("pause", "default-labels")
    eventually(lambda: not site.write(pod()).ok)  # the other mutator now needs a replica
    site.command("pause")
    eventually(lambda: (reply := site.write(pod())).ok and reply.body["spec"]["containers"][0]["resources"] == {})


@pytest.mark.parametrize("is_served", [False, pytest.param(True, marks=needs_the_api)])
def test_where_the_api_server_cannot_mutate_the_backstop_holds_and_status_says_why(plane, tmp_path, is_served):
    (tmp_path / "plane").mkdir()
    with ControlPlane(tmp_path / "plane", NATIVE_API[0]) if is_served else nullcontext(plane) as chosen:
        site = Installation(chosen, tmp_path, NATIVE, forked=True)
        try:
            site.start(source(site, ORDINARY[:1]), "--gate-native", count=1)
            said = site.command("status").stdout
            assert ("turn on its feature gate" if is_served else "does not serve MutatingAdmissionPolicy") in said
            assert "yes, unless it needs no change" in said
            mutated = site.write(pod()).body
            kill_all(site)
            assert (
                site.write(mutated | {"metadata": mutated["metadata"] | {"uid": ""}}).ok,
                site.write(pod()).status,
            ) == (True, 500)
        finally:
            site.close()


RESPELT = """
    from webhookd import mutate


    @mutate("pods", reinvoke=True, gate="true == true")
    def respelt(request):
        spec = request.object["spec"]
        spec["hostNetwork"] = False
        spec["topologySpreadConstraints"] = [{"maxSkew": 1, "topologyKey": "a", "whenUnsatisfiable": "DoNotSchedule",
                                              "labelSelector": {}, "matchLabelKeys": ["team"]}]
        request.object["metadata"].setdefault("annotations", {})["named"] = request.name or "later"
        for container in spec["containers"]:
            container["resources"]["limits"] = {"cpu": "1000m"}
            if {"containerPort": 9090} not in container.setdefault("ports", []):
                container["ports"].append({"containerPort": 9090})
"""


def test_the_backstop_takes_what_our_mutators_made_and_names_what_a_later_webhook_changed(site):
    inject = {"use": "inject-container", "with": {"containers": [{"name": "logs", "image": "logs:1"}]}}
    site.start(site.source(RESPELT), source(site, [ORDINARY[0], inject]), "--gate-mutators", count=1)
    assert {entry["failurePolicy"] for entry in site.entries(MUTATING)} == {"Ignore"}
    for written in (pod(), pod() | {"metadata": {"generateName": "web-"}}):
        reply = site.write(written)
        assert reply.ok, reply.message
        assert [one["resources"]["limits"] for one in reply.body["spec"]["containers"]] == [{"cpu": "1"}] * 2

    def remove_label(_, request):
        has_it = "team" in request["object"]["metadata"].get("labels", {})
        return [{"op": "remove", "path": "/metadata/labels/team"}] if has_it else None

    with OtherWebhook(site.folder, remove_label) as other:
        selector = {"matchLabels": {"kubernetes.io/metadata.name": site.workloads}}
        entry = other.entry("/", ["pods"], ["CREATE"], namespaceSelector=selector, reinvocationPolicy="IfNeeded")
        site.api.create(simple(MUTATING, f"z-{site.name}", webhooks=[entry]))
        try:
            eventually(
                lambda: re.search(r"default-labels: metadata.labels.*A later webhook", site.write(pod()).message)
            )
        finally:
            site.api.delete(MUTATING, f"z-{site.name}")


def test_a_policy_that_opts_out_fails_closed_only_on_its_own_resources(site):
    opted_out = {
        "use": "default-labels",
        "name": "own",
        "resources": ["configmaps"],
        "gate": False,
        "with": {"labels": {"a": "b"}},
    }
    site.start(source(site, [ORDINARY[0], opted_out]), "--gate-mutators", count=1)
    done = site.write(pod()).body["metadata"]
    kill_all(site)
    assert site.write(pod() | {"metadata": {key: done[key] for key in ("name", "labels", "annotations")}}).ok
    assert site.write(simple("ConfigMap", labels={"a": "b"})).status == 500


@needs_the_api
def test_changes_of_flags_and_defaults_fail_no_write_and_store_nothing_unmutated(native):
    site = native

    def labels(*flags, **defaults):
        return [source(site, [{"use": "default-labels", "with": {"labels": defaults}}]), *flags]

    versions = [
        labels("--gate-mutators", team="a", old="yes"),
        labels("--gate-mutators", team="b"),
        labels("--gate-native", team="c"),
        labels("--gate-native", team="d"),
        labels(team="e"),
    ]
    (replica,) = site.start(*labels(team="first"), count=1)
    for version, team in zip(versions, "abcde", strict=True):
        successor = site.spawn(*version).until_ready()
        for step in (lambda: None, replica.process.terminate):
            step()
            for _ in range(scaled(12, 100)):
                reply = site.write(pod())
                assert reply.ok, reply.message
                assert "team" in reply.body["metadata"]["labels"]
        replica.process.wait(40)
        site.until_enforcing((replica := successor).status["fingerprint"])
        created = site.api.create(pod(f"web-{team}"), site.workloads)["metadata"]
        assert (created["labels"]["team"], "selfLink" in created) == (team, False)


def test_one_version_is_the_backstop_for_what_another_mutated(site):
    old, new = ({"use": "default-labels", "with": {"labels": {key: "yes"}}} for key in ("old", "new"))
    (first,) = site.start(source(site, [old]), "--gate-mutators", count=1)
    second = site.spawn(source(site, [new]), "--gate-mutators").until_ready()
    site.service.targets = lambda: [second.port]
    site.service.drop_connections()
    eventually(lambda: "new" in site.write(pod()).body["metadata"].get("labels", ()))
    seen = []
    with OtherWebhook(site.folder, lambda _, request: seen.append(request)) as other:
        selector = {"matchLabels": {"kubernetes.io/metadata.name": site.workloads}}
        entry = other.entry("/", ["pods"], ["CREATE"], namespaceSelector=selector)
        site.api.create(simple(VALIDATING, f"z-{site.name}", webhooks=[entry]))
        try:
            eventually(lambda: site.write(pod()).ok and seen)
            assert "selfLink" not in site.api.create(pod(), site.workloads)["metadata"]
        finally:
            site.api.delete(VALIDATING, f"z-{site.name}")
    (backstop,) = site.entries()

    def is_allowed_by_the_old_one(request):
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
        return first.answer(backstop["clientConfig"]["url"].removeprefix(site.url), review)["allowed"]

    assert is_allowed_by_the_old_one(seen[-1])
    assert not is_allowed_by_the_old_one(seen[-1] | {"userInfo": {"username": "forger"}})


def test_missed_mutations_are_listed_under_their_workload(site):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "till-5d4f8b7c9", "uid": "1", "controller": True}
    for number in range(2):
        missed = pod(f"till-{number}", {"pod-template-hash": "5d4f8b7c9"})
        missed["metadata"]["ownerReferences"] = [owner]
        site.api.create(missed, site.workloads)
    site.api.create(pod("fine", {"team": "shop"}), site.workloads)
    policies = source(site, [{"use": "default-labels", "with": {"labels": {"team": "unowned"}}}])
    command = ["check", "--cluster", "-p", policies, "-n", site.workloads, f"--kubeconfig={site.plane.kubeconfig}"]
    done = forked_webhookd(*command)
    assert re.search(rf"default-labels +{site.workloads} +Deployment/till +2 +metadata.labels.team", done.stdout)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "3 passed, 0 denied, 2 missed a mutation")
    assert forked_webhookd(*command, "--strict", "--as-stored").returncode == 1


@needs_the_api
@pytest.mark.skipif("MANIFESTS" not in os.environ, reason="set MANIFESTS to a folder of rendered charts")
def test_the_pods_of_rendered_charts_need_no_replica(native, figure):
    site, pods = native, []
    for manifest in (one.obj for one in read_inputs([str(Path(os.environ["MANIFESTS"]))]).manifests):
        if manifest["kind"] in ("Deployment", "StatefulSet", "DaemonSet", "Job"):
            made, _ = controller_pod(manifest, manifest["spec"]["template"])
            for key in ("serviceAccountName", "serviceAccount", "priorityClassName"):
                made["spec"].pop(key, None)
            pods.append(made)
    policies = source(site, ORDINARY)
    (first,) = site.start(policies, count=1)
    expected = [site.write(each) for each in pods]
    assert all(reply.ok for reply in expected), [reply.message for reply in expected if not reply.ok]
    site.until_enforcing(site.replace(first, policies, "--gate-native").status["fingerprint"])
    kill_all(site)
    for when in ("with no replica", "after the API server's restart"):
        replies = [site.write(each) for each in pods]
        assert all(outcome(reply) == outcome(right) for reply, right in zip(replies, expected, strict=True) if reply.ok)
        figure(f"charts' Pods that were admitted {when}: {sum(reply.ok for reply in replies)} of {len(pods)}")
        site.plane.restart_api_server()


@needs_the_api
def test_nothing_is_stored_unmutated_through_an_api_servers_restart(native):
    site = native
    site.start(source(site, ORDINARY), "--gate-native", count=1)
    right = outcome(site.write(pod()))
    kill_all(site)
    site.plane.restart_api_server(wait=False)

    def is_admitted():
        reply = site.write(pod())
        if reply.ok and outcome(reply) != right:
            pytest.fail(f"stored {reply.body}")
        return reply.ok

    eventually(is_admitted, 90, every=0.01)
    eventually(lambda: site.api.call("GET", "/readyz").ok, 90)


def test_mutators_that_give_each_other_work_settle_before_the_backstop_looks(site):
    def rewrite(source, target):
        return {"use": "rewrite-registry", "name": source, "with": {"from": f"{source}.io", "to": f"{target}.io"}}

    site.start(source(site, [rewrite("c", "d"), rewrite("b", "c"), rewrite("a", "b")]), "--gate-mutators", count=1)
    reply = site.write(pod(containers=[{"name": "a", "image": "a.io/x:1"}]))
    assert reply.ok, reply.message
    assert reply.body["spec"]["containers"][0]["image"] == "d.io/x:1"


@needs_the_api
def test_a_job_that_needs_no_change_keeps_the_labels_that_it_shares_with_its_template(native):
    policy = {"use": "default-labels", "resources": ["jobs"], "with": {"annotations": {"a": "b"}}}
    native.start(source(native, [policy]), "--gate-native", count=1)
    kill_all(native)
    job = deployment(pod(labels={"app": "a"}), "web", "Job")
    job["metadata"].pop("labels", None)
    assert native.write(job).body["metadata"]["annotations"] == {"a": "b"}
    job["metadata"]["annotations"] = {"a": "b"}
    assert native.write(job).body["metadata"]["labels"]["job-name"] == "web"
