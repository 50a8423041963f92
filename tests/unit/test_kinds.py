import subprocess
import sys

import pytest

from tests.support.api import pod
from webhookd import Violation
from webhookd.kinds import NetworkPolicy, Pod


def test_absent_fields_are_falsy_all_the_way_down_and_reading_changes_nothing():
    obj = pod()
    view = Pod(obj)
    assert not view.spec.containers[0].securityContext.capabilities.add
    assert (view.spec.securityContext.runAsUser, view.spec.nodeName) == (None, "")
    assert (list(view.spec.volumes), dict(view.metadata.annotations)) == ([], {})
    assert not Pod(None).spec.containers
    assert obj == pod()


def test_a_misspelt_field_is_an_error_with_a_suggestion():
    with pytest.raises(AttributeError, match="did you mean 'privileged'"):
        _ = Pod(pod()).spec.containers[0].securityContext.priviliged
    with pytest.raises(AttributeError, match="did you mean 'hostNetwork'"):
        Pod(pod()).spec.hostnetwork = True


def test_assignment_creates_parents_and_unknown_fields_survive():
    obj = pod(future={"a": 1}, initContainers=[{"name": "init"}])
    view = Pod(obj)
    web = view.spec.containers[0]
    view.spec.containers.insert(0, {"name": "first"})
    web.resources.limits["memory"] = "1Gi"
    for value in "12":
        web.env.upsert({"name": "A", "value": value})
    view.spec.tolerations += [{"key": "spot"}]
    web.image = None
    assert obj["spec"]["containers"][1] == {
        "name": "web",
        "resources": {"limits": {"memory": "1Gi"}},
        "env": [{"name": "A", "value": "2"}],
    }
    assert (view.spec["future"], obj["spec"]["tolerations"]) == ({"a": 1}, [{"key": "spot"}])
    assert [Violation("no", field=each.securityContext).field for each in view.all_containers[:2]] == [
        "spec.initContainers[0].securityContext",
        "spec.containers[0].securityContext",
    ]


def test_a_keyword_takes_an_underscore():
    assert NetworkPolicy({"spec": {"ingress": [{"from": [{"podSelector": {}}]}]}}).spec.ingress[0].from_[0].podSelector


def test_mypy_sees_the_misspelling_and_nothing_else(tmp_path):
    program = """from webhookd.kinds import Pod
pod = Pod({})
pod.spec.securityContext = {"runAsUser": 1}
pod.spec.containers.upsert({"name": "a"}).image.startswith("a")
print([each.securityContext.priviliged for each in pod.spec.containers])
"""
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--config-file=", f"--cache-dir={tmp_path}", "-c", program],
        capture_output=True,
        text=True,
        check=False,
    )
    assert [line for line in done.stdout.splitlines() if "error:" in line] == [done.stdout.splitlines()[0]]
    assert done.stdout.startswith('<string>:5: error: "SecurityContext" has no attribute "priviliged"')


def test_a_view_of_the_wrong_kind_is_an_error():
    with pytest.raises(TypeError, match="this is a Pod"):
        NetworkPolicy(pod())
