"""Writing the reports: only when they say something new, conditionally, and slowly."""

import asyncio

from webhookd.audit.report_format import Format, says_the_same
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import ref
from webhookd.errors import Problem
from webhookd.kube.objects import Object

_BETWEEN_WRITES_SECONDS = 0.2


class ReportStore:
    def __init__(self, client: Client, name: str, report_format: Format) -> None:
        self.problem: Problem | None = None  # why no report can be written
        self._client = client
        self._name = name
        self._format = report_format
        self._owners: list[Object] = []

    async def prepare(self) -> None:
        """Call it before each scan, since the CRDs may have come or gone. Raises ApiError."""
        own = self._format
        served = await self._client.get(own.ref("", "")._replace(plural="")) or {}
        wanted = {own.ref("", namespace).plural for namespace in ("", "any")}
        if not wanted <= {resource["name"] for resource in served.get("resources") or ()}:
            cause = f"the audit writes no reports, since the cluster lacks the CRDs of {own.group}/{own.version}"
            self.problem = Problem(cause, f"apply {own.where_to_get}, or set audit.format")
            return
        # The chart has this role only while it audits in this format, so the reports go when that ends.
        role = await self._client.get(ref("ClusterRole", f"{self._name}-{own.kind.lower()}s"))
        identity = {key: role["metadata"][key] for key in ("name", "uid")} if role else None
        self._owners = (
            [{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", **identity}] if identity else []
        )
        self.problem = None

    async def read(self, namespace: str) -> Object | None:
        return None if self.problem else await self._client.get(self._format.ref(self._name, namespace))

    async def write(self, namespace: str, report: Object, stored: Object | None) -> None:
        """A report with no results is deleted. Raises ApiError."""
        target = self._format.ref(self._name, namespace)
        is_current = (
            stored and says_the_same(report, stored) and stored["metadata"].get("ownerReferences", []) == self._owners
        )
        if self.problem or is_current or not (stored or report["results"]):
            return
        owned = report | {"metadata": report["metadata"] | {"ownerReferences": self._owners}}
        try:
            if not stored:
                await self._client.create(target, owned | {"kind": self._format.kind_in(namespace)})
            elif report["results"]:
                await self._client.patch(target, stored, owned)
            else:
                conditions = {key: stored["metadata"][key] for key in ("uid", "resourceVersion")}
                await self._client.request("DELETE", target, body={"preconditions": conditions})
        except ApiError as error:
            if error.status != 404:  # its namespace has just gone
                raise
        await asyncio.sleep(_BETWEEN_WRITES_SECONDS)
