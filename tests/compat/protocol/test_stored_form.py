"""The settings that decide how a batch is stored: its time, its codec, its size and its sync."""

import os

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log, settings
from harness import admin

VALUES = [b"a" * 500, b"", b"b" * 70_000]


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_log_append_time_replaces_the_producers_however_wrong(cluster, codec):
    topic = admin.create_topic(cluster, settings={"message.timestamp.type": "LogAppendTime"})
    before = batches.now_ms()
    result = log.produce(topic, batches.timed_batch(1, 2 * before, codec=codec))
    assert result.error_code == ErrorCode.none
    (stored,) = batches.parse(log.fetch(topic).records)
    assert stored.has_append_time
    assert before <= stored.max_timestamp <= batches.now_ms()
    assert round(result.log_append_time.timestamp() * 1000) == stored.max_timestamp
    found = log.list_offset(topic, before)
    assert (found.offset, found.timestamp) == (0, stored.max_timestamp)


def test_create_time_gives_no_append_time(topic):
    assert log.produce(topic, batches.batch(b"a")).log_append_time is None
    assert not log.stored(topic)[0].has_append_time


@pytest.mark.parametrize("codec", batches.CODECS)
def test_batches_of_any_codec_are_stored_in_the_topics(cluster, codec):
    setting = "uncompressed" if codec == "none" else codec
    topic = admin.create_topic(cluster, settings={"compression.type": setting})
    for sent in batches.CODECS:
        log.append(topic, batches.batch(*VALUES, codec=sent))
    assert [stored.codec for stored in log.stored(topic)] == [codec] * len(batches.CODECS)
    assert [entry.value for entry in log.entries(topic)] == VALUES * len(batches.CODECS)


def test_the_size_limit_holds_for_a_batch_as_it_is_sent_and_as_it_is_stored(cluster):
    topic = admin.create_topic(cluster, settings={"max.message.bytes": 1000})
    shrinks, stays = (batches.batch(it, codec="gzip") for it in (bytes(5000), os.urandom(2000)))
    assert log.produce(topic, shrinks).error_code == ErrorCode.none
    assert log.produce(topic, stays).error_code == ErrorCode.message_too_large
    unpacked = {"max.message.bytes": 1000, "compression.type": "uncompressed"}
    topic = admin.create_topic(cluster, settings=unpacked)
    assert log.produce(topic, shrinks).error_code == ErrorCode.message_too_large
    assert log.end_offset(topic) == 0


@pytest.mark.parametrize("flush", [{"flush.messages": 1}, {"flush.messages": 3}, {"flush.ms": 0}])
def test_records_commit_under_any_flush_setting(topic, flush):
    log.append(topic, batches.batch(b"a"))
    settings.change(topic, flush)
    assert [log.append(topic, batches.batch(b"b")) for _ in range(4)] == [1, 2, 3, 4]
    assert len(log.entries(topic)) == 5


def test_a_write_that_waits_only_for_its_sync_needs_no_timeout(topic):
    settings.change(topic, {"flush.messages": 1})
    request = log.produce_request(topic, batches.batch(b"a"), acks=1) | {"timeout": 0}
    assert log.produced(topic.leader().call("produce", 12, **request)).error_code == ErrorCode.none
