"""The HTTPS app. Raw ASGI: every write in the cluster waits for it, and a framework's routing would double its cost."""

from collections.abc import Callable
from time import monotonic

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.review import MalformedReview, decode_review
from webhookd.installation import CANARY, CANARY_PATH, CONVERT_PATH, CanaryReply
from webhookd.policy.catalog import Catalog
from webhookd.policy.definition import validate
from webhookd.policy.engine import Engine
from webhookd.policy.routing import Route
from webhookd.server import http
from webhookd.server.connection import HANDSHAKE_SECONDS
from webhookd.server.conversion import Converter
from webhookd.server.http import CLOSE, JSON, SMALL_BODY_BYTES, TEXT, Receive, Refused, Scope, Send
from webhookd.server.metrics import Tally
from webhookd.server.records import Records

# The API server runs at most 200 writes at once by default, each calling a few entries.
MAX_IN_FLIGHT = 512
_JSON_REPLY = (JSON,)


class ReviewApp:
    def __init__(
        self, engine: Engine, converter: Converter, tally: Tally, canary_reply: Callable[[str], CanaryReply]
    ) -> None:
        self._engine = engine
        self._converter = converter
        self._tally = tally
        self._records = Records()
        self._budget = http.BodyBudget()

        @validate("leases", operations=["UPDATE"])
        async def canary(request: AdmissionRequest) -> None:
            request.warn(str(canary_reply(request.annotations.get(CANARY, "-"))))

        self._canary = Engine(Catalog(policies=(canary,)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        route = self._engine.route(path)
        try:
            if route is None and path not in (CANARY_PATH, CONVERT_PATH):
                raise Refused(
                    404, "no such policy or route; POST to /validate, /mutate, /validate/NAME or /mutate/NAME"
                )
            http.check_request(scope)
            message = await receive()
            if message.get("more_body", True) or len(message["body"]) > SMALL_BODY_BYTES:
                with self._budget.reserving() as reserve:
                    answer = await self._answer(scope, route, await http.read_body(message, receive, reserve))
            else:
                answer = await self._answer(scope, route, message["body"])
        except (Refused, MalformedReview) as error:
            refused = error if isinstance(error, Refused) else Refused(400, str(error))
            self._tally.count_refused(refused.status)
            await http.reply(
                send, refused.status, f"{refused}\n".encode(errors="replace"), [TEXT, CLOSE, *refused.headers]
            )
        else:
            # Closing makes every probe a new handshake, which is the thing to prove.
            await http.reply(send, 200, answer, (JSON, CLOSE) if path == CANARY_PATH else _JSON_REPLY)

    async def _answer(self, scope: Scope, route: Route | None, body: bytes) -> bytes:
        if scope["path"] == CANARY_PATH:
            return await self._answer_canary(body)
        tally, started = self._tally, monotonic()
        if tally.in_flight >= MAX_IN_FLIGHT:
            raise http.overloaded()
        tally.in_flight += 1
        try:
            timeout = http.caller_timeout(scope["query_string"]) - scope[HANDSHAKE_SECONDS]
            if route is None:
                converted, answer = await self._converter.answer(body, timeout)
                tally.count_review("convert", "allowed" if converted else "error", monotonic() - started)
                return answer
            verdict = await self._engine.answer(route, decode_review(body), timeout)
            answer = verdict.encode()
        except RecursionError:
            raise MalformedReview("the object is nested too deeply") from None
        finally:
            tally.in_flight -= 1
        if not tally.count_verdict(route, verdict, monotonic() - started):
            self._records.write(verdict)
        return answer

    async def _answer_canary(self, body: bytes) -> bytes:
        route = self._canary.entry_route(self._canary.entries[0])
        return (await self._canary.answer(route, decode_review(body))).encode()
