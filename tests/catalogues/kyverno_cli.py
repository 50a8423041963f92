"""Asking the Kyverno CLI about objects, each of which has a name of its own."""

import json
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.support.tools import tool


def _apply(policy_file, objects, folder, *flags):
    (file := folder / "objects.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    command = [tool("kyverno"), "apply", policy_file, "--resource", file, "--continue-on-fail", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120).stdout


def refused_by(policy_file, objects, folder, operation="CREATE"):
    """Return the results of each object that fails or is an error, by its name; or None if there is no report."""
    flags = ["--policy-report", "--output-format=json", *["--set=request.operation=UPDATE"] * (operation == "UPDATE")]
    lines = [line for line in _apply(policy_file, objects, folder, *flags).splitlines() if line.startswith("{")]
    results = [result for line in lines for result in json.loads(line).get("results") or ()]
    if not results:
        return None
    bad = (result for result in results if result["result"] in ("fail", "error", "warn"))
    return {result["resources"][0]["name"]: f"{result['result']}: {result.get('message')}" for result in bad}


def mutated_by(policy_file, objects, folder):
    """Return those that it wrote out, by name."""
    out = Path(tempfile.mkdtemp(dir=folder))
    _apply(policy_file, objects, folder, "--output", out)
    written = (obj for file in out.iterdir() for obj in yaml.safe_load_all(file.read_text()) if obj)
    return {obj["metadata"]["name"]: obj for obj in written}
