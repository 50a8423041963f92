"""What a built-in says about itself in CEL, from which its gate is derived."""

from typing import NamedTuple


class Check(NamedTuple):
    passes: str  # true only if this part of the policy has nothing to say; when in doubt, false
    reads: tuple[tuple[str, ...], ...] | None = None  # the paths on which it depends, if an update may keep them


class GateChecks(NamedTuple):
    checks: tuple[Check, ...]
    # What else must hold of a template for its Pods to pass too, or None if that cannot be said.
    on_templates: str | None = None
    variables: tuple[tuple[str, str], ...] = ()
    trusts_types: bool = True  # the checks read only fields whose types Kubernetes declares
