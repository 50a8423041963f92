"""Gates that add up, witnesses, and exceptions in gates."""

import asyncio
import json
import random

import pytest

from tests.support import write_sequences
from tests.support.api import pod, simple
from tests.support.gate_cases import Gated, as_review
from tests.support.many_validators import LARGE_POD, fifty_validators
from tests.support.reviews import engine_of
from webhookd import library, mutate, validate
from webhookd.engine.engine import Engine
from webhookd.engine.exceptions import is_covered
from webhookd.engine.snapshot import Current
from webhookd.engine.witnessing import NotWitnessed
from webhookd.installation.names import Installation
from webhookd.installation.stored_entries import names_in, path_of
from webhookd.loading.sources import load
from webhookd.registration.fitting import with_gates
from webhookd.registration.registering import Placement, register
from webhookd.testing import admit
from webhookd.worker.runner import Runner


def team(request):
    return None if "team" in request.labels else "no"


def spot(request):
    request.object["spec"]["hostname"] = "a"


def written(*sources, **placement):
    return with_gates(*register(load(sources).entries, Placement(Installation(), **placement)))


def test_a_full_entry_is_split_and_a_large_good_pod_needs_no_replica(tmp_path):
    sources = fifty_validators(tmp_path)
    result, (whole, _) = admit(sources, LARGE_POD), load(sources).entries
    assert (result.allowed, result.needs_replica) == (True, False)
    parts = [one for one in written(*sources)["validate"] if one["name"].startswith(f"policies-{whole.key}")]
    assert [part["name"].partition(".")[0] for part in parts[:2]] == [
        f"policies-{whole.key}",
        f"policies-{whole.key}-2",
    ]
    assert sorted(name for part in parts for name in names_in(part)) == sorted(whole.path.split("/")[3:])
    router = Current(load(sources), Placement(Installation())).snapshot.router
    assert [len(router.route(path_of(part)).bindings) for part in parts] == [len(names_in(part)) for part in parts]


@pytest.mark.parametrize(
    ("witness", "watched"), [("python", ["team"]), ("all", ["team", "pinned-images"]), ("none", [])]
)
def test_a_witness_comes_before_its_entry_and_names_whom_it_watches(witness, watched):
    policies = validate("pods", workloads="off")(team), library.pinned_images(workloads="off"), mutate("pods")(spot)
    entries = written(*policies, witness=witness)
    *witnesses, gated = entries["validate"]
    assert [(one["failurePolicy"], names_in(one)) for one in witnesses] == [("Ignore", watched)] * bool(watched)
    assert names_in(gated) == ["team", "pinned-images"]
    assert [one["failurePolicy"] for one in entries["mutate"]] == ["Ignore"] * bool(watched) + ["Fail"]


def test_a_policy_that_ignores_failures_gets_no_gate_that_needs_a_witness():
    policy = validate("pods", workloads="off", failure_policy="Ignore")(team)
    assert ["matchConditions" in one for one in written(policy)["validate"]] == [False]
    assert ["matchConditions" in one for one in written(policy, witness="none")["validate"]] == [True]


def test_a_timeout_on_a_witness_is_never_a_denial():
    async def slow(request):
        if "slow" in request.labels:
            await asyncio.sleep(60)

    engine = Engine(Current(load([validate("pods")(slow)])), Runner())
    path, sent = engine.policy_set.entries[0].path, as_review(pod(labels={"slow": "a"}))
    assert not asyncio.run(engine.answer(engine.router.route(path), sent, 0.1)).allowed
    with pytest.raises(NotWitnessed):
        asyncio.run(engine.answer(engine.router.route(f"{path}/witness.0123456789"), sent, 0.1))


CRITERIA = {
    "namespaces": [["shop"], ["s*p", "a"], ["[s]hop"]],
    "names": [["a"], ["free-*"], ["?"], ["a.b"]],
    "labels": [{"debug": "yes"}, {"matchExpressions": [{"key": "debug", "operator": "NotIn", "values": ["yes"]}]}],
    "users": [["root"], ["system:*"]],
    "groups": [["st?ff"]],
    "serviceAccounts": [["ci/*"]],
    "expires": ["2001-01-01", "2999-01-01"],
}


def test_a_gate_excepts_only_what_a_replica_would(tmp_path):
    seeded, skipped = random.Random(26), 0
    for _ in range(120):
        criteria = {key: seeded.choice(CRITERIA[key]) for key in seeded.sample(sorted(CRITERIA), 2)}
        if seeded.random() < 0.3:
            criteria = {"namespaces": ["shop"], "workloads": [seeded.choice(["Deployment/old", "ReplicaSet/old-5d4f"])]}
        rule = {
            "use": "cel",
            "resources": ["pods", "pods/eviction"],
            "with": {"validations": [{"expression": "false"}]},
        }
        document = {"policies": [rule], "exceptions": [{"policy": "cel", "reason": "a", **criteria}]}
        (path := tmp_path / "p.yaml").write_text(json.dumps(document))
        gate, context = Gated(path), engine_of(path).context(5)

        def any_pod():
            owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": seeded.choice(write_sequences.OWNERS)}
            metadata = {
                **seeded.choice([{"name": "a"}, {"name": "axb"}, {"name": "free-x"}, {"generateName": "free-"}]),
                "labels": {"debug": seeded.choice(["yes", "no"]), "pod-template-hash": seeded.choice(["5d4f", "b"])},
                "ownerReferences": [owner | {"controller": seeded.random() < 0.9}],
                "creationTimestamp": "2020-01-01T00:00:00Z",
            }
            return pod() | {"metadata": metadata}

        for _ in range(20):
            obj, user = any_pod(), (seeded.choice(write_sequences.USERS), seeded.choice([["staff"], []]))
            old, resource = seeded.choice([(None, "pods"), (obj, "pods"), (any_pod(), "pods"), (None, "pods/eviction")])
            obj["metadata"]["creationTimestamp"] = "2020" if resource == "pods" and not old else "2000"
            if not gate.is_open(sent := as_review(obj, old, resource, user, namespace=seeded.choice(["shop", "b"]))):
                skipped += 1
                assert asyncio.run(is_covered(gate.policy_set.exemptions[0], sent, context)), (criteria, obj, old, user)
    assert skipped > 200


def test_an_ingress_update_that_adds_no_host_needs_no_replica():
    def ingress(*hosts, **spec):
        return simple("Ingress", spec={"rules": [{"host": host} for host in hosts], **spec})

    old, policy = ingress("a.test", "b.test"), library.unique_ingress_hosts()
    updates = [ingress("b.test"), ingress("b.test", "c.test"), ingress("b.test", ingressClassName="other")]
    assert [admit(policy, new, old=old).needs_replica for new in updates] == [False, True, True]
    assert admit(policy, old).needs_replica


@pytest.mark.parametrize(
    "expression",
    [
        "string(object.spec.n) == '1'",
        "object.spec.s.replace('-', '') == 'ab'",
        "object.spec.l.join(',') == 'a,b'",
        "object.spec.l.map(x, x != 'a', x + x) == ['bb']",
        "object.spec.s.orValue('') == 'a-b'",
        "object.spec.s.substring(1) < 'a'",
    ],
)
def test_a_rule_with_these_functions_is_spared_and_no_type_makes_its_gate_raise(expression):
    gate = Gated(library.cel(validations=[{"expression": expression}], resources=["widgets.a.test"]))
    specs = [{"n": 1, "s": "a-b", "l": ["a", "b"]}, {"n": [], "s": 1, "l": [1, None]}, {"n": 2, "s": "", "l": "a"}]
    assert [gate.is_open(as_review({"spec": spec}, None, "widgets.a.test")) for spec in specs] == [False, True, True]


@pytest.mark.parametrize(("length", "is_spared"), [(242, True), (243, False)])
def test_a_gate_believes_no_owner_whose_name_a_controller_would_have_cut(tmp_path, length, is_spared):
    name = "w" * length
    exception = {"policy": "pinned-images", "reason": "a", "namespaces": ["shop"], "workloads": [f"Deployment/{name}"]}
    (path := tmp_path / "p.yaml").write_text(
        json.dumps({"policies": [{"use": "pinned-images"}], "exceptions": [exception]})
    )
    obj = pod(labels={"pod-template-hash": "5d4f5d4f5d"}, containers=[{"name": "a", "image": "nginx"}])
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-5d4f5d4f5d", "controller": True}
    obj["metadata"]["ownerReferences"] = [owner]
    assert Gated(path).is_open(as_review(obj, None, "pods", ("system:kube-controller-manager", []))) != is_spared
