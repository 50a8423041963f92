"""The bodies of our routes for /openapi.json. FastAPI cannot derive them, since msgspec decodes and encodes them."""

from collections.abc import Sequence
from typing import Any

import msgspec
from fastapi.openapi.utils import get_openapi
from starlette.routing import BaseRoute

from webhookd.admission.conversion import ConversionReply, ConversionReview
from webhookd.admission.response import AdmissionReply
from webhookd.admission.review import AdmissionReview
from webhookd.installation.status import ClustersStatus, ReplicaStatus
from webhookd.version import __version__

_BODIES = (AdmissionReview, AdmissionReply, ConversionReview, ConversionReply, ReplicaStatus, ClustersStatus)
_REFERENCE = "#/components/schemas/{name}"


def bodies(*, takes: type | None = None, gives: Sequence[type], path_parameter: str = "") -> dict[str, Any]:
    """Return a route's `openapi_extra`."""

    def content(*types: type) -> dict[str, Any]:
        schemas = [{"$ref": _REFERENCE.format(name=one.__name__)} for one in types]
        return {"content": {"application/json": {"schema": {"anyOf": schemas} if schemas[1:] else schemas[0]}}}

    parameter = {"name": path_parameter, "in": "path", "required": True, "schema": {"type": "string"}}
    return {
        "responses": {"200": content(*gives)},
        **({"requestBody": {"required": True, **content(takes)}} if takes else {}),
        **({"parameters": [parameter]} if path_parameter else {}),
    }


def describe(routes: Sequence[BaseRoute]) -> dict[str, Any]:
    document = get_openapi(title="webhookd", version=__version__, routes=routes)
    _, schemas = msgspec.json.schema_components(_BODIES, ref_template=_REFERENCE)
    document.setdefault("components", {}).setdefault("schemas", {}).update(schemas)
    return document
