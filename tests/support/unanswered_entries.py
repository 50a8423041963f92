"""Entries with their gates, and nothing behind them."""

from tests.support.api import simple
from tests.support.installation import VALIDATING
from tests.support.waiting import eventually, free_port
from webhookd.installation.names import Installation
from webhookd.registration.fitting import with_gates
from webhookd.registration.planning import plan_gates
from webhookd.registration.webhooks import policy_webhooks


def register_without_replicas(api, policy_sets):
    """`policy_sets` are by namespace. A write then passes if its gate spares it, and gets a 500 if not."""
    nowhere, entries = Installation(url=f"https://127.0.0.1:{free_port()}"), []
    for namespace, policy_set in policy_sets.items():
        plan = plan_gates(policy_set.entries[:1], witness="none")
        gated = with_gates(policy_webhooks(plan.entries, nowhere, []), plan)
        for entry in (entry for found in gated.values() for entry in found):
            entry.pop("reinvocationPolicy", None)
            only_there = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
            rules = [rule for rule in entry["rules"] if rule["scope"] != "Cluster"]
            name = f"e{len(entries)}.a.test"
            entries.append(
                entry | {"name": name, "namespaceSelector": only_there, "failurePolicy": "Fail", "rules": rules}
            )
    last = entries[-1] | {
        "name": "last.a.test",
        "matchConditions": [],
        "objectSelector": {"matchLabels": {"last": "a"}},
    }
    last["rules"] = [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]}]
    api.create(simple(VALIDATING, namespace, webhooks=[*entries, last]))
    eventually(lambda: api.dry_run(simple("Secret", labels={"last": "a"}), namespace).status == 500)
    return namespace
