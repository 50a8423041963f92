"""What a worker has loaded, as data. The server builds its PolicySet from that, and runs none of the user's code."""

from typing import Any, Literal, NoReturn

import msgspec

from webhookd.engine.grouping import entries_of
from webhookd.kube.resources import Resource
from webhookd.kube.workloads import Workload
from webhookd.loading.assembly import with_companions
from webhookd.policy.cache import Cache
from webhookd.policy.definition import BuiltInCall, Policy, Rule, Traits
from webhookd.policy.exemption import Exemption
from webhookd.policy.extensions import Conversion, HealthCheck, LeaderTask
from webhookd.policy.options import Options
from webhookd.policy.policy_set import PolicySet


class _Policy(msgspec.Struct):
    name: str
    mutates: bool
    resources: tuple[Resource, ...]
    rules: tuple[Rule, ...]
    options: Options
    is_async: bool
    origin: str
    summary: str
    built_in: BuiltInCall | None
    traits: Traits | None
    exemptions: tuple[Exemption, ...]


class Description(msgspec.Struct):
    fingerprint: str
    policies: list[_Policy]
    exemptions: tuple[Exemption, ...]
    caches: list[tuple[str, str | None, list[dict[str, Any]]]]
    checks: list[tuple[str, Literal["readyz", "livez"], float]]
    leader_tasks: list[str]
    conversions: list[tuple[str, str | None]]
    workloads: tuple[Workload, ...]
    source_digest: str
    warnings: tuple[str, ...]
    mistakes: tuple[str, ...]


def describe(loaded: PolicySet) -> Description:
    return Description(
        loaded.fingerprint,
        [msgspec.convert(policy, _Policy, from_attributes=True) for policy in loaded.policies],
        loaded.exemptions,
        [(cache._written, cache._namespace, cache._selector.as_expressions()) for cache in loaded.caches],
        [(check.name, check.probe, check.timeout_seconds) for check in loaded.checks],
        [task.name for task in loaded.leader_tasks],
        [(conversion.name, conversion.kind) for conversion in loaded.conversions],
        loaded.workloads,
        loaded.source_digest,
        loaded.warnings,
        loaded.mistakes,
    )


def rebuild(description: Description) -> PolicySet:
    policies = with_companions(tuple(map(_rebuild_policy, description.policies)))
    return PolicySet(
        policies=policies,
        entries=entries_of(policies, description.workloads),
        workloads=description.workloads,
        exemptions=description.exemptions,
        caches=tuple(
            Cache(resource, namespace=namespace, labels={"matchExpressions": expressions})
            for resource, namespace, expressions in description.caches
        ),
        checks=tuple(HealthCheck(name, _in_worker, probe, timeout) for name, probe, timeout in description.checks),
        leader_tasks=tuple(LeaderTask(name, _in_worker) for name in description.leader_tasks),
        conversions=tuple(Conversion(name, _in_worker, kind) for name, kind in description.conversions),
        source_digest=description.source_digest,
        warnings=description.warnings,
        mistakes=description.mistakes,
    )


def _rebuild_policy(described: _Policy) -> Policy:
    fields = msgspec.structs.asdict(described)
    if not (call := described.built_in):
        return Policy(function=_in_worker, **fields)
    from webhookd import library

    made = getattr(library, call.function)(**call.arguments)
    return Policy(function=made.function, caches=made.caches, **fields)


def _in_worker(*_: object) -> NoReturn:
    raise RuntimeError("this function exists only in the worker")
