"""Bounding a tenant's regular expressions before they are compiled for use, since a short one can be very costly."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from webhookd.documents.parser import Document
from webhookd.field_paths import follow
from webhookd.kube.objects import mappings_in

# For one set. The size is in RE2's instructions, of which `[a-z0-9-]{1,63}` has about 250.
_MOST_PATTERNS, _MOST_SIZE = 20, 3000


def check_patterns(document: Document, policies: list[dict[str, Any]]) -> None:
    """Raises LoadError."""
    from webhookd.cel.libraries.regex import size_of

    sizes: dict[str, float] = {}
    for item in policies:
        for pattern in _patterns_in(item.get("with")):
            sizes[pattern] = size_of(pattern)
            if len(sizes) > _MOST_PATTERNS:
                raise document.error(item, "with", f"a PolicySet may have {_MOST_PATTERNS} patterns; split it")
            if sum(sizes.values()) > _MOST_SIZE:
                problem = "its patterns are too costly for a PolicySet; write + or * in place of counts like {1,300}"
                raise document.error(item, "with", problem)


def _patterns_in(parameters: Any) -> Iterator[str]:
    from webhookd.cel.errors import CompileError
    from webhookd.cel.libraries import PATTERN_FUNCTIONS
    from webhookd.cel.parser import parse
    from webhookd.cel.syntax import Call, Constant, children_of

    by_key = follow(parameters, "patterns")[1]
    yield from map(str, by_key.values() if isinstance(by_key, dict) else ())
    for rule in (rule for key in ("variables", "validations") for rule in mappings_in(parameters, key)):
        for key in ("expression", "messageExpression"):
            with suppress(CompileError):  # loading says what is wrong
                waiting = [parse(str(rule.get(key) or "true"))]
                while waiting:
                    waiting += children_of(node := waiting.pop())
                    if isinstance(node, Call) and node.function in PATTERN_FUNCTIONS:
                        yield from (str(one.value) for one in node.arguments if isinstance(one, Constant))
