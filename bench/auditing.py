"""What an audit costs the reviews that the same replica answers."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import quantiles

from tests.support.api import Api, pod
from tests.support.installation import VALIDATING, Installation
from tests.support.report_crds import install_report_crds
from tests.support.reviews import review
from tests.support.waiting import eventually

PODS_A_NAMESPACE = 50
_POLICY = "policies: [{use: pod-security, with: {level: restricted}, mode: audit}]"


def fill_namespace(plane):
    api, namespace = Api(plane.kubeconfig), plane.new_namespace()
    for number in range(PODS_A_NAMESPACE):
        api.create(pod(f"p{number}"), namespace)


def review_milliseconds(replica, until):
    """Send a review every 10 ms, and return how long each took."""
    times, connection, body = [], replica.keep_alive(), json.dumps(review(pod())).encode()
    while not until():
        for _ in range(100):
            started = time.perf_counter()
            connection.request("POST", "/validate", body, {"Content-Type": "application/json"})
            assert connection.getresponse().read()
            times.append((time.perf_counter() - started) * 1000)
            time.sleep(0.01)
    return times[1:]  # the first includes the handshake


def during_an_audit(plane, folder, namespaces, rounds):
    """Return the last scan's status, the peak MiB, and for each round the p99 during a scan and then with none."""
    site, pairs = Installation(plane, folder, "--set=audit.enabled=true"), []
    try:
        install_report_crds(site.api, "openreports")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fill_namespace, [plane] * namespaces))
        (replica,) = site.start(site.source(_POLICY, ".yaml"), "--audit", count=1)

        def finished():
            return (replica.status["audit"] or {}).get("finished")

        eventually(finished, 600, every=1)
        for number in range(rounds):
            before, started = finished(), time.monotonic()
            site.api.patch(VALIDATING, site.name, "", {"metadata": {"annotations": {"webhookd/scan": str(number)}}})
            eventually(lambda: len({*replica.status["audit"]["progress"]}) > 1)
            busy = review_milliseconds(replica, lambda before=before: finished() != before)
            ends = 2 * time.monotonic() - started
            idle = review_milliseconds(replica, lambda ends=ends: time.monotonic() > ends)
            pairs.append([quantiles(times, n=100)[98] for times in (busy, idle)])
        audit = replica.status["audit"]
        assert sum(count for *_, count in audit["findings"]) >= namespaces * PODS_A_NAMESPACE * 4
        return audit, replica.usage("VmHWM") // 1024, pairs
    finally:
        site.close()
