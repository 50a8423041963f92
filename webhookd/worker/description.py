"""What a worker has loaded, as data. The server builds its PolicySet from that, and runs none of the user's code."""

from dataclasses import replace
from typing import Any, Literal

import msgspec

from webhookd.engine.policy_set import PolicySet, with_companions
from webhookd.kube.workloads import Workload
from webhookd.policy.cache import Cache
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption
from webhookd.policy.extensions import Conversion, HealthCheck, LeaderTask
from webhookd.policy.options import Options
from webhookd.policy.parts import Body, Match, Needs, not_here


class DescribedPolicy(msgspec.Struct):
    name: str
    mutates: bool
    match: Match
    body: dict[str, Any]  # without its functions
    options: Options
    origin: str
    summary: str


class Description(msgspec.Struct):
    fingerprint: str
    policies: list[DescribedPolicy]
    exemptions: tuple[Exemption, ...]
    caches: list[tuple[str, str | None, str | None, list[dict[str, Any]]]]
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
        list(map(describe_policy, loaded.policies)),
        loaded.exemptions,
        [(cache._written, cache._namespace, cache._name, cache._selector.as_expressions()) for cache in loaded.caches],
        [(check.name, check.probe, check.timeout_seconds) for check in loaded.checks],
        [task.name for task in loaded.leader_tasks],
        [(conversion.name, conversion.kind) for conversion in loaded.conversions],
        loaded.workloads,
        loaded.source_digest,
        loaded.warnings,
        loaded.mistakes,
    )


def rebuild(description: Description) -> PolicySet:
    return PolicySet(
        policies=with_companions(map(rebuild_policy, description.policies)),
        workloads=description.workloads,
        exemptions=description.exemptions,
        caches=tuple(
            Cache(resource, namespace=namespace, name=name, labels={"matchExpressions": expressions})
            for resource, namespace, name, expressions in description.caches
        ),
        checks=tuple(HealthCheck(name, not_here, probe, timeout) for name, probe, timeout in description.checks),
        leader_tasks=tuple(LeaderTask(name, not_here) for name in description.leader_tasks),
        conversions=tuple(Conversion(name, not_here, kind) for name, kind in description.conversions),
        source_digest=description.source_digest,
        warnings=description.warnings,
        mistakes=description.mistakes,
    )


def describe_policy(policy: Policy) -> DescribedPolicy:
    body = {name: value for name, value in vars(policy.body).items() if value is not None and not callable(value)}
    return DescribedPolicy(
        policy.name, policy.mutates, policy.match, body, policy.options, policy.origin, policy.summary
    )


def rebuild_policy(described: DescribedPolicy) -> Policy:
    body, needs = msgspec.convert(described.body, Body), Needs()
    if call := body.built_in:
        from webhookd import library

        made = getattr(library, call.function)(**call.arguments)
        body, needs = replace(made.body, arguments=body.arguments), made.needs
    fields: dict[str, Any] = msgspec.structs.asdict(described) | {"body": body, "needs": needs}
    return Policy(**fields)
