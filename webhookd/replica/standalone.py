"""Serving with no cluster: a throwaway CA, and a greeting that shows how to try it."""

import json
import shlex
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from webhookd.engine.policy_set import PolicySet
from webhookd.loading.listing import policy_table
from webhookd.replica.certificate import CertificateSource
from webhookd.server.listener import local_address

_SAMPLE_REVIEW = {
    "apiVersion": "admission.k8s.io/v1",
    "kind": "AdmissionReview",
    "request": {
        "uid": "1",
        "operation": "CREATE",
        "namespace": "default",
        "kind": {"version": "v1", "kind": "Pod"},
        "resource": {"version": "v1", "resource": "pods"},
        "object": {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "web", "image": "nginx"}]}},
    },
}


@contextmanager
def introduce(
    policy_set: PolicySet, certificate: CertificateSource, reviews: socket.socket, probes: socket.socket
) -> Iterator[None]:
    host, port = local_address(reviews)
    shown = f"[{host}]" if ":" in host else host
    with tempfile.TemporaryDirectory(prefix="webhookd-") as folder:
        trust = ["--insecure"]
        if certificate.supplied is None:
            authority = Path(folder, "ca.crt")
            authority.write_bytes(certificate.use_throwaway([host, "localhost"]).pem)
            trust = ["--cacert", str(authority)]
        body = json.dumps(_SAMPLE_REVIEW, separators=(",", ":"))
        curl = [
            "curl",
            "-s",
            *trust,
            f"https://{shown}:{port}/validate",
            "-H",
            "Content-Type: application/json",
            "-d",
            body,
        ]
        print(policy_table(policy_set), end="\n\n")
        if policy_set.caches:
            print("With no cluster, a policy that reads a cache fails. `webhookd check` fills caches from files.\n")
        print(
            f"No cluster. Reviews on https://{shown}:{port}, probes on http://{shown}:{local_address(probes)[1]}. Try:"
        )
        print(f"\n{shlex.join(curl)}\n", flush=True)
        yield
