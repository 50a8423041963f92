"""Somebody else's webhook on loopback, whose answers a test chooses."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from webhookd.pki.certificates import issue_leaf, make_authority


class OtherWebhook:
    def __init__(self, folder, answer):
        """`answer` takes the path and the request, and returns a JSON Patch, or False to refuse."""

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                request = review.pop("request")
                patch = answer(self.path.partition("?")[0], request)
                response = {"uid": request["uid"], "allowed": patch is not False}
                if patch:
                    response |= {
                        "patchType": "JSONPatch",
                        "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
                    }
                body = json.dumps(review | {"response": response}).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._authority, key = make_authority(time.time(), 86400)
        leaf = issue_leaf(self._authority, key, ["127.0.0.1"], time.time(), 86400)
        (file := folder / "other-webhook.pem").write_bytes(leaf.certificate.pem + leaf.key.pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(file)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def entry(self, path, resources, operations, **options):
        address = f"https://127.0.0.1:{self._server.server_port}{path}"
        return {
            "name": "other.example.com",
            "clientConfig": {"url": address, "caBundle": base64.b64encode(self._authority.pem).decode()},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": resources, "operations": operations}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            **options,
        }
