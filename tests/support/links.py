"""Proxies between nodes, whose links can be cut in either direction.

A cut link holds its bytes back and stays open, as TCP does through a real partition.
"""

import asyncio
import contextlib
import threading

import msgpack

from support.ports import split


class Links:
    def __init__(self):
        self._names = set()
        self._cut = frozenset()
        self._loop = asyncio.new_event_loop()
        self._servers = []
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def add(self, name, public, private):
        """Pass connections to `public` on to the node `name`, which listens on `private`."""
        self._names.add(name)

        async def connected(reader, writer):
            with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
                await self._relay(name, private, reader, writer)
            writer.close()

        self._servers.append(self._run(asyncio.start_server(connected, *split(public))))

    def cut(self, source, target, both_ways=True):
        """Hold back everything that the node named `source` sends to `target`."""
        self._cut |= {(source, target), (target, source)} if both_ways else {(source, target)}

    def isolate(self, name):
        for other in self._names - {name}:
            self.cut(name, other)

    def heal(self):
        self._cut = frozenset()

    def close(self):
        async def end():
            for server in self._servers:
                server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        self._run(end())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _relay(self, target, private, reader, writer):
        length = await reader.readexactly(4)
        greeting = await reader.readexactly(int.from_bytes(length, "big"))
        source = self._dialler(msgpack.unpackb(greeting))
        far_reader, far_writer = await asyncio.open_connection(*split(private))
        await asyncio.gather(
            self._pump((source, target), reader, far_writer, length + greeting),
            self._pump((target, source), far_reader, writer, b""),
        )

    def _dialler(self, greeting):
        """A peer's greeting carries its name; a client's carries none."""
        if greeting[0] != "peer":
            return None
        (name,) = [field for field in greeting if isinstance(field, str) and field in self._names]
        return name

    async def _pump(self, link, reader, writer, data):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := data or await reader.read(1 << 18):
                while link in self._cut:
                    await asyncio.sleep(0.005)
                writer.write(data)
                await writer.drain()
                data = b""
