"""The server's process: a replica for each cluster, and the probe port and signals that they share."""

import asyncio
import resource
import signal
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

import uvloop

from webhookd.engine.snapshot import Current
from webhookd.logs import naming_cluster
from webhookd.replica.replica import Replica
from webhookd.replica.settings import Settings
from webhookd.server.listener import EVERY_ADDRESS, Listener, bind
from webhookd.server.probes import probe_app
from webhookd.tracing import start_tracing
from webhookd.worker.starting import PolicyLoading


def run_replicas(clusters: Sequence[tuple[Settings, PolicyLoading]]) -> None:
    with suppress(ValueError, OSError):  # some systems refuse an unlimited hard limit as the soft one
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # A long CEL evaluation in a thread keeps the GIL for this long each time that the event loop wants it.
    sys.setswitchinterval(0.001)
    uvloop.run(_run(clusters))


async def _run(clusters: Sequence[tuple[Settings, PolicyLoading]]) -> None:
    async with AsyncExitStack() as stack:
        stack.enter_context(start_tracing())
        replicas: dict[str, Replica] = {}
        for settings, policies in clusters:
            with naming_cluster(settings.cluster):
                policy_set, workers = await stack.enter_async_context(policies.loaded())
                current = await asyncio.to_thread(Current, policy_set, settings.placement)
                replicas[settings.cluster] = Replica(settings, current, workers)
        hosts = {settings.host for settings, _ in clusters}
        probe_socket = bind(hosts.pop() if len(hosts) == 1 else EVERY_ADDRESS, settings.probe_port, "--probe-port")

        def stop() -> None:
            for name, replica in replicas.items():
                with naming_cluster(name):
                    replica.stop()

        async def run(name: str) -> None:
            with naming_cluster(name):
                await replicas[name].run(probe_socket)

        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop_signal, stop)
        probed = {name: replica.probed for name, replica in replicas.items()}
        async with Listener(probe_app(probed)).serving(probe_socket):  # up first and down last
            await asyncio.gather(*map(run, replicas))
