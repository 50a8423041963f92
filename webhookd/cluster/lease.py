"""The rules of Lease election, as pure functions.

Guaranteed: while clocks tick at about the same rate, a holder stops before anyone else may start. Offsets
between clocks do not matter, because expiry runs from when we last saw the record change.
Not guaranteed: fencing. A frozen holder may act once more when it wakes, so its writes must be conditional.
"""

from dataclasses import dataclass

from webhookd.kube.objects import Object
from webhookd.timestamps import format_micro_time


@dataclass(frozen=True)
class Timing:
    """The proportions of client-go: 15 s, 10 s and 2 s."""

    lease_seconds: int

    @property
    def renew_deadline(self) -> float:
        return self.lease_seconds * 2 / 3

    @property
    def stop_seconds(self) -> float:
        """How long a leader that could not renew has to stop, before another may start."""
        return self.lease_seconds - self.renew_deadline

    @property
    def renew_every(self) -> float:
        return self.lease_seconds * 2 / 15


def holder_of(lease: Object | None) -> str:
    return ((lease or {}).get("spec") or {}).get("holderIdentity") or ""


@dataclass(frozen=True)
class Observation:
    spec: Object | None = None
    observed_at: float = 0

    def updated(self, lease: Object | None, now: float) -> "Observation":
        # Ignore a deletion: the holder does not know of it yet, and will create the Lease again.
        if lease is None or lease.get("spec") == self.spec:
            return self
        return Observation(lease.get("spec"), now)

    def free_at(self, identity: str, timing: Timing) -> float:
        """When `identity` may try to take or renew the Lease, on the local clock."""
        spec = self.spec or {}
        if spec.get("holderIdentity") in (None, "", identity):
            return 0
        return self.observed_at + float(spec.get("leaseDurationSeconds") or timing.lease_seconds)


def claim(lease: Object | None, identity: str, timing: Timing, now: float) -> Object:
    """The spec that takes or renews."""
    spec = {
        "holderIdentity": identity,
        "leaseDurationSeconds": timing.lease_seconds,
        "renewTime": format_micro_time(now),
    }
    if holder_of(lease) != identity:
        transitions = ((lease.get("spec") or {}).get("leaseTransitions") or 0) + 1 if lease else 0
        spec.update(acquireTime=format_micro_time(now), leaseTransitions=transitions)
    return spec


def release(now: float) -> Object:
    return {"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": format_micro_time(now)}
