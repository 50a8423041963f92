"""A team's way from a finding to its fix."""

import json
import tempfile
from pathlib import Path

import yaml

from tests.e2e.lab import CHART, WORKLOADS, image_flag
from tests.support.api import pod, simple
from tests.support.report_crds import install_report_crds
from tests.support.reviews import deployment
from tests.support.waiting import eventually


def audit(lab):
    install_report_crds(lab.api, "openreports")
    policies = {"a.yaml": {"policies": [{"use": "required-labels", "with": {"keys": ["team"]}, "mode": "audit"}]}}
    values = ["--set=audit.enabled=true,audit.interval=3s", f"--set-json=policies={json.dumps(policies)}"]
    lab.helm("install", "webhookd", CHART, "--create-namespace", image_flag(lab.image), *values)
    running = pod(
        containers=[{"name": "web", "image": lab.image, "command": ["sleep", "600"]}], terminationGracePeriodSeconds=1
    )
    lab.api.create(deployment(running), WORKLOADS)
    subjects = [{"kind": "User", "name": "viewer"}]
    lab.api.create(
        simple("RoleBinding", "viewer", roleRef={"kind": "ClusterRole", "name": "view"}, subjects=subjects), WORKLOADS
    )
    config = yaml.safe_load(lab.kubectl("config", "view", "--raw", "--minify", "--flatten"))
    config["users"][0]["user"]["as"] = "viewer"
    with tempfile.TemporaryDirectory() as folder:
        (kubeconfig := Path(folder, "kubeconfig")).write_text(yaml.safe_dump(config))

        def findings():
            return lab.webhookd("report", "-n", WORKLOADS, f"--kubeconfig={kubeconfig}", check=False).stdout

        eventually(lambda: "Deployment/web" in findings(), 60, every=1)
        lab.api.patch("Deployment", "web", WORKLOADS, {"spec": {"template": {"metadata": {"labels": {"team": "a"}}}}})
        eventually(lambda: "0 finding(s)" in findings(), 90, every=1)
    lab.api.delete("Deployment", "web", WORKLOADS)
    lab.api.delete("RoleBinding", "viewer", WORKLOADS)
    lab.api.create(running, WORKLOADS)
    eventually(lambda: lab.kubectl("get", "reports", "-A", "-o", "name"), 60, every=1)
    lab.helm("uninstall", "webhookd")
    eventually(lambda: not lab.kubectl("get", "reports,clusterreports", "-A", "-o", "name"), 90, every=1)
    lab.api.delete("Pod", "web", WORKLOADS)
    lab.note("A viewer read a finding and saw it go, and the uninstall left no report.")
