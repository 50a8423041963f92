"""What one evaluation carries with it, so that several can run at once without sharing anything."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from time import monotonic
from typing import Any, NamedTuple

import msgspec

from webhookd.kube.admission_plugins import Surroundings
from webhookd.kube.objects import GroupVersionResource, Object
from webhookd.kube.resources import Resource
from webhookd.kube.selectors import Selector
from webhookd.policy.exemption import Exemption
from webhookd.policy.registries import ImageVerifier
from webhookd.policy.store import Store

# No API server waits longer than this for a webhook.
LONGEST_TIMEOUT_SECONDS = 30


class Deadline(msgspec.Struct, array_like=True, gc=False):
    """Times on the monotonic clock, which the server and its workers share."""

    at: float  # when a policy is late
    second_chance: float  # the policies after a late one have until then
    reply_by: float  # the server stops waiting for a worker; the rest of the time is for the reply

    @classmethod
    def after(cls, timeout: float) -> "Deadline":
        now = monotonic()
        return cls(now + timeout * 0.8, now + timeout * 0.9, now + timeout * 0.95)

    def extend(self) -> None:
        """Call it once a policy has been late, so that those after it are still heard. It extends only once."""
        self.at = self.second_chance

    def caller_has_left(self) -> bool:
        # The whole timeout ends as long after `reply_by` as that is after `second_chance`.
        return monotonic() > 2 * self.reply_by - self.second_chance

    def start_by(self) -> float:
        """Return until when work may wait in a queue. After that, a 429 still leaves the caller time to try again."""
        return (monotonic() + self.at) / 2


class Search(NamedTuple):
    found: list[tuple[GroupVersionResource, Object]]
    unread: list[str]  # the resources that could not be listed


class ClusterView:
    """What the engine and the built-ins can ask about the cluster. This base knows nothing."""

    async def namespace(self, name: str) -> Object | None:
        """Return None if it is not known."""
        return None

    async def get(self, resource: GroupVersionResource, namespace: str, name: str) -> Object | None:
        """Return None if it is not known."""
        return None

    async def surroundings(self, namespace: str, *, fresh: bool = False) -> Surroundings:
        return Surroundings()

    async def search(self, resources: Sequence[Resource], namespace: str, selector: Selector, by: float) -> Search:
        """Find the objects with these labels, in one namespace or in all, by a time on the monotonic clock."""
        return Search([], list(map(str, resources)))


class Context(NamedTuple):
    deadline: Deadline
    # Where each Cache reads from offline. In a replica it is None, and each cache holds its own objects.
    caches: Callable[[Any], Store] | None = None
    cluster: ClusterView = ClusterView()
    images: ImageVerifier = ImageVerifier()
    judges_stored: bool = False  # the object is in the cluster already, and its writer is not known
    exemptions: Sequence[Exemption] = ()  # those that cover this review, of the built-in that is running
    tenant: str = ""  # the namespace that owns that built-in, if one does


current_context: ContextVar[Context | None] = ContextVar("webhookd", default=None)


def running_context() -> Context:
    """For a built-in that is `async`, which the engine always calls with one."""
    context = current_context.get()
    assert context
    return context
