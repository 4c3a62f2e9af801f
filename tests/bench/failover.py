"""kill -9 on a partition's leader, and on a group's coordinator, under steady load.

The load client fails the run if an acknowledged record or commit is lost, repeated or moved.
"""

import sys
import time
from collections.abc import Callable, Iterator

from bench.client import Load
from bench.plan import SETTINGS, Plan
from bench.report import Sample
from harness import admin
from harness.admin import Topic
from harness.cluster import Cluster, Node, Topology, running
from harness.products import Product
from harness.wait import until

TOPOLOGIES = {"3+3 nodes": Topology.split(3, 3), "3 combined": Topology.combined(3)}
COMMITTED_PARTITIONS = 16


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    for name, topology in TOPOLOGIES.items():
        with running(product, topology, SETTINGS) as cluster:
            yield from _kill_leaders(cluster, f"leader killed, {name}", plan)
            yield from _kill_coordinators(cluster, f"coordinator killed, {name}", plan)


def _kill_leaders(cluster: Cluster, scenario: str, plan: Plan) -> Iterator[Sample]:
    topic = admin.create_topic(cluster)
    with Load("steady-writes", topic) as load:
        for _ in range(plan.kills):
            yield _kill(cluster, scenario, load, topic.leader, topic.name)
        yield Sample(scenario, "records read back", load.result()["checked"])
    until("the replicas' logs are identical", lambda: _replicas_agree(topic), interval_seconds=0.5)


def _kill_coordinators(cluster: Cluster, scenario: str, plan: Plan) -> Iterator[Sample]:
    topic = admin.create_topic(cluster, COMMITTED_PARTITIONS)
    group = admin.unique("group")

    def coordinator() -> Node:
        return admin.coordinator(cluster, group)

    with Load("steady-commits", topic, group=group) as load:
        for _ in range(plan.kills):
            yield _kill(cluster, scenario, load, coordinator, "__consumer_offsets")
        yield Sample(scenario, "commits checked", load.result()["checked"])


def _kill(
    cluster: Cluster, scenario: str, load: Load, choose: Callable[[], Node], topic_name: str
) -> Sample:
    """Times one outage, and returns once the victim is back in the topic's ISRs."""
    load.next_success()
    admin.await_topic(cluster, topic_name)
    victim = choose()
    note = ", also active controller" if victim is admin.active_controller(cluster) else ""
    killed_at = time.time()
    victim.kill()
    outage_ms = (load.next_success() - killed_at) * 1e3
    print(f"  {scenario}: node {victim.id}{note}: {outage_ms:.0f} ms", file=sys.stderr)
    cluster.start()
    admin.await_topic(cluster, topic_name)
    return Sample(scenario, f"ms to resume{note}", outage_ms)


def _replicas_agree(topic: Topic) -> bool:
    folders = (node.data / f"{topic.name}-0" for node in topic.cluster.brokers)
    logs = {b"".join(path.read_bytes() for path in sorted(it.glob("*.log"))) for it in folders}
    return len(logs) == 1 and all(logs)
