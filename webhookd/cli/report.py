"""`webhookd report`"""

import json
import time
from functools import partial
from typing import Annotated, Literal

import typer

from webhookd.cli import options
from webhookd.cli.connecting import with_client, with_installation
from webhookd.timestamps import format_time


def report(
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Only this namespace.")] = None,
    policy: Annotated[list[str] | None, typer.Option(help="Only this policy. Repeatable.")] = None,
    output: Annotated[Literal["text", "json", "html"], typer.Option("--output", "-o", help="The format.")] = "text",
    name: Annotated[str | None, typer.Option(help="Only this installation's reports.")] = None,
    scan: Annotated[bool, typer.Option("--scan", help="Ask for an audit now, and wait for it.")] = False,
    replica: Annotated[list[str] | None, typer.Option(help="With --scan, off the cluster: a probe port's URL.")] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show what the background audit has found."""
    from webhookd.admin.reading_reports import read_overview
    from webhookd.admin.report_page import render_page

    if scan:
        from webhookd.admin.scanning import scan_now

        with_installation(kubeconfig, context, name, None, partial(scan_now, replica_urls=replica or ()))
    overview = with_client(kubeconfig, context, lambda client: read_overview(client, name, namespace, policy or ()))
    if output == "html":
        print(render_page(overview, format_time(time.time())), end="")
    else:
        print(json.dumps(overview.as_json(), indent=2) if output == "json" else overview.as_text())
