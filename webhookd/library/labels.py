"""Built-ins about labels and annotations."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.cel.writing import literal
from webhookd.errors import OptionError
from webhookd.field_paths import child_path
from webhookd.kube.controller_pods import CONTROLLERS_LABELS
from webhookd.kube.objects import metadata_of
from webhookd.kube.selectors import check_label_key, check_label_value
from webhookd.library.building import as_list, built_in, checking, mutator, needing_worker, section, validator
from webhookd.library.patterns import Pattern, compile_pattern
from webhookd.policy.definition import Policy
from webhookd.policy.gate_checks import Check, GateChecks
from webhookd.policy.native_form import Edit, NativeForm
from webhookd.policy.options import MutateOptions, ValidateOptions
from webhookd.policy.parts import Body

_SHOWN_LENGTH = 100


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
    return _required("label", keys, patterns, resources, options)


@built_in
def required_annotations(
    *,
    keys: Sequence[str] = (),
    patterns: Mapping[str, str] | None = None,
    resources: Sequence[str] = ("pods",),
    **options: Unpack[ValidateOptions],
) -> Policy:
    """Objects carry these annotations.

    `keys`, `patterns` and `resources` are as for `required-labels`.

        with: {patterns: {example.com/runbook: "https://.+"}}
    """
    return _required("annotation", keys, patterns, resources, options)


def _required(
    noun: str,
    keys: Sequence[str],
    patterns: Mapping[str, str] | None,
    resources: Sequence[str],
    options: Mapping[str, Any],
) -> Policy:
    with checking("keys"):
        required: dict[str, Pattern | None] = dict.fromkeys(map(check_label_key, as_list(keys)))
    with checking("patterns"):
        required.update({check_label_key(key): compile_pattern(text) for key, text in (patterns or {}).items()})
    if not required:
        raise OptionError("keys", f"list at least one {noun}")
    paths = {key: child_path(f"metadata.{noun}s", key) for key in required}

    def judge(request: AdmissionRequest) -> Iterator[Violation]:
        values = request.labels if noun == "label" else request.annotations
        for key, pattern in required.items():
            if not (value := values.get(key)):
                wanted = f" that matches {pattern.text}" if pattern else ""
                yield Violation(f"the {noun} {key} is missing; add it with a value{wanted}", paths[key])
            elif pattern and not pattern.fullmatch(value):
                shown = repr(value[:_SHOWN_LENGTH])
                yield Violation(f"the {noun} {key} is {shown}; use a value that matches {pattern.text}", paths[key])

    judge.__name__, judge.__doc__ = f"required_{noun}s", f"Objects carry the required {noun}s."
    if all(pattern.is_bounded for pattern in required.values() if pattern):
        return validator(resources, options, Body(_required_gate(f"{noun}s", required)))(judge)
    no_gate = Body("a pattern needs more than RE2's syntax; write it without lookarounds and backreferences")
    return needing_worker(validator(resources, options, no_gate)(judge))


def _required_gate(field: str, required: Mapping[str, Pattern | None]) -> GateChecks:
    checks = []
    for key, pattern in required.items():
        value = f"{_look_up('object', field, key)}.orValue('')"
        matches = f" && {value}.matches({literal(f'^(?:{pattern.text})$')})" if pattern else ""
        checks.append(Check(f"{value} != ''{matches}", (("metadata", field, key),)))
    is_overwritten = any(required[key] for key in required if key in CONTROLLERS_LABELS or key.startswith("batch."))
    return GateChecks(tuple(checks), on_templates=None if is_overwritten else "true")


def _look_up(root: str, field: str, key: str) -> str:
    return f"{root}.?metadata.?{field}[?{literal(key)}]"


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
    Takes `resources`, Pods by default. An update that drops one of them gets the default, so that `kubectl replace`
    loses nothing. An older object that never had it gets it only if you list UPDATE under `operations`.

        with: {labels: {team: unowned}}
    """
    with checking("labels"):
        defaults = {"labels": {check_label_key(key): check_label_value(value) for key, value in (labels or {}).items()}}
    with checking("annotations"):
        defaults["annotations"] = {check_label_key(key): str(value) for key, value in (annotations or {}).items()}
    if not any(defaults.values()):
        raise OptionError("labels", "give labels or annotations to add")

    def is_left_alone(field: str, key: str) -> Check:
        never_had = f" || request.operation == 'UPDATE' && !{_look_up('oldObject', field, key)}.hasValue()"
        return Check(f"{_look_up('object', field, key)}.hasValue(){'' if 'operations' in options else never_had}")

    gate = GateChecks(tuple(is_left_alone(field, key) for field in defaults for key in defaults[field]), "true")

    edits = tuple(
        Edit("set", ("metadata", field, key), literal(value), f"!{_look_up('object', field, key)}.hasValue()")
        for field in defaults
        for key, value in defaults[field].items()
    )
    body = Body(gate, native=lambda: NativeForm((), edits), writes_labels=tuple(defaults["labels"]))

    @mutator(resources, options, body, operations=["CREATE", "UPDATE"])
    def default_labels(request: AdmissionRequest) -> None:
        """Missing labels and annotations are added."""
        metadata: dict[str, dict[str, str]] = section(request.object, "metadata", {})
        for field, values in defaults.items():
            only_stored = request.operation == "UPDATE" and "operations" not in options
            wanted = metadata_of(request.old_object).get(field) or () if only_stored else values
            for key in (key for key in values if key in wanted):
                section(metadata, field, dict[str, str]()).setdefault(key, values[key])

    return default_labels
