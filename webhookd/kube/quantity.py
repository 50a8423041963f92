"""Kubernetes quantities such as `500m` and `1Gi`: reading them exactly, and writing them as the API server does."""

import re
from decimal import ROUND_UP, Context, Decimal
from functools import lru_cache

_QUANTITY = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:([KMGTPE]i)|([numkMGTPE])|[eE]([-+]?[0-9]{1,3}))?")
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_SUFFIXES = {power: suffix for suffix, power in _POWERS_OF_TEN.items()}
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


@lru_cache(1024, typed=True)
def canonical_quantity(quantity: str | int | float, *, in_thousandths: bool = False) -> str:
    """Return it as the API server writes it back: `0.5` as `500m`, and `1024Mi` as `1Gi`. Raises ValueError."""
    # As JSON spells it, which has an exponent only for the smallest numbers.
    is_spelt_out = isinstance(quantity, float) and abs(quantity) >= 1e-6
    text = f"{Decimal(str(quantity)):f}" if is_spelt_out else str(quantity).strip()
    value, match = parse_quantity(text), _QUANTITY.fullmatch(text)
    assert match
    digits, binary, decimal, exponent = match.groups()
    scale = _POWERS_OF_TEN[decimal] if decimal else int(exponent or 0)
    if _looks_canonical(digits, binary, scale, -3 if in_thousandths else -9):
        return text
    value = value.quantize(Decimal("1e-3"), ROUND_UP, _EXACT) if in_thousandths else value
    if not (billionths := int(_EXACT.scaleb(value, 9))):
        return "0"
    if binary and billionths % 10**9 == 0 and abs(value) >= 1024:
        amount, power = _factored(billionths // 10**9, 1024)
        return f"{amount}{' KMGTPE'[power]}i" if power else str(amount)
    amount, power = _factored(billionths, 1000)
    scale = 3 * power - 9
    return f"{amount}e{scale}" if exponent and scale else f"{amount}{_SUFFIXES.get(scale, '')}"


def _looks_canonical(digits: str, binary: str | None, scale: int, least_scale: int) -> bool:
    """The API server keeps the writer's text if a quick test passes, and so it keeps `+1` and `1.500`."""
    whole, _, fraction = digits.lstrip("+-").partition(".")
    whole = whole.lstrip("0") or "0"
    if binary:
        return not fraction and len(whole) + 3 * ("KMGTPE".index(binary[0]) + 1) <= 14 and int(whole) % 8 != 0
    scale, joined = scale - len(fraction), whole + fraction
    return len(joined) <= 18 and scale >= least_scale and scale % 3 == 0 and joined[0] != "0" and joined[-3:] != "000"


def _factored(amount: int, base: int) -> tuple[int, int]:
    power = 0
    while amount % base == 0:
        amount, power = amount // base, power + 1
    return amount, power
