"""Running a command against the cluster that kubectl would use."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from webhookd.installation.names import Installation
from webhookd.logs import printable

if TYPE_CHECKING:
    from webhookd.cluster.client import Client

T = TypeVar("T")


def with_client(kubeconfig: str | None, context: str | None, work: Callable[["Client"], Awaitable[T]]) -> T:
    from webhookd.background import run_to_completion
    from webhookd.cluster.client import connect
    from webhookd.cluster.credentials import Credentials

    async def run() -> T:
        async with connect(Credentials(kubeconfig, context)) as client:
            return await work(client)

    return run_to_completion(run())


def with_installation(
    kubeconfig: str | None,
    context: str | None,
    name: str | None,
    namespace: str | None,
    work: Callable[["Client", Installation], Awaitable[T]],
    *,
    announce: bool = False,
) -> T:
    """A command that changes the cluster sets `announce`, to name the context before it acts."""
    from webhookd.admin.locating import find_installation

    async def run(client: "Client") -> T:
        if announce:
            say(f"using {client.login.description}")
        return await work(client, await find_installation(client, name, namespace))

    return with_client(kubeconfig, context, run)


def say(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), flush=True)
