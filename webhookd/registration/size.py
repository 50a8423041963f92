"""Whether a configuration still fits in etcd during a CA rotation, when every entry holds two CAs."""

import json
from collections.abc import Sequence
from typing import Any

from webhookd.errors import Problem

# etcd's default for --max-request-bytes.
ETCD_LIMIT_BYTES = 1536 * 1024
# The PEM of a CA that webhookd makes.
OWN_AUTHORITY_BYTES = 650


def size_in_rotation(webhooks: Sequence[dict[str, Any]], authority_bytes: int = OWN_AUTHORITY_BYTES) -> int:
    """The estimate counts JSON, which is larger than the protobuf that etcd stores, so it errs on the safe side."""
    # An annotation repeats each entry's namespace selector. managedFields do not count: they are dropped to make room.
    parts = [(entry, entry["name"], entry.get("namespaceSelector")) for entry in webhooks]
    return len(json.dumps(parts, separators=(",", ":"))) + len(webhooks) * (len(',"caBundle":""') + 2 * authority_bytes)


def size_problem(webhooks: Sequence[dict[str, Any]], authority_bytes: int = OWN_AUTHORITY_BYTES) -> Problem | None:
    size = size_in_rotation(webhooks, authority_bytes)
    if size <= ETCD_LIMIT_BYTES:
        return None
    return Problem(
        f"{len(webhooks)} entries in one configuration take about {size // 1024} KiB during a CA rotation, and etcd "
        f"stores at most {ETCD_LIMIT_BYTES // 1024} KiB, so the CA could not be replaced before it ends",
        "let more policies share the same selectors and options, or split them between two installations",
    )
