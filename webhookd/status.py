"""What a replica says about itself on /statusz. Read across versions, so every field has a default."""

import msgspec


class LeafStatus(msgspec.Struct, rename="camel"):
    fingerprint: str = ""
    issuer: str = ""  # the fingerprint of its CA
    expires: float = 0
    issuer_expires: float = 0


class PolicyStatus(msgspec.Struct):
    name: str = ""
    type: str = ""
    mode: str = ""
    resources: list[str] = []


class ExceptionStatus(msgspec.Struct):
    policy: str = ""
    reason: str = ""
    expires: float | None = None


class CacheStatus(msgspec.Struct, rename="camel"):
    resource: str = ""
    objects: int = 0
    age_seconds: float | None = None  # None until the first sync


class ReplicaStatus(msgspec.Struct, rename="camel"):
    identity: str = ""
    version: str = ""
    role: str = "all"
    fingerprint: str = ""
    ready: bool = False
    leader: bool = False
    failing_checks: dict[str, str] = {}
    problems: list[str] = []
    leaf: LeafStatus | None = None
    state: str | None = None  # this and `canary` are known to the leader only
    canary: bool | None = None
    policies: list[PolicyStatus] = []
    exceptions: list[ExceptionStatus] = []
    caches: list[CacheStatus] = []
