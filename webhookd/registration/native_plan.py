"""The plan for native mutation: what the API server changes by itself. `native.py` works it out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from webhookd.registration.entries import short_digest

NATIVE_RESOURCES = (("", "pods"), ("batch", "jobs"))


@dataclass(frozen=True)
class NativePlan:
    steps: tuple[str, ...] = ()  # each gives a list of JSONPatch
    plurals: tuple[str, ...] = ()
    condition: str = "true"  # for any step to run
    applied: tuple[str, ...] = ()  # the names of its mutators
    left_out: Mapping[str, str] = field(default_factory=dict)  # why a replica is needed, by name
    obstacle: str = ""  # why this cluster does not use it

    @cached_property
    def digest(self) -> str:
        return short_digest(repr((self.steps, self.plurals, self.condition)))

    @property
    def is_in_use(self) -> bool:
        return bool(self.steps) and not self.obstacle

    def covers(self, name: str) -> bool:
        return self.is_in_use and name in self.applied and name not in self.left_out

    @property
    def summary(self) -> str:
        if self.is_in_use:
            return f"in use for {', '.join(self.applied)}"
        return f"not in use, since {self.obstacle or 'no mutator of new Pods or Jobs can be applied by the API server'}"
