"""The `webhookd` command."""

import atexit
import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from webhookd.cli import (
    check,
    doctor,
    import_policies,
    init,
    pause,
    policies,
    render,
    report,
    rotate,
    serve,
    status,
    wait,
)
from webhookd.errors import WebhookdError
from webhookd.logs import printable
from webhookd.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(init.init, check.check, policies.policies, serve.serve, render.render),
    *(wait.wait, status.status, doctor.doctor, report.report, pause.pause, pause.resume, rotate.rotate),
):
    app.command()(command)
app.command("import")(import_policies.import_policies)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"webhookd {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Kubernetes admission policies in Python or YAML, served by replicas that fail no write."""


def main() -> None:
    # What a command imports and reads lives until it ends, so the collector would only walk that again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # For a Service named webhookd, Kubernetes sets WEBHOOKD_PORT=tcp://... in every Pod of its namespace.
    if os.environ.get("WEBHOOKD_PORT", "").startswith("tcp://"):
        del os.environ["WEBHOOKD_PORT"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text, in a locale that lacks its letters
    try:
        app(prog_name="webhookd")
    except WebhookdError as error:
        logging.shutdown()  # so that the error is the last line, which becomes the Pod's termination message
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2)
