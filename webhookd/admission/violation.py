"""One reason to refuse an object."""

from dataclasses import dataclass
from typing import Protocol


class HasFieldPath(Protocol):
    def __field_path__(self) -> str: ...


@dataclass(frozen=True, init=False, slots=True)
class Violation:
    """Say what is wrong and what to write instead. `field` is a path like `spec.containers[0].image`, or a view.

    `control` names the part of the policy that found it, so that an exception can be made to that part alone.
    """

    message: str
    field: str | None
    control: str | None

    def __init__(self, message: str, field: str | HasFieldPath | None = None, *, control: str | None = None) -> None:
        if not isinstance(message, str):
            raise TypeError(f"a Violation's message is a string, not {type(message).__name__}")
        if field is not None and not isinstance(field, str):
            if not hasattr(field, "__field_path__"):
                raise TypeError(f"a Violation's field is a path, or the view that holds the {type(field).__name__}")
            field = field.__field_path__()
        if not isinstance(control, str | None):
            raise TypeError(f"a Violation's control is a string, not {type(control).__name__}")
        object.__setattr__(self, "control", control)
        object.__setattr__(self, "message", message)
        object.__setattr__(self, "field", field or None)

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message
