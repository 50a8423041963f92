"""The canary: an entry that only the leader's dry run matches, which proves that the API server reaches us."""

from dataclasses import dataclass

# On the Lease, inside a dry run only: as a label it selects the canary, as an annotation it holds the nonce.
CANARY = "webhookd/canary"


@dataclass(frozen=True)
class CanaryReply:
    """What a replica says to the leader's probe. It travels as a warning, between any two versions."""

    nonce: str
    fingerprint: str
    identity: str
    can_lead: bool

    def __str__(self) -> str:
        return f"{CANARY} {self.nonce} {self.fingerprint} {self.identity} {'ready' if self.can_lead else '-'}"

    @classmethod
    def parse(cls, warning: str) -> "CanaryReply | None":
        words = warning.removeprefix("canary: ").split()  # the engine puts the policy's name first
        if len(words) < 5 or words[0] != CANARY:
            return None
        return cls(words[1], words[2], words[3], words[4] == "ready")


# Short, so that a blocked path is reported while someone is still watching the install.
CANARY_TIMEOUT_SECONDS = 3
