"""Invariant 11 from the outside: the same writes end the same way with gates and without."""

import json
import random
from collections import Counter

from tests.support.api import path_of
from tests.support.scale import scaled
from tests.support.waiting import eventually
from tests.support.write_sequences import GROUP, any_write, policy_file, widget_definition

MADE_UP = ("uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "managedFields", "time")


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if key not in MADE_UP and "Time" not in key}
    return list(map(comparable, value)) if isinstance(value, list) else value


def outcome_of(api, namespace, user, method, path, body):
    headers = {"Impersonate-User": user, "Impersonate-Group": "system:masters"}
    if method == "PATCH" and GROUP not in path:
        headers["Content-Type"] = "application/strategic-merge-patch+json"
    placed = json.loads(json.dumps(body).replace("NAMESPACE", namespace))
    reply = api.call(method, path.replace("NAMESPACE", namespace), placed, headers)
    # Of several entries that refuse, the API server shows whichever answered first.
    result = comparable(reply.body) if reply.ok else "denied" if "denied the request" in reply.message else ""
    return json.dumps([reply.status, sorted(reply.warnings), result]).replace(namespace, "NAMESPACE"), reply


def test_sequences_of_writes_end_alike_with_and_without_gates(install, figure):
    sites = gated, plain = install(), install()
    api, namespaces = gated.api, [site.workloads for site in sites]
    api.create(widget_definition())
    eventually(lambda: api.call("GET", f"/apis/{GROUP}/v2/widgets").ok)
    replicas = []
    for site, other, flag in ((gated, plain, "--gates"), (plain, gated, "--no-gates")):
        api.patch("Namespace", site.workloads, "", {"metadata": {"labels": {"tier": "test"}}})
        source = site.source(policy_file(namespaces), ".yaml")
        replicas += site.start(source, flag, f"--excluded-namespaces={other.workloads},{other.namespace}", count=1)
    assert all("webhookd/gate" in str(entry) for entry in gated.entries())
    seeded, results = random.Random(24), Counter()
    try:
        for _ in range(count := scaled(600, 20_000)):
            write = any_write(seeded)
            (with_gates, first), (without, second) = (outcome_of(api, namespace, *write) for namespace in namespaces)
            assert with_gates == without, f"{write}: {first.body} against {second.body}"
            status, warnings, result = json.loads(without)
            assert status < 500, write
            results[
                "denied" if result == "denied" else "invalid" if not result else "warned" if warnings else "ok"
            ] += 1
    finally:
        api.call("DELETE", path_of("CustomResourceDefinition", f"widgets.{GROUP}"))
    calls = [replica.metric("webhookd_reviews_total") for replica in replicas]
    assert (min(results.values()) > count / 20, calls[0] < calls[1] / 2) == (True, True), (results, calls)
    figure(f"{count} writes ended alike ({dict(results)}), with {calls[0]:.0f} calls against {calls[1]:.0f}")
