"""What can go wrong with an expression."""


class CompileError(Exception):
    """The expression cannot be run at all. `offset` is where in its text the problem is."""

    def __init__(self, problem: str, offset: int) -> None:
        super().__init__(problem)
        self.offset = offset


class CelError(Exception):
    """An error as a value: `&&`, `||`, `all` and `exists` absorb it. Common ones have the API server's words.

    The message may quote the object, so it must not be logged.
    """


class Unknown(CelError):
    """The result depends on something that we cannot know, such as the authorizer."""


class TooMuchWork(Exception):
    """The expression has used up its work. Nothing absorbs this."""


class Interrupted(Exception):
    """The caller's own limit on work or time was reached, which says nothing about the expression."""


def no_overload() -> CelError:
    return CelError("no such overload")


def worse(kept: CelError | None, new: CelError) -> CelError:
    """Of several errors keep the first, unless a later one is unknown: that operand might have decided the result."""
    return new if kept is None or (isinstance(new, Unknown) and not isinstance(kept, Unknown)) else kept
