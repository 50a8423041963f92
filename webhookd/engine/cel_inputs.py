"""What a CEL expression sees of a review, in the shape that the API server gives it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from webhookd.admission.review import REQUEST_FIELDS, Rehearsal, Review
from webhookd.cel.compiler import Declarations
from webhookd.cel.errors import CelError, Unknown
from webhookd.cel.meter import Meter
from webhookd.cel.program import Program
from webhookd.kube.objects import Object

REVIEW_INPUTS: Declarations = {
    "object": None,
    "oldObject": None,
    "request": REQUEST_FIELDS,
    "namespaceObject": ("metadata", "spec", "status"),
}
_NAMESPACE_METADATA = (
    *("name", "generateName", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "labels", "annotations", "finalizers"),
)


class Inputs(dict[str, Any]):
    """Each input is worked out when an expression first reads it, and then kept."""

    def __init__(
        self, review: Review, meter: Meter, variables: Mapping[str, Program], given: Mapping[str, Any]
    ) -> None:
        super().__init__(given)
        self.meter = meter
        self._review = review
        self._variables = variables
        self._errors: dict[str, CelError] = {}

    def __missing__(self, name: str) -> Any:
        if name == "object":
            value = self._review.object
        elif name in self._variables:
            value = self._variable(name)
        elif name == "oldObject":
            value = self._review.old_object
        elif name == "request":
            value = _request(self._review)
        elif name == "namespaceObject":
            raise Unknown(f"the Namespace {self._review.attributes.namespace} is not known")
        else:
            assert name == "authorizer"
            raise Unknown("only the API server can ask its authorizer")
        self[name] = value
        return value

    def _variable(self, name: str) -> Any:
        if name not in self._errors:
            try:
                return self._variables[name].evaluate(self, self.meter)
            except Unknown as unknown:
                self._errors[name] = unknown
            except CelError as error:
                short = name.removeprefix("variables.")
                self._errors[name] = CelError(f'composited variable "{short}" fails to evaluate: {error}')
        raise self._errors[name].with_traceback(None)


def namespace_input(review: Review, namespace: Object | None) -> dict[str, Any]:
    """Return `namespaceObject` for Inputs, or nothing if it is needed and `namespace` is not known."""
    if not review.is_namespaced:
        return {"namespaceObject": None}
    if namespace is None:
        return {}
    metadata = {key: value for key, value in namespace["metadata"].items() if key in _NAMESPACE_METADATA}
    return {"namespaceObject": {"metadata": metadata, **{key: namespace.get(key) or {} for key in ("spec", "status")}}}


def _request(review: Review) -> dict[str, Any]:
    request = review.attributes
    kind, resource = msgspec.to_builtins(request.kind), msgspec.to_builtins(request.resource)
    user = msgspec.json.decode(msgspec.json.encode(request.user_info))  # so that its tuples become lists
    options = {"kind": f"{request.operation.title()}Options", "apiVersion": "meta.k8s.io/v1"}
    may_be_absent = {
        "subResource": request.sub_resource,
        "requestSubResource": request.sub_resource,
        "name": request.name,
        "namespace": request.namespace,
    }
    return {
        "kind": kind,
        "resource": resource,
        "requestKind": msgspec.json.decode(request.request_kind) or kind,
        "requestResource": msgspec.json.decode(request.request_resource) or resource,
        "operation": request.operation,
        "userInfo": {key: value for key, value in user.items() if value},
        "dryRun": bool(request.dry_run) and not isinstance(request, Rehearsal),
        "options": msgspec.json.decode(request.options) or (None if request.operation == "CONNECT" else options),
        **{key: value for key, value in may_be_absent.items() if value},
    }
