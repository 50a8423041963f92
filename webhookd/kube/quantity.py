"""Kubernetes quantities, exactly."""

import re
from decimal import ROUND_UP, Context, Decimal

_QUANTITY = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:([KMGTPE]i)|([numkMGTPE])|[eE]([-+]?[0-9]{1,3}))?")
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_MAX_LENGTH = 100
_EXACT = Context(prec=1200)  # room for the longest text with the largest exponent
_NANO = Decimal("1e-9")
_MAX_BINARY = Decimal(2**63 - 1)


def parse_quantity(quantity: str | int | float) -> Decimal:
    """Read a quantity into an exact Decimal: `1.5Gi` in bytes, `500m` in cores. Raises ValueError for `1K` or `1GB`.

    It also refuses three things that the API server takes: a number with no digit, such as `Gi` or `.`,
    which is zero there; an exponent of over three digits; and over 100 characters.
    """
    text = str(quantity).strip()
    if len(text) > _MAX_LENGTH or not (match := _QUANTITY.fullmatch(text)):
        raise ValueError(f"{text[:_MAX_LENGTH]!r} is not a quantity; write it like 500m, 2, 128Mi or 1G")
    digits, binary, decimal, exponent = match.groups()
    if binary:
        value = _EXACT.multiply(Decimal(digits), 1024 ** ("KMGTPE".index(binary[0]) + 1))
        value = max(-_MAX_BINARY, min(value, _MAX_BINARY))
    else:
        value = _EXACT.scaleb(Decimal(digits), _POWERS_OF_TEN[decimal] if decimal else int(exponent or 0))
    # Like the API server, round away from zero to whole billionths.
    rounded = value.quantize(_NANO, ROUND_UP, _EXACT)
    return value if rounded == value else rounded
