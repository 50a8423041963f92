"""Exceptions that are as narrow as the need, and YAML that configures Python."""

import json
import subprocess
import sys
import textwrap

import pytest

from tests.support.api import pod
from tests.support.reviews import deployment, review
from tests.unit.test_check import check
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
        ("policy: pod-security, workloads: [Job/a]", "add `namespaces`"),
        ("policy: pod-security, namespaces: [a], workloads: [Deploymnt/a]", "did you mean 'Deployment'"),
        ("policy: pod-security, namespaces: [a], workloads: ['Job/a-*']", "with no wildcard"),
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


def allowed(tmp_path, policies, exception, *objects, **options):
    source = folder(tmp_path, p_yaml=json.dumps({"policies": policies, "exceptions": [exception | {"reason": "r"}]}))
    return [admit(source, obj, **options).allowed for obj in objects]


DIGEST = f"@sha256:{'3' * 64}"


@pytest.mark.parametrize(
    ("pattern", "covered", "uncovered"),
    [
        ("*", ["a"], ["A B", "a_b.c/d:", ""]),
        (
            "*.corp.test/*",
            ["eu.corp.test/a"],
            ["x_y.test/eu.corp.test/a", "docker.io/eu.corp.test/a", "a.corp.test./b"],
        ),
        ("team*/*", ["team/a", "docker.io/teams/a"], ["TEAM/a", "team:5000/a", "team.test/a"]),
        ("local*/a", ["local/a"], ["localhost/a"]),
        ("corp.test/a:1*", ["corp.test/a:1.2", f"corp.test/a:1{DIGEST}"], [f"corp.test/a{DIGEST}", "corp.test/a:2"]),
        ("corp.test/*:3*", ["corp.test/a:3"], [f"corp.test/a{DIGEST}"]),
        (f"corp.test/a{DIGEST}", [f"corp.test/a:9{DIGEST}"], ["corp.test/a:9", f"corp.test/a@sha256:{'4' * 64}"]),
        (f"corp.test/a:1{DIGEST}", [f"corp.test/a:1{DIGEST}"], [f"corp.test/a:2{DIGEST}", "corp.test/a:1"]),
    ],
)
def test_an_image_pattern_covers_what_it_says_and_no_more(tmp_path, pattern, covered, uncovered):
    pods = [pod(image=image) for image in (*covered, *uncovered)]
    found = allowed(tmp_path, [{"use": "read-only-root"}], {"policy": "read-only-root", "images": [pattern]}, *pods)
    assert found == [True] * len(covered) + [False] * len(uncovered)


BY_WORKLOAD = [{"use": "pinned-images"}, {"use": "required-labels", "with": {"keys": ["a"]}, "resources": ["*"]}]


def for_workload(name):
    return {"policy": ["pinned-images", "required-labels"], "namespaces": ["default"], "workloads": [name]}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"])
def test_an_exception_for_a_workload_covers_it_and_its_pods_and_no_neighbour(tmp_path, kind):
    other_kind = "DaemonSet" if kind != "DaemonSet" else "Job"
    written = [("shop", kind), ("shop-api", kind), ("shop-5d4f", kind), ("shop-1", kind), ("shop", other_kind)]
    workloads = [deployment(pod(image="web"), *each) for each in written]
    elsewhere = workloads[0] | {"metadata": {"name": "shop", "namespace": "other"}}
    found = allowed(tmp_path, BY_WORKLOAD, for_workload(f"{kind.lower()}/shop"), *workloads, elsewhere)
    assert found == [True, False, False, False, False, False]


def test_an_owner_counts_only_from_its_controller_or_if_an_update_keeps_it(tmp_path):
    def owned(image="web", owner="shop-5d4f", **changes):
        made = pod(image=image, labels={"pod-template-hash": owner.removeprefix("shop-")})
        reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": "1", "controller": True}
        made["metadata"]["ownerReferences"] = [reference | changes]
        return made

    def judged(*objects, **options):
        return allowed(tmp_path, BY_WORKLOAD, for_workload("Deployment/shop"), *objects, **options)

    controllers = "system:serviceaccount:kube-system:"
    odd = [owned(owner="shop-api-5d4f"), owned(controller=False), owned(apiVersion="example.com/v1")]
    assert judged(owned(), *odd, user=f"{controllers}replicaset-controller") == [True, False, False, False]
    users = ("system:kube-controller-manager", f"{controllers}job-controller", "ada")
    assert [judged(owned(), user=user)[0] for user in users] == [True, False, False]
    assert judged(owned("new"), owned("new", uid="2"), pod(image="new"), old=owned()) == [True, False, False]
    assert judged(owned("new"), old=pod(image="web")) == [False]


def cel_rule(expression, resources=("pods",)):
    variables = [{"name": "all", "expression": "object.spec.containers + object.spec.?initContainers.orValue([])"}]
    variables += [{"name": "tagged", "expression": "variables.all.all(c, c.image.contains(':'))"}]
    given = {"variables": variables, "validations": [{"expression": expression}]}
    return [{"name": "rule", "use": "cel", "resources": resources, "with": given}]


def with_mesh(own_image, **spec):
    return pod(containers=[{"name": "mesh", "image": "vendor.test/mesh"}, {"name": "web", "image": own_image}], **spec)


@pytest.mark.parametrize("criterion", [{"containers": ["mesh"]}, {"images": ["vendor.test/*"]}])
@pytest.mark.parametrize(
    "expression",
    [
        "variables.all.all(c, c.image.contains(':'))",
        "variables.tagged",
        "!object.spec.containers.exists(c, !c.image.contains(':'))",
        "[object.spec.containers].all(list, list.all(c, c.image.split(':')[1] != ''))",
        "!has(object.spec.containers) || object.spec.containers.all(c, c.image.contains(':'))",
    ],
)
def test_a_cel_rule_passes_over_the_excepted_containers_only(tmp_path, expression, criterion):
    policies, exception = cel_rule(f"({expression}) && !has(object.spec.hostPID)"), {"policy": "rule"} | criterion
    objects = [with_mesh("a:1"), deployment(with_mesh("a:1")), with_mesh("a"), with_mesh("a:1", hostPID=True)]
    assert allowed(tmp_path, policies, exception, *objects) == [True, True, False, False]
    assert not load([tmp_path]).mistakes


@pytest.mark.parametrize(
    ("expression", "is_allowed"),
    [
        ("!variables.all.exists(c, c.name == 'mesh') || variables.tagged", False),
        ("variables.tagged", False),
        ("size(variables.all.filter(c, !c.image.contains(':'))) == 0", False),
        (
            "variables.all.filter(c, c.name == 'mesh').all(m, variables.all.all(c, c.image.contains(m.name + ':')))",
            False,
        ),
        ("variables.all.filter(c, c.name == 'mesh').all(m, has(m.command) && has(object.spec.hostPID))", False),
        ("object.spec.containers[0].image.contains(':') && object.spec.containers[1].image.contains(':')", False),
        ("object.spec.containers[0].image.contains(':')", True),
    ],
)
def test_an_excepted_container_excuses_only_itself(tmp_path, expression, is_allowed):
    (rule,) = cel_rule(expression)
    rule["with"]["validations"][0]["field"] = "spec.containers[0].image"
    assert allowed(tmp_path, [rule], {"policy": "rule", "containers": ["mesh"]}, with_mesh("a")) == [is_allowed]


def test_an_excepted_violation_does_not_use_up_the_excuse_of_an_old_one(tmp_path):
    old = with_mesh("a:1")
    for container in old["spec"]["containers"]:
        container["securityContext"] = {"privileged": True}
    policies, exception = [{"use": "pod-security", "with": {"level": "baseline"}}], {"containers": ["mesh"]}
    assert allowed(tmp_path, policies, exception | {"policy": "pod-security"}, old, old=old) == [True]


def test_a_job_that_is_named_with_a_date_is_not_a_cron_jobs(tmp_path):
    jobs = [deployment(pod(image="web"), f"shop-{suffix}", "Job") for suffix in ("20261229", "1798500000")]
    assert allowed(tmp_path, BY_WORKLOAD, for_workload("CronJob/shop"), *jobs) == [False, False]


@pytest.mark.parametrize(
    ("policies", "exception", "words"),
    [
        (cel_rule("size(object.spec.containers) < 3"), {"images": ["a"]}, "violations is in a container"),
        (cel_rule("variables.all.map(c, c.image).all(i, i != '')"), {"images": ["a"]}, "violations is in a container"),
        ([{"use": "service-types", "name": "rule"}], {"containers": ["a"]}, "violations is in a container"),
        (cel_rule("true"), {"names": ["Deployment/a"]}, "write `workloads: [Deployment/a]`"),
        (cel_rule("true", ["services"]), {"workloads": ["Job/a"], "namespaces": ["a"]}, "neither those workloads"),
        (cel_rule("true", ["nodes"]), {"namespaces": ["a"]}, "is in no namespace"),
    ],
)
def test_an_exception_that_can_never_apply_is_a_mistake(tmp_path, policies, exception, words):
    allowed(tmp_path, policies, {"policy": "rule"} | exception)
    (mistake,) = load([tmp_path]).mistakes
    assert (f"{tmp_path}/p.yaml:1: " in mistake, words in mistake) == (True, True)
    assert [check("-", *flags, policies=tmp_path, given=pod()).exit_code for flags in ([], ["--strict"])] == [0, 2]


def test_a_tag_and_a_workloads_name_get_a_note_and_check_sees_the_workload(tmp_path):
    source = excepting(tmp_path, "policy: pod-security, names: [shop, db-0, web-*], images: ['a:1', b, 'c:1@*']")
    assert [("digest after a:1" in text, "Deployment/shop" in text) for text in load([source]).warnings] == [
        (True, False),
        (False, True),
    ]
    done = check("-", "--strict", policies=source, given=deployment(MESHED, "shop", "DaemonSet"))
    assert (done.exit_code, "write `workloads: [DaemonSet/shop]`" in done.stderr) == (2, True)


def test_a_subresource_of_another_kind_goes_by_the_labels_of_its_object(tmp_path):
    policies, exception = cel_rule("false", ["pods/eviction"]), {"policy": "rule", "labels": {"spare": "yes"}}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web", "labels": {"spare": "yes"}}}
    sent = review(eviction, resource="pods/eviction", name="web", namespace="default")
    given = ([pod(labels={"spare": "yes"})], [pod()])
    assert [allowed(tmp_path, policies, exception, sent, cached=pods)[0] for pods in given] == [True, False]
    with pytest.raises(LoadError, match="pods/web or the Namespace default was not given"):
        allowed(tmp_path, policies, exception, sent)


def test_a_refusal_says_when_the_exception_that_would_have_covered_it_expired(tmp_path):
    exception = {"policy": "pinned-images", "names": ["old"], "reason": "r", "expires": "2020-01-31"}
    (file := tmp_path / "p.yaml").write_text(
        json.dumps({"policies": [{"use": "pinned-images"}], "exceptions": [exception]})
    )
    said = [admit(file, pod(name, image="nginx")).violations[0].message for name in ("old", "other")]
    assert ["its exception expired at 2020-02-01T00:00:00Z" in one for one in said] == [True, False]
