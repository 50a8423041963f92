"""The policy files inside a Helm values file, under the chart's value `policies`."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from webhookd.documents.parser import Document
from webhookd.errors import LoadError
from webhookd.loading.python_files import definitions_in, load_module

_FILE_NAME = re.compile(r"\.(py|ya?ml)$")
# A policy may import a helper while it runs, so the files stay until the process ends.
_folders: list[TemporaryDirectory[str]] = []


def policies_in_values(document: Document, top: dict[str, Any]) -> dict[str, Any] | None:
    """Look under each top-level key too, where a parent chart has a subchart's values."""
    candidates = (values.get("policies") for values in (top, *top.values()) if isinstance(values, dict))
    found = [
        files for files in candidates if isinstance(files, dict) and (not files or any(map(_FILE_NAME.search, files)))
    ]
    if len(found := [files for files in found if files] or found[:1]) > 1:
        raise document.error(found[1], None, "these are the policies of a second installation; give each its own file")
    return found[0] if found else None


def as_folder(files: Mapping[str, str]) -> Path:
    _folders.append(TemporaryDirectory())
    for name, text in files.items():
        Path(_folders[-1].name, Path(name).name).write_text(text, errors="replace")
    return Path(_folders[-1].name)


def load_values(
    document: Document,
    files: dict[str, Any],
    read_text: Callable[[str, str], list[Any]],
    read_mapping: Callable[[Any], Iterable[Any]],
) -> list[Any]:
    """Load them as the chart mounts them: in one folder, by name."""
    # Blank lines above each text make its line numbers those of the values file.
    texts = {
        name: "\n" * document.line_of(files, name) + content
        for name, content in files.items()
        if isinstance(content, str)
    }
    for name in files:
        is_python_as_data = name.endswith(".py") and not isinstance(files[name], str | None)
        if Path(name).name != name or not _FILE_NAME.search(name) or is_python_as_data:
            raise document.error(files, name, f"{name}: give the name of a .py or .yaml file, and Python as text")
    folder, found = as_folder(texts), list[Any]()
    for name in sorted(files):
        if name not in texts:
            found += read_mapping(files[name] or {})
        elif not name.endswith(".py"):
            found += read_text(texts[name], document.file)
        else:
            try:
                found += definitions_in(load_module(folder / name, folder, texts[name]))
            except LoadError as error:
                raise LoadError(str(error).replace(str(folder / name), document.file)) from None
    return found
