"""The FastAPI app on the plain port: probes, metrics and status."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, NamedTuple

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from webhookd.installation.status import ClustersStatus, ClusterStatus, ReplicaStatus
from webhookd.logs import printable
from webhookd.server import reviews
from webhookd.server.health import Checks
from webhookd.server.metrics import Metrics, Tally
from webhookd.server.openapi import bodies, describe


class Probed(NamedTuple):
    """What one replica shows on the plain port."""

    readiness: Checks
    liveness: Checks
    tally: Tally
    status: Callable[[], ReplicaStatus]
    url: str | None


router = APIRouter(tags=["Plain port"], default_response_class=PlainTextResponse)
# It is included once under the name of each probe.
probe_router = APIRouter(
    tags=["Plain port"],
    default_response_class=PlainTextResponse,
    responses={"4XX": {"description": "There is no such check"}, 503: {"description": "A check fails"}},
)


def probe_app(replicas: Mapping[str, Probed]) -> FastAPI:
    """`replicas` is keyed by the cluster's name, which is empty without --clusters."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        metrics = Metrics({name: (replica.tally, replica.status) for name, replica in replicas.items()})
        yield {"replicas": replicas, "metrics": metrics}

    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False, max_body_size=0)
    app.include_router(router)
    for probe in ("readyz", "livez", "healthz"):
        app.include_router(probe_router, prefix=f"/{probe}")
    return app


@router.get("/metrics")
@router.api_route("/metrics", methods=["GET", "HEAD"], include_in_schema=False)
async def metrics_page(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(request.state.metrics.render(), media_type="text/plain; version=0.0.4; charset=utf-8")


@router.get("/statusz", response_class=Response, openapi_extra=bodies(gives=[ReplicaStatus, ClustersStatus]))
@router.api_route("/statusz", methods=["GET", "HEAD"], include_in_schema=False)
async def status_page(request: Request) -> Response:
    """This replica's status, or with --clusters that for each cluster."""
    each = [ClusterStatus(name, found.url, found.status()) for name, found in request.state.replicas.items()]
    status = each[0].status if "" in request.state.replicas else ClustersStatus(each)
    return Response(msgspec.json.encode(status), media_type="application/json")


@router.get("/openapi.json", response_class=JSONResponse)
async def description(request: Request) -> Response:
    """The routes of both ports."""
    return JSONResponse(describe([*reviews.router.routes, *request.app.routes]))


class Asked:
    """What a request to a probe asks for."""

    def __init__(self, request: Request, excluded: list[str], is_verbose: bool) -> None:
        self.probe = request.scope["path"].split("/")[1]
        self.excluded = excluded
        self.is_verbose = is_verbose
        self.checks: dict[str, Checks] = {
            name: replica.readiness if self.probe == "readyz" else replica.liveness
            for name, replica in request.state.replicas.items()
        }


async def _asked(
    request: Request, exclude: Annotated[list[str] | None, Query()] = None, verbose: str | None = None
) -> Asked:
    return Asked(request, exclude or [], verbose is not None)


@probe_router.get("")
@probe_router.api_route("", methods=["GET", "HEAD"], include_in_schema=False)
async def all_checks(asked: Annotated[Asked, Depends(_asked)]) -> Response:
    """With --clusters it passes while the probe of any cluster does, so that no cluster affects another."""
    if "" in asked.checks:
        return _answer(asked, asked.checks[""].results())
    return _answer(asked, {f"clusters/{name}": own.first_failure() for name, own in asked.checks.items()}, all)


@probe_router.get("/{name:path}")
@probe_router.api_route("/{name:path}", methods=["GET", "HEAD"], include_in_schema=False)
async def some_checks(asked: Annotated[Asked, Depends(_asked)], name: str) -> Response:
    """`name` is a check's, or with --clusters `clusters/CLUSTER` or `clusters/CLUSTER/CHECK`."""
    for cluster, checks in asked.checks.items():
        if cluster and name == f"clusters/{cluster}":
            return _answer(asked, checks.results())
        if name.startswith(prefix := f"clusters/{cluster}/" if cluster else ""):
            if (check := name.removeprefix(prefix)) not in checks:
                return PlainTextResponse(f"no such check; there are: {', '.join(checks)}\n", 404)
            return _answer(asked, {check: checks[check]()})
    return PlainTextResponse(f"no such check; there are: {', '.join(f'clusters/{one}' for one in asked.checks)}\n", 404)


def _answer(
    asked: Asked, results: dict[str, str | None], fails_if: Callable[[Iterable[object]], bool] = any
) -> Response:
    reasons = [why for name, why in results.items() if name not in asked.excluded]
    failed = bool(reasons) and fails_if(reasons)
    if not (failed or asked.is_verbose):
        return PlainTextResponse("ok\n")
    return _report(asked.probe, results, asked.excluded, failed)


def _report(probe: str, results: dict[str, str | None], excluded: list[str], failed: bool) -> Response:
    """Laid out like the API server's own, but a failure gives its reason."""
    lines = [
        f"[+]{name} excluded: ok"
        if name in excluded
        else f"[-]{name} failed: {printable(why)}"
        if why
        else f"[+]{name} ok"
        for name, why in results.items()
    ]
    return PlainTextResponse(
        "\n".join([*lines, f"{probe} check {'failed' if failed else 'passed'}\n"]), 503 if failed else 200
    )
