"""The Lease in the API server, as the election reads and writes it."""

from collections.abc import Callable

from webhookd.cluster.client import Client
from webhookd.cluster.ownership import Ownership
from webhookd.cluster.references import Ref
from webhookd.cluster.watch import watch_object
from webhookd.kube.objects import Object
from webhookd.logs import Problems


class ApiLeaseStore:
    def __init__(
        self,
        client: Client,
        lease: Ref,
        ownership: Ownership,
        annotations: Callable[[], dict[str, str]],
        problems: Problems,
    ) -> None:
        self._client = client
        self._lease = lease
        self._ownership = ownership
        self._annotations = annotations
        self._problems = problems

    async def read(self) -> Object | None:
        return await self._client.get(self._lease)

    async def write(self, read: Object | None, spec: Object) -> Object:
        patch = {"metadata": {"annotations": self._annotations()}, "spec": spec}
        return await self._ownership.write(self._lease, "Lease", read, patch)

    async def watch(self, seen: Callable[[Object | None], None]) -> None:
        await watch_object(self._client, self._lease, seen, self._problems)
