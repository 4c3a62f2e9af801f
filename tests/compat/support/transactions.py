"""Acting as a transactional producer and as a reader of committed records, over the wire."""

from collections.abc import Callable
from typing import Any

from kio.schema.errors import ErrorCode

from compat.support import batches, log
from compat.support.batches import Entry, Sequenced
from compat.support.groups import Group
from harness import admin
from harness.admin import Topic
from harness.cluster import Cluster, Node
from harness.wait import until
from harness.wire import Message

READ_COMMITTED = 1
# Beyond every deadline of a case, so only a case that shortens a timeout sees it expire.
PATIENT_MS = 600_000

# What clients retry.
_PASSING = {
    ErrorCode.concurrent_transactions,
    ErrorCode.coordinator_load_in_progress,
    ErrorCode.coordinator_not_available,
    ErrorCode.not_coordinator,
    ErrorCode.not_enough_replicas,
    ErrorCode.not_leader_or_follower,
}


def _settled(ask: Callable[[], Message]) -> Message:
    return until(
        "the answer is final", lambda: None if (it := ask()).error_code in _PASSING else it
    )


class Producer:
    """With `bumps` it speaks the versions of KIP-890, and otherwise the last before them."""

    def __init__(
        self,
        cluster: Cluster,
        bumps: bool = True,
        transactional_id: str | None = None,
        timeout_ms: int = PATIENT_MS,
    ) -> None:
        self.cluster, self.bumps, self.timeout_ms = cluster, bumps, timeout_ms
        self.id = transactional_id or admin.unique("producer")
        self.producer_id = self.epoch = -1
        self.sequences: dict[tuple[str, int], int] = {}
        self.last_init = self.init()

    @property
    def coordinator(self) -> Node:
        def probe() -> Node | None:
            found = self.cluster.call("find_coordinator", 3, key=self.id, key_type=1)
            return self.cluster.nodes.get(found.node_id)

        return until(f"{self.id} has a coordinator", probe)

    @property
    def identity(self) -> dict[str, Any]:
        return {
            "transactional_id": self.id,
            "producer_id": self.producer_id,
            "producer_epoch": self.epoch,
        }

    def call(self, api: str, version: int, /, **fields: Any) -> Message:
        return _settled(lambda: self.coordinator.call(api, version, **self.identity | fields))

    def _become(self, answer: Message) -> None:
        if not answer.error_code:
            self.producer_id, self.epoch = answer.producer_id, answer.producer_epoch
            self.sequences = {}

    def init(self, version: int = 5) -> ErrorCode:
        answer = self.call("init_producer_id", version, transaction_timeout=self.timeout_ms)
        self._become(answer)
        return ErrorCode(answer.error_code)

    def add(self, topic: Topic, *partitions: int, version: int = 3) -> list[ErrorCode]:
        fields = {f"v3_and_below_{name}": value for name, value in self.identity.items()}
        fields["v3_and_below_topics"] = [{"name": topic.name, "partitions": list(partitions)}]

        def probe() -> list[ErrorCode] | None:
            answer = self.coordinator.call("add_partitions_to_txn", version, **fields)
            results = answer.results_by_topic_v3_and_below[0].results_by_partition
            codes = {it.partition_index: it.partition_error_code for it in results}
            return None if _PASSING & {*codes.values()} else [codes[it] for it in partitions]

        return until("the partitions are added or refused", probe)

    def produce(
        self,
        topic: Topic,
        value: bytes,
        partition: int = 0,
        key: bytes | None = None,
        version: int | None = None,
        age_ms: int = 0,
    ) -> ErrorCode:
        """Sends one record, and adds no partition beforehand."""
        sequence = self.sequences.get((topic.name, partition), 0)
        data = batches.wrap(
            batches.record(value, key=key),
            1,
            attributes=batches.TRANSACTIONAL,
            timestamps=(batches.now_ms() - age_ms,) * 2,
            producer=Sequenced(self.producer_id, self.epoch, sequence),
        )
        request = log.produce_request(topic, data, partition) | {"transactional_id": self.id}
        chosen = version or (12 if self.bumps else 11)
        result = _settled(
            lambda: log.produced(topic.leader(partition).call("produce", chosen, **request))
        )
        if not result.error_code:
            self.sequences[topic.name, partition] = sequence + 1
        return ErrorCode(result.error_code)

    def write(self, topic: Topic, value: bytes, partition: int = 0, **record: Any) -> None:
        if not self.bumps:
            assert self.add(topic, partition) == [ErrorCode.none]
        assert self.produce(topic, value, partition, **record) == ErrorCode.none

    def add_offsets(self, group: Group, version: int = 4) -> ErrorCode:
        return ErrorCode(self.call("add_offsets_to_txn", version, group_id=group.id).error_code)

    def commit_offset(
        self, group: Group, topic: Topic, offset: int, version: int = 5, **member: Any
    ) -> ErrorCode:
        entry = {"partition_index": 0, "committed_offset": offset, "committed_metadata": ""}
        fields = self.identity | {"topics": [{"name": topic.name, "partitions": [entry]}]} | member
        result = _settled(
            lambda: group.call("txn_offset_commit", version, **fields).topics[0].partitions[0]
        )
        return ErrorCode(result.error_code)

    def end(self, commits: bool, version: int | None = None) -> ErrorCode:
        chosen = (5 if self.bumps else 4) if version is None else version
        answer = self.call("end_txn", chosen, committed=commits)
        if chosen >= 5:
            self._become(answer)
        return ErrorCode(answer.error_code)

    def commit(self) -> None:
        assert self.end(True) == ErrorCode.none

    def abort(self) -> None:
        assert self.end(False) == ErrorCode.none

    def describe(self) -> Message:
        def ask() -> Message:
            answer = self.coordinator.call("describe_transactions", 0, transactional_ids=[self.id])
            return answer.transaction_states[0]

        return _settled(ask)

    def await_state(self, state: str) -> None:
        until(f"{self.id} is {state}", lambda: self.describe().transaction_state == state)


def fetch_committed(
    topic: Topic, offset: int = 0, partition: int = 0, version: int = 12, **fields: Any
) -> Message:
    position = log.position(offset, partition, **fields)
    request = log.fetch_request(topic, position, isolation_level=READ_COMMITTED)
    return _settled(lambda: log.fetched(topic.leader(partition).call("fetch", version, **request)))


def read_committed(topic: Topic, partition: int = 0, offset: int = 0, **fields: Any) -> list[Entry]:
    """What a consumer makes of the records below the last stable offset."""
    found: list[Entry] = []
    while True:
        answer = fetch_committed(topic, offset, partition, **fields)
        assert answer.error_code == ErrorCode.none
        served = list(batches.parse(answer.records or b""))
        if not served:
            assert offset >= answer.last_stable_offset
            return found
        listed, skipped = list(answer.aborted_transactions), set[int]()
        for batch in served:
            offset = batch.base_offset + batch.last_offset_delta + 1
            assert offset <= answer.last_stable_offset
            skipped |= {it.producer_id for it in listed if it.first_offset < offset}
            listed = [it for it in listed if it.first_offset >= offset]
            if batch.attributes & batches.CONTROL:
                if any(entry.key == b"\0\0\0\0" for entry in batch.entries()):
                    skipped.discard(batch.producer.producer_id)
            elif batch.producer.producer_id not in skipped:
                found += batch.entries()


def await_stable(topic: Topic, partition: int = 0) -> None:
    def probe() -> bool:
        answer = fetch_committed(topic, log.start_offset(topic) if partition == 0 else 0, partition)
        return not answer.error_code and answer.last_stable_offset == answer.high_watermark

    until(f"{topic.name}-{partition} has no open transaction", probe)


def committed_values(topic: Topic, partition: int = 0, **fields: Any) -> list[bytes | None]:
    """Waits until every transaction in the partition has ended."""
    await_stable(topic, partition)
    return [entry.value for entry in read_committed(topic, partition, **fields)]
