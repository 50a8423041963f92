"""Named checks. A probe reads their last results, so it answers at once whatever the checks are doing."""

from collections.abc import Callable

Check = Callable[[], str | None]  # returns what it is waiting for, or None when it passes


class Checks(dict[str, Check]):
    def results(self) -> dict[str, str | None]:
        return {name: check() for name, check in self.items()}

    def failing(self) -> dict[str, str]:
        return {name: why for name, why in self.results().items() if why}

    def first_failure(self) -> str | None:
        return next((f"{name}: {why}" for name, why in self.failing().items()), None)
