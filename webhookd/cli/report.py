"""`webhookd report`"""

import json
import time
from typing import Annotated, Literal

import typer

from webhookd.cli import options
from webhookd.cli.connecting import with_client
from webhookd.timestamps import format_time


def report(
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Only this namespace.")] = None,
    policy: Annotated[list[str] | None, typer.Option(help="Only this policy. Repeatable.")] = None,
    output: Annotated[Literal["text", "json", "html"], typer.Option("--output", "-o", help="The format.")] = "text",
    name: Annotated[str | None, typer.Option(help="Only this installation's reports.")] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show what the background audit has found."""
    from webhookd.admin.reading_reports import read_overview
    from webhookd.admin.report_page import render_page

    overview = with_client(kubeconfig, context, lambda client: read_overview(client, name, namespace, policy or ()))
    if output == "html":
        print(render_page(overview, format_time(time.time())), end="")
    else:
        print(json.dumps(overview.as_json(), indent=2) if output == "json" else overview.as_text())
