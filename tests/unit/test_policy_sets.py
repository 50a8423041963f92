"""Sets as sources, what a tenant may not write, and the room that tenants share."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.api import pod
from tests.support.policy_sets import needs_label, policy_set, rule
from tests.support.registry import ANY_KEY
from tests.unit.test_check import check
from webhookd.cluster.bodies import decode_body
from webhookd.documents.parser import parse_documents
from webhookd.engine.snapshot import Current
from webhookd.errors import LoadError
from webhookd.installation.names import Installation
from webhookd.installation.policy_sets import SetRules, StoredSet, StoredSets, stored_in
from webhookd.loading.set_files import with_stored_sets
from webhookd.loading.sources import load
from webhookd.registration.registering import Placement
from webhookd.sets.conditions import Standing, Written, status_of
from webhookd.sets.proposals import Proposal
from webhookd.testing import admit

PLATFORM = policy_set("platform", needs_label("team", name="team"), needs_label("tier", tenantExceptions=True))
LIFT = {"policy": "platform/required-labels", "reason": "r", "expires": "2099-01-01"}


def saved(folder, *sets):
    (file := Path(folder) / "sets.yaml").write_text(yaml.safe_dump_all(sets))
    return file


def of_shop(*policies, exceptions=()):
    return policy_set("own", *policies, exceptions=exceptions, namespace="shop")


def test_check_and_admit_take_sets_as_they_are_applied(tmp_path):
    file = saved(tmp_path, PLATFORM, of_shop(needs_label("app"), exceptions=[LIFT]))
    for namespace, name in (("shop", "shop/own/required-labels"), ("pay", "platform/required-labels")):
        written = pod(labels={"team": "a"})
        written["metadata"]["namespace"] = namespace
        (denial,) = (line for line in check("-", policies=file, given=written).stdout.splitlines() if "denied:" in line)
        assert f": {name}: " in denial
        assert len(admit(file, written).violations) == 1


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"use": "default-labels", "with": {"labels": {"a": "b"}}}, "only validators"),
        ({"use": "unique-ingress-hosts"}, "only validators"),
        ({"use": "protect-deletion"}, "only validators"),
        ({"use": "verify-images", "with": {"images": ["a.example.com/b"], "keys": [ANY_KEY]}}, "only validators"),
        ({"use": "some-python"}, "unknown use"),
        (rule("true", resources=["secrets"]), "cannot judge secrets"),
        (rule("true", resources=["namespaces"]), "cannot judge namespaces"),
        (rule("true", resources=["*"]), "cannot judge"),
        (rule("true", resources=["pods/status"]), "cannot judge"),
        (rule("true", operations=["DELETE"]), "only CREATE and UPDATE"),
        (rule("true", namespaces=["pay"]), "covers its own namespace"),
        (rule("true", namespaceSelector={"a": "b"}), "covers its own namespace"),
        (rule("true", gate="false"), "cannot give it"),
        (rule("true", matchConditions=[{"name": "a", "expression": "true"}]), "cannot give it"),
        (rule(r"object.kind.matches(r'[\pL\pN]{1,330}')"), "too costly"),
        (
            {"use": "required-annotations", "with": {"patterns": {"a": "|".join(["a[ab]{999}"] * 9 + [".{999}"])}}},
            "too costly",
        ),
        (rule(" && ".join(f"object.kind.matches('a{number}')" for number in range(21))), "may have 20 patterns"),
        (rule("true", name="../platform/team"), "name"),
    ],
)
def test_a_tenant_s_policy_past_the_limits_is_refused_with_its_line(tmp_path, policy, words):
    with pytest.raises(LoadError, match=rf"sets\.yaml:\d+: .*{words}"):
        load([saved(tmp_path, of_shop(policy))], offline=True)


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"policy": "platform/team"}, "takes no exception from a PolicySet"),
        ({"policy": "pay/own/required-labels"}, "unknown policy"),
        ({"expires": None}, "must end"),
        ({"namespaces": ["sho*"]}, "covers shop alone"),
        ({"namespaceSelector": {}}, "covers shop alone"),
    ],
)
def test_a_tenant_s_exception_past_the_limits_is_refused(tmp_path, changed, words):
    other = policy_set("own", needs_label("app"), namespace="pay")
    with pytest.raises(LoadError, match=words):
        load([saved(tmp_path, PLATFORM, other, of_shop(exceptions=[LIFT | changed]))], offline=True)


def test_a_tenant_cannot_take_over_the_exception_of_a_set_that_is_named_like_its_namespace(tmp_path):
    lifting = policy_set("shop", exceptions=[LIFT | {"namespaces": ["pay"]}])
    rival = policy_set("platform", needs_label("a"), namespace="shop")
    loaded = load([saved(tmp_path, PLATFORM, lifting, rival)], offline=True)
    assert [one.policy for one in loaded.exemptions] == ["platform/required-labels"]


def test_text_in_json_keeps_what_yaml_takes_for_a_line_break():
    given = {"message": "a\x85b\u2028  c\u2029"}
    assert next(parse_documents(json.dumps(given, ensure_ascii=False), "f")).data == given


def gated_with(*sets):
    """Return the names of the policies that have a gate. Each set is newer than the one before it."""
    given = [
        StoredSet(one["metadata"]["name"], one["metadata"].get("namespace", ""), one["spec"], revision=number)
        for number, one in enumerate(sets, 1)
    ]
    loaded = with_stored_sets(load([]), StoredSets(sets={one.key: one for one in given}), SetRules())
    assert not loaded.mistakes
    plan = Current(loaded, Placement(Installation(), sets=SetRules())).snapshot.registration.gates
    failing = [entry for entry in plan.entries if entry.shared.failure_policy == "Fail"]
    return {binding.policy.name for entry in failing if entry.key in plan.expressions for binding in entry.bindings}


def test_tenants_that_fill_the_room_for_gates_take_it_from_nobody_else():
    baseline = {"use": "pod-security", "with": {"level": "baseline"}, "workloads": "off"}
    large = [baseline | {"name": f"p{number}", "timeoutSeconds": number} for number in range(1, 11)]
    greedy = [policy_set("own", *large, namespace=f"greedy-{number}") for number in range(8)]
    gated = gated_with(*greedy, PLATFORM, of_shop(needs_label("app")))
    assert {"platform/team", "platform/required-labels", "shop/own/required-labels"} <= gated
    assert len(gated) < 3 + 80


def test_an_object_too_deep_for_python_does_not_hide_those_listed_with_it():
    deep = "[" * 5000 + '"]}"' + "]" * 5000
    body = json.dumps({"items": [{"a": "DEEP", "b": '[{"'}, {"a": 1}]}).replace('"DEEP"', deep)
    first, second = decode_body(body.encode())["items"]
    assert (first["b"], second) == ('[{"', {"a": 1})


def test_a_later_format_is_known_as_such_whatever_its_shape():
    assert stored_in({"data": {"sets.json": '{"format": 2, "sets": []}'}}).format == 2
    assert stored_in({"data": {"sets.json": '{"format": 1, "sets": []}'}}) is None


WHOLE = Written(5, ("a", "b"), {}, {})


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        (WHOLE._replace(proofs=()), "Paused"),
        (WHOLE._replace(paused={"platform": "platform/team"}), "Paused"),
        (WHOLE._replace(refused={"platform": "no"}), "EntryRefused"),
    ],
)
def test_a_set_without_entries_is_not_in_force_until_new_ones_are_proved(before, reason):
    record = StoredSet("platform", "", {}, "uid", 1, revision=5)
    standing = Standing(Proposal(record, "", {}, {}), record, None, [])
    steps = [(before, WHOLE), (before, before), (None, before), (WHOLE, before), (WHOLE, WHOLE), (None, WHOLE)]
    said = [status_of(standing, written, proved, 0)["conditions"][1]["reason"] for written, proved in steps]
    assert said == [reason] * 4 + ["InForce"] * 2
