"""Working out the conditions `Accepted` and `InForce` of a set. They are for people; no replica reads them."""

from collections.abc import Mapping
from typing import NamedTuple

from webhookd.installation.policy_sets import StoredSet
from webhookd.kube.objects import Object, mappings_in
from webhookd.sets.accepting import Refusal
from webhookd.sets.proposals import Proposal
from webhookd.timestamps import format_time

_LONGEST_MESSAGE = 2000
RELABELLED = Refusal("Relabelled", "its label webhookd/installation names another installation, which has not taken it")


class Written(NamedTuple):
    """The entries as they stand, once the leader has nothing more to write."""

    revision: int
    proofs: tuple[str, ...]  # the label that selects each configuration's proof entry; none during a pause
    refused: Mapping[str, str]  # the API server's words, by the key of a set whose entry it refuses
    paused: Mapping[str, str]  # one paused policy, by the key of its set

    def why_not_in_force(self, key: str) -> tuple[str, str] | None:
        """Return a reason and a message, if these entries leave out all or part of that set."""
        if not self.proofs:
            return "Paused", "every policy is paused; run `webhookd resume`"
        if name := self.paused.get(key):
            return "Paused", f"{name} is paused; run `webhookd resume {name}`"
        return ("EntryRefused", words) if (words := self.refused.get(key)) else None


class Standing(NamedTuple):
    proposal: Proposal
    record: StoredSet | None  # its last good generation
    refusal: Refusal | None
    faults: list[str]  # of that generation, with what is loaded now


def status_of(standing: Standing, written: Written | None, proved: Written | None, now: float) -> Object | None:
    """`written` is None while the leader is writing. `proved` are the last entries that the API server was seen to use.

    Return None if nothing is known yet. The status then stays as it is, so that a new leader changes none.
    """
    proposal, record, refusal, faults = standing
    is_stored = record is not None and (record.uid, record.generation) == proposal.version
    if refusal:
        kept = f"generation {record.generation} stays in force" if record else "nothing of it is in force"
        accepted, in_force = (False, *refusal), (False, "NotAccepted", kept)
    elif not (record and is_stored):
        return None
    else:
        accepted = True, "Accepted", f"a part is left out: {faults[0]}" if faults else ""
        known = (one for one in (written, proved) if one and one.revision >= record.revision)
        if why_not := next(filter(None, (one.why_not_in_force(record.key) for one in known)), None):
            in_force = False, *why_not
        elif proved and proved.revision >= record.revision:
            in_force = (False, "Incomplete", faults[0]) if faults else (True, "InForce", "")
        elif proposal.status.get("observedGeneration") == record.generation:
            return None
        else:
            in_force = False, "Waiting", "the API server does not use its entries yet; see `webhookd status`"
    said = {one.get("type"): one for one in mappings_in(proposal.status, "conditions")}
    conditions = []
    for kind, (holds, reason, message) in (("Accepted", accepted), ("InForce", in_force)):
        since = said.get(kind, {}).get("lastTransitionTime") if said.get(kind, {}).get("status") == str(holds) else None
        conditions.append(
            {
                "type": kind,
                "status": str(holds),
                "reason": reason,
                "message": message[:_LONGEST_MESSAGE],
                "observedGeneration": proposal.given.generation,
                "lastTransitionTime": since or format_time(now),
            }
        )
    count = len(mappings_in(record.spec, "policies")) if record else 0
    return {"observedGeneration": proposal.given.generation, "policies": count, "conditions": conditions}
