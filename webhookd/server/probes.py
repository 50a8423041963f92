"""The FastAPI app on the plain port: probes, metrics and status."""

from collections.abc import Callable

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

from webhookd.installation.status import ReplicaStatus
from webhookd.logs import printable
from webhookd.server.health import Checks
from webhookd.server.metrics import Metrics


def probe_app(readiness: Checks, liveness: Checks, metrics: Metrics, status: Callable[[], ReplicaStatus]) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False, max_body_size=0)

    def add_probe(probe: str, checks: Checks) -> None:
        async def answer(request: Request) -> Response:
            results = checks.results()
            if (name := request.path_params.get("name")) is not None:
                if name not in results:
                    return PlainTextResponse(f"no such check; there are: {', '.join(results)}\n", 404)
                results = {name: results[name]}
            return _report(probe, results, request.query_params.getlist("exclude"), "verbose" in request.query_params)

        app.add_route(f"/{probe}", answer)
        app.add_route(f"/{probe}/{{name}}", answer)

    async def metrics_page(_: Request) -> Response:
        return Response(metrics.render(), media_type="text/plain; version=0.0.4; charset=utf-8")

    async def status_page(_: Request) -> Response:
        return Response(msgspec.json.encode(status()), media_type="application/json")

    for probe, checks in (("readyz", readiness), ("livez", liveness), ("healthz", liveness)):
        add_probe(probe, checks)
    app.add_route("/metrics", metrics_page)
    app.add_route("/statusz", status_page)
    return app


def _report(probe: str, results: dict[str, str | None], excluded: list[str], verbose: bool) -> Response:
    """Laid out like the API server's own, but a failure gives its reason."""
    failed = any(why for name, why in results.items() if name not in excluded)
    if not failed and not verbose:
        return PlainTextResponse("ok\n")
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
