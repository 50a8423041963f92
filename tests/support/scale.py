import os


def scaled(quick, full):
    """`make soak` runs the same tests as `make test`, for longer."""
    return full if os.environ.get("SOAK") else quick
