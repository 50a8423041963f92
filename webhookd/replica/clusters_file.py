"""The file of `serve --clusters`: what differs between the clusters that one process serves."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from webhookd.cluster.kubeconfig import choose_context
from webhookd.documents.parser import Document, parse_documents
from webhookd.documents.text import read_text
from webhookd.errors import LoadError, WebhookdError
from webhookd.loading.shapes import read_required, read_value, refuse_unknown
from webhookd.policy.options import check_dns_label
from webhookd.replica.settings import Target, checked_url

_KEYS = ("name", "kubeconfig", "context", "url", "port", "sources")
_MODULE = re.compile(r"\w+(\.\w+)*(?<!\.py)(?<!\.yaml)(?<!\.yml)")


def read_clusters(path: Path, probe_port: int) -> list[Target]:
    """Raises LoadError with the line."""
    targets = []
    owners: dict[tuple[str, object], str] = {("port", probe_port): "--probe-port"}
    for document, item in _items(path):
        target, server = _read_cluster(document, item, path.parent)
        # Two installations of one name in one cluster would take the Lease and the entries from each other.
        unique = {"name": target.cluster, "port": target.port, "url": target.url, "kubeconfig": server.rstrip("/")}
        for key, value in unique.items():
            if owner := owners.get((key, value)):
                raise document.error(item, key, f"{key}: {value} is also that of {owner}; give each its own")
            owners[key, value] = f"the cluster {target.cluster}"
        targets.append(target)
    if not targets:
        raise LoadError(f"{path}: lists no cluster; add one under `clusters:`, with {', '.join(_KEYS)}")
    return targets


def _items(path: Path) -> Iterator[tuple[Document, dict[str, Any]]]:
    for document in parse_documents(read_text(path), str(path)):
        if not isinstance(top := document.data, dict):
            raise LoadError(f"{path}:{document.line}: expected a mapping; start the file with `clusters:`")
        refuse_unknown(document, top, ["clusters", *(key for key in top if key.startswith("x-"))])
        items = top.get("clusters") or []
        if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
            raise document.error(top, "clusters", "clusters: expected a list; start each item with `- name:`")
        yield from ((document, item) for item in items)


def _read_cluster(document: Document, item: dict[str, Any], folder: Path) -> tuple[Target, str]:
    """Return the cluster, and the address of its API server."""

    @contextmanager
    def blaming(key: str) -> Iterator[None]:
        try:
            yield
        except WebhookdError as error:
            raise document.error(item, key, f"{key}: {error}") from None

    refuse_unknown(document, item, _KEYS)
    name = read_required(document, item, "name", "by which probes, metrics and logs know this cluster")
    kubeconfig = folder / Path(read_required(document, item, "kubeconfig", "the path of a kubeconfig")).expanduser()
    context = None if item.get("context") is None else read_value(document, item, "context", str, "context")
    url = read_required(document, item, "url", "at which its API server reaches us")
    read_required(document, item, "port", "on which to listen for its reviews")
    if not 0 < (port := read_value(document, item, "port", int, "port")) < 2**16:
        raise document.error(item, "port", "port: give a number from 1 to 65535")
    if not (sources := item.get("sources") and read_value(document, item, "sources", Sequence[str], "sources")):
        raise document.error(item, "sources", "add `sources:`, a list of its policy files, folders or modules")
    if not all(sources):
        raise document.error(item, "sources", "sources: one is empty; name a file, a folder or a module")
    with blaming("name"):
        check_dns_label(name)
    with blaming("url"):
        url = checked_url(url)
    with blaming("kubeconfig"):
        server = choose_context([kubeconfig], context, "`context:`").cluster["server"]
    return Target([_located(source, folder) for source in sources], port, url, str(kubeconfig), context, name), server


def _located(source: str, folder: Path) -> str:
    path = folder / Path(source).expanduser()
    is_module = _MODULE.fullmatch(source) and not (path.exists() or Path(source).exists())
    return source if is_module else str(path)
