"""Fetch without sessions."""

import uuid
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from compat.support import log
from compat.support.batches import base_offsets, batch
from compat.support.log import fetch_request, fetched, position
from compat.support.versions import SERVED
from harness import admin
from harness.wait import until
from harness.wire import HOST

# Far beyond the socket's deadline: a fetch that waits it out fails its case.
FOREVER_MS = 600_000


@pytest.fixture(scope="module")
def filled(cluster):
    """Holds the batches [0, 1] and [2, 3]."""
    topic = admin.create_topic(cluster)
    log.append(topic, batch(b"a", b"b"))
    log.append(topic, batch(b"c", b"d"))
    return topic


def assert_failed(partition, expected):
    assert partition.error_code == expected
    offsets = (partition.high_watermark, partition.last_stable_offset, partition.log_start_offset)
    assert offsets == (-1, -1, -1)
    # librdkafka rejects a response whose records are null.
    assert partition.records == b""


@pytest.mark.parametrize("version", SERVED["fetch"])
def test_fetch_returns_the_stored_bytes(filled, version):
    partition = log.fetch(filled, version=version)
    assert partition.error_code == ErrorCode.none
    assert (partition.high_watermark, partition.last_stable_offset) == (4, 4)
    assert partition.records == log.stored_bytes(filled)
    if version >= 5:
        assert partition.log_start_offset == 0
    if version >= 11:
        assert partition.preferred_read_replica == -1
    if version >= 12:
        assert (partition.diverging_epoch.epoch, partition.current_leader.leader_id) == (-1, -1)


@pytest.mark.parametrize(("offset", "expected"), [(1, [0, 2]), (2, [2]), (3, [2])])
def test_fetch_inside_a_batch_returns_all_of_it(filled, offset, expected):
    assert base_offsets(log.fetch(filled, offset).records) == expected


def test_fetch_at_the_end_returns_empty_records_not_null(filled):
    partition = log.fetch(filled, 4)
    assert (partition.error_code, partition.records) == (ErrorCode.none, b"")


def test_first_batch_is_returned_above_the_partition_limit(filled):
    assert base_offsets(log.fetch(filled, partition_max_bytes=1).records) == [0]


def test_only_the_first_partition_with_data_exceeds_the_response_limit(cluster):
    topic = admin.create_topic(cluster, partitions=9)
    leader = topic.leader()
    empty, *full = (p.partition_index for p in topic.partitions() if p.leader_id == leader.id)
    for index in full:
        log.append(topic, batch(b"a"), index)
    positions = (position(0, index) for index in (empty, *full))
    answer = leader.call("fetch", 12, **fetch_request(topic, *positions, max_bytes=1))
    partitions = answer.responses[0].partitions
    assert [base_offsets(partition.records) for partition in partitions] == [[], [0], []]


@pytest.mark.parametrize(("isolation_level", "expected"), [(0, None), (1, ())])
def test_aborted_list_is_only_for_read_committed(filled, isolation_level, expected):
    request = fetch_request(filled, position(), isolation_level=isolation_level)
    partition = fetched(filled.leader().call("fetch", 12, **request))
    assert partition.aborted_transactions == expected
    assert base_offsets(partition.records) == [0, 2]


@pytest.mark.parametrize("offset", [-1, 5])
def test_offset_outside_the_log_is_refused_without_waiting(filled, offset):
    request = fetch_request(filled, position(offset), max_wait=FOREVER_MS)
    answer = filled.leader().call("fetch", 12, **request)
    assert_failed(fetched(answer), ErrorCode.offset_out_of_range)


@pytest.mark.parametrize(
    ("version", "expected"),
    [(12, ErrorCode.unknown_topic_or_partition), (13, ErrorCode.unknown_topic_id)],
)
def test_unknown_topic_is_refused(filled, version, expected):
    request = fetch_request(replace(filled, name="never-created", id=uuid.uuid4()), position())
    answer = filled.leader().call("fetch", version, **request)
    assert answer.error_code == ErrorCode.none
    assert_failed(fetched(answer), expected)


def test_unknown_partition_is_refused(filled):
    assert_failed(log.fetch(filled, partition=5), ErrorCode.unknown_topic_or_partition)


def test_epoch_from_the_future_is_unknown(filled):
    assert_failed(log.fetch(filled, current_leader_epoch=1), ErrorCode.unknown_leader_epoch)


def test_follower_refuses_consumers_before_version_eleven(filled):
    answer = filled.follower().call("fetch", 10, **fetch_request(filled, position()))
    assert_failed(fetched(answer), ErrorCode.not_leader_or_follower)


def test_broker_without_a_replica_names_the_leader(cluster):
    topic = admin.create_topic(cluster, replicas=1)
    leader = topic.leader()
    answer = topic.follower().call("fetch", 16, **fetch_request(topic, position()))
    assert_failed(fetched(answer), ErrorCode.not_leader_or_follower)
    hint = fetched(answer).current_leader
    assert (hint.leader_id, hint.leader_epoch) == (leader.id, 0)
    endpoints = [(each.node_id, each.host, each.port) for each in answer.node_endpoints]
    assert endpoints == [(leader.id, HOST, leader.port)]


def test_long_poll_ends_when_records_arrive(topic):
    with topic.leader().connect() as connection:
        request = fetch_request(topic, position(), max_wait=FOREVER_MS)
        pending = connection.send("fetch", 12, **request)
        log.append(topic, batch(b"a"))
        assert base_offsets(fetched(connection.receive(pending)).records) == [0]


def test_long_poll_waits_for_the_minimum_bytes(topic):
    with topic.leader().connect() as connection:
        request = fetch_request(topic, position(), max_wait=FOREVER_MS, min_bytes=1000)
        pending = connection.send("fetch", 12, **request)
        log.append(topic, batch(b"small"))
        log.append(topic, batch(b"x" * 1000))
        assert base_offsets(fetched(connection.receive(pending)).records) == [0, 1]


def test_long_poll_returns_what_there_is_when_time_is_up(filled):
    request = fetch_request(filled, position(2), max_wait=100, min_bytes=1 << 20)
    assert base_offsets(fetched(filled.leader().call("fetch", 12, **request)).records) == [2]


def test_long_poll_holds_back_later_answers_on_its_connection(filled):
    with filled.leader().connect() as connection:
        first = connection.send("fetch", 12, **fetch_request(filled, position(4), max_wait=200))
        second = connection.send("api_versions", 0)
        assert fetched(connection.receive(first)).records == b""
        assert connection.receive(second).error_code == ErrorCode.none


def test_deleted_topic_is_not_served_by_its_old_id(cluster, topic):
    leader = topic.leader()
    topic.delete()

    def code():
        return fetched(leader.call("fetch", 13, **fetch_request(topic, position()))).error_code

    until("the id is unknown", lambda: code() == ErrorCode.unknown_topic_id)
