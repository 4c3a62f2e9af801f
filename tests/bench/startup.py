"""From starting one node to its first answer and acknowledged record, and its idle memory."""

import time
from collections.abc import Iterator

from bench.plan import Plan
from bench.report import MB, Sample
from compat.support.batches import batch
from harness import admin
from harness.cluster import Topology, formatted, free_port
from harness.paths import OUTSIDE
from harness.process import Process
from harness.products import Highwater, Product
from harness.wait import until
from harness.wire import Connection


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    # A start that does not count brings the program's files into the page cache.
    _start(product, plan)
    for _ in range(plan.rounds):
        yield from _start(product, plan)


def _start(product: Product, plan: Plan) -> list[Sample]:
    """`highwater dev` formats within its time. Kafka's folder is formatted beforehand."""
    if isinstance(product, Highwater):
        port = free_port()
        started = time.perf_counter()
        with Process(product.dev_command(port), OUTSIDE / "dev.log") as process:
            samples = _observe(process, port, started, plan)
            # Only a clean stop removes the ephemeral folder.
            process.terminate()
        return samples
    with formatted(product, Topology.combined(1), {}) as cluster:
        (node,) = cluster.brokers
        started = time.perf_counter()
        node.start()
        return _observe(node.process, node.port, started, plan)


def _observe(process: Process, port: int, started: float, plan: Plan) -> list[Sample]:
    def lists_itself() -> bool:
        process.require_running()
        with Connection(port) as connection:
            return bool(connection.call("metadata", 1, topics=[]).brokers)

    until("the node answers", lists_itself, interval_seconds=0.002)
    elapsed = time.perf_counter() - started
    _write_first_record(port)
    acknowledged = time.perf_counter() - started
    time.sleep(plan.idle_seconds)
    return [
        Sample("startup", "ms to first answer", elapsed * 1e3),
        Sample("startup", "ms to first acknowledged record", acknowledged * 1e3),
        Sample("startup", "idle resident MB", process.resident_bytes() / MB),
    ]


def _write_first_record(port: int) -> None:
    """Creates a topic, and sends a record until it is taken."""
    written = [{"name": "first", "partition_data": [{"index": 0, "records": batch(b"first")}]}]
    with Connection(port) as connection:

        def created() -> bool:
            topics = [admin.creatable("first", replicas=1)]
            answer = connection.call("create_topics", 7, topics=topics, timeout=admin.TIMEOUT_MS)
            return not answer.topics[0].error_code

        def acknowledged() -> bool:
            answer = connection.call(
                "produce", 9, acks=-1, timeout=admin.TIMEOUT_MS, topic_data=written
            )
            return not answer.responses[0].partition_responses[0].error_code

        until("a topic is created", created, interval_seconds=0.002)
        until("a record is acknowledged", acknowledged, interval_seconds=0.002)
