"""Telling a violation that the old object already had from a new or changed one."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from webhookd.admission.violation import Violation
from webhookd.field_paths import follow
from webhookd.kube.objects import CONTAINER_LISTS, mappings_in

_INDEX = re.compile(r"\[\d+\]")


def new_violations(now: Sequence[Violation], obj: Any, before: Sequence[Violation], old: Any) -> list[Violation]:
    """Each old violation excuses one like it, wherever in a list it has moved to."""
    digests: dict[int, bytes] = {}
    excuses = Counter(_identity(violation, old, digests) for violation in before)
    fresh = []
    for violation in now:
        identity = _identity(violation, obj, digests)
        excuses[identity] -= 1
        if excuses[identity] < 0:
            fresh.append(violation)
    return fresh


def _identity(violation: Violation, obj: Any, digests: dict[int, bytes]) -> Hashable:
    """`digests` is by id, since thousands of violations may point at one large value."""
    field = violation.field or ""
    value = follow(obj, field)[1]
    # The value tells a changed violation from the old one. But a finding about the whole spec, or about the
    # labels as a set, would then be renewed by any edit.
    too_wide = isinstance(value, dict | None) and (field.startswith("metadata") or "." not in field)
    if not too_wide and id(value) not in digests:
        digests[id(value)] = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()
    return violation.message, _INDEX.sub("[]", field), None if too_wide else digests[id(value)]


def sets_an_image(pod: Any, old: Any) -> bool:
    """Whether an update replaces a container's image, or adds an ephemeral container."""

    def images(obj: Any) -> list[list[Any]]:
        lists = (mappings_in(obj.get("spec") or {}, name) for name in CONTAINER_LISTS)
        return [[container.get("image") for container in containers] for containers in lists]

    return pod is not None and images(pod) != images(old)
