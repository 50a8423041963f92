"""From an expression's text to tokens, with the values of its literals."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from webhookd.cel.errors import CompileError
from webhookd.cel.values import MAX_UINT, UInt

_TOKEN = re.compile(
    r"""
    (?P<space> (?: [ \t\r\n\f] | //[^\n]* )+ )
  | (?P<raw> [bB]?[rR] (?: "{3}.*?"{3} | '{3}.*?'{3} | "[^"\r\n]*" | '[^'\r\n]*' ) )
  | (?P<text> [bB]? (?: "{3}(?:\\.|[^\\])*?"{3} | '{3}(?:\\.|[^\\])*?'{3}
                      | "(?:\\.|[^\\"\r\n])*+" | '(?:\\.|[^\\'\r\n])*+' ) )
  | (?P<double> [0-9]*+\.[0-9]+ (?:[eE][-+]?[0-9]+)? | [0-9]++[eE][-+]?[0-9]+ )
  | (?P<integer> (?: 0x[0-9a-fA-F]+ | [0-9]+ ) [uU]? )
  | (?P<name> [A-Za-z_][A-Za-z0-9_]* )
  | (?P<quoted> `[A-Za-z0-9_./ -]+` )
  | (?P<symbol> && | \|\| | [=!<>]= | [-+*/%!<>?:.,()\[\]{}] )
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\([xX][0-9a-fA-F]{2}|[0-3][0-7]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_SIMPLE_ESCAPES = dict(zip("abfnrtv\\'\"`?", "\a\b\f\n\r\t\v\\'\"`?", strict=True))
_KEYWORDS = {"true": True, "false": False, "null": None}
_HINTS = {
    "=": "; write == to compare",
    "&": "; write &&",
    "|": "; write ||",
    **dict.fromkeys("'\"", ", which starts a string that does not end"),
}
_LONGEST_INTEGER = 100


class Token(NamedTuple):
    kind: Literal["literal", "name", "quoted", "symbol", "end"]
    text: str
    offset: int
    value: Any = None


def tokenize(source: str) -> Iterator[Token]:
    offset = 0
    while offset < len(source):
        if not (match := _TOKEN.match(source, offset)):
            raise CompileError(f"unexpected {source[offset]!r}{_HINTS.get(source[offset], '')}", offset)
        if match.lastgroup != "space":
            yield _token(match.lastgroup, match[0], offset)
        offset = match.end()
    yield Token("end", "", len(source.rstrip()))


def _token(group: str | None, text: str, offset: int) -> Token:
    if group in ("raw", "text"):
        return Token("literal", text, offset, _string(text, offset, is_raw=group == "raw"))
    if group == "double":
        if float(text) == float("inf"):
            raise CompileError("this number is too large for a double", offset)
        return Token("literal", text, offset, float(text))
    if group == "integer":
        return Token("literal", text, offset, _integer(text, offset))
    if text in _KEYWORDS:
        return Token("literal", text, offset, _KEYWORDS[text])
    if group == "quoted":
        return Token("quoted", text[1:-1], offset)
    return Token("name" if group == "name" and text != "in" else "symbol", text, offset)


def _integer(text: str, offset: int) -> int:
    """The parser checks the range of a signed one, since that depends on a minus sign before it."""
    digits = text.rstrip("uU")
    if len(digits) > _LONGEST_INTEGER or (value := int(digits, 16 if "x" in digits else 10)) > MAX_UINT:
        raise CompileError("this number does not fit in 64 bits", offset)
    return value if digits == text else UInt(value)


def _string(text: str, offset: int, *, is_raw: bool) -> str | bytes:
    quoted = text.lstrip("bBrR")
    quotes = 3 if len(quoted) >= 6 and quoted[:3] in ('"""', "'''") else 1
    body = re.sub(r"\r\n?", "\n", quoted[quotes:-quotes])
    is_bytes = text[0] in "bB"

    def unescape(match: re.Match[str]) -> str:
        escape = match[1]
        if escape in _SIMPLE_ESCAPES:
            return _SIMPLE_ESCAPES[escape]
        if len(escape) > 1 and not (is_bytes and escape[0] in "uU"):
            code = int(escape, 8) if escape[0].isdigit() else int(escape[1:], 16)
            if code < 0xD800 or 0xDFFF < code <= 0x10FFFF:
                return chr(code)
        raise CompileError(f"unknown escape {match[0]}; write \\{match[0]}, or use a raw string like r'...'", offset)

    try:
        encoded = body.encode()
    except UnicodeEncodeError:
        raise CompileError("this string is not valid Unicode", offset) from None
    if is_bytes:
        body = encoded.decode("latin-1")  # one character for each byte, which is what an escape then gives too
    body = body if is_raw else _ESCAPE.sub(unescape, body)
    return body.encode("latin-1") if is_bytes else body
