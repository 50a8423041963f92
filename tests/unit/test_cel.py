"""CEL with no cluster: load errors, limits, `use: cel`, match conditions, and Kubernetes' own policy files."""

import json
import random
import time
from contextlib import suppress

import pytest

from tests.support import cel_generator
from tests.support.api import pod, simple
from tests.support.cel_oracle import SUBJECT, native
from tests.support.process import webhookd
from tests.support.reviews import ask, engine_of, review
from tests.support.scale import scaled
from tests.support.tools import ROOT
from webhookd import library, mutate, validate
from webhookd.cel.errors import CelError, CompileError, Interrupted, TooMuchWork
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.errors import LoadError
from webhookd.loading.sources import load
from webhookd.testing import admit

PODS = {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["*"]}]}
THOUSAND = {"object": {"items": list(range(1000)), "text": "x" * 2**20}}


def rule(*expressions, resources="pods", **options):
    return library.cel(resources=[resources], validations=[{"expression": text} for text in expressions], **options)


def deployment(labels):
    template = {"metadata": {"labels": labels}, "spec": pod()["spec"]}
    return simple("Deployment", spec={"selector": {}, "template": template})


def saved(folder, *objects):
    (path := folder / "native.yaml").write_text("\n---\n".join(json.dumps(obj, indent=1) for obj in objects))
    return path


def policy(*expressions, **spec):
    validations = [{"expression": text} for text in expressions]
    return native("Policy", "p", {"matchConstraints": PODS, "validations": validations, **spec})


def binding(*actions, **spec):
    return native("PolicyBinding", "b", {"policyName": "p", "validationActions": actions, **spec})


@pytest.mark.parametrize(
    ("written", "place", "words"),
    [
        ("objct.spec", "5:21", "unknown variable 'objct'; did you mean 'object'?"),
        ('"object.kind.startWith(\\"a\\")"', "5:34", "did you mean 'startsWith'?"),
        ("'''a'' == request.usrInfo'", "5:39", "request has no field 'usrInfo'; did you mean 'userInfo'?"),
        ("|\n          true &&\n            variables.nope", "7:13", "unknown variable"),
        (">- # why\n          true &&\n\n          (1 + * 2)", "8:16", ""),
        ("object.kind.matches('(?=a)')", "5:41", ""),
        ("authorizer.path('/').check('get').allowed()", "5:21", "unknown variable 'authorizer'"),
    ],
)
def test_a_mistake_is_a_load_error_with_its_line_and_column(tmp_path, written, place, words):
    text = f"policies:\n- use: cel\n  with:\n    validations:\n      - expression: {written}\n  resources: [pods]\n"
    (tmp_path / "rules.yaml").write_text(text, newline="\r\n")
    with pytest.raises(LoadError) as raised:
        load([tmp_path / "rules.yaml"])
    assert f"rules.yaml:{place}: " in str(raised.value)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    "source",
    ["+".join(["1"] * 20_000), " || ".join(["object.items[0] == 1"] * 20_000), "(" * 5000 + ")" * 5000, "!" * 10**6],
    ids=["sum", "disjunction", "brackets", "negations"],
)
def test_a_huge_expression_is_refused_when_it_loads(source):
    with pytest.raises(CompileError, match=r"nested|long"):
        Program(source, {"object": None})


@pytest.mark.parametrize(
    "source",
    [
        "object.items.all(a, object.items.all(b, object.items.all(c, c >= 0))) || true",
        "object.items.map(a, object.text + object.text)",
        "object.text.replace('', object.text)",
        "object.items.map(a, object.text).join()",
        "lists.range(9000000000)",
        "object.items.slice(0, 300).map(a, object.items.map(b, {'a': b}))",
        "[object.items].map(a, [a, a]).map(a, [a, a]).map(a, object.items.map(b, a)).all(a, [a, a] == [a, a])",
    ],
)
def test_too_much_work_is_refused_and_nothing_absorbs_that(source):
    with pytest.raises(TooMuchWork, match="steps"):
        Program(source, {"object": None}).evaluate(THOUSAND, Meter())


@pytest.mark.parametrize(
    "source",
    ["'a'.matches(object.text.substring(0, 9))", f"[1, 2].all(a, {' && '.join(['a != 0'] * 400)})"],
    ids=["a new pattern", "a long body"],
)
def test_work_that_is_slow_but_takes_few_steps_leaves_the_event_loop(source):
    subject = {"object": {"text": "xxxxxxxxx"}}
    program = Program(source, {"object": None})
    program._base_work = 0
    with pytest.raises(Interrupted):
        program.evaluate(subject, Meter(due=0, is_hurried=True))


def test_fuzzed_expressions_give_a_value_or_one_of_our_errors(figure):
    chance, count, slowest, end = random.Random(4), 0, 0, time.monotonic() + scaled(0, 600)
    written = (ROOT / "tests/support/cel-expressions.txt").read_text().replace("\n", " ;; ").split(" ;; ")
    values = [text for leaves in cel_generator.LEAVES.values() for text in leaves.split(";")]
    while count < 6000 or time.monotonic() < end:
        text = chance.choice([cel_generator.expression(chance), chance.choice(written), chance.choice(written)])
        for _ in range(chance.randrange(3)):
            starts = [index for index, character in enumerate(text) if character in "(,[ "] or [0]
            at, other = chance.choice(starts) + 1, chance.choice(chance.choice([written, values]))
            edits = [
                text[:at] + other + text[at:][next((n for n, c in enumerate(text[at:]) if c in ",)]"), 0) :],
                text[: (cut := chance.randrange(len(text) + 1))]
                + chance.choice("\\'\"-9e.%\0\n\ud800é") * chance.choice([1, 1, 400])
                + text[cut:],
                f"({other}){text[text.rfind(').') + 1 :]}",
                f"({text}) {chance.choice(['==', '<', '+', 'in', '%'])} ({other})",
                f"{{{text}: 1}}[{other}]",
                f"'%{chance.choice('sdfexob')}'.format([{text}])",
            ]
            text = chance.choice(edits)
        count, started = count + 1, time.process_time()
        try:
            with suppress(CompileError, CelError, TooMuchWork):
                Program(text, {"object": None, "oldObject": None}).evaluate(
                    {"object": SUBJECT, "oldObject": None}, Meter()
                )
        except Exception as error:
            pytest.fail(f"{text!r} raised {error!r}")
        slowest = max(slowest, time.process_time() - started)
    figure(f"fuzzing CEL: {count} expressions; the slowest took {slowest:.2f} s")


def test_every_failed_validation_is_listed_and_an_error_follows_the_failure_policy():
    validations = [
        {
            "expression": "variables.name != 'web'",
            "messageExpression": "'not ' + variables.name",
            "field": "metadata.name",
        },
        {"expression": "object.spec.nope", "message": "never shown"},
        {"expression": "false", "message": "no", "messageExpression": "variables.broken"},
    ]
    variables = [
        {"name": "name", "expression": "object.metadata.name"},
        {"name": "broken", "expression": "string(1 / 0)"},
    ]
    found = admit(library.cel(resources="pods", variables=variables, validations=validations), pod()).violations
    assert list(map(str, found)) == [
        "cel: metadata.name: not web",
        "cel: no",
        "cel: the policy could not evaluate `object.spec.nope`: no such key: nope",
    ]
    assert admit(rule("object.spec.nope", failure_policy="Ignore"), pod()).allowed
    assert not admit(rule("object.spec.nope", "false", failure_policy="Ignore"), pod()).allowed
    assert "it gives a string, not true or false" in repr(admit(rule("object.kind"), pod()))


def test_an_errors_own_words_stay_out_of_the_audit_log():
    response = ask(engine_of(rule("object.metadata[object.metadata.name]")), review(pod("private")))
    assert "private" in response["status"]["message"]
    assert "private" not in json.dumps(response["auditAnnotations"])


def test_a_rule_on_pods_previews_workloads_where_its_conditions_hold():
    @mutate("pods", match_conditions=[{"name": "a", "expression": "'fix' in object.metadata.labels"}])
    def add_team(request):
        request.object["metadata"]["labels"]["team"] = "shop"

    conditions = [{"name": "a", "expression": "'strict' in object.metadata.labels"}]
    engine = engine_of(add_team, rule("has(object.metadata.labels.team)", match_conditions=conditions))
    path = next(entry.path for entry in engine.policy_set.entries if entry.bindings[0].on_workloads)
    for labels, warns in [({"strict": ""}, True), ({"lax": ""}, False), ({"strict": "", "fix": ""}, False)]:
        assert ("warnings" in ask(engine, review(deployment(labels), resource="deployments"), path)) == warns


def test_admit_evaluates_match_conditions_only_when_asked():
    def refusing(expression, **options):
        return rule("false", match_conditions=[{"name": "a", "expression": expression}], **options)

    assert not admit(refusing("false"), pod()).allowed
    assert admit(refusing("request.userInfo.username == 'ada'"), pod(), match_conditions=True).allowed
    assert "no such key: nope" in repr(admit(refusing("object.nope"), pod(), match_conditions=True))
    assert admit(refusing("object.nope", failure_policy="Ignore"), pod(), match_conditions=True).allowed
    undecided = refusing("authorizer.path('/').check('get').allowed()")
    assert "is left to the API server" in load([undecided]).warnings[0]
    with pytest.raises(LoadError, match="may or may not apply"):
        admit(undecided, pod(), match_conditions=True)


def test_through_another_versions_entry_a_policy_whose_scope_is_unknown_runs():
    @validate("pods", namespace_selector={"tier": "prod"})
    def scoped(request):
        return "no"

    assert not ask(engine_of(scoped), review(pod()), "/validate/0123456789/scoped")["allowed"]


def test_a_native_policy_gets_none_of_our_extras(tmp_path):
    source = saved(tmp_path, policy("false"))
    (tmp_path / "objects.json").write_text(json.dumps(pod()) + json.dumps(deployment({})))
    done = webhookd("check", "-p", source, tmp_path / "objects.json", "-n", "kube-system", "-o", "json")
    assert done.returncode == 1
    said = [[found["message"] for found in result["violations"]] for result in json.loads(done.stdout)["results"]]
    assert said == [["failed expression: false"], []]
    assert "has no binding, so it is tried as if it were bound with Deny" in done.stdout + done.stderr
    assert "the cluster runs a ValidatingAdmissionPolicy itself" in webhookd("serve", source).stderr


def test_what_needs_the_authorizer_could_not_be_judged(tmp_path):
    source = saved(tmp_path, policy("request.name == 'web' || authorizer.requestResource.check('x').allowed()"))
    assert admit(source, pod()).allowed
    with pytest.raises(LoadError, match="p could not be judged: only the API server can ask its authorizer"):
        admit(source, pod("other"))


@pytest.mark.parametrize(
    "spec",
    [
        {"auditAnnotations": [{"key": "a", "valueExpression": "authorizer.path('/').check('get').reason()"}]},
        {"paramKind": {"apiVersion": "v1", "kind": "ConfigMapp"}},
    ],
    ids=["an annotation that may fail", "an unknown kind"],
)
def test_what_the_api_server_might_deny_is_no_pass(tmp_path, spec):
    bound = binding("Deny", paramRef={"name": "a", "parameterNotFoundAction": "Allow"})
    with pytest.raises(LoadError, match="could not be judged"):
        admit(saved(tmp_path, policy("true", **spec), bound), pod())


def test_audit_annotations_and_custom_parameters_come_from_the_same_sources(tmp_path):
    spec = {
        "paramKind": {"apiVersion": "example.com/v1", "kind": "Limit"},
        "auditAnnotations": [{"key": "most", "valueExpression": "string(params.most)"}],
    }
    limit = {"apiVersion": "example.com/v1", "kind": "Limit", "metadata": {"name": "l"}, "most": 0}
    bound = binding("Audit", paramRef={"name": "l", "parameterNotFoundAction": "Deny"})
    result = admit(saved(tmp_path, policy("size(object.spec.containers) <= params.most", **spec), bound, limit), pod())
    assert repr(result) == "<allowed: audit annotation p/most: 0>"


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([{**policy("true"), "kind": "MutatingAdmissionPolicy"}], "not supported yet"),
        ([{**policy("true"), "apiVersion": "v1"}], "write apiVersion"),
        ([policy("params.a")], "unknown variable 'params'"),
        ([policy("true", failurPolicy="Fail")], "unknown field `failurPolicy`"),
        ([policy("true"), binding("Deny", "Warn")], "both Deny and Warn"),
        ([policy("true"), binding("Deny", policyName="q")], "unknown policy 'q'"),
        ([policy("true"), policy("false")], "two are named 'p'"),
        ([pod()], "not a policy file"),
    ],
)
def test_a_native_file_that_cannot_be_used_says_where_and_why(tmp_path, objects, words):
    with pytest.raises(LoadError, match=rf"native\.yaml:\d+.*{words}"):
        admit(saved(tmp_path, *objects), pod())
