"""Checking that a proposed set loads and is within the caps, and building the next stored copy. Call in a thread."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from webhookd.engine.policy_set import PolicySet, with_companions
from webhookd.errors import LoadError, describe_exception
from webhookd.installation.policy_sets import FORMAT, Retiring, StoredSet, StoredSets, set_of, tenant_of
from webhookd.installation.stored_entries import key_of
from webhookd.kube.objects import Object
from webhookd.loading.set_assembly import names_meant
from webhookd.policy.parts import Right
from webhookd.registration.entries import Entry
from webhookd.registration.grouping import entries_of
from webhookd.registration.registering import Placement, register
from webhookd.registration.size import ETCD_LIMIT_BYTES, size_in_rotation
from webhookd.sets.loader import SetLoader

_SETS_OF_A_TENANT, _ENTRIES_OF_A_TENANT, _BYTES_OF_A_TENANT = 10, 12, 24 * 1024
# Each pair is the total that a tenant's set may reach, and then a ClusterPolicySet, so the platform always has room.
# The stored copy may hold each set twice, and a ConfigMap holds 1 MiB.
_STORED_BYTES = 350 * 1024, 480 * 1024
_ENTRY_BYTES = ETCD_LIMIT_BYTES - 256 * 1024, ETCD_LIMIT_BYTES - 128 * 1024


class Refusal(NamedTuple):
    reason: str
    message: str


class Trial(NamedTuple):
    """What the API server must still confirm about a set: that it takes the entries, and that we have the rights."""

    webhooks: Mapping[str, Sequence[Object]]  # without gates, which the leader does without if they are refused
    rights: Sequence[Right]


class Room:
    """How many bytes and entries each set uses, in the two configurations and in the stored copy."""

    def __init__(
        self, sets: Mapping[str, StoredSet], webhooks: Mapping[str, Sequence[Object]], entries: Iterable[Entry]
    ) -> None:
        self._stored = {key: len(msgspec.json.encode(one)) for key, one in sets.items()}
        owners = {entry.key: set_of(entry.bindings[0].policy.name) for entry in entries}
        self._entries: dict[str, list[int]] = {}
        for entry in (entry for listed in webhooks.values() for entry in listed):
            self._entries.setdefault(owners[key_of(entry)], []).append(size_in_rotation([entry]))

    def take(self, given: StoredSet, webhooks: Mapping[str, Sequence[Object]]) -> str:
        """Reserve room for it, or else return which cap it would exceed. A set that does not grow always fits."""
        key, level = given.key, 0 if given.namespace else 1
        size = len(msgspec.json.encode(given))
        sizes = [size_in_rotation([entry]) for listed in webhooks.values() for entry in listed]
        stored, entries = self._stored | {key: size}, self._entries | {key: sizes}
        own = [other for other in stored if given.namespace and other.startswith(f"{given.namespace}/")]
        is_larger = size > self._stored.get(key, 0) + 16 or sum(sizes) > sum(self._entries.get(key, ()))
        for count, most, what in (
            (len(own), _SETS_OF_A_TENANT, "PolicySets in this namespace; join some"),
            (
                sum(len(entries.get(one, ())) for one in own),
                _ENTRIES_OF_A_TENANT,
                "webhook entries for this namespace; give more policies the same options",
            ),
            (
                sum(stored[one] for one in own),
                _BYTES_OF_A_TENANT,
                "bytes of PolicySets in this namespace; shorten them",
            ),
            (sum(stored.values()), _STORED_BYTES[level], "bytes of sets in this installation; remove or shorten some"),
            (
                sum(map(sum, entries.values())),
                _ENTRY_BYTES[level],
                "bytes of webhook entries in this installation; join or remove sets",
            ),
        ):
            if count > most and is_larger:
                return f"it would pass the cap of {most:,} {what}"
        self._stored, self._entries = stored, entries
        return ""


def try_sets(
    loader: SetLoader, placement: Placement, stored: StoredSets, proposed: Sequence[StoredSet], room: Room
) -> dict[str, Trial | Refusal]:
    """Each is tried beside the others, so that a policy and an exception to it can arrive together."""
    sets = stored.sets | {given.key: given for given in proposed}
    policy_set, faults = loader.assemble(StoredSets(sets=sets))
    results: dict[str, Trial | Refusal] = {}
    for given in proposed:
        own = with_companions(policy for policy in policy_set.policies if set_of(policy.name) == given.key)
        try:
            for fault in faults.get(given.key, ()):
                raise LoadError(fault)
            webhooks = register(entries_of(own, policy_set.workloads), placement).webhooks
        except LoadError as error:
            results[given.key] = Refusal("Invalid", str(error))
        except Exception as error:  # it must never reach a replica
            results[given.key] = Refusal("Invalid", f"its entries could not be made: {describe_exception(error)}")
        else:
            meant = _excepted_by(loader, given)
            involved = tuple(policy for policy in policy_set.policies if policy in own or policy.name in meant)
            rights = [] if given.namespace else PolicySet(involved).rights
            cap = room.take(given, webhooks)
            results[given.key] = Refusal("TooLarge", cap) if cap else Trial(webhooks, rights)
    return results


def next_copy(
    loader: SetLoader,
    stored: StoredSets,
    accepted: Sequence[StoredSet],
    dropped: Collection[str],
    revision: int,
    *,
    is_in_use: bool,
) -> StoredSets:
    """`is_in_use` says whether the entries are those of `stored` yet, or still those of the revision before it."""
    new = {given.key: msgspec.structs.replace(given, revision=revision) for given in accepted}
    before = {key: stored.sets.get(key) for key in (*new, *dropped)}
    sets = {key: one for key, one in (stored.sets | new).items() if key not in dropped}
    policies = [*loader.files.policies, *(policy for one in sets.values() for policy in loader.read(one).policies)]
    names, touched = {policy.name for policy in policies}, set[str]()
    lenient = {policy.name for policy in policies if policy.options.tenant_exceptions}
    for given in filter(None, [*before.values(), *new.values()]):
        meant = _excepted_by(loader, given)
        touched |= {name for name in meant if given.namespace in ("", tenant_of(name)) or name in lenient}
    # A name stays here when its exceptions go, or a replica that still had them would answer for it.
    excepted = {name: at for name, at in (stored.excepted | dict.fromkeys(touched, revision)).items() if name in names}
    retiring = Retiring(stored.revision, before, stored.excepted)
    if not is_in_use:
        retiring = msgspec.structs.replace(stored.retiring, sets=before | stored.retiring.sets)
    return StoredSets(FORMAT, revision, sets, excepted, retiring)


def _excepted_by(loader: SetLoader, given: StoredSet) -> set[str]:
    read = loader.read(given)
    return {name for exemption in read.exemptions for name in names_meant(exemption, read)}
