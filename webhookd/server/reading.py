"""Turning bytes into whole requests, within limits on their size. httptools does the parsing."""

from collections.abc import Callable

import httptools

from webhookd.admission.review import count_values
from webhookd.server.http import Refused, Request, overloaded

MAX_HEADER_BYTES = 64 * 1024
# Ordinary reviews are below this and outside the budget, so large ones cannot starve them.
SMALL_BODY_BYTES = 64 * 1024
_BYTES_A_VALUE = 40


class BodyBudget:
    """Bounds the memory of the large bodies that are being read or judged."""

    def __init__(self, largest_body: int) -> None:
        self.largest_body = largest_body
        self.total = largest_body * 3 // 2
        self._used = 0

    def reserve(self, request: Request, size: int) -> bool:
        """Whether there is room for it at this size. If not, what it held is given back."""
        self.release(request)
        if self._used + size > self.total:
            return False
        self._used, request.reserved = self._used + size, size
        return True

    def release(self, request: Request) -> None:
        self._used, request.reserved = self._used - request.reserved, 0


class RequestReader:
    """The `on_` methods are the parser's callbacks."""

    def __init__(
        self, budget: BodyBudget, deliver: Callable[[Request], None], ask_for_body: Callable[[], None]
    ) -> None:
        self.is_reading = False
        self.request = Request()  # the one being read, or else the last
        self._budget = budget
        self._deliver = deliver
        self._ask_for_body = ask_for_body
        self._parser = httptools.HttpRequestParser(self)
        self._stopped = False
        self._body = bytearray()
        self._body_bytes = 0
        self._room = MAX_HEADER_BYTES  # for what is not body, so that trailers are bounded as headers are

    def feed(self, data: bytes) -> None:
        """What cannot be read is delivered as a request with a refusal, and is the last."""
        if self._stopped:
            return
        try:
            while data:
                if not self._room:
                    raise Refused(431, f"the request line and headers are over {MAX_HEADER_BYTES // 1024} KiB")
                part, data = data[: self._room], data[self._room :]
                self._room -= len(part)
                self._parser.feed_data(part)
        except httptools.HttpParserUpgrade:
            self.stop()  # it is answered in HTTP/1.1, and the connection closed
        except httptools.HttpParserCallbackError as error:
            self._give_up(error.__context__)
        except (Refused, httptools.HttpParserError) as error:
            self._give_up(error)

    def _give_up(self, cause: BaseException | None) -> None:
        self._deliver(
            Request(refusal=cause if isinstance(cause, Refused) else Refused(400, "this is not valid HTTP/1.1"))
        )
        self.stop()

    def stop(self) -> None:
        if self._stopped:
            return
        if self.is_reading:
            self._budget.release(self.request)
        self._stopped, self.is_reading = True, False
        # The last three make cycles, which would keep the connection's TLS buffers until a full collection.
        del self._body, self._parser, self._deliver, self._ask_for_body

    def on_message_begin(self) -> None:
        self.request, self.is_reading, self._body_bytes = Request(), True, 0

    def on_url(self, part: bytes) -> None:
        self.request.url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"content-type":
            self.request.content_type = value
        elif name == b"expect" and value.strip().lower() == b"100-continue":
            self._ask_for_body()

    def on_body(self, part: bytes) -> None:
        self._room = MAX_HEADER_BYTES
        self._body_bytes += len(part)
        if self._body_bytes > self._budget.largest_body:
            raise Refused(413, f"the body is over {self._budget.largest_body:,} bytes")
        if self._body_bytes <= SMALL_BODY_BYTES or self._has_room_for(self._body_bytes):
            self._body += part

    def on_message_complete(self) -> None:
        request, parser = self.request, self._parser
        request.method = parser.get_method()
        request.keep_alive = (
            parser.should_keep_alive() and not parser.should_upgrade() and parser.get_http_version() == "1.1"
        )
        request.body = bytes(self._body)
        self._body.clear()
        if len(request.body) > SMALL_BODY_BYTES:
            # What it will take once decoded. One that would fill the budget by itself is judged alone.
            decoded = max(len(request.body), _BYTES_A_VALUE * count_values(request.body))
            self._has_room_for(min(decoded, self._budget.total))
        self.is_reading, self._room = False, MAX_HEADER_BYTES
        self._deliver(request)

    def _has_room_for(self, size: int) -> bool:
        request = self.request
        if not request.refusal and not self._budget.reserve(request, size):
            # The rest is read and discarded, or the caller would meet a reset and never see our 429.
            request.refusal, request.body = overloaded(), b""
            self._body.clear()
        return not request.refusal
