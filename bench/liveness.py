"""How long /livez takes while a replica does the longest things that can be asked of it."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from bench.bodies import encode
from tests.support.api import pod
from tests.support.installation import Installation
from tests.support.process import Server
from tests.support.reviews import deployment, review
from tests.support.waiting import eventually
from webhookd.admission.review import MAX_BODY_BYTES, MAX_VALUES, count_values

POLICIES = [
    {"use": "pod-security", "with": {"level": "restricted"}},
    {"use": "allowed-registries", "with": {"registries": ["registry.example.com"]}},
    {"use": "default-resources", "with": {"requests": {"cpu": "1"}}, "reinvoke": False},
    {"use": "required-labels", "with": {"keys": ["team"]}},
]


def longest_probe(server, work):
    """Return the milliseconds of the slowest probe while `work` runs."""
    longest = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while not running.done():
            started = time.perf_counter()
            assert server.probe("/livez")[0] == 200
            longest = max(longest, time.perf_counter() - started)
            time.sleep(0.005)
        running.result()
    return longest * 1000


def largest_reviews():
    """All but the first are just under the limit on values or on bytes."""
    containers = [{"name": f"c{number}", "image": "a"} for number in range(MAX_VALUES // 3 - 100)]
    held = pod() | {"metadata": {"finalizers": [f"a/{number}" for number in range(MAX_VALUES // 2 - 100)]}}
    # An API server takes 3 MiB, which is a fifth of them.
    yield "a Deployment of 3 MiB", review(deployment(pod(containers=containers[:100_000])), resource="deployments")
    yield "a Pod of containers", review(pod(containers=containers))
    yield "a Deployment of containers", review(deployment(pod(containers=containers)), resource="deployments")
    yield (
        "an update of finalizers",
        review(held | {"metadata": {"finalizers": held["metadata"]["finalizers"][1:]}}, held),
    )
    yield "a Pod of text", review(pod(note="a," * (MAX_BODY_BYTES // 2 - 1000)))


def during_large_reviews(folder):
    (source := folder / "liveness.yaml").write_text(json.dumps({"policies": POLICIES}))
    with Server(folder, source) as server:
        for name, sent in largest_reviews():
            body = encode(sent)
            assert "3 MiB" in name or len(body) > MAX_BODY_BYTES * 0.99 or count_values(body) > MAX_VALUES * 0.99

            def send(body=body):
                assert [server.post(path, body)[0] for path in ("/validate", "/mutate")] == [200, 200]

            yield name, longest_probe(server, send)


def during_a_pause(plane, folder, count=1000):
    policies = [POLICIES[n % 4] | {"name": f"p{n}", "namespaces": [f"team-{n // 10}"]} for n in range(count)]
    site = Installation(plane, folder)
    try:
        (replica,) = site.start(site.source(json.dumps({"policies": policies}), ".yaml"), count=1)

        def pause():
            assert site.command("pause", "p4").returncode == 0
            eventually(lambda: "/p4/" not in str(site.entries()), 120, every=1)

        return longest_probe(replica, pause)
    finally:
        site.close()
