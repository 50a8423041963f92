"""Policies as objects: in force when they say so, and a bad one harms only itself."""

import json
import statistics
import threading
import time
from functools import partial

import pytest

from tests.support.api import pod, simple
from tests.support.control_plane import ControlPlane
from tests.support.installation import MUTATING, VALIDATING, Installation
from tests.support.policy_sets import (
    CRDS,
    FLAGS,
    VALUES,
    apply,
    conditions,
    enforce,
    install_crds,
    needs_label,
    path_to,
    policy_set,
    rule,
    until,
)
from tests.support.process import forked_webhookd
from tests.support.scale import scaled
from tests.support.waiting import eventually
from webhookd.installation.stored_entries import path_of

pytestmark = pytest.mark.xdist_group("policy sets")
FILE = """
    policies:
      - {use: required-labels, name: team, with: {keys: [team]}}
      - {use: required-labels, name: tier, with: {keys: [tier]}, tenantExceptions: true}
"""
PYTHON = """
    from webhookd import validate


    @validate("pods")
    def not_named(request, *, name: str = "nobody"):
        if request.name == name:
            yield f"{name} is taken"
"""
LABELS = {"team": "shop", "tier": "batch"}
GOOD = pod(labels=LABELS)
LATER = "2099-01-01"


@pytest.fixture(scope="module")
def own_plane(tmp_path_factory):
    """Some of these tests delete the CRDs."""
    with ControlPlane(tmp_path_factory.mktemp("sets")) as plane:
        yield plane


@pytest.fixture
def site(own_plane, tmp_path):
    install_crds(own_plane.api)
    made = Installation(own_plane, tmp_path, *VALUES, forked=True)
    made.arguments = (made.source(FILE, ".yaml"), *FLAGS, "--lease-duration=3s")
    made.cluster_set = partial(policy_set, installation=made.name)
    made.tenant_set = partial(policy_set, installation=made.name, namespace=made.workloads)
    yield made
    made.close()
    own_plane.api.call("DELETE", "/apis/policy.webhookd/v1/clusterpolicysets")
    own_plane.kubectl("delete", "--raw", f"/apis/policy.webhookd/v1/namespaces/{made.workloads}/policysets")


def stop_all(site):
    for replica in site.live:
        site.stop(replica)


def refused(site, obj):
    """Return why it is not taken: the answer to the write, or else its condition."""
    reply = apply(site.api, obj)
    return until(site.api, obj, "Accepted", "False")["message"] if reply.ok else reply.message


def paths(site):
    return {entry["name"]: entry["clientConfig"]["url"] for entry in site.entries()}


def test_each_change_holds_on_every_replica_once_it_is_in_force(site, figure):
    replicas, seconds = site.start(*site.arguments), []
    lifted = {"policy": "team", "reason": "r", "names": ["lifted"]}
    for number in range(scaled(6, 100)):
        started = time.monotonic()
        changed = site.cluster_set("platform", needs_label(f"k{number}"), exceptions=[lifted] * (number % 2))
        enforce(site.api, changed)
        seconds.append(time.monotonic() - started)
        assert site.write(pod(labels=LABELS | {f"k{number}": "a"})).ok
        assert "platform/required-labels: " in site.write(pod(labels=LABELS | {f"k{number - 1}": "a"})).message
        assert site.write(pod("lifted", {"tier": "a", f"k{number}": "a"})).ok == bool(number % 2)
    figure(f"a set is in force after {statistics.median(seconds):.2f} s at the median, {max(seconds):.2f} s at worst")
    assert site.plane.kubectl("get", "clusterpolicysets").stdout.split()[:9] == [
        *("NAME", "ACCEPTED", "INFORCE", "POLICIES", "AGE", "platform", "True", "True", "1")
    ]
    assert sum(
        one.metric('webhookd_policy_results_total{policy="platform/required-labels",result="denied"}') or 0
        for one in replicas
    )
    assert site.command("pause", "platform/required-labels").returncode == 0
    eventually(lambda: site.write(GOOD).ok)
    assert until(site.api, changed, "InForce", "False")["message"].startswith("platform/required-labels is paused")
    site.command("resume", "platform/required-labels")
    until(site.api, changed, "InForce", "True")
    assert not site.write(GOOD).ok
    site.command("pause")
    assert until(site.api, changed, "InForce", "False")["reason"] == "Paused"
    site.command("resume")
    until(site.api, changed, "InForce", "True")
    assert not site.write(GOOD).ok
    site.api.must("DELETE", path_to(changed))
    eventually(lambda: site.write(GOOD).ok)


def test_no_write_goes_wrong_while_a_policy_is_renamed_and_rescoped_through_restarts(site, figure):
    replicas = site.start(*site.arguments)

    def generation(number):
        options = {"name": f"n{number}", "gate": False, "excludeNamespaces": [f"other-{number}"]}
        defaults = {"use": "default-labels", "with": {"labels": {"seen": f"v{number}"}}}
        return site.cluster_set("platform", needs_label("owner", **options), defaults)

    enforce(site.api, generation(0))
    count = scaled(10, 200)
    with site.writing([pod(labels=LABELS | {"owner": "a"})], [GOOD]) as writer:
        restart = threading.Thread(target=lambda: [site.replace(one, *site.arguments) for one in replicas])
        restart.start()
        for number in range(1, count + 1):
            enforce(site.api, generation(number))
        restart.join()
    figure(f"{count} changes during a rolling restart: {writer.writes} writes, none failed or admitted")


def test_a_bad_generation_leaves_the_last_good_one_in_force_also_after_every_replica_has_gone(site):
    arguments = (site.source(PYTHON), *site.arguments)
    site.start(*arguments, count=1)
    good = enforce(site.api, site.cluster_set("platform", {"use": "not-named", "with": {"name": "root"}}))
    assert "platform/not-named: root is taken" in site.write(pod("root", LABELS)).message
    condition = {"matchConditions": [{"name": "c", "expression": "request.absent == 1"}]}
    for policy, words in (
        ({"use": "required-labels", "with": {"kys": []}}, 'spec.policies[0], at `"kys": []`: unknown key'),
        (rule("true", "x" * 70_000), "may have 65,536"),
        (needs_label("a", **condition), "the API server refuses its entry: matchConditions[0]"),
        ({"use": "not-named", "with": {"nme": "a"}}, "did you mean 'name'"),
        ({"use": "unique-ingress-hosts"}, '"resources": ["ingresses"]} to rbac.read'),
        ({"use": "not-loaded"}, "unknown use 'not-loaded'"),
    ):
        assert words in refused(site, site.cluster_set("platform", policy))
    events = site.api.get("Event", "", "default")["items"]
    assert any(one["involvedObject"]["name"] == "platform" and "not-loaded" in one["message"] for one in events)
    stop_all(site)
    assert apply(site.api, site.cluster_set("platform", {"use": "cel"})).ok
    site.start(*arguments, count=1)
    assert until(site.api, good, "InForce", "False")["message"] == "generation 1 stays in force"
    assert (site.write(pod("root", LABELS)).status, site.write(GOOD).ok) == (403, True)
    enforce(site.api, site.cluster_set("other", needs_label("owner")))
    assert not site.write(GOOD).ok


def test_a_set_that_is_replaced_by_a_bad_one_or_relabelled_is_no_longer_in_force(site):
    site.start(*site.arguments, count=1)
    lifted, exception = pod("lifted", {"tier": "a"}), {"policy": "team", "reason": "r", "names": ["lifted"]}
    lift = enforce(site.api, site.cluster_set("lift", exceptions=[exception]))
    assert site.write(lifted).ok
    stop_all(site)
    site.api.must("DELETE", path_to(lift))
    assert apply(site.api, site.cluster_set("lift", exceptions=[exception | {"policy": "teem"}])).ok
    site.start(*site.arguments, count=1)
    eventually(lambda: site.write(lifted).status == 403)
    enforce(site.api, lift)
    assert apply(site.api, policy_set("lift", exceptions=[exception], installation="absent")).ok
    assert until(site.api, lift, "Accepted", "False")["reason"] == "Relabelled"
    eventually(lambda: site.write(lifted).status == 403)


def test_a_set_with_a_cache_is_accepted_once_the_right_is_granted(site):
    site.start(*site.arguments, count=1)
    rules = [{"apiGroups": ["networking.k8s.io"], "resources": ["ingresses"], "verbs": ["get", "list", "watch"]}]
    site.api.patch("ClusterRole", site.name, "", {"rules": site.api.get("ClusterRole", site.name)["rules"] + rules})
    site.api.create(simple("Ingress", spec={"rules": [{"host": "a.example.com"}]}), site.plane.new_namespace())
    enforce(site.api, site.cluster_set("hosts", {"use": "unique-ingress-hosts"}))
    written = (simple("Ingress", "b", spec={"rules": [{"host": f"{host}.example.com"}]}) for host in "ab")
    assert [site.write(one).status for one in written] == [403, 201]


def test_deleting_the_copy_the_lease_or_the_crd_drops_no_enforcement(site):
    site.start(*site.arguments, count=1)
    platform = enforce(site.api, site.cluster_set("platform", needs_label("owner", gate=False)))
    owned, copy = pod(labels=LABELS | {"owner": "a"}), ("ConfigMap", f"{site.name}-sets", site.namespace)
    said = conditions(site.api, platform)
    with site.writing([owned], [GOOD]):
        site.api.delete(*copy)
        eventually(lambda: site.api.get(*copy))
        site.api.delete("Lease", site.name, site.namespace)
        eventually(lambda: site.api.get("Lease", site.name, site.namespace))
    stop_all(site)
    site.api.delete(*copy)
    (follower,) = [site.spawn(*site.arguments, "--role=webhook").until_ready()]
    entry = next(path for path in paths(site).values() if "set.platform" in path).removeprefix(site.url)
    assert follower.post(f"{entry}?timeout=1s", b"{}")[0] == 429
    (leader,) = site.start(*site.arguments, count=1)
    eventually(lambda: not site.write(GOOD).ok and site.write(owned).ok)
    assert conditions(site.api, platform) == said
    with site.writing([owned], [GOOD]):
        site.api.delete("CustomResourceDefinition", CRDS[0]["metadata"]["name"])
        eventually(lambda: leader.metric('webhookd_policy_sets{state="orphaned"}') == 1)
        eventually(lambda: "kubectl apply -f deploy/crds.yaml" in site.command("doctor", ask=[leader]).stdout)
    stop_all(site)
    site.spawn(*site.arguments, "--role=webhook").until_ready()
    assert (site.write(GOOD).status, site.write(owned).ok) == (403, True)


def test_a_tenant_reaches_nothing_outside_its_namespace(site, tmp_path):
    site.start(*site.arguments, count=1)
    other = site.plane.new_namespace()
    enforce(site.api, site.tenant_set("own", needs_label("app"), namespace=other))
    before = paths(site)
    forging = rule("object.metadata.name != 'bad'", "no\r- team: forged", name="team")
    mine = enforce(site.api, site.tenant_set("own", forging))
    assert paths(site).items() > before.items()
    assert f"{site.workloads}/own/team: no\\r- team: forged" in site.write(pod("bad", LABELS)).message
    assert site.api.dry_run(pod("bad", LABELS | {"app": "a"}), other).ok

    def excepting(policy, **more):
        return site.tenant_set("lift", exceptions=[{"policy": policy, "reason": "r", "expires": LATER, **more}])

    assert "takes no exception from a PolicySet" in refused(site, excepting("team"))
    assert "unknown policy" in refused(site, excepting(f"{other}/own/required-labels"))
    assert "alone" in refused(site, excepting("tier", namespaces=["*"]))
    enforce(site.api, excepting("tier"))
    untiered = pod(labels={"team": "a", "app": "a"})
    assert (site.write(untiered).ok, site.api.dry_run(untiered, other).status) == (True, 403)

    # What the tenant can read is enough to predict each verdict.
    eventually(lambda: site.api.must("GET", path_to(mine))["status"]["applying"]["policies"])
    (sets := tmp_path / "sets.yaml").write_text(
        site.plane.kubectl("get", "policysets", "-n", site.workloads, "-oyaml").stdout
    )
    (pods := tmp_path / "pods.json").write_text(json.dumps([untiered, pod("bad", LABELS), pod()]))
    done = forked_webhookd("check", "-p", sets, pods, "-n", site.workloads, "-o", "json")
    assert [one["allowed"] for one in json.loads(done.stdout)["results"]] == [True, False, False], done.stderr


def test_a_hostile_tenant_holds_up_no_other(site, figure):
    (replica,) = site.start(*site.arguments, count=1)
    other = site.plane.new_namespace()
    theirs = enforce(site.api, site.tenant_set("own", needs_label("app"), namespace=other))
    nested = json.dumps(site.tenant_set("deep")).replace('"policies": []', f'"x-a": {"[" * 5000}{"]" * 5000}')
    (file := site.folder / "deep.json").write_text(nested)
    site.plane.kubectl("create", "--raw", path_to(site.tenant_set("deep")).removesuffix("/deep"), "-f", file)
    loops = "".join(f"lists.range(100).all({name}, " for name in "abcd")
    costly = [rule(f"{loops}a + b + c + d >= 0))))", name=f"r{number}") for number in range(scaled(3, 20))]
    enforce(site.api, site.tenant_set("costly", *costly))
    eventually(lambda: "needs over 50,000 steps" in site.write(GOOD).message)

    def slowest():
        seconds = []
        for _ in range(scaled(40, 600)):
            started = time.monotonic()
            assert site.api.dry_run(GOOD, other).status == 403
            seconds.append(time.monotonic() - started)
        return statistics.quantiles(seconds, n=100, method="inclusive")[-1]

    def repeat(action):
        for number in range(10_000):
            if stop.wait(0.05):
                return
            action(number)

    usual, stop = slowest(), threading.Event()
    actions = [
        lambda number: apply(site.api, site.tenant_set("edits", needs_label(f"k{number}"))),
        lambda _: site.write(GOOD),
    ]
    threads = [threading.Thread(target=repeat, args=[action]) for action in actions]
    for thread in threads:
        thread.start()
    try:
        eventually(
            lambda: (
                site.api.call("GET", path_to(site.tenant_set("edits"))).body.get("metadata", {}).get("generation", 0)
                > 40
            )
        )
        figure(
            f"beside a hostile tenant, another's p99 is {slowest() * 1000:.0f} ms, and usually {usual * 1000:.0f} ms"
        )
        enforce(site.api, theirs | {"spec": {"policies": [needs_label("owner")]}})
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert replica.log.count("changed and 0 deleted policy sets") < 30
    assert not site.write(pod()).ok
    stop_all(site)
    assert site.api.dry_run(pod(labels=LABELS | {"owner": "a"}), other).ok  # it still has its gate


def test_many_tenants_work_and_one_past_a_cap_is_told_so(site, figure):
    site.start(*site.arguments, count=1)
    namespaces = [site.plane.new_namespace() for _ in range(scaled(8, 200))]
    policies = [needs_label(key, name=key) for key in "abc"] + [
        {"use": "pod-security", "with": {"level": "baseline"}},
        rule("object.metadata.name != 'bad'"),
    ]
    started, sets = time.monotonic(), [site.tenant_set("own", *policies, namespace=one) for one in namespaces]
    assert all(apply(site.api, one).ok for one in sets)
    for one in sets:
        until(site.api, one, "InForce", "True", 240)
    took, labelled = time.monotonic() - started, LABELS | dict.fromkeys("abc", "a")
    for namespace in namespaces:
        assert [site.api.dry_run(one, namespace).status for one in (pod(labels=labelled), pod("bad", labelled))] == [
            201,
            403,
        ]
    started = time.monotonic()
    enforce(site.api, site.tenant_set("own", *policies[1:], namespace=namespaces[0]))
    change = time.monotonic() - started
    refusing = [one for one in site.entries() if one["failurePolicy"] == "Fail" and "/tenant." in path_of(one)]
    gated = sum("matchConditions" in one for one in refusing)
    figure(f"{len(sets)} tenants in force after {took:.0f} s, {gated} gated; one more change takes {change:.1f} s")
    apart = [needs_label("a", name=f"p{number}", timeoutSeconds=number) for number in range(1, 9)]
    assert "cap of 12 webhook entries for this namespace" in refused(site, site.tenant_set("apart", *apart))


def test_no_policy_judges_a_set_and_with_the_feature_off_the_sets_end(site):
    site.start(*site.arguments, count=1)
    everything = rule("false", resources=["*", "clusterpolicysets.policy.webhookd"])
    enforce(site.api, site.cluster_set("platform", everything))
    assert site.write(GOOD).status == 403
    stop_all(site)
    assert apply(site.api, site.cluster_set("platform", everything | {"mode": "warn"})).ok
    site.start(site.arguments[0], count=1)
    assert site.write(GOOD).ok
    assert not [
        one for kind in (VALIDATING, MUTATING) for one in site.configuration(kind)["webhooks"] if "set" in one["name"]
    ]
