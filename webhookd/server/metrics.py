"""Prometheus metrics. Labels come from the policies, fixed lists, pauses and namespaces, never from a request.

Counting uses plain integers on the event loop. The client's own counters take a lock each, which for four
policies cost more than the policies did.
"""

import math
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from webhookd.engine.outcome import RESULTS, Verdict
from webhookd.engine.routing import Route
from webhookd.engine.witnessing import wrongly_gated
from webhookd.installation.status import AuditStatus, Failing, ReplicaStatus, WorkerStatus
from webhookd.logs import log

_BUCKETS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0)
_STATES = ("waiting", "enforcing", "paused", "invalid")
_REVIEW_RESULTS = ("allowed", "denied", "error")
_REFUSED_STATUSES = (400, 404, 405, 413, 415, 429, 431, 503)


class _Series:
    __slots__ = ("buckets", "results", "seconds")

    def __init__(self, results: Iterable[str]) -> None:
        self.results = dict.fromkeys(results, 0)
        self.buckets = [0] * (len(_BUCKETS) + 1)
        self.seconds = 0.0

    def observe(self, result: str, seconds: float) -> None:
        self.results[result] += 1
        self.buckets[bisect_left(_BUCKETS, seconds)] += 1
        self.seconds += seconds


class _Troubles:
    """The policies that have lately failed, or refused, each with how often it was called since that began."""

    def __init__(self, series: Mapping[str, _Series]) -> None:
        self._series = series
        self.by_name: dict[str, tuple[Failing, int]] = {}  # with the count of its calls before that began

    def note(self, name: str, cause: str) -> None:
        failing, before = self.by_name.get(name, (Failing(name), 0))
        failing = failing.once_more(cause, time.time())
        self.by_name[name] = failing, before if failing.failures > 1 else sum(self._series[name].buckets) - 1

    def recent(self) -> list[Failing]:
        return [
            msgspec.structs.replace(failing, calls=sum(self._series[name].buckets) - before)
            for name, (failing, before) in self.by_name.items()
            if failing.is_recent(time.time())
        ]


class Tally:
    def __init__(self, policies: Sequence[str]) -> None:
        self.in_flight = 0
        self.unknown_policies = 0
        self.gate_faults = dict.fromkeys(policies, 0)
        self.refused = dict.fromkeys(_REFUSED_STATUSES, 0)
        self.reviews = {verb: _Series(_REVIEW_RESULTS) for verb in ("validate", "mutate", "convert")}
        self.policies = defaultdict(lambda: _Series(RESULTS), {name: _Series(RESULTS) for name in policies})
        self.failing, self.refusing = _Troubles(self.policies), _Troubles(self.policies)

    def keep_only(self, policies: Collection[str]) -> None:
        """Sets come and go, and their series must not pile up."""
        for by_name in (self.policies, self.gate_faults, self.failing.by_name, self.refusing.by_name):
            for name in [name for name in by_name if name not in policies]:
                del by_name[name]

    def count_refused(self, status: int) -> None:
        self.refused[status] = self.refused.get(status, 0) + 1

    def count_review(self, verb: str, result: str, seconds: float) -> None:
        self.reviews[verb].observe(result, seconds)

    def count_verdict(self, route: Route, verdict: Verdict, seconds: float) -> None:
        result = "allowed"
        for outcome in verdict.outcomes:
            series, answer, said = self.policies[outcome.binding.policy.name], outcome.answer, outcome.result
            series.observe(said, answer.seconds)
            if answer.failure:
                self.failing.note(outcome.name, answer.reason)
            elif said == "denied":
                self.refusing.note(outcome.name, verdict.review.attributes.resource.resource[:63])
            if said != "allowed":
                if answer.failure and answer.violations:
                    series.results[answer.failure] += 1
                if outcome.refuses and result != "denied":
                    result = "denied" if said == "denied" else "error"
        self.reviews[route.verb].observe(result, seconds)
        self.unknown_policies += route.unknown_names
        for name in wrongly_gated(verdict) if route.is_witness and route.is_own and not verdict.is_plain_allow else ():
            if not self.gate_faults.setdefault(name, 0):
                log.error("%s acted on a write that its gate skips; give it `gate=False`, and report this", name)
            self.gate_faults[name] += 1


class Metrics(Collector):
    def __init__(self, replicas: Mapping[str, tuple[Tally, Callable[[], ReplicaStatus]]]) -> None:
        """`replicas` is keyed by the cluster's name, which is empty without --clusters."""
        self._replicas = replicas
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for cluster, (tally, status) in self._replicas.items():
            label = {"cluster": cluster} if cluster else {}
            for metric in _replica_metrics(tally, status()):
                samples, metric.samples = metric.samples, []
                merged = families.setdefault(metric.name, metric)
                merged.samples += (sample._replace(labels=label | sample.labels) for sample in samples)
        return families.values()


def _replica_metrics(tally: Tally, status: ReplicaStatus) -> Iterator[Metric]:
    yield from _series("reviews", "review", "type", tally.reviews, _REVIEW_RESULTS)
    yield from _series("policy_results", "policy", "policy", tally.policies, RESULTS)
    refused = CounterMetricFamily(
        "webhookd_refused_requests",
        "Requests with no verdict; 429 is overload, and 503 a witness that timed out",
        labels=["code"],
    )
    for code, count in tally.refused.items():
        refused.add_metric([str(code)], count)
    yield refused
    yield CounterMetricFamily(
        "webhookd_unknown_policies",
        "Policies that an entry named and this replica lacks; normal in a rollout",
        tally.unknown_policies,
    )
    faults = CounterMetricFamily(
        "webhookd_gate_faults", "Writes that a policy acted on and its gate skipped", labels=["policy"]
    )
    for name, count in tally.gate_faults.items():
        faults.add_metric([name], count)
    yield faults
    failures = CounterMetricFamily("webhookd_leader_task_failures", "Times that a leader task raised", labels=["task"])
    for name, count in status.task_failures.items():
        failures.add_metric([name], count)
    yield failures
    if status.sets is not None:
        counts = {(state,): count for state, count in status.sets.items()}
        yield _gauge(
            "policy_sets", "Sets that are stored, incomplete, refused, or orphaned by their CRD", counts, "state"
        )
    yield _gauge("reviews_in_flight", "Reviews being judged", {(): tally.in_flight})
    yield _gauge(
        "info",
        "Version and policy fingerprint",
        {(status.version, status.fingerprint): 1},
        "version",
        "fingerprint",
    )
    yield _gauge("ready", "Whether /readyz passes", {(): status.ready})
    yield _gauge("leader", "Whether this replica leads", {(): status.leader})
    yield from _leader_gauges(status)
    yield from _audit_gauges(status.audit) if status.audit else ()
    ends_of_pauses = {(name, pause.by): pause.until or math.inf for name, pause in status.paused.items()}
    yield _gauge(
        "policy_paused_until_timestamp_seconds",
        "When a policy's pause ends; may be infinite",
        ends_of_pauses,
        "policy",
        "by",
    )
    yield from _worker_metrics(status.worker)
    if status.leaf:
        ends = {("leaf",): status.leaf.expires, ("ca",): status.leaf.issuer_expires or status.leaf.expires}
        yield _gauge(
            "certificate_expiry_timestamp_seconds",
            "When the served certificates end: leaf, and ca",
            ends,
            "certificate",
        )
    ages: dict[tuple[str, ...], float] = {}
    for cache in status.caches:
        if cache.age_seconds is not None:
            ages[cache.resource,] = max(cache.age_seconds, ages.get((cache.resource,), 0))
    yield _gauge(
        "cache_age_seconds", "Time since the API server confirmed a cache; up to 20 if healthy", ages, "resource"
    )


def _worker_metrics(worker: WorkerStatus) -> Iterator[Metric]:
    replacements = CounterMetricFamily(
        "webhookd_worker_replacements",
        "Workers replaced, by cause: frozen, died, memory, stuck or load",
        labels=["cause", "policy"],
    )
    for cause, policy, count in worker.counts:
        replacements.add_metric([cause, policy], count)
    yield replacements
    yield _gauge("workers", "Worker processes alive", {(): worker.alive})
    yield _gauge("worker_memory_bytes", "Resident memory of all workers", {(): worker.memory_bytes})


def _audit_gauges(audit: AuditStatus) -> Iterator[Metric]:
    findings = {(policy, namespace, result): count for policy, namespace, result, count in audit.findings}
    yield _gauge(
        "audit_findings",
        "The last audit's fail, warn, error and skip; leader only",
        findings,
        "policy",
        "namespace",
        "result",
    )
    faults = {(policy,): count for policy, count in audit.gate_faults.items()}
    yield _gauge("audit_gate_faults", "Objects on which a policy's gate was wrong; leader only", faults, "policy")
    yield _gauge("audit_last_scan_timestamp_seconds", "When the last whole audit ended, or 0", {(): audit.finished})
    yield _gauge("audit_interval_seconds", "The time between two audits", {(): audit.interval})
    yield _gauge("audit_scan_duration_seconds", "How long the last whole audit took", {(): audit.seconds})


def _leader_gauges(status: ReplicaStatus) -> Iterator[Metric]:
    if status.state:
        yield _gauge(
            "state",
            "1 for the current state; leader only",
            {(state,): state == status.state for state in _STATES},
            "state",
        )
    if status.canary is not None:
        yield _gauge(
            "canary_success", "Whether the API server last reached a replica; leader only", {(): status.canary}
        )


def _gauge(name: str, meaning: str, values: Mapping[Any, float], *labels: str) -> Metric:
    gauge = GaugeMetricFamily(f"webhookd_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, float(value))
    return gauge


def _series(
    counter_name: str, subject: str, label: str, by_label: dict[str, _Series], results: Iterable[str]
) -> Iterator[Metric]:
    counter = CounterMetricFamily(
        f"webhookd_{counter_name}", f"Answers by {label} and result: {', '.join(results)}", labels=[label, "result"]
    )
    histogram = HistogramMetricFamily(
        f"webhookd_{subject}_duration_seconds", f"Time taken by a {subject}", labels=[label]
    )
    for name, series in by_label.items():
        for result, count in series.results.items():
            counter.add_metric([name, result], count)
        bounds = [*map(str, _BUCKETS), "+Inf"]
        histogram.add_metric([name], list(zip(bounds, accumulate(series.buckets), strict=True)), series.seconds)
    yield counter
    yield histogram
