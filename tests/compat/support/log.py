"""Writing to and reading from a partition, over the wire and on disk."""

from pathlib import Path
from typing import Any

from kio.schema.errors import ErrorCode

from compat.support import batches
from harness.admin import TIMEOUT_MS, Topic
from harness.cluster import Cluster, Node
from harness.wait import until
from harness.wire import Message

LATEST, EARLIEST, MAX_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED = -1, -2, -3, -4, -5

Fields = dict[str, Any]


def produce_request(topic: Topic, data: bytes | None, partition: int = 0, acks: int = -1) -> Fields:
    partitions = [{"index": partition, "records": data}]
    entry = {"name": topic.name, "topic_id": topic.id, "partition_data": partitions}
    return {"acks": acks, "timeout": TIMEOUT_MS, "topic_data": [entry]}


def produced(answer: Message) -> Message:
    """The one partition in a Produce response."""
    (topic,) = answer.responses
    (partition,) = topic.partition_responses
    return partition


def produce(topic: Topic, data: bytes | None, partition: int = 0, version: int = 12) -> Message:
    request = produce_request(topic, data, partition)
    return produced(topic.leader(partition).call("produce", version, **request))


def append(topic: Topic, data: bytes, partition: int = 0) -> int:
    """Produces a batch that must be accepted, and returns its offset."""
    result = produce(topic, data, partition)
    assert result.error_code == ErrorCode.none
    return int(result.base_offset)


def position(offset: int = 0, partition: int = 0, **fields: Any) -> Fields:
    """A partition's entry in a Fetch request."""
    return {
        "partition": partition,
        "fetch_offset": offset,
        "partition_max_bytes": 1 << 20,
        **fields,
    }


def fetch_request(topic: Topic, *positions: Fields, **fields: Any) -> Fields:
    entry = {"topic": topic.name, "topic_id": topic.id, "partitions": list(positions)}
    topics = [entry] if positions else []
    return {"max_wait": 0, "min_bytes": 1, "topics": topics, "forgotten_topics_data": [], **fields}


def fetched(answer: Message) -> Message:
    """The one partition in a Fetch response."""
    (topic,) = answer.responses
    (partition,) = topic.partitions
    return partition


def fetch(topic: Topic, offset: int = 0, version: int = 12, **fields: Any) -> Message:
    request = fetch_request(topic, position(offset, **fields))
    return fetched(topic.leader().call("fetch", version, **request))


def list_offset(
    topic: Topic,
    timestamp: int,
    version: int = 10,
    node: Node | None = None,
    isolation_level: int = 0,
    **fields: Any,
) -> Message:
    partitions = [{"partition_index": 0, "timestamp": timestamp, **fields}]
    answer = (node or topic.leader()).call(
        "list_offsets",
        version,
        replica_id=-1,
        isolation_level=isolation_level,
        timeout=TIMEOUT_MS,
        topics=[{"name": topic.name, "partitions": partitions}],
    )
    return answer.topics[0].partitions[0]


def end_offset(topic: Topic) -> int:
    return int(list_offset(topic, LATEST).offset)


def start_offset(topic: Topic) -> int:
    return int(list_offset(topic, EARLIEST).offset)


def entries(topic: Topic) -> list[batches.Entry]:
    """The records of a small log from its start on, as a consumer gets them."""
    found: list[batches.Entry] = []
    offset, end = start_offset(topic), end_offset(topic)
    while offset < end:
        served = list(batches.parse(fetch(topic, offset).records or b""))
        assert served, f"nothing is served at offset {offset} of {end}"
        found += (entry for one in served for entry in one.entries() if entry.offset >= offset)
        offset = served[-1].base_offset + served[-1].last_offset_delta + 1
    return found


def epoch_end(
    topic: Topic, epoch: int, version: int = 4, node: Node | None = None, **fields: Any
) -> Message:
    partitions = [{"partition": 0, "leader_epoch": epoch, **fields}]
    answer = (node or topic.leader()).call(
        "offset_for_leader_epoch",
        version,
        replica_id=-1,
        topics=[{"topic": topic.name, "partitions": partitions}],
    )
    return answer.topics[0].partitions[0]


def init_producer(cluster: Cluster, version: int = 5, **fields: Any) -> Message:
    """A broker may have to get a block of ids first, and says so with a retriable error."""

    def probe() -> Message:
        answer = cluster.call(
            "init_producer_id", version, transactional_id=None, transaction_timeout=1000, **fields
        )
        return None if answer.error_code == ErrorCode.coordinator_load_in_progress else answer

    return until("the broker has producer ids", probe)


def segments(topic: Topic, node: Node | None = None) -> list[Path]:
    """The segment files of partition 0, by default on its leader."""
    return sorted(((node or topic.leader()).data / f"{topic.name}-0").glob("*.log"))


def stored_bytes(topic: Topic, node: Node | None = None) -> bytes:
    return b"".join(path.read_bytes() for path in segments(topic, node))


def stored(topic: Topic) -> list[batches.Stored]:
    return list(batches.parse(stored_bytes(topic)))
