"""Reassigning partition 0 of a topic, over the wire."""

from typing import Any

from kio.schema.errors import ErrorCode

from compat.support import batches, log
from harness import admin
from harness.admin import TIMEOUT_MS, Topic
from harness.wait import until

# A throttled follower gets one fetch of 1 MiB at once, and then about one in ten seconds.
HEAVY_BATCHES = 12


def make_heavy(topic: Topic) -> None:
    """Writes more than a throttled copy gets through while a case looks at it."""
    for _ in range(HEAVY_BATCHES):
        log.append(topic, batches.batch(bytes(900_000)))


def reassign(
    topic: Topic, replicas: list[int] | None, version: int = 1, partition: int = 0, **fields: Any
) -> ErrorCode:
    entry = {
        "name": topic.name,
        "partitions": [{"partition_index": partition, "replicas": replicas}],
    }
    answer = topic.cluster.call(
        "alter_partition_reassignments", version, topics=[entry], timeout=TIMEOUT_MS, **fields
    )
    assert answer.error_code == ErrorCode.none
    return ErrorCode(answer.responses[0].partitions[0].error_code)


def moving(topic: Topic) -> tuple[list[int], list[int], list[int]] | None:
    """All replicas, those being added, and those being removed."""
    asked = [{"name": topic.name, "partition_indexes": [0]}]
    for entry in topic.cluster.call("list_partition_reassignments", 0, topics=asked).topics:
        for move in entry.partitions:
            return [*move.replicas], [*move.adding_replicas], [*move.removing_replicas]
    return None


def await_replicas(topic: Topic, replicas: list[int]) -> None:
    def arrived() -> bool:
        (partition,) = topic.partitions()
        return [*partition.replica_nodes] == replicas and not moving(topic)

    until(f"{topic.name} is on {replicas}", arrived)
    admin.await_topic(topic.cluster, topic.name)
