"""Checks of your own, on /readyz and /livez."""

import shutil
import threading

from webhookd import liveness_check, readiness_check


@readiness_check(timeout_seconds=2)
def disk_space():
    return shutil.disk_usage("/").free > 2**20


@liveness_check
async def few_threads():
    """Stuck policies keep their threads until the process ends."""
    return threading.active_count() < 200
