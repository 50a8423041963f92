"""Watching the ClusterPolicySets and PolicySets, and checking one as it is written.

Such an object is only a proposal: it has no effect until the leader has accepted and stored it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import msgspec

from webhookd.admission.review import Review
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import Ref, ref
from webhookd.cluster.watch import list_and_watch
from webhookd.engine.allowance import Allowance
from webhookd.installation.policy_sets import API_VERSION, GROUP, PLURALS, StoredSet, is_for
from webhookd.kube.objects import Object, metadata_of
from webhookd.loading.set_limits import CLUSTER_CAPS, TENANT_CAPS
from webhookd.logs import Problems
from webhookd.sets.loader import SetLoader


@dataclass
class Proposal:
    given: StoredSet
    fault: str  # set if the spec is too large or too deep, and is then not kept
    metadata: Object  # only what makes a write conditional
    status: Object

    @property
    def version(self) -> tuple[str, int]:
        return self.given.uid, self.given.generation

    @property
    def ref(self) -> Ref:
        return ref_of(self.given)

    @property
    def subject(self) -> Object:
        given = self.given
        return {
            "apiVersion": API_VERSION,
            "kind": given.kind,
            "name": given.name,
            "namespace": given.namespace,
            "uid": given.uid,
        }


def ref_of(given: StoredSet) -> Ref:
    return Ref(GROUP, "v1", PLURALS[given.kind], given.name, given.namespace)


def proposal_of(obj: Object) -> Proposal:
    metadata, spec, fault = metadata_of(obj), obj.get("spec") or {}, ""
    namespace = metadata.get("namespace") or ""
    most = (TENANT_CAPS if namespace else CLUSTER_CAPS)[0]
    try:
        if (size := len(msgspec.json.encode(spec))) > most:
            spec, fault = {}, f"it has {size:,} bytes, and a {obj.get('kind')} may have {most:,}; split it"
    except RecursionError:
        spec, fault = {}, "it is nested too deeply"
    given = StoredSet(
        metadata.get("name") or "", namespace, spec, metadata.get("uid") or "", metadata.get("generation") or 0
    )
    return Proposal(
        given, fault, {key: metadata.get(key) for key in ("uid", "resourceVersion")}, obj.get("status") or {}
    )


class Proposals:
    """Those of one kind that are for this installation."""

    def __init__(
        self, client: Client, kind: str, installation_name: str, changed: Callable[[], None], problems: Problems
    ) -> None:
        self.by_key: dict[str, Proposal] = {}
        self.left: dict[str, Proposal] = {}  # relabelled for another installation, but still with our status
        self.has_listed = False
        self._client = client
        self._collection = Ref(GROUP, "v1", PLURALS[kind])
        self._name = installation_name
        self._changed = changed
        self._problems = problems

    async def run(self) -> None:
        await list_and_watch(self._client, self._collection, {}, self, self._report)

    async def crd_uid(self) -> str:
        """Return nothing if the CRD is gone or going, which takes all its objects with it."""
        metadata = metadata_of(await self._client.get(ref("CustomResourceDefinition", self._collection.resource)))
        return "" if metadata.get("deletionTimestamp") else str(metadata.get("uid", ""))

    async def has_gone(self, given: StoredSet) -> bool:
        """Ask the API server, since our watch may not yet show a set that the previous leader stored."""
        found = await self._client.get(ref_of(given))
        return not (found and is_for(found, self._name) and metadata_of(found).get("uid") == given.uid)

    def _report(self, error: ApiError | None) -> None:
        resource = self._collection.resource
        if error is None:
            self._problems.clear(resource)
        elif error.status == 404:
            self.by_key, self.has_listed = {}, False
            fix = "Helm installs it only with a new release, so run `kubectl apply -f deploy/crds.yaml`"
            self._problems.report(resource, f"the CRD {resource} is missing, and no set can change; {fix}")
        else:
            self._problems.report(resource, f"cannot watch {resource}: {error}")
        self._changed()

    async def replace(self, items: AsyncIterator[Object]) -> None:
        found = [proposal_of(item) async for item in items if is_for(item, self._name)]
        self.by_key, self.has_listed = {proposal.given.key: proposal for proposal in found}, True
        self._changed()

    def change(self, obj: Object, *, deleted: bool) -> None:
        proposal = proposal_of(obj)
        before = self.left.pop(proposal.given.key, None)
        if deleted or not is_for(obj, self._name):
            before = self.by_key.pop(proposal.given.key, before)
            if before and not deleted and proposal.status and before.status == proposal.status:
                self.left[proposal.given.key] = proposal
        else:
            self.by_key[proposal.given.key] = proposal
        self._changed()

    def confirm(self) -> None:
        pass


class WriteCheck:
    """Answers the entry `sets-check`, so that a bad set fails on `kubectl apply`. The leader still checks every set."""

    def __init__(self, loader: SetLoader, installation_name: str) -> None:
        self._loader = loader
        self._name = installation_name
        self._checks = Allowance(20, 0.5)

    async def __call__(self, review: Review) -> str:
        """Return what is wrong with the set."""
        obj, old, namespace = review.object, review.old_object, review.attributes.namespace
        if not (obj and is_for(obj, self._name)) or (old and old.get("spec") == obj.get("spec")):
            return ""
        proposal = proposal_of(obj)
        if proposal.fault or (namespace and self._checks.wait_of(namespace)):
            return proposal.fault
        self._checks.spend(namespace, 1)
        given = msgspec.structs.replace(proposal.given, name=review.name or "generated", namespace=namespace)
        return await asyncio.to_thread(self._loader.first_fault, given)
