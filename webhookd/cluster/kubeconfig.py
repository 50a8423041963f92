"""Choosing a cluster and a user from kubeconfig files, by kubectl's rules.

The client library merges files the other way round, so it would choose another cluster than kubectl does.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import yaml

from webhookd.errors import WebhookdError, suggest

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


def choose_context(paths: Sequence[Path], wanted: str | None) -> ChosenContext:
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
        raise WebhookdError(f"{subject} has no current context; name one with --context")
    if (context := sections["context"].get(wanted)) is None:
        raise WebhookdError(f"{subject} has no context {wanted!r}{suggest(wanted, sections['context'])}")
    cluster = sections["cluster"].get(str(context.get("cluster")), {})
    if not isinstance(cluster.get("server"), str):
        raise WebhookdError(f"{subject} has no server for the context {wanted!r}; {_CHECK_IT}")
    namespace = str(context["namespace"]) if context.get("namespace") else None
    return ChosenContext(wanted, namespace, cluster, sections["user"].get(str(context.get("user")), {}))


def _read(path: Path) -> _File:
    """The errors leave out the parser's own words, which quote the file, tokens included."""
    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()) or {}, _File)
    except OSError as error:
        problem = f"{error.strerror}; check the path and its permissions"
    except yaml.MarkedYAMLError as error:
        problem = f"line {error.problem_mark.line + 1 if error.problem_mark else 1} is not valid YAML"
    except (yaml.YAMLError, ValueError, RecursionError, msgspec.ValidationError):
        problem = f"it is not a kubeconfig; {_CHECK_IT}"
    raise WebhookdError(f"the kubeconfig {path} cannot be used: {problem}")


def _relative_to(file: Path, section: dict[str, Any]) -> dict[str, Any]:
    """Drop empty fields, and resolve paths from the file that holds them."""
    folder = file.absolute().parent
    resolved = {key: value for key, value in section.items() if value not in (None, "")}
    resolved.update({key: str(folder / str(resolved[key])) for key in _PATH_FIELDS if key in resolved})
    # A bare command is looked up in PATH.
    if isinstance(plugin := resolved.get("exec"), dict) and os.sep in str(plugin.get("command")):
        resolved["exec"] = {**plugin, "command": str(folder / plugin["command"])}
    return resolved
