"""`make demo`: a Python policy on a real API server, before and after webhookd is killed."""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

from tests.support.control_plane import ControlPlane
from tests.support.installation import TEAM, Installation
from tests.support.tools import ROOT


def create_pod(site, name, *flags, must_succeed):
    command = ["run", name, "--image=nginx", *flags]
    done = site.plane.kubectl("--namespace", site.workloads, *command)
    print(f"$ kubectl {' '.join(command)}\n{done.stdout}{done.stderr}", flush=True)
    if (done.returncode == 0) != must_succeed:
        sys.exit(f"the demo failed: the Pod {name} should have been {'created' if must_succeed else 'refused'}")


def show(site):
    print(f"2. Installing {TEAM.relative_to(ROOT)}, which asks every Pod for a team label.\n", flush=True)
    (replica,) = site.start(TEAM, count=1)
    create_pod(site, "bad", must_succeed=False)

    print("3. Killing webhookd with SIGKILL. No replica is left, and a good Pod still gets in.\n")
    replica.kill()
    create_pod(site, "good", "--labels=team=shop", must_succeed=True)

    print("4. A bad Pod needs a replica, so it still does not.\n")
    create_pod(site, "bad", must_succeed=False)


def main():
    print("1. Starting etcd and kube-apiserver on loopback.\n", flush=True)
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        site = Installation(plane, Path(folder), name="webhookd")
        try:
            show(site)
        finally:
            with contextlib.redirect_stdout(io.StringIO()):  # closing prints the replica's log
                site.close()


if __name__ == "__main__":
    main()
