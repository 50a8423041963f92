"""Deciding what the Secret should hold next: the stages of a CA rotation. Pure.

Guaranteed: a leaf is stored only under a CA that every bundle has held for the settle time, and a CA stays
until its last leaf has ended or a person revokes it. Every stage can be read from the Secret, so any step
may be a leader's last. Not guaranteed: that every API server has seen a bundle, since none reports that.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from webhookd.pki.certificates import Certificate, Leaf, issue_leaf, make_authority
from webhookd.pki.keyring import Keyring, fingerprints
from webhookd.pki.supplied import Supplied

# With no leaf in the Secret a new replica cannot start, which is worse than a short wait.
URGENT_SETTLE_SECONDS = 5
_DAY = 86400
_MAX_DROPPED = 32


@dataclass(frozen=True)
class Lifetimes:
    authority: float
    leaf: float
    settle: float


class Change(NamedTuple):
    keyring: Keyring
    reason: str
    message: str


def adopt(keyring: Keyring, found: Iterable[Certificate], now: float, lifetimes: Lifetimes) -> Keyring:
    """Take in CAs that bundles hold and the Secret has lost: a replica may still serve a leaf under them."""
    lost = [
        authority for authority in found if authority.fingerprint not in keyring.dropped and now < authority.not_after
    ]
    authorities = tuple(dict.fromkeys([*keyring.authorities, *lost]))
    unknown = float(int(now + lifetimes.leaf) + 1)
    expiry = {
        authority.fingerprint: keyring.leaf_expiry.get(authority.fingerprint, unknown) for authority in authorities
    }
    return replace(keyring, authorities=authorities, leaf_expiry=expiry)


def awaited(keyring: Keyring, supplied: Supplied | None) -> tuple[Certificate, ...]:
    """The CAs that must settle in the bundles before the next leaf is stored."""
    if supplied:
        return () if keyring.vouches_for(supplied.leaf) else tuple(supplied.leaf.issuers(supplied.authorities))
    return (keyring.next_signer,) if keyring.next_signer else ()


def settle_seconds(
    keyring: Keyring, coming: Iterable[Certificate], now: float, host: str, lifetimes: Lifetimes
) -> float:
    if keyring.usable_leaf(now, host):
        return lifetimes.settle
    others_in_use = any(
        now < keyring.leaf_expiry.get(authority.fingerprint, 0) for authority in set(keyring.authorities) - set(coming)
    )
    return min(lifetimes.settle, URGENT_SETTLE_SECONDS) if others_in_use else 0


def can_wait_for_stragglers(keyring: Keyring, now: float, host: str, lifetimes: Lifetimes) -> bool:
    """Whether an injection target that cannot be written may still hold up a new CA."""
    if not (leaf := keyring.usable_leaf(now, host)):
        return False
    serves_until = keyring.signer.not_after if keyring.signer else leaf.certificate.not_after
    return serves_until - now > min(_DAY, lifetimes.authority / 12)


def next_own(keyring: Keyring, now: float, host: str, lifetimes: Lifetimes, *, settled: bool) -> Change | None:
    signer, coming = keyring.signer, keyring.next_signer
    # 1. A new CA enters the Secret, and from there every bundle.
    if _is_spent(coming or signer, keyring, now, 0 if coming else lifetimes.authority / 3):
        authority, key = make_authority(now, lifetimes.authority)
        staged = replace(
            keyring,
            authorities=(*keyring.authorities, authority),
            next_key=key,
            leaf_expiry={**keyring.leaf_expiry, authority.fingerprint: float(int(now))},
        )
        return Change(staged, "CAStaged", f"made the CA {authority.fingerprint}; publishing it")
    # 2. Once it has settled, it signs the leaf.
    if coming and keyring.next_key and settled:
        leaf = issue_leaf(coming, keyring.next_key, [host], now, lifetimes.leaf)
        promoted = replace(_with_leaf(keyring, leaf), key=keyring.next_key, next_key=None)
        return Change(promoted, "CAInUse", f"the leaf is now signed by the CA {coming.fingerprint}")
    # 3. Renewing under the same CA waits for nothing.
    if signer and keyring.key and signer.is_valid_at(now) and _leaf_is_due(keyring, signer, now, host, lifetimes):
        leaf = issue_leaf(signer, keyring.key, [host], now, lifetimes.leaf)
        return Change(_with_leaf(keyring, leaf), "LeafRenewed", f"renewed the leaf under the CA {signer.fingerprint}")
    # 4. An old CA goes.
    return _drop_unused(keyring, [signer, coming], now)


def next_supplied(keyring: Keyring, supplied: Supplied, now: float, *, settled: bool) -> Change | None:
    """The same stages for someone else's CA. Their leaf is copied, so that any replica of any version can start."""
    if new := [authority for authority in supplied.authorities if authority not in keyring.authorities]:
        staged = replace(
            keyring,
            authorities=(*keyring.authorities, *new),
            leaf_expiry={**keyring.leaf_expiry, **{authority.fingerprint: float(int(now)) for authority in new}},
        )
        return Change(staged, "CAStaged", f"publishing the supplied CA {fingerprints(new)}")
    if keyring.leaf != supplied.leaf and (settled or keyring.vouches_for(supplied.leaf)):
        copied = replace(_with_leaf(keyring, supplied.leaf), key=None, next_key=None)
        reason = "LeafRenewed" if keyring.vouches_for(supplied.leaf) else "CAInUse"
        return Change(copied, reason, f"serving the supplied leaf {supplied.leaf.certificate.fingerprint}")
    return _drop_unused(keyring, [keyring.signer, *supplied.authorities], now)


def _is_spent(authority: Certificate | None, keyring: Keyring, now: float, margin: float) -> bool:
    return (
        authority is None
        or authority.fingerprint in keyring.rotate
        or not authority.is_valid_at(now)
        or authority.not_after - now < margin
    )


def _leaf_is_due(keyring: Keyring, signer: Certificate, now: float, host: str, lifetimes: Lifetimes) -> bool:
    if not (leaf := keyring.usable_leaf(now, host)):
        return True
    ends = leaf.certificate.not_after
    return ends - now < lifetimes.leaf / 3 and ends < signer.not_after


def _with_leaf(keyring: Keyring, leaf: Leaf) -> Keyring:
    expiry = dict(keyring.leaf_expiry)
    for issuer in leaf.issuers(keyring.authorities):
        expiry[issuer.fingerprint] = max(expiry.get(issuer.fingerprint, 0), leaf.certificate.not_after)
    return replace(keyring, leaf=leaf, leaf_expiry=expiry)


def _drop_unused(keyring: Keyring, needed: list[Certificate | None], now: float) -> Change | None:
    needed = [*needed, *(keyring.leaf.issuers(keyring.authorities) if keyring.leaf else ())]
    gone = [
        authority
        for authority in keyring.authorities
        if authority not in needed
        and (
            authority.fingerprint in keyring.revoke
            or now >= min(authority.not_after, keyring.leaf_expiry[authority.fingerprint])
        )
    ]
    if not gone:
        return None
    kept = tuple(authority for authority in keyring.authorities if authority not in gone)
    smaller = replace(
        keyring,
        authorities=kept,
        leaf_expiry={authority.fingerprint: keyring.leaf_expiry[authority.fingerprint] for authority in kept},
        dropped=(*keyring.dropped, *(authority.fingerprint for authority in gone))[-_MAX_DROPPED:],
    )
    return Change(smaller, "CADropped", f"dropped the CA {fingerprints(gone)}")
