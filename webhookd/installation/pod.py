"""What a process can tell about the Pod that it runs in."""

import os
from pathlib import Path

SERVICE_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and (SERVICE_ACCOUNT_FOLDER / "token").exists()


def pod_namespace() -> str | None:
    return (SERVICE_ACCOUNT_FOLDER / "namespace").read_text().strip() if in_pod() else None
