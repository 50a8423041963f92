"""Reading a YAML policy file. Nothing in it is ever ignored."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from webhookd.documents.parser import Document, parse_documents
from webhookd.errors import LoadError
from webhookd.kube.resources import ANY, parse_resource
from webhookd.kube.workloads import Workload
from webhookd.loading.exception_items import read_exemptions
from webhookd.loading.file_format import WORKLOAD_KIND_KEYS
from webhookd.loading.policy_items import read_policy
from webhookd.loading.shapes import read_required, refuse_unknown
from webhookd.loading.values_files import load_values, policies_in_values

_LISTS = ("policies", "exceptions", "workloadKinds")


def load_yaml(text: str, file: str, *, offline: bool = False) -> list[Any]:
    documents = parse_documents(text, file)
    return [item for document in documents for item in _read(document, document.data, text, offline=offline)]


def _read(document: Document, top: Any, text: str, *, offline: bool = False) -> Iterator[Any]:
    if not isinstance(top, dict) or "apiVersion" in top:
        from webhookd.loading.native_files import read_objects  # brings in CEL

        yield from read_objects(document, top, text)
    elif (files := policies_in_values(document, top)) is not None and (files or top.keys() - {*_LISTS}):
        if not offline:
            raise document.error(
                top, None, "this is a Helm values file, which only `check` reads; name the policy files"
            )
        yield from load_values(document, files, load_yaml, lambda mapping: _read(document, mapping, text))
    elif "image" in top and not top.keys() & {*_LISTS}:
        raise document.error(top, None, "these chart values hold no `policies`; name the folder of policies itself")
    else:
        # As in Compose files, a key that starts with x- is a place to define anchors.
        refuse_unknown(document, top, [*_LISTS, *(key for key in top if key.startswith("x-"))])
        yield from (read_policy(document, item, text) for item in items_under(document, top, "policies"))
        yield from (
            found for item in items_under(document, top, "exceptions") for found in read_exemptions(document, item)
        )
        yield from (_workload_kind(document, item) for item in items_under(document, top, "workloadKinds"))


def items_under(document: Document, top: dict[str, Any], key: str) -> Iterator[dict[str, Any]]:
    items = [] if top.get(key) is None else top[key]
    if not isinstance(items, list):
        raise document.error(top, key, f"{key}: expected a list; start each item with `- `")
    for index, item in enumerate(items):
        if not isinstance(item, dict):
            raise document.error(items, index, f"{key}: expected a mapping for each item")
        yield item


def _workload_kind(document: Document, item: dict[str, Any]) -> Workload:
    refuse_unknown(document, item, WORKLOAD_KIND_KEYS)
    name = read_required(document, item, "resource", "the name of its CRD, such as clonesets.apps.kruise.io")
    path = read_required(document, item, "template", "the path of its Pod template, such as spec.template")
    try:
        resource = parse_resource(name)
    except LoadError as error:
        raise document.error(item, "resource", f"resource: {error}") from None
    if resource.plural == ANY or resource.subresource or resource.namespaced is not None:
        raise document.error(item, "resource", f"resource: {name!r} is not the name of a CRD, like widgets.example.com")
    if not re.fullmatch(r"[\w-]+(\.[\w-]+|\[\d+\])*", path):
        raise document.error(item, "template", f"template: write {path!r} as a path, like spec.template")
    return Workload(replace(resource, namespaced=True), path)
