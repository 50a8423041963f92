"""The time that five built-in mutators add to a write: by a replica, with a backstop, and in the API server."""

import contextlib
import io
import time
from statistics import median

import yaml

from tests.support.api import pod
from tests.support.control_plane import ControlPlane
from tests.support.installation import Installation
from tests.support.mutations import NATIVE_API, ORDINARY

WAYS = {"by a replica": (), "gates.mutators": ("--gate-mutators",), "gates.native": ("--gate-native",)}
WRITTEN = pod(containers=[{"name": name, "image": f"{name}:1"} for name in ("web", "cache", "logs")])


def mutated_writes(folder, writes):
    (folder := folder / "mutated").mkdir()
    with contextlib.ExitStack() as stack, contextlib.redirect_stdout(io.StringIO()):
        plane = stack.enter_context(ControlPlane(folder, *NATIVE_API))
        namespaces = {"none": plane.new_namespace()}
        sites = {way: Installation(plane, folder, "--set=gates.native=true") for way in WAYS}
        for way, site in sites.items():
            stack.callback(site.close)
            others = [*namespaces.values(), *(other.workloads for other in sites.values() if other is not site)]
            source = site.source(yaml.safe_dump({"policies": ORDINARY}), ".yaml")
            site.start(source, *WAYS[way], f"--excluded-namespaces={','.join(others)}", count=1)
        namespaces |= {way: site.workloads for way, site in sites.items()}
        times = {way: [] for way in namespaces}
        for _ in range(writes):
            for way, namespace in namespaces.items():
                started = time.perf_counter()
                reply = plane.api.dry_run(WRITTEN, namespace)
                times[way].append((time.perf_counter() - started) * 1000)
                assert ("initContainers" in reply.body["spec"]) == (way != "none"), reply.message
        stack.close()
    added = {way: median(times[way]) - median(times["none"]) for way in WAYS}
    ways = ", ".join(f"{way} +{more:.2f} ({more / added['by a replica']:.1f} times)" for way, more in added.items())
    return f"A Pod with three containers takes {median(times['none']):.2f} ms; mutated {ways}."
