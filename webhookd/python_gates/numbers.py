"""`int` and quantities. CEL's ints overflow and its division truncates, which guards rule out. Floats are refused."""

from decimal import Decimal

from webhookd.python_gates.constants import cel_of, whole_number
from webhookd.python_gates.json_data import type_among
from webhookd.python_gates.sight import Run
from webhookd.python_gates.texts import string_of
from webhookd.python_gates.values import Const, Data, Opaque, Quantity, Unseen, Value, typed

# Small enough that neither Python's 28 digits nor Kubernetes' 64 bits round a sum of a few.
_QUANTITY = "^([0-9]{1,15}|[0-9]{1,6}([.][0-9]{1,3})?([mkMGT]|[KMGT]i)?)$"
_MAX_FACTOR = 8


def int_of(run: Run, value: Value) -> str:
    """Return the CEL of a value that must be an int. A bool is one only in Python."""
    if isinstance(value, Data) and not value.view:
        type_among(run, value, "int")
        return run.read(value)
    if isinstance(value, Const) and type(value.value) is int:
        return cel_of(value.value)
    raise Unseen("it is not a whole number")


def parse_int(run: Run, value: Value) -> Value:
    if isinstance(value, Data) and type_among(run, value, "int", "string") == "int":
        return typed(run.read(value), "int")
    run.require(f"{(text := string_of(run, value))}.matches('^-?[0-9]{{1,18}}$')")
    return typed(f"int({text})", "int")


def parse_quantity(run: Run, value: Value) -> Value:
    if isinstance(value, Data) and type_among(run, value, "string", "int") == "int":
        value = typed(f"string({run.read(value)})", "string")
    run.require(f"{(text := string_of(run, value))}.matches({cel_of(_QUANTITY)})")
    return Quantity(f"quantity({text})")


def _quantity_of(value: Value) -> str:
    if isinstance(value, Quantity):
        return value.cel
    if isinstance(value, Const) and type(value.value) in (int, Decimal, float):
        amount = Decimal(value.value)
        if amount.is_finite() and 0 <= amount < 10**19 and amount == round(amount, 6):
            return f"quantity('{amount.normalize():f}')"
    raise Unseen("a quantity is compared with something other than a quantity or a plain amount")


def compare(run: Run, operator: str, left: Value, right: Value) -> bool:
    if isinstance(left, Quantity) or isinstance(right, Quantity):
        return run.decide(f"{_quantity_of(left)}.compareTo({_quantity_of(right)}) {operator} 0")
    sides = (
        Const(whole) if isinstance(side, Const) and (whole := whole_number(side.value)) is not None else side
        for side in (left, right)
    )
    return run.decide(f" {operator} ".join(int_of(run, side) for side in sides))


def calculate(run: Run, operator: str, left: Value, right: Value) -> Value:
    if Opaque("position") in (left, right) and operator in "+-":
        int_of(run, right if left == Opaque("position") else left)
        return Opaque("position")
    if isinstance(left, Quantity) or isinstance(right, Quantity):
        return _with_quantities(operator, *((left, right) if isinstance(left, Quantity) else (right, left)))
    first, second = int_of(run, left), int_of(run, right)
    if operator in ("//", "%") and isinstance(right, Const) and right.value > 0:
        run.require(f"{first} >= 0")
    elif operator not in ("+", "-", "*"):
        raise Unseen("a gate cannot do that arithmetic")
    return typed(f"({first} {operator[0]} {second})", "int")


def _with_quantities(operator: str, quantity: Value, other: Value) -> Value:
    own = _quantity_of(quantity)
    is_exact = not isinstance(other, Const) or type(other.value) in (int, Decimal)  # a Decimal and a float do not add
    if operator == "+" and is_exact:
        return quantity if other == Const(0) else Quantity(f"{own}.add({_quantity_of(other)})")
    if (
        operator == "*"
        and isinstance(other, Const)
        and is_exact
        and 1 <= (whole_number(other.value) or 0) <= _MAX_FACTOR
    ):
        return Quantity(own + f".add({own})" * (int(other.value) - 1))
    raise Unseen("a gate can only add quantities, or multiply one by a small whole number")
