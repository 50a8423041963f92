"""Adding the sets' policies to those from files, and attaching each of the sets' exceptions to its policy."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from webhookd.engine.policy_set import PolicySet, with_companions
from webhookd.errors import LoadError, suggest
from webhookd.installation.names import owner_of
from webhookd.installation.policy_sets import StoredSets
from webhookd.loading.assembly import check_exemption
from webhookd.loading.set_reading import ReadSet
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption

_NONE_STORED = StoredSets()


class Assembled(NamedTuple):
    policy_set: PolicySet
    faults: dict[str, list[str]]  # by the key of each set that has any; what is at fault is left out


def with_sets(files: PolicySet, sets: Iterable[ReadSet], stored: StoredSets = _NONE_STORED) -> Assembled:
    """The sets' mutators run after the files', in the order of the sets' names."""
    sets = sorted(sets, key=lambda one: one.key)
    policies = {policy.name: policy for policy in files.policies if owner_of(policy.name) == policy.name}
    revisions = dict(stored.excepted)
    for one in sets:
        policies |= {policy.name: policy for policy in one.policies}
        own = stored.sets[one.key].revision if one.key in stored.sets else 0
        revisions |= {policy.name: max(own, revisions.get(policy.name, 0)) for policy in one.policies}
    faults = {one.key: list(one.faults) for one in sets if one.faults}
    added = defaultdict[str, list[Exemption]](list)
    for one in sets:
        for exemption in one.exemptions:
            try:
                bound = _bound(exemption, one, policies)
                added[bound.policy].append(bound)
            except LoadError as error:
                faults.setdefault(one.key, []).append(str(error))
    final = (_with(policy, added.get(name, ()), revisions.get(name, 0)) for name, policy in policies.items())
    exemptions = (*files.exemptions, *(exemption for listed in added.values() for exemption in listed))
    return Assembled(replace(files, policies=with_companions(final), exemptions=exemptions, files=files), faults)


def names_meant(exemption: Exemption, one: ReadSet) -> list[str]:
    """Return the policies that it may mean, the nearest first: in its set, in its namespace, and anywhere."""
    # A ClusterPolicySet's name is never read as a namespace, or that namespace's tenant could take over its exceptions.
    prefix = {0: one.key, 1: one.namespace}.get(exemption.policy.count("/"))
    return [f"{prefix}/{exemption.policy}", exemption.policy] if prefix else [exemption.policy]


def _bound(exemption: Exemption, one: ReadSet, policies: Mapping[str, Policy]) -> Exemption:
    def is_visible(policy: Policy) -> bool:
        return not one.namespace or policy.tenant in ("", one.namespace)

    meant = (policies[name] for name in names_meant(exemption, one) if name in policies)
    if not (policy := next(filter(is_visible, meant), None)):
        hint = suggest(exemption.policy, [name for name, other in policies.items() if is_visible(other)])
        raise LoadError(f"{exemption.origin}: the exception is for an unknown policy {exemption.policy!r}{hint}")
    tenant = "" if policy.tenant else one.namespace
    if tenant and not policy.options.tenant_exceptions:
        raise LoadError(
            f"{exemption.origin}: {policy.name} takes no exception from a PolicySet; ask its owners for one"
        )
    check_exemption(exemption, policy)
    return replace(exemption, policy=policy.name, checks_tags=bool(policy.needs.registries), tenant=tenant)


def _with(policy: Policy, exemptions: Sequence[Exemption], revision: int) -> Policy:
    if not (exemptions or revision):
        return policy
    match = replace(policy.match, exemptions=(*policy.match.exemptions, *exemptions))
    return replace(policy, match=match, revision=revision)
