"""Finding users' files and turning their bytes into text."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from webhookd.errors import LoadError


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise LoadError(f"{path}: cannot be read: {error.strerror}") from None


def decode_text(data: bytes, name: str) -> str:
    encoding = json.detect_encoding(data)  # YAML has the same rules
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise LoadError(
            f"{name}:{line}: not valid {encoding.upper().removesuffix('-SIG')} text; save the file as UTF-8"
        ) from None
    # Files joined with `cat` carry a byte order mark at the start of each.
    return (
        text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")
    )


def files_under(folder: Path, suffixes: tuple[str, ...], hidden: list[Path] | None = None) -> Iterator[Path]:
    """In name order. Dot-folders go to `hidden` instead: a mounted volume repeats every file in `..data`."""
    visited = set()

    def unreadable(error: OSError) -> None:
        raise LoadError(f"{error.filename}: cannot be read: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=unreadable, followlinks=True):
        visited.add(os.path.realpath(parent))
        if hidden is not None:
            hidden += (Path(parent, name) for name in sorted(folders) if name.startswith("."))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__pycache__")) and os.path.realpath(Path(parent, name)) not in visited
        )
        yield from (Path(parent, name) for name in sorted(files) if name[0] != "." and name.lower().endswith(suffixes))
