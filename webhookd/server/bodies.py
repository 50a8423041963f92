"""Reading request bodies, within limits on the size of each and on the memory that they take together."""

import gc

from fastapi import Request
from starlette.requests import ClientDisconnect

from webhookd.admission.review import MAX_BODY_BYTES, count_values
from webhookd.engine.long_work import aside_if_large
from webhookd.server.refusals import Refused

# Ordinary reviews are below this and outside the budget, so large ones cannot starve them.
SMALL_BODY_BYTES = 64 * 1024
BUDGET_BYTES = MAX_BODY_BYTES * 3 // 2
_BYTES_A_VALUE = 40
# A garbage collection over a review of this many values would hold up every thread for tens of milliseconds.
_MANY_VALUES = 100_000


class BodyReader:
    def __init__(self) -> None:
        self._reserved: dict[int, int] = {}  # by the id of the request
        self._paused_collector: set[int] = set()

    async def read(self, request: Request) -> bytes:
        """Raises Refused. Call `release` when the request has been answered, whatever happened."""
        parts: list[bytes] = []
        size, has_room, more = 0, True, True
        while more:
            message = await request.receive()
            if message["type"] != "http.request":
                raise ClientDisconnect
            more = message["more_body"]
            size += len(message["body"])
            if size > MAX_BODY_BYTES:
                raise Refused(413, f"the body is over {MAX_BODY_BYTES:,} bytes")
            has_room = has_room and (size <= SMALL_BODY_BYTES or self._reserve(request, size))
            if has_room:
                parts.append(message["body"])
            else:
                parts.clear()  # but read on, or the caller would meet a reset and never see our 429
        body = b"".join(parts)
        if has_room and size > SMALL_BODY_BYTES:
            # Reserve what it will take once decoded. A body that would fill the budget by itself is judged alone.
            values = await aside_if_large(size, count_values, body)
            has_room = self._reserve(request, min(max(size, _BYTES_A_VALUE * values), BUDGET_BYTES))
            if has_room and values > _MANY_VALUES:
                self._paused_collector.add(id(request))
                gc.disable()
        if not has_room:
            raise Refused(429, "this replica holds too many large reviews; try again")
        return body

    def release(self, request: Request) -> None:
        self._reserved.pop(id(request), None)
        if id(request) in self._paused_collector:
            self._paused_collector.remove(id(request))
            gc.enable()  # even if another is in flight, so that a stream of them cannot keep it off

    def _reserve(self, request: Request, size: int) -> bool:
        self.release(request)
        if sum(self._reserved.values()) + size > BUDGET_BYTES:
            return False
        self._reserved[id(request)] = size
        return True
