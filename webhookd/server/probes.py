"""The FastAPI app on the plain port: probes, metrics and status."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

from webhookd.installation.status import ClustersStatus, ClusterStatus, ReplicaStatus
from webhookd.logs import printable
from webhookd.server.health import Checks
from webhookd.server.metrics import Metrics, Tally


class Probed(NamedTuple):
    """What one replica shows on the plain port."""

    readiness: Checks
    liveness: Checks
    tally: Tally
    status: Callable[[], ReplicaStatus]
    url: str | None


def probe_app(replica: Probed) -> FastAPI:
    app = _app({"": replica}, replica.status)
    for probe, checks in _probes(replica).items():
        _add_probe(app, probe, f"/{probe}", checks)
    return app


def clusters_probe_app(replicas: Mapping[str, Probed]) -> FastAPI:
    """A probe of the whole process passes while that of any cluster does, so that no cluster affects another."""

    def status() -> ClustersStatus:
        return ClustersStatus([ClusterStatus(name, found.url, found.status()) for name, found in replicas.items()])

    app = _app(replicas, status)
    summaries: dict[str, Checks] = {}
    for name, replica in replicas.items():
        for probe, checks in _probes(replica).items():
            _add_probe(app, probe, f"/{probe}/clusters/{name}", checks)
            summaries.setdefault(probe, Checks())[f"clusters/{name}"] = checks.first_failure
    for probe, checks in summaries.items():
        _add_probe(app, probe, f"/{probe}", checks, fails_if=all)
    return app


def _probes(replica: Probed) -> dict[str, Checks]:
    return {"readyz": replica.readiness, "livez": replica.liveness, "healthz": replica.liveness}


def _app(replicas: Mapping[str, Probed], status: Callable[[], object]) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False, max_body_size=0)
    metrics = Metrics({name: (replica.tally, replica.status) for name, replica in replicas.items()})

    async def metrics_page(_: Request) -> Response:
        return Response(metrics.render(), media_type="text/plain; version=0.0.4; charset=utf-8")

    async def status_page(_: Request) -> Response:
        return Response(msgspec.json.encode(status()), media_type="application/json")

    app.add_route("/metrics", metrics_page)
    app.add_route("/statusz", status_page)
    return app


def _add_probe(
    app: FastAPI, probe: str, path: str, checks: Checks, fails_if: Callable[[Iterable[object]], bool] = any
) -> None:
    async def answer(request: Request) -> Response:
        results, excluded = checks.results(), request.query_params.getlist("exclude")
        if (name := request.path_params.get("name")) is not None:
            if name not in results:
                return PlainTextResponse(f"no such check; there are: {', '.join(results)}\n", 404)
            results = {name: results[name]}
        reasons = [why for name, why in results.items() if name not in excluded]
        failed = bool(reasons) and fails_if(reasons)
        if not failed and "verbose" not in request.query_params:
            return PlainTextResponse("ok\n")
        return _report(probe, results, excluded, failed)

    app.add_route(path, answer)
    app.add_route(f"{path}/{{name}}", answer)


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
