"""Where a log starts and its segments end: retention, rolling and DeleteRecords."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log, settings
from compat.support.versions import SERVED
from harness import admin
from harness.admin import TIMEOUT_MS
from harness.wait import until

HOUR_MS = 3_600_000
# Two of these do not fit in the smallest segment.
LARGE = bytes(600_000)
SMALL_SEGMENTS = {"segment.bytes": 1 << 20}


def bases(topic, node=None):
    return [int(path.stem) for path in log.segments(topic, node)]


def await_start(topic, offset):
    until(f"the log starts at {offset}", lambda: log.start_offset(topic) == offset)


def test_a_segment_ends_before_the_batch_that_would_overfill_it(cluster):
    topic = admin.create_topic(cluster, settings=SMALL_SEGMENTS)
    for value in (LARGE, b"small", LARGE):
        log.append(topic, batches.batch(value))
    assert bases(topic) == [0, 2]


def test_a_segment_ends_once_it_is_old(topic):
    log.append(topic, batches.batch(b"a"))
    log.append(topic, batches.batch(b"b"))
    assert bases(topic) == [0]
    settings.change(topic, {"segment.ms": 50})
    until("a segment starts", lambda: log.append(topic, batches.batch(b"c")) in bases(topic))


def test_retention_by_size_keeps_at_least_that_much_on_every_replica(cluster):
    topic = admin.create_topic(cluster, settings=SMALL_SEGMENTS | {"retention.bytes": 1_500_000})
    for _ in range(5):
        log.append(topic, batches.batch(LARGE))
    await_start(topic, 2)
    for node in cluster.brokers:
        until(f"broker {node.id} has let go", lambda node=node: bases(topic, node) == [2, 3, 4])
    assert log.fetch(topic, 1).error_code == ErrorCode.offset_out_of_range
    assert (log.fetch(topic, 2).log_start_offset, log.start_offset(topic)) == (2, 2)


def test_retention_by_time_stops_at_the_first_segment_with_a_young_record(cluster):
    topic = admin.create_topic(cluster, settings=SMALL_SEGMENTS)
    now = batches.now_ms()
    for age_hours in (3, 2, 0, 3):
        at = now - age_hours * HOUR_MS
        log.append(topic, batches.wrap(batches.record(LARGE), 1, timestamps=(at, at)))
    assert log.start_offset(topic) == 0
    settings.change(topic, {"retention.ms": HOUR_MS})
    await_start(topic, 2)
    assert [entry.offset for entry in log.entries(topic)] == [2, 3]


def test_a_log_that_has_expired_whole_is_empty_and_its_offsets_go_on(cluster):
    topic = admin.create_topic(cluster, settings={"retention.ms": HOUR_MS})
    old = batches.now_ms() - 2 * HOUR_MS
    log.append(topic, batches.timed_batch(old, old))
    await_start(topic, 2)
    assert (log.end_offset(topic), log.entries(topic)) == (2, [])
    result = log.produce(topic, batches.batch(b"a"))
    assert (result.base_offset, result.log_start_offset) == (2, 2)


def delete_records(topic, offset, version=2, node=None, partition=0, timeout=TIMEOUT_MS):
    entry = {"name": topic.name, "partitions": [{"partition_index": partition, "offset": offset}]}
    node = node or topic.leader()
    answer = node.call("delete_records", version, topics=[entry], timeout=timeout)
    (result,) = answer.topics[0].partitions
    return result.error_code, result.low_watermark


@pytest.mark.parametrize("version", SERVED["delete_records"])
def test_deleting_records_moves_the_start_even_into_a_batch_and_never_back(topic, version):
    log.append(topic, batches.batch(b"a", b"b", b"c"))
    log.append(topic, batches.batch(b"d"))
    assert delete_records(topic, 2, version) == (ErrorCode.none, 2)
    assert [entry.value for entry in log.entries(topic)] == [b"c", b"d"]
    assert log.fetch(topic, 1).error_code == ErrorCode.offset_out_of_range
    assert log.list_offset(topic, 0).offset == 2
    assert delete_records(topic, 1, version) == (ErrorCode.none, 2)
    assert delete_records(topic, -1, version) == (ErrorCode.none, 4)
    assert log.append(topic, batches.batch(b"e")) == 4


def test_one_replica_deletes_records_without_a_timeout(cluster):
    topic = admin.create_topic(cluster, replicas=1, settings={"min.insync.replicas": 1})
    log.append(topic, batches.batch(b"a"))
    assert delete_records(topic, 1, timeout=0) == (ErrorCode.none, 1)


def test_bad_deletions_are_refused(topic):
    log.append(topic, batches.batch(b"a"))
    assert delete_records(topic, 2) == (ErrorCode.offset_out_of_range, -1)
    assert delete_records(topic, -2) == (ErrorCode.offset_out_of_range, -1)
    assert delete_records(topic, 1, partition=1) == (ErrorCode.unknown_topic_or_partition, -1)
    assert delete_records(topic, 1, node=topic.follower()) == (ErrorCode.not_leader_or_follower, -1)
    assert log.start_offset(topic) == 0


def test_records_are_deleted_only_where_the_policy_deletes(cluster):
    for policy, expected in {
        "compact": (ErrorCode.policy_violation, -1),
        "compact,delete": (ErrorCode.none, 1),
    }.items():
        topic = admin.create_topic(cluster, settings={"cleanup.policy": policy})
        log.append(topic, batches.keyed_batch((b"k", b"v")))
        assert delete_records(topic, 1) == expected
