"""How long a large plan takes to make, and how closely a plan's copies keep to their throttle.

Both are Highwater's alone, so Kafka gives no figures.
"""

import json
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import client
from bench.client import Load
from bench.plan import SETTINGS, Plan
from bench.report import GB, MB, Sample
from harness import admin
from harness.cluster import Cluster, Topology, running
from harness.process import output_of
from harness.products import Highwater, Product

BROKERS = 100
# For each kind of cluster: its racks, how many of its brokers are new, and how strongly its
# partitions crowd on the first brokers. With three racks, one has 34 brokers and two have 33.
CLUSTERS = {"skewed": (5, 0, 1.3), "20 new brokers": (5, 20, 1.0), "3 racks, 50 new": (3, 50, 1.0)}

PARTITIONS = 24
RECORD_BYTES = 1024
# The fill copies a quarter of what is stored, so the throttle is set for it to take this long.
FILL_SECONDS = 15


def snapshot(partitions: int, racks: int, new: int, crowding: float) -> dict[str, Any]:
    """Three replicas in three racks, with sizes and rates that have long tails."""
    rng = random.Random(1)
    used = [range(rack, BROKERS - new, racks) for rack in range(racks)]

    def partition(index: int) -> dict[str, Any]:
        produce = int(20_000 * rng.lognormvariate(0, 1.5))
        return {
            "topic": f"topic-{index // 50}",
            "partition": index % 50,
            "replicas": [
                rack[int(len(rack) * rng.random() ** crowding)] for rack in rng.sample(used, 3)
            ],
            "size_bytes": int(GB * rng.lognormvariate(0, 1.2)),
            "produce_bytes_per_sec": produce,
            "consume_bytes_per_sec": int(produce * rng.uniform(0, 4)),
            "growth_bytes_per_sec": produce // 100,
        }

    return {
        "brokers": [
            {"id": node, "rack": f"rack-{node % racks}", "disk_capacity_bytes": 32 * 10**12}
            for node in range(BROKERS)
        ],
        "partitions": [partition(index) for index in range(partitions)],
    }


def plan_offline(product: Product, plan: Plan) -> Iterator[Sample]:
    """The whole command: reading the file, planning, and printing JSON."""
    if not isinstance(product, Highwater):
        return
    partitions = plan.planned_partitions
    for name, shape in CLUSTERS.items():
        scenario = f"plan, {partitions:,} partitions, {name}"
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "snapshot.json"
            file.write_text(json.dumps(snapshot(partitions, *shape)))
            for _ in range(plan.rounds):
                started = time.perf_counter()
                printed = output_of(
                    [product.binary, "balance", "plan", "--snapshot", file, "--json"]
                )
                yield Sample(scenario, "seconds", time.perf_counter() - started)
                proposal = json.loads(printed)
                yield Sample(scenario, "moves", len(proposal["partitions"]))
                yield Sample(scenario, "worst load before", max(proposal["before"].values()))
                yield Sample(scenario, "worst load after", max(proposal["after"].values()))


def fill_and_decommission(product: Product, plan: Plan) -> Iterator[Sample]:
    """The load client fails the run if a send fails, or if a record is lost, repeated or moved."""
    if isinstance(product, Highwater):
        for _ in range(plan.rounds):
            yield from _fill_and_decommission(product, plan)


def _fill_and_decommission(product: Highwater, plan: Plan) -> Iterator[Sample]:
    settings = {**SETTINGS, "load.window.ms": 2000, "offsets.topic.num.partitions": 1}
    with running(product, Topology.split(1, 4), settings) as cluster:
        old = [node.id for node in cluster.brokers[:3]]
        stored, written = (_create(cluster, old, count) for count in (PARTITIONS, 3))
        records = plan.stored_bytes // (3 * PARTITIONS * RECORD_BYTES)
        client.measure("produce", stored, records=records, size=RECORD_BYTES)
        throttle = max(plan.stored_bytes // 4 // FILL_SECONDS, int(MB))
        flags = ["--throttle", str(throttle), "--concurrency", "32", "--growth-days", "0", "--json"]
        commands = {
            "fill a fourth broker": ["balance", "apply", "--no-measure"],
            "decommission a broker": ["cluster", "decommission", str(old[0])],
        }
        with Load("steady-writes", written) as load:
            for scenario, command in commands.items():
                # What came before must leave the window, or it would count as load.
                time.sleep(3)
                load.next_success()
                target = ["--bootstrap-server", cluster.bootstrap]
                ended = json.loads(output_of([product.binary, *command, *flags, *target]))
                seconds = (ended["plan"]["ended_at_ms"] - ended["plan"]["started_at_ms"]) / 1e3
                rate = _busiest_bytes(ended["proposal"]["partitions"]) / seconds
                yield Sample(scenario, "MB/s of the busiest broker", rate / MB)
                yield Sample(scenario, "copy rate ÷ throttle", rate / throttle)
            load.next_success()
            figures = load.result()
        yield Sample("both", "ms for the slowest write", figures["slowest_seconds"] * 1e3)
        yield Sample("both", "records read back", figures["checked"])


def _create(cluster: Cluster, brokers: list[int], partitions: int) -> admin.Topic:
    entry = admin.creatable(admin.unique("topic"), -1, -1)
    entry["assignments"] = [
        {"partition_index": index, "broker_ids": brokers[index % 3 :] + brokers[: index % 3]}
        for index in range(partitions)
    ]
    cluster.call("create_topics", 7, topics=[entry], timeout=admin.TIMEOUT_MS)
    return admin.await_topic(cluster, entry["name"])


def _busiest_bytes(moves: list[dict[str, Any]]) -> int:
    """The most that one broker sends or receives, which is what the throttle limits."""
    totals: Counter[tuple[str, int]] = Counter()
    for move in moves:
        added = set(move["replicas"]) - set(move["from"])
        totals["sends", move["from"][0]] += move["bytes"]
        for broker in added:
            totals["receives", broker] += move["bytes"] // len(added)
    return max(totals.values())
