"""Built-ins about labels and annotations."""

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.errors import OptionError
from webhookd.field_paths import child_path
from webhookd.kube.selectors import check_label_key, check_label_value
from webhookd.library.building import as_list, checking, mutator, section, validator
from webhookd.policy.definition import Policy
from webhookd.policy.options import MutateOptions, ValidateOptions


def required_labels(
    *,
    keys: Sequence[str] = (),
    patterns: Mapping[str, str] | None = None,
    resources: Sequence[str] = ("pods",),
    **options: Unpack[ValidateOptions],
) -> Policy:
    """Objects carry these labels.

    `keys`: labels that must be there, and not empty. `patterns`: for a key, a regular expression that
    its whole value must match; such a key is required too. Takes `resources`, Pods by default.

        with: {keys: [team], patterns: {tier: "web|batch"}}
    """
    with checking("keys"):
        required: dict[str, re.Pattern[str] | None] = dict.fromkeys(map(check_label_key, as_list(keys)))
    for key, pattern in (patterns or {}).items():
        try:
            with checking("patterns"):
                required[check_label_key(key)] = re.compile(pattern)
        except re.error as error:
            raise OptionError("patterns", f"{pattern!r} is not a regular expression: {error}") from None
    if not required:
        raise OptionError("keys", "list at least one label")

    @validator(resources, options)
    async def required_labels(request: AdmissionRequest) -> AsyncIterator[Violation]:
        """Objects carry the required labels."""
        labels = request.labels
        for key, pattern in required.items():
            if not (value := labels.get(key)):
                wanted = f" that matches {pattern.pattern}" if pattern else ""
                yield Violation(f"the label {key} is missing; add it with a value{wanted}", _path(key))
            elif pattern and not pattern.fullmatch(value):
                yield Violation(f"the label {key} is {value!r}; use a value that matches {pattern.pattern}", _path(key))

    return required_labels


def default_labels(
    *,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    resources: Sequence[str] = ("pods",),
    **options: Unpack[MutateOptions],
) -> Policy:
    """Add labels and annotations that are missing.

    `labels`, `annotations`: the values to add. One that is already set is never overwritten.
    Takes `resources`, Pods by default.

        with: {labels: {team: unowned}}
    """
    with checking("labels"):
        defaults = {"labels": {check_label_key(key): check_label_value(value) for key, value in (labels or {}).items()}}
    with checking("annotations"):
        defaults["annotations"] = {check_label_key(key): str(value) for key, value in (annotations or {}).items()}
    if not any(defaults.values()):
        raise OptionError("labels", "give labels or annotations to add")

    @mutator(resources, options)
    async def default_labels(request: AdmissionRequest) -> None:
        """Missing labels and annotations are added."""
        metadata: dict[str, dict[str, str]] = section(request.object, "metadata", {})
        for field, values in defaults.items():
            for key, value in values.items():
                section(metadata, field, dict[str, str]()).setdefault(key, value)

    return default_labels


def _path(key: str) -> str:
    return child_path("metadata.labels", key)
