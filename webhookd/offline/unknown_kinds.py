"""Judging a kind whose CRD was not given. Its plural and its scope are guesses, so the alternatives are tried too."""

from collections.abc import Awaitable, Callable, Iterator

from webhookd.engine.policy_set import PolicySet
from webhookd.kube.builtin_resources import BUILT_INS
from webhookd.kube.objects import Object
from webhookd.kube.resources import ANY
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.offline.result import Judgement

JudgeAgain = Callable[[], Awaitable[Judgement]]


async def doubt_scope(result: Judgement, obj: Object, cluster: OfflineCluster, judge_again: JudgeAgain) -> None:
    if not cluster.scope_is_unknown(obj):
        return
    with cluster.taking_as(obj, namespaced=False):
        other = await judge_again()
    result.namespace = ""
    # A policy that fails without a namespace was written for a kind that has one.
    if other.allowed != result.allowed and not other.broken:
        result.notes.append(f"it is not known whether a {result.kind} has a namespace; give its CRD, or set one")
        result.allowed, result.violations = None, result.violations or other.violations


async def doubt_plural(
    result: Judgement, obj: Object, cluster: OfflineCluster, policy_set: PolicySet, judge_again: JudgeAgain
) -> list[str]:
    """Return what is only worth a note: that a plural which looks like another kind's would change the verdict."""
    found, notes = cluster.type_of(obj), list[str]()
    if not found.guessed or obj["kind"] == "AdmissionReview":
        return notes
    group, guess = found.resource.group, found.resource.resource
    if guess in (named := set(_plurals_named(group, cluster, policy_set))):
        return notes
    taken = {
        *cluster.plurals_in(group),
        *(plural for its_group, plural in cluster.given_resources if its_group == group),
    }
    for plural in sorted(named - taken):
        with cluster.taking_as(obj, plural=plural):
            other = await judge_again()
        differs = other.allowed != result.allowed
        if _may_be_plural_of(plural, result.kind) and (differs or other.matched != result.matched):
            result.notes.append(f"its plural is not known to be {guess}, and may be {plural}; give its CRD too")
            result.allowed, result.violations = None, result.violations or other.violations
        elif differs:
            notes.append(f"the plural of {result.kind} is taken to be {guess}, and not {plural}; give its CRD too")
    return notes


def _plurals_named(group: str, cluster: OfflineCluster, policy_set: PolicySet) -> Iterator[str]:
    for resource in (resource for policy in policy_set.policies for resource in policy.match.resources):
        if resource.namespaced is None and resource.is_named(group, resource.plural):
            yield resource.plural
    for policy, binding in cluster.native.bound if cluster.native else ():
        for match in (policy.spec.match_constraints, binding.spec.match_resources):
            for rule in (*match.resource_rules, *match.exclude_resource_rules):
                plurals = {name.partition("/")[0] for name in rule.resources} - {ANY}
                if group in rule.api_groups or ANY in rule.api_groups:
                    yield from plurals if group in rule.api_groups else plurals - {one.plural for one in BUILT_INS}


def _may_be_plural_of(plural: str, kind: str) -> bool:
    """It may if it is irregular (people), has the kind's stem (indices) or abbreviates the kind (vms)."""
    word, name = plural.replace("-", ""), kind.lower()
    has_stem = word.startswith(name[:-2]) and abs(len(word) - len(name)) <= 3
    letters = iter(name)
    is_shortened = len(word) < 0.6 * len(name) and word[:1] == name[:1] and all(one in letters for one in word[:-1])
    # `gateways` is not short for GatewayClass.
    return word[-1:] != "s" or has_stem or (is_shortened and not name.startswith(word[: max(len(word) - 3, 3)]))
