"""How `webhookd check` scales, beside `kyverno apply` and `conftest test` with the same four rules."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import yaml

from bench.servers import CONTENDERS
from tests.support.api import pod
from tests.support.tools import ROOT, tool
from webhookd.tables import table

CHECK = [sys.executable, "-m", "webhookd", "check", "-p"]


def contenders():
    """Each: the command before the file's name, and where its output gives the number of refusals."""
    return {
        "webhookd, CEL": ([*CHECK, CONTENDERS / "checks.yaml"], r"(\d+) denied"),
        "webhookd, Python": ([*CHECK, CONTENDERS / "async_def.py"], r"(\d+) denied"),
        "kyverno apply": ([tool("kyverno"), "apply", CONTENDERS / "kyverno.yaml", "--resource"], r"fail: (\d+)"),
        "conftest test": (
            [tool("conftest"), "test", "--no-color", "-p", CONTENDERS / "conftest.rego"],
            r"(\d+) failure",
        ),
    }


def manifest(number):
    """Every other Pod breaks one of the four rules."""
    container = {"name": "web", "image": "registry.example.com/web:1", "resources": {"limits": {"memory": "64Mi"}}}
    changes = {1: {"image": "nginx"}, 3: {"securityContext": {"privileged": True}}, 5: {"resources": {}}}
    labels = {"app": "web"} | ({} if number % 8 == 7 else {"team": "shop"})
    return pod(f"web-{number}", labels, containers=[container | changes.get(number % 8, {})])


def run(command, folder):
    """Return the seconds, the peak MiB and the output."""
    with open(folder / "output", "w+") as output:
        started, peak = time.monotonic(), 0
        with subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | {"KUBECONFIG": os.devnull}
        ) as process:
            while process.poll() is None:
                with open(f"/proc/{process.pid}/status") as status:
                    peak = max([peak, *(int(line.split()[1]) for line in status if line.startswith("VmHWM"))])
                time.sleep(0.005)
        seconds = time.monotonic() - started
        output.seek(0)
        assert process.returncode in (0, 1), output.read()
        return seconds, peak / 1024, output.read()


def beside_peers(folder, count, rounds):
    (file := folder / "many.yaml").write_text(yaml.dump_all(map(manifest, range(count)), Dumper=yaml.CSafeDumper))
    runs = {name: [] for name in contenders()}
    for _ in range(rounds):
        for name, (command, refusals) in contenders().items():
            seconds, peak, output = run([*command, file], folder)
            assert int(re.findall(refusals, output)[-1]) == count // 2, output[-500:]
            runs[name].append((seconds, peak))
    for name, own in runs.items():
        speedup = median(peer[0] / ours[0] for peer, ours in zip(runs["kyverno apply"], own, strict=True))
        seconds, peak = map(median, zip(*own, strict=True))
        yield [name, count, f"{seconds:.2f}", round(peak), f"{speedup:.1f}"]


def check_figures(plane, folder):
    examples = [*CHECK, ROOT / "examples/policies"]
    # The small file is not first, when the API server is still busy with its start.
    rows = [*beside_peers(folder, 1000, 5), *beside_peers(folder, 10_000, 3), *beside_peers(folder, 2, 9)]
    yield table(["TOOL", "PODS", "SECONDS", "PEAK MiB", "TIMES AS FAST AS KYVERNO"], rows)
    namespace, stored = plane.new_namespace(), 0
    for count in (1000, 10_000):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: plane.api.create(manifest(number), namespace), range(stored, stored := count)))
        seconds, peak, _ = run([*examples, "--cluster", f"--kubeconfig={plane.kubeconfig}"], folder)
        yield f"check --cluster, {count} Pods: {seconds:.1f} s, peak {peak:.0f} MiB"
