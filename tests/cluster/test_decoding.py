"""What a policy is given offline, beside what the real API server sends to a webhook."""

import copy
import json
import os
import random
import re
from collections import Counter
from pathlib import Path

import jsonpatch
import msgspec
import pytest
import yaml

from tests.support.api import pod, simple
from tests.support.control_plane import ControlPlane
from tests.support.every_kind import EVERY_API, Kind, served_kinds
from tests.support.odd_manifests import QUANTITIES, Varier
from tests.support.other_webhook import OtherWebhook
from tests.support.scale import scaled
from tests.support.tools import KUBERNETES_VERSION
from tests.support.waiting import eventually
from webhookd import validate
from webhookd.admission.review import Attributes, Review, User
from webhookd.cel.meter import Meter
from webhookd.engine.api_server import as_validated
from webhookd.engine.cel_inputs import Inputs
from webhookd.kube.builtin_resources import EXEMPT_GROUP
from webhookd.kube.decoding import table
from webhookd.loading.sources import load
from webhookd.offline.manifests import read_inputs
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.offline.requests import review_of

pytestmark = [
    pytest.mark.xdist_group("decoding"),
    pytest.mark.skipif(table().kubernetes != KUBERNETES_VERSION, reason="the table is of another Kubernetes"),
]

ADMIN = User("admin", "admin", ("system:masters", "system:authenticated"))
POLICIES = load([validate("pods", name="any")(lambda request: None)])
COMMON = """
    Pod Deployment StatefulSet DaemonSet Job CronJob Service Ingress NetworkPolicy ConfigMap Secret Namespace Role
    RoleBinding ServiceAccount PersistentVolumeClaim ResourceQuota LimitRange HorizontalPodAutoscaler StorageClass
    PodDisruptionBudget CustomResourceDefinition
"""
# docs/guides/checking.md lists these. The API server makes up the first. The rest are retired, or need a feature gate.
MADE_UP = re.compile(
    r"(/metadata/(uid|creationTimestamp|resourceVersion)|controller-uid|/clusterIP(s/0)?|[nN]odePort|TransitionTime|timeAdded)$"
)
DROPPED = """
    fileKeyRef hostnameOverride podCertificate restartPolicyRules stopSignal Container.restartPolicy Volume.image
    RollingUpdateStatefulSetStrategy.maxUnavailable bindingConditions bindingFailureConditions bindsToNode
    allowMultipleAllocations distinctAttribute extendedResourceName perDeviceNodeSelection sharedCounters
    consumesCounters requestPolicy ExactDeviceRequest.capacity DeviceSubRequest.capacity DeviceRequest.capacity
    tolerance deprecatedTopology configSource NodeStatus.config qosClass
"""


class Server:
    """Its last webhook refuses each write unless `stores` is set, so that ordinary writes leave nothing behind."""

    def __init__(self, plane):
        self.api, self.stores, self.given, self._seen = plane.api, False, [], {}
        self.openapi = plane.api.must("GET", "/openapi/v2")
        self.kinds = served_kinds(self.openapi)

    def answer(self, path, request):
        if request["userInfo"]["username"] != "admin":
            return None
        self._seen[path] = request
        return None if path == "/mutate" or self.stores else False

    def store(self, manifest):
        self.stores, kind = True, self.kind_of(manifest)
        stored = self.api.must("POST", kind.path("default"), manifest)
        self.stores = False
        self.given.append(manifest)
        return stored

    def kind_of(self, manifest):
        return next(
            one for one in self.kinds if (one.api_version, one.kind) == (manifest["apiVersion"], manifest["kind"])
        )

    def send(self, method, path, body, headers=None):
        self._seen = {}
        reply = self.api.call(method, path, body, headers)
        return self._seen, reply

    def compare(self, manifest, old=None, operation=None):
        """Return the stages that the manifest reached."""
        kind, name = self.kind_of(manifest), (manifest.get("metadata") or {}).get("name", "")
        if operation == "DELETE":
            seen, reply = self.send("DELETE", kind.path("default", name), None)
        elif old:
            as_apply_does = {"Content-Type": "application/strategic-merge-patch+json"}
            seen, reply = self.send("PATCH", kind.path("default", name), manifest, as_apply_does)
        else:
            dry_run = "?dryRun=All" * (kind.group == EXEMPT_GROUP)
            seen, reply = self.send("POST", kind.path("default") + dry_run, manifest)
        if not (seen or reply.ok):
            return []
        for_mutators = review_of(OfflineCluster(POLICIES, self.given), copy.deepcopy(manifest), old, operation, ADMIN)
        ours = {"/mutate": for_mutators, "/validate": as_validated(for_mutators)}
        if not seen:  # no webhook is sent these kinds
            assert not (found := differences(ours["/validate"].object, reply.body)), f"{found}\n{json.dumps(manifest)}"
            return ["/validate"]
        for stage, request in seen.items():
            theirs = Review(msgspec.json.decode(json.dumps(request), type=Attributes))
            found = differences(*map(as_a_policy_sees_it, (ours[stage], theirs)))
            assert not found, f"{stage}: {found}\n{json.dumps(manifest)}"
        return list(seen)


def as_a_policy_sees_it(review):
    inputs = Inputs(review, Meter(), {}, {})
    seen = {name: inputs[name] for name in ("object", "oldObject", "request")}
    if review.attributes.operation == "DELETE":  # the API server fills in some of these for a Pod
        seen["request"]["options"] = {key: seen["request"]["options"][key] for key in ("apiVersion", "kind")}
    return seen


def differences(ours, theirs):
    def comparable(value):
        text = re.sub(r"(kube-api-access-|generated-)[a-z0-9]{5}", r"\1xxxxx", json.dumps(value))
        text = re.sub(r'"name": "[0-9a-f-]{36}"', '"name": "a uid"', text)  # of a LimitRange that has none
        return json.loads(
            text, object_hook=lambda one: {key: item for key, item in one.items() if key != "managedFields"}
        )

    return [
        change
        for change in jsonpatch.make_patch(comparable(ours), comparable(theirs))
        if not (change["op"] == "replace" and MADE_UP.search(change["path"]))
    ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoding")
    with ControlPlane(folder, *EVERY_API) as plane, OtherWebhook(folder, (made := Server(plane)).answer) as webhook:
        plane.api.create(simple("ServiceAccount", "default"), "default")
        for path, kind in (("/mutate", "Mutating"), ("/validate", "Validating")):
            entry = webhook.entry(path, ["*"], ["CREATE", "UPDATE", "DELETE"])
            plane.api.create(simple(f"{kind}WebhookConfiguration", "capture", webhooks=[entry]))
        probe = "POST", "/api/v1/namespaces/default/configmaps?dryRun=All", simple("ConfigMap")
        eventually(lambda: len(made.send(*probe)[0]) == 2)
        yield made


def test_the_table_has_every_kind_and_field_that_is_served(server):
    assert {f"{kind.api_version}/{kind.kind}" for kind in server.kinds} == table().kinds.keys()
    declared = {
        ".".join(name.split(".")[-3:]): one.get("properties") for name, one in server.openapi["definitions"].items()
    }
    assert all(
        struct.fields.keys() == declared[name.partition("#")[0]].keys() for name, struct in table().types.items()
    )


def test_generated_manifests_reach_a_policy_as_they_reach_a_webhook(server, figure):
    reached, wrong = Counter(), []
    for kind in server.kinds:
        seeded = random.Random(f"{kind.api_version}/{kind.kind}{os.environ.get('SEED', '')}")
        # In its first version, an autoscaler keeps a part of its status in annotations.
        status = ["status"] * (kind.api_version == "autoscaling/v1")
        varier = Varier(server.openapi, seeded, {"managedFields", "namespace", *DROPPED.split(), *status})
        count = scaled(40 if kind.kind in COMMON.split() else 1, 1000 if "ontainers" in str(kind.sample()) else 150)
        for number in range(count):
            manifest = varier.vary(kind.sample(), kind.definition, number and seeded.choice([1, 2, 3, 30]))
            try:
                stages = server.compare(manifest)
            except AssertionError as error:
                wrong.append(f"{kind.api_version} {kind.kind} {error}"[:3000])
            else:
                reached.update(stages)
                assert stages or number, f"the sample of {kind} reached no webhook"
    assert not wrong, "\n\n".join([f"{len(wrong)} differ", *wrong[:20]])
    assert reached["/mutate"] > reached["/validate"] > reached["/mutate"] / 4
    figure(f"manifests of {len(server.kinds)} kinds that were alike, by the stage that they reached: {dict(reached)}")


def test_quantities_are_respelt_alike(server):
    seeded = random.Random(3)
    suffixes = ["", "m", "u", "n", "k", "M", "G", "Ki", "Mi", "Gi", "Ti", "e3", "e-3", "E2", "e-10"]
    numbers = (
        seeded.choice([seeded.randrange(20), seeded.randrange(5000), 1024, 1000]) / seeded.choice([1, 1, 2, 10, 1000])
        for _ in range(2000)
    )
    texts = [
        *QUANTITIES,
        *(f"{seeded.choice(['', '', '-', '+'])}{number:g}{seeded.choice(suffixes)}" for number in numbers),
    ]
    assert server.compare(simple("ResourceQuota", spec={"hard": {f"r{at}": text for at, text in enumerate(texts)}}))
    volumes = [{"name": f"v{at}", "emptyDir": {"sizeLimit": text}} for at, text in enumerate(texts)]
    assert server.compare(pod(volumes=volumes))  # these are not rounded to thousandths


def test_what_depends_on_other_objects_and_fields_is_alike(server):
    for manifest in yaml.safe_load_all((Path(__file__).parents[1] / "fixtures/dependent-defaults.yaml").read_text()):
        if manifest["metadata"].get("name", "").startswith("given") or manifest["kind"] == "CustomResourceDefinition":
            server.store(manifest)
            server.kinds.append(Kind("given.example.com", "v1", "Person", "people", True, ""))
        else:
            eventually(lambda manifest=manifest: server.compare(manifest) == ["/mutate", "/validate"], 10)
    server.kinds = served_kinds(server.openapi)


@pytest.mark.parametrize(
    "kind",
    ["Pod", "Deployment", "DaemonSet", "Job", "Service", "ConfigMap", "Namespace", "PersistentVolumeClaim", "Ingress"],
)
def test_updates_and_deletions_are_alike(server, kind):
    manifest = next(one for one in server.kinds if one.kind == kind).sample()
    manifest["metadata"] = {"name": "updated", "labels": {"a": "b"}}
    if kind == "Service":
        manifest["spec"] |= {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
    stored = server.store(manifest)
    # The stored object alone must tell what was chosen for it. Only an Ingress may lose its class on purpose.
    given, server.given = server.given, [one for one in server.given if one["kind"] == "IngressClass"]
    changed = json.loads(
        json.dumps(manifest).replace('"b"', '"c"').replace("nginx:1", "nginx:1" if kind == "Job" else "nginx:2")
    )
    assert server.compare(changed, stored) == ["/mutate", "/validate"]
    server.given = given
    assert server.compare(stored, operation="DELETE") == ["/mutate", "/validate"]


@pytest.mark.skipif("MANIFESTS" not in os.environ, reason="set MANIFESTS to a folder of rendered charts")
def test_rendered_charts_are_alike(server, figure):
    reached = Counter()
    for file in sorted(Path(os.environ["MANIFESTS"]).glob("*.yaml")):
        manifests = [one.obj for one in read_inputs([str(file)]).manifests]
        for manifest in (one for one in manifests if f"{one['apiVersion']}/{one['kind']}" in table().kinds):
            manifest["metadata"].pop("namespace", None)
            is_account = manifest["kind"] == "ServiceAccount" and not server.api.get(
                "ServiceAccount", manifest["metadata"]["name"], "default"
            )
            reached.update(server.compare(manifest) or ["refused"])
            if is_account:
                server.store(manifest)
    figure(f"charts' manifests that were alike, by the stage that they reached: {dict(reached)}")
    assert reached["/validate"]
