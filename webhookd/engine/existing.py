"""Telling a violation that the old object already had from a new or changed one."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from webhookd.admission.violation import Violation
from webhookd.field_paths import follow

_INDEX = re.compile(r"\[\d+\]")


def new_violations(now: Sequence[Violation], obj: Any, before: Sequence[Violation], old: Any) -> list[Violation]:
    """Each old violation excuses one like it, wherever in a list it has moved to."""
    excuses = Counter(_identity(violation, old) for violation in before)
    fresh = []
    for violation in now:
        identity = _identity(violation, obj)
        excuses[identity] -= 1
        if excuses[identity] < 0:
            fresh.append(violation)
    return fresh


def _identity(violation: Violation, obj: Any) -> Hashable:
    field = violation.field or ""
    value = follow(obj, field)[1]
    # The value tells a changed violation from the old one. But a finding about the whole spec, or about the
    # labels as a set, would then be renewed by any edit.
    too_wide = isinstance(value, dict) and (field.startswith("metadata") or "." not in field)
    return violation.message, _INDEX.sub("[]", field), None if too_wide else json.dumps(value, sort_keys=True)
