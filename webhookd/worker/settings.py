"""What a worker is started with."""

import msgspec


class WorkerSettings(msgspec.Struct, frozen=True, kw_only=True):
    sources: list[str]
    threads: int
    memory_bytes: int  # 0 for no limit
    log_level: str
    log_as_json: bool
    may_lead: bool
    kubeconfig: str | None  # for leader tasks; None means the Pod's ServiceAccount
    context: str | None = None
    cluster: str = ""  # its name in the log, if it is one of several
