"""Ways of installing the chart other than plain `helm install`."""

import os
import shutil
import tempfile
from pathlib import Path

from tests.e2e.lab import CHART, FORBIDDEN, NAMESPACE, POLICIES, image_flag, marked, run
from tests.support.api import simple
from tests.support.parent_chart import write_parent_chart
from tests.support.tools import tool

ADDED = marked("Secret", "added")
KUSTOMIZATION = "resources: [rendered.yaml]\ncommonAnnotations: {post-rendered: 'yes'}\n"
PLUGIN = """\
apiVersion: v1
type: postrenderer/v1
name: kustomize
version: 1.0.0
runtime: subprocess
runtimeConfig: {platformCommand: [{command: "${HELM_PLUGIN_DIR}/render"}]}
"""


def install_and_upgrade(lab, title, deploy):
    with lab.writing(f"{title}: install", armed=False) as writer:
        deploy("first")
        assert all(map(lab.refuses, FORBIDDEN))
        writer.armed = True
    with lab.writing(f"{title}: upgrade"):
        deploy("second")
        assert lab.refuses(ADDED)


def template(lab):
    def deploy(policies):
        # The label changes the wait Job's Pod too, while the Job of the install still exists.
        values = [*lab.values(policies), f"--set=podLabels.policies={policies}"]
        lab.kubectl("apply", "-f", "-", text=lab.helm("template", "webhookd", CHART, *values, version=3).stdout)
        lab.settle()

    lab.api.create(simple("Namespace", NAMESPACE))
    install_and_upgrade(lab, "helm template | kubectl apply", deploy)


def post_renderer(lab):
    """Helm 4 gives the hooks to the post-renderer too, as Flux does."""
    with tempfile.TemporaryDirectory() as plugins:
        folder = Path(plugins, "kustomize")
        folder.mkdir()
        (folder / "plugin.yaml").write_text(PLUGIN)
        (folder / "kustomization.yaml").write_text(KUSTOMIZATION)
        (folder / "render").write_text(f"#!/bin/sh\ncd {folder} && cat >rendered.yaml && {tool('kubectl')} kustomize\n")
        (folder / "render").chmod(0o755)
        for version, renderer in ((4, "kustomize"), (3, folder / "render")):
            options = {"version": version, "env": os.environ | ({"HELM_PLUGINS": plugins} if version == 4 else {})}

            def deploy(policies, renderer=renderer, options=options):
                lab.deploy(f"--post-renderer={renderer}", policies=policies, **options)

            title = f"A kustomize post-renderer (Helm {version})"
            install_and_upgrade(lab, title, deploy)
            assert lab.api.get("Deployment", "webhookd", NAMESPACE)["metadata"]["annotations"]["post-rendered"] == "yes"
            with lab.writing(f"{title}: uninstall") as writer:
                writer.armed = False
                lab.helm("uninstall", "webhookd", version=version)
                lab.assert_nothing_left()


def subchart(lab):
    with tempfile.TemporaryDirectory() as folder:
        write_parent_chart(parent := Path(folder))
        shutil.copy(POLICIES / "common.py", parent / "policies")

        def deploy(policies):
            shutil.copy(POLICIES / f"{policies}.py", parent / "policies/version.py")
            image = image_flag(lab.image).replace("image.", "webhookd.image.")
            lab.helm("upgrade", "--install", "webhookd", parent, "--create-namespace", image)

        install_and_upgrade(lab, "As a subchart", deploy)
    run(tool("helm4"), "uninstall", "webhookd", "-n", NAMESPACE)
