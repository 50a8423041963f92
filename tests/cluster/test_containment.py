"""A broken policy hurts only the writes that it matches."""

from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from tests.support.api import pod, simple
from tests.support.installation import TEAM
from tests.support.scale import scaled
from tests.support.waiting import eventually, throughout
from tests.support.writer import Writer
from webhookd.installation.status import ReplicaStatus

BODIES = {
    "raises": ("raise KeyError('team')", "raised KeyError at source_"),
    "exits": ("sys.exit(0)", "raised SystemExit"),
    "sleeps": ("time.sleep(10**6)", "the policy "),
    "spins": ("while True: pass", "the policy "),
}


@pytest.mark.parametrize("fault", BODIES)
def test_a_broken_policy_is_named_and_contained(site, fault, figure):
    body, words = BODIES[fault]
    source = site.source(f"""
        import sys, time
        from webhookd import validate

        @validate("configmaps")
        def broken(request):
            {body}
    """)
    (replica,) = site.start(TEAM, source, count=1, fresh=True)
    with site.writing(), Writer(site.api, site.workloads, [simple("ConfigMap")], [], rate=5) as poisoned:
        poisoned.more(scaled(15, 150))
        assert replica.ready
        threads = max(worker.num_threads() for worker in replica.workers)
    assert len(poisoned.failed) == poisoned.writes
    named = [message for message in poisoned.failed if "denied the request: broken: " in message and words in message]
    assert named == poisoned.failed if fault in ("raises", "exits") else named, (
        "only waiting for a thread is not its fault"
    )
    assert threads <= 64 + 4
    assert "no longer leading" not in replica.log
    figure(f"a policy that {fault}: {poisoned.writes} writes answered by name, {threads} threads")


def test_a_write_that_keeps_freezing_workers_fails_no_other(site, figure):
    source = site.source("""
        import re
        from webhookd import validate

        @validate("pods")
        def app_label(request):
            if not re.fullmatch("([a-z0-9]+-?)+", request.labels.get("app", "web")):
                yield "use lowercase words"
    """)
    replicas = site.start(TEAM, source)
    identity = site.leader().status["identity"]
    poison, usage = pod(labels={"team": "shop", "app": "a" * 60 + ".b"}), []

    def sample():
        usage.extend((found.alive, found.memory_bytes) for found in map(worker_status, replicas))
        return True

    with site.writing() as writer, ThreadPoolExecutor(1) as pool:
        for _ in range(scaled(2, 30)):
            refused = pool.submit(site.write, poison)
            throughout(sample, scaled(5, 10), every=0.5)
            assert "app-label: the policy froze its worker" in refused.result().message
    eventually(lambda: [len(replica.workers) for replica in replicas] == [1] * len(replicas))
    assert (max(usage)[0] <= 3, site.leader().status["identity"]) == (True, identity)
    assert "app-label froze its worker" in site.command("doctor", ask=replicas).stdout
    events = site.api.get("Event", "", site.namespace)["items"]
    assert any(event["reason"] == "WorkerReplaced" and "app-label" in event["message"] for event in events)
    threads = max(process.num_threads() for replica in replicas for process in replica.workers)
    figure(
        f"freezing workers: {writer.writes} other writes; at most {max(usage)[0]} workers in a replica, with "
        f"{max(size for _, size in usage) // 2**20} MiB; {threads} threads at the end"
    )


def worker_status(replica):
    return msgspec.convert(replica.status, ReplicaStatus).worker
