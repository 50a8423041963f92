"""Named checks. A probe reads their last results, so it answers at once whatever the checks are doing."""

import asyncio
from collections.abc import Callable

from webhookd.engine.invoke import CallFailed, Invoker
from webhookd.logs import log
from webhookd.policy.extensions import HealthCheck

CHECK_EVERY_SECONDS = 2
Check = Callable[[], str | None]  # returns what it is waiting for, or None when it passes


class Checks(dict[str, Check]):
    def results(self) -> dict[str, str | None]:
        return {name: check() for name, check in self.items()}

    def failing(self) -> dict[str, str]:
        return {name: why for name, why in self.results().items() if why}


class BackgroundCheck:
    """A user's check. Before its first result it is unready but alive."""

    def __init__(self, check: HealthCheck) -> None:
        self._check = check
        self._invoke = Invoker(check.function)
        self._failure = "has not run yet" if check.probe == "readyz" else None

    def __call__(self) -> str | None:
        return self._failure

    async def run(self) -> None:
        while True:
            try:
                failure = "returned False" if await self._invoke(timeout=self._check.timeout_seconds) is False else None
            except CallFailed as error:
                failure = str(error)
            if failure and failure != self._failure:
                log.warning("the check %s %s", self._check.name, failure)
            self._failure = failure
            await asyncio.sleep(CHECK_EVERY_SECONDS)
