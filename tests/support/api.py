"""A blocking client that never retries, so that every failed write is seen."""

import asyncio
import http.client
import json
import ssl
import threading
import time
from typing import NamedTuple
from urllib.parse import urlsplit

from webhookd.cluster.credentials import Credentials, Login
from webhookd.cluster.references import ref


class Reply(NamedTuple):
    status: int
    body: dict
    warnings: list

    @property
    def ok(self):
        return 200 <= self.status < 300

    @property
    def message(self):
        return self.body.get("message", "")


def path_of(kind, name="", namespace=""):
    return ref(kind, name, namespace).path


def pod(name="web", labels=None, image="registry.example.com/web:1", **spec):
    spec = {"containers": [{"name": "web", "image": image}], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels or {}}, "spec": spec}


def simple(kind, name="sample", labels=None, **fields):
    api_version = ref(kind).api_version
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": labels or {}}, **fields}


def crd(group, versions=("v1",), **spec):
    schema = {
        "openAPIV3Schema": {
            "type": "object",
            "properties": {"spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        }
    }
    listed = [{"name": name, "served": True, "storage": name == "v1", "schema": schema} for name in versions]
    spec |= {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": listed,
    }
    return simple("CustomResourceDefinition", f"widgets.{group}", spec=spec)


class Api:
    def __init__(self, kubeconfig=None, context=None):
        login = Login(Credentials(kubeconfig and str(kubeconfig), context))
        asyncio.run(login.load())
        self._address = urlsplit(login.configuration.host).netloc
        self._authorization = login.configuration.api_key.get("BearerToken", "").strip()
        self._tls = ssl.create_default_context(cafile=login.configuration.ssl_ca_cert)
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not login.configuration.verify_ssl:
            self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE
        if login.configuration.cert_file:
            self._tls.load_cert_chain(login.configuration.cert_file, login.configuration.key_file)
        self._local = threading.local()

    def call(self, method, path, body=None, headers=None):
        if time.monotonic() > getattr(self._local, "fresh_until", 0):
            self._local.connection = http.client.HTTPSConnection(self._address, context=self._tls, timeout=40)
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": content_type, **(headers or {})}
        if self._authorization:
            headers["Authorization"] = self._authorization
        self._local.fresh_until = 0
        self._local.connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = self._local.connection.getresponse()
        data = response.read()
        self._local.fresh_until = time.monotonic() + 60
        parsed = json.loads(data) if data.startswith(b"{") else {"message": data.decode()}
        return Reply(response.status, parsed, response.headers.get_all("Warning") or [])

    def must(self, method, path, body=None):
        reply = self.call(method, path, body)
        assert reply.ok, reply.message
        return reply.body

    def get(self, kind, name="", namespace=""):
        reply = self.call("GET", path_of(kind, name, namespace))
        assert reply.ok or reply.status == 404, reply.message
        return reply.body if reply.ok else None

    def create(self, obj, namespace=""):
        return self.must("POST", path_of(obj["kind"], "", namespace), obj)

    def dry_run(self, obj, namespace="", headers=None):
        return self.call("POST", path_of(obj["kind"], "", namespace) + "?dryRun=All", obj, headers)

    def patch(self, kind, name, namespace, patch):
        return self.must("PATCH", path_of(kind, name, namespace), patch)

    def delete(self, kind, name, namespace=""):
        return self.must("DELETE", path_of(kind, name, namespace))
