"""Pieces of CEL that the built-ins' gates share. registration/proving.py adds the guards and the limits."""

from collections.abc import Iterable

from webhookd.kube.objects import CONTAINER_LISTS
from webhookd.policy.gate_checks import Check, GateChecks

IS_WINDOWS = (
    "(object.spec.?os.?name.orValue('') == 'windows'"
    " || object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('') == 'windows')"
)


def each_container(condition: str, lists: Iterable[str] = CONTAINER_LISTS) -> str:
    """The condition calls the container `c`."""
    items = ", ".join(f"object.spec.?{name}.orValue([])" for name in lists)
    return f"[{items}].all(cs, cs.all(c, {condition}))"


def each_volume(condition: str) -> str:
    return f"object.spec.?volumes.orValue([]).all(v, {condition})"


def in_spec(*fields: str) -> tuple[tuple[str, ...], ...]:
    return tuple(("spec", field) for field in fields)


def pod_gate(passes: str, reads: Iterable[str], on_templates: str | None = "true") -> GateChecks:
    """`reads` are the fields of the Pod's spec that the policy looks at."""
    return GateChecks((Check(passes, in_spec(*reads)),), on_templates)
