"""Making our ServiceAccount the owner of the objects that the leader creates, so that an uninstall deletes them."""

import base64
import json
from contextlib import suppress

from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import Ref
from webhookd.errors import Problem
from webhookd.installation.names import Installation
from webhookd.kube.objects import Object
from webhookd.logs import log


class Ownership:
    """An owner is a convenience. Where the cluster refuses one, we make a note, go on without it and stop asking."""

    def __init__(self, client: Client, installation: Installation) -> None:
        self.refusals: dict[Ref, Problem] = {}
        self._client = client
        self._installation = installation

    def note_refusal(self, target: Ref, advice: str) -> None:
        self.refusals[target] = Problem(f"the cluster does not let us set the owner of {target}", advice)
        log.info(str(self.refusals[target]))

    async def write(self, target: Ref, kind: str, read: Object | None, patch: Object) -> Object:
        """Create the object if `read` is None, and otherwise patch it on the condition that it is unchanged."""
        owner = _service_account_owner(await self._client.login.authorization(), self._installation)
        if owner and target not in self.refusals:
            try:
                owned = {**patch, "metadata": {**patch["metadata"], "ownerReferences": [owner]}}
                return await self._write(target, kind, read, owned)
            except ApiError as error:
                if not error.refuses_owner:
                    raise
                self.note_refusal(target, "delete it yourself after an uninstall")
        return await self._write(target, kind, read, patch)

    async def _write(self, target: Ref, kind: str, read: Object | None, patch: Object) -> Object:
        if read is None:
            return await self._client.create(target, {"kind": kind, **patch})
        return await self._client.patch(target, read, patch)


def _service_account_owner(authorization: str, installation: Installation) -> Object | None:
    """Return an ownerReference to the installation's ServiceAccount, if that is whose token this is."""
    with suppress(ValueError, LookupError, TypeError):
        claims = json.loads(base64.urlsafe_b64decode(authorization.split(".")[1] + "=="))
        if claims["sub"] == installation.username:
            return {"apiVersion": "v1", "kind": "ServiceAccount", **claims["kubernetes.io"]["serviceaccount"]}
    return None
