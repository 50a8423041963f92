"""Serving an ASGI app that reads no body and replies in one piece."""

from collections.abc import MutableMapping
from typing import Any

from starlette.types import ASGIApp

from webhookd.server.http import App, Reply, Request, split_url


def from_asgi(app: ASGIApp) -> App:
    async def answer(request: Request) -> Reply:
        reply = Reply(b"")

        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": b""}

        async def send(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                lines = (b"%s: %s\r\n" % each for each in message["headers"] if each[0] != b"content-length")
                reply.status, reply.headers = message["status"], b"".join(lines)
            else:
                reply.body += message["body"]

        path, query = split_url(request.url)
        scope = {"type": "http", "method": request.method.decode(), "path": path, "query_string": query.encode()}
        await app({**scope, "headers": []}, receive, send)
        return reply

    return answer
