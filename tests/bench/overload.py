"""One node under a memory cap, beside clients that hold on to all that they can.

The stages add up, but for the first. In each, ordinary clients must go on being served: one writes
small records at a pace, and one connects anew, writes a large batch and reads it back. The run
fails if they are not, if the node ends, or if its resident memory passes the cap.
"""

import resource
import selectors
import socket
import struct
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.client import Load, measure
from bench.plan import SETTINGS, Plan
from bench.report import MB, Sample
from compat.support import batches, log
from harness import admin, cgroup, wire
from harness.admin import Topic
from harness.certificates import Authority
from harness.cluster import Access, Cluster, Settings, Topology, running
from harness.products import Product
from harness.wire import Connection

CAP_BYTES = 1 << 30
# The defaults of socket.request.max.bytes, and of a consumer's fetch.max.bytes.
LARGEST_BYTES, FETCH_BYTES = 100 << 20, 50 << 20
SMALL_BYTES, ORDINARY_BYTES = 60_000, 512_000
WAITING_REQUESTS = 20
# When the Java client would give up on a request.
PATIENCE_SECONDS = 30
_ZEROS = memoryview(bytes(1 << 20))


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder, cgroup.capped(product, CAP_BYTES) as capped:
        if not capped:
            print("  no control group can be made: judging by resident memory", file=sys.stderr)
        authority = Authority(Path(folder))
        tls: Settings = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(authority.issue("/CN=node").store),
        }
        access = Access({"PLAINTEXT": "PLAINTEXT", "SSL": "SSL"})
        with running(
            capped or product, Topology.combined(1), {**SETTINGS, **tls}, access
        ) as cluster:
            try:
                for stage in _stages(cluster, authority, plan):
                    yield from _serve(cluster, stage, plan)
            finally:
                cluster.require_running()
            peak_bytes = cluster.brokers[0].process.peak_resident_bytes()
    scenario = "all stages, under a cap of 1 GiB" if capped else "all stages, without a cap"
    yield Sample(scenario, "MB resident at the peak", peak_bytes / MB)
    if peak_bytes > CAP_BYTES:
        raise RuntimeError(f"the node held {peak_bytes / MB:.0f} MB")


def _stages(cluster: Cluster, authority: Authority, plan: Plan) -> Iterator[str]:
    """Gives each stage's name while it is in force."""
    node, trust = cluster.brokers[0], authority.trusted()
    filled, small, empty = (admin.create_topic(cluster, 1, 1) for _ in range(3))
    measure("produce", filled, records=2 * FETCH_BYTES // 1024, size=1024)
    log.append(small, batches.batch(bytes(SMALL_BYTES // 2)))
    yield "no overload"

    def connections(count: int, tls_every: int = 0) -> Iterator[Connection]:
        for number in range(1, count + 1):
            has_tls = tls_every and number % tls_every == 0
            made = Connection(node.ports["SSL"], trust) if has_tls else Connection(node.port)
            yield held.enter_context(made)

    with ExitStack() as held:
        waiting = log.fetch_request(empty, log.position(), max_wait=600_000)
        start, padding = _padded(wire.encode("fetch", 12, 1, **waiting), LARGEST_BYTES)
        held.enter_context(_pushing(list(connections(WAITING_REQUESTS)), start, padding))
        yield f"{WAITING_REQUESTS} fetches of the largest size that wait"

    with ExitStack() as held:
        # Each has been used, so that whatever buffers it keeps have grown.
        fetch = wire.encode("fetch", 12, 1, **log.fetch_request(small, log.position()))
        start, padding = _padded(fetch, SMALL_BYTES)
        request, idle = start + bytes(padding), []
        for connection in connections(plan.idle_connections, tls_every=5):
            connection.socket.sendall(request)
            connection.read_frame()
            idle.append(connection)
        yield f"{plan.idle_connections:,} idle connections"

        start = struct.pack(">i", LARGEST_BYTES) + wire.encode(
            "produce", 9, 1, **log.produce_request(empty, b"")
        )
        senders = list(connections(plan.half_sent_requests))
        held.enter_context(_pushing(senders, start, LARGEST_BYTES // 2))
        yield f"and {plan.half_sent_requests} half-sent requests of the largest size"

        everything = log.position(partition_max_bytes=FETCH_BYTES)
        for connection in connections(plan.stalled_consumers, tls_every=2):
            for _ in range(4):
                connection.send("fetch", 12, **log.fetch_request(filled, everything))
        yield f"and {plan.stalled_consumers} consumers that never read"

        # Had the node shed the idle ones, it would not have borne all of this together.
        for connection in idle:
            connection.call("api_versions", 0)
            connection.socket.sendall(request[:-1])
        yield "and a half-sent small request on each idle connection"


def _padded(request: bytes, size: int) -> tuple[bytes, int]:
    """The start of a frame of `size` bytes, and how many zeros in a tagged field complete it."""
    # In place of the last byte, which counts no tagged fields: one, with the tag 99.
    start = request[:-1] + b"\x01\x63"
    padding = size - len(start) - len(batches.unsigned_varint(size))
    return struct.pack(">i", size) + start + batches.unsigned_varint(padding), padding


@contextmanager
def _pushing(connections: list[Connection], start: bytes, zeros: int) -> Iterator[None]:
    """Sends `start` on each, and then zeros in the background as fast as the node takes them."""
    stopped = threading.Event()

    def push(selector: selectors.BaseSelector) -> None:
        left = dict.fromkeys(connections, zeros)
        while not stopped.is_set():
            for key, _ in selector.select(0.1):
                try:
                    left[key.data] -= key.data.socket.send(_ZEROS[: left[key.data]])
                except ConnectionError:
                    left[key.data] = 0
                if not left[key.data]:
                    selector.unregister(key.fileobj)

    with selectors.DefaultSelector() as selector:
        for connection in connections:
            connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 << 10)
            connection.socket.sendall(start)
            connection.socket.setblocking(False)
            selector.register(connection.socket, selectors.EVENT_WRITE, connection)
        thread = threading.Thread(target=push, args=(selector,))
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()


def _serve(cluster: Cluster, stage: str, plan: Plan) -> Iterator[Sample]:
    print(f"  {stage}", file=sys.stderr)
    paced, large = (admin.create_topic(cluster, 1, 1) for _ in range(2))
    seconds = 2 * plan.stage_seconds
    flags = {"duration": f"{seconds}s", "deadline": f"{seconds + PATIENCE_SECONDS}s"}
    with Load("paced", paced, rate=plan.paced_rate // 10, **flags) as load:
        end, times, resident = time.monotonic() + seconds, [], []
        while time.monotonic() < end:
            times.append(_round_trip_seconds(large))
            resident.append(cluster.resident_bytes())
            time.sleep(0.1)
        yield Sample(stage, "ms, p99 of small writes", load.result()["p99_seconds"] * 1e3)
    yield Sample(stage, "ms, slowest large write and read", max(times) * 1e3)
    yield Sample(stage, "MB resident", max(resident) / MB)


def _round_trip_seconds(topic: Topic) -> float:
    data, started = batches.batch(bytes(ORDINARY_BYTES)), time.monotonic()
    with topic.cluster.brokers[0].connect() as connection:
        connection.socket.settimeout(PATIENCE_SECONDS)
        written = log.produced(connection.call("produce", 12, **log.produce_request(topic, data)))
        request = log.fetch_request(topic, log.position(written.base_offset))
        read = log.fetched(connection.call("fetch", 12, **request))
    if (read.records or b"")[batches.HEADER_BYTES :] != data[batches.HEADER_BYTES :]:
        raise RuntimeError(f"an ordinary client got {written.error_code!r}, {read.error_code!r}")
    return time.monotonic() - started
