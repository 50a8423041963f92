"""Faults in what is enforced, on an installation that may otherwise look healthy. Pure."""

from collections.abc import Iterator, Sequence

from webhookd.admin.doctor.findings import Finding, risk
from webhookd.admin.survey import Survey
from webhookd.installation.annotations import recorded_expressions
from webhookd.installation.names import owner_of
from webhookd.installation.stored_entries import POLICIES_PREFIX, names_in
from webhookd.kube.objects import Object, labels_of
from webhookd.kube.selectors import Requirement, matches_label_selector
from webhookd.timestamps import format_duration


def failing_code(survey: Survey) -> Iterator[Finding]:
    modes = {one.name: one.mode for replica in survey.replicas if replica.status for one in replica.status.policies}
    for one in survey.failing(lambda status: status.failing_policies):
        yield Finding(
            f"the policy {one.name} failed on {one.failures} of {one.calls} writes in the last "
            f"{format_duration(survey.now - one.since)}: it {one.cause}",
            f"`webhookd pause {owner_of(one.name)}` stops it now; then correct it, or roll back",
            is_fault=modes.get(one.name, "enforce") == "enforce",
        )
    for one in survey.failing(lambda status: status.failing_tasks):
        yield Finding(
            f"the leader task {one.name} has failed {one.failures} time(s) in a row: it {one.cause}",
            "correct it, or grant what it needs with rbac.extraRules",
            is_fault=one.failures > 1 and survey.now - one.latest < 120,  # it is restarted within a minute
        )


def missing_entries(survey: Survey) -> Iterator[Finding]:
    """By the entries themselves, since with no leader nothing keeps the annotations true."""
    found = list(filter(None, survey.configurations.values()))
    entries = stored_entries(survey)
    missing = {name for each in found for name in recorded_expressions(each)} - {entry["name"] for entry in entries}
    if not missing or survey.state == "paused" or survey.paused_policies:
        return
    left = sorted({owner_of(name) for entry in entries for name in names_in(entry)})
    cause = f"{len(missing)} of our entries are gone, and those left have {', '.join(left[:10])}"
    cause = cause if left else "no policy is enforced: the configurations hold none of our entries"
    if has_ready_leader(survey):
        fix = "stop whatever replaces the configurations, such as a sync with Replace or Force"
        yield Finding(f"something removes our entries while the leader is at work; {cause}", fix)
    else:
        yield Finding(cause, "a ready leader writes them again, so get a replica ready")


def has_ready_leader(survey: Survey) -> bool:
    statuses = (replica.status for replica in survey.replicas if replica.status)
    return any(status.leader and status.ready and not status.problems for status in statuses)


def copied_entries(survey: Survey, configurations: Sequence[Object]) -> Iterator[Finding]:
    """A restored backup under another name still calls us, and the leader does not write to it."""
    current = [entry["clientConfig"] for entry in _policy_entries(survey)]
    for found in configurations if current else ():  # with registration off, such entries are the only ones
        theirs = (one for one in found.get("webhooks") or () if survey.installation.is_hand_written(one, found))
        named_as_ours = filter(survey.installation.owns, theirs)
        if copies := [one for one in named_as_ours if one["name"].startswith(POLICIES_PREFIX)]:
            where = f"{found['kind'].lower()}/{found['metadata']['name']}"
            is_stale = any(one["clientConfig"] not in current for one in copies)
            effect = "its path or CA is out of date, so writes can fail" if is_stale else "it will go out of date"
            yield Finding(f"{where} holds a copy of our entries, and {effect}", f"`kubectl delete {where}`", is_stale)


def outdated_static_entries(survey: Survey, configurations: Sequence[Object]) -> Iterator[Finding]:
    """What `webhookd render` wrote does not follow the policies by itself."""
    loaded = {one.name for replica in survey.replicas if replica.status for one in replica.status.policies}
    for found in configurations if loaded else ():
        theirs = (one for one in found.get("webhooks") or () if survey.installation.is_hand_written(one, found))
        if unknown := sorted({name for entry in theirs for name in names_in(entry)} - loaded):
            yield Finding(
                f"{found['kind'].lower()}/{found['metadata']['name']} calls {', '.join(unknown[:10])}, which no "
                "replica has loaded, so a policy that replaced it may not be enforced",
                "apply the output of `webhookd render` again, or correct the path",
            )


def stored_entries(survey: Survey) -> list[Object]:
    """Every entry of ours but the canary."""
    return survey.installation.policy_entries(*survey.configurations.values())


def _policy_entries(survey: Survey) -> list[Object]:
    return [one for one in stored_entries(survey) if names_in(one) and one.get("rules")]


def judged_namespaces(survey: Survey, namespaces: Sequence[Object]) -> list[Object]:
    selectors = [entry.get("namespaceSelector") or {} for entry in _policy_entries(survey)]
    return [one for one in namespaces if any(matches_label_selector(each, labels_of(one)) for each in selectors)]


def empty_reach(survey: Survey, namespaces: Sequence[Object]) -> Iterator[Finding]:
    """The entries are as they should be, and still no write can meet them."""
    entries = _policy_entries(survey)
    if survey.state != "enforcing":
        return
    if not entries and (paused := " ".join(survey.paused_policies)):
        yield Finding(f"nothing is enforced, since every policy is paused: {paused}", f"`webhookd resume {paused}`")
    is_namespaced = all(rule["scope"] == "Namespaced" for entry in entries for rule in entry["rules"])
    if entries and namespaces and is_namespaced and not judged_namespaces(survey, namespaces):
        expressions = (one for entry in entries for one in entry["namespaceSelector"].get("matchExpressions") or ())
        selector = dict.fromkeys(
            str(Requirement(one["key"], one["operator"], tuple(one.get("values") or ()))) for one in expressions
        )
        yield Finding(
            f"nothing is enforced, since no namespace fits the entries' selectors: {'; '.join(selector)[:500]}",
            "correct the policies' selectors, label a namespace, or stop whatever else edits the entries",
        )


def exempted_namespaces(survey: Survey, namespaces: Sequence[Object]) -> Iterator[Finding]:
    """AKS adds expressions to every entry, so whoever can label a namespace escapes every policy."""
    foreign = _foreign_expressions(survey)
    selectors = [{"matchExpressions": [expression]} for expression in foreign]
    exempt = [one for one in namespaces if not all(matches_label_selector(each, labels_of(one)) for each in selectors)]
    if selectors:
        keys = ", ".join(sorted({expression["key"] for expression in foreign}))
        names = ", ".join(one["metadata"]["name"] for one in exempt[:20]) or "none"
        yield risk(
            f"another writer lets a namespace escape every policy by the labels {keys}; now exempt: {names}",
            'on AKS, add admissions.enforcer/disabled: "true" to the value webhooks.annotations',
        )


def _foreign_expressions(survey: Survey) -> list[Object]:
    return [
        expression
        for configuration in filter(None, survey.configurations.values())
        for ours in [recorded_expressions(configuration)]
        for entry in configuration.get("webhooks") or ()
        for expression in (entry.get("namespaceSelector") or {}).get("matchExpressions") or ()
        if entry["name"] in ours and expression not in ours[entry["name"]]
    ]
