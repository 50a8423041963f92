"""The worker's process: load the user's files, tell the server what they hold, and serve it until it hangs up."""

import fcntl
import gc
import os
import socket
import sys
from contextlib import suppress
from functools import partial

import msgspec
import uvloop

from webhookd.background import tune_collector
from webhookd.errors import WebhookdError
from webhookd.loading.sources import load
from webhookd.logs import configure_logging, logged_cluster
from webhookd.worker.description import describe
from webhookd.worker.messages import Loaded, LoadFailed, frame
from webhookd.worker.progress import Progress
from webhookd.worker.service import Service
from webhookd.worker.settings import WorkerSettings


def main() -> None:
    gc.set_threshold(200_000)  # until the files have loaded
    connection, shared, lifeline = descriptors = [int(number) for number in sys.argv[1:4]]
    settings = msgspec.json.decode(sys.argv[4], type=WorkerSettings)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    # When the server's end of the pipe closes, the kernel sends SIGIO, which ends this process without needing the GIL.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    configure_logging(settings.log_level, as_json=settings.log_as_json)
    logged_cluster.set(settings.cluster)
    server = socket.socket(fileno=connection)
    try:
        policy_set = load(settings.sources)
    except WebhookdError as error:
        server.sendall(frame(LoadFailed(str(error).encode(errors="backslashreplace").decode())))
        server.recv(1)  # if we exited now, the server might see that before it has read why
        return
    progress = Progress(shared)
    os.register_at_fork(after_in_child=partial(_detach, connection, progress))
    service = Service(policy_set, settings, progress)
    # A spinning `def` keeps the GIL for this long each time that another thread wants it.
    sys.setswitchinterval(0.001)
    tune_collector()
    server.sendall(frame(Loaded(describe(policy_set))))
    loop = uvloop.new_event_loop()
    serving = loop.create_task(service.serve(server))
    while not serving.done():
        # A sys.exit() in any task stops the loop. The policy that awaited that task fails once the loop goes on.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_until_complete(serving)


def _detach(connection: int, progress: Progress) -> None:
    """A child that a policy forks must neither read the server's messages nor write to the server."""
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), connection, inheritable=False)
    progress.detach()


if __name__ == "__main__":
    main()
