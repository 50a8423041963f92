"""Translating each Kyverno or Gatekeeper object whole or not at all, and recording what became of it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from webhookd.engine.policy_set import digest
from webhookd.errors import LoadError, describe_exception
from webhookd.importing.classic import from_classic
from webhookd.importing.drafts import Draft
from webhookd.importing.exactness import LeftOut, noting_differences
from webhookd.importing.exceptions import conditions_by_policy, from_exception
from webhookd.importing.gatekeeper import from_constraint, kind_made_by
from webhookd.importing.kinds import Kinds
from webhookd.importing.nearest import BUILT_IN_FOR
from webhookd.importing.sources import Found, is_policy
from webhookd.importing.validating_policy import from_validating_policy
from webhookd.importing.writing import as_file
from webhookd.installation.names import DEFAULT_EXCLUDED_NAMESPACES, Installation
from webhookd.kube.objects import Object, metadata_of
from webhookd.loading.assembly import assemble
from webhookd.loading.yaml_files import load_yaml
from webhookd.registration.webhooks import policy_webhooks

_NO_TRANSLATION = {
    "Mutat|Assign|ModifySet": ("its format has no translation", "cel-patch, or a built-in mutator"),
    "Generat": ("it generates objects", "a leader task"),
    "Cleanup|Deleting": ("it deletes objects", "a leader task"),
    "Image": ("it verifies images", "verify-images"),
    "Expansion": ("it expands workloads", "`workloads: enforce`, and `workloadKinds`"),
    "": ("its kind has no translation", ""),
}


@dataclass
class Imported:
    policies: list[Object] = field(default_factory=list)
    exceptions: list[Object] = field(default_factory=list)
    came_over: list[Found] = field(default_factory=list)
    left_out: list[tuple[Found, LeftOut]] = field(default_factory=list)
    differences: dict[str, list[Found]] = field(default_factory=dict)


def import_objects(objects: Sequence[Found], workloads: str = "enforce") -> Imported:
    return _Importer(objects, workloads).run()


class _Importer:
    def __init__(self, objects: Sequence[Found], workloads: str) -> None:
        self._workloads = workloads
        self._kinds = Kinds(one.obj for one in objects if one.obj["kind"] == "CustomResourceDefinition")
        self._foreign = [one for one in objects if is_policy(one.obj["apiVersion"], one.obj["kind"])]
        self._templates = {kind_made_by(one.obj): one.obj for one in self._of_kind("ConstraintTemplate")}
        self._excepted: dict[str, list[list[str]]] = {}  # the conditions of each exception in CEL, by its policy
        self._classic: dict[str, list[Draft]] = {}
        self._result = Imported()

    def _of_kind(self, kind: str) -> list[Found]:
        return [one for one in self._foreign if one.obj["kind"] == kind]

    def run(self) -> Imported:
        exceptions = self._of_kind("PolicyException")
        for one in (one for one in exceptions if one.group != "kyverno.io"):
            self._try(one, self._note_exception)
        for one in (one for one in self._foreign if one.obj["kind"] not in ("PolicyException", "ConstraintTemplate")):
            self._try(one, self._add_policy)
        for one in (one for one in exceptions if one.group == "kyverno.io"):
            self._try(one, self._add_exception)
        for one in self._of_kind("ConstraintTemplate"):
            if not self._of_kind(kind_made_by(one.obj)):
                self._result.differences.setdefault("it has no constraint, and so enforces nothing", []).append(one)
        return self._result

    def _try(self, found: Found, add: Callable[[Found], None]) -> None:
        name = metadata_of(found.obj).get("name")
        try:
            with noting_differences() as differences:
                if not (name and isinstance(name, str)):
                    raise LeftOut("it has no metadata.name")
                add(found)
        except LeftOut as error:
            refusal = error
        except LoadError as error:
            problem = re.sub(r"^imported:\d+(:\d+)?: ", "", str(error).partition("\n")[0])
            refusal = LeftOut(f"webhookd cannot load its translation: {problem}", "Python, with a cache for a lookup")
        except Exception as error:  # whatever one object holds, the others still come over
            refusal = LeftOut(f"it could not be read: {describe_exception(error)}")
        else:
            self._result.came_over.append(found)
            for how in differences:
                self._result.differences.setdefault(how, []).append(found)
            return
        refusal.instead = BUILT_IN_FOR.get(str(name)) or BUILT_IN_FOR.get(found.obj["kind"]) or refusal.instead
        self._result.left_out.append((found, refusal))

    def _translation(self, found: Found) -> Callable[[], list[Draft]]:
        obj, kind = found.obj, found.obj["kind"]
        if found.group == "constraints.gatekeeper.sh":
            return partial(from_constraint, obj, self._templates.get(kind), self._kinds)
        if found.group == "kyverno.io" and kind in ("ClusterPolicy", "Policy"):
            return partial(from_classic, obj, self._kinds, self._workloads)
        if kind in ("ValidatingPolicy", "NamespacedValidatingPolicy"):
            return partial(from_validating_policy, obj, self._excepted.get(found.key, ()), self._workloads)
        raise LeftOut(*next(reason for kinds, reason in _NO_TRANSLATION.items() if re.search(kinds, kind)))

    def _add_policy(self, found: Found) -> None:
        if not (drafts := self._translation(found)()):
            raise LeftOut("it has no rule that could ever act")
        taken = {policy["name"] for policy in self._result.policies}
        for draft in drafts:
            draft.name = _free_name(draft.name, taken)
            taken.add(draft.name)
        policies = [{"name": draft.name} | draft.item for draft in drafts]
        for policy in (policy for policy in policies if policy["use"] == "pod-security"):
            del policy["resources"]  # it has its own
        _load(policies)
        self._result.policies += policies
        if found.group == "kyverno.io":
            self._classic.setdefault(found.key, []).extend(drafts)

    def _note_exception(self, found: Found) -> None:
        by_policy = conditions_by_policy(found.obj)
        for name in by_policy.keys() - {one.key for one in self._of_kind("ValidatingPolicy")}:
            raise LeftOut(f"its policy {name} was not given")
        for name, conditions in by_policy.items():
            self._excepted.setdefault(name, []).append(conditions)

    def _add_exception(self, found: Found) -> None:
        items = from_exception(found.obj, self._classic)
        _load(
            [policy for policy in self._result.policies if any(policy["name"] == one["policy"] for one in items)], items
        )
        self._result.exceptions += items


def _load(policies: Sequence[Object], exceptions: Sequence[Object] = ()) -> None:
    """Raises LoadError, so that nothing is written which would stop the whole file from loading."""
    loaded = assemble(load_yaml(as_file(policies, exceptions), "imported"), "", [], offline=False)
    try:
        policy_webhooks(loaded.entries, Installation(), DEFAULT_EXCLUDED_NAMESPACES)
    except LoadError:
        instead = "take that namespace out of the value excludedNamespaces, and write the policy by hand"
        raise LeftOut("it judges only namespaces that webhookd leaves alone", instead) from None


def _free_name(wanted: str, taken: set[str]) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", wanted.lower()).strip("-") or "policy"
    if len(name) > 63:
        name = f"{name[:56].rstrip('-')}-{digest([wanted])[:6]}"
    numbered = (f"{name[:58].rstrip('-')}-{number}" for number in range(2, len(taken) + 2))
    return name if name not in taken else next(one for one in numbered if one not in taken)
