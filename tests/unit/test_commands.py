"""Flags that cannot work are refused before anything is read or written."""

import json

import pytest
from typer.testing import CliRunner

from tests.support.installation import TEAM
from webhookd.cli.main import app
from webhookd.errors import WebhookdError
from webhookd.loading.file_format import file_schema
from webhookd.version import __version__

MISUSES = {
    "check -p TEAM": "give either manifests",
    "check a.yaml": "name the policies with -p",
    "check --cluster --diff": "go with manifests, not with --cluster",
    "check -p TEAM a.yaml --as-stored": "--as-stored goes with --cluster",
    "check -p TEAM a.yaml --diff -o json": "--diff goes with the text output",
    "init TEAM/below": "cannot be written",
    "pause --for=0s": "--for: give 1s to 365d",
    "render": "name the policies to render",
    "rotate --force": "--force goes with --revoke",
    "serve --audit --audit-resources=podz": "--audit-resources: unknown resource 'podz'",
    "serve --audit --audit-resources=pods/status": "--audit-resources: name what is stored",
    "serve --kubeconfig=a --url=https://a:b": "--url: write it as https://",
}


def run(line):
    return CliRunner().invoke(app, line.replace("TEAM", str(TEAM)).split(), catch_exceptions=False)


@pytest.mark.parametrize("line", MISUSES)
def test_a_misuse_is_named_with_its_fix(line):
    with pytest.raises(WebhookdError, match=MISUSES[line]):
        run(line)


def test_the_version_and_the_schema_are_printed():
    assert run("--version").stdout == f"webhookd {__version__}\n"
    assert json.loads(run("policies --schema").stdout) == file_schema()
