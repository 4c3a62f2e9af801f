"""Produce: acknowledgements, routing and what gets stored."""

import uuid
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log
from compat.support.batches import batch
from compat.support.versions import SERVED
from harness import admin
from harness.wait import until
from harness.wire import HOST


@pytest.mark.parametrize("version", SERVED["produce"])
def test_produce_assigns_consecutive_offsets(topic, version):
    log.append(topic, batch(b"a", b"b"))
    result = log.produce(topic, batch(b"c"), version=version)
    assert (result.error_code, result.base_offset) == (ErrorCode.none, 2)
    assert result.log_append_time is None
    if version >= 5:
        assert result.log_start_offset == 0
    if version >= 8:
        assert (result.record_errors, result.error_message) == ((), None)
    assert batches.base_offsets(log.fetch(topic).records) == [0, 2]


@pytest.mark.parametrize("codec", batches.CODECS)
def test_batch_is_stored_as_sent_but_for_offset_and_epoch(topic, codec):
    sent = batch(b"a" * 500, b"b" * 500, codec=codec)
    log.append(topic, batch(b"first"))
    log.append(topic, sent)
    (original,) = batches.parse(sent)
    assert log.stored(topic)[1] == replace(original, base_offset=1, leader_epoch=0)


def test_java_snappy_framing_is_read_across_blocks(topic):
    body = batches.java_snappy(batches.records([b"x" * 700] * 10), block_bytes=1024)
    log.append(topic, batches.wrap(body, 10, attributes=batches.CODECS["snappy"]))
    assert log.end_offset(topic) == 10


def test_acks_all_is_answered_once_every_replica_has_the_batch(cluster, topic):
    log.append(topic, batch(b"a"))
    copies = {log.stored_bytes(topic, node) for node in cluster.brokers}
    assert [batches.base_offsets(copy) for copy in copies] == [[0]]


def test_acks_zero_gets_no_answer(topic):
    with topic.leader().connect() as connection:
        connection.send("produce", 9, **log.produce_request(topic, batch(b"a"), acks=0))
        # An answer to the first request would arrive here, under the wrong correlation id.
        answer = connection.call("produce", 9, **log.produce_request(topic, batch(b"b")))
    assert log.produced(answer).base_offset == 1


def test_acks_zero_closes_the_connection_on_error(topic):
    with topic.follower().connect() as connection:
        connection.send("produce", 9, **log.produce_request(topic, batch(b"a"), acks=0))
        assert connection.closes_without_answer()


def test_acks_one_becomes_readable(topic):
    answer = topic.leader().call("produce", 9, **log.produce_request(topic, batch(b"a"), acks=1))
    assert log.produced(answer).base_offset == 0
    until("the record is below the high watermark", lambda: log.end_offset(topic) == 1)


def test_other_acks_are_refused(topic):
    answer = topic.leader().call("produce", 9, **log.produce_request(topic, batch(b"a"), acks=2))
    result = log.produced(answer)
    assert (result.error_code, result.base_offset) == (ErrorCode.invalid_required_acks, -1)


def test_pipelined_requests_are_appended_and_answered_in_order(topic):
    requests = [log.produce_request(topic, batch(b"v"), acks=acks) for acks in [-1, 1] * 10]
    with topic.leader().connect() as connection:
        pending = [connection.send("produce", 9, **request) for request in requests]
        offsets = [log.produced(connection.receive(each)).base_offset for each in pending]
    assert offsets == list(range(20))


def test_follower_refuses_and_names_the_leader(topic):
    leader = topic.leader()
    request = log.produce_request(topic, batch(b"a"))

    def refusal():
        # A follower has no hint to give until it has opened its replica.
        answer = topic.follower().call("produce", 10, **request)
        return answer.node_endpoints and answer

    answer = until("the follower names the leader", refusal)
    result = log.produced(answer)
    assert (result.error_code, result.base_offset) == (ErrorCode.not_leader_or_follower, -1)
    assert (result.current_leader.leader_id, result.current_leader.leader_epoch) == (leader.id, 0)
    endpoints = [(each.node_id, each.host, each.port) for each in answer.node_endpoints]
    assert endpoints == [(leader.id, HOST, leader.port)]


@pytest.mark.parametrize(
    ("version", "expected"),
    [(12, ErrorCode.unknown_topic_or_partition), (13, ErrorCode.unknown_topic_id)],
)
def test_unknown_topic_is_refused(topic, version, expected):
    unknown = replace(topic, name="never-created", id=uuid.uuid4())
    answer = topic.leader().call("produce", version, **log.produce_request(unknown, batch(b"a")))
    result = log.produced(answer)
    assert (result.error_code, result.base_offset, result.log_start_offset) == (expected, -1, -1)


def test_partitions_of_one_request_succeed_and_fail_apart(topic):
    request = log.produce_request(topic, batch(b"a"))
    request["topic_data"][0]["partition_data"].append({"index": 5, "records": batch(b"b")})
    results = topic.leader().call("produce", 9, **request).responses[0].partition_responses
    assert {result.index: result.error_code for result in results} == {
        0: ErrorCode.none,
        5: ErrorCode.unknown_topic_or_partition,
    }


def test_minimum_isr_is_capped_by_the_replica_count(cluster):
    topic = admin.create_topic(cluster, replicas=1, settings={"min.insync.replicas": 2})
    assert log.produce(topic, batch(b"a")).error_code == ErrorCode.none


def test_segments_roll_and_are_named_for_their_first_offset(cluster):
    topic = admin.create_topic(cluster, settings={"segment.bytes": 1 << 20})
    for _ in range(5):
        log.append(topic, batch(b"x" * 400_000))
    assert [path.name for path in log.segments(topic)] == [f"{n:020}.log" for n in (0, 2, 4)]
    for offset in range(5):
        assert batches.base_offsets(log.fetch(topic, offset).records)[0] == offset
