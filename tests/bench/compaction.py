"""Compacts one partition of 2 GB with 5 million keys, on one node.

The time runs from switching `cleanup.policy` until the last overwritten record is gone. The load
client then checks that exactly the last record of each key is left.
"""

from collections.abc import Iterator

from bench import client
from bench.plan import SETTINGS, Plan
from bench.report import MB, Sample
from harness import admin
from harness.cluster import Cluster, Topology, running
from harness.products import Product

# With the key. Each key has two records on average.
RECORD_BYTES = 200


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    settings = {**SETTINGS, "log.cleaner.backoff.ms": 50}
    with running(product, Topology.combined(1), settings) as cluster:
        # A small round that does not count lets the JVM compile its hot paths.
        _round(cluster, plan.compacted_keys // 10)
        for _ in range(plan.rounds):
            yield from _round(cluster, plan.compacted_keys)


def _round(cluster: Cluster, keys: int) -> list[Sample]:
    # A second pass, where the keys do not fit in one, must not wait for more dirt.
    topic = admin.create_topic(cluster, 1, 1, {"min.cleanable.dirty.ratio": 0})
    figures = client.measure("compact", topic, keys=keys, records=2 * keys, size=RECORD_BYTES)
    topic.delete()
    scenario = f"compacting {2 * keys * RECORD_BYTES / MB:,.0f} MB with {keys:,} keys"
    peak_bytes = cluster.brokers[0].process.peak_resident_bytes()
    return [
        Sample(scenario, "seconds", figures["seconds"]),
        Sample(scenario, "peak resident MB since the start", peak_bytes / MB),
    ]
