"""Our CEL against the API server's: expression by expression, and policy by policy."""

import json
import random
import re

import pytest

from tests.support import cel_generator
from tests.support.api import crd, path_of, pod, simple
from tests.support.cel_oracle import collection_of, compare, native
from tests.support.process import webhookd
from tests.support.reviews import review
from tests.support.scale import scaled
from tests.support.tools import ROOT
from tests.support.waiting import eventually
from webhookd import library
from webhookd.cel.libraries.authorizer import AUTHORIZER_METHODS
from webhookd.cel.macros import MACROS
from webhookd.cel.overloads import FUNCTIONS, METHODS
from webhookd.testing import admit

LINES = (ROOT / "tests/support/cel-expressions.txt").read_text().split("\n")
WRITTEN = [text for line in LINES if line and line[0] != "#" for text in line.split(" ;; ")]


def test_written_expressions_cover_every_function_and_agree(plane, figure):
    called = set(re.findall(r"([\w.]*?(\w+))\(", " ".join(WRITTEN)))
    names = {*FUNCTIONS, *METHODS, *(name for name, _ in MACROS)} - AUTHORIZER_METHODS
    assert {name for name in names if name[0].isalpha()} - {name for pair in called for name in pair} == {"in"}
    found = compare(plane.api, plane.new_namespace(), WRITTEN)
    assert not found.disagreements, "\n".join(found.disagreements)
    assert found.values + found.errors >= 400
    figure(f"written CEL: {found.values} values and {found.errors} errors agree; it rejects {len(found.rejected)}")


def test_generated_expressions_agree(plane, figure):
    chance, expressions = random.Random(14), set()
    while len(expressions) < scaled(1150, 20_000):
        expressions.add(cel_generator.expression(chance))
    found = compare(plane.api, plane.new_namespace(), sorted(expressions))
    assert not found.disagreements, "\n".join(sorted(found.disagreements, key=len)[:40])
    assert found.values + found.errors >= scaled(1000, 5000)
    figure(f"generated CEL: {found.values} values and {found.errors} errors agree; it rejects {len(found.rejected)}")


TESTS = [
    "object.metadata.?labels.team.hasValue()",
    "object.metadata.labels.team == 'shop'",
    "object.kind != 'Service' || object.spec.type == 'ClusterIP'",
    "!has(object.spec) || !has(object.spec.hostNetwork)",
    "object.?spec.containers.orValue([]).all(c, c.?resources.limits.cpu.orValue('500m') == '500m')",
    "object.?spec.template.spec.containers.orValue([]).all(c, c.imagePullPolicy == 'Always')",
    "request.operation == 'CREATE' && request.kind.kind != 'Pod' && has(request.dryRun)",
    "request.resource.resource.startsWith('c') || request.name == 'a'",
    "request.namespace != ''",
    "oldObject == null && has(object.metadata.uid) && has(object.metadata.creationTimestamp)",
    "oldObject.data.was == object.data.was",
    "request.options.kind == 'DeleteOptions' || request.requestKind.kind == 'Pod'",
    "variables.team != 'shop'",
]
MESSAGES = ["'team ' + variables.team", "''", "'a\\nb'", "' ' + request.name + ' '", "string(object.nope)"]


def some(chance, options, most):
    return chance.sample(options, chance.randint(0, most))


def match_resources(chance, least):
    def rule():
        return {
            "apiGroups": chance.choice([*[["*"]] * 6, [""], ["apps"]]),
            "apiVersions": [chance.choice(["*", "v1"])],
            "operations": [chance.choice([*["*"] * 6, "CREATE", "CREATE", "UPDATE", "DELETE"])],
            "resources": chance.choice([*[["*"]] * 5, ["*/*"], ["pods", "services"], ["pods/*"], ["deployments"]]),
            **dict(
                some(
                    chance,
                    [("scope", "Cluster"), ("scope", "Namespaced"), ("resourceNames", ["a"])],
                    chance.random() < 0.5,
                )
            ),
        }

    narrowings = [
        ("excludeResourceRules", [rule()]),
        ("objectSelector", {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["ads"]}]}),
        ("namespaceSelector", {"matchLabels": {"tier": "prod"}}),
        ("matchPolicy", "Exact"),
    ]
    return {
        "resourceRules": [rule() for _ in range(chance.randint(least, 2))],
        **dict(some(chance, narrowings, chance.random() < 0.7)),
    }


def generated_policy(chance, name, home):
    takes_params = chance.random() < 0.4
    tests = [*TESTS, "namespaceObject.metadata.labels.tier == 'prod'", *["params.data.ok == 'yes'"] * 4 * takes_params]
    wordings = [("message", "no"), ("messageExpression", chance.choice(MESSAGES))]
    conditions = some(chance, TESTS[:-1], 1)
    spec = {
        "failurePolicy": chance.choice(["Fail", "Fail", "Ignore"]),
        "matchConstraints": match_resources(chance, 1),
        "matchConditions": [{"name": "a", "expression": text} for text in conditions],
        "variables": [{"name": "team", "expression": "object.metadata.labels.team"}],
        "validations": [{"expression": text, **dict(some(chance, wordings, 2))} for text in chance.sample(tests, 2)],
        "auditAnnotations": [
            {"key": "a", "valueExpression": text} for text in some(chance, MESSAGES[:1], chance.random() < 0.2)
        ],
        **({"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}} if takes_params else {}),
    }
    binding = {
        "policyName": name,
        "validationActions": chance.choice([["Deny"], ["Deny"], ["Warn", "Audit"], ["Audit"]]),
    }
    binding["matchResources"] = match_resources(chance, 0)
    # This keeps the policy away from every other write to this API server.
    own = {"key": "case", "operator": "In", "values": [name]}
    binding["matchResources"].setdefault("objectSelector", {"matchExpressions": []})["matchExpressions"].append(own)
    if takes_params:
        which = chance.choice(
            [{"name": "yes"}, {"name": "no"}, {"name": "none"}, {"selector": {"matchLabels": {"p": "p"}}}]
        )
        action = {"parameterNotFoundAction": chance.choice(["Allow", "Deny"])}
        binding["paramRef"] = {**which, **action, **dict(some(chance, [("namespace", home)], 1))}
    return [native("Policy", name, spec), native("PolicyBinding", name, binding)]


def generated_object(chance, case):
    name, labels = chance.choice("ab"), {"case": case, **dict(some(chance, [("team", "shop"), ("team", "ads")], 1))}
    container = {
        "name": "c",
        "image": chance.choice(["web", "web:1"]),
        "resources": {"limits": {"cpu": chance.choice([0.5, 1])}},
    }
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}}
    obj = chance.choice(
        [
            pod(name, labels, containers=[container], hostNetwork=chance.random() < 0.3),
            simple("ConfigMap", name, labels),
            simple("Namespace", name, labels),
            simple(
                "Service", name, labels, spec={"ports": [{"port": 80}], **dict(some(chance, [("type", "NodePort")], 1))}
            ),
            simple("Deployment", name, labels, spec={"selector": {"matchLabels": {"a": "b"}}, "template": template}),
        ]
    )
    return obj


def test_generated_policies_give_the_api_servers_verdict_and_message(plane, tmp_path, figure):
    api, chance, counts = plane.api, random.Random(3), {"allowed": 0, "warned": 0, "denied": 0}
    labels = {plane.new_namespace({"tier": tier}): {"tier": tier} for tier in ("prod", "test")}
    home = next(iter(labels))
    parameters = [api.create(simple("ConfigMap", ok, {"p": "p"}, data={"ok": ok}), home) for ok in ("yes", "no")]
    cases = {(name := f"case-{index}"): generated_policy(chance, name, home) for index in range(scaled(120, 600))}
    last = generated_policy(chance, "last", home)
    last[0]["spec"] = {
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": {
            "resourceRules": [{key: ["*"] for key in ("apiGroups", "apiVersions", "operations", "resources")}]
        },
        "validations": [{"expression": "false"}],
    }
    last[1]["spec"] = {
        "policyName": "last",
        "validationActions": ["Warn"],
        "paramRef": {"name": "yes", "parameterNotFoundAction": "Allow"},
        "matchResources": {"objectSelector": {"matchLabels": {"case": "last"}}},
    }
    stored = {name: api.create(simple("ConfigMap", name, {"case": name}, data={"was": "a"}), home) for name in cases}
    made = [api.must("POST", collection_of(obj), obj) for objects in (*cases.values(), last) for obj in objects]
    try:
        eventually(lambda: api.dry_run(pod(labels={"case": "last"}), home).warnings, 120)
        for name, objects in cases.items():
            (source := tmp_path / f"{name}.yaml").write_text("\n---\n".join(map(json.dumps, [*objects, *parameters])))
            for operation in [*["CREATE"] * 6, "UPDATE", "DELETE"]:
                old, namespace = stored[name], home
                path = path_of("ConfigMap", name, home) + "?dryRun=All"
                if operation == "CREATE":
                    obj, namespace = generated_object(chance, name), chance.choice(list(labels))
                    if obj["kind"] != "Namespace":
                        obj["metadata"]["namespace"] = namespace
                    reply = api.dry_run(obj, obj["metadata"].get("namespace", ""))
                elif operation == "UPDATE":
                    reply = api.call("PUT", path, obj := {**old, "data": {"was": chance.choice("ab")}})
                else:
                    obj, reply = old, api.call("DELETE", path)
                before = old if operation == "UPDATE" else None
                ours = admit(source, obj, old=before, operation=operation, namespace_labels=labels[namespace])
                context = f"{objects}\n{obj}\n{ours}\n{reply.message}"
                assert ours.allowed == reply.ok, context
                if reply.ok:
                    assert sorted(ours.warnings) == sorted(json.loads(text[6:]) for text in reply.warnings), context
                else:
                    # It shows the first violation, under a parameter object of its own choosing.
                    shown = ours.violations[: None if "selector" in objects[1]["spec"].get("paramRef", {}) else 1]
                    assert reply.message.partition(" denied request: ")[2] in [found.message for found in shown], (
                        context
                    )
                counts["denied" if not reply.ok else "warned" if reply.warnings else "allowed"] += 1
    finally:
        for obj in made:
            api.call("DELETE", f"{collection_of(obj)}/{obj['metadata']['name']}")
    assert min(counts.values()) >= 30
    figure(f"{len(cases)} generated ValidatingAdmissionPolicies agree with the API server: {counts}")


SCOPES = {
    "namespaceSelector": {"tier": "prod"},
    "objectSelector": {"tier": "prod"},
    "matchConditions": [{"name": "prod", "expression": "object.metadata.?labels.tier.orValue('') == 'prod'"}],
}


def test_an_upgrade_that_narrows_a_policy_fails_no_write_outside_its_new_scope(site, figure):
    def source(scoped):
        policies = [
            {"use": "required-labels", "name": key.lower(), "with": {"keys": ["team"]}}
            | ({key: scope} if scoped else {"mode": "warn"})
            for key, scope in SCOPES.items()
        ]
        return site.source(json.dumps({"policies": policies}), ".yaml")

    old, after = site.start(source(False), count=2), source(True)
    old.sort(key=lambda replica: replica.status["leader"])
    with site.writing(good=[pod()], forbidden=[]) as writer:
        new = site.replace(old[0], after)
        writer.more(scaled(40, 400))
        path = site.entries()[0]["clientConfig"]["url"].removeprefix(site.url)
        fresh = site.plane.new_namespace({"tier": "prod"})
        for obj, namespace, refusing in [(pod(), fresh, 1), (pod(labels={"tier": "prod"}), site.workloads, 2)]:
            obj["metadata"]["namespace"] = namespace
            assert new.post(path, review(obj, namespace=namespace))[1].count("team") >= refusing
        site.replace(old[1], after)
        site.until_enforcing(new.status["fingerprint"])
    figure(f"a rescoped upgrade: {writer.writes} writes, none failed")


@pytest.mark.parametrize("granted", [True, False], ids=["granted", "an older role"])
def test_a_rule_reads_a_namespace_that_was_made_a_moment_ago(site, granted):
    if not granted:
        rules = site.api.get("ClusterRole", site.name)["rules"]
        site.api.patch(
            "ClusterRole", site.name, "", {"rules": [rule for rule in rules if "namespaces" not in rule["resources"]]}
        )
    rule = {"expression": "namespaceObject.metadata.labels.?open.hasValue()", "message": "closed"}
    policy = {
        "use": "cel",
        "resources": ["configmaps"],
        "objectSelector": {"ask": "yes"},
        "with": {"validations": [rule]},
    }
    (replica,) = site.start(site.source(json.dumps({"policies": [policy]}), ".yaml"), count=1)
    asked = simple("ConfigMap", labels={"ask": "yes"})
    eventually(lambda: not site.write(asked).ok)
    if granted:
        assert site.write(asked).message.endswith("cel: closed")
        for _ in range(10):
            name = site.api.create({**simple("Namespace"), "metadata": {"generateName": "n-", "labels": {"open": ""}}})
            assert site.api.dry_run(asked, name["metadata"]["name"]).ok
    else:
        assert site.write(asked).message.endswith(f"the Namespace {site.workloads} is not known")
        assert "grant get, list and watch on namespaces" in "".join(replica.status["problems"])


def test_check_cluster_says_what_a_native_policy_would_refuse_today(plane, tmp_path):
    namespace = plane.new_namespace({"tier": "prod"})
    for name in ("good", "bad"):
        plane.api.create(simple("ConfigMap", name), namespace)
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["configmaps"]}
    validation = {"expression": "object.metadata.name != 'bad' || namespaceObject.metadata.labels.tier != 'prod'"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
    (source := tmp_path / "policy.yaml").write_text(json.dumps(native("Policy", "p", spec)))
    done = webhookd(
        "check", "-p", source, "--cluster", "-n", namespace, "-o", "json", f"--kubeconfig={plane.kubeconfig}"
    )
    assert {found["name"]: found["allowed"] for found in json.loads(done.stdout)["results"]} == {
        "good": True,
        "bad": False,
    }


def test_a_custom_resource_is_pruned_and_defaulted_as_the_api_server_does_it(plane):
    size = {"type": "integer", "default": 3}
    part = {"type": "object", "properties": {"size": size}}
    fields = {
        "size": size,
        "nulled": size,
        "nullable": {**size, "nullable": True},
        "implied": {**part, "default": {}},
        "absent": part,
        "parts": {"type": "array", "items": part},
        "named": {"type": "object", "additionalProperties": part},
        "open": {**part, "x-kubernetes-preserve-unknown-fields": True},
    }
    definition = crd("pruned.example.com")
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = {
        "type": "object",
        "properties": fields,
    }
    plane.api.create(definition)
    junk = {"junk": 1}
    spec = {"nulled": None, "nullable": None, "parts": [junk], "named": {"a": junk}, "open": junk, **junk}
    widget = {"apiVersion": "pruned.example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": spec}
    path = "/apis/pruned.example.com/v1/namespaces/default/widgets?dryRun=All"
    theirs = eventually(lambda: plane.api.call("POST", path, widget).body.get("spec"))
    rule = library.cel(resources="widgets.pruned.example.com", validations=[{"expression": "object.spec.size == 3"}])
    ours = admit(rule, widget, cached=[definition])
    assert (ours.allowed, ours.object["spec"]) == (True, theirs)
