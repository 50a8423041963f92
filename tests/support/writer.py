"""A stream of good and forbidden writes, and the count of those that went wrong.

They are dry-run creates, which pass through admission in full and leave nothing to clean up.
"""

import copy
import http.client
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

LONGEST_SECONDS = 900
# Enough that no write waits for another, even while all of them run into a timeout.
IN_FLIGHT = 400
# The API server keeps 25 idle connections, so this many slow calls at once make it dial.
BURST = 40
BURST_EVERY_SECONDS = 2


class Writer:
    def __init__(self, api, namespace, good, forbidden, rate=30, bursts=False, armed=True, any_refusal=False):
        """While `armed`, a forbidden object that gets in is counted. With `any_refusal`, it may fail in any way."""
        self._any_refusal = any_refusal
        self.armed = armed
        self.writes = 0
        self.longest_good_seconds = 0
        self.failed = []
        self.admitted = []
        self.failed_at = []
        self.admitted_at = []
        self._api, self._namespace, self._rate, self._bursts = api, namespace, rate, bursts
        self._objects = [(each, False) for each in good] + [(each, True) for each in forbidden]
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._room = threading.Semaphore(IN_FLIGHT)
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._started = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self.seconds = time.monotonic() - self._started
        self._thread.join()

    def more(self, count):
        """Return once this many further writes have been answered."""
        wanted = self.writes + count
        while self.writes < wanted and self._thread.is_alive():
            time.sleep(0.02)

    def disarm_since(self, moment):
        with self._lock:
            self.armed = False
            kept = sum(at <= moment for at in self.admitted_at)
            del self.admitted[kept:], self.admitted_at[kept:]

    def _run(self):
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            for index, (obj, forbidden) in enumerate(itertools.cycle(self._objects)):
                due = self._started + index / self._rate
                if self._stop.wait(max(0, due - time.monotonic())) or due > self._started + LONGEST_SECONDS:
                    return
                batch = [(obj, forbidden)]
                if self._bursts and index % (self._rate * BURST_EVERY_SECONDS) == 0:
                    slow = copy.deepcopy(self._objects[0][0])
                    slow["metadata"]["labels"]["slow"] = "true"
                    batch += [(slow, False)] * BURST
                for each in batch:
                    if self._room.acquire(blocking=False):
                        pool.submit(self._write, *each)

    def _write(self, obj, forbidden):
        armed, started = self.armed, time.monotonic()
        try:
            reply = self._api.dry_run(obj, self._namespace)
            status, message = reply.status, reply.message
        except (OSError, http.client.HTTPException) as error:
            status, message = 0, repr(error)
        finally:
            self._room.release()
        with self._lock:
            self.writes += 1
            self.longest_good_seconds = max(self.longest_good_seconds, 0 if forbidden else time.monotonic() - started)
            if status == 201:
                if forbidden and armed and self.armed:
                    self.admitted.append(obj["metadata"])
                    self.admitted_at.append(time.monotonic())
            elif not (forbidden and (self._any_refusal or (status == 403 and "denied the request" in message))):
                self.failed.append(message)
                self.failed_at.append(time.monotonic())

    def assert_clean(self):
        assert (self.failed[:3], self.admitted[:3]) == ([], []), (
            f"{len(self.failed)} failed, {len(self.admitted)} admitted"
        )
        assert self.writes > len(self._objects)
