"""`webhookd pause` and `webhookd resume`"""

from functools import partial
from typing import Annotated

import typer

from webhookd.cli import options
from webhookd.cli.connecting import say, with_installation
from webhookd.cli.options import duration
from webhookd.errors import WebhookdError


def pause(
    period: Annotated[str | None, typer.Option("--for", help="Resume after this long, such as 30m.")] = None,
    name: options.InstalledName = None,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Stop enforcing, at once, even with every replica dead."""
    from webhookd.admin import pausing

    seconds = None if period is None else duration("--for", period)
    if seconds is not None and not 1 <= seconds <= 365 * 86400:
        raise WebhookdError("--for: give 1s to 365d, or leave it out to pause until `webhookd resume`")
    work = partial(pausing.pause, seconds=seconds)
    say("\n".join(with_installation(kubeconfig, context, name, namespace, work, announce=True)))


def resume(
    name: options.InstalledName = None,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """End a pause."""
    from webhookd.admin import pausing

    say(with_installation(kubeconfig, context, name, namespace, pausing.resume, announce=True))
