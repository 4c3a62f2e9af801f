"""Usage: forward.py ADDRESS PORT:TARGET... Leads each port of loopback to a port of ADDRESS."""

import asyncio
import sys
from asyncio import StreamReader, StreamWriter
from contextlib import closing, suppress
from functools import partial


async def _copy(reader: StreamReader, writer: StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def _forward(target: int, reader: StreamReader, writer: StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        far_reader, far_writer = await asyncio.open_connection(sys.argv[1], target)
        await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _main() -> None:
    for port, target in (map(int, pair.split(":")) for pair in sys.argv[2:]):
        await asyncio.start_server(partial(_forward, target), "127.0.0.1", port)
    print("listening", flush=True)
    await asyncio.Event().wait()


asyncio.run(_main())
