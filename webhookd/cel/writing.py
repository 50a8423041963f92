"""Writing values, paths and patterns as CEL text."""

import json
import re
from collections.abc import Iterable
from typing import Any


def literal(value: object) -> str:
    """Write text, a number, a flag or a list of them as CEL. No text can end its quotes."""
    return json.dumps(value, ensure_ascii=False)


def json_literal(value: Any) -> str:
    """Like `literal`, for any JSON. The API server takes a list or a map only if its parts are of one type."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: dyn({json_literal(item)})" for key, item in value.items()) + "}"
    return (
        f"[{', '.join(f'dyn({json_literal(item)})' for item in value)}]" if isinstance(value, list) else literal(value)
    )


def lookup(root: str, path: Iterable[str]) -> str:
    """Return CEL for the optional value at a path."""
    return root + "".join(f"[?{literal(key)}]" for key in path)


def all_hold(conditions: Iterable[str]) -> str:
    return " && ".join(f"({condition})" for condition in conditions) or "true"


def glob_source(glob: str) -> str:
    """Write a pattern with * and ? as a regular expression that RE2 and Python read alike."""
    return re.sub(r"[*?\\.+()|[\]{}^$]", lambda sign: {"*": ".*", "?": "."}.get(sign[0], f"\\{sign[0]}"), glob)
