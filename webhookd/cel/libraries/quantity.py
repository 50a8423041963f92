"""Quantities. What `isInteger` says depends on how Kubernetes holds one, so this holds them the same way."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, inf

from webhookd.cel.errors import CelError
from webhookd.cel.overloads import function, method
from webhookd.cel.values import MAX_INT, MIN_INT, Opaque

_QUANTITY = re.compile(
    r"([-+]?)([0-9]{0,500})(?:\.([0-9]{0,500}))?(?:([KMGTPE])i|([numkMGTPE])|[eE]([-+]?[0-9]{1,3}))?"
)
_POWERS_OF_TEN = {"": 0, "n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_NANO = -9


@dataclass(frozen=True, eq=False, slots=True)
class Quantity(Opaque):
    """`digits` times ten to the power `scale`."""

    type_name = "kubernetes.Quantity"
    digits: int
    scale: int
    is_small: bool  # Kubernetes holds it in an int64, and only then can it be an integer
    is_computed: bool = False

    @property
    def value(self) -> Fraction:
        return self.digits * Fraction(10) ** self.scale

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Quantity) and other.is_computed:
            raise CelError("no such overload")  # as in Kubernetes, for a sum on the right; compareTo works
        return isinstance(other, Quantity) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)


@function("quantity")
def parse(text: str) -> Quantity:
    if not text or not (match := _QUANTITY.fullmatch(text)):
        raise CelError("quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'")
    sign, written_whole, fraction, binary, decimal, exponent = match.groups("")
    whole = written_whole.lstrip("0") or "0"
    bits = 10 * ("KMGTPE".index(binary) + 1) if binary else 0
    digits = int(sign + whole + fraction) * 2**bits
    scale = int(exponent or _POWERS_OF_TEN[decimal]) - len(fraction)
    fits = not fraction and len(whole) + bits * 3 // 10 <= 14 if binary else len(whole + fraction) <= 18
    if fits and scale >= _NANO:
        return Quantity(digits, scale, is_small=True)
    if not (written_whole or fraction):
        raise CelError("unable to parse numeric part of quantity")
    nanos = ceil(abs(digits) * Fraction(10) ** (scale - _NANO))  # rounded away from zero
    if binary and nanos > MAX_INT * 10**-_NANO:
        return Quantity(MAX_INT if digits > 0 else -MAX_INT, 0, is_small=False)
    return Quantity(nanos if digits > 0 else -nanos, _NANO, is_small=False)


@function("isQuantity")
def is_quantity(text: str) -> bool:
    try:
        parse(text)
    except CelError:
        return False
    return True


@function("sign")
def sign_of(quantity: Quantity) -> int:
    return (quantity.digits > 0) - (quantity.digits < 0)


@method("isInteger")
def is_integer(quantity: Quantity) -> bool:
    return quantity.is_small and quantity.scale >= 0 and MIN_INT <= quantity.value <= MAX_INT


@method("asInteger")
def as_integer(quantity: Quantity) -> int:
    if not is_integer(quantity):
        raise CelError("cannot convert value to integer")
    return int(quantity.value)


@method("asApproximateFloat")
def as_approximate_float(quantity: Quantity) -> float:
    power = float(f"1e{abs(quantity.scale)}")
    digits = float(quantity.digits) if abs(quantity.digits) < 10**308 else sign_of(quantity) * inf
    return digits * (power if quantity.scale >= 0 else 1 / power)


@method("compareTo")
def compare_to(left: Quantity, right: Quantity) -> int:
    return (left.value > right.value) - (left.value < right.value)


@method("isGreaterThan")
def is_greater_than(left: Quantity, right: Quantity) -> bool:
    return left.value > right.value


@method("isLessThan")
def is_less_than(left: Quantity, right: Quantity) -> bool:
    return left.value < right.value


@method("add")
def add(left: Quantity, other: Quantity | int) -> Quantity:
    right = _as_quantity(other)
    both_small = left.is_small and right.is_small
    if both_small and not (left.digits and right.digits):
        return replace(right if right.digits else left, is_computed=True)
    scale = min(left.scale, right.scale)
    terms = [term.digits * 10 ** (term.scale - scale) for term in (left, right)]
    is_small = both_small and all(MIN_INT <= part <= MAX_INT for part in (*terms, sum(terms)))
    return Quantity(sum(terms), scale, is_small, is_computed=True)


@method("sub")
def subtract(left: Quantity, other: Quantity | int) -> Quantity:
    right = _as_quantity(other)
    return add(left, Quantity(-right.digits, right.scale, right.is_small))


def _as_quantity(value: Quantity | int) -> Quantity:
    return value if isinstance(value, Quantity) else Quantity(value, 0, is_small=True)
