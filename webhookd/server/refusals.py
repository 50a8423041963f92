"""Requests that get an HTTP error and no verdict."""

from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from webhookd.admission.review import MalformedReview
from webhookd.engine.evaluation import Overloaded
from webhookd.engine.witnessing import NotWitnessed

NO_SUCH_ROUTE = "no such policy or route; POST to /validate, /mutate, /validate/NAME or /mutate/NAME"
_ROUTER_ERRORS = {404: NO_SUCH_ROUTE, 405: "send the review with POST"}


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def handle_refusals(app: FastAPI, count: Callable[[int], None]) -> None:
    async def refuse(_: Request, error: Exception) -> Response:
        status, message, headers = 400, str(error), {"connection": "close"}
        if isinstance(error, Refused):
            status = error.status
        elif isinstance(error, HTTPException):
            status, message = error.status_code, _ROUTER_ERRORS.get(error.status_code, error.detail)
            headers.update(error.headers or {})
        elif isinstance(error, Overloaded):
            status, message = 429, "this replica is overloaded, or is replacing its worker; try again"
        elif isinstance(error, NotWitnessed):
            status, message = 503, "a policy could not be heard on a write that its gate skips"
        elif isinstance(error, RecursionError):
            message = "the object is nested too deeply"
        if status == 429:
            # The API server tries again after a second, on a new connection, which may reach another replica.
            headers["retry-after"] = "1"
        if not isinstance(error, ClientDisconnect):
            count(status)
        return PlainTextResponse(f"{message}\n".encode(errors="replace"), status, headers)

    for kind in (Refused, Overloaded, NotWitnessed, HTTPException, MalformedReview, RecursionError, ClientDisconnect):
        app.add_exception_handler(kind, refuse)
