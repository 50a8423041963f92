"""`webhookd status`"""

import json
from functools import partial
from typing import Annotated, Literal

import typer

from webhookd.cli import options
from webhookd.cli.connecting import with_installation


def status(
    output: Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="The format.")] = "text",
    replica: options.Replicas = None,
    name: options.InstalledName = None,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show the state, the replicas, the certificates and the policies."""
    from webhookd.admin.overview import overview, render_overview
    from webhookd.admin.pausing import not_installed
    from webhookd.admin.survey import survey_all

    survey = with_installation(kubeconfig, context, name, namespace, partial(survey_all, replica_urls=replica or ()))
    if not survey.installed:
        raise not_installed(survey.installation)
    print(json.dumps(overview(survey), indent=2) if output == "json" else render_overview(overview(survey), survey.now))
