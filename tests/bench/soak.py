"""Three combined nodes under all the writes that they take, with groups reading behind.

Retention holds the logs to a size. The first quarter of the time is for reaching that, and the
last quarter is compared with the second.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack

from bench import observe
from bench.plan import SETTINGS, Plan
from bench.records import RETENTION, retained
from bench.report import GB, MB, Sample
from bench.streams import KEYED, LARGE, SINGLE, Figures, Stream
from harness import admin
from harness.admin import Topic
from harness.cluster import Cluster, Topology, running
from harness.products import Product
from harness.wait import until

SCENARIO = "soak"
# Each load's shape, its partitions, and the bytes that each keeps.
LOADS = ((LARGE, 6, 64 << 20), (KEYED, 100, 2 << 20), (SINGLE, 6, 2 << 20))
WATCHED = ("resident MB", "open files", "files on disk", "MB on disk")
SHRINKS = "kafka_server_replicamanager_isrshrinks_total"
LOOKS = 120


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    settings = {**SETTINGS, **RETENTION}
    with running(product, Topology.combined(3), settings) as cluster, ExitStack() as stack:
        topics = [admin.create_topic(cluster, count, 3, retained(size)) for _, count, size in LOADS]
        streams = [
            stack.enter_context(Stream(topic, load[0], trimmed=True))
            for topic, load in zip(topics, LOADS, strict=True)
        ]
        term, epochs = _term(cluster), _leader_epochs(topics)
        for stream in streams:
            stream.begin("write", seconds=2 * plan.soak_seconds, tails=1, grouped=True)
        looks: list[Figures] = []
        started, ticks = time.monotonic(), observe.core_ticks()
        # A client ends at its first error. Then the counts below may say why.
        while len(looks) < LOOKS and all(stream.is_running() for stream in streams):
            due = started + plan.soak_seconds * (len(looks) + 1) / LOOKS
            time.sleep(max(0, due - time.monotonic()))
            looks.append(_look(cluster))
            if len(looks) % 6 == 0:
                seen = ", ".join(f"{value:,.0f} {name}" for name, value in looks[-1].items())
                print(f"  at {time.monotonic() - started:.0f} s: {seen}", file=sys.stderr)
        busy, idle = (now - then for now, then in zip(observe.core_ticks(), ticks, strict=True))
        shrinks = sum(observe.metric(node, SHRINKS) for node in cluster.brokers)
        yield Sample(SCENARIO, "ISR shrinks", shrinks)
        yield Sample(SCENARIO, "controller elections", _term(cluster) - term)
        yield Sample(SCENARIO, "leader changes", _leader_epochs(topics) - epochs)
        for stream in streams:
            stream.begin("stop")
        results = [stream.figures() for stream in streams]

    yield Sample(SCENARIO, "minutes", max(it["seconds"] for it in results) / 60)
    yield Sample(SCENARIO, "% of all cores", 100 * busy / (busy + idle))
    yield Sample(SCENARIO, "GB written", sum(it["batch_bytes"] for it in results) / GB)
    yield Sample(
        SCENARIO, "GB read and checked", sum(it["batch_bytes_read"] for it in results) / GB
    )
    quarter = LOOKS // 4
    for measure in WATCHED:
        early = statistics.median(look[measure] for look in looks[quarter : 2 * quarter])
        late = statistics.median(look[measure] for look in looks[-quarter:])
        yield Sample(SCENARIO, f"{measure}, last quarter", late)
        yield Sample(SCENARIO, f"{measure}, last ÷ second quarter", late / early)


def _look(cluster: Cluster) -> Figures:
    cluster.require_running()
    sizes = [size for node in cluster.brokers for size in observe.stored_sizes(node)]
    return {
        "resident MB": cluster.resident_bytes() / MB,
        "open files": sum(map(observe.open_files, cluster.brokers)),
        "files on disk": len(sizes),
        "MB on disk": sum(sizes) / MB,
    }


def _term(cluster: Cluster) -> int:
    def probe() -> int | None:
        answer = cluster.call("describe_quorum", 0, topics=admin.METADATA_PARTITION)
        if answer.error_code or answer.topics[0].partitions[0].error_code:
            return None
        return int(answer.topics[0].partitions[0].leader_epoch)

    return until("the quorum has a leader", probe)


def _leader_epochs(topics: list[Topic]) -> int:
    """Every broker leads some of these partitions, so fencing any one shows here."""
    return sum(partition.leader_epoch for topic in topics for partition in topic.partitions())
