"""`webhookd wait`"""

from functools import partial
from typing import Annotated

import typer

from webhookd.cli import options
from webhookd.cli.connecting import say, with_installation
from webhookd.cli.options import duration, flag


def wait(
    timeout: Annotated[str, flag("--timeout", "How long to wait.")] = "5m",
    allow_paused: Annotated[bool, flag("--allow-paused", "Succeed on a paused installation too.")] = False,
    name: options.InstalledName = None,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Wait until the rollout is over and its policies are enforced."""
    from webhookd.admin.waiting import wait_until_enforcing

    work = partial(wait_until_enforcing, timeout=duration("--timeout", timeout), say=say, allow_paused=allow_paused)
    if not with_installation(kubeconfig, context, name, namespace, work):
        raise typer.Exit(1)
