"""The policy files inside a Helm values file, under the chart's value `policies`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from webhookd.documents.parser import Document
from webhookd.errors import LoadError
from webhookd.loading.python_files import definitions_in, load_module

# A policy may import a helper while it runs, so the files stay until the process ends.
_folders: list[TemporaryDirectory[str]] = []


def policies_in_values(top: dict[str, Any]) -> dict[str, Any] | None:
    """Look under each top-level key too, where a parent chart has a subchart's values."""
    for values in (top, *top.values()):
        files = values.get("policies") if isinstance(values, dict) else None
        if files and isinstance(files, dict) and all(name.endswith((".py", ".yaml", ".yml")) for name in files):
            return files
    return None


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
        if Path(name).name != name or (name.endswith(".py") and name not in texts):
            raise document.error(files, name, f"{name}: give a plain file name, and Python as text")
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
