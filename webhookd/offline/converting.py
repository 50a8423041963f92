"""Sending each entry a custom resource in the version that it asks for, as the API server does."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from webhookd.admission.review import Review, encode_raw
from webhookd.engine.conversions import find_conversion
from webhookd.errors import LoadError
from webhookd.kube.resources import ANY
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.policy.context import LONGEST_TIMEOUT_SECONDS, Deadline
from webhookd.policy.extensions import Conversion
from webhookd.registration.entries import Entry
from webhookd.worker.runner import Runner


class Versions:
    def __init__(self, conversions: Sequence[Conversion], cluster: OfflineCluster, runner: Runner) -> None:
        self._conversions = conversions
        self._cluster = cluster
        self._runner = runner

    def can_convert(self, review: Review) -> bool:
        kind = review.attributes.kind
        return bool(self._conversion_of(review)) or (kind.group, kind.kind) in self._cluster.unconverted

    def version_for(self, entry: Entry, review: Review) -> str:
        asked = review.attributes.resource
        if (self._conversions or self._cluster.unconverted) and self.can_convert(review):
            for resource in entry.rules:
                if (resource.group, resource.plural) == (asked.group, asked.resource) and resource.version != ANY:
                    return resource.version
        return asked.version

    def relabel(self, review: Review, version: str) -> Review:
        """Change only what the request says about the version, which is all that matching reads."""
        request = review.attributes
        if version == request.resource.version:
            return review
        resource, kind = replace(request.resource, version=version), replace(request.kind, version=version)
        if msgspec.json.decode(request.request_kind) is None:
            request = replace(
                request, request_kind=encode_raw(request.kind), request_resource=encode_raw(request.resource)
            )
        return Review(replace(request, resource=resource, kind=kind), review.api_version, review.encoded)

    async def convert(self, review: Review, version: str) -> Review:
        """Raises LoadError if the conversion fails."""
        if version == review.attributes.resource.version:
            return review
        request = self.relabel(review, version).attributes
        objects = [msgspec.json.decode(encoded) for encoded in (review.encoded, request.old_object)]
        present = [obj for obj in objects if obj]
        if conversion := self._conversion_of(review):
            deadline = Deadline.after(LONGEST_TIMEOUT_SECONDS)
            answer = await self._runner.convert(conversion, msgspec.json.encode(present), version, deadline)
            if answer.failure:
                problem = ": ".join(filter(None, [answer.reason, answer.private_detail]))
                raise LoadError(f"the conversion of {conversion.name} to {version} {problem}")
            present = msgspec.json.decode(answer.edited)
        converted = (obj | {"apiVersion": f"{request.kind.group}/{version}"} for obj in present)
        new, old = (msgspec.Raw(msgspec.json.encode(obj and next(converted))) for obj in objects)
        return Review(replace(request, object=new, old_object=old), review.api_version)

    def _conversion_of(self, review: Review) -> Conversion | None:
        request = review.attributes
        served = {f"{request.resource.resource}.{request.kind.group}": request.kind.kind}
        return find_conversion(self._conversions, request.kind.group, request.kind.kind, served)[0]
