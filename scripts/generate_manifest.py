"""deploy/webhookd.yaml: the chart as one plain file, in an order that is safe to apply and to delete."""

import re
import subprocess

from tests.support.tools import ROOT, tool

HEADER = """\
# Generated from helm/webhookd and deploy/values.yaml by `make generate`. Do not edit.
# The configurations come first, so that `kubectl delete -f` removes them while the replicas still answer.
"""
NAMESPACE = """\
apiVersion: v1
kind: Namespace
metadata:
  name: webhookd
  labels:
    pod-security.kubernetes.io/enforce: restricted"""


def generate():
    command = [tool("helm4"), "template", "webhookd", "helm/webhookd", "-n", "webhookd", "--no-hooks"]
    values = ["-f", "deploy/values.yaml", "--set", "wait.enabled=false"]
    rendered = subprocess.run([*command, *values], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    documents = [re.sub(r"# Source: .*\n", "", each).strip() for each in re.split(r"(?m)^---$", rendered)]
    documents = [each for each in documents if each]
    configurations = [each for each in documents if "WebhookConfiguration\n" in each]
    configurations.sort(key=lambda each: "Mutating" in each)
    rest = [each for each in documents if each not in configurations]
    return HEADER + "\n---\n".join([*configurations, NAMESPACE, *rest]) + "\n"
