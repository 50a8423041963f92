"""The FastAPI app on the HTTPS port: reviews, conversions and the canary."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from fastapi import APIRouter, FastAPI, Request, Response

from webhookd.admission.conversion import ConversionReply, ConversionReview
from webhookd.admission.response import AdmissionReply, encode_response
from webhookd.admission.review import AdmissionReview, Review, decode_review
from webhookd.engine.allowance import Allowance
from webhookd.engine.engine import Engine
from webhookd.engine.evaluation import Overloaded
from webhookd.engine.long_work import aside_if_large
from webhookd.engine.outcome import Verdict
from webhookd.engine.readiness import READINESS_PATH
from webhookd.engine.revisions import routes_for
from webhookd.engine.routing import Route
from webhookd.installation.canary import CANARY, CanaryReply
from webhookd.installation.names import CANARY_PATH, CONVERT_PATH
from webhookd.installation.policy_sets import CHECK_PATH
from webhookd.logs import printable
from webhookd.policy.context import LONGEST_TIMEOUT_SECONDS
from webhookd.server.bodies import BodyReader
from webhookd.server.connection import STARTED_AT
from webhookd.server.conversion import Converter
from webhookd.server.metrics import Tally
from webhookd.server.openapi import bodies
from webhookd.server.refusals import NO_SUCH_ROUTE, Refused, handle_refusals
from webhookd.server.verdict_log import VerdictLog
from webhookd.timestamps import parse_duration
from webhookd.tracing import add_past_spans, is_tracing, server_span

# The API server runs at most 200 writes at once by default, each calling a few entries.
MAX_IN_FLIGHT = 512
# Paid by a tenant before its review, which bounds how many it has in flight.
_DEPOSIT_SECONDS = 0.02
_JSON = "application/json"
_USUAL_CONTENT_TYPE = (b"content-type", _JSON.encode())
_ADMISSION = partial(bodies, takes=AdmissionReview, gives=[AdmissionReply])
_NO_VERDICT: dict[int | str, dict[str, Any]] = {
    429: {"description": "The replica is overloaded; try again"},
    503: {"description": "A witness could not hear a policy, which the API server ignores"},
    "4XX": {"description": "The request is not a review, is too large, or names no policy"},
}

router = APIRouter(tags=["HTTPS port"], default_response_class=Response, responses=_NO_VERDICT)


class Services(NamedTuple):
    engine: Engine
    converter: Converter
    tally: Tally
    canary_reply: Callable[[str], CanaryReply]
    tenants_time: Allowance  # in seconds
    check_set: Callable[[Review], Awaitable[str]] | None = None  # returns what is wrong with it


def review_app(services: Services) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        yield {"services": services, "bodies": BodyReader(), "verdict_log": VerdictLog()}

    telemetry: Any = {"tracing": False, "metrics": False, "logs": False}
    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False, telemetry=telemetry)
    handle_refusals(app, services.tally.count_refused)
    app.include_router(router)
    return app


class Call(NamedTuple):
    """A request whose body has been read, and which counts as in flight."""

    services: Services
    verdict_log: VerdictLog
    path: str
    body: bytes
    seconds_left: float  # until the caller gives up


@asynccontextmanager
async def _admitted(request: Request) -> AsyncIterator[Call]:
    """As a dependency, this would add a third to the cost of a review."""
    scope, state = request.scope, request.scope["state"]
    services, reader = state["services"], state["bodies"]
    if _USUAL_CONTENT_TYPE not in scope["headers"] and not _is_json(request.headers.get("content-type", "")):
        raise Refused(415, "set the header Content-Type: application/json")
    try:
        body = await reader.read(request)
        if services.tally.in_flight >= MAX_IN_FLIGHT and scope["path"] not in (CANARY_PATH, READINESS_PATH):
            raise Overloaded
        services.tally.in_flight += 1
        try:
            seconds_left = _caller_timeout(scope["query_string"]) - (monotonic() - scope[STARTED_AT])
            yield Call(services, state["verdict_log"], scope["path"], body, seconds_left)
        finally:
            services.tally.in_flight -= 1
    finally:
        reader.release(request)


# Routes are tried in the order in which they are added, which is from the bottom up.
@router.post("/mutate", summary="Run every mutator", openapi_extra=_ADMISSION())
@router.post("/validate", summary="Run every validator", openapi_extra=_ADMISSION())
@router.post("/mutate/{policies:path}", summary="Run mutators", openapi_extra=_ADMISSION(path_parameter="policies"))
@router.post("/validate/{policies:path}", summary="Run validators", openapi_extra=_ADMISSION(path_parameter="policies"))
async def judge(request: Request) -> Response:
    """The rest of the path is one policy's name, or an entry's hash and the names of its policies."""
    if not is_tracing() or request.scope["path"] == READINESS_PATH:
        return (await _judged(request))[0]
    with server_span(request.scope["path"].split("/")[1], request.headers) as span:
        response, verdict = await _judged(request)
        asked = verdict.review.attributes
        about = {"resource": asked.resource.resource, "operation": asked.operation, "allowed": verdict.allowed}
        span.set_attributes({f"webhookd.{key}": value for key, value in about.items()})
        add_past_spans(
            (f"policy {one.name}", one.answer.started, one.answer.seconds, {"webhookd.result": one.result})
            for one in verdict.outcomes
        )
    return response


async def _judged(request: Request) -> tuple[Response, Verdict]:
    async with _admitted(request) as call:
        started, engine, size = monotonic(), call.services.engine, len(call.body)
        if not (routes := await routes_for(engine.current, call.path, call.seconds_left / 2)):
            raise Refused(404, NO_SUCH_ROUTE)
        review = await aside_if_large(size, decode_review, call.body)
        for route in routes:
            verdict = await _answer(call.services, route, review, call.seconds_left - (monotonic() - started))
            if len(routes) == 1 or verdict.allowed:
                break
        reply = await aside_if_large(size, verdict.encode)
        if call.path != READINESS_PATH:
            call.services.tally.count_verdict(route, verdict, monotonic() - started)
            if not verdict.is_plain_allow:
                call.verdict_log.write(verdict)
    return Response(reply, media_type=_JSON), verdict


async def _answer(services: Services, route: Route, review: Review, timeout: float) -> Verdict:
    if not (tenant := route.tenant):
        return await services.engine.answer(route, review, timeout)
    if services.tenants_time.wait_of(tenant):
        raise Refused(429, f"the PolicySets of {tenant} have used up their share of this replica's time")
    services.tenants_time.spend(tenant, _DEPOSIT_SECONDS)
    verdict = await services.engine.answer(route, review, timeout)
    services.tenants_time.spend(tenant, sum(one.answer.seconds for one in verdict.outcomes) - _DEPOSIT_SECONDS)
    return verdict


@router.post(CONVERT_PATH, openapi_extra=bodies(takes=ConversionReview, gives=[ConversionReply]))
async def convert(request: Request) -> Response:
    """Convert custom resources to another version."""
    async with _admitted(request) as call:
        started = monotonic()
        converted, reply = await call.services.converter.answer(call.body, call.seconds_left)
        call.services.tally.count_review("convert", "allowed" if converted else "error", monotonic() - started)
    return Response(reply, media_type=_JSON)


@router.post(CANARY_PATH, openapi_extra=_ADMISSION())
async def canary(request: Request) -> Response:
    """Repeat the leader's nonce in a warning, with this replica's fingerprint."""
    async with _admitted(request) as call:
        review = await aside_if_large(len(call.body), decode_review, call.body)
        annotations = (await aside_if_large(len(call.body), lambda: review.metadata)).get("annotations")
        nonce = annotations.get(CANARY, "-") if isinstance(annotations, dict) else "-"
        reply = encode_response(review, warnings=[f"canary: {call.services.canary_reply(str(nonce)[:100])}"])
    # Closed, so that every probe proves a new handshake.
    return Response(reply, media_type=_JSON, headers={"connection": "close"})


@router.post(CHECK_PATH, openapi_extra=_ADMISSION())
async def check_set(request: Request) -> Response:
    """Refuse a ClusterPolicySet or PolicySet that could not load."""
    async with _admitted(request) as call:
        review, check = await aside_if_large(len(call.body), decode_review, call.body), call.services.check_set
        fault = await check(review) if check else ""
    return Response(encode_response(review, refusal=(403, printable(fault)) if fault else None), media_type=_JSON)


def _is_json(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower() == _JSON


@lru_cache(64)
def _caller_timeout(query: bytes) -> float:
    try:
        return parse_duration(parse_qs(query.decode())["timeout"][0]) or LONGEST_TIMEOUT_SECONDS
    except (ValueError, KeyError):
        return LONGEST_TIMEOUT_SECONDS
