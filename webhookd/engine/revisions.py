"""Choosing the snapshot that answers a path. The path names the revision of the policy sets that it needs."""

import asyncio
from itertools import chain

from webhookd.engine.evaluation import Overloaded
from webhookd.engine.routing import Route
from webhookd.engine.snapshot import Current
from webhookd.installation.stored_entries import BACKSTOP, revision_in


async def routes_for(current: Current, path: str, patience: float) -> list[Route]:
    """Return the routes of which one must allow the write, or none for an unknown path. Raises Overloaded."""
    if own := current.snapshot.router.own_route(path):
        return [own]
    if not current.follows_sets:
        return list(filter(None, [current.snapshot.router.route(path)]))
    try:
        async with asyncio.timeout(patience):
            await current.reach(revision_in(path))
    except TimeoutError:
        raise Overloaded from None
    if not (newest := current.snapshot.router.route(path)) or current.snapshot.router.own_route(path):
        return [newest] if newest else []
    # The API server still uses older entries. Only the revision that wrote them is sure to cover every write.
    writers = (router.own_route(path) for router in current.earlier)
    # After a pause, or in a rollout, none may have written this very path.
    stand_ins = (router.route(path) for router in (current.snapshot.router, *current.earlier))
    if not (chosen := next((route for route in chain(writers, stand_ins) if route and not route.lacks_a_set), None)):
        raise Overloaded
    # The two configurations change one after the other, so either revision may have mutated this write.
    return list(dict.fromkeys([newest, chosen])) if newest.marker == BACKSTOP else [chosen]
