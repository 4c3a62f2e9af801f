"""The kernel's share of a broker's CPU time: moving bytes between sockets and the page cache."""

import os
import socket
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.report import GB
from harness.wire import HOST

_PIECE_BYTES = 1 << 20
_TRIALS = 3

End = Callable[[socket.socket], None]


@dataclass(frozen=True)
class Floor:
    """CPU seconds for a GB that is read from a socket and appended, and for one that is sent."""

    storing: float
    serving: float

    def cpu_seconds(self, written_bytes: float, replicas: int, read_bytes: float) -> float:
        served_bytes = written_bytes * (replicas - 1) + read_bytes
        return (written_bytes * replicas * self.storing + served_bytes * self.serving) / GB


def measure(folder: Path, size: int) -> Floor:
    """Medians of a few trials with a file of `size` bytes in `folder`."""
    trials = [_trial(folder, size - size % _PIECE_BYTES) for _ in range(_TRIALS)]
    return Floor(*map(statistics.median, zip(*trials, strict=True)))


def _trial(folder: Path, size: int) -> tuple[float, float]:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:

        def produce(peer: socket.socket) -> None:
            piece = os.urandom(_PIECE_BYTES)
            for _ in range(size // _PIECE_BYTES):
                peer.sendall(piece)

        def store(peer: socket.socket) -> None:
            piece = memoryview(bytearray(_PIECE_BYTES))
            while received := peer.recv_into(piece, _PIECE_BYTES, socket.MSG_WAITALL):
                file.write(piece[:received])

        def serve(peer: socket.socket) -> None:
            offset = 0
            while sent := os.sendfile(peer.fileno(), file.fileno(), offset, _PIECE_BYTES):
                offset += sent

        def consume(peer: socket.socket) -> None:
            piece = bytearray(_PIECE_BYTES)
            while peer.recv_into(piece):
                pass

        return _cpu_seconds(store, produce) * GB / size, _cpu_seconds(serve, consume) * GB / size


def _cpu_seconds(server: End, client: End) -> float:
    """What the server's end of a loopback connection spends. The client has another thread."""
    with socket.create_server((HOST, 0)) as listener, ThreadPoolExecutor(1) as pool:

        def dial() -> None:
            with socket.create_connection(listener.getsockname()) as peer:
                client(peer)

        other_end = pool.submit(dial)
        with listener.accept()[0] as peer:
            before = time.thread_time()
            server(peer)
            spent = time.thread_time() - before
        other_end.result()
    return spent
