"""Testing policies with no cluster, through the engine that the server uses."""

import copy
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

from webhookd.admission.review import Operation
from webhookd.background import run_to_completion
from webhookd.engine.policy_set import PolicySet
from webhookd.errors import LoadError
from webhookd.kube.admission_plugins import without_stand_ins
from webhookd.kube.images import parse_image
from webhookd.loading.sources import load
from webhookd.offline.judge import Judge
from webhookd.offline.manifests import object_problem, read_inputs
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.offline.requests import review_of, user_named
from webhookd.offline.result import Judgement, PolicyViolation
from webhookd.offline.unknown_kinds import doubt_plural
from webhookd.policy.definition import Policy
from webhookd.policy.registries import ImageVerifier, StandInVerifier
from webhookd.registration.registering import ANYWHERE, Placement

__all__ = ["Result", "admit"]

_T = TypeVar("_T")
_Source = Policy | str | os.PathLike[str]
_Manifest = Mapping[str, Any] | str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Result:
    allowed: bool
    violations: list[PolicyViolation]  # each with policy, message and field
    warnings: list[str]
    patch: list[dict[str, Any]]
    object: Any  # after the mutators
    matched: bool  # whether any policy was asked
    _notes: list[str] = field(compare=False)
    _needs_replica: Callable[[], bool] = field(compare=False, default=lambda: True)

    @property
    def needs_replica(self) -> bool:
        """Whether the write, or the creation of a workload's Pods, would fail with every replica down."""
        return self._needs_replica()

    def __repr__(self) -> str:
        details = [*map(str, self.violations), *(f"warning: {warning}" for warning in self.warnings), *self._notes]
        details += (f"patch: {change['op']} {change['path']}" for change in self.patch)
        return f"<{'allowed' if self.allowed else 'denied'}{': ' * bool(details)}{'; '.join(details)}>"

    def __bool__(self) -> bool:
        """So that `assert admit(...)` cannot pass on a denial."""
        return self.allowed


def admit(
    policies: _Source | Iterable[_Source],
    obj: _Manifest,
    *,
    old: _Manifest | None = None,
    operation: str | None = None,
    user: str = "tester",
    groups: Iterable[str] = (),
    namespace_labels: Mapping[str, str] | None = None,
    cached: Iterable[_Manifest] = (),
    match_conditions: bool = False,
    signed: Iterable[str] | None = None,
) -> Result:
    """Run mutators, then validators, on a dict or a manifest's path. For a subresource, give an AdmissionReview.

    `policies` are policies, or sources as `serve` takes them. The operation is CREATE, or UPDATE with `old`.
    Caches hold the objects of `cached`. No namespace is excluded. Our policies' match conditions are taken to hold
    unless `match_conditions` is set; those of a ValidatingAdmissionPolicy are always evaluated.
    No registry is contacted: the images in `signed` are taken for signed, and all others for unsigned.
    """
    policy_set = load([policies] if isinstance(policies, Policy | str | os.PathLike) else policies, offline=True)
    operation = (operation or ("CREATE" if old is None else "UPDATE")).upper()
    if operation not in ("CREATE", "UPDATE", "DELETE") or (operation == "UPDATE") != (old is not None):
        raise LoadError(
            "operation is CREATE, DELETE, or UPDATE together with old=; for CONNECT, give an AdmissionReview"
        )
    cluster = OfflineCluster(policy_set, (obj for manifest in cached for obj in _objects(manifest)))
    subject = _only(obj)
    writer = user_named(user, tuple(groups))
    new_review = partial(
        review_of, cluster, subject, None if old is None else _only(old), cast(Operation, operation), writer
    )
    review = new_review()
    namespace = cluster.namespaces.get(review.attributes.namespace, {"metadata": {"name": review.attributes.namespace}})
    labels = {} if namespace_labels is None else {"labels": dict(namespace_labels)}
    cluster.add_namespace({**namespace, "metadata": namespace["metadata"] | labels})
    new_judge = partial(
        Judge, policy_set, cluster, (), assume_conditions=not match_conditions, images=_stand_in(signed)
    )
    with new_judge() as judge:
        judged = _finished(judge.judge(review))
        judged.notes += _finished(doubt_plural(judged, subject, cluster, policy_set, lambda: judge.judge(new_review())))
    if judged.gate_faults:
        raise LoadError(f"{judged.title}: {'; '.join(map(': '.join, judged.gate_faults))}")
    if signed is None and (unjudged := _unjudged_signatures(judged, policy_set)):
        raise LoadError(f"{judged.title} cannot be judged by {unjudged}; list the images that are signed in signed=")
    if judged.allowed is None:
        raise LoadError(f"{judged.title} cannot be judged: {'; '.join(judged.notes)}")
    notes = judged.notes if judged.matched else ["no policy matched", *judged.notes]

    def in_an_outage() -> bool:
        with new_judge() as other:
            return bool(_finished(other.needed_in(other.outage(Placement(ANYWHERE)), new_review())))

    found = judged.violations, judged.warnings, judged.patch, without_stand_ins(judged.object), judged.matched
    return Result(judged.allowed, *found, notes, in_an_outage)


def _finished(work: Coroutine[Any, Any, _T]) -> _T:
    """In a thread of its own, so that it also works inside a running event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run_to_completion, work).result()


def _stand_in(signed: Iterable[str] | None) -> ImageVerifier | None:
    try:
        return (
            None
            if signed is None
            else StandInVerifier(map(parse_image, [signed] if isinstance(signed, str) else signed))
        )
    except ValueError as error:
        raise LoadError(f"signed: {error}") from None


def _unjudged_signatures(judged: Judgement, policy_set: PolicySet) -> str:
    failed = {finding.policy for finding in judged.findings if finding.result == "error"}
    return ", ".join(policy.name for policy in policy_set.policies if policy.needs.registries and policy.name in failed)


def _objects(manifest: _Manifest) -> list[dict[str, Any]]:
    if isinstance(manifest, Mapping):
        if problem := object_problem(obj := copy.deepcopy(dict(manifest))):
            raise LoadError(problem[1])
        return [obj]
    inputs = read_inputs([os.fspath(manifest)])
    if inputs.errors:
        raise LoadError(inputs.errors[0])
    return [found.obj for found in inputs.manifests]


def _only(manifest: _Manifest) -> dict[str, Any]:
    if len(objects := _objects(manifest)) != 1:
        raise LoadError(f"{manifest}: holds {len(objects)} objects; admit takes one")
    return objects[0]
