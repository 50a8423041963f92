"""Decoding the API server's JSON, also where an object is nested too deeply for Python."""

import re

import msgspec

from webhookd.kube.objects import Object

_DEEPEST = 300
_TOKEN = re.compile(rb'"(?:[^"\\]+|\\.)*+"|[][{}]')
_decode = msgspec.json.Decoder(Object).decode


def decode_body(body: bytes) -> Object:
    """What lies too deep reads as null. Otherwise one object could keep us from listing all the others."""
    try:
        return _decode(body)
    except RecursionError:
        kept, depth, start = list[bytes](), 0, 0
        for token in _TOKEN.finditer(body):
            if token[0] in b"[{" and (depth := depth + 1) == _DEEPEST:
                kept += body[start : token.start()], b"null"
            elif token[0] in b"]}" and (depth := depth - 1) == _DEEPEST - 1:
                start = token.end()
        return _decode(b"".join([*kept, body[start:]]))
