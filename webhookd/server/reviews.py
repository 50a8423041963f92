"""The HTTPS app. No framework: every write in the cluster waits for it, and routing would double its cost."""

from collections.abc import Callable
from functools import lru_cache
from time import monotonic
from urllib.parse import parse_qs

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.review import MalformedReview, decode_review
from webhookd.engine.engine import Engine
from webhookd.engine.routing import Route
from webhookd.installation.canary import CANARY, CanaryReply
from webhookd.installation.names import CANARY_PATH, CONVERT_PATH
from webhookd.policy.definition import validate
from webhookd.policy.policy_set import PolicySet
from webhookd.server.conversion import Converter
from webhookd.server.http import Refused, Reply, Request, overloaded, split_url
from webhookd.server.metrics import Tally
from webhookd.server.verdict_log import VerdictLog
from webhookd.timestamps import parse_duration

# The API server runs at most 200 writes at once by default, each calling a few entries.
MAX_IN_FLIGHT = 512
LONGEST_TIMEOUT_SECONDS = 30
_JSON = b"application/json"


class ReviewApp:
    def __init__(
        self, engine: Engine, converter: Converter, tally: Tally, canary_reply: Callable[[str], CanaryReply]
    ) -> None:
        self._engine = engine
        self._converter = converter
        self._tally = tally
        self._verdict_log = VerdictLog()
        # An entry's URL names all its policies, so it is read once.
        self._target_of = lru_cache(256)(self._find_target)

        @validate("leases", operations=["UPDATE"])
        async def canary(request: AdmissionRequest) -> None:
            request.warn(str(canary_reply(request.annotations.get(CANARY, "-"))))

        self._canary = Engine(PolicySet(policies=(canary,)))

    async def answer(self, request: Request) -> Reply:
        path, route, timeout = self._target_of(request.url)
        if request.method != b"POST":
            raise Refused(405, "send the review with POST", b"allow: POST\r\n")
        if request.content_type != _JSON and request.content_type.partition(b";")[0].strip().lower() != _JSON:
            raise Refused(415, "set the header Content-Type: application/json")
        tally, started = self._tally, monotonic()
        if tally.in_flight >= MAX_IN_FLIGHT and path != CANARY_PATH:
            raise overloaded()
        timeout -= started - request.started_at
        tally.in_flight += 1
        try:
            if route is None:
                return await (
                    self._prove(request.body) if path == CANARY_PATH else self._convert(request.body, timeout)
                )
            verdict = await self._engine.answer(route, decode_review(request.body), timeout)
            reply = Reply(verdict.encode())
        except MalformedReview as error:
            raise Refused(400, str(error)) from None
        except RecursionError:
            raise Refused(400, "the object is nested too deeply") from None
        finally:
            tally.in_flight -= 1
        if not tally.count_verdict(route, verdict, monotonic() - started):
            self._verdict_log.write(verdict)
        return reply

    def _find_target(self, url: bytes) -> tuple[str, Route | None, float]:
        path, query = split_url(url)
        route = self._engine.route(path)
        if route is None and path not in (CANARY_PATH, CONVERT_PATH):
            raise Refused(404, "no such policy or route; POST to /validate, /mutate, /validate/NAME or /mutate/NAME")
        return path, route, _caller_timeout(query)

    async def _convert(self, body: bytes, timeout: float) -> Reply:
        started = monotonic()
        converted, answer = await self._converter.answer(body, timeout)
        self._tally.count_review("convert", "allowed" if converted else "error", monotonic() - started)
        return Reply(answer)

    async def _prove(self, body: bytes) -> Reply:
        route = self._canary.entry_route(self._canary.entries[0])
        verdict = await self._canary.answer(route, decode_review(body))
        return Reply(verdict.encode(), closes=True)  # so every probe is a new handshake, which is the thing to prove


def _caller_timeout(query: str) -> float:
    try:
        return parse_duration(parse_qs(query)["timeout"][0]) or LONGEST_TIMEOUT_SECONDS
    except (ValueError, KeyError):
        return LONGEST_TIMEOUT_SECONDS
