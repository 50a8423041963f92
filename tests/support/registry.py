"""A real registry on loopback, with images that real cosign signs.

It is Debian's docker-registry if that is on PATH, and otherwise crane's.
"""

import hashlib
import json
import os
import secrets
import shutil
import subprocess
import urllib.request
from contextlib import suppress

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.tools import tool
from tests.support.waiting import eventually, free_port

MANIFEST, INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"
PROVENANCE = "https://slsa.dev/provenance/v1"
_NO_PUBLIC_SERVICES = ["--use-signing-config=false", "--tlog-upload=false", "--yes"]


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def public_pem(key):
    encoding, form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(encoding, form).decode()


ANY_KEY = public_pem(ec.derive_private_key(7, ec.SECP256R1()))


class Registry:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.host = f"127.0.0.1:{self.port}"
        settings = {
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": str(folder)}},
            "http": {"addr": self.host},
        }
        (folder / "config.json").write_text(json.dumps(settings))
        debian = shutil.which("docker-registry")
        command = (
            [debian, "serve", folder / "config.json"]
            if debian
            else [tool("crane"), "registry", "serve", "--address", self.host]
        )
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self._keys = {}

    def __enter__(self):
        def answers():
            with suppress(OSError):
                return self.request("GET", "/v2/")

        eventually(answers)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def request(self, method, path, body=None, content_type="application/octet-stream"):
        headers = {"Content-Type": content_type, "Accept": f"{MANIFEST},{INDEX}"}
        url = path if "://" in path else f"http://{self.host}{path}"
        with urllib.request.urlopen(urllib.request.Request(url, body, headers, method=method), timeout=30) as reply:
            return reply.headers, reply.read()

    def blob(self, repository, content, media_type):
        place = self.request("POST", f"/v2/{repository}/blobs/uploads/", b"")[0]["Location"]
        self.request("PUT", f"{place}{'&' if '?' in place else '?'}digest={digest_of(content)}", content)
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def put(self, repository, tag, manifest):
        content = manifest if isinstance(manifest, bytes) else json.dumps({"schemaVersion": 2, **manifest}).encode()
        media_type = json.loads(content)["mediaType"]
        self.request("PUT", f"/v2/{repository}/manifests/{tag or digest_of(content)}", content, media_type)
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def manifest(self, repository, reference):
        return self.request("GET", f"/v2/{repository}/manifests/{reference}")[1]

    def _image(self, repository, tag):
        config = json.dumps({"architecture": "amd64", "os": "linux", "author": secrets.token_hex()}).encode()
        config = self.blob(repository, config, "application/vnd.oci.image.config.v1+json")
        return self.put(repository, tag, {"mediaType": MANIFEST, "config": config, "layers": []})

    def push(self, tag, repository="shop/web", index=False):
        """Return the digest of a new image."""
        if not index:
            return self._image(repository, tag)["digest"]
        child = self._image(repository, None) | {"platform": {"architecture": "amd64", "os": "linux"}}
        return self.put(repository, tag, {"mediaType": INDEX, "manifests": [child]})["digest"]

    def retag(self, old, new, repository="shop/web"):
        self.put(repository, new, self.manifest(repository, old))

    def attach_bundle(self, digest, bundle, repository="shop/web"):
        """Where cosign would, for a bundle that it cannot make without a network."""
        layer = self.blob(repository, bundle, "application/vnd.dev.sigstore.bundle.v0.3+json")
        config = self.blob(repository, b"{}", "application/vnd.oci.empty.v1+json")
        holder = self.put(repository, None, {"mediaType": MANIFEST, "config": config, "layers": [layer]})
        self.put(repository, digest.replace(":", "-"), {"mediaType": INDEX, "manifests": [holder]})

    def _cosign(self, *arguments):
        environment = os.environ | {"COSIGN_PASSWORD": "", "HOME": str(self.folder)}
        done = subprocess.run(
            [tool("cosign"), *arguments], cwd=self.folder, env=environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr

    def key(self, name="main", make=lambda: ec.generate_private_key(ec.SECP256R1())):
        """Return the public key of that name, which is made on first use."""
        if name not in self._keys:
            form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            (self.folder / f"{name}.pem").write_bytes(make().private_bytes(*form))
            self._cosign("import-key-pair", f"--key={name}.pem", f"--output-key-prefix={name}")
            self._keys[name] = (self.folder / f"{name}.pub").read_text()
        return self._keys[name]

    def sign(self, digest, key="main", legacy=False, attest=None, repository="shop/web", predicate=None):
        self.key(key)
        (self.folder / "predicate.json").write_text(json.dumps(predicate or {"buildDefinition": {"buildType": "test"}}))
        action = ["attest", "--predicate=predicate.json", f"--type={attest}"] if attest else ["sign"]
        flags = [f"--key={key}.key", f"--new-bundle-format={str(not legacy).lower()}", *_NO_PUBLIC_SERVICES]
        self._cosign(*action, *flags, f"{self.host}/{repository}@{digest}")
        return digest
