"""A whole life as an Argo CD Application, with the chart's default values."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from tests.e2e.installers import install_and_upgrade
from tests.e2e.lab import CHART, CONFIGURATIONS, NAMESPACE, POLICIES, run
from tests.support.waiting import eventually, throughout

AT_REST_SECONDS = 300


def argo_cd(lab):
    if not lab.has("Argo CD", "E2E_ARGOCD_NAMESPACE"):
        return
    with tempfile.TemporaryDirectory() as folder:
        application = Application(lab, Path(folder), os.environ["E2E_ARGOCD_NAMESPACE"])
        install_and_upgrade(lab, "Argo CD", application.sync)
        with lab.writing("Argo CD: five minutes of self-heal"):
            before = application.history()
            throughout(lambda: application.is_synced() and application.history() == before, AT_REST_SECONDS, every=5)
        with lab.writing("Argo CD: deleting the Application") as writer:
            writer.armed = False
            lab.kubectl("delete", "application/webhookd", "-n", application.namespace)
            lab.assert_nothing_left()


class Application:
    """Its repository is a folder, so Argo CD's repo server must run on this machine."""

    def __init__(self, lab, repository, namespace):
        self.namespace = namespace
        self._lab, self._repository = lab, repository
        shutil.copytree(CHART, repository / "chart")
        self._git("init", "--initial-branch=main")

    def sync(self, policies):
        name, _, tag = self._lab.image.rpartition(":")
        files = {"common.py": "common.py", "version.py": f"{policies}.py"}
        values = {
            "image": {"repository": name, "tag": tag},
            "policies": {file: (POLICIES / source).read_text() for file, source in files.items()},
        }
        (self._repository / "chart/mine.yaml").write_text(json.dumps(values))
        self._git("add", ".")
        self._git("-c", "user.name=e2e", "-c", "user.email=e2e@example.com", "commit", "-m", policies)
        self._lab.kubectl("apply", "-n", self.namespace, "-f", "-", text=json.dumps(self._manifest()))
        revision = self._git("rev-parse", "HEAD").strip()

        def has_finished():
            operation = self._status().get("operationState", {})
            return operation.get("syncResult", {}).get("revision") == revision and operation["phase"] == "Succeeded"

        eventually(lambda: has_finished() and self.is_synced(), 300, "the sync", every=1)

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
