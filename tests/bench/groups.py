"""Many small groups and one large one: time to a stable assignment, then commits per second."""

from collections.abc import Iterator

from bench import client
from bench.plan import SETTINGS, Plan
from bench.report import MB, Sample
from harness import admin
from harness.admin import Topic
from harness.cluster import Topology, running
from harness.products import Product


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    with running(product, Topology.combined(1), SETTINGS) as cluster:
        # Kafka creates its offsets topic on the first request, which no round should pay for.
        admin.coordinator(cluster, "first")
        for groups, members in ((plan.groups, 1), (1, plan.members)):
            topic = admin.create_topic(cluster, partitions=members, replicas=1)
            for protocol in ("classic", "consumer"):
                # A round that does not count lets the JVM compile its hot paths.
                _round(topic, plan, groups, members, protocol)
                for _ in range(plan.rounds):
                    yield from _round(topic, plan, groups, members, protocol)


def _round(topic: Topic, plan: Plan, groups: int, members: int, protocol: str) -> list[Sample]:
    figures = client.measure(
        "groups",
        topic,
        group=admin.unique("group"),
        groups=groups,
        members=members,
        protocol=protocol,
        duration=f"{plan.commit_seconds}s",
    )
    shape = f"{groups:,} groups" if groups > 1 else f"a group of {members}"
    scenario = f"{shape}, {protocol} protocol"
    # Joining and leaving are in this CPU time too.
    cpu_per_commit = figures["server_cpu_seconds"] / figures["commits"]
    return [
        Sample(scenario, "s to stable", figures["stable_seconds"]),
        Sample(scenario, "commits/s", figures["commits"] / figures["commit_seconds"]),
        Sample(scenario, "server CPU µs/commit", cpu_per_commit * 1e6),
        Sample(scenario, "resident MB", topic.cluster.resident_bytes() / MB),
    ]
