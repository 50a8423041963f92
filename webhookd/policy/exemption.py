"""An entry under `exceptions:`. The class has another name so that it is not taken for a Python exception."""

import time
from dataclasses import dataclass
from fnmatch import fnmatchcase

from webhookd.admission.review import Review
from webhookd.kube.objects import labels_of
from webhookd.kube.selectors import Selector
from webhookd.timestamps import format_time


@dataclass(frozen=True)
class Exemption:
    """Every criterion that is given must hold, but any one of `users`, `groups` and `service_accounts` will do."""

    policy: str
    reason: str
    namespaces: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    labels: Selector = Selector()
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    service_accounts: tuple[str, ...] = ()
    expires: float | None = None
    origin: str = ""

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and now >= self.expires

    @property
    def summary(self) -> str:
        ends = "EXPIRED" if self.has_expired(time.time()) else "until"
        when = f" ({ends} {format_time(self.expires)})" if self.expires else ""
        return f"exception to {self.policy}{when}: {self.reason}"

    def covers(self, review: Review, now: float) -> bool:
        name = review.name or str(review.metadata.get("generateName") or "")
        return (
            not self.has_expired(now)
            and (not self.namespaces or _any_match(review.attributes.namespace, self.namespaces))
            and (not self.names or _any_match(name, self.names))
            and self.labels.matches(labels_of(review.object or review.old_object))
            and self._covers_user(review)
        )

    def _covers_user(self, review: Review) -> bool:
        user = review.attributes.user_info
        accounts = tuple(f"system:serviceaccount:{account.replace('/', ':')}" for account in self.service_accounts)
        return (
            not (self.users or self.groups or accounts)
            or _any_match(user.username, self.users + accounts)
            or any(_any_match(group, self.groups) for group in user.groups)
        )


def _any_match(text: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)
