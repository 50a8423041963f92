"""Reading Kubernetes objects among the sources: ValidatingAdmissionPolicies, bindings, parameters and policy sets."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from webhookd.documents.parser import Document
from webhookd.errors import LoadError, OptionError
from webhookd.installation.policy_sets import PLURALS
from webhookd.kube.foreign_policies import is_foreign
from webhookd.kube.objects import Object, metadata_of, without_nulls
from webhookd.loading.assembly import SetInFile
from webhookd.loading.error_places import locate_error
from webhookd.native.definitions import NativeBinding, NativePolicy, OtherObject
from webhookd.native.schema import BindingSpec, PolicySpec

Spec = TypeVar("Spec")
_API_VERSIONS = [f"admissionregistration.k8s.io/{version}" for version in ("v1", "v1beta1", "v1alpha1")]


def read_objects(
    document: Document, obj: Any, text: str
) -> Iterator[NativePolicy | NativeBinding | OtherObject | SetInFile]:
    origin = f"{document.file}:{document.line_of(obj)}"
    if not isinstance(obj, dict) or not all(isinstance(obj.get(key), str) for key in ("apiVersion", "kind")):
        raise LoadError(f"{origin}: not a policy file, which starts with `policies:` or `exceptions:`")
    kind, name = obj["kind"], metadata_of(obj).get("name")
    if kind.endswith("List") and isinstance(obj.get("items"), list):
        for item in obj["items"]:
            yield from read_objects(document, item, text)
    elif is_foreign(obj["apiVersion"]):
        raise LoadError(
            f"{origin}: webhookd does not run a {kind}; translate it with `webhookd import {document.file}`"
        )
    elif kind.startswith("MutatingAdmissionPolicy"):
        raise LoadError(f"{origin}: a {kind} is not supported yet; remove it from the sources")
    elif kind in PLURALS and obj["apiVersion"].partition("/")[0].endswith("webhookd"):
        yield SetInFile(document, obj, text)
    elif kind == "Kustomization":
        return
    elif not (name and isinstance(name, str)):
        raise LoadError(f"{origin}: not a policy file, nor a {kind} with a metadata.name")
    elif kind.startswith("ValidatingAdmissionPolicy") and obj["apiVersion"] not in _API_VERSIONS:
        raise LoadError(f"{origin}: {obj['apiVersion']!r} has no {kind}; write apiVersion: {_API_VERSIONS[0]}")
    elif kind == "ValidatingAdmissionPolicy":
        try:
            yield NativePolicy(name, _spec(document, obj, PolicySpec), origin)
        except OptionError as error:
            raise locate_error(document, obj["spec"], error.option, error, text) from None
    elif kind == "ValidatingAdmissionPolicyBinding":
        yield NativeBinding(name, _spec(document, obj, BindingSpec), origin)
    elif not all(isinstance(metadata_of(obj).get(key), dict | None) for key in ("labels", "annotations")):
        raise LoadError(f"{origin}: metadata.labels and metadata.annotations must be mappings")
    else:
        yield OtherObject(obj, origin)


def _spec(document: Document, obj: Object, shape: type[Spec]) -> Spec:
    try:
        return msgspec.convert(without_nulls(obj.get("spec") or {}), shape)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        field = f"spec{path.rstrip('`').removesuffix('[...]')}"
        unknown = re.search(r"unknown field `(.*)`", problem)
        line = document.line_of_field(obj, f"{field}.{unknown[1]}" if unknown else field)
        raise LoadError(f"{document.file}:{line}: {field}: {problem[0].lower()}{problem[1:]}") from None
