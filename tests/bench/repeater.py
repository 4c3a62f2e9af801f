"""Clients that ask again as soon as they are answered, whatever throttle time they are told."""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from harness.cluster import Node
from harness.wire import Connection

_RECONNECT_SECONDS = 0.02


class Repeater:
    """A connection for each of `nodes`, on which `act` is repeated. It returns how much it got."""

    def __init__(
        self, nodes: Sequence[Node], client_id: str, act: Callable[[Connection], float]
    ) -> None:
        self._client_id, self._act = client_id, act
        self._lock = threading.Lock()
        self._amount, self._last = 0.0, time.time()
        self._open: set[Connection] = set()
        self._stopped = threading.Event()
        self._pool = ThreadPoolExecutor(len(nodes))
        self._loops = [self._pool.submit(self._loop, node) for node in nodes]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._stopped.set()
            for connection in self._open:
                with suppress(OSError):
                    connection.socket.shutdown(socket.SHUT_RDWR)
        self._pool.shutdown()
        self.progress()

    def progress(self) -> tuple[float, float]:
        """What it has got so far, and the Unix time of the last of it. Raises what `act` has."""
        for loop in self._loops:
            if loop.done():
                loop.result()
        with self._lock:
            return self._amount, self._last

    def _loop(self, node: Node) -> None:
        while not self._stopped.wait(_RECONNECT_SECONDS):
            with suppress(ConnectionError), node.connect() as connection:
                connection.client_id = self._client_id
                with self._lock:
                    self._open.add(connection)
                try:
                    self._repeat(connection)
                finally:
                    with self._lock:
                        self._open.remove(connection)

    def _repeat(self, connection: Connection) -> None:
        while not self._stopped.is_set() and connection.socket.fileno() >= 0:
            if amount := self._act(connection):
                with self._lock:
                    self._amount, self._last = self._amount + amount, time.time()
