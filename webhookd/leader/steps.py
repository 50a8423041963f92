"""Deciding which writes are due, most urgent first, from what the leader has just read. Pure.

The loop makes the first write that works, and reads again. So a write that is refused holds up no other.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from webhookd.cluster.references import Ref, configurations_of, secret_of
from webhookd.installation.annotations import MESSAGE, PUBLISHED, STATE, belongs_to_argo_cd, is_paused
from webhookd.installation.names import Installation
from webhookd.kube.objects import Object, annotations_of
from webhookd.leader import patches, rotation
from webhookd.leader.refused_entries import refusal_message, with_old_entries
from webhookd.leader.staging import next_entries
from webhookd.pki.bundles import bundle_patch, bundles_for
from webhookd.pki.certificates import Certificate, join_bundle
from webhookd.pki.keyring import Keyring, encode_base64, fingerprints, read_keyring, split_list
from webhookd.pki.supplied import Supplied
from webhookd.registration.fitting import with_gates
from webhookd.registration.planning import GatePlan
from webhookd.registration.webhooks import canary_webhook, proof_webhook, set_check_webhook

# How much of an error from the API server is kept. It may quote every entry.
MAX_ERROR_LENGTH = 2000


@dataclass(frozen=True)
class Goal:
    """What this leader wants the cluster to hold. leader/adapting.py keeps it up to date."""

    installation: Installation
    webhooks: Mapping[str, Sequence[Object]]  # the policy entries without their gates, by verb
    fingerprint: str
    lifetimes: rotation.Lifetimes
    inject: Sequence[Ref] = ()
    own_authority: bool = True
    namespace_owns: bool = True
    gates: GatePlan = field(default_factory=GatePlan)
    refused: Mapping[str, str] = field(default_factory=dict)  # the API server's words, by the entry's key
    awaits_native: bool = False  # it is not yet known whether the API server applies our MutatingAdmissionPolicy
    has_sets: bool = False

    @cached_property
    def configurations(self) -> dict[str, Ref]:
        return configurations_of(self.installation)

    @cached_property
    def _gated(self) -> dict[str, list[Object]]:
        gated, native = with_gates(self.webhooks, self.gates), self.gates.native
        if native and native.is_in_use:
            from webhookd.registration.native_objects import switch_entry  # brings in CEL

            gated["mutate"].append(switch_entry(native, self.installation))
        if self.has_sets:
            gated["validate"].append(set_check_webhook(self.installation))
            for verb, entries in gated.items():
                entries.append(proof_webhook(verb, self.installation, entries))
        return gated

    @property
    def proofs(self) -> tuple[str, ...]:
        """With policy sets on: the label value that selects the proof entry, the last one of each configuration."""
        return tuple(
            listed[-1]["objectSelector"]["matchExpressions"][0]["values"][0] for listed in self._gated.values()
        )

    @cached_property
    def _needs(self) -> str | None:
        return (
            msgspec.json.encode(self.gates.needs(self.fingerprint), order="sorted").decode()
            if self.gates.entries
            else None
        )

    def enforce_patch(self, verb: str, targets: Mapping[Ref, Object], bundle: str) -> Object:
        live = {
            its_verb: self.installation.policy_entries(targets.get(ref))
            for its_verb, ref in self.configurations.items()
        }
        wanted = next_entries(verb, self._gated, live)
        # `webhookd wait` returns once both configurations have the fingerprint.
        is_final = wanted == self._gated[verb] and not (self.awaits_native and verb == "mutate")
        if refusal := self.refusal(verb):
            wanted = with_old_entries(wanted, self.refused, live[verb], self.installation)
        configuration, fingerprint = targets[self.configurations[verb]], self.fingerprint if is_final else ""
        return patches.enforce_patch(
            configuration, self.installation, wanted, bundle, fingerprint, self._needs, refusal
        )

    def refusal(self, verb: str) -> str:
        return refusal_message(self.webhooks[verb], self.refused)[:MAX_ERROR_LENGTH] if self.refused else ""

    @cached_property
    def canaries(self) -> dict[str, Object]:
        return {verb: canary_webhook(verb, self.installation) for verb in self.configurations}


@dataclass(frozen=True)
class Observed:
    """The targets must be read before the Secret, or a stale leader could drop the CA in use."""

    now: float
    targets: Mapping[Ref, Object]  # those that exist
    secret: Object | None
    unreachable: frozenset[Ref] = frozenset()  # targets that cannot be read, written or kept written
    supplied: Supplied | None = None

    @cached_property
    def keyring(self) -> Keyring:
        return read_keyring(self.secret)


@dataclass(frozen=True)
class TermState:
    """What the leader has learnt in this term. A new leader starts with none, and so waits again."""

    published_for: float | None = None  # how long `publishing` has held
    obstacle: str | None = "waiting for the canary"  # why policy entries may not be written
    rejection: str | None = None  # the API server's error, if it refused the policy entries
    namespace_uid: str | None = None
    refusals: Mapping[Ref, str] = field(default_factory=dict)  # its error on a bundle or the canary
    owner_refused: Collection[Ref] = ()


@dataclass(frozen=True)
class Step:
    ref: Ref
    read: Object | None  # the write is conditional on this; None creates
    patch: Object = field(repr=False)
    message: str
    reason: str | None = None  # set if it deserves an Event
    enforces: bool = False
    keeps_trust: bool = False  # it writes the Secret, a caBundle or the canary entry
    only_reports: bool = False  # it writes the state and its message, or pauses


def publishing(goal: Goal, observed: Observed) -> str | None:
    """Return the new CAs' fingerprints if every bundle holds them. The settle time runs while this is unchanged."""
    coming = set(rotation.awaited(observed.keyring, observed.supplied))
    own = goal.configurations.values()
    patient = rotation.can_wait_for_stragglers(observed.keyring, observed.now, goal.installation.host, goal.lifetimes)
    if not coming or not coming <= set(observed.keyring.authorities):
        return None
    for ref in [*own, *goal.inject]:
        if ref in observed.unreachable and ref not in own and not patient:
            continue
        if (target := observed.targets.get(ref)) is None:
            if ref in observed.unreachable:
                return None
        elif not all(coming <= set(bundle) for bundle in bundles_for(target, goal.installation)) or (
            ref in own and not {authority.fingerprint for authority in coming} <= _published(target)
        ):
            return None
    return ",".join(sorted(authority.fingerprint for authority in coming))


def next_steps(goal: Goal, observed: Observed, term: TermState) -> Iterator[Step]:
    keyring = rotation.adopt(observed.keyring, _found_authorities(goal, observed), observed.now, goal.lifetimes)
    if change := _secret_change(goal, observed, keyring, term):
        yield Step(
            secret_of(goal.installation),
            observed.secret,
            change.keyring.as_patch(),
            change.message,
            change.reason,
            keeps_trust=True,
        )
    if not observed.keyring.authorities:
        return
    bundle = encode_base64(join_bundle(keyring.authorities))
    behind = set()
    for ref, target in observed.targets.items():
        patch = bundle_patch(target, goal.installation, bundle)
        if ref in goal.configurations.values():
            # Also on a configuration with no entry: the write makes a stale leader's next one conflict.
            patch |= patches.annotate(target, {PUBLISHED: fingerprints(keyring.authorities)})
        if patch:
            # A configuration that is too large for the bundle must still take fewer entries, or a pause.
            behind |= {ref} - term.refusals.keys()
            yield Step(ref, target, patch, f"wrote the caBundle of {ref}", keeps_trust=True)
    own = [
        (verb, ref, observed.targets[ref])
        for verb, ref in goal.configurations.items()
        if ref in observed.targets and ref not in behind
    ]
    for verb, ref, target in own:
        if patch := patches.canary_patch(target, goal.canaries[verb], bundle):
            yield Step(ref, target, patch, f"wrote the canary entry of {ref}", keeps_trust=True)
    for verb, ref, _ in own:
        yield from _registration_steps(goal, verb, ref, observed, bundle, term)
    for _, ref, target in own:
        if ref not in term.owner_refused and (patch := _owner_patch(goal, target, term.namespace_uid)):
            yield Step(ref, target, patch, f"set the owner of {ref}")


def needs_proof(goal: Goal, observed: Observed) -> bool:
    bundle = encode_base64(join_bundle(observed.keyring.authorities))
    return any(
        not is_paused(target, observed.now) and goal.enforce_patch(verb, observed.targets, bundle)
        for verb, ref in goal.configurations.items()
        if (target := observed.targets.get(ref))
    )


def _published(configuration: Object) -> set[str]:
    return set(split_list(annotations_of(configuration).get(PUBLISHED)))


def _found_authorities(goal: Goal, observed: Observed) -> Iterator[Certificate]:
    """The CAs in the live bundles that a leader put there. With nothing in the Secret to go by, all of them."""
    # Use the records of all targets: an injection target has none, yet it may hold the only copy of a new CA.
    published = set[str]().union(*map(_published, observed.targets.values()))
    for target in observed.targets.values():
        for bundle in bundles_for(target, goal.installation):
            yield from (
                authority
                for authority in bundle
                if not observed.keyring.authorities or authority.fingerprint in published
            )


def _secret_change(goal: Goal, observed: Observed, keyring: Keyring, term: TermState) -> rotation.Change | None:
    now, host = observed.now, goal.installation.host
    if not observed.keyring.authorities and observed.unreachable & {*goal.configurations.values()}:
        return None  # the CA in use could not be looked for
    coming = rotation.awaited(keyring, observed.supplied)
    wait = rotation.settle_seconds(keyring, coming, now, host, goal.lifetimes)
    settled = term.published_for is not None and term.published_for >= wait
    change = None
    if goal.own_authority:
        change = rotation.next_own(keyring, now, host, goal.lifetimes, settled=settled)
    elif observed.supplied:
        change = rotation.next_supplied(keyring, observed.supplied, now, settled=settled)
    if change is None and keyring != observed.keyring:
        return rotation.Change(
            keyring, "CAKept", "kept the CAs that the bundles hold, since their leaves may be in use"
        )
    return change


def _registration_steps(
    goal: Goal, verb: str, ref: Ref, observed: Observed, bundle: str, term: TermState
) -> Iterator[Step]:
    target = observed.targets[ref]
    was = annotations_of(target).get(STATE)

    def step(patch: Object, state: str, message: str, *, enforces: bool = False) -> Iterator[Step]:
        if patch:
            reason = state.title() if enforces or state != was else None
            yield Step(ref, target, patch, f"{ref} is {state}: {message}", reason, enforces, only_reports=not enforces)

    if is_paused(target, observed.now):
        yield from step(patches.pause_patch(target, goal.installation), "paused", "no policy is enforced")
        return
    enforce, refusal = goal.enforce_patch(verb, observed.targets, bundle), goal.refusal(verb)
    reached = "invalid" if refusal else "enforcing"
    if ref in term.refusals:
        state, message = "invalid", term.refusals[ref]
        enforce = enforce if "webhooks" in enforce else {}  # or it would only set the state back
    elif not enforce:
        state, message = reached, refusal or patches.ENFORCING_MESSAGE
    elif term.rejection:
        state, message = "invalid", term.rejection
    else:
        intact = was == "enforcing" and (goal.installation.policy_entries(target) or not goal.webhooks[verb])
        state, message = "enforcing" if intact else "waiting", term.obstacle or ""
    if not term.obstacle:
        yield from step(enforce, reached, refusal or f"policies {goal.fingerprint}", enforces=True)
    if message:
        yield from step(patches.annotate(target, {STATE: state, MESSAGE: message}), state, message)


def _owner_patch(goal: Goal, configuration: Object, namespace_uid: str | None) -> Object:
    """With our Namespace as an owner, deleting it leaves no `Fail` entry behind."""
    live = configuration["metadata"].get("ownerReferences") or []
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": goal.installation.namespace}
    owners = [existing for existing in live if not owner.items() <= existing.items()]
    # Argo CD never deletes an object that has an owner, so the entries would outlive the Application.
    if goal.namespace_owns and not belongs_to_argo_cd(configuration):
        if not namespace_uid or {**owner, "uid": namespace_uid} in live:
            return {}
        owners.append({**owner, "uid": namespace_uid})
    return {"metadata": {"ownerReferences": owners}} if owners != live else {}
