"""Which mutators the API server can apply by itself to a new Pod or Job, and the CEL steps that apply them.

A step acts only if each mutator before it did not apply, or was carried out exactly. What is left goes to a replica,
which runs all of them again. If no replica answers, the backstop refuses the write.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from webhookd.cel.errors import CompileError
from webhookd.cel.parser import parse
from webhookd.cel.writing import all_hold, json_literal, literal
from webhookd.kube.decoding import decode_object
from webhookd.kube.objects import GroupVersionResource, Object
from webhookd.policy.native_form import Edit, NativeForm
from webhookd.registration.backstops import may_write, overlap, reads_object
from webhookd.registration.deriving import native_prover
from webhookd.registration.entries import Binding, Entry
from webhookd.registration.exception_gates import may_cover_new, meets, surely_covers_new
from webhookd.registration.native_defaults import default_between
from webhookd.registration.native_patches import patches_of
from webhookd.registration.native_plan import NATIVE_RESOURCES, NativePlan
from webhookd.registration.safe_terms import Unprovable, all_of

# The API server takes 100,000 characters for an expression, and each step costs it a copy of the object.
_MAX_LENGTH, _MAX_STEPS, _MAX_PREFILLS = 80_000, 24, 4


class _Mutator(NamedTuple):
    binding: Binding
    plurals: tuple[str, ...]
    inside: str  # true only if it surely applies
    outside: str  # true only if it surely does not
    form: NativeForm | str  # or why it has none

    @property
    def name(self) -> str:
        return self.binding.policy.name


def plan_native(entries: Sequence[Entry]) -> NativePlan:
    bindings = [one for entry in entries if entry.shared.verb == "mutate" for one in entry.bindings if _plurals_of(one)]
    enforcing = [binding for binding in bindings if binding.mode == "enforce"]
    mutators = [_mutator(binding, enforcing) for binding in enforcing]
    steps, applied, left_out = list[str](), list[_Mutator](), dict[str, str]()
    clear: dict[str, list[str]] = {plural: [] for _, plural in NATIVE_RESOURCES}  # no mutator so far is left undone
    stopped_by: dict[str, _Mutator] = {}
    in_order = list(_with_catching_up(mutators))
    for position, mutator in enumerate(in_order):
        stopper = next((stopped_by[plural] for plural in mutator.plurals if plural in stopped_by), None)
        if stopper and mutator not in applied:
            left_out[mutator.name] = f"it comes after {stopper.name}, which the API server cannot apply; load it first"
        plurals = [plural for plural in mutator.plurals if "false" not in clear[plural]]
        try:
            done, patches = _step(mutator, mutators)
            _refuse_defaults_between(mutator, in_order[position + 1 :])
            applies = " || ".join(_all([_is_for(plural), *clear[plural]]) for plural in plurals)
            step = f"{_all([applies, mutator.inside, *done])}\n? {patches}\n: []"
            if len(step) > _MAX_LENGTH or len(steps) >= _MAX_STEPS:
                raise Unprovable("the MutatingAdmissionPolicy would be too long with it")
        except Unprovable as why:
            left_out[mutator.name], done = str(why), ["false"]
            stopped_by |= {
                plural: stopped_by.get(plural, mutator) for plural in mutator.plurals if mutator.outside == "false"
            }
        else:
            steps += [step] if plurals else []
            applied += [mutator] if plurals else []
        is_done = _all([mutator.inside, *done])
        for plural in mutator.plurals:
            if mutator.outside == "false":
                clear[plural] += [mutator.inside, *done]
            else:
                clear[plural].append(mutator.outside if "false" in done else f"{mutator.outside} || {is_done}")
    names = tuple(dict.fromkeys(mutator.name for mutator in applied))
    plurals_used = tuple(sorted({plural for mutator in applied for plural in mutator.plurals}))
    condition = _keeps_job_labels(applied) if "jobs" in plurals_used else "true"
    return NativePlan(tuple(steps), plurals_used, condition, names, left_out)


def _keeps_job_labels(applied: Sequence[_Mutator]) -> str:
    """A Job with no labels shares its template's map, and any step ends that. So steps run only if one edits."""
    changes = [
        _all([mutator.inside, edit.when])
        for mutator in applied
        if "jobs" in mutator.plurals and "namespaceObject" not in mutator.inside  # a match condition has none
        for edit in (mutator.form.edits if isinstance(mutator.form, NativeForm) and mutator.form.reads is None else ())
    ]
    has_own = (
        "!has(object.metadata.labels) || object.metadata.labels != object.spec.template.metadata.?labels.orValue({})"
    )
    return " || ".join([f"!({_is_for('jobs')})", has_own, *changes[:_MAX_STEPS]])


def _refuse_defaults_between(mutator: _Mutator, later: Sequence[_Mutator]) -> None:
    for other in later:
        if isinstance(mutator.form, str) or isinstance(other.form, str) or other is mutator:
            continue
        if any(default_between(mutator.form, other.form, one) for one in mutator.plurals if one in other.plurals):
            raise Unprovable(f"a default would come between it and {other.name}; write that field out, or join the two")


def _plurals_of(binding: Binding) -> tuple[str, ...]:
    asked = (GroupVersionResource(group, "v1", plural) for group, plural in NATIVE_RESOURCES)
    return tuple(one.resource for one in asked if binding.match.has_rule_for(one, "", "CREATE", True))


def _is_for(plural: str) -> str:
    return f"request.resource.resource == {literal(plural)}"


def _all(conditions: Sequence[str]) -> str:
    return all_hold(one for one in dict.fromkeys(conditions) if one != "true")


def _with_catching_up(mutators: Sequence[_Mutator]) -> Iterator[_Mutator]:
    """As in a replica, the earlier built-ins that edit containers run again right after containers are added."""
    for position, mutator in enumerate(mutators):
        yield mutator
        if mutator.binding.policy.body.adds_containers:
            yield from (earlier for earlier in mutators[:position] if earlier.binding.policy.body.edits_containers)


def _mutator(binding: Binding, enforcing: Sequence[Binding]) -> _Mutator:
    match, form = binding.policy.match, _form_of(binding, enforcing)
    selected = [meets("itsNamespace", one) for one in match.namespace_selector.requirements]
    selected += (meets("object", one) for one in match.object_selector.requirements)
    conditions = [expression for _, expression in match.conditions]
    inside = _all([*selected, *(f"!({may_cover_new(one)})" for one in match.exemptions)])
    outside = " || ".join([*(f"!({one})" for one in selected), *map(surely_covers_new, match.exemptions)])
    try:
        if reads_object(match.conditions):
            raise Unprovable("its match conditions read the object, which its own change would alter")
        inside = _surely(_all([inside, *(f"\n{text}\n" for text in conditions)]))
        either = " || ".join(filter(None, [outside, *(f"!(\n{text}\n)" for text in conditions)]))
        return _Mutator(binding, _plurals_of(binding), inside, _surely(either or "false"), form)
    except Unprovable as why:
        return _Mutator(binding, _plurals_of(binding), "false", _surely(outside or "false"), str(why))


def _surely(text: str) -> str:
    try:
        return text if text in ("true", "false") else all_of(native_prover().surely(parse(text), True)).text
    except CompileError as error:
        raise Unprovable(f"its match conditions do not compile: {error}") from None


def _form_of(binding: Binding, enforcing: Sequence[Binding]) -> NativeForm | str:
    policy = binding.policy
    if policy.options.gate is False or not policy.body.native:
        return "it has `gate: false`" if policy.options.gate is False else "only a replica can run it"
    if not policy.options.reinvoke:
        return "a replica would run it a second time; remove `reinvoke: false`"
    # The API server makes this change before it calls any entry, so every entry is selected by the changed object.
    for other in (one for one in enforcing if overlap(binding, one)):
        is_before = enforcing.index(other) < enforcing.index(binding) or other.shared == binding.shared
        match = other.policy.match
        selectors = [match.object_selector, *(exemption.labels for exemption in match.exemptions)]
        keys = [requirement.key for selector in selectors for requirement in selector.requirements]
        if is_before and (may_write(policy, keys) or reads_object(match.conditions)):
            return f"it may change whether {other.policy.name} is selected"
    try:
        return policy.body.native()
    except Unprovable as why:
        return str(why)


def _step(mutator: _Mutator, mutators: Sequence[_Mutator]) -> tuple[list[str], str]:
    """Return the conditions under which it is done exactly, and its patches. Raises Unprovable."""
    if isinstance(form := mutator.form, str):
        raise Unprovable(form)
    # The API server fills in its defaults after each step, and a replica only after a whole entry.
    position, shared = mutators.index(mutator), mutator.binding.shared
    fillers = [
        other
        for at, other in enumerate(mutators)
        if _has_prefill(other) and other is not mutator and (at < position or other.binding.shared == shared)
    ]
    for later in (other for other in fillers if form.prefill and mutators.index(other) > position):
        once = _prefilled(mutator, {"name": "any"})
        if _with_defaults(_prefilled(later, once)) != _with_defaults(_prefilled(later, _with_defaults(once))):
            raise Unprovable(f"a default would come between it and {later.name}; join the two")
    plain, edits = list(form.plain), list[Edit]()
    for edit in form.edits:
        if edit.container:
            needed = _needed_for(edit.container, fillers)
            plain += (f"{other.inside} || {other.outside}" for other in needed if other.inside != "true")
            edit = edit._replace(value=_container_value(edit.container, needed))
        edits.append(edit)
    return plain, patches_of(edits)


def _has_prefill(mutator: _Mutator) -> bool:
    return not isinstance(mutator.form, str) and bool(mutator.form.prefill)


def _prefilled(mutator: _Mutator, container: Object) -> Object:
    assert not isinstance(mutator.form, str) and mutator.form.prefill
    return mutator.form.prefill(container)


def _with_defaults(container: Object) -> Object:
    decoded: Object = decode_object({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container]}})
    return dict(decoded["spec"]["containers"][0])


def _needed_for(container: Object, fillers: Sequence[_Mutator]) -> list[_Mutator]:
    needed = [filler for filler in fillers if _prefilled(filler, container) != container]
    if len(needed) > _MAX_PREFILLS:
        raise Unprovable("too many mutators fill in its containers; write their resources out")
    return needed


def _container_value(container: Object, fillers: Sequence[_Mutator]) -> str:
    if not fillers:
        return json_literal(container)
    first, *others = fillers
    filled = _container_value(_prefilled(first, container), others)
    return filled if first.inside == "true" else f"({first.inside} ? {filled} : {_container_value(container, others)})"
