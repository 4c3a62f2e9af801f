"""Three combined nodes under all the writes that they take, with groups reading behind.

Retention holds the logs to a size. The first quarter of the time is for reaching that, and the
last quarter is compared with the second.
"""

import os
import statistics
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
WATCHED = ("resident MB", "open files", "files on disk")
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
        started = time.monotonic()
        # A client ends at its first error. Then the counts below may say why.
        while len(looks) < LOOKS and all(stream.is_running() for stream in streams):
            due = started + plan.soak_seconds * (len(looks) + 1) / LOOKS
            time.sleep(max(0, due - time.monotonic()))
            looks.append(_look(cluster))
        yield Sample(SCENARIO, "controller elections", _term(cluster) - term)
        yield Sample(SCENARIO, "leader changes", _leader_epochs(topics) - epochs)
        for stream in streams:
            stream.begin("stop")
        results = [stream.figures() for stream in streams]

    seconds = max(it["seconds"] for it in results)
    spent = max(it["server_cpu_seconds"] for it in results)
    spent += sum(it["client_cpu_seconds"] for it in results)
    yield Sample(SCENARIO, "minutes", seconds / 60)
    yield Sample(SCENARIO, "% of all cores", 100 * spent / seconds / len(os.sched_getaffinity(0)))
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
    folders = (names for node in cluster.brokers for _, _, names in os.walk(node.data))
    return {
        "resident MB": cluster.resident_bytes() / MB,
        "open files": sum(map(observe.open_files, cluster.brokers)),
        "files on disk": sum(map(len, folders)),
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
