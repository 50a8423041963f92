"""Invariant 11: a gate spares only the calls whose answer would have been a plain allow."""

import asyncio
import copy
import json
import random
import re

import pytest

from tests.support import gate_rules
from tests.support.api import pod
from tests.support.gate_cases import Gated, any_write, as_review, good_pod, policies_by_built_in, without_empties
from tests.support.removed_checks import SEEDS_FILE, first_catches, judged_writes
from tests.support.reviews import deployment, engine_of
from tests.support.scale import scaled
from tests.support.tools import ROOT
from tests.unit.test_check import check, source
from webhookd import library, validate
from webhookd.cel.errors import CelError
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.engine.cel_inputs import REVIEW_INPUTS, Inputs
from webhookd.errors import LoadError
from webhookd.installation.names import Installation
from webhookd.loading.file_format import BUILT_IN_POLICIES
from webhookd.loading.sources import load
from webhookd.registration import deriving
from webhookd.registration.fitting import with_gates
from webhookd.registration.planning import plan_gates
from webhookd.registration.registering import Placement, register
from webhookd.registration.safe_terms import Clause
from webhookd.registration.size import size_problem
from webhookd.registration.webhooks import policy_webhooks
from webhookd.testing import admit

POLICIES = policies_by_built_in()
TELLING_SEEDS = json.loads(SEEDS_FILE.read_text())


def evaluate(expression, sent):
    return Program(expression, REVIEW_INPUTS).evaluate(Inputs(sent, meter := Meter(), {}, {}), meter)


def test_every_built_in_that_needs_no_outside_data_has_a_case():
    assert {*BUILT_IN_POLICIES} - {*POLICIES} == {"unique-ingress-hosts"}


def writes_for(use, number, policy):
    """The writes that are known to tell a removed check, and a run of others."""
    others = range(-(-scaled(200, 50_000) // len(POLICIES[use])))
    return judged_writes(policy, [*TELLING_SEEDS[use][number], *others])


@pytest.mark.parametrize("use", POLICIES)
def test_whenever_a_built_in_acts_its_gate_is_true(use, figure):
    counts = {"acted": 0, "quiet": 0, "spared": 0}
    for number, policy in enumerate(POLICIES[use]):
        gate = Gated(policy)
        for _, sent, acted in writes_for(use, number, policy):
            is_open = gate.is_open(sent)
            assert is_open or not acted, (policy.body.built_in, sent.attributes.operation, sent.object, sent.old_object)
            counts["acted" if acted else "quiet"] += 1
            counts["spared"] += not is_open
    assert counts["acted"] > 2
    assert counts["spared"] > counts["quiet"] * 0.6
    figure(f"{use}: {counts}")


@pytest.mark.parametrize("use", POLICIES)
def test_those_writes_catch_a_gate_with_any_one_check_removed(use, figure):
    writes = [writes_for(use, number, policy) for number, policy in enumerate(POLICIES[use])]
    catches = first_catches(POLICIES[use], writes)
    assert [name for name, found in catches.items() if not found] == [], "run `python -m tests.support.removed_checks`"
    figure(f"{use}: each of {len(catches)} removed checks was caught")


def test_good_writes_need_no_replica_even_on_an_old_violator(figure):
    seeded, count, opened = random.Random(4), 0, 0
    policies = [
        policy
        for use, found in POLICIES.items()
        for policy in found
        if policy.sees_new_pods and use != "inject-container"
    ]
    for gate in map(Gated, policies):
        for _ in range(scaled(5, 100)):
            good = without_empties(good_pod(seeded))
            good["metadata"]["namespace"] = "shop"
            if (result := admit(gate.policy, good)).allowed and not (result.patch or result.warnings):
                count, opened = count + 1, opened + gate.is_open(as_review(result.object))
        violator = pod(labels={"other": "a"}, hostPID=True, image="nginx:latest", dnsPolicy="Default")
        violator["metadata"]["labels"] |= {"team": "a"} if gate.policy.name == "cel" else {}
        for field, value in (
            ("labels", violator["metadata"]["labels"] | {"b": "c"}),
            ("finalizers", ["a/b"]),
            ("annotations", {"x": "y"}),
        ):
            is_forgiving = gate.policy.options.allow_existing or (
                gate.policy.mutates and "operations" not in gate.policy.body.built_in.arguments
            )
            if (
                is_forgiving
                and "UPDATE" in gate.policy.match.rules[0][1]
                and not (gate.policy.name == "cel" and field == "labels")
            ):
                assert not gate.is_open(
                    as_review(violator | {"metadata": violator["metadata"] | {field: value}}, violator)
                ), gate.policy
    assert (count > 100, opened) == (True, 0)
    figure(f"gates were false for {count - opened} of {count} good Pods")


def test_a_gate_derived_from_a_rule_never_raises_and_never_hides_anything(figure):
    seeded, spared, ungated = random.Random(5), 0, 0
    for _ in range(count := scaled(150, 4000)):
        validations = [{"expression": gate_rules.rule(seeded), "field": seeded.choice(["", "spec.a", "metadata.name"])}]
        policy = library.cel(
            validations=validations,
            variables=gate_rules.VARIABLES,
            resources=["widgets.a.test"],
            allow_existing=seeded.random() < 0.5,
        )
        if not plan_gates(load([policy]).entries).expressions:
            ungated += 1
            continue
        gate, engine = Gated(policy), engine_of(policy)
        for _ in range(20):
            obj = {"metadata": {"name": "a"}, "spec": gate_rules.value(seeded)}
            old = seeded.choice([None, copy.deepcopy(obj), obj | {"spec": gate_rules.value(seeded)}])
            if not gate.is_open(sent := as_review(obj, old, "widgets.a.test")):
                spared += 1
                assert asyncio.run(engine.answer(engine.router.entry_route(gate.entry), sent)).is_plain_allow, (
                    validations,
                    obj,
                    old,
                )
    assert (spared > count, ungated < count / 20) == (True, True)
    figure(f"of {count} rules {ungated} had no gate; {spared} of their writes were spared, each rightly")


def test_the_preview_is_spared_only_where_it_would_say_nothing():
    seeded, spared = random.Random(6), 0
    candidates = [
        policy
        for found in POLICIES.values()
        for policy in found
        if policy.match.resources[0].is_pods and policy.options.workloads != "off"
    ]
    for _ in range(scaled(25, 600)):
        chosen = {policy.name: policy for policy in [POLICIES["pinned-images"][0], *seeded.sample(candidates, 2)]}
        engine = engine_of(*chosen.values())
        entry = next(entry for entry in engine.policy_set.entries if entry.bindings[0].on_workloads)
        program = Program(plan_gates(engine.policy_set.entries).expressions[entry.shared.hash], REVIEW_INPUTS)
        for _ in range(20):
            kind = seeded.choice(["Deployment", "CronJob", "StatefulSet", "DaemonSet"])
            written = any_write(seeded, POLICIES["pinned-images"][0])
            sent = as_review(deployment(written[0] or written[1], kind=kind), None, f"{kind.lower()}s")
            if not program.evaluate(Inputs(sent, meter := Meter(), {}, {}), meter):
                spared += 1
                assert asyncio.run(engine.answer(engine.router.entry_route(entry), sent)).is_plain_allow, (
                    chosen,
                    sent.object,
                )
    assert spared > 30


def test_an_ungated_policy_counts_as_true_only_on_its_own_resources():
    ungated = validate("secrets", name="python")(print)
    gated = validate("services", name="own", gate="has(object.spec.x) // why")(print)
    policy_set = load([ungated, gated, library.pinned_images(workloads="off")])
    (expression,) = (plan := plan_gates(policy_set.entries)).expressions.values()
    held = {"metadata": {"finalizers": ["a"]}}
    writes = [
        (pod(), None, "pods"),
        (pod(), None, "secrets"),
        ({"metadata": {}}, held, "secrets"),
        (pod(x=1), None, "services"),
    ]
    assert [evaluate(expression, as_review(*write)) for write in writes] == [False, True, False, True]
    assert plan.needs().resources == {"secrets": ["python"], "services": [], "pods": []}
    with pytest.raises(CelError):
        evaluate(expression, as_review({"metadata": {}}, None, "services"))


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (library.default_labels(labels={"a": "b"}), "turn on gates.mutators"),
        (library.pinned_images(gate=False), "gate: false"),
        (library.required_labels(patterns={"a": "(?!b)."}), "RE2"),
        (library.cel(validations=[{"expression": "namespaceObject == null"}], resources=["pods"]), "use a selector"),
        (library.cel(validations=[{"expression": "isURL(object.a)"}], resources=["pods"]), "it uses isURL"),
    ],
)
def test_an_ungated_policy_is_named_with_the_reason(policy, words):
    needs = plan_gates(load([policy]).entries).needs()
    assert (needs.resources["pods"], words in needs.reasons[policy.name]) == ([policy.name], True)


UNPROVABLE = {
    "[object.?a].size() == 1": "an optional value or a quantity in a list",
    "[?object.?a].size() == 1": "optional",
    "{object.kind: 1}.size() == 1": "computed keys",
    "(has(object.a) ? object.?a : dyn(1)) == 1": "optional|dyn",
    "(has(object.a) ? object.?a : object.b).hasValue()": "only one side",
    "object.a.map(x, x.?b).size() == 1": "maps to optional values",
    "object.?a.or(object.b).hasValue()": "the wrong kind of value",
    "quantity(object.a) == quantity('1')": "use compareTo",
    "object.a / object.b == 1": "divide by a constant|might be zero",
    "size(request) > 3": "request as a whole",
    "request['uid'] == ''": "request as a whole",
    "object.a == 1u": "an unsigned number",
    " && ".join(f"object.a{n}.all(b, b.c.all(d, d.e.all(f, f.g.all(h, h == 1))))" for n in range(90)): "too long",
}


@pytest.mark.parametrize("expression", UNPROVABLE, ids=lambda text: text[:40])
def test_a_rule_that_cannot_be_proved_safe_gets_no_gate(expression):
    plan = plan_gates(
        load([library.cel(validations=[{"expression": expression}], resources=["widgets.a.test"])]).entries
    )
    assert not plan.expressions
    assert re.search(UNPROVABLE[expression], plan.needs().reasons["cel"])


def test_a_derived_gate_that_is_wrong_is_reported_as_our_bug(monkeypatch):
    monkeypatch.setattr(deriving, "_spared", lambda *_: (Clause("true", 0),))
    with pytest.raises(LoadError, match="its derived gate would have skipped; set `gate: false`"):
        admit(library.pinned_images(), pod(image="nginx"))


def test_check_and_admit_report_a_gate_that_would_have_hidden_something(tmp_path):
    rules = source(tmp_path, "no = validate('pods', name='no', gate='object.spec.hostPID')(lambda request: 'no')")
    assert not admit(rules, pod(hostPID=True)).allowed
    with pytest.raises(LoadError, match="its gate raises"):
        admit(rules, pod())
    rules.write_text(rules.read_text().replace("object.spec.hostPID", "has(object.spec.hostPID)"))
    done = check("-", policies=rules, given=pod())
    assert (done.exit_code, "its gate would have skipped" in done.stderr) == (2, True)
    with pytest.raises(LoadError, match="cannot be used"):
        load([validate("pods", name="a", gate="object.")(print)])


def test_gates_go_first_when_a_configuration_would_be_too_large():
    keys = [f"key-{number}" for number in range(60)]
    policy_set = load([library.required_labels(name=f"p{n}", keys=keys, namespaces=[f"n{n}"]) for n in range(70)])
    webhooks, plan = policy_webhooks(policy_set.entries, Installation(), []), plan_gates(policy_set.entries)
    assert size_problem(with_gates(webhooks, plan)["validate"])
    kept = register(policy_set.entries, Placement(Installation())).gates
    assert not size_problem(with_gates(webhooks, kept)["validate"])
    assert 5 < len(kept.expressions) < len(plan.expressions)
    assert "for a CA rotation" in str(kept.ungated)


def test_no_loop_variable_hides_another_in_a_gate():
    loops = " && ".join(f"c1.?env.orValue([]).all(e, e.name != 'X{number}')" for number in range(9))
    inner = "object.spec.containers.all(c, c.name == c1.name || c.image != c1.image)"
    rule = {"expression": f"object.spec.containers.all(c1, {loops} && {inner})"}
    twins = pod(containers=[{"name": name, "image": "a:1"} for name in "ab"])
    assert Gated(library.cel(validations=[rule], resources=["pods"])).is_open(as_review(twins))


@pytest.mark.parametrize("values", [(1, 2), ("1", "2")])
def test_a_sum_or_a_conversion_is_spared_whatever_its_operands_are(values):
    rule = {"expression": "object.spec.a + object.spec.b != null && int(object.spec.a) < 5"}
    gate = Gated(library.cel(validations=[rule], resources=["widgets.a.test"]))
    assert not gate.is_open(as_review({"spec": dict(zip("ab", values, strict=True))}, None, "widgets.a.test"))


def test_an_ungated_wildcard_counts_for_what_it_covers():
    policies = [validate("*", name="all")(print), library.pinned_images(), library.no_cluster_admin()]
    needs = plan_gates(load(policies).entries).needs().resources
    assert (needs["pods"], needs["clusterrolebindings.rbac.authorization.k8s.io"]) == (["all"], [])


def test_only_a_crd_among_the_built_in_kinds_has_a_double():
    declared = json.loads((ROOT / "webhookd/kube/fields.json").read_text())["types"]
    assert {name.partition(".")[0] for name, fields in declared.items() if "number" in fields.values()} <= {
        "apiextensions"
    }
