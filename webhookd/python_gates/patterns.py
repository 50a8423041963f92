"""Translating Python's regular expressions into RE2's.

The two read some patterns differently, so each is parsed and written anew, with every character class listed in full.
The result holds only for ASCII text, which a guard makes sure of.
"""

import importlib
import re
import warnings
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import re2

from webhookd.python_gates.values import Unseen

# Both are private. If one changes, derivation fails and the policy has no gate.
_parser: Any = importlib.import_module("re._parser")
_compiler: Any = importlib.import_module("re._compiler")
_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_ANCHORS = {"AT_BEGINNING": "^", "AT_BEGINNING_STRING": "^", "AT_END": "$", "AT_END_STRING": "$", "AT_BOUNDARY": r"\b"}
_MAX_LENGTH = 2000


class Translated(NamedTuple):
    text: str
    minds_lines: bool  # it is right only for text with no line break


@lru_cache(256)
def translate(pattern: str, flags: int) -> Translated:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _parser.parse(pattern, flags)
    except (re.error, OverflowError, ValueError):
        raise Unseen("the pattern does not compile") from None
    writer = _Writer()
    text = writer.write(tree, tree.state.flags)
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(text, options)
    except re2.error:
        raise Unseen("the pattern repeats too often") from None
    if len(text) > _MAX_LENGTH:
        raise Unseen("the pattern is too long")
    return Translated(text, writer.minds_lines)


class _Writer:
    def __init__(self) -> None:
        self.minds_lines = False

    def write(self, items: Iterable[tuple[Any, Any]], flags: int) -> str:
        return "".join(self._item(operation, argument, flags) for operation, argument in items)

    def _item(self, operation: Any, argument: Any, flags: int) -> str:
        name = str(operation)
        if name in _ONE_CHARACTER:
            state = _parser.State()
            state.flags = flags
            accepts = _compiler.compile(_parser.SubPattern(state, [(operation, argument)]), flags).fullmatch
            return _class_of([code for code in range(128) if accepts(chr(code))])
        if name == "AT" and str(argument) in _ANCHORS:
            # Python's `$` also matches before a final line break.
            self.minds_lines |= str(argument) == "AT_END" or bool(flags & re.MULTILINE)
            return _ANCHORS[str(argument)]
        if name == "BRANCH":
            return f"(?:{'|'.join(self.write(branch, flags) for branch in argument[1])})"
        if name == "SUBPATTERN":
            _, added, removed, inner = argument
            return f"(?:{self.write(inner, _compiler._combine_flags(flags, added, removed))})"
        if name in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, inner = argument
            text, bounds = self.write(inner, flags), f"{least},{'' if most == _parser.MAXREPEAT else most}"
            is_one = len(inner) == 1 and str(inner[0][0]) in (*_ONE_CHARACTER, "SUBPATTERN", "BRANCH")
            return (text if is_one else f"(?:{text})") + {"0,": "*", "1,": "+", "0,1": "?"}.get(bounds, f"{{{bounds}}}")
        raise Unseen("the pattern looks around, refers back or is possessive")


def _class_of(codes: list[int]) -> str:
    def written(code: int) -> str:
        return chr(code) if chr(code).isalnum() else f"\\{chr(code)}" if 32 < code < 127 else f"\\x{code:02x}"

    if len(codes) < 2:
        return written(codes[0]) if codes else r"\x{80}"  # which ASCII text does not hold
    runs = ([code for _, code in run] for _, run in groupby(enumerate(codes), lambda item: item[1] - item[0]))
    return f"[{''.join(written(run[0]) + (f'-{written(run[-1])}' if run[1:] else '') for run in runs)}]"
