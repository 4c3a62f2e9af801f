"""What readers are shown of open and aborted transactions."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, compaction, log
from compat.support.transactions import (
    READ_COMMITTED,
    Producer,
    await_stable,
    committed_values,
    fetch_committed,
    read_committed,
)
from compat.support.versions import SERVED
from harness import admin


@pytest.fixture(scope="module")
def mixed(cluster):
    """Offset 0 is committed, 2 is aborted, 4 is in an open transaction, and 5 is in none."""
    topic, producer = admin.create_topic(cluster), Producer(cluster)
    for value, commits in [(b"committed", True), (b"aborted", False)]:
        producer.write(topic, value)
        assert producer.end(commits) == ErrorCode.none
    producer.write(topic, b"open")
    assert log.append(topic, batches.timed_batch(batches.now_ms() + 60_000)) == 5
    return topic, producer.producer_id


@pytest.mark.parametrize("version", SERVED["fetch"])
def test_only_a_reader_of_committed_records_is_stopped_and_told_of_aborts(mixed, version):
    topic, producer_id = mixed
    stable, everything = fetch_committed(topic, version=version), log.fetch(topic, version=version)
    assert batches.base_offsets(stable.records) == [0, 1, 2, 3]
    assert [(it.producer_id, it.first_offset) for it in stable.aborted_transactions] == [
        (producer_id, 2)
    ]
    assert batches.base_offsets(everything.records) == [0, 1, 2, 3, 4, 5]
    assert everything.aborted_transactions is None
    assert {(it.last_stable_offset, it.high_watermark) for it in (stable, everything)} == {(4, 6)}


def test_a_reader_past_the_stable_offset_waits_without_an_error(mixed):
    answer = fetch_committed(mixed[0], 5)
    assert (answer.error_code, answer.records or b"") == (ErrorCode.none, b"")


def test_offsets_are_looked_up_below_the_stable_offset(mixed):
    def look_up(timestamp):
        answers = (log.list_offset(mixed[0], timestamp, isolation_level=it) for it in (0, 1))
        return [answer.offset for answer in answers]

    assert look_up(log.LATEST) == [6, 4]
    *_, last = batches.parse(log.fetch(mixed[0]).records)
    assert look_up(last.max_timestamp) == [5, -1]
    assert log.list_offset(mixed[0], last.max_timestamp, isolation_level=1).timestamp == -1


def test_interleaved_transactions_read_alike_with_any_fetch_size(cluster, topic):
    producers = [Producer(cluster, bumps=bool(nth % 2)) for nth in range(3)]
    expected = []
    for turn in range(4):
        for _ in range(2):
            for nth, producer in enumerate(producers):
                producer.write(topic, b"%d %d" % (turn, nth))
                expected += [b"%d %d" % (turn, nth)] * ((turn + nth) % 2)
        for nth, producer in enumerate(producers):
            assert producer.end(bool((turn + nth) % 2)) == ErrorCode.none
    for size in (1, 200, 1 << 20):
        assert committed_values(topic, partition_max_bytes=size) == expected


def test_a_commit_ends_the_wait_of_a_reader(producer, topic):
    producer.write(topic, b"a")
    request = log.fetch_request(topic, log.position(), isolation_level=READ_COMMITTED)
    with topic.leader().connect() as connection:
        pending = connection.send("fetch", 12, **request | {"max_wait": 600_000})
        producer.commit()
        assert batches.base_offsets(log.fetched(connection.receive(pending)).records) == [0, 1]


def test_compaction_drops_aborted_records_and_lets_none_replace_a_committed_one(cluster):
    topic, producer = compaction.compacted_topic(cluster), Producer(cluster)
    for value, commits in [(b"replaced", True), (b"kept", True), (b"aborted", False)]:
        producer.write(topic, value, key=b"key")
        assert producer.end(commits) == ErrorCode.none
    await_stable(topic)
    # No part of the segment that holds an open transaction is compacted.
    newest = log.segments(topic)[-1]
    compaction.fill_until(topic, "a new segment begins", lambda: log.segments(topic)[-1] > newest)
    producer.write(topic, b"open", key=b"key")

    def values():
        return [entry.value for entry in log.entries(topic) if entry.key == b"key"]

    compaction.fill_until(topic, "two values are left", lambda: len(values()) <= 2)
    assert values() == [b"kept", b"open"]
    assert [entry.value for entry in read_committed(topic) if entry.key == b"key"] == [b"kept"]


@pytest.mark.disruptive
def test_transactions_outlive_their_coordinator_and_their_leaders(cluster):
    topic, producer = admin.create_topic(cluster, partitions=3), Producer(cluster)
    for value, commits in [(b"aborted", False), (b"open", None)]:
        for partition in range(3):
            producer.write(topic, value, partition)
        assert commits is None or producer.end(commits) == ErrorCode.none
    producer.coordinator.kill()
    try:
        admin.await_topic(cluster, topic.name)
        assert [read_committed(topic, partition) for partition in range(3)] == [[], [], []]
        producer.commit()
        assert [committed_values(topic, partition) for partition in range(3)] == [[b"open"]] * 3
    finally:
        cluster.start()
        admin.await_topic(cluster, "__transaction_state")
