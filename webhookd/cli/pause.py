"""`webhookd pause` and `webhookd resume`"""

from functools import partial
from typing import Annotated

import typer

from webhookd.cli import options
from webhookd.cli.connecting import say, with_installation
from webhookd.cli.options import duration
from webhookd.errors import WebhookdError
from webhookd.logs import printable

Policies = Annotated[list[str] | None, typer.Argument(metavar="[POLICY]...", help="Only these. Default: all.")]
_MAX_REASON_LENGTH = 500


def pause(
    policies: Policies = None,
    period: Annotated[str | None, typer.Option("--for", help="Resume after this long, such as 30m.")] = None,
    reason: Annotated[str, typer.Option(help="Why, for whoever looks next.")] = "",
    name: options.InstalledName = None,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Stop enforcing some policies, or all. Pausing all works even with every replica dead."""
    from webhookd.admin import pausing, policy_pausing

    seconds = None if period is None else duration("--for", period)
    if seconds is not None and not 1 <= seconds <= 365 * 86400:
        raise WebhookdError("--for: give 1s to 365d, or leave it out to pause until `webhookd resume`")
    reason = printable(reason)[:_MAX_REASON_LENGTH]
    if policies:
        some = partial(policy_pausing.pause_policies, names=policies, seconds=seconds, reason=reason)
        lines, is_in_effect = with_installation(kubeconfig, context, name, namespace, some, announce=True)
        say("\n".join(lines))
        raise typer.Exit(0 if is_in_effect else 1)
    work = partial(pausing.pause, seconds=seconds, reason=reason)
    say("\n".join(with_installation(kubeconfig, context, name, namespace, work, announce=True)))


def resume(
    policies: Policies = None,
    name: options.InstalledName = None,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """End the pause of some policies, or the pause of all."""
    from webhookd.admin import pausing, policy_pausing

    if policies:
        some = partial(policy_pausing.resume_policies, names=policies)
        lines, is_in_effect = with_installation(kubeconfig, context, name, namespace, some, announce=True)
        say("\n".join(lines))
        raise typer.Exit(0 if is_in_effect else 1)
    say(with_installation(kubeconfig, context, name, namespace, pausing.resume, announce=True))
