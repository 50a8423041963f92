"""A server in front of the registry, for what that one lacks: TLS, logins, the referrers API, and faults."""

import json
import ssl
import threading
import urllib.error
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.supplied import supply


class Seen(NamedTuple):
    method: str
    path: str
    authorization: str | None
    body: bytes = b""


class Front:
    """`intercept` takes a Seen. It returns the status, headers and body to answer with, or None to pass it on."""

    def __init__(self, registry, intercept=lambda _: None, authority=None):
        self.registry, self.intercept, self.seen = registry, intercept, []
        self.closed = threading.Event()
        front = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
                front.seen.append(seen := Seen(self.command, self.path, self.headers["Authorization"], sent))
                status, headers, body = front.intercept(seen) or front.pass_on(seen)
                with suppress(OSError):
                    self.send_response(status)
                    for name, value in headers.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.writelines([] if self.command == "HEAD" else [body] if isinstance(body, bytes) else body)

            do_HEAD = do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket.listen(128)
        self.host = f"127.0.0.1:{self._server.server_port}"
        if authority:
            supply(folder := registry.folder / f"tls-{self._server.server_port}", authority)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
            self.ca_file = str(folder / "ca.crt")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def pass_on(self, seen):
        try:
            headers, body = self.registry.request("GET", seen.path)
        except urllib.error.HTTPError as error:
            return error.code, {}, b""
        return 200, {name: headers[name] for name in ("Docker-Content-Digest",) if name in headers}, body

    def hang(self, _):
        self.closed.wait(120)
        return 500, {}, b""

    def only_referrers(self, seen):
        """Serve the fallback index through the referrers API instead, after an empty first page."""
        if "/manifests/sha256-" in seen.path:
            return 404, {}, b""
        if "/referrers/" not in seen.path:
            return None
        if not seen.path.endswith("?page=2"):
            return 200, {"Link": f'<{seen.path}?page=2>; rel="next"'}, json.dumps({"manifests": []}).encode()
        path = seen.path.removesuffix("?page=2").replace("referrers/sha256:", "manifests/sha256-")
        status, _, body = self.pass_on(seen._replace(path=path))
        return 200, {}, body if status == 200 else b"{}"
