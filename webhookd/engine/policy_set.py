"""Everything that was loaded from the sources, as one immutable value."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from webhookd.installation.names import owner_of
from webhookd.kube.builtin_resources import SUBRESOURCES_OF_ANOTHER_KIND
from webhookd.kube.workloads import PREVIEWED, Workload
from webhookd.policy.cache import Cache
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Exemption
from webhookd.policy.extensions import Conversion, HealthCheck, LeaderTask
from webhookd.policy.parts import Match, Right, right_to_fill
from webhookd.policy.registries import ImageRule
from webhookd.registration.entries import Entry
from webhookd.registration.grouping import entries_of

_ALWAYS_GRANTED = (("", "namespaces"), ("", "limitranges"))
_LISTING_KEYS = ("path", "url")


@dataclass(frozen=True)
class PolicySet:
    policies: tuple[Policy, ...] = ()
    exemptions: tuple[Exemption, ...] = ()
    caches: tuple[Cache, ...] = ()
    checks: tuple[HealthCheck, ...] = ()
    leader_tasks: tuple[LeaderTask, ...] = ()
    conversions: tuple[Conversion, ...] = ()
    workloads: tuple[Workload, ...] = PREVIEWED
    source_digest: str = ""
    warnings: tuple[str, ...] = ()  # what the loader left out, and a person may have meant it to load
    mistakes: tuple[str, ...] = ()  # what loads but cannot do what it says; these fail `check --strict`
    native: tuple[object, ...] = ()  # Kubernetes' own policies and their objects, which only `check` and `admit` load
    files: "PolicySet | None" = None  # what it was before any ClusterPolicySet or PolicySet was added

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        return entries_of(self.policies, self.workloads)

    @property
    def in_python(self) -> dict[str, Policy]:
        """By name. A set's `use:` may configure these."""
        return {policy.name: policy for policy in self.policies if not policy.body.is_from_library}

    @property
    def server_caches(self) -> tuple[Cache, ...]:
        """Those of the built-ins, which no worker needs a copy of."""
        return tuple(cache for policy in self.policies if policy.body.built_in for cache in policy.needs.caches)

    @property
    def registries(self) -> set[ImageRule]:
        return {policy.needs.registries for policy in self.policies if policy.needs.registries}

    @property
    def rights(self) -> list[Right]:
        """What the policies read, beside the Namespaces and LimitRanges that every replica may."""
        rights = set(map(right_to_fill, (*self.caches, *self.server_caches)))
        for policy in self.policies:
            rights.update(policy.needs.rights)
            # A request to scale, evict or exec carries no labels, so an exception reads the whole object.
            if any(exemption.labels or exemption.workloads for exemption in policy.match.exemptions):
                parts = (one for one in policy.match.resources if one.subresource in SUBRESOURCES_OF_ANOTHER_KIND)
                rights.update(Right(one.group, one.plural, ("get",)) for one in parts)
        return sorted(right for right in rights if (right.group, right.plural) not in _ALWAYS_GRANTED)

    @property
    def needs_namespaces(self) -> bool:
        return any(policy.needs_namespaces for policy in self.policies)

    @cached_property
    def fingerprint(self) -> str:
        """Equal in two processes that loaded the same text and made the same things of it."""
        policies = [
            [policy.name, policy.verb, policy.body.arguments, policy.options, _as_list(policy.match)]
            for policy in self.policies
        ]
        others = [[item.name for item in items] for items in (self.checks, self.leader_tasks, self.conversions)]
        return digest([self.source_digest, policies, others, [cache._key for cache in self.caches]])


def _as_list(match: Match) -> list[object]:
    return [match.rules, match.namespace_selector, match.object_selector, match.conditions]


def with_companions(policies: Iterable[Policy]) -> tuple[Policy, ...]:
    """Add the mutator that goes with a policy that enforces. Those go last, so that they see the others' changes."""
    given = [policy for policy in policies if owner_of(policy.name) == policy.name]
    enforcing = (policy for policy in given if policy.options.mode == "enforce")
    return (*given, *(policy.body.companion(policy) for policy in enforcing if policy.body.companion))


def digest(value: object) -> str:
    return hashlib.sha256(_unordered(value).encode()).hexdigest()[:12]


def _unordered(value: object) -> str:
    """Leave out all order, since policies that are made from a set come in another order in each process."""
    if isinstance(value, Mapping):
        # An entry's path or URL lists its policies in the order in which they were loaded.
        parts = {
            key: re.findall(r"[\w.-]+|\S", str(item)) if key in _LISTING_KEYS else item for key, item in value.items()
        }
        value = [f"{key}: {_unordered(item)}" for key, item in parts.items()]
    if isinstance(value, list | Set) or type(value) is tuple:
        return f"[{','.join(sorted(map(_unordered, value)))}]"
    return re.sub(r" at 0x[0-9a-f]+>", ">", repr(value))  # an address is another in each process
