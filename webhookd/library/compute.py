"""Built-ins about CPU, memory and other container resources."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.cel.writing import all_hold, literal
from webhookd.errors import OptionError, suggest
from webhookd.field_paths import child_path
from webhookd.kube.objects import Object
from webhookd.kube.pod_resources import amounts_of
from webhookd.kube.quantity import parse_quantity
from webhookd.library.building import (
    SIZED_CONTAINERS,
    as_list,
    built_in,
    checking,
    containers_of,
    mutator,
    section,
    validator,
)
from webhookd.library.gate_parts import each_container, pod_gate
from webhookd.library.native_parts import IS_NO_MIRROR, IS_NOT_SIZED_WHOLE, IS_SMALL
from webhookd.library.unusual_pods import pod_defaulter
from webhookd.policy.definition import Policy
from webhookd.policy.gate_checks import GateChecks
from webhookd.policy.native_form import EACH, Edit, NativeForm
from webhookd.policy.options import MutateOptions, ValidateOptions
from webhookd.policy.parts import Body

Quantities = Mapping[str, str | int | float]
_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_READS = (*SIZED_CONTAINERS, "resources")
_WHOLE_POD = (("object.spec", "requests"), ("object.spec", "limits"))


@built_in
def required_resources(
    *,
    requests: Sequence[str] = (),
    limits: Sequence[str] = (),
    max: Quantities | None = None,
    **options: Unpack[ValidateOptions],
) -> Policy:
    """Containers say what they need.

    `requests`, `limits`: the resources that each container and init container must set, above zero.
    `max`: the most that one may request or be limited to; list the resource under `limits` too, or a
    container with no limit passes. What a Pod sets for all its containers, in `spec.resources`, they need not set
    themselves, and `max` holds there too.

        with: {requests: [cpu, memory], limits: [memory], max: {memory: 4Gi}}
    """
    required = {"requests": _names("requests", as_list(requests)), "limits": _names("limits", as_list(limits))}
    ceilings = _amounts("max", max)
    if not (ceilings or any(required.values())):
        raise OptionError("requests", "give requests, limits or max")

    @validator(["pods"], options, Body(_required_gate(required, ceilings), names_containers=True))
    def required_resources(request: AdmissionRequest) -> Iterator[Violation]:
        """Containers set their requests and limits."""
        spec = request.object.get("spec") or {}
        for path, holder in [("spec", spec), *containers_of(request.object, SIZED_CONTAINERS)]:
            subject = "the Pod" if holder is spec else f"container {holder.get('name')}"
            for field, names in required.items():
                amounts, shared = amounts_of(holder, field), amounts_of(spec, field)
                for name in dict.fromkeys([*names, *ceilings]):
                    is_required = name in names and (holder is spec) == (name in shared)
                    if problem := _problem(amounts.get(name), is_required, ceilings.get(name)):
                        message = f"{subject}: the {name} {field[:-1]} {problem}"
                        yield Violation(message, child_path(f"{path}.resources.{field}", name))

    return required_resources


def _required_gate(required: dict[str, list[str]], ceilings: dict[str, tuple[str, Decimal]]) -> GateChecks:
    of_pod, of_container = [], []
    for field, names in required.items():
        for name in dict.fromkeys([*names, *ceilings]):
            shared, own = (_amount(holder, field, name) for holder in ("object.spec", "c"))
            above_zero = ["quantity(q).isGreaterThan(quantity('0'))"] if name in names else []
            within = [f"!quantity(q).isGreaterThan(quantity('{ceilings[name][1]:f}'))"] if name in ceilings else []
            is_fine = f"all(q, {all_hold([*above_zero, *within])})"
            of_pod.append(f"!{shared}.hasValue() || [{shared}.value()].{is_fine}")
            excused = f"!{own}.hasValue() && {shared}.hasValue()" if name in names else f"!{own}.hasValue()"
            of_container.append(f"{excused} || [{own}.value()].{is_fine}")
    passes = all_hold([*of_pod, each_container(all_hold(of_container), SIZED_CONTAINERS)])
    # A LimitRange could fill in a limit that is too high, and the API server fills in a Pod's own requests.
    has_limits = all_hold(f"{_amount('c', 'limits', name)}.hasValue()" for name in ceilings)
    on_templates = f"!has(object.spec.resources) && {each_container(has_limits, SIZED_CONTAINERS)}"
    return pod_gate(passes, _READS, on_templates)


def _amount(holder: str, field: str, name: str) -> str:
    return f"{holder}.?resources.?{field}[?{literal(name)}]"


def _problem(written: Any, required: bool, ceiling: tuple[str, Decimal] | None) -> str | None:
    if written is None:
        return "is missing; set one" if required else None
    try:
        amount = parse_quantity(written)
    except ValueError as error:
        return str(error)
    if required and amount <= 0:
        return f"is {written}, which means none; set it above zero"
    return f"is {written}; lower it to {ceiling[0]} or less" if ceiling and amount > ceiling[1] else None


@built_in
def default_resources(
    *, requests: Quantities | None = None, limits: Quantities | None = None, **options: Unpack[MutateOptions]
) -> Policy:
    """Fill in missing requests and limits.

    `requests`, `limits`: the defaults for each container and init container. A default request is
    lowered to the container's own limit and a default limit raised to its own request, so the result is
    always valid. A resource that the Pod sizes as a whole, in `spec.resources`, is left alone, and so is a mirror Pod.

        with: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 512Mi}}
    """
    default_requests, default_limits = _amounts("requests", requests), _amounts("limits", limits)
    if not (default_requests or default_limits):
        raise OptionError("requests", "give requests or limits to fill in")
    for name, (written, amount) in default_requests.items():
        if name in default_limits and amount > default_limits[name][1]:
            raise OptionError("requests", f"{name}: {written} is above its limit, {default_limits[name][0]}; lower it")

    # Kubernetes takes huge pages and extended resources only with a request that equals the limit.
    for name in sorted({*default_requests, *default_limits} - {*_STANDARD_RESOURCES}):
        default_requests[name] = default_limits[name] = default_limits.get(name) or default_requests[name]

    is_set = all_hold(
        " || ".join(f"{_amount(*place, name)}.hasValue()" for place in (("c", field), *_WHOLE_POD))
        for field, defaults in (("requests", default_requests), ("limits", default_limits))
        for name in sorted(defaults)
    )
    gate = pod_gate(each_container(is_set, SIZED_CONTAINERS), _READS)

    def fill(container: Object, sized: Collection[str] = ()) -> Object:
        for field, defaults, other in (
            ("requests", default_requests, "limits"),
            ("limits", default_limits, "requests"),
        ):
            for name, (written, amount) in defaults.items():
                if name in sized or amounts_of(container, field).get(name) is not None:
                    continue
                resources: dict[str, Any] = section(container, "resources", {})
                own = (resources.get(other) or {}).get(name)
                clashes = own is not None and (
                    name not in _STANDARD_RESOURCES
                    or (amount > parse_quantity(own) if field == "requests" else amount < parse_quantity(own))
                )
                section(resources, field, dict[str, Any]()).setdefault(name, own if clashes else written)
        return container

    def native() -> NativeForm:
        edits = (*_native_edits("requests", default_requests), *_native_edits("limits", default_limits))
        return NativeForm((IS_SMALL, IS_NO_MIRROR, IS_NOT_SIZED_WHOLE), edits, lambda one: fill(copy.deepcopy(one)))

    @mutator(["pods"], options, Body(gate, native=native, edits_containers=True), operations=["CREATE", "UPDATE"])
    @pod_defaulter
    def default_resources(request: AdmissionRequest) -> None:
        """Missing requests and limits are filled in."""
        whole_pod = (request.object.get("spec") or {}).get("resources") or {}
        sized = {*(whole_pod.get("requests") or ()), *(whole_pod.get("limits") or ())}
        for _, container in containers_of(request.object, SIZED_CONTAINERS):
            fill(container, sized)

    return default_resources


def _native_edits(field: str, defaults: dict[str, tuple[str, Decimal]]) -> Iterator[Edit]:
    other, is_past = ("limits", "isLessThan") if field == "requests" else ("requests", "isGreaterThan")
    for name, (written, _) in defaults.items():
        own = _amount("item", other, name)
        clashes = f" && quantity({own}.value()).{is_past}(quantity({literal(written)}))" * (name in _STANDARD_RESOURCES)
        value = f"{own}.hasValue(){clashes} ? string({own}.value()) : {literal(written)}"
        for listed in SIZED_CONTAINERS:
            path = ("spec", listed, EACH, "resources", field, name)
            yield Edit("set", path, value, f"!{_amount('item', field, name)}.hasValue()")


def _names(parameter: str, names: list[str]) -> list[str]:
    for name in names:
        if name not in _STANDARD_RESOURCES and "/" not in name and not name.startswith("hugepages-"):
            raise OptionError(parameter, f"unknown resource {name!r}{suggest(name, _STANDARD_RESOURCES)}")
    return names


def _amounts(parameter: str, given: Quantities | None) -> dict[str, tuple[str, Decimal]]:
    """Each quantity as written and as a number."""
    given = given or {}
    _names(parameter, list(given))
    with checking(parameter):
        amounts = {name: (str(written).strip(), parse_quantity(written)) for name, written in given.items()}
    if any(amount < 0 for _, amount in amounts.values()):
        raise OptionError(parameter, "a quantity cannot be negative")
    return amounts
