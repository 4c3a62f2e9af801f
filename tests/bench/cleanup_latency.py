"""Produce latency at a fixed rate, with and without retention and compaction running, on one node.

Two more producers fill two other topics in both cases. Only those topics' settings differ: they
keep everything, or one is cut by size and the other compacted whenever a segment closes.
"""

from collections.abc import Iterator

from bench.client import Load
from bench.plan import SETTINGS, Plan
from bench.report import MB, Sample
from harness import admin
from harness.admin import Topic
from harness.cluster import Cluster, Settings, Topology, running
from harness.products import Product

RECORD_BYTES = 1000
PARTITIONS = 6
EAGER: Settings = {
    "log.cleaner.backoff.ms": 50,
    "log.retention.check.interval.ms": 200,
    # Kafka would start retention after half a minute.
    "log.initial.task.delay.ms": 0,
}


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    with running(product, Topology.combined(1), {**SETTINGS, **EAGER}) as cluster:
        # A round that does not count lets the JVM compile its hot paths.
        _round(cluster, plan, cleans=True)
        for _ in range(plan.rounds):
            yield from _round(cluster, plan, cleans=False)
            yield from _round(cluster, plan, cleans=True)


def _round(cluster: Cluster, plan: Plan, *, cleans: bool) -> list[Sample]:
    rate, duration = 10 * plan.paced_rate, f"{plan.paced_seconds}s"
    records = int(rate * plan.paced_seconds)
    written_bytes = records * RECORD_BYTES
    segments: Settings = {"segment.bytes": max(1 << 20, written_bytes // 25)}
    policies: list[Settings] = [
        {"retention.bytes": written_bytes // 5},
        {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0},
    ]
    cut, compacted = (
        admin.create_topic(cluster, 1, 1, {**segments, **(policy if cleans else {})})
        for policy in policies
    )
    timed = admin.create_topic(cluster, PARTITIONS, 1)
    filling = {"rate": rate, "duration": duration, "size": RECORD_BYTES, "linger": "10ms"}
    with (
        Load("paced", cut, **filling) as first,
        Load("paced", compacted, keys=records // 4, **filling) as second,
        Load("paced", timed, rate=plan.paced_rate, duration=duration, size=RECORD_BYTES) as load,
    ):
        figures = load.result()
        first.result()
        second.result()

    scenario = f"{plan.paced_rate:,} records/s {'with' if cleans else 'without'} cleanup"
    samples = [
        Sample(scenario, f"ms, {name}", figures[f"{name}_seconds"] * 1e3)
        for name in ("p50", "p99", "slowest")
    ]
    for name, topic in (("retention", cut), ("compaction", compacted)) if cleans else ():
        removed_bytes = written_bytes - _size_bytes(topic)
        if removed_bytes <= 0:
            raise RuntimeError(f"{name} has removed nothing, so the round shows nothing")
        samples.append(Sample(scenario, f"MB removed by {name}", removed_bytes / MB))
    for topic in (cut, compacted, timed):
        topic.delete()
    return samples


def _size_bytes(topic: Topic) -> int:
    asked = [{"topic": topic.name, "partitions": [0]}]
    folders = topic.cluster.call("describe_log_dirs", 2, topics=asked).results
    return sum(p.partition_size for it in folders for t in it.topics for p in t.partitions)
