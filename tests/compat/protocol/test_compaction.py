"""What compaction keeps, as a consumer sees it."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log, settings
from compat.support.batches import Entry, Sequenced, keyed_batch
from compat.support.compaction import await_left, compacted_topic, fill_until, left
from harness.wait import until

DAY_MS = 86_400_000


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_a_record_without_a_key_is_refused_with_its_batch(cluster, codec):
    topic = compacted_topic(cluster)
    records = [(b"k", b"a"), (None, b"b")] * 2
    result = log.produce(topic, keyed_batch(*records, codec=codec))
    assert result.error_code == ErrorCode.invalid_record
    assert [error.batch_index for error in result.record_errors] == [1, 3]
    assert log.append(topic, keyed_batch((b"", b"an empty key is a key"))) == 0


def test_the_last_record_of_each_key_stays_at_its_offset_and_in_its_codec(cluster):
    topic, expected = compacted_topic(cluster), []
    for codec in batches.CODECS:
        key = codec.encode()
        pairs = (key, b"old"), (key, b"new"), (b"shared", key)
        expected.append(Entry(log.append(topic, keyed_batch(*pairs, codec=codec)) + 1, key, b"new"))
    await_left(topic, [*expected, Entry(14, b"shared", b"zstd")])
    for entry in expected:
        first, *_ = batches.parse(log.fetch(topic, entry.offset).records)
        assert first.codec == entry.key.decode()
    assert log.start_offset(topic) == 0


def test_a_tombstone_outlives_its_key_until_its_own_time_is_up(cluster):
    kept, brief = (compacted_topic(cluster, {"delete.retention.ms": ms}) for ms in (DAY_MS, 0))
    for topic in (kept, brief):
        log.append(topic, keyed_batch((b"gone", b"a"), (b"stays", b"b")))
        log.append(topic, keyed_batch((b"gone", None)))
    await_left(brief, [Entry(1, b"stays", b"b")])
    await_left(kept, [Entry(1, b"stays", b"b"), Entry(2, b"gone", None)])


def test_young_records_are_spared_until_the_lag_is_lifted(cluster):
    spared, control = (
        compacted_topic(cluster, {"min.compaction.lag.ms": ms}) for ms in (DAY_MS, 0)
    )
    for topic in (spared, control):
        log.append(topic, keyed_batch((b"k", b"old"), (b"k", b"new")))
        fill_until(topic, "the segment is closed", lambda topic=topic: len(log.segments(topic)) > 1)
    await_left(control, [Entry(1, b"k", b"new")])
    assert len(left(spared)) == 2
    settings.change(spared, {"min.compaction.lag.ms": 0})
    await_left(spared, [Entry(1, b"k", b"new")])


def test_the_greatest_lag_forces_compaction_of_a_log_that_is_never_dirty_enough(cluster):
    lazy = {"min.cleanable.dirty.ratio": "1", "segment.ms": DAY_MS, "max.compaction.lag.ms": 200}
    topic = compacted_topic(cluster, lazy)
    log.append(topic, keyed_batch((b"k", b"old"), (b"k", b"new")))
    await_left(topic, [Entry(1, b"k", b"new")])


def test_a_producer_goes_on_after_all_its_records_are_compacted_away(cluster):
    topic, producer_id = compacted_topic(cluster), log.init_producer(cluster).producer_id
    first = keyed_batch((b"k", b"old"), producer=Sequenced(producer_id, 0, 0))
    log.append(topic, first)
    log.append(topic, keyed_batch((b"k", b"new")))
    await_left(topic, [Entry(1, b"k", b"new")])
    assert log.append(topic, first) == 0
    assert (
        log.append(topic, keyed_batch((b"k", b"next"), producer=Sequenced(producer_id, 0, 1))) > 1
    )


def test_with_both_policies_even_the_last_record_of_a_key_expires(cluster):
    topic = compacted_topic(cluster, {"cleanup.policy": "compact,delete"})
    log.append(topic, keyed_batch((b"k", b"old"), (b"k", b"new")))
    await_left(topic, [Entry(1, b"k", b"new")])
    settings.change(topic, {"retention.ms": 1})
    end = log.end_offset(topic)
    until("the log is empty", lambda: log.start_offset(topic) == end)


def test_records_without_keys_go_once_their_topic_is_compacted(cluster):
    topic = compacted_topic(cluster, {"cleanup.policy": "delete"})
    log.append(topic, keyed_batch((None, b"a"), (b"k", b"b")))
    settings.change(topic, {"cleanup.policy": "compact"})
    await_left(topic, [Entry(1, b"k", b"b")])
