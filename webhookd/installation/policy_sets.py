"""The kinds ClusterPolicySet and PolicySet, and the ConfigMap in which the leader stores the accepted sets."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from webhookd.kube.objects import Object, labels_of

GROUP = "policy.webhookd"
API_VERSION = f"{GROUP}/v1"
CLUSTER_KIND, TENANT_KIND = "ClusterPolicySet", "PolicySet"
PLURALS = {CLUSTER_KIND: "clusterpolicysets", TENANT_KIND: "policysets"}
CHECK_PATH = "/sets"
# A label on the Lease, inside a dry run only. It selects the proof entry; its value is a digest of the other entries.
PROOF = "webhookd/entries"
TENANT_RESOURCES = "pods,deployments,replicasets,statefulsets,daemonsets,jobs,cronjobs,services,ingresses,configmaps"
DATA_KEY, FORMAT = "sets.json", 1


class SetRules(NamedTuple):
    """What an installation lets a set do."""

    tenant_resources: tuple[str, ...] | None = tuple(TENANT_RESOURCES.split(","))  # None if it has no tenants
    excluded_namespaces: tuple[str, ...] = ()


class StoredSet(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    name: str
    namespace: str
    spec: Any
    uid: str = ""
    generation: int = 0
    crd_uid: str = ""  # the uid that its CRD had when it was accepted
    revision: int = 0

    @property
    def key(self) -> str:
        """What its policies' names start with."""
        return f"{self.namespace}/{self.name}".lstrip("/")

    @property
    def kind(self) -> str:
        return TENANT_KIND if self.namespace else CLUSTER_KIND


class Retiring(msgspec.Struct, frozen=True):
    """How the previous revision differs from this one. The API server may still be using its entries."""

    revision: int = 0
    sets: dict[str, StoredSet | None] = {}
    excepted: dict[str, int] = {}


class StoredSets(msgspec.Struct, frozen=True):
    format: int = FORMAT
    revision: int = 0
    sets: dict[str, StoredSet] = {}  # by key
    excepted: dict[str, int] = {}  # the revision in which a set's exceptions to each policy last changed
    retiring: Retiring = Retiring()

    @property
    def before(self) -> "StoredSets":
        sets = {key: one for key, one in (self.sets | self.retiring.sets).items() if one}
        return StoredSets(FORMAT, self.retiring.revision, sets, self.retiring.excepted)


class _AnyFormat(msgspec.Struct):
    format: int


def stored_in(config_map: Object | None) -> StoredSets | None:
    """Return None if it is missing or damaged. Of a later format, perhaps only the number can be read."""
    text = ((config_map or {}).get("data") or {}).get(DATA_KEY, "")
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=StoredSets)
    with suppress(msgspec.DecodeError):
        if (number := msgspec.json.decode(text, type=_AnyFormat).format) > FORMAT:
            return StoredSets(number)
    return None


def is_for(obj: Object, installation_name: str) -> bool:
    return labels_of(obj).get("webhookd/installation", "webhookd") == installation_name


def set_of(policy_name: str) -> str:
    """Return the key of its set, or nothing for a file's policy."""
    return policy_name.rpartition("/")[0]


def tenant_of(policy_name: str) -> str:
    return set_of(policy_name).rpartition("/")[0]
