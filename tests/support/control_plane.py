"""A real etcd and kube-apiserver on loopback."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager

from cryptography.hazmat.primitives import serialization

from tests.support.api import Api, simple
from tests.support.tools import tool
from tests.support.waiting import eventually, free_port
from webhookd.pki.certificates import issue_leaf, make_authority


class ControlPlane:
    def __init__(self, folder, *flags):
        self.folder = folder
        self._flags = flags
        self.port = free_port()
        self._processes = []
        # On a busy disk etcd's fsync stalls the API server for seconds, and the tests' certificates are short-lived.
        roomy = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 2**30
        self._data = tempfile.TemporaryDirectory(dir="/dev/shm" if roomy else folder)

    def __enter__(self):
        authority, key = make_authority(time.time(), 86400)
        leaf = issue_leaf(authority, key, ["127.0.0.1"], time.time(), 86400)
        token = secrets.token_hex(16)
        public = key.parsed.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        files = {"ca.crt": authority.pem, "api.crt": leaf.certificate.pem, "api.key": leaf.key.pem, "sa.key": key.pem}
        files |= {"sa.pub": public, "tokens.csv": f"{token},admin,admin,system:masters\n".encode()}
        for name, data in files.items():
            (self.folder / name).write_bytes(data)
        self.kubeconfig = self.write_kubeconfig(self.folder / "kubeconfig", {"token": token})
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start(
            "etcd",
            f"--data-dir={self._data.name}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
        )
        self._start(
            "kube-apiserver",
            *(f"--etcd-servers={etcd}", "--bind-address=127.0.0.1", f"--secure-port={self.port}"),
            *(
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=127.1.0.0/24",
            ),
            *("--tls-cert-file=api.crt", "--tls-private-key-file=api.key", "--token-auth-file=tokens.csv"),
            *("--service-account-key-file=sa.pub", "--service-account-signing-key-file=sa.key"),
            *(
                "--service-account-issuer=https://kubernetes.default.svc",
                "--authorization-mode=RBAC",
                "--allow-privileged",
            ),
            *self._flags,
        )
        self.api = Api(self.kubeconfig)
        try:
            eventually(lambda: self.api.call("GET", "/readyz").ok, 120, f"the API server; see {self.folder}", every=0.2)
        except AssertionError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        self._data.cleanup()

    def kill_api_server(self):
        self._processes[1].kill()

    def restart_api_server(self, wait=True):
        (old := self._processes[1]).kill()
        old.wait()
        self._processes[1] = self._start("kube-apiserver", *old.args[1:])
        self._processes.pop()
        if wait:
            eventually(lambda: self.api.call("GET", "/readyz").ok, 120, "the API server's restart", every=0.2)

    def _start(self, name, *arguments):
        with open(self.folder / f"{name}.log", "a") as log:
            self._processes.append(subprocess.Popen([tool(name), *arguments], cwd=self.folder, stdout=log, stderr=log))
        return self._processes[-1]

    @contextmanager
    def controllers(self, *names, own_accounts=False):
        flags = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        flags += [f"--use-service-account-credentials={own_accounts}", "--kube-api-qps=200", "--kube-api-burst=200"]
        process = self._start("kube-controller-manager", *flags, f"--controllers={','.join(names)}")
        try:
            yield
        finally:
            process.kill()

    def write_kubeconfig(self, path, user, port=None):
        cluster = {
            "server": f"https://127.0.0.1:{port or self.port}",
            "certificate-authority": str(self.folder / "ca.crt"),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path.write_text(json.dumps(config))
        return path

    def new_namespace(self, labels=None):
        name = f"work-{secrets.token_hex(3)}"
        self.api.create(simple("Namespace", name, labels))
        self.api.create(simple("ServiceAccount", "default", automountServiceAccountToken=False), name)
        return name

    def kubectl(self, *arguments, text=None):
        command = [tool("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache", *arguments]
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=120, check=False)
