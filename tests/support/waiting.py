import socket
import time


def eventually(condition, timeout=30, what=None, every=0.1):
    """Return the first truthy result. A failed assertion inside counts as not yet."""
    ends = time.monotonic() + timeout
    while True:
        try:
            if result := condition():
                return result
        except (AssertionError, OSError) as error:
            result = error
        if time.monotonic() > ends:
            raise AssertionError(f"not within {timeout} s: {what or condition}; last: {result!r}")
        time.sleep(every)


def throughout(condition, seconds, every=0.1):
    ends = time.monotonic() + seconds
    while time.monotonic() < ends:
        assert condition()
        time.sleep(every)


_reserved = []


def free_port():
    """Stays bound, though not listening, so that the kernel gives it to nobody else before its user starts."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved.append(holder)
    return holder.getsockname()[1]
