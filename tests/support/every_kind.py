"""Every kind that an API server can create, with a valid object of each."""

import base64
import json
import time
from functools import cache
from typing import NamedTuple

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from scripts.generate_api import writes_in
from tests.support.tools import ROOT
from webhookd.cluster.references import Ref
from webhookd.pki.certificates import make_authority

# These gates only decide whether a kind is served. Those of single fields stay as most clusters have them.
_GATES = """
    ClusterTrustBundle CoordinatedLeaderElection DRADeviceTaints MutatingAdmissionPolicy PodCertificateRequest
    StorageVersionAPI StorageVersionMigrator
"""
EVERY_API = ("--runtime-config=api/all=true", f"--feature-gates={','.join(f'{gate}=true' for gate in _GATES.split())}")


class Kind(NamedTuple):
    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool
    definition: str  # its name in the OpenAPI document

    @property
    def api_version(self):
        return f"{self.group}/{self.version}".lstrip("/")

    def path(self, namespace, name=""):
        return Ref(self.group, self.version, self.plural, name, namespace if self.namespaced else "").path

    def sample(self):
        body = _samples().get(f"{self.api_version}/{self.kind}", _samples()[self.kind])
        identity = {"apiVersion": self.api_version, "kind": self.kind, "metadata": {"name": "sample"}}
        return json.loads(json.dumps(identity | body))  # so that no part is shared


@cache
def _samples():
    samples = yaml.safe_load((ROOT / "tests/fixtures/every-kind.yaml").read_text())
    authority, key = make_authority(time.time(), 86400)
    request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(key.parsed, hashes.SHA256())
    encoded = base64.b64encode(request.public_bytes(serialization.Encoding.PEM)).decode()
    samples["CertificateSigningRequest"]["spec"]["request"] = encoded
    samples["ClusterTrustBundle"]["spec"]["trustBundle"] = authority.pem.decode()
    return samples


def served_kinds(openapi):
    definitions = {
        (served["group"], served["version"], served["kind"]): name
        for name, schema in openapi["definitions"].items()
        for served in schema.get("x-kubernetes-group-version-kind", ())
    }
    return sorted(
        {
            Kind(group, version, kind, plural, namespaced, definitions[group, version, kind])
            for group, version, namespaced, plural, subresource, kind in writes_in(openapi)
            if not subresource
        }
    )
