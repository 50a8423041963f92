"""What `doctor` and `wait` make of Deployments, Pods and Services. With no kubelet here, the test writes each status.

tests/e2e stages the same faults on real nodes.
"""

import asyncio

import pytest
import yaml

from tests.support.api import path_of, simple
from tests.support.installation import render
from webhookd.admin.doctor.evidence import examine
from webhookd.admin.survey import survey_objects
from webhookd.admin.waiting import pending
from webhookd.cluster.client import connect
from webhookd.cluster.credentials import Credentials
from webhookd.installation.names import Installation


class Release:
    """The chart's objects, with the default values."""

    def __init__(self, plane):
        self.plane, self.api = plane, plane.api
        self.name = f"webhookd-{(namespace := plane.new_namespace())}"
        self.namespace = namespace
        chart = render("--no-hooks", release="webhookd-x", namespace="home-x")
        text = chart.replace("webhookd-x", self.name).replace("home-x", namespace)
        self.objects = list(filter(None, yaml.safe_load_all(text)))
        for obj in self.objects:
            self.api.create(obj, obj["metadata"].get("namespace", ""))

    def remove(self):
        for obj in self.objects:
            self.api.call("DELETE", path_of(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace", "")))

    def patch(self, kind, patch):
        return self.api.patch(kind, self.name, self.namespace, patch)

    def set_status(self, kind, name, **status):
        self.api.must("PATCH", f"{path_of(kind, name, self.namespace)}/status", {"status": status})

    def add_pod(self, name, **container):
        template = self.api.get("Deployment", self.name, self.namespace)["spec"]["template"]
        spec = template["spec"] | {"nodeName": "only-node"}
        self.api.create(simple("Pod", name, template["metadata"]["labels"], spec=spec), self.namespace)
        status = {"name": "webhookd", "image": "a", "imageID": "", "ready": False, "restartCount": 0}
        self.set_status("Pod", name, containerStatuses=[status | container])

    def _ask(self, question):
        async def ask():
            async with connect(Credentials(str(self.plane.kubeconfig))) as client:
                return await question(client, Installation(self.name, self.namespace))

        return asyncio.run(ask())

    def doctor(self):
        return "\n".join(map(str, self._ask(lambda client, installation: examine(client, installation, ()))))

    def waits_for(self):
        return pending(self._ask(survey_objects), allow_paused=False)


@pytest.fixture
def release(plane):
    yield (made := Release(plane))
    made.remove()


def test_a_rollout_is_waited_for_until_its_old_pods_are_gone(release):
    assert "is rolling out: 0 of 3 updated" in release.waits_for().reason
    release.add_pod("old", ready=True)
    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 3)
    release.set_status("Deployment", release.name, observedGeneration=1, **counts)
    assert release.waits_for().reason == "no replica leads yet"
    release.api.delete("Pod", "old", release.namespace)
    assert release.waits_for().reason == "old Pods are draining: old"


def test_a_deployment_that_is_scaled_to_zero_or_refused_its_pods(release):
    release.patch("Deployment", {"spec": {"replicas": 0}})
    refused = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}
    release.set_status("Deployment", release.name, observedGeneration=2, conditions=[refused])
    assert release.waits_for().reason.endswith("is scaled to zero")
    for words in ("is scaled to zero", "cannot be created: exceeded quota", "no ready endpoint", "no replica leads"):
        assert words in release.doctor()


@pytest.mark.parametrize(
    ("state", "cause", "is_hopeless"),
    [
        ({"terminated": {"exitCode": 2, "message": "error: a.py:1: bad"}}, "a.py:1: bad", True),
        ({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}, "OOMKilled, exit code 137", True),
        ({"waiting": {"reason": "ErrImagePull", "message": "not found"}}, "ErrImagePull: not found", False),
    ],
)
def test_a_pod_that_does_not_start(release, state, cause, is_hopeless):
    release.add_pod("new", state=state)
    assert release.waits_for()[:2] == (f"the Pod new does not start: {cause}", is_hopeless)
    assert f"the Pod new does not start: {cause}" in release.doctor()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"selector": {"a": "b"}}, "matches no webhookd Pod"),
        ({"ports": [{"port": 80}]}, "has no port 443"),
        ({"ports": [{"port": 443, "targetPort": 1}]}, "the wrong target port, 1; the Pods listen on 9443"),
    ],
)
def test_a_service_that_does_not_lead_to_the_pods(release, spec, words):
    release.add_pod("one", ready=True)
    assert words not in release.doctor()
    release.patch("Service", {"spec": spec})
    assert words in release.doctor()


def test_objects_of_the_chart_that_someone_deleted(release):
    release.add_pod("one", ready=True)
    expected = {"Service": "does not exist", "RoleBinding": "may not get", "PodDisruptionBudget": "no disruption"}
    assert not any(words in release.doctor() for words in expected.values())
    for kind, words in expected.items():
        release.api.delete(kind, release.name, release.namespace)
        assert words in release.doctor()


def test_replicas_that_one_node_can_take_down(release):
    release.add_pod("one", ready=True)
    assert "there is one replica" in release.doctor()
    release.add_pod("two", ready=True)
    assert "all replicas are on the node only-node" in release.doctor()
