"""TCP relays on loopback: a stand-in for a Service, and a link to the API server that can be cut."""

import asyncio
import contextlib
import itertools
import math
import threading

import uvloop


class Relay:
    def __init__(self, targets):
        """`targets` gives the ports that a new connection may go to."""
        self.blocked = False  # new connections are closed at once
        self.largest_read = math.inf  # after a larger one a connection goes silent, as with a wrong MTU
        self.targets = targets
        self._turn = itertools.count()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._writers = set()
        self._silenced = set()
        self._loop = uvloop.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._accept, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def hold(self):
        """Nothing passes and nothing closes, until `release`."""
        self._loop.call_soon_threadsafe(self._flowing.clear)

    def release(self):
        self._loop.call_soon_threadsafe(self._flowing.set)

    def drop_connections(self):
        async def drop():
            for writer in self._writers:
                writer.close()

        asyncio.run_coroutine_threadsafe(drop(), self._loop).result()

    def silence_open_connections(self):
        self._loop.call_soon_threadsafe(lambda: self._silenced.update(self._writers))

    def close(self):
        async def end():
            self._server.close()
            for writer in self._writers:
                writer.transport.abort()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(end(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _accept(self, reader, writer):
        ports = [] if self.blocked else self.targets()
        writers = {writer}
        with contextlib.suppress(OSError, asyncio.CancelledError):
            if ports:
                far_reader, far_writer = await asyncio.open_connection(
                    "127.0.0.1", ports[next(self._turn) % len(ports)]
                )
                writers.add(far_writer)
                self._writers |= writers
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        for each in writers:
            each.close()
        self._writers -= writers

    async def _copy(self, reader, writer):
        with contextlib.suppress(OSError, RuntimeError):
            while data := await reader.read(65536):
                await self._flowing.wait()
                if len(data) > self.largest_read:
                    self._silenced.add(writer)
                if writer not in self._silenced:
                    writer.write(data)
                    await writer.drain()
        if writer not in self._silenced:
            writer.close()
