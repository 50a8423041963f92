"""`webhookd rotate`"""

from typing import Annotated

import typer

from webhookd.cli import options
from webhookd.cli.connecting import say, with_installation
from webhookd.cli.options import duration, flag
from webhookd.errors import WebhookdError


def rotate(
    revoke: Annotated[bool, typer.Option("--revoke", help="Also drop the old CA, as after a leak.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Revoke even if a replica may still serve the old leaf.")
    ] = False,
    timeout: Annotated[str, flag("--timeout", "How long to follow it.")] = "10m",
    replica: options.Replicas = None,
    name: options.InstalledName = None,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Replace the CA now, in stages, without failing a write."""
    from webhookd.admin.rotating import Rotation

    if force and not revoke:
        raise WebhookdError("--force goes with --revoke")
    seconds = duration("--timeout", timeout)
    with_installation(
        kubeconfig,
        context,
        name,
        namespace,
        lambda client, found: Rotation(client, found, replica or (), seconds, say).run(revoke=revoke, force=force),
        announce=True,
    )
