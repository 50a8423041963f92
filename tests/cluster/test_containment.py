"""A broken policy hurts only the writes that it matches."""

import pytest

from tests.support.api import simple
from tests.support.installation import TEAM
from tests.support.scale import scaled
from tests.support.writer import Writer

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
        threads, memory = replica.usage("Threads"), replica.usage("VmRSS")
    assert len(poisoned.failed) == poisoned.writes
    assert all("denied the request: broken: " in message and words in message for message in poisoned.failed), set(
        poisoned.failed
    )
    assert threads < 40
    assert "no longer leading" not in replica.log
    figure(f"a policy that {fault}: {poisoned.writes} writes answered by name, {threads} threads, {memory // 1024} MiB")
