"""How `webhookd check` scales."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import yaml

from tests.support.api import pod
from tests.support.tools import ROOT


def run_check(*arguments):
    """Gives seconds and peak MiB."""
    command = [sys.executable, "-m", "webhookd", "check", "-p", ROOT / "examples/policies", *arguments]
    started, peak = time.monotonic(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with open(f"/proc/{process.pid}/status") as status:
                peak = max([peak, *(int(line.split()[1]) for line in status if line.startswith("VmHWM"))])
            time.sleep(0.005)
    assert process.returncode in (0, 1)
    return time.monotonic() - started, peak / 1024


def check_figures(plane, folder):
    yield f"check, one file: {median(run_check(ROOT / 'examples/manifests/web.yaml')[0] for _ in range(9)):.2f} s"
    namespace, stored = plane.new_namespace(), 0
    for count in (1000, 10_000):
        pods = [pod(f"web-{number}", {"team": "shop"} if number % 2 else {}) for number in range(count)]
        (folder / "many.yaml").write_text(yaml.dump_all(pods, Dumper=yaml.CSafeDumper))
        yield f"check, {count} manifests: {run_check(folder / 'many.yaml')[0]:.2f} s"
        with ThreadPoolExecutor(4) as pool:
            stored += len(list(pool.map(lambda each: plane.api.create(each, namespace), pods[stored:])))
        seconds, peak = run_check("--cluster", f"--kubeconfig={plane.kubeconfig}")
        yield f"check --cluster, {count} Pods: {seconds:.1f} s, peak {peak:.0f} MiB"
