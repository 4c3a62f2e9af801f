"""Highwater with 10,000 and 100,000 partitions of 3 replicas, each with records, on three brokers.

Memory, CPU time and files are those of the broker that has most.
"""

import statistics
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench import observe, partitions, snapshots
from bench.plan import SETTINGS, Plan
from bench.report import MB, Sample
from bench.streams import Figures, Shape, Stream
from harness import admin
from harness.cluster import Cluster, Node, running
from harness.process import Command
from harness.products import Highwater, Product
from harness.wait import until

FACTOR = 10
OPEN_FILES = 20_000
GROWTH = f"growth with {FACTOR} times the partitions"
# These are compared between the sizes.
GROWING = tuple(
    f"{stage}, {unit}"
    for stage in ("creation", "failover", "restart", "snapshot")
    for unit in ("s", "peak MB")
)
BUSY = Shape(producers=1, value=1024, batch=1)


@dataclass(frozen=True)
class _Limited(Highwater):
    def server_command(self, config: Path) -> Command:
        return ["prlimit", f"--nofile={OPEN_FILES}", *super().server_command(config)]


def scenario_of(count: int) -> str:
    return f"{count:,} partitions"


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    if not isinstance(product, Highwater):
        raise ValueError("scale is for Highwater alone")
    for _ in range(plan.rounds):
        sizes: list[Figures] = []
        for count in (plan.partitions, FACTOR * plan.partitions):
            sizes.append({})
            with running(_Limited(product.binary), partitions.TOPOLOGY, SETTINGS) as cluster:
                for measure, value in _stages(cluster, plan, count):
                    sizes[-1][measure] = value
                    yield Sample(scenario_of(count), measure, value)
        small, large = sizes
        yield from (Sample(GROWTH, it, large[it] / small[it]) for it in GROWING)


def _stages(cluster: Cluster, plan: Plan, count: int) -> Iterator[tuple[str, float]]:
    brokers, (controller,) = cluster.brokers, cluster.controllers
    alone = _busy_p99_seconds(cluster, plan)
    with partitions.sweeper(cluster) as sweep:
        yield "creation, s", partitions.create(sweep, count)["seconds"]
        yield "creation, peak MB", _peak_mb(brokers)
        files = max(map(observe.open_files, brokers))

        yield "% of a core when idle", 100 * _idle_share(brokers, 15 * plan.idle_seconds)
        yield "resident MB when idle", max(it.process.resident_bytes() for it in brokers) / MB
        beside = _busy_p99_seconds(cluster, plan)
        yield "a busy partition's p99 ms, alone", alone * 1e3
        yield "a busy partition's p99 ms, beside them", beside * 1e3
        yield "a busy partition's p99 ÷ alone", beside / alone

        yield "failover, s", partitions.fail_over(cluster, sweep)[0]
        yield "failover, peak MB", _peak_mb(cluster.live_brokers)

        started_at = time.time()
        brokers[-1].start()
        yield "restart, s", sweep.do("await-replicas")["unix_seconds"] - started_at
        yield "restart, peak MB", _peak_mb(brokers[-1:])
        sweep.do("verify")
    yield "peak MB", _peak_mb(brokers)
    yield "open files", max(files, *map(observe.open_files, brokers))

    def change() -> bool:
        topics = [admin.creatable(admin.unique("change"), replicas=1)]
        answer = cluster.call("create_topics", 7, topics=topics, timeout=admin.TIMEOUT_MS)
        return not answer.topics[0].error_code

    # Leaders stay where they are, so that nothing else makes snapshots.
    controller.reconfigure({"auto.leader.rebalance.enable": "false"})
    snapshots.restart_eager(controller)
    until("the controller makes changes", change)
    seconds, size = snapshots.time_one(controller, change)
    yield "snapshot, s", seconds
    yield "snapshot, MB", size / MB
    yield "snapshot, peak MB", _peak_mb([controller])


def _peak_mb(nodes: Iterable[Node]) -> float:
    """Of their whole lives so far."""
    return max(node.process.peak_resident_bytes() for node in nodes) / MB


def _idle_share(nodes: list[Node], seconds: float) -> float:
    """Over so many seconds, after resting as long."""
    time.sleep(seconds)
    before = [node.process.cpu_seconds() for node in nodes]
    time.sleep(seconds)
    spent = (node.process.cpu_seconds() - had for node, had in zip(nodes, before, strict=True))
    return max(spent) / seconds


def _busy_p99_seconds(cluster: Cluster, plan: Plan) -> float:
    """From when a record is due until it is consumed. The median of three spells."""
    with Stream(admin.create_topic(cluster), BUSY) as stream:
        pace = {"seconds": plan.round_seconds, "rate": plan.paced_rate, "tails": 1}
        return statistics.median(stream.do("write", **pace)["p99_seconds"] for _ in range(3))
