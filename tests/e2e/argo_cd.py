"""A whole life as an Argo CD Application."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from tests.e2e.installers import install_and_upgrade
from tests.e2e.lab import CHART, CONFIGURATIONS, NAMESPACE, POLICIES, run
from tests.e2e.mutations import HOST_PID, PLAIN, mutated, native_objects, serves_native_mutation
from tests.support.waiting import eventually, throughout

AT_REST_SECONDS = 300


def argo_cd(lab):
    if not lab.has("Argo CD", "E2E_ARGOCD_NAMESPACE"):
        return
    with tempfile.TemporaryDirectory() as folder:
        application = Application(lab, Path(folder), os.environ["E2E_ARGOCD_NAMESPACE"])

        def deploy(policies):
            application.sync({"common.py": "common.py", "version.py": f"{policies}.py"})

        install_and_upgrade(lab, "Argo CD", deploy)
        with lab.writing("Argo CD: five minutes of self-heal"):
            application.rests(AT_REST_SECONDS)
        with lab.writing("Argo CD: deleting the Application") as writer:
            writer.armed = False
            application.delete()


def argo_cd_native(lab):
    """The leader writes the MutatingAdmissionPolicy, so Argo CD must neither prune it nor miss its API."""
    if not lab.has("Argo CD with gates.native", "E2E_ARGOCD_NAMESPACE"):
        return
    is_served = serves_native_mutation(lab)
    title = f"Argo CD with gates.native, {'with' if is_served else 'without'} its API"
    with tempfile.TemporaryDirectory() as folder:
        application = Application(lab, Path(folder), os.environ["E2E_ARGOCD_NAMESPACE"])
        application.sync({"mutators.yaml": "mutators.yaml"}, gates={"native": True})
        eventually(lambda: ("not in use" not in native_state(lab)) == is_served, 60, "the state of native mutation")
        lab.note(f"{title}: {native_state(lab)}")
        with lab.writing(f"{title}: self-heal", good=[PLAIN], forbidden=HOST_PID):
            objects = native_objects(lab, "jsonpath={..uid}") if is_served else ""
            application.rests(45)
            mutated(lab)
            assert not is_served or objects == native_objects(lab, "jsonpath={..uid}") != ""
        with lab.writing(f"{title}: deletion", good=[PLAIN], forbidden=HOST_PID) as writer:
            writer.armed = False
            application.delete()
        eventually(lambda: not (is_served and native_objects(lab)), 90, "the end of the native policy")


def native_state(lab):
    return json.loads(lab.webhookd("status", "-o", "json", check=False).stdout)["native"]


class Application:
    """Its repository is a folder, so Argo CD's repo server must run on this machine."""

    def __init__(self, lab, repository, namespace):
        self.namespace = namespace
        self._lab, self._repository = lab, repository
        shutil.copytree(CHART, repository / "chart")
        self._git("init", "--initial-branch=main")

    def sync(self, files, **more):
        name, _, tag = self._lab.image.rpartition(":")
        values = {
            "image": {"repository": name, "tag": tag},
            "policies": {file: (POLICIES / source).read_text() for file, source in files.items()},
        }
        (self._repository / "chart/mine.yaml").write_text(json.dumps(values | more))
        self._git("add", ".")
        self._git("-c", "user.name=e2e", "-c", "user.email=e2e@example.com", "commit", "-m", "Set the values")
        self._lab.kubectl("apply", "-n", self.namespace, "-f", "-", text=json.dumps(self._manifest()))
        revision = self._git("rev-parse", "HEAD").strip()

        def has_finished():
            operation = self._status().get("operationState", {})
            return operation.get("syncResult", {}).get("revision") == revision and operation["phase"] == "Succeeded"

        eventually(lambda: has_finished() and self.is_synced(), 300, "the sync", every=1)

    def rests(self, seconds):
        before = self.history()
        throughout(lambda: self.is_synced() and self.history() == before, seconds, every=5)

    def delete(self):
        self._lab.kubectl("delete", "application/webhookd", "-n", self.namespace)
        self._lab.assert_nothing_left()

    def is_synced(self):
        status = self._status()
        return (status["sync"]["status"], status["health"]["status"]) == ("Synced", "Healthy")

    def history(self):
        """Changes when Argo CD syncs, and when anyone writes a configuration. Also asks Argo CD to compare again."""
        self._lab.kubectl(
            "annotate", "application/webhookd", "-n", self.namespace, "--overwrite", "argocd.argoproj.io/refresh=normal"
        )
        versions = self._lab.kubectl("get", *CONFIGURATIONS, "-o", "jsonpath={.items[*].metadata.resourceVersion}")
        return self._status()["operationState"]["startedAt"], versions

    def _status(self):
        found = self._lab.kubectl("get", "application/webhookd", "-n", self.namespace, "-o", "json")
        return json.loads(found).get("status", {})

    def _git(self, *arguments):
        return run("git", "-C", self._repository, *arguments).stdout

    def _manifest(self):
        source = {"repoURL": self._repository.as_uri(), "targetRevision": "main", "path": "chart"}
        return {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {
                "name": "webhookd",
                "finalizers": ["resources-finalizer.argocd.argoproj.io"],
                "annotations": {"argocd.argoproj.io/refresh": "normal"},
            },
            "spec": {
                "project": "default",
                "source": {**source, "helm": {"valueFiles": ["mine.yaml"]}},
                "destination": {"server": "https://kubernetes.default.svc", "namespace": NAMESPACE},
                "syncPolicy": {"automated": {"prune": True, "selfHeal": True}, "syncOptions": ["CreateNamespace=true"]},
            },
        }
