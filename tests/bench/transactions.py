"""Producers that run one small transaction after another, over three brokers."""

from collections.abc import Iterator

from bench import client
from bench.plan import SETTINGS, Plan
from bench.report import Sample
from harness import admin
from harness.cluster import Cluster, Topology, running
from harness.products import Product

# Each transaction writes one record of 1 KiB to each.
PARTITIONS = 3
PROTOCOLS = {"bumping": "KIP-890", "classic": "older protocol"}


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    with running(product, Topology.combined(3), SETTINGS) as cluster:
        # Rounds that do not count let Kafka create its internal topic and compile its hot paths.
        for protocol in PROTOCOLS:
            _round(cluster, 5 * plan.transaction_seconds, plan.transactors, protocol)
        for protocol in PROTOCOLS:
            for producers in (1, plan.transactors):
                for _ in range(plan.rounds):
                    yield from _round(cluster, plan.transaction_seconds, producers, protocol)


def _round(cluster: Cluster, seconds: float, producers: int, protocol: str) -> list[Sample]:
    figures = client.measure(
        "transactions",
        admin.create_topic(cluster, PARTITIONS),
        group=admin.unique("producer"),
        members=producers,
        protocol=protocol,
        duration=f"{seconds}s",
    )
    scenario = f"{producers} producer{'s' * (producers > 1)}, {PROTOCOLS[protocol]}"
    # Connecting and reading back are in this CPU time too.
    cpu_seconds = figures["server_cpu_seconds"] / figures["transactions"]
    return [
        Sample(scenario, "transactions/s", figures["transactions"] / figures["seconds"]),
        *(
            Sample(scenario, f"{name} {rank} ms", figures[f"{key}_{rank}_seconds"] * 1e3)
            for key, name in (("commit", "commit"), ("whole", "whole transaction"))
            for rank in ("p50", "p99")
        ),
        Sample(scenario, "server CPU µs/transaction", cpu_seconds * 1e6),
    ]
