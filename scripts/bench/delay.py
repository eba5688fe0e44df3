"""Proxies that delay bytes in each direction. Usage: delay.py SECONDS LISTEN=TARGET..."""

import asyncio
import sys
import time
from contextlib import closing, suppress
from functools import partial

from paxos.formats.address import parse_address

MAX_HELD_CHUNKS = 256


async def carry(delay_s: float, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    """Reading goes on while earlier bytes wait, so the delay does not limit the rate."""
    held: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(MAX_HELD_CHUNKS)

    async def take() -> None:
        with suppress(OSError):
            while data := await source.read(1 << 18):
                await held.put((time.monotonic() + delay_s, data))
        await held.put((0.0, b""))

    taking = asyncio.create_task(take())
    with closing(sink), suppress(OSError):
        while (chunk := await held.get())[1]:
            await asyncio.sleep(chunk[0] - time.monotonic())
            sink.write(chunk[1])
            await sink.drain()
    taking.cancel()


async def relay(
    delay_s: float, target: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer), suppress(OSError):
        far_reader, far_writer = await asyncio.open_connection(*parse_address(target))
        await asyncio.gather(carry(delay_s, reader, far_writer), carry(delay_s, far_reader, writer))


async def main(delay_s: float, routes: list[str]) -> None:
    servers = [
        await asyncio.start_server(partial(relay, delay_s, target), *parse_address(listen))
        for listen, target in (route.split("=") for route in routes)
    ]
    await asyncio.gather(*(server.serve_forever() for server in servers))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main(float(sys.argv[1]), sys.argv[2:]))
