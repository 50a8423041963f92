"""Finding where in a YAML file an option's error is, down to the column of a CEL expression."""

import re
from typing import Any

from webhookd.documents.parser import Document
from webhookd.errors import LoadError, OptionError


def locate_error(document: Document, container: Any, key: Any, error: OptionError, text: str) -> LoadError:
    """`container[key]` is the option, and `text` is the whole file."""
    problem = f"{key}: {error.problem}"
    for step in error.path:
        if isinstance(container[key], dict | list):
            container, key = container[key], step
    source = container.get(key) if isinstance(container, dict) else None
    if error.offset is None or not isinstance(source, str):
        return document.error(container, key, problem)
    line = document.line_of(container, key)
    rest = text.split("\n", line - 1)[-1]
    if (position := _position_of(source, error.offset, key, rest)) is None:
        return document.error(container, key, f"{problem}, at character {error.offset + 1}")
    line += rest.count("\n", 0, position)
    column = position - rest.rfind("\n", 0, position)
    return LoadError(f"{document.file}:{line}:{column}: {problem}")


def _position_of(source: str, offset: int, key: str, text: str) -> int | None:
    """YAML adds quotes, escapes and indentation, so walk through the text until it has shown the same characters."""
    wanted = re.sub(r"[ \t\r\n]", "", source[: offset + 1])
    for start in re.finditer(rf"""\b{key}["']?\s*:\s*([|>][^\n]*\n|["'])?""", text):
        position = start.end()
        for character in wanted:
            found = text.find(character, position)
            if found < 0 or text[position:found].strip(" \t\r\n\\'\"n"):
                break
            position = found + 1
        else:
            return position - 1 if offset < len(source) and wanted else position
    return None
