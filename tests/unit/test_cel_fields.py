import json

import pytest

from webhookd.kube.resources import parse_resource
from webhookd.loading.cel_fields import unguarded_fields
from webhookd.loading.sources import load


def mistakes_in(folder, expression, resources):
    rule = {"use": "cel", "resources": resources, "with": {"validations": [{"expression": expression}]}}
    (source := folder / "rule.yaml").write_text(json.dumps({"policies": [rule]}))
    return load([source]).mistakes


@pytest.mark.parametrize(
    ("expression", "meant"),
    [
        ("!has(object.spec.hostnetwork)", "hostNetwork"),
        ("!oldObject.spec.?hostPid.orValue(false)", "hostPID"),
        ("object.spec.containers.all(c, !has(c.securityContext.priviledged))", "privileged"),
        ("object.spec.?volumes.orValue([]).all(v, !has(v.hostpath))", "hostPath"),
        ("!has(object.spec.containers[0].comand)", "command"),
    ],
)
def test_a_misspelt_field_is_a_mistake(tmp_path, expression, meant):
    (mistake,) = mistakes_in(tmp_path, expression, ["pods"])
    assert mistake.endswith(f"write {meant}")


@pytest.mark.parametrize(
    ("expression", "resources"),
    [
        ("!has(object.spec.fieldOfNextYear)", ["pods"]),
        ("!has(object.metadata.labels.names)", ["pods"]),
        ("!has(object.spec.hostnetwork)", ["pods", "widgets.example.com"]),
        ("!has(object.spec.replicas)", ["pods", "deployments"]),
        ("[{'specs': 1}].all(object, has(object.specs))", ["pods"]),
    ],
)
def test_a_field_that_may_exist_is_none(tmp_path, expression, resources):
    assert mistakes_in(tmp_path, expression, resources) == ()


@pytest.mark.parametrize(
    ("expression", "fields"),
    [
        ("object.metadata.labels.a == 'b'", ["labels"]),
        ("object.spec.volumes.exists(v, v.hostPath.path == '/')", ["hostPath", "volumes"]),
        ("has(object.spec.securityContext.runAsUser) || object.spec.hostPID", ["hostPID", "securityContext"]),
        ("has(object.metadata.labels) && 'a' in object.metadata.labels", []),
        ("object.spec.?volumes.orValue([]).exists(v, has(v.hostPath))", []),
        ("object.?spec.securityContext.seLinuxOptions.hasValue()", []),
        ("object.spec.containers.exists(c, c.image == 'a')", []),
    ],
)
def test_a_field_that_a_condition_reads_with_no_guard_is_found(expression, fields):
    assert sorted(unguarded_fields([expression], [parse_resource("pods")])) == fields
