"""The FastAPI app on the HTTPS port: reviews, conversions and the canary."""

from collections.abc import Awaitable, Callable
from functools import lru_cache
from time import monotonic
from urllib.parse import parse_qs

from fastapi import FastAPI, Request, Response

from webhookd.admission.response import encode_response
from webhookd.admission.review import decode_review
from webhookd.engine.engine import Engine
from webhookd.engine.evaluation import Overloaded
from webhookd.engine.long_work import aside_if_large
from webhookd.engine.readiness import READINESS_PATH
from webhookd.installation.canary import CANARY, CanaryReply
from webhookd.installation.names import CANARY_PATH, CONVERT_PATH
from webhookd.policy.context import LONGEST_TIMEOUT_SECONDS
from webhookd.server.bodies import BodyReader
from webhookd.server.connection import STARTED_AT
from webhookd.server.conversion import Converter
from webhookd.server.metrics import Tally
from webhookd.server.refusals import NO_SUCH_ROUTE, Refused, handle_refusals
from webhookd.server.verdict_log import VerdictLog
from webhookd.timestamps import parse_duration

# The API server runs at most 200 writes at once by default, each calling a few entries.
MAX_IN_FLIGHT = 512
_JSON = "application/json"
_USUAL_CONTENT_TYPE = (b"content-type", _JSON.encode())

# Takes the path, the body and the seconds that the caller will still wait. Returns the reply's body.
Answerer = Callable[[str, bytes, float], Awaitable[bytes]]


def review_app(
    engine: Engine, converter: Converter, tally: Tally, canary_reply: Callable[[str], CanaryReply]
) -> FastAPI:
    app = FastAPI(
        openapi_url=None, redirect_slashes=False, telemetry={"tracing": False, "metrics": False, "logs": False}
    )
    handle_refusals(app, tally.count_refused)
    bodies, verdict_log = BodyReader(), VerdictLog()

    async def respond(request: Request, answer: Answerer) -> Response:
        scope = request.scope
        if _USUAL_CONTENT_TYPE not in scope["headers"] and not _is_json(request.headers.get("content-type", "")):
            raise Refused(415, "set the header Content-Type: application/json")
        try:
            body = await bodies.read(request)
            if tally.in_flight >= MAX_IN_FLIGHT and answer not in (prove, judge_for_readiness):
                raise Overloaded
            tally.in_flight += 1
            try:
                seconds_left = _caller_timeout(scope["query_string"]) - (monotonic() - scope[STARTED_AT])
                return Response(await answer(scope["path"], body, seconds_left), media_type=_JSON)
            finally:
                tally.in_flight -= 1
        finally:
            bodies.release(request)

    async def judge(path: str, body: bytes, timeout: float) -> bytes:
        started = monotonic()
        if (route := engine.router.route(path)) is None:
            raise Refused(404, NO_SUCH_ROUTE)
        verdict = await engine.answer(route, await aside_if_large(len(body), decode_review, body), timeout)
        reply = await aside_if_large(len(body), verdict.encode)
        tally.count_verdict(route, verdict, monotonic() - started)
        if not verdict.is_plain_allow:
            verdict_log.write(verdict)
        return reply

    async def judge_for_readiness(path: str, body: bytes, timeout: float) -> bytes:
        """It is neither counted nor logged."""
        route = engine.router.route(path)
        assert route
        return (await engine.answer(route, await aside_if_large(len(body), decode_review, body), timeout)).encode()

    async def convert(_: str, body: bytes, timeout: float) -> bytes:
        started = monotonic()
        converted, reply = await converter.answer(body, timeout)
        tally.count_review("convert", "allowed" if converted else "error", monotonic() - started)
        return reply

    async def prove(_: str, body: bytes, timeout: float) -> bytes:
        review = await aside_if_large(len(body), decode_review, body)
        annotations = (await aside_if_large(len(body), lambda: review.metadata)).get("annotations")
        nonce = annotations.get(CANARY, "-") if isinstance(annotations, dict) else "-"
        return encode_response(review, warnings=[f"canary: {canary_reply(str(nonce)[:100])}"])

    async def admission(request: Request) -> Response:
        return await respond(request, judge_for_readiness if request.scope["path"] == READINESS_PATH else judge)

    async def conversion(request: Request) -> Response:
        return await respond(request, convert)

    async def canary(request: Request) -> Response:
        response = await respond(request, prove)
        response.headers["connection"] = "close"  # so that every probe proves a new handshake
        return response

    # Not @app.post: these take no parameters, and resolving none would cost as much as judging a Pod does.
    app.add_route("/validate{policies:path}", admission, ["POST"])
    app.add_route("/mutate{policies:path}", admission, ["POST"])
    app.add_route(CONVERT_PATH, conversion, ["POST"])
    app.add_route(CANARY_PATH, canary, ["POST"])
    return app


def _is_json(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower() == _JSON


@lru_cache(64)
def _caller_timeout(query: bytes) -> float:
    try:
        return parse_duration(parse_qs(query.decode())["timeout"][0]) or LONGEST_TIMEOUT_SECONDS
    except (ValueError, KeyError):
        return LONGEST_TIMEOUT_SECONDS
