import json
import threading
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from tests.support.api import pod, simple
from tests.support.reviews import deployment, review
from tests.support.tools import ROOT
from webhookd import Cache, validate
from webhookd.cli.main import app
from webhookd.documents.parser import parse_documents
from webhookd.testing import admit

EXAMPLES = ROOT / "examples"
WEB = EXAMPLES / "manifests/web.yaml"


def check(*arguments, policies=EXAMPLES / "policies", given=None):
    text = given if given is None or isinstance(given, str) else json.dumps(given)
    return CliRunner().invoke(
        app, ["check", "-p", str(policies), *map(str, arguments)], input=text, catch_exceptions=False
    )


def source(tmp_path, text):
    (tmp_path / "rules.py").write_text(f"from webhookd import *\n{text}")
    return tmp_path / "rules.py"


def test_a_violation_is_shown_with_its_file_line_object_policy_and_field():
    done = check(WEB, "--diff")
    assert done.exit_code == 1
    assert (
        f"{WEB}:16: denied: Deployment default/web: baseline: spec.template.spec.containers[0].securityContext"
        in done.stdout
    )
    assert "\n+    capacity: spot\n" in done.stdout
    assert "\x1b" not in done.stdout


def test_the_formats_for_machines():
    assert json.loads(check(WEB, "-o", "json").stdout)["results"][1] == {
        "file": str(WEB),
        "source": None,
        "findings": [],
        "kind": "Pod",
        "namespace": "default",
        "name": "report",
        "allowed": True,
        "violations": [],
        "warnings": [],
        "patch": [{"op": "add", "path": "/spec/nodeSelector", "value": {"capacity": "spot"}}],
    }
    first = json.loads(check(WEB, "-o", "sarif").stdout)["runs"][0]["results"][0]
    assert (first["ruleId"], first["locations"][0]["physicalLocation"]["region"]) == ("baseline", {"startLine": 16})
    (suite,) = ElementTree.fromstring(check("-", "absent.yaml", "-o", "junit", given=pod('<a "b">\x01')).stdout)
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "1", "1")
    assert suite[0].get("name") == 'Pod default/<a "b">\\x01'


def test_manifests_as_people_keep_them(tmp_path):
    listed = {"apiVersion": "v1", "kind": "List", "items": [pod(labels={"team": "😀"}), simple("ConfigMap")]}
    files = {
        "bad.yaml": b"kind: [",
        "list.json": json.dumps(listed, indent="\t").encode("utf-8-sig"),
        "stream.json": (json.dumps(pod()) * 2).encode(),
        "windows.yml": ("---\n# nothing\n---\n" + WEB.read_text()).replace("\n", "\r\n").encode("utf-16"),
        "values.yaml": b"replicaCount: 3",
        "kustomization.yaml": b"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization",
        "template.yaml": b"apiVersion: v1\nkind: Pod\nmetadata:\n  name: {{ .Release.Name }}",
        "typo.yaml": b"apiVersion: v1\nkind: pod",
        "number.yaml": b"apiVersion: v1\nkind: Pod\nmetadata:\n  labels:\n    version: 1.0",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    done = check(tmp_path)
    assert done.exit_code == 2
    assert done.stdout.endswith("2 passed, 3 denied, 1 matched no policy, 4 could not be read\n")
    for words in (
        "values.yaml:1: skipped",
        "kustomization.yaml:1: skipped",
        "template.yaml:4: this is an unrendered template",
        "typo.yaml:1: v1 has no kind pod; write Pod in v1",
        "number.yaml:5: metadata.labels[version] must be text",
    ):
        assert words in done.stderr
    assert check("-", given="# nothing\n").exit_code == 2


def test_scalars_are_read_as_kubectl_reads_them():
    (document,) = parse_documents("[2030-01-31, y, off, 0644, 0x1F, 1e3, 1_000, 12:30, 1.10, '1', =, ~, 09]", "f")
    assert (
        json.dumps(document.data) == '["2030-01-31", true, false, 420, 31, 1000, 1000, "12:30", 1.1, "1", "=", null, 9]'
    )


def test_what_cannot_be_known_is_said_and_is_no_pass(tmp_path):
    gold = source(
        tmp_path,
        "a = validate('pods', name='a', namespace_selector={'tier': 'gold'})(lambda r: None if r.labels else 'no')",
    )
    unknown = check("-", policies=gold, given=pod())
    assert (unknown.exit_code, "the Namespace default was not given" in unknown.stdout) == (2, True)
    assert check("-", policies=gold, given=pod(labels={"passes": "either-way"})).exit_code == 0
    assert check("-", policies=gold, given=[pod(), simple("Namespace", "default", {"tier": "gold"})]).exit_code == 1
    assert (
        check("-", policies=gold, given=[pod(), simple("Namespace", "default")]).stdout
        == "0 passed, 0 denied, 2 matched no policy\n"
    )
    cel = source(
        tmp_path,
        "a = validate('pods', name='a', match_conditions=[{'name': 'a', 'expression': 'authorizer'}])(lambda r: 'no')",
    )
    assert json.loads(check("-", "-o", "json", policies=cel, given=pod()).stdout)["results"][0]["allowed"] is None
    assert "kube-system is excluded" in check("-", "-n", "kube-system", given=pod()).stdout


def test_old_operation_user_and_captured_reviews(tmp_path):
    echo = source(
        tmp_path,
        "a = validate('pods', name='a', operations='*')(\n"
        "lambda r: f'{r.operation} {r.user.username} {bool(r.old_object)}')",
    )
    (tmp_path / "old.json").write_text(json.dumps(pod()))
    assert (
        "a: UPDATE bob True"
        in check("-", "--old", tmp_path / "old.json", "--user=bob", policies=echo, given=pod()).stdout
    )
    assert "a: DELETE webhookd-check True" in check("-", "--operation=delete", policies=echo, given=pod()).stdout
    assert "Pod shop/web: a: CREATE ada False" in check("-", policies=echo, given=review(pod())).stdout
    assert "needs the stored object" in check("-", "--operation=UPDATE", policies=echo, given=pod()).stderr


def test_faults_of_the_policies_themselves_are_reported(tmp_path):
    rules = """
a = mutate('pods', name='appends')(lambda r: r.object['spec']['containers'].append({'name': 'x'}))
b = validate('pods', name='edits')(lambda r: r.object.update(a=1))
c = validate('pods', name='innocent')(lambda r: None)
"""
    notes = check("-", policies=source(tmp_path, rules), given=pod()).stdout
    assert ("appends is not idempotent" in notes, "edits edits the object" in notes, "innocent" in notes) == (
        True,
        True,
        False,
    )
    assert (
        check("-", policies=source(tmp_path, "a = validate('pods', name='a')(lambda r: 1 / 0)"), given=pod()).exit_code
        == 2
    )


def test_objects_in_the_input_feed_caches():
    first, second = (simple("Ingress", name, spec={"rules": [{"host": "a.test"}]}) for name in "ab")
    policy = EXAMPLES / "extensions/unique_hosts.py"
    assert check("-", policies=policy, given=[first, second]).stdout.endswith("0 passed, 2 denied\n")
    assert (admit(policy, first).allowed, admit(policy, first, cached=[second]).allowed) == (True, False)


def test_admits_at_once_each_read_their_own_cache_and_leave_no_thread():
    maps, together = Cache("configmaps"), threading.Barrier(4)

    @validate("pods")
    def names(request):
        together.wait(30)
        return [found["metadata"]["name"] for found in maps.list()]

    def seen(name):
        return [found.message for found in admit(names, pod(), cached=[simple("ConfigMap", name)]).violations]

    before = set(threading.enumerate())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(seen, "abcd")) == [["a"], ["b"], ["c"], ["d"]]
    assert set(threading.enumerate()) <= before


def test_a_thread_that_a_policy_starts_can_read_a_cache():
    maps = Cache("configmaps")

    @validate("pods")
    def counts(request):
        with ThreadPoolExecutor(1) as pool:
            return str(len(pool.submit(maps.list).result()))

    assert admit(counts, pod(), cached=[simple("ConfigMap")]).violations[0].message == "1"


def test_a_failed_assert_explains_itself():
    @validate("pods", namespace_selector={"tier": "gold"})
    async def gold(request):
        yield "not here"

    assert repr(admit(gold, pod(), namespace_labels={"tier": "gold"})) == "<denied: gold: not here>"
    assert repr(admit(gold, pod())) == "<allowed: no policy matched>"
    with pytest.raises(ValueError, match="holds 2 objects"):
        admit(gold, WEB)


@pytest.mark.parametrize(
    "context", ["{privileged: false, <<: {privileged: true}}", "{privileged: false, privileged: true}"]
)
def test_the_later_of_two_values_wins_as_in_kubectl(context):
    container = f"{{name: a, image: a, securityContext: {context}}}"
    assert (
        "privileged: is true"
        in check(
            "-",
            given=f"apiVersion: v1\nkind: Pod\nspec: {{containers: [{container}]}}",
        ).stdout
    )


@pytest.mark.parametrize(
    ("given", "exit_code", "words"),
    [
        (deployment(pod(), kind="ReplicaSet"), 1, "add a team label"),
        (deployment(pod(), kind="Deploymnet"), 2, "did you mean 'Deployment'"),
        ({"kind": "Pod", "spec": {}}, 2, "has no apiVersion"),
        (pod(containers={"name": "a"}), 2, "containers must be a list"),
        (simple("Namespace") | {"metadata": {"labels": []}}, 2, "labels must be a mapping"),
    ],
)
def test_what_is_not_judged_never_looks_like_a_pass(given, exit_code, words):
    done = check("-", "--skip-others", given=given)
    assert (done.exit_code, words in done.output) == (exit_code, True)


def test_admit_takes_a_review_for_a_subresource():
    no_exec = validate("pods/exec", name="no-exec")(lambda request: request.object["command"])
    assert (
        admit(no_exec, review({"command": "sh"}, resource="pods/exec", operation="CONNECT")).violations[0].message
        == "sh"
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("None if cache.fetch('a') else 'no'", "fetch() needs `await`"),
        ("r.object.spec", "or a view such as"),
        ("print('noise') or f'replicas: {r.object[\"spec\"][\"replicas\"]}'", "replicas: 1"),
    ],
)
def test_common_slips_are_refusals_in_a_report_that_still_parses(tmp_path, body, words):
    rules = source(tmp_path, f"cache = Cache('namespaces')\na = validate('deployments', name='a')(lambda r: {body})")
    (result,) = json.loads(check("-", "-o", "json", policies=rules, given=deployment(pod())).stdout)["results"]
    assert words in result["violations"][0]["message"]


def test_a_label_that_is_not_text_and_an_expired_exception_are_reported(tmp_path):
    source(tmp_path, "a = mutate('pods', name='a')(lambda r: r.object['metadata'].update(labels={'a': 1}))")
    (tmp_path / "e.yaml").write_text("exceptions: [{policy: a, names: web, reason: old, expires: 2020-01-01}]")
    done = check("-", policies=tmp_path, given=pod())
    assert (done.exit_code, "metadata.labels[a] must be text" in done.stdout) == (1, True)
    assert "exception to a (EXPIRED 2020-01-02" in done.stderr
