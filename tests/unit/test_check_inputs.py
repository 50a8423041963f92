"""`check` says what it did not understand, and blames no policy for a manifest."""

import json
import timeit

import pytest
import yaml

from tests.support.api import crd, pod
from tests.support.process import webhookd
from tests.support.reviews import deployment
from tests.unit.test_check import EXAMPLES, check, source
from webhookd.errors import LoadError
from webhookd.kube.objects import GroupVersionResource
from webhookd.kube.resources import parse_resource
from webhookd.loading.sources import load
from webhookd.policy import store as module
from webhookd.policy.cache import Cache
from webhookd.policy.store import CacheNotReady
from webhookd.testing import admit

GOOD = pod(labels={"team": "a"})
RENDERED = """Pulled: registry.example.com/web:1
Digest: sha256:ab
---
# Source: web/templates/pod.yaml
apiVersion: v1
kind: Pod
metadata: {name: a, labels: {team: a}}
spec:
  containers:
    - name: a
      %s
"""
WIDGET = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"size": 9}}


@pytest.mark.parametrize(
    ("line", "words", "codes"),
    [
        ("image: 1.10", "-:11: spec.containers[0].image must be text; put it in quotes", (2, 2)),
        ("env: []", "-:10: spec.containers[0].image is required; add it", (2, 2)),
        ("image: a:1\n      resources: {limits: {memory: 1GB}}", "-:12: spec.containers[0].resources.limits", (2, 2)),
        ("image: a:1\n      workdir: /", "-:12: unknown field 'spec.containers[0].workdir'; did you mean", (0, 2)),
    ],
)
def test_a_wrong_field_is_named_with_its_line_and_its_template(line, words, codes):
    plain, strict = (check("-", *flags, given=RENDERED % line) for flags in ([], ["--strict"]))
    assert (plain.exit_code, strict.exit_code) == codes
    assert any(words in said and "[web/templates/pod.yaml]" in said for said in plain.stderr.splitlines())
    assert "denied:" not in plain.stdout


def test_a_misshapen_template_or_secret_is_no_policy_s_fault():
    rollout = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "spec": {"template": {"spec": {"containers": 3}}},
    }
    assert "spec.template.spec.containers must be a list" in check("-", given=rollout).stderr
    assert "base64" in check("-", given={"apiVersion": "v1", "kind": "Secret", "data": {"a": "not it!"}}).stderr


def test_a_banner_alone_is_no_pass():
    assert check("-", given=RENDERED.partition("---")[0]).exit_code == 2


def test_kustomize_folders_and_dot_folders(tmp_path):
    (tmp_path / ".hidden").mkdir()
    (tmp_path / "pod.yaml").write_text(json.dumps(GOOD))
    (tmp_path / "kustomization.yaml").write_text("resources: [pod.yaml]")
    done = check(tmp_path)
    assert (done.exit_code, "kustomize build" in done.stderr, ".hidden" in done.stderr) == (0, True, True)
    (tmp_path / "patch.yaml").write_text(json.dumps(pod()))
    (tmp_path / "kustomization.yaml").write_text("patches: [{path: patch.yaml}]")
    done = check(tmp_path)
    assert (done.exit_code, "1 passed, 0 denied" in done.stdout) == (2, True)


def test_an_unknown_kind_is_not_taken_for_namespaced(tmp_path):
    rules = source(tmp_path, "no = validate('*', name='no')(lambda request: 'no')")
    assert "whether a Widget has a namespace" in check("-", policies=rules, given=WIDGET).stdout
    assert check("-", policies=rules, given=yaml.safe_dump_all([crd("example.com"), WIDGET])).exit_code == 1


def test_a_resource_that_the_crds_lack_and_a_template_that_was_not_judged(tmp_path):
    rules = source(tmp_path, "no = validate('widget.example.com', 'pods', name='no')(lambda request: 'no')")
    given = yaml.safe_dump_all([crd("example.com"), WIDGET | {"spec": {"workers": [{"pod": pod()}]}}])
    done = check("-", policies=rules, given=given)
    assert (done.exit_code, "did you mean 'widgets'" in done.stderr) == (0, True)
    assert "the Pod template at spec.workers[0].pod was not judged" in done.stdout
    assert check("-", "--strict", policies=rules, given=given).exit_code == 2
    assert (
        check("-", given=deployment(pod()) | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}).exit_code == 1
    )


def test_findings_enforce_and_the_count_by_policy_from_a_values_file(tmp_path):
    library = {"policies": [{"use": "pinned-images", "mode": "audit"}, {"use": "team", "mode": "warn"}]}
    library["exceptions"] = [{"policy": "pinned-images", "containers": ["init"], "reason": "r"}]
    files = {"team.py": (EXAMPLES / "policies/team.py").read_text().replace("team_label", "team"), "a.yaml": library}
    (values := tmp_path / "values.yaml").write_text(yaml.safe_dump({"replicaCount": 3, "policies": files}))
    written = pod(image="nginx", initContainers=[{"name": "init", "image": "busybox"}])
    (result,) = json.loads(check("-", "-o", "json", policies=values, given=written).stdout)["results"]
    assert result["allowed"]
    assert {(found["policy"], found["field"], found["mode"], found["result"]) for found in result["findings"]} == {
        ("pinned-images", "spec.containers[0].image", "audit", "audited"),
        ("pinned-images", "spec.initContainers[0].image", "audit", "excepted"),
        ("team", "metadata.labels", "warn", "warned"),
    }
    done = check("-", "--enforce", policies=values, given=yaml.safe_dump_all(json.loads(json.dumps([written] * 11))))
    assert (done.exit_code, done.stdout.splitlines()[-3].split()) == (1, ["team", "denied", "11"])


def test_a_conversion_is_applied_for_each_entry(tmp_path):
    text = """
@mutate("widgets.v2.example.com")
def double(request):
    request.object["spec"]["replicas"] = 18
@validate("widgets.example.com")
def as_written(request):
    request.warn(str(request.object["spec"]))
"""
    sources = [EXAMPLES / "extensions/widgets.py", source(tmp_path, text)]
    result = admit(sources, WIDGET)
    assert (result.object["apiVersion"], result.warnings) == ("example.com/v1", ["as-written: {'size': 18}"])
    load(sources).conversions[0](converted := {"spec": {"size": 1}}, "v2")
    assert converted == {"spec": {"replicas": 1}}


def test_a_group_that_looks_like_a_version_and_kinds_that_are_new():
    resource = parse_resource("codebases.v2.edp.epam.com")
    for group, version, matches in (
        ("v2.edp.epam.com", "v1", True),
        ("edp.epam.com", "v2", True),
        ("edp.epam.com", "v1", False),
    ):
        assert resource.matches(GroupVersionResource(group, version, "codebases"), "", namespaced=True) == matches
    assert [parse_resource(name).version for name in ("workloads", "resourceclaims")] == ["*", "v1"]
    assert parse_resource("podgroups.scheduling.sigs.k8s.io").namespaced is None


def test_a_lookup_decodes_only_what_it_finds_and_follows_changes(monkeypatch, figure):
    def ingress(number, host):
        return {"metadata": {"name": f"n{number}", "namespace": "a"}, "host": host}

    cache = Cache("ingresses", indexes={"host": lambda obj: obj["host"]})
    for size in (500, 50_000):
        cache._store = store = cache._new_store(ingress(number, f"h{number}") for number in range(size))
        seconds = min(timeit.repeat(lambda: cache.lookup("host", "h7"), number=1000))
        figure(f"an indexed lookup among {size:,} objects: {seconds * 1000:.1f} microseconds")
    store.put(ingress(7, "h8"))
    store.remove(ingress(8, ""))
    decoded = []
    monkeypatch.setattr(module, "_decode", lambda data: decoded.append(data) or json.loads(data))
    assert (cache.lookup("host", "h7"), cache.lookup("host", "h8"), len(decoded)) == ([], [ingress(7, "h8")], 1)
    store.put({"metadata": {"name": "odd"}})
    with pytest.raises(CacheNotReady, match=r"KeyError.* on odd"):
        cache.lookup("host", "h8")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: b", "-:1: not a Kubernetes object; it needs apiVersion and kind"),
        ("{apiVersion: v1, kind: List, items: [a]}", "-:1: not a Kubernetes object"),
        ("{apiVersion: v1, kind: Pod, metadata: a}", "-:1: metadata must be a mapping"),
    ],
)
def test_what_is_no_object_is_an_error(text, words):
    done = check("-", given=text)
    assert (done.exit_code, words in done.stderr) == (2, True), done.stderr


def test_the_items_of_a_typed_list_take_their_kind_from_it():
    item = {key: pod()[key] for key in ("metadata", "spec")}
    assert (
        "denied: Pod default/web" in check("-", given={"apiVersion": "v1", "kind": "PodList", "items": [item]}).stdout
    )


def test_a_kustomization_named_alone_is_no_pass_under_strict(tmp_path):
    (path := tmp_path / "kustomization.yaml").write_text("resources: [pod.yaml]")
    done = check(path, "--strict")
    assert (done.exit_code, "nothing that it lists was judged" in done.stderr) == (2, True)


def test_a_denial_is_in_doubt_while_an_exceptions_namespace_is_not_given(tmp_path):
    (rules := tmp_path / "rules.yaml").write_text(
        "policies: [{use: pinned-images}]\nexceptions: [{policy: pinned-images, reason: r, namespaceSelector: {a: b}}]"
    )
    done = check("-", policies=rules, given=pod(image="nginx"))
    assert (done.exit_code, "an exception may apply" in done.stdout + done.stderr) == (2, True)


def test_a_conversion_that_fails_is_named(tmp_path):
    text = "a = convert('widgets.example.com')(lambda obj, version: 1 / 0)\n"
    text += "b = validate('widgets.v2.example.com', name='b')(print)"
    with pytest.raises(LoadError, match=r"the conversion of widgets\.example\.com to v2 .*ZeroDivisionError"):
        admit(source(tmp_path, text), WIDGET)


@pytest.mark.parametrize(
    ("given", "options", "words"),
    [
        (GOOD, {"operation": "UPDATE"}, "UPDATE together with old="),
        (GOOD, {"signed": ["Not An Image"]}, "signed: "),
        ({"apiVersion": "v1"}, {}, "has no kind"),
        ("absent.yaml", {}, "absent.yaml: cannot be read"),
    ],
)
def test_admit_names_a_wrong_argument(given, options, words):
    with pytest.raises(LoadError, match=words):
        admit(EXAMPLES / "policies", given, **options)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("Violation(1)", "message is a string"),
        ("Violation('a', field=1)", "field is a path"),
        ("Violation('a', control=1)", "control is a string"),
        ("Pod(request)", "a view takes a dict"),
        ("pods.get('a')", "pass namespace="),
        ("pods.lookup('hots', 'a')", "did you mean 'host'"),
    ],
)
def test_a_wrong_call_in_a_policy_fails_it_and_says_why(tmp_path, call, words):
    text = "from webhookd.kinds import Pod\npods = Cache('pods', indexes={'host': str})\n"
    done = check(
        "-", policies=source(tmp_path, f"{text}a = validate('pods', name='a')(lambda request: {call})"), given=GOOD
    )
    assert (done.exit_code, words in done.stdout + done.stderr) == (2, True), done.output


def test_a_report_on_helm_s_output_points_to_the_template():
    rendered = f"---\n# Source: shop/templates/pod.yaml\n{json.dumps(pod())}\n"
    flags = ["-p", EXAMPLES / "policies", "-"]
    sarif, junit = (webhookd("check", *flags, "-o", form, text=rendered) for form in ("sarif", "junit"))
    assert '"uri": "shop/templates/pod.yaml"' in sarif.stdout
    assert 'classname="shop/templates/pod.yaml"' in junit.stdout


def test_chart_values_with_no_policies_are_called_that(tmp_path):
    (values := tmp_path / "values.yaml").write_text("image: {tag: '1'}")
    assert "these chart values hold no `policies`" in webhookd("policies", values).stderr
