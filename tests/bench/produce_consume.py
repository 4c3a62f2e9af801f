"""Writes 1 KiB records with acks=all as fast as they are taken, then reads them back."""

import os
from collections.abc import Iterator

from bench import client
from bench.plan import SETTINGS, Plan
from bench.report import GB, MB, Sample
from harness import admin
from harness.cluster import Cluster, Topology, running
from harness.products import Product
from harness.wait import until

RECORD_BYTES = 1024
PARTITIONS = 6


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    for replicas in (1, 3):
        with running(product, Topology.combined(replicas), SETTINGS) as cluster:
            # A whole round that does not count lets the JVM compile its hot paths.
            _round(cluster, plan, replicas)
            for _ in range(plan.rounds):
                yield from _round(cluster, plan, replicas)


def _round(cluster: Cluster, plan: Plan, replicas: int) -> list[Sample]:
    topic = admin.create_topic(cluster, PARTITIONS, replicas)
    records = plan.stored_bytes // (replicas * PARTITIONS * RECORD_BYTES)
    payload_bytes = records * PARTITIONS * RECORD_BYTES
    samples = []
    for mode in ("produce", "consume"):
        figures = client.measure(mode, topic, records=records, size=RECORD_BYTES)
        scenario = f"{mode}, replication factor {replicas}"
        cpu_per_gb = figures["server_cpu_seconds"] / (payload_bytes / GB)
        samples += [
            Sample(scenario, "MB/s", payload_bytes / MB / figures["seconds"]),
            Sample(scenario, "server CPU s/GB", cpu_per_gb),
            Sample(scenario, "resident MB", cluster.resident_bytes() / MB),
        ]
    topic.delete()
    until("the topic has left the disks", lambda: not _holds(cluster, topic.name))
    return samples


def _holds(cluster: Cluster, name: str) -> bool:
    # os.walk passes over a folder that vanishes under it.
    folders = (folder for node in cluster.brokers for folder, _, _ in os.walk(node.data))
    return any(name in folder for folder in folders)
