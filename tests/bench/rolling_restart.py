"""Stops and starts every node in turn, under steady writes to partitions led by every broker.

No partition is without a leader for longer than the slowest write takes. The load client fails
the run if a send fails, or if a record is lost, repeated or moved.
"""

from collections.abc import Iterator

from bench.client import Load
from bench.failover import TOPOLOGIES
from bench.plan import SETTINGS, Plan
from bench.report import Sample
from harness import admin
from harness.cluster import running
from harness.products import Product

PARTITIONS = 6
OFFSETS_TOPIC = "__consumer_offsets"


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    for name, topology in TOPOLOGIES.items():
        scenario = f"rolling restart, {name}"
        with running(product, topology, SETTINGS) as cluster:
            admin.coordinator(cluster, "creates the offsets topic")
            for _ in range(plan.rounds):
                topic = admin.create_topic(cluster, PARTITIONS)
                with Load("steady-writes", topic) as load:
                    for node in cluster.nodes.values():
                        load.next_success()
                        node.process.terminate()
                        node.kill()
                        cluster.start()
                        admin.await_topic(cluster, topic.name)
                        admin.await_topic(cluster, OFFSETS_TOPIC)
                        admin.await_voters(cluster)
                    figures = load.result()
                yield Sample(scenario, "ms for the slowest write", figures["slowest_seconds"] * 1e3)
                yield Sample(scenario, "records read back", figures["checked"])
