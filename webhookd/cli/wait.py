"""`webhookd wait`"""

from time import monotonic
from typing import TYPE_CHECKING, Annotated

import typer

from webhookd.cli import options
from webhookd.cli.connecting import say, with_client
from webhookd.cli.options import duration, flag

if TYPE_CHECKING:
    from webhookd.cluster.client import Client


def wait(
    timeout: Annotated[str, flag("--timeout", "How long to wait.")] = "5m",
    allow_paused: Annotated[bool, flag("--allow-paused", "Succeed on a paused installation too.")] = False,
    name: options.InstalledName = None,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Wait until the rollout is over and its policies are enforced."""
    from webhookd.admin.waiting import find_patiently, wait_until_enforcing

    ends = monotonic() + duration("--timeout", timeout)

    async def work(client: "Client") -> bool:
        installation = await find_patiently(client, name, namespace, ends, say)
        return await wait_until_enforcing(client, installation, ends - monotonic(), say, allow_paused=allow_paused)

    if not with_client(kubeconfig, context, work):
        raise typer.Exit(1)
