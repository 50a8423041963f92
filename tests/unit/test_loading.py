import json
import subprocess
import sys
import textwrap
import time

import jsonschema
import pytest
import yaml

from tests.support.api import pod
from tests.support.process import webhookd
from tests.support.reviews import review
from tests.support.tools import ROOT
from tests.unit.test_check import check
from webhookd import library
from webhookd.errors import LoadError, closest
from webhookd.loading.file_format import file_schema
from webhookd.loading.sources import load
from webhookd.testing import admit

POLICY = "from webhookd import *\n@validate('pods')\ndef {}(request): pass\n"
EVERY = ROOT / "tests/fixtures/every-built-in.yaml"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def names(*sources):
    return [policy.name for policy in load(sources).policies]


def test_a_mounted_folder_and_imported_policies_count_once(tmp_path):
    files = {"..data/z_base.py": POLICY.format("team_label"), "a_user.py": "from z_base import team_label"}
    write(
        tmp_path,
        files | {"secrets.py": "import secrets\nsecrets.token_hex()", "test_it.py": "import pytest\nraise SystemExit"},
    )
    (tmp_path / "z_base.py").symlink_to("..data/z_base.py")
    assert names(tmp_path, tmp_path / "z_base.py") == ["team-label"]


def test_each_source_has_its_own_helpers_and_a_policy_may_be_named_like_a_test(tmp_path):
    policy = "from webhookd import *\nfrom helper import NAME\np = {'all': [validate('pods', name=NAME)(print)]}"
    for name in "ab":
        write(tmp_path / name, {"helper.py": f"NAME = {name!r}", "test_namespaces.py": policy})
    assert names(tmp_path / "a", tmp_path / "b") == names(tmp_path / "a", tmp_path / "b") == ["a", "b"]


def test_a_test_file_that_seems_to_define_a_policy_is_skipped_with_a_warning(tmp_path):
    files = {"test_a.py": POLICY.format("test_a"), "test_b.py": "import b\ndef test_b():\n    validate('pods')"}
    write(tmp_path, files | {"b.py": POLICY.format("b"), "pod.json": json.dumps(pod())})
    warning = f"{tmp_path}/test_a.py: skipped as a test, though it seems to define a policy; rename it to load it"
    assert (names(tmp_path), load([tmp_path]).warnings) == (["b"], (warning,))
    assert warning in webhookd("policies", tmp_path).stderr
    assert warning in webhookd("check", "-p", tmp_path, tmp_path / "pod.json").stderr


@pytest.mark.parametrize(
    ("policies", "manifest", "code", "words"),
    [
        ("exceptions: [{policy: pinned-images, reason: a, names: a, expires: 9999-12-31}]", None, 0, ""),
        ("policies: [{use: required-labels, with: {patterns: {a: 'a{99999999999}'}}}]", None, 2, "not a regular"),
        (
            "",
            '{"a": "\\ud83d\\ude00", "apiVersion": "v1", "kind": "Pod", "b": %s}' % ("[" * 900 + "]" * 900),
            2,
            "nested",
        ),
        ("", json.dumps(review(pod(), object="text")), 2, "request.object cannot be read"),
    ],
    ids=["the last day", "a huge repeat", "deep JSON", "a string for an object"],
)
def test_extreme_input_gives_no_traceback(tmp_path, policies, manifest, code, words):
    write(tmp_path, {"a.yaml": "policies: [{use: pinned-images}]", "b.yaml": policies})
    done = webhookd("check", "-p", tmp_path, "-", text=manifest or json.dumps(pod()))
    assert (done.returncode, words in done.stderr) == (code, True), done.stderr
    assert "pinned-images" in (listed := webhookd("policies", tmp_path)).stdout or words in listed.stderr


def test_a_file_name_that_is_too_long_is_named():
    assert "name too long" in webhookd("check", "-p", EVERY, "a" * 300).stderr


def test_packages_and_modules(tmp_path, monkeypatch):
    write(tmp_path, {"shop_rules/__init__.py": "from .pods import a", "shop_rules/pods.py": POLICY.format("a")})
    monkeypatch.chdir(tmp_path)
    assert names("shop_rules") == names("shop_rules.pods") == names(tmp_path / "shop_rules") == ["a"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = (\n", r"p.py:1: SyntaxError"),
        ("\nimport absent_module", r"p.py:2: ModuleNotFoundError.*install it"),
        ("raise SystemExit(0)", r"p.py:1: SystemExit"),
        ("x = 1", "holds no policy"),
        (POLICY.format("a") * 2, "p.py:2: a is made here and then lost"),
        (POLICY.format("a_b") + POLICY.format("A_b"), "two policies are named 'a-b'"),
        ("from webhookd import *\n@validate\ndef a(request): pass", "p.py:2: resources: name at least one"),
        ("from webhookd import *\n@validate('pods')\ndef a(): pass", r"write it as a\(request\)"),
        ("from webhookd import library\nlibrary.pinned_images()", "p.py:2: pinned-images is made here and then lost"),
        (
            "from webhookd import *\nfor n in 'ab':\n  p = validate('pods', name=n)(print)",
            "p.py:3: a is made here and then lost",
        ),
        ("import webhookd\nwebhookd.validate('pods')\ndef a(request): pass", "p.py:2: this decorates nothing"),
        ("from webhookd import *\na = [convert('w.example.com')(lambda o, v: None) for _ in 'ab']", "two conversions"),
        ("from webhookd import *\n@leader_task\ndef a(client): pass", "must be an `async def`"),
    ],
)
def test_a_python_file_that_does_not_load_is_named(tmp_path, text, words):
    with pytest.raises(LoadError, match=words):
        load([write(tmp_path, {"p.py": text}) / "p.py"])


BOMB = "x-0: &a0 [a, a]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("polices: []", "p.yaml:1: unknown key 'polices'; did you mean 'policies'"),
        ("policies:\n- use: pined-images", "p.yaml:2: unknown use 'pined-images'; did you mean 'pinned-images'"),
        ("policies:\n- use: pinned-images\n  mode: wrn", "p.yaml:3: mode: unknown value 'wrn'; did you mean 'warn'"),
        (
            "policies:\n- use: pinned-images\n  with:\n    requre: tag",
            "p.yaml:4: unknown key 'requre'; did you mean 'require'",
        ),
        ("policies:\n- use: pinned-images\n  require: tag", "p.yaml:3: 'require' belongs under `with:`"),
        (
            "policies:\n- use: pinned-images\n  mode: warn\n  mode: audit",
            "p.yaml:4: duplicate key 'mode', first on line 3",
        ),
        ("policies:\n- use: pinned-images\n  timeoutSeconds: 99", "p.yaml:3: timeoutSeconds: 99 is not"),
        ("policies:\n- use: pod-security", "p.yaml:2: pod-security needs `level:`"),
        (
            "policies:\n- use: required-resources\n  with:\n    max: {memory: 1GB}",
            "p.yaml:4: max: '1GB' is not a quantity",
        ),
        ("policies:\n- use: inject-container\n  with: {containers: [{name: a, imag: b}]}", "did you mean 'image'"),
        ("policies:\n\t- use: pinned-images", "p.yaml:2: not valid YAML.*not tabs"),
        ("policies:\n- use:\u00a0pinned-images\n  mode: warn", "no-break space"),
        ("```yaml\npolicies: []", "Markdown fence"),
        ("apiVersion: v1\nkind: Pod", "not a policy file"),
        ("exceptions:\n- {policy: a, reason: r, names: x}", "p.yaml:2: the exception is for an unknown policy 'a'"),
        ("exceptions:\n- {policy: a, names: x}", "add `reason:`"),
        ("exceptions:\n- {policy: a, reason: r}", "would cover everything"),
        ("exceptions:\n- {policy: a, reason: r, users: []}", "users: is empty"),
        ("exceptions:\n- {policy: a, reason: r, names: x, expires: 01/02/2030}", "like 2030-01-31"),
        (BOMB, "aliases expand too far"),
        ("[" * 100_000, "nest"),
        ("[" * 250 + "]" * 250, "nested more than 200"),
    ],
    ids=lambda value: value[:30],
)
def test_a_yaml_mistake_is_named_with_its_line(tmp_path, text, words):
    with pytest.raises(LoadError, match=words):
        load([write(tmp_path, {"p.yaml": text}) / "p.yaml"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, encoding):
    text = "---\n# empty\n---\n" + EVERY.read_text().replace("Seconds: 4", 'Seconds: "4"') + "---\n"
    (tmp_path / "p.yml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    saved, clean = load([tmp_path]), load([EVERY])
    assert [each.options for each in saved.policies] == [each.options for each in clean.policies]
    assert saved.exemptions[0].expires == 4102444800  # the end of 2099-12-31
    assert admit(tmp_path, pod(labels={"default-labels": "true"})).object["metadata"]["labels"]["release"] == "1.10"


def test_off_is_a_word(tmp_path):
    write(tmp_path, {"p.yaml": "policies: [{use: pinned-images, workloads: off}]"})
    assert load([tmp_path]).policies[0].options.workloads == "off"


@pytest.mark.parametrize(
    ("criteria", "excepted"),
    [
        ("namespaces: def*", True),
        ("namespaces: default, names: other", False),
        ("names: web, labels: {a: b}", True),
        ("users: bob, groups: staff", True),
        ("serviceAccounts: ci/deployer", True),
        ("serviceAccounts: ci/other", False),
        (f"names: web, expires: {time.strftime('%Y-%m-%d', time.gmtime(time.time() - 86400))}", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_exceptions(tmp_path, criteria, excepted):
    write(
        tmp_path,
        {"p.yaml": f"policies: [{{use: pinned-images, name: a}}]\nexceptions: [{{policy: a, reason: r, {criteria}}}]"},
    )
    result = admit(
        tmp_path, pod(labels={"a": "b"}, image="nginx"), user="system:serviceaccount:ci:deployer", groups=["staff"]
    )
    assert result.allowed == excepted


def test_the_schema_takes_good_files_and_refuses_a_typo():
    validator = jsonschema.Draft7Validator(file_schema())
    for path in (EVERY, *(ROOT / "examples/rollout").iterdir()):
        validator.validate(json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str)))
    assert not validator.is_valid({"policies": [{"use": "pinned-images", "with": {"requre": "tag"}}]})


def test_judging_offline_imports_no_server_and_no_client():
    program = f"""
import sys, webhookd, webhookd.cli.main
sys.argv = ["webhookd", "check", "-p", "{ROOT}/examples/policies", "{ROOT}/examples/manifests"]
try:
    webhookd.cli.main.main()
finally:
    heavy = "fastapi uvicorn kubernetes_asyncio aiohttp cryptography webhookd.kinds.generated"
    print([name for name in heavy.split() if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.stdout.endswith("1 passed, 1 denied\n[]\n")


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("has(namespaceObject.metadata)", "use `namespaceSelector`"),
        ("object.spec.type == 'A' and true", "does not compile"),
        ("object.spec.?publishNotReadyAddresses.orValue(false)", "add `== true`"),
    ],
)
def test_a_match_condition_that_cannot_work_fails_a_strict_check(tmp_path, expression, words):
    item = {"use": "service-types", "matchConditions": [{"name": "a", "expression": expression}]}
    (path := tmp_path / "p.yaml").write_text(json.dumps({"policies": [item]}))
    lenient, strict = (check("-", *flags, policies=path, given=pod()) for flags in ([], ["--strict"]))
    assert (lenient.exit_code, strict.exit_code, words in lenient.stderr, words in strict.stderr) == (0, 2, True, True)


def test_namespaces_can_be_left_out(tmp_path):
    (path := tmp_path / "p.yaml").write_text("policies: [{use: read-only-root, excludeNamespaces: [old, older]}]")
    placed = (pod() | {"metadata": {"name": "a", "namespace": name}} for name in ("old", "new"))
    assert [admit(path, obj).allowed for obj in placed] == [True, False]
    with pytest.raises(LoadError, match="leaves out every namespace"):
        library.read_only_root(namespaces=["a"], exclude_namespaces=["a"])


@pytest.mark.parametrize(
    ("written", "known", "meant"),
    [
        ("excludedNamespaces", ["namespaces", "excludeNamespaces"], "excludeNamespaces"),
        ("skipNamespaces", ["namespaces", "excludeNamespaces"], "excludeNamespaces"),
        ("includeNamespaces", ["namespaces", "excludeNamespaces"], "namespaces"),
        ("namespace", ["namespaces", "excludeNamespaces"], "namespaces"),
        *((written, ["namespaces", "names"], None) for written in ("exludeNamespaces", "notNames", "ignorenamespaces")),
        ("disallow", ["allow"], None),
        ("minimum", ["maximum"], None),
    ],
)
def test_a_suggestion_never_means_the_opposite(written, known, meant):
    assert closest(written, known) == meant


@pytest.mark.parametrize(
    ("made", "change", "words"),
    [
        ("library.pinned_images(name='own')", "operations: [DELETE]", "keep bad objects from being deleted"),
        ("library.default_labels(name='own', labels={'a': 'b'})", "operations: [DELETE]", "no object to mutate"),
        ("mutate('pods', name='own')(print)", "operations: [CREATE, DELETE]", "no object to mutate"),
    ],
)
def test_a_policy_file_cannot_give_what_python_would_refuse(tmp_path, made, change, words):
    (tmp_path / "a.py").write_text(f"from webhookd import library, mutate\nown = {made}")
    (tmp_path / "b.yaml").write_text(f"policies: [{{use: own, {change}}}]")
    with pytest.raises(LoadError, match=f"b.yaml:1: .*{words}"):
        load([tmp_path])


def test_a_built_in_that_a_file_configures_is_made_anew(tmp_path):
    (tmp_path / "a.py").write_text("from webhookd import library\nown = library.pinned_images(name='own')")
    (tmp_path / "b.yaml").write_text("policies: [{use: own, operations: ['*']}]")
    assert not admit(tmp_path, pod(image="web"), operation="DELETE").matched


@pytest.mark.parametrize(
    ("expression", "version"),
    [
        ("isIP(request.name)", "1.31"),
        ("format.dns1123Label().validate(request.name).hasValue()", "1.32"),
        ("[1].all(i, v, i < v)", "1.33"),
        ("isSemver(request.name) || isIP(request.name)", "1.34"),
    ],
)
def test_a_match_condition_in_newer_cel_names_the_version_that_it_needs(expression, version):
    policy = library.pinned_images(match_conditions=[{"name": "a", "expression": expression}])
    assert f"an API server before {version} refuses" in load([policy]).warnings[0]
