"""Kills one node right after a burst of writes, with 1 GB and with 10 GB of logs behind it.

The time runs from starting it until every partition serves, at the end that was acknowledged.
"""

import time
from collections.abc import Iterator

from bench import client
from bench.plan import SETTINGS, Plan
from bench.report import MB, Sample
from harness import admin
from harness.admin import Topic
from harness.cluster import Cluster, Topology, running
from harness.products import Product
from harness.wait import until

RECORD_BYTES = 1000
PARTITIONS = 10

# Each topic, and the records in each of its partitions.
Stored = list[tuple[Topic, int]]


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    # The burst is the same at both sizes, so only what lies behind it differs.
    burst_bytes = plan.restart_bytes[0] // 5
    with running(product, Topology.combined(1), SETTINGS) as cluster:
        stored: Stored = []
        held_bytes = burst_bytes
        for total_bytes in plan.restart_bytes:
            stored.append(_write(cluster, total_bytes - held_bytes))
            held_bytes = total_bytes
            scenario = f"restart after kill -9, {total_bytes / MB:,.0f} MB of logs"
            for _ in range(plan.rounds):
                burst = _write(cluster, burst_bytes)
                yield Sample(scenario, "ms until all serve", _restart(cluster, [*stored, burst]))
                burst[0].delete()


def _write(cluster: Cluster, size_bytes: int) -> tuple[Topic, int]:
    topic = admin.create_topic(cluster, PARTITIONS, 1)
    records = size_bytes // (PARTITIONS * RECORD_BYTES)
    client.measure("produce", topic, records=records, size=RECORD_BYTES)
    return topic, records


def _restart(cluster: Cluster, stored: Stored) -> float:
    (node,) = cluster.brokers

    def is_whole(topic: Topic, records: int) -> bool:
        node.process.require_running()
        latest = [{"partition_index": index, "timestamp": -1} for index in range(PARTITIONS)]
        asked = [{"name": topic.name, "partitions": latest}]
        (answer,) = node.call("list_offsets", 1, replica_id=-1, topics=asked).topics
        return all(not it.error_code and it.offset == records for it in answer.partitions)

    node.kill()
    started = time.perf_counter()
    node.start()
    until("every record is back", lambda: all(is_whole(*it) for it in stored), 0.005)
    return (time.perf_counter() - started) * 1e3
