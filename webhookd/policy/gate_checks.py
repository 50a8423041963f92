"""The CEL checks from which a policy's gate is made. A built-in declares them; `python_gates` derives Python's."""

from typing import NamedTuple


class Check(NamedTuple):
    passes: str  # true only if this part of the policy has nothing to say; when in doubt, false
    reads: tuple[tuple[str, ...], ...] | None = None  # the paths on which it depends, if an update may keep them
    # What such an update must meet too, so that the policy neither raises nor warns. With none, `passes` is exact.
    is_calm: str | None = None


class Stop(NamedTuple):
    """Something in a policy that its gate cannot follow."""

    construct: str
    remedy: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        return f"{place}{self.construct}{f'; {self.remedy}' if self.remedy else ''}"


class GateChecks(NamedTuple):
    checks: tuple[Check, ...]
    # What else must hold of a template for its Pods to pass too, or None if that cannot be said.
    on_templates: str | None = None
    variables: tuple[tuple[str, str], ...] = ()
    trusts_types: bool = True  # the checks read only fields whose types Kubernetes declares
    stops: tuple[Stop, ...] = ()  # the good writes that get there need a replica
    is_from_python: bool = False  # then `on_templates` is the whole condition for a template
