"""Finding Kyverno's and Gatekeeper's objects and the CRDs that they need, in files or in a cluster."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from webhookd.documents.parser import parse_documents
from webhookd.documents.text import decode_text, files_under, read_text
from webhookd.field_paths import follow
from webhookd.kube.foreign_policies import is_foreign
from webhookd.kube.objects import Object, mappings_in, metadata_of

if TYPE_CHECKING:
    from webhookd.cluster.client import Client

# These are in the same groups, and hold settings or results.
_NO_POLICIES = ("Config", "SyncSet", "Provider", "Connection", "UpdateRequest", "GlobalContextEntry")


class Found(NamedTuple):
    obj: Object
    origin: str = ""  # its file and line

    @property
    def group(self) -> str:
        return str(self.obj["apiVersion"].partition("/")[0])

    @property
    def key(self) -> str:
        """Its name, after its namespace if its kind has one."""
        metadata, kind = metadata_of(self.obj), self.obj["kind"]
        has_namespace = kind in ("Policy", "PolicyException") or kind.startswith("Namespaced")
        return f"{metadata.get('namespace') or '' if has_namespace else ''}/{metadata.get('name')}".lstrip("/")

    def __str__(self) -> str:
        return f"{self.origin}{': ' * bool(self.origin)}{self.obj['kind']} {self.key}"


def is_policy(api_version: str, kind: str) -> bool:
    return is_foreign(api_version) and kind not in _NO_POLICIES and not kind.endswith("Report")


def read_files(names: Sequence[str]) -> Iterator[Found]:
    """Raises LoadError."""
    for name in names:
        paths = files_under(Path(name), (".yaml", ".yml", ".json")) if name != "-" and Path(name).is_dir() else [name]
        for path in paths:
            text = decode_text(sys.stdin.buffer.read(), "-") if path == "-" else read_text(Path(path))
            for document in parse_documents(text, str(path), like_kubectl=True):
                yield from (Found(obj, f"{path}:{document.line_of(obj)}") for obj in _objects_in(document.data))


def _objects_in(data: Any) -> Iterator[Object]:
    if isinstance(data, list) or (isinstance(data, dict) and str(data.get("kind")).endswith("List")):
        for item in data if isinstance(data, list) else mappings_in(data, "items"):
            yield from _objects_in(item)
    elif isinstance(data, dict) and all(isinstance(data.get(key), str) for key in ("apiVersion", "kind")):
        yield data


async def read_cluster(client: "Client") -> list[Found]:
    from webhookd.cluster.references import Ref, ref

    found = []
    for crd in await client.list_all(ref("CustomResourceDefinition")):
        found.append(Found(crd | {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}))
        group, names = crd["spec"]["group"], crd["spec"]["names"]
        served = sorted((one for one in crd["spec"]["versions"] if one["served"]), key=lambda one: not one["storage"])
        if served and is_policy(f"{group}/{(version := follow(served[0], 'name')[1])}", names["kind"]):
            found += map(Found, await client.list_all(Ref(group, version, names["plural"])))
    return found
