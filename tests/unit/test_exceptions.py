"""Exceptions that are as narrow as the need, and YAML that configures Python."""

import subprocess
import sys
import textwrap

import pytest

from tests.support.api import pod
from tests.support.reviews import deployment
from webhookd.errors import LoadError
from webhookd.loading.sources import load
from webhookd.testing import admit

MESHED = pod(
    hostPID=True,
    initContainers=[{"name": "mesh", "image": "istio/proxy:1", "securityContext": {"privileged": True}}],
    containers=[{"name": "web", "image": "corp.test/web:1", "ports": [{"containerPort": 1, "hostPort": 1}]}],
)
MESHED["spec"]["containers"][0]["securityContext"] = {"privileged": True}
ALL = {"hostPID", "initContainers[0].securityContext.privileged", "containers[0].securityContext.privileged"}
ALL |= {"containers[0].ports[0].hostPort"}
TEAM = """
    from typing import Literal
    from webhookd import Violation, validate

    @validate("pods", mode="audit")
    def team(request, *, label_keys: list[str], tier: Literal["web", "batch"] = "web"):
        for key in label_keys:
            if key not in request.labels:
                yield Violation(f"{tier} needs {key}", control=key)
"""


def folder(tmp_path, **files):
    for name, text in files.items():
        (tmp_path / ".".join(name.rsplit("_", 1))).write_text(textwrap.dedent(text))
    return tmp_path


def excepting(tmp_path, criteria):
    text = f"""
        policies: [{{use: pod-security, with: {{level: baseline}}}}, {{use: pinned-images}}]
        exceptions: [{{reason: r, {criteria}}}]
    """
    return folder(tmp_path, p_yaml=text)


@pytest.mark.parametrize(
    ("criteria", "dropped"),
    [
        ("containers: [mesh]", "initContainers"),
        ("containers: [w*], controls: [host-ports]", "hostPort"),
        ("controls: [privileged]", "privileged"),
        ("images: [docker.io/istio/*]", "initContainers"),
        ("images: ['corp*/*']", "nothing"),
        ("images: [istio/proxy]", "initContainers"),
        ("images: ['*/proxy:2', '*.io/proxy*', corp.test/web:2]", "nothing"),
        ("containers: [mesh], images: [corp.test/web]", "nothing"),
        ("containers: ['*'], names: [other]", "nothing"),
        ("controls: [host-namespaces], namespaceSelector: {tier: infra}", "hostPID"),
        ("controls: [host-namespaces], namespaceSelector: {tier: web}", "nothing"),
    ],
)
def test_only_the_matching_violations_are_dropped(tmp_path, criteria, dropped):
    source = excepting(tmp_path, f"policy: pod-security, {criteria}")
    for obj in (MESHED, deployment(MESHED)):
        found = admit(source, obj, namespace_labels={"tier": "infra"}).violations
        assert {violation.field.rpartition("spec.")[2] for violation in found} == {
            field for field in ALL if dropped not in field
        }


def test_an_exception_for_an_image_does_not_pass_to_its_replacement(tmp_path):
    text = (
        "policies: [{use: read-only-root}]\nexceptions: [{policy: read-only-root, images: [docker.io/a:1], reason: r}]"
    )
    source, pinned = folder(tmp_path, p_yaml=text), f"a:1@sha256:{'0' * 64}"
    assert [admit(source, pod(image=image), old=pod(image="a:1")).allowed for image in (pinned, "b:1")] == [True, False]


def test_one_exception_may_name_several_policies(tmp_path):
    gateway = pod(containers=[{"name": "a", "image": "auto", "securityContext": {"privileged": True}}])
    assert admit(excepting(tmp_path, "policy: [pod-security, pinned-images], images: [auto]"), gateway).allowed


@pytest.mark.parametrize(
    ("criteria", "words"),
    [
        ("policy: pod-security, controls: [hostports]", "did you mean 'host-ports'"),
        ("policy: [pod-security, pinned-images], controls: [privileged]", "pinned-images has no control"),
        ("policy: [], names: [a]", "add `policy:`"),
        ("policy: pod-security, namespaceSelector: {}", "is empty"),
    ],
)
def test_an_exception_that_could_not_work_is_refused(tmp_path, criteria, words):
    with pytest.raises(LoadError, match=words):
        load([excepting(tmp_path, criteria)])


def test_names_are_those_of_the_real_pods(tmp_path):
    long = "a" * 61
    source = excepting(tmp_path, f"policy: pod-security, names: [db-0, {long}-*]")
    generated = MESHED | {"metadata": {"name": "a" * 58 + "b7k2q", "generateName": f"{long}-5d4f-"}}
    three = deployment(MESHED, "db", "StatefulSet")
    three["spec"]["replicas"] = 3
    written = (generated, deployment(MESHED, long), deployment(MESHED, "db", "StatefulSet"), three)
    assert [admit(source, obj).allowed for obj in written] == [True, True, True, False]


def test_yaml_sets_the_mode_scope_and_parameters_of_a_python_policy(tmp_path):
    text = """
        policies:
          - {use: team, mode: enforce, with: {labelKeys: [a, b]}, message: see wiki/team, namespaces: [default]}
          - {use: team, name: batch, with: {labelKeys: [c], tier: batch}, mode: warn}
        exceptions: [{policy: team, controls: [b], reason: r}]
    """
    source = folder(tmp_path, rules_py=TEAM, a_yaml=text)
    result = admit(source, pod())
    assert [violation.message for violation in result.violations] == ["web needs a; see wiki/team"]
    assert result.warnings == ["batch: batch needs c"]
    assert admit(source, pod() | {"metadata": {"name": "a", "namespace": "other"}}).allowed


@pytest.mark.parametrize(
    ("item", "words"),
    [
        ("{use: team, with: {labelKeys: {a: b}}}", "a.yaml:1: labelKeys: expected a list"),
        ("{use: team, with: {labelKeys: [a], tier: db}}", "invalid enum value 'db'"),
        ("{use: team, with: {labelKey: [a]}}", "did you mean 'labelKeys'"),
        ("{use: team}", "needs `labelKeys:`"),
        ("{use: teem}", "did you mean 'team'"),
        ("{use: pinned-images}", "nothing fills the parameter label_keys"),
        ("{use: team, with: {labelKeys: [a]}, namespaces: ['team-*']}", "whole names only"),
    ],
)
def test_a_wrong_use_is_named(tmp_path, item, words):
    with pytest.raises(LoadError, match=words):
        load([folder(tmp_path, rules_py=TEAM, a_yaml=f"policies: [{item}]")])


def test_a_relative_import_works_in_the_loader_and_in_pytest(tmp_path):
    (policies := tmp_path / "policies").mkdir()
    common = "from webhookd import Cache\nspaces = Cache('namespaces')"
    team = "from webhookd import validate\nfrom .common import spaces\n"
    team += "team = validate('pods', name='t')(lambda r: str(spaces.list()))"
    folder(policies, common_py=common, team_py=team)
    assert len(load([policies]).caches) == 1
    test = f"""
        from policies.team import team
        from webhookd.testing import admit
        def test_both():
            assert admit([team, "policies"], {pod()}).violations[0].message == "[]"
    """
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder(tmp_path, test_team_py=test), check=True)
