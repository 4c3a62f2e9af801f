"""Batches that a broker must refuse, leaving its log as it was."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log
from compat.support.batches import CODECS, Sequenced, batch, compress, record, sized, varint, wrap
from harness import admin

HOUR_MS = 3_600_000
GOOD = batch(b"a", b"b")
ONE = record(b"a")
# A record's attributes, timestamp delta and offset delta, then a null key.
START = b"\0\0\0" + sized(None)


def gzipped(body, count):
    return wrap(compress("gzip", body), count, attributes=CODECS["gzip"])


REFUSED = {
    "bad crc": (GOOD[:-2] + b"X" + GOOD[-1:], ErrorCode.corrupt_message),
    "length below a header": (GOOD[:8] + b"\0\0\0\x05" + GOOD[12:], ErrorCode.corrupt_message),
    "unknown magic": (wrap(ONE, 1, magic=3), ErrorCode.corrupt_message),
    "old magic": (wrap(ONE, 1, magic=1), ErrorCode.invalid_record),
    "no batch": (b"", ErrorCode.invalid_record),
    "cut-off batch": (GOOD[:-1], ErrorCode.invalid_record),
    "two batches": (GOOD + GOOD, ErrorCode.invalid_record),
    "no records": (wrap(b"", 0), ErrorCode.invalid_record),
    "base offset not zero": (wrap(ONE, 1, base_offset=5), ErrorCode.invalid_record),
    "count against last offset": (wrap(ONE, 1, last_offset_delta=3), ErrorCode.invalid_record),
    "fewer records than counted": (wrap(ONE, 2), ErrorCode.invalid_record),
    "more records than counted": (wrap(ONE + record(b"b", 1), 1), ErrorCode.invalid_record),
    "impossible count": (wrap(ONE, 2**31 - 1), ErrorCode.invalid_record),
    "record beyond the batch": (wrap(varint(500) + START, 1), ErrorCode.invalid_record),
    "value beyond the record": (wrap(sized(START + varint(500)), 1), ErrorCode.invalid_record),
    "negative header count": (
        wrap(sized(START + sized(b"a") + varint(-2)), 1),
        ErrorCode.invalid_record,
    ),
    "null header key": (
        wrap(sized(START + sized(b"a") + varint(1) + sized(None) + sized(b"v")), 1),
        ErrorCode.invalid_record,
    ),
    "control batch": (wrap(ONE, 1, attributes=batches.CONTROL), ErrorCode.invalid_record),
    "producer without a sequence": (
        batch(b"a", producer=Sequenced(1, 0, -1)),
        ErrorCode.invalid_record,
    ),
    "compressed surplus record": (gzipped(ONE + record(b"b", 1), 1), ErrorCode.invalid_record),
}


@pytest.fixture(scope="module")
def topic(cluster):
    settings = {
        "max.message.bytes": 2000,
        "message.timestamp.before.max.ms": HOUR_MS,
        "message.timestamp.after.max.ms": HOUR_MS,
    }
    return admin.create_topic(cluster, settings=settings)


def refusal(topic, data, version=12):
    before = log.stored_bytes(topic)
    result = log.produce(topic, data, version=version)
    assert result.error_code != ErrorCode.none
    assert result.base_offset == -1
    assert log.stored_bytes(topic) == before
    return result


@pytest.mark.parametrize("name", REFUSED)
def test_malformed_batch_is_refused(topic, name):
    data, expected = REFUSED[name]
    assert refusal(topic, data).error_code == expected


# Kafka meets most of these as unexpected exceptions, so its exact code is no rule to follow.
BAD_CONTENT = (ErrorCode.unknown_server_error, ErrorCode.corrupt_message, ErrorCode.invalid_record)
UNREADABLE = {
    **{f"not codec {n}": wrap(b"never compressed", 1, attributes=n) for n in (1, 2, 3, 4, 7)},
    "offset gap": gzipped(ONE + record(b"b", 5), 2),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_bad_compressed_content_is_refused(topic, name):
    assert refusal(topic, UNREADABLE[name]).error_code in BAD_CONTENT


def test_decompression_bomb_is_refused(cluster):
    bomb = wrap(compress("zstd", bytes(256 << 20)), 1, attributes=CODECS["zstd"])
    result = refusal(admin.create_topic(cluster), bomb)
    assert result.error_code in (*BAD_CONTENT, ErrorCode.message_too_large)


def test_size_limit_counts_the_whole_batch(topic):
    overhead = len(batch(b"x" * 1000)) - 1000
    assert log.produce(topic, batch(b"x" * (2000 - overhead))).error_code == ErrorCode.none
    too_large = batch(b"x" * (2001 - overhead))
    assert refusal(topic, too_large).error_code == ErrorCode.message_too_large


def test_size_limit_applies_after_compression(topic):
    assert log.produce(topic, batch(b"x" * 100_000, codec="gzip")).error_code == ErrorCode.none


def test_batch_larger_than_a_segment_is_refused(cluster):
    settings = {"segment.bytes": 1 << 20, "max.message.bytes": 4 << 20}
    topic = admin.create_topic(cluster, settings=settings)
    assert refusal(topic, batch(b"x" * (2 << 20))).error_code == ErrorCode.record_list_too_large


def test_zstd_needs_produce_version_seven(topic):
    result = refusal(topic, batch(b"a", codec="zstd"), version=6)
    assert result.error_code == ErrorCode.unsupported_compression_type


@pytest.mark.parametrize("shift_ms", [-2 * HOUR_MS, 2 * HOUR_MS])
def test_timestamp_out_of_range_names_its_record(topic, shift_ms):
    now = batches.now_ms()
    result = refusal(topic, batches.timed_batch(now, now + shift_ms, now))
    assert result.error_code == ErrorCode.invalid_timestamp
    assert [error.batch_index for error in result.record_errors] == [1]


def test_wrong_maximum_timestamp_is_corrected(topic):
    now = batches.now_ms()
    offset = log.append(topic, wrap(ONE + record(b"b", 1, 500), 2, timestamps=(now, now)))
    (stored,) = batches.parse(log.fetch(topic, offset).records)
    assert stored.max_timestamp == now + 500
