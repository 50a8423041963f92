"""The programs that tests and benchmarks run, installed from conda-forge into .tools on first use.

KUBERNETES_VERSION picks another minor version. KUBEBUILDER_ASSETS names a folder that already holds them.
"""

import asyncio
import fcntl
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
KUBERNETES_VERSION = os.environ.get("KUBERNETES_VERSION", "1.34")
PACKAGES = {
    "etcd": "etcd",
    "kube-apiserver": f"kubernetes-server={KUBERNETES_VERSION}",
    "kube-controller-manager": f"kubernetes-server={KUBERNETES_VERSION}",
    "kubectl": "kubernetes-client=1.34",
    "helm3": "kubernetes-helm=3.19",
    "helm4": "kubernetes-helm=4.2",
    "prometheus": "prometheus",
    "opa": "opa=1.17",
    "actionlint": "actionlint",
    "syft": "syft",
    "cosign": "cosign=3.0",
    "crane": "crane",
    "kyverno": "kyverno-cli=1.17",
    "conftest": "conftest",
    "wrk": "wrk",
}


def tool(name):
    given = Path(os.environ.get("KUBEBUILDER_ASSETS", "/nonexistent"), name)
    if given.exists():
        return str(given)
    prefix = ROOT / ".tools" / PACKAGES[name].replace("=", "-")
    prefix.parent.mkdir(exist_ok=True)
    with open(prefix.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".installed").exists():
            print(f"installing {PACKAGES[name]}", file=sys.stderr)
            command = [sys.executable, __file__, "--install", PACKAGES[name], str(prefix)]
            subprocess.run(command, check=True, timeout=900)
            (prefix / ".installed").touch()
    return str(prefix / "bin" / name.rstrip("34"))


async def install(spec, prefix):
    import rattler

    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    if sys.argv[1] == "--install":
        asyncio.run(install(*sys.argv[2:]))
        os._exit(0)  # the installer's threads can crash a normal interpreter shutdown
    for each in sys.argv[1:]:
        print(tool(each))
