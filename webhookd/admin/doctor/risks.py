"""Risks: what works now, but is likely to fail writes or weaken enforcement later. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator

from webhookd.admin.doctor.findings import Finding, risk
from webhookd.admin.doctor.webhook_audit import covers_namespace
from webhookd.admin.survey import Survey
from webhookd.installation.names import owner_of
from webhookd.installation.status import UNUSUAL
from webhookd.kube.builtin_resources import UNLABELLED_SUBRESOURCES
from webhookd.kube.objects import Object
from webhookd.kube.selectors import matches_label_selector
from webhookd.timestamps import format_duration, format_time

_EXPIRY_NOTICE_SECONDS = 14 * 86400
_RECENT_SECONDS = 3600
_MANY_REFUSALS = 10  # more than a person sends by hand
_FIX_POLICY = "correct that code; the replica's log has the writes that it failed on"
_WORKER_FIXES = {
    "frozen": "look for a blocking call in an `async def`, or a regular expression that backtracks",
    "memory": "look for a leak, or raise the values worker.memory and resources.limits.memory",
    "stuck": "give its network calls a timeout, and look for an endless loop",
}


def refusal_risks(survey: Survey) -> Iterator[Finding]:
    """Only a person can tell whether the writes were good ones, so this is no fault."""
    for one in survey.failing(lambda status: status.refusing_policies):
        if one.failures >= _MANY_REFUSALS:
            yield risk(
                f"the policy {one.name} refused {one.failures} of the {one.calls} writes that reached it in the last "
                f"{format_duration(survey.now - one.since)}, most recently of {one.cause}",
                f"the replicas' logs say why; if those are good writes, `webhookd pause {owner_of(one.name)}`, and "
                "see with `webhookd check --diff` whether a mutator spoils them",
            )


def placement_risks(survey: Survey, budgets: list[Object], cluster_zones: set[str]) -> Iterator[Finding]:
    replicas = [
        replica
        for replica in survey.replicas
        if replica.pod and replica.node and replica.answers_reviews and not replica.stopping
    ]
    if not replicas:
        return
    spread = f"`kubectl -n {survey.installation.namespace} rollout restart deployment` spreads them"
    if len(replicas) == 1:
        yield risk("there is one replica; writes fail whenever it does", "set replicaCount=3")
    elif len({replica.node for replica in replicas}) == 1:
        yield risk(f"all replicas are on the node {replicas[0].node}", f"add nodes if need be; {spread}")
    elif len(zones := {survey.zones.get(replica.node) for replica in replicas}) == 1 and len(cluster_zones) > 1:
        yield risk(f"all replicas are in the zone {zones.pop()}", spread)
    labels = (replicas[0].pod or {})["metadata"]["labels"]
    if not any(matches_label_selector(budget["spec"].get("selector"), labels) for budget in budgets):
        yield risk(
            "no disruption budget covers the replicas, so a drain can take all", "set podDisruptionBudget.enabled=true"
        )


def hand_written_risks(
    survey: Survey, configurations: Iterable[Object], own_namespace: Object | None
) -> Iterator[Finding]:
    for configuration in configurations:
        for entry in configuration.get("webhooks") or ():
            if (
                survey.installation.is_hand_written(entry, configuration)
                and own_namespace
                and covers_namespace(entry, own_namespace)
            ):
                yield risk(
                    f"the hand-written entry {entry['name']} of {configuration['metadata']['name']} covers our own "
                    "namespace, so webhookd cannot start while it is down",
                    f"leave {survey.installation.namespace} out of its namespaceSelector",
                )


def selector_risks(survey: Survey, configurations: Iterable[Object]) -> Iterator[Finding]:
    installation = survey.installation
    for configuration in configurations:
        for entry in configuration.get("webhooks") or ():
            is_ours = installation.is_policy_entry(entry) or installation.is_hand_written(entry, configuration)
            names = (name for rule in entry.get("rules") or () for name in rule["resources"])
            for name in names if is_ours and entry.get("objectSelector") else ():
                if name.partition("/")[2] in UNLABELLED_SUBRESOURCES:
                    yield risk(
                        f"the entry {entry['name']} has an object selector, but a request to {name} carries no labels",
                        "select by namespace, or by name in a match condition",
                    )


def outage_risks(survey: Survey) -> Iterator[Finding]:
    needs = survey.needs
    if needs.native.startswith("not in use"):
        yield risk(f"gates.native is {needs.native}", "until then, a write that needs a change needs a replica")
    on_pods = dict.fromkeys(policy for name in ("pods", "*") for policy in needs.resources.get(name, ()))
    if policies := [policy for policy in on_pods if needs.reasons.get(policy) != UNUSUAL]:
        yield risk(
            f"with no replica up, good Pods could be refused, since these have no full gate: {', '.join(policies)}",
            "; ".join(f"{policy}: {needs.reasons.get(policy)}" for policy in policies),
        )


def expiry_risks(survey: Survey) -> Iterator[Finding]:
    for exception in (
        exception for replica in survey.replicas if replica.status for exception in replica.status.exceptions
    ):
        if exception.expires and survey.now < exception.expires < survey.now + _EXPIRY_NOTICE_SECONDS:
            cause = (
                f"an exception to {exception.policy} expires at {format_time(exception.expires)}: {exception.reason}"
            )
            yield risk(cause, "fix what it covers, or move `expires`")
        elif exception.expires and survey.now - _EXPIRY_NOTICE_SECONDS < exception.expires <= survey.now:
            cause = (
                f"an exception to {exception.policy} expired at {format_time(exception.expires)}: {exception.reason}"
            )
            yield risk(cause, "what it covered is now refused; move `expires`, or remove the exception")


def idle_risks(survey: Survey, configurations: Iterable[Object]) -> Iterator[Finding]:
    has_own_entries = any(
        survey.installation.is_hand_written(entry, configuration)
        for configuration in configurations
        for entry in configuration.get("webhooks") or ()
    )
    for name, pause in survey.paused_policies.items():
        yield risk(f"the policy {name} is {pause}", f"`webhookd resume {name}`")
    if survey.report.idle and not has_own_entries:
        yield Finding(*survey.report.idle, is_fault=survey.webhooks_enabled)
    yield from (risk(*note) for replica in survey.replicas if replica.status for note in replica.status.notes)


def neighbour_risks(survey: Survey, other_pods: list[Object]) -> Iterator[Finding]:
    """A subchart, or a chart that was rendered with no namespace, lands among other workloads."""
    namespace = survey.installation.namespace
    if survey.webhooks_enabled and (other_pods or namespace == "default"):
        example = f", such as the Pod {other_pods[0]['metadata']['name']}" if other_pods else ""
        yield risk(
            f"webhookd never judges its own namespace, and {namespace} is also used by others{example}",
            "install webhookd in a namespace of its own, with `-n webhookd`",
        )


def worker_risks(survey: Survey) -> Iterator[Finding]:
    statuses = (replica.status for replica in survey.replicas if replica.status)
    recent = [
        found for status in statuses for found in status.worker.recent if survey.now - found.time < _RECENT_SECONDS
    ]
    for (cause, message), count in Counter((found.cause, found.message) for found in recent).items():
        yield risk(
            f"a worker was replaced {count} time(s) in the last hour: {message}", _WORKER_FIXES.get(cause, _FIX_POLICY)
        )
