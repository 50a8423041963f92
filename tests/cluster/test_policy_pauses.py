"""Pausing one policy, while the others stay enforced."""

import json
import time

from tests.support.api import path_of, pod, simple
from tests.support.installation import KINDS
from tests.support.registry import ANY_KEY
from tests.support.waiting import eventually
from webhookd.admin.policy_pausing import wholly_registered
from webhookd.installation.names import Installation

POLICIES = """
    policies:
      - {use: required-labels, with: {keys: [team]}}
      - {use: pod-security, with: {level: baseline}}
      - {use: pinned-images}
      - {use: required-labels, name: alone, with: {keys: [team]}, resources: [secrets], timeoutSeconds: 3}
"""
GOOD, UNLABELLED = pod(labels={"team": "a"}), pod()
OTHERS = [pod(labels={"team": "a"}, hostPID=True), pod(image="nginx")]


def test_only_the_paused_policy_stops_on_every_replica_and_no_write_fails(install, figure):
    site = install("--set=leader.separate=true")
    source = site.source(POLICIES, ".yaml")
    leader = site.spawn(source, "--role=leader")
    site.token_file = site.folder / "webhook.token"
    site.issue_token(account=f"{site.name}-webhook")
    replicas = site.start(source, "--role=webhook", count=2)
    series = 'webhookd_policy_paused_until_timestamp_seconds{by="admin",policy="required-labels"}'
    with site.writing([GOOD], OTHERS) as writer:
        assert "did you mean 'required-labels'" in site.command("pause", "required-label").stderr
        assert site.write(UNLABELLED).status == 403
        done = site.command("pause", "required-labels", "--for=1h", "--reason=ticket <7>")
        returned = time.monotonic()
        eventually(lambda: site.write(UNLABELLED).ok and all(replica.metric(series) for replica in replicas))
        figure(
            f"a paused policy stopped on every replica {time.monotonic() - returned:.2f} s after the command returned"
        )
        assert (done.returncode, "paused by admin until" in done.stdout) == (0, True)
        replicas[0] = site.replace(replicas[0], source, "--role=webhook")
        assert replicas[0].metric(series)
        (paused,) = json.loads(site.command("status", "-o", "json").stdout)["paused"]
        assert (paused["policy"], paused["by"], paused["reason"]) == ("required-labels", "admin", "ticket <7>")
        assert "ticket <7>" in str(site.api.get("Event", "", site.namespace))
        assert "required-labels" not in site.write(OTHERS[1]).message
        writer.more(20)
        assert "is enforced again" in site.command("resume", "required-labels").stdout
        eventually(lambda: site.write(UNLABELLED).status == 403)
        site.command("pause", "required-labels", "--for=3s")
        eventually(lambda: site.write(UNLABELLED).ok)
        eventually(lambda: site.write(UNLABELLED).status == 403)
    for replica in (leader, *replicas):
        replica.kill()
    assert site.command("pause", "alone").returncode == 0
    eventually(lambda: site.write(simple("Secret")).ok)
    shared = site.command("pause", "pinned-images")
    assert (shared.returncode, "only a full `webhookd pause` helps" in shared.stdout) == (1, True)
    assert not site.api.call("POST", path_of("Pod", "", site.workloads), OTHERS[0]).ok


def test_resume_returns_only_when_every_entry_is_back(site):
    signed = {"use": "verify-images", "with": {"images": ["corp.test"], "keys": [ANY_KEY]}}
    (replica,) = site.start(
        site.source(json.dumps({"policies": [signed, {"use": "read-only-root"}]}), ".yaml"), count=1
    )
    whole = [site.configuration(kind) for kind in KINDS]
    assert site.command("pause", "verify-images.pin").returncode == 0
    eventually(lambda: not any("verify-images" in str(site.entries(kind)) for kind in KINDS))
    eventually(lambda: "verify-images" not in site.annotation("expressions") + site.annotation("needs-replica"))
    partial = [site.configuration(kind) for kind in KINDS]
    # The leader writes one configuration and then the other, and `pause` removes entries behind its back.
    pruned = whole[0] | {"webhooks": whole[0]["webhooks"][:-1]}
    for configurations in ([whole[0], partial[1]], [partial[0], whole[1]], [pruned, whole[1]], whole):
        registered = wholly_registered(configurations, Installation(site.name, site.namespace, site.url))
        assert ("verify-images" in registered) == (configurations is whole)
    done = site.command("resume", "verify-images")
    assert (done.returncode, [site.configuration(kind)["webhooks"] for kind in KINDS]) == (
        0,
        [configuration["webhooks"] for configuration in whole],
    )
    assert replica.status["paused"] == {}
