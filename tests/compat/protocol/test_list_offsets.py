"""ListOffsets, and OffsetForLeaderEpoch under a first leader."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log
from compat.support.versions import SERVED
from harness import admin

START = batches.now_ms() - 60_000


@pytest.fixture(scope="module")
def timed(cluster):
    """Offsets 0 to 5, whose times are out of order, the last three in a compressed batch."""
    topic = admin.create_topic(cluster, settings={"index.interval.bytes": 1})
    log.append(topic, batches.timed_batch(START, START + 20, START + 10))
    log.append(topic, batches.timed_batch(START + 30, START + 50, START + 40, codec="gzip"))
    return topic


def found(result):
    assert result.error_code == ErrorCode.none
    return result.offset, result.timestamp, result.leader_epoch


@pytest.mark.parametrize("version", SERVED["list_offsets"])
def test_earliest_latest_and_by_time(timed, version):
    results = [log.list_offset(timed, at, version) for at in (log.EARLIEST, log.LATEST, START + 1)]
    assert [(result.error_code, result.offset, result.timestamp) for result in results] == [
        (ErrorCode.none, 0, -1),
        (ErrorCode.none, 6, -1),
        (ErrorCode.none, 1, START + 20),
    ]


@pytest.mark.parametrize(
    ("asked", "offset", "at"), [(-5, 0, 0), (0, 0, 0), (10, 1, 20), (21, 3, 30), (40, 4, 50)]
)
def test_time_finds_the_first_record_at_or_after_it(timed, asked, offset, at):
    assert found(log.list_offset(timed, START + asked)) == (offset, START + at, 0)


def test_time_after_the_last_record_finds_nothing(timed):
    assert found(log.list_offset(timed, START + 51)) == (-1, -1, -1)


@pytest.mark.parametrize(
    ("special", "in_timed", "in_empty"),
    [
        (log.LATEST, (6, -1, 0), (0, -1, 0)),
        (log.EARLIEST, (0, -1, 0), (0, -1, 0)),
        (log.MAX_TIMESTAMP, (4, START + 50, 0), (-1, -1, -1)),
        (log.EARLIEST_LOCAL, (0, -1, 0), (0, -1, 0)),
        (log.LATEST_TIERED, (-1, -1, -1), (-1, -1, -1)),
    ],
)
def test_special_timestamps(timed, topic, special, in_timed, in_empty):
    assert found(log.list_offset(timed, special)) == in_timed
    assert found(log.list_offset(topic, special)) == in_empty


@pytest.mark.parametrize(
    ("special", "version"),
    [(log.MAX_TIMESTAMP, 6), (log.EARLIEST_LOCAL, 7), (log.LATEST_TIERED, 8), (-99, 10)],
)
def test_special_timestamp_needs_its_version(timed, special, version):
    result = log.list_offset(timed, special, version)
    assert (result.error_code, result.offset) == (ErrorCode.unsupported_version, -1)


def test_list_offsets_refusals(timed):
    refusals = {
        ErrorCode.not_leader_or_follower: {"node": timed.follower()},
        ErrorCode.unknown_topic_or_partition: {"partition_index": 5},
        ErrorCode.unknown_leader_epoch: {"current_leader_epoch": 1},
    }
    for expected, fields in refusals.items():
        result = log.list_offset(timed, log.LATEST, **fields)
        assert result.error_code == expected
        assert (result.offset, result.timestamp, result.leader_epoch) == (-1, -1, -1)


@pytest.mark.parametrize("version", SERVED["offset_for_leader_epoch"])
def test_current_epoch_ends_at_the_log_end(timed, version):
    result = log.epoch_end(timed, 0, version)
    assert (result.error_code, result.leader_epoch, result.end_offset) == (ErrorCode.none, 0, 6)


@pytest.mark.parametrize("epoch", [-1, 1])
def test_epoch_that_never_was_has_no_end(timed, epoch):
    result = log.epoch_end(timed, epoch)
    assert (result.error_code, result.leader_epoch, result.end_offset) == (ErrorCode.none, -1, -1)


def test_offset_for_leader_epoch_refusals(timed):
    refusals = {
        ErrorCode.not_leader_or_follower: {"node": timed.follower()},
        ErrorCode.unknown_topic_or_partition: {"partition": 5},
        ErrorCode.unknown_leader_epoch: {"current_leader_epoch": 1},
    }
    for expected, fields in refusals.items():
        result = log.epoch_end(timed, 0, **fields)
        assert (result.error_code, result.leader_epoch, result.end_offset) == (expected, -1, -1)
