"""Choosing a cluster and a user from kubeconfig files, by kubectl's rules.

The client library merges files the other way round, so it would choose another cluster than kubectl does.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from webhookd.documents.parser import parse_documents
from webhookd.documents.text import read_text
from webhookd.errors import LoadError, WebhookdError, suggest

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_CHECK_IT = "check it with `kubectl config view`"


class _Named(msgspec.Struct):
    name: str | int = ""
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None
    context: dict[str, Any] | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | int | None = None
    clusters: list[_Named] | None = None
    users: list[_Named] | None = None
    contexts: list[_Named] | None = None


@dataclass(frozen=True)
class ChosenContext:
    name: str
    namespace: str | None
    cluster: dict[str, Any]
    user: dict[str, Any] = field(repr=False)


def choose_context(paths: Sequence[Path], wanted: str | None, option: str = "--context") -> ChosenContext:
    """The first file that sets `current-context`, or that defines a name, wins."""
    sections: dict[str, dict[str, dict[str, Any]]] = {"cluster": {}, "user": {}, "context": {}}
    for path in paths:
        file = _read(path)
        wanted = wanted or str(file.current_context or "")
        for section, items in (("cluster", file.clusters), ("user", file.users), ("context", file.contexts)):
            for item in items or ():
                sections[section].setdefault(str(item.name), _relative_to(path, getattr(item, section) or {}))
    subject = f"the kubeconfig {os.pathsep.join(map(str, paths))}"
    if not wanted:
        raise WebhookdError(f"{subject} has no current context; name one with {option}")
    if (context := sections["context"].get(wanted)) is None:
        raise WebhookdError(f"{subject} has no context {wanted!r}{suggest(wanted, sections['context'])}")
    cluster = sections["cluster"].get(str(context.get("cluster")), {})
    if not isinstance(cluster.get("server"), str):
        raise WebhookdError(f"{subject} has no server for the context {wanted!r}; {_CHECK_IT}")
    if "@" in cluster["server"]:
        raise WebhookdError(f"{subject} has a user name in the server of {wanted!r}; move it under `users`")
    namespace = str(context["namespace"]) if context.get("namespace") else None
    return ChosenContext(wanted, namespace, cluster, sections["user"].get(str(context.get("user")), {}))


def _read(path: Path) -> _File:
    try:
        first = next(parse_documents(read_text(path), str(path), like_kubectl=True), None)
        return msgspec.convert(first.data if first else {}, _File)
    except LoadError as error:
        raise WebhookdError(f"the kubeconfig {path} cannot be used: {error}") from None
    except msgspec.ValidationError:
        raise WebhookdError(f"the kubeconfig {path} cannot be used: it is not a kubeconfig; {_CHECK_IT}") from None


def _relative_to(file: Path, section: dict[str, Any]) -> dict[str, Any]:
    """Drop empty fields, and resolve paths from the file that holds them."""
    folder = file.absolute().parent
    resolved = {key: value for key, value in section.items() if value not in (None, "")}
    resolved.update({key: str(folder / str(resolved[key])) for key in _PATH_FIELDS if key in resolved})
    # A bare command is looked up in PATH.
    if isinstance(plugin := resolved.get("exec"), dict) and os.sep in str(plugin.get("command")):
        resolved["exec"] = {**plugin, "command": str(folder / plugin["command"])}
    return resolved
