"""Gates as the real API server evaluates them."""

import asyncio
import json
import random

import pytest

from tests.support import gate_rules
from tests.support.api import crd, path_of, pod, simple
from tests.support.gate_cases import Gated, any_write, as_review, good_pod, policies_by_built_in
from tests.support.installation import MUTATING, VALIDATING
from tests.support.reviews import deployment, engine_of
from tests.support.scale import scaled
from tests.support.unanswered_entries import register_without_replicas
from tests.support.waiting import eventually
from webhookd import library
from webhookd.loading.sources import load
from webhookd.registration.planning import GATE_CONDITION, plan_gates

README = """
    policies:
      - {use: pod-security, with: {level: baseline}}
      - {use: required-labels, with: {keys: [team]}}
"""


def assert_gates_agree(api, policies, calls):
    """Each call is a namespace, a request, and the review that it leads to. Return how many were spared."""
    gates = {namespace: Gated(policy) for namespace, policy in policies.items()}
    engines = {namespace: engine_of(policy) for namespace, policy in policies.items()}
    name, spared = register_without_replicas(api, {key: gate.policy_set for key, gate in gates.items()}), 0
    try:
        for namespace, request, sent in calls:
            gate, engine, reply = gates[namespace], engines[namespace], api.call(*request)
            route = engine.router.entry_route(gate.entry)
            assert reply.ok or "failed calling webhook" in reply.message, (reply.message[-600:], sent.object)
            assert reply.ok == (not engine.router.plan(route, sent).direct or not gate.is_open(sent)), (
                gate.policy.body.built_in,
                request,
            )
            assert not reply.ok or asyncio.run(engine.answer(route, sent)).is_plain_allow
            spared += reply.ok
    finally:
        api.delete(VALIDATING, name)
    return spared


@pytest.fixture
def stored_paths(plane):
    """Other tests share the API server, and an Ingress left behind would claim its host in them."""
    yield (paths := [])
    for path in paths:
        plane.api.must("PATCH", path, {"metadata": {"finalizers": None}})
        plane.api.must("DELETE", path)


def test_the_api_server_agrees_on_the_gates_of_the_built_ins(plane, stored_paths, figure):
    api, seeded, calls = plane.api, random.Random(7), []
    every = [policy for found in policies_by_built_in().values() for policy in found]
    policies = {plane.new_namespace(): policy for policy in every}
    for number in range(10**6):
        if len(calls) == scaled(200, 5000):
            break
        namespace, policy = list(policies.items())[number % len(policies)]
        obj, old, resource = any_write(seeded, policy)
        plural, _, subresource = resource.partition("/")
        if plural in ("namespaces", "endpointslices", "replicasets"):
            continue
        for written in filter(None, (obj, old)):
            written["metadata"]["name"] = f"n{number}"
        request = ("POST", path_of((obj or old)["kind"], "", namespace), obj)
        if old:
            if not (stored := api.call("POST", request[1], old)).ok:
                continue
            stored_paths.append(f"{request[1]}/n{number}")
            path = f"{stored_paths[-1]}/{subresource}".rstrip("/")
            request, old = ("PATCH", path, merge_patch(old, obj)) if obj else ("DELETE", path, None), stored.body
        request = (request[0], f"{request[1]}?dryRun=All", request[2])
        if (reply := api.call(*request)).ok:
            calls.append(
                (
                    namespace,
                    request,
                    as_review(obj and reply.body, old, resource, ("admin", ["system:masters"]), namespace=namespace),
                )
            )
    spared = assert_gates_agree(api, policies, calls)
    assert len(calls) / 4 < spared < len(calls) * 0.9
    figure(f"the API server agreed on {len(calls)} writes, of which it spared {spared}")


def merge_patch(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {key: merge_patch(old.get(key), new.get(key)) for key in {*old, *new} if old.get(key) != new.get(key)}


def test_the_api_server_agrees_on_derived_gates_whatever_the_types_in_an_object(plane, figure):
    api, seeded, policies, calls = plane.api, random.Random(8), {}, []
    api.create(crd("gates.example.com"))
    while len(policies) < scaled(25, 120):
        rules = {"validations": [{"expression": gate_rules.rule(seeded)}], "variables": gate_rules.VARIABLES}
        if plan_gates(
            load([policy := library.cel(**rules, resources=["widgets.gates.example.com"])]).entries
        ).expressions:
            policies[plane.new_namespace()] = policy
    for namespace in [*policies] * scaled(8, 25):
        widget = {
            "apiVersion": "gates.example.com/v1",
            "kind": "Widget",
            "metadata": {"name": "a"},
            "spec": gate_rules.value(seeded),
        }
        request = ("POST", f"/apis/gates.example.com/v1/namespaces/{namespace}/widgets?dryRun=All", widget)
        body = eventually(lambda request=request: (reply := api.call(*request)).ok and reply.body)
        calls.append(
            (namespace, request, as_review(body, None, "widgets.gates.example.com", ("admin", ["system:masters"])))
        )
    spared = assert_gates_agree(api, policies, calls)
    assert spared > 10
    figure(f"the API server agreed on {len(calls)} writes under {len(policies)} rules, and spared {spared}")


def test_no_pod_makes_a_gate_meet_the_cost_limit(plane):
    """All Pod validators share one entry, and each list is as long as one of the limits lets it be."""
    found = [policies[-1 if use == "pod-security" else 0] for use, policies in policies_by_built_in().items()]
    on_pods = [
        policy
        for policy in found
        if policy.match.resources[0].is_pods and not policy.mutates and len(policy.match.resources) == 1
    ]
    for policies in scaled([on_pods], [on_pods, *([policy] for policy in on_pods)]):
        name = register_without_replicas(plane.api, {(work := plane.new_namespace()): load(policies)})
        for items, inner in ((6, 6), (12, 10), (25, 20), (50, 25), (100, 50), (1000, 1)):
            large = good_pod(random.Random(1))
            container = large["spec"]["containers"][0] | {"image": "corp.test/" + "a" * 240 + ":1"}
            container["ports"] = [{"containerPort": port + 1} for port in range(inner)]
            container["securityContext"]["capabilities"]["add"] = ["NET_BIND_SERVICE"] * inner
            large["spec"]["containers"] = [container | {"name": f"c{number}"} for number in range(items)]
            large["spec"]["initContainers"] = [
                container | {"name": f"i{number}", "restartPolicy": "Always"} for number in range(min(items, 100))
            ]
            reply = plane.api.dry_run(large, work)
            assert reply.ok or "failed calling webhook" in reply.message, reply.message[-300:]
        plane.api.delete(VALIDATING, name)


def test_with_every_replica_dead_good_writes_pass_and_forbidden_ones_do_not(site):
    api, work, good, forbidden = (
        site.api,
        site.workloads,
        pod(labels={"team": "a"}),
        pod(labels={"team": "a"}, hostPID=True),
    )
    api.create(pod("older", hostPID=True), work)
    python = site.source(
        "from webhookd import validate\nown = validate('secrets', name='own', gate=False)(lambda request: None)"
    )
    (replica,) = site.start(site.source(README, ".yaml"), python, count=1)
    eventually(lambda: site.write(forbidden).status == 403)
    many = [{"name": f"c{number}", "image": "a:1"} for number in range(1000)]
    assert site.write(pod(labels={"team": "a"}, containers=many)).ok
    many[-1]["securityContext"] = {"privileged": True}
    assert "containers[999]" in site.write(pod(labels={"team": "a"}, containers=many)).message
    assert "hostPID" in site.write(deployment(forbidden, kind="CronJob")).warnings[0]
    reviews = replica.metric("webhookd_policy_results_total")
    assert all(site.write(deployment(good, kind=kind)).ok for kind in ("Deployment", "CronJob"))
    assert replica.metric("webhookd_policy_results_total") == reviews > 0
    replica.kill()
    assert [site.write(obj).status for obj in (good, forbidden, pod(), simple("Secret"))] == [201, 500, 500, 500]
    for change in ({"labels": {"a": "b"}}, {"finalizers": ["example.com/a"]}, {"finalizers": None}):
        api.patch("Pod", "older", work, {"metadata": change})
    needs = json.loads(site.command("status", "-o", "json").stdout)["needsReplica"]
    assert needs["resources"] == {"pods": [], "secrets": ["own"]}


def test_a_gate_that_the_api_server_refuses_is_dropped_alone_and_gates_can_be_turned_off(site):
    mistyped = "validate('pods', name='own', gate=\"[1, 'a'].size() > 0\", timeout_seconds=3, workloads='off')"
    sources = [
        site.source(README, ".yaml"),
        site.source(f"from webhookd import validate\nown = {mistyped}(lambda request: None)"),
    ]
    (replica,) = site.start(*sources, count=1)

    def gated():
        return {entry["timeoutSeconds"]: GATE_CONDITION in str(entry) for entry in site.entries()}

    assert gated() == {5: True, 3: False}
    assert "go without their gates" in replica.log
    assert (
        "good Pods could be refused, since these have no full gate: own" in site.command("doctor", ask=[replica]).stdout
    )
    site.until_enforcing(site.replace(replica, *sources, "--no-gates").status["fingerprint"])
    assert gated() == {5: False, 3: False}


def test_a_sidecar_from_a_later_webhook_still_gets_the_mutators_that_reinvoke(install):
    first, second = sorted((install(), install()), key=lambda site: site.name)
    first.start(first.source("policies: [{use: default-resources, with: {limits: {memory: 1Gi}}}]", ".yaml"), count=1)
    injector = "policies: [{use: inject-container, with: {containers: [{name: late, image: 'a:1'}]}, reinvoke: false}]"
    second.start(second.source(injector, ".yaml"), count=1)
    assert [GATE_CONDITION in str(site.entries(MUTATING)) for site in (first, second)] == [False, True]
    sized = pod(containers=[{"name": "a", "image": "a:1", "resources": {"limits": {"memory": "2Gi"}}}])
    containers = eventually(lambda: first.write(sized).body["spec"]["containers"][1:])
    assert containers[0]["resources"]["limits"] == {"memory": "1Gi"}
