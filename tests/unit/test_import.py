"""`webhookd import`. `make catalogues` compares it with Kyverno itself, at length."""

import itertools
import json
import random

import pytest
import yaml

from tests.support.api import crd, pod, simple
from tests.support.foreign import CONSTRAINT, TEMPLATE, cluster_policy, denying, matching
from tests.support.process import forked_webhookd
from tests.support.reviews import deployment
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.errors import LoadError
from webhookd.importing import logic
from webhookd.importing.importer import import_objects
from webhookd.importing.sources import Found
from webhookd.importing.writing import as_file, as_objects
from webhookd.loading.sources import load
from webhookd.testing import admit

TEAM = {"pattern": {"metadata": {"labels": {"team": "?*"}}}, "message": "add a team"}
IMAGE = "{{ element.image }}"


@pytest.fixture
def imported(tmp_path):
    def run(*objects, write=as_file):
        result = import_objects(list(map(Found, objects)))
        assert [str(why) for _, why in result.left_out] == []
        (file := tmp_path / "imported.yaml").write_text(write(result.policies, result.exceptions))
        return file

    return run


def container(name="a", image="a:1", **more):
    return {"name": name, "image": image, **more}


def of(*containers, **spec):
    return pod(containers=list(containers), **spec)


def in_spec(**pattern):
    return {"pattern": {"spec": pattern}}


def each_container(key, operator, value):
    return {
        "foreach": [{"list": "request.object.spec.[initContainers, containers][]", **denying(key, operator, value)}]
    }


def limited(memory):
    return of(container(resources={"limits": {"memory": memory}}))


def adding(*names):
    return of(container(securityContext={"capabilities": {"add": list(names)}}))


ADDED = "{{ element.securityContext.capabilities.add[] || `[]` }}"
LATEST = {"containers": [{"(image)": "*:latest", "imagePullPolicy": "Always"}]}
NEVER = container(image="a:latest", imagePullPolicy="Never")


@pytest.mark.parametrize(
    ("validate", "good", "bad"),
    [
        (TEAM, [pod(labels={"team": "a"})], [pod(), pod(labels={"team": ""})]),
        ({"pattern": {"spec": {"=(hostPID)": "false"}}}, [pod()], [pod(hostPID=True)]),
        (in_spec(hostname="r&d"), [pod(hostname="r&d")], [pod(hostname="r")]),
        (in_spec(hostname="!a"), [pod(hostname="b")], [pod(hostname="a"), pod()]),
        (
            in_spec(activeDeadlineSeconds="<5 | 7-9"),
            [pod(), pod(activeDeadlineSeconds=8)],
            [pod(activeDeadlineSeconds=5)],
        ),
        (in_spec(containers=[{"resources": {"limits": {"memory": "<=1Gi"}}}]), [limited("1024Mi")], [limited("2G")]),
        (in_spec(securityContext={"X(runAsUser)": "null"}), [pod()], [pod(securityContext={"runAsUser": 1})]),
        (in_spec(os={"X(name)": "null"}), [], [pod()]),
        (
            {"pattern": {"spec": {"^(initContainers)": [{"name": "a"}]}}},
            [pod()],
            [pod(initContainers=[container("b")])],
        ),
        (in_spec(**LATEST), [of(container(), container("b", "a:latest"))], [of(container("b"), NEVER)]),
        # With no item that meets the condition, the skip cancels the other check.
        (in_spec(**LATEST, hostname="a"), [of(container())], [of(container(image="a:latest"))]),
        (
            {"anyPattern": [{"spec": LATEST}, {"spec": {"hostname": "a"}}]},
            [of(container(), hostname="a")],
            [of(container())],
        ),
        (
            each_container(IMAGE, "Equals", "old.example.com/*"),
            [pod()],
            [pod(initContainers=[container(image="old.example.com/a/b")])],
        ),
        (
            each_container(ADDED, "AnyNotIn", ["CHOWN"]),
            [pod(), adding("CHOWN")],
            [adding("CHOWN", "KILL"), adding("*")],
        ),
        (
            each_container(ADDED, "AnyIn", ["KILL"]),
            [adding("CHOWN", "C*")],
            [adding("KILL"), adding("K?LL"), adding("*")],
        ),
        # A missing key is an error, which refuses.
        (denying("{{ request.object.spec.hostname }}", "Equals", "a"), [pod(hostname="b")], [pod(hostname="a"), pod()]),
        (denying("{{ request.object.spec.hostname || '' }}", "Equals", "a"), [pod()], [pod(hostname="a")]),
        (
            denying("{{ length(request.object.spec.containers) }}", "GreaterThan", "1"),
            [pod()],
            [of(container(), container("b"))],
        ),
        (denying("nodeName", "AnyIn", "{{ request.object.spec.keys(@) }}"), [pod()], [pod(nodeName="a")]),
        ({"cel": {"expressions": [{"expression": "!has(object.spec.hostIPC) // why"}]}}, [pod()], [pod(hostIPC=True)]),
        (
            {"podSecurity": {"level": "baseline", "exclude": [{"controlName": "Host Namespaces"}]}},
            [pod(hostPID=True)],
            [adding("SYS_ADMIN")],
        ),
    ],
)
def test_each_way_to_validate_gives_kyverno_s_verdicts_and_needs_no_replica(imported, validate, good, bad):
    file = imported(cluster_policy(validate))
    assert [admit(file, one).allowed for one in (*good, *bad)] == [True] * len(good) + [False] * len(bad)
    assert not any(admit(file, one).needs_replica for one in good[:1])


def test_the_name_message_mode_and_scope_are_kept(imported):
    rule = {
        "match": matching("Pod", namespaceSelector={"matchLabels": {"a": "b"}}),
        "exclude": matching(namespaces=["old"]),
    }
    (policy,) = yaml.safe_load(imported(cluster_policy(TEAM, action="Audit", **rule)).read_text())["policies"]
    assert policy == {
        "name": "sample",
        "use": "cel",
        "resources": ["pods"],
        "mode": "audit",
        "namespaceSelector": {"matchLabels": {"a": "b"}},
        "excludeNamespaces": ["old"],
        "allowExisting": True,
        "workloads": "enforce",
        "with": {
            "validations": [{"expression": 'object.metadata.?labels.?team.orValue("") != ""', "message": "add a team"}]
        },
    }


def test_updates_deletions_and_workloads_are_judged_as_kyverno_judges_them(imported):
    file, good = imported(cluster_policy(TEAM)), pod(labels={"team": "a"})
    assert [admit(file, pod(), old=old).allowed for old in (pod(), good)] == [True, False]
    assert (admit(file, pod(), operation="DELETE").allowed, admit(file, deployment(pod())).allowed) == (True, False)
    always = denying("a", "Equals", "a")["deny"]["conditions"]
    assert not admit(imported(cluster_policy(TEAM, preconditions=always)), pod(), old=pod()).allowed
    file = imported(cluster_policy(TEAM, match=matching("Pod", names=["web*"])))
    assert [admit(file, one).allowed for one in (pod("web-1"), pod("db"))] == [False, True]
    assert yaml.safe_load(file.read_text())["policies"][0]["workloads"] == "off"
    fixed = denying(
        "{{ request.object.metadata.labels.team || '' }}",
        "NotEquals",
        "{{ request.oldObject.metadata.labels.team || '' }}",
    )
    file = imported(cluster_policy(fixed, match=matching("Pod", operations=["UPDATE"])))
    assert [admit(file, good, old=old).allowed for old in (None, good, pod())] == [True, True, False]


def test_a_rule_s_own_action_comes_before_the_policy_s_overrides(imported):
    for own, is_allowed in (({}, True), ({"failureAction": "Enforce"}, False)):
        policy = cluster_policy(TEAM | own)
        policy["spec"]["validationFailureActionOverrides"] = [{"action": "Audit", "namespaces": ["def*"]}]
        assert admit(imported(policy), pod()).allowed == is_allowed


def test_a_mutation_gives_the_same_object(imported):
    patch = {
        "metadata": {"labels": {"+(a.b/c)": "no", "d": "1"}},
        "spec": {"containers": [{"(name)": "*", "tty": True}]},
    }
    file = imported(cluster_policy(None, mutate={"patchStrategicMerge": patch}))
    made = admit(file, pod(labels={"d": "0"})).object
    assert (made["metadata"]["labels"], made["spec"]["containers"][0]["tty"]) == ({"a.b/c": "no", "d": "1"}, True)
    assert admit(file, pod(labels={"a.b/c": "yes"})).object["metadata"]["labels"]["a.b/c"] == "yes"


@pytest.mark.parametrize("write", [as_file, as_objects])
def test_an_exception_covers_its_workload_and_no_neighbour(imported, write):
    spec = {
        "exceptions": [{"policyName": "sample", "ruleNames": ["rule", "autogen-rule"]}],
        "match": matching("Pod", "Deployment", namespaces=["default"], names=["web"]),
    }
    exception = {"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": {"name": "e"}, "spec": spec}
    file, neighbour = imported(cluster_policy(TEAM), exception, write=write), deployment(pod())
    neighbour["metadata"]["name"] = "web-api"
    assert [admit(file, one).allowed for one in (deployment(pod()), pod("web"), neighbour)] == [True, True, False]


def test_a_validating_policy_and_its_exception(imported):
    rules = [{"apiGroups": ["", "apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}]
    head = {"apiVersion": "policies.kyverno.io/v1", "metadata": {"name": "sample"}}
    spec = {
        "matchConstraints": {"resourceRules": rules},
        "matchConditions": [{"name": "a", "expression": "object.data.a != 'skip'"}],
        "validations": [{"expression": "!has(object.data.b)"}],
    }
    lifted = {"policyRefs": [{"name": "sample", "kind": "ValidatingPolicy"}]}
    lifted["matchConditions"] = [{"name": "a", "expression": "has(object.data.c)"}]
    file = imported(
        head | {"kind": "ValidatingPolicy", "spec": spec}, head | {"kind": "PolicyException", "spec": lifted}
    )
    written = [
        {"a": "1"},
        {"a": "skip", "b": "1"},
        {"a": "1", "b": "1", "c": "1"},
        {"a": "1", "b": "1"},
        {"z": "an error"},
    ]
    assert [admit(file, simple("ConfigMap", data=data)).allowed for data in written] == [True] * 3 + [False] * 2


def test_a_constraint_gets_its_parameters_and_their_defaults(imported):
    file = imported(TEMPLATE, CONSTRAINT)
    elsewhere = pod()
    elsewhere["metadata"]["namespace"] = "old-shop"
    assert [admit(file, one).allowed for one in (pod(labels={"x-owner": "a"}), elsewhere, pod())] == [True, True, False]


def test_a_custom_kind_needs_its_crd(imported):
    policy = cluster_policy(in_spec(size="<3"), match=matching("Widget"))
    ((_, why),) = import_objects([Found(policy)]).left_out
    assert "give its CRD" in why.instead
    definition = crd("example.com")
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": {"size": {"type": "integer"}}}}}
    definition["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": schema}
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}}
    file = imported(policy, definition)
    assert [admit(file, widget | {"spec": {"size": size}}).allowed for size in (2, 3)] == [True, False]


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (cluster_policy(TEAM, generate={"kind": "Secret"}), "generates objects"),
        (cluster_policy(TEAM, context=[{"name": "a", "apiCall": {}}]), "looks something up"),
        (cluster_policy(TEAM, exclude={"clusterRoles": ["admin"]}), "the writer's roles"),
        (cluster_policy(TEAM, match=matching("*")), "wildcard"),
        (cluster_policy(TEAM, match=matching("Pod", namespaces=["kube-system"])), "leaves alone"),
        (cluster_policy(denying("a", "AnyIn", "{{ request.object.spec.hostname }}")), "may read as a list"),
        (cluster_policy(TEAM, newer=True), "unknown field `newer`"),
        (cluster_policy(in_spec(hostname="{{ request.name }}")), "variable inside a pattern"),
        (cluster_policy(denying("{{ time_now_utc() }}", "Equals", "a")), "time_now_utc"),
        (cluster_policy({"cel": {"expressions": [{"expression": "resource.List('a')"}]}}), "cannot load"),
        (cluster_policy(TEAM) | {"spec": {"rules": "a"}}, "spec.rules is not understood"),
        (CONSTRAINT, "ConstraintTemplate was not given"),
    ],
)
def test_what_cannot_be_said_exactly_is_left_out_whole(policy, words):
    if isinstance(rules := policy["spec"].get("rules"), list):
        policy = policy | {"spec": {"rules": [cluster_policy(TEAM)["spec"]["rules"][0] | {"name": "fine"}, *rules]}}
    result = import_objects([Found(policy)])
    assert (result.policies, words in str(result.left_out[0][1])) == ([], True)


@pytest.mark.parametrize(
    "text", ['a") != ("', "a\\", "no", "1e3x", "a\n- use: cel", "a\u2028\x85b", "é, #: '😀", "a.b[c"]
)
def test_foreign_text_stays_text(imported, text):
    validate = {"pattern": {"metadata": {"annotations": {"a": text, "=(b)": f"{text}?"}}}, "message": text}
    file = imported(cluster_policy(validate))

    def annotated(value):
        return pod() | {"metadata": {"name": "a", "annotations": {"a": value, "b": f"{text}x"}}}

    assert admit(file, annotated(text)).allowed
    assert [one.message for one in admit(file, annotated("other")).violations] == [" ".join(text.split())]


def test_simplifying_a_condition_never_changes_its_value():
    chance, names = random.Random(1), "abcd"

    def made(depth):
        """Return it simplified, and as it was asked for."""
        if not depth:
            name = chance.choice(names)
            return chance.choice(
                [(logic.holds(name), name), (logic.negated(logic.holds(name)), f"!{name}")] * 4 + [(True, "true")]
            )
        (a, x), (b, y), (c, z) = (made(depth - 1) for _ in range(3))
        forms = [(logic.all_of(a, b, c), f"({x} && {y} && {z})"), (logic.any_of(a, b), f"({x} || {y})")]
        return chance.choice([*forms, (logic.either(a, b, c), f"({x} ? {y} : {z})"), (logic.negated(a), f"!({x})")])

    for simplified, asked in (made(3) for _ in range(150)):
        same = Program(f"({logic.written(simplified)}) == {asked}", dict.fromkeys(names))
        for values in itertools.product([False, True], repeat=len(names)):
            assert same.evaluate(dict(zip(names, values, strict=True)), Meter()), asked


def test_the_exit_code_says_whether_all_came_over(tmp_path):
    (good := tmp_path / "good.yaml").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [cluster_policy(TEAM)]})
    )
    (tmp_path / "other.yaml").write_text(json.dumps(cluster_policy(None, generate={"kind": "Secret"})))
    alone, both, missing = (forked_webhookd("import", one) for one in (good, tmp_path, tmp_path / "absent"))
    assert (alone.returncode, both.returncode, missing.returncode, alone.stdout) == (0, 1, 2, both.stdout)
    assert "other.yaml:1: ClusterPolicy sample: it generates objects\n  nearest: a leader task" in both.stderr
    assert "kube-system" in alone.stderr
    for offline in (False, True):
        with pytest.raises(LoadError, match="translate it with `webhookd import"):
            load([good], offline=offline)
