"""Built-ins about labels and annotations."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.errors import OptionError
from webhookd.field_paths import child_path
from webhookd.kube.selectors import check_label_key, check_label_value
from webhookd.library.building import as_list, built_in, checking, mutator, needing_worker, section, validator
from webhookd.library.patterns import Pattern, compile_pattern
from webhookd.policy.definition import Policy
from webhookd.policy.options import MutateOptions, ValidateOptions


@built_in
def required_labels(
    *,
    keys: Sequence[str] = (),
    patterns: Mapping[str, str] | None = None,
    resources: Sequence[str] = ("pods",),
    **options: Unpack[ValidateOptions],
) -> Policy:
    """Objects carry these labels.

    `keys`: labels that must be there, and not empty. `patterns`: for a key, a regular expression that
    its whole value must match; such a key is required too. It is matched by RE2, in linear time; one that
    needs more of Python's syntax, such as a lookahead, runs in the worker. Takes `resources`, Pods by default.

        with: {keys: [team], patterns: {tier: "web|batch"}}
    """
    with checking("keys"):
        required: dict[str, Pattern | None] = dict.fromkeys(map(check_label_key, as_list(keys)))
    with checking("patterns"):
        required.update({check_label_key(key): compile_pattern(text) for key, text in (patterns or {}).items()})
    if not required:
        raise OptionError("keys", "list at least one label")

    @validator(resources, options)
    def required_labels(request: AdmissionRequest) -> Iterator[Violation]:
        """Objects carry the required labels."""
        labels = request.labels
        for key, pattern in required.items():
            if not (value := labels.get(key)):
                wanted = f" that matches {pattern.text}" if pattern else ""
                yield Violation(f"the label {key} is missing; add it with a value{wanted}", _path(key))
            elif pattern and not pattern.fullmatch(value):
                yield Violation(f"the label {key} is {value!r}; use a value that matches {pattern.text}", _path(key))

    is_bounded = all(pattern.is_bounded for pattern in required.values() if pattern)
    return required_labels if is_bounded else needing_worker(required_labels)


@built_in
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
    def default_labels(request: AdmissionRequest) -> None:
        """Missing labels and annotations are added."""
        metadata: dict[str, dict[str, str]] = section(request.object, "metadata", {})
        for field, values in defaults.items():
            for key, value in values.items():
                section(metadata, field, dict[str, str]()).setdefault(key, value)

    return default_labels


def _path(key: str) -> str:
    return child_path("metadata.labels", key)
