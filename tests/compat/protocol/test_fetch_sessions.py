"""Incremental fetch sessions (KIP-227)."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import log
from compat.support.batches import base_offsets, batch
from compat.support.log import fetch_request, fetched, position
from harness import admin


class Session:
    """Opened on partition 0 of an empty topic."""

    def __init__(self, topic, version):
        self.topic, self.version, self.id = topic, version, 0
        self.opening = self.fetch(0, position())
        self.id = self.opening.session_id

    def fetch(self, epoch, *positions, **fields):
        request = fetch_request(
            self.topic, *positions, session_id=self.id, session_epoch=epoch, **fields
        )
        return self.topic.leader().call("fetch", self.version, **request)


@pytest.fixture(params=[7, 13], ids=["by name", "by id"])
def session(topic, request):
    return Session(topic, request.param)


def test_session_reports_only_what_changed(topic, session):
    assert session.id != 0
    assert fetched(session.opening).high_watermark == 0
    quiet = session.fetch(1)
    assert (quiet.error_code, quiet.session_id, quiet.responses) == (0, session.id, ())
    log.append(topic, batch(b"a"))
    assert base_offsets(fetched(session.fetch(2)).records) == [0]
    assert session.fetch(3, position(1)).responses == ()


def test_session_repeats_records_until_the_position_moves(topic, session):
    log.append(topic, batch(b"a"))
    for epoch in (1, 2):
        assert base_offsets(fetched(session.fetch(epoch)).records) == [0]


def test_session_repeats_a_partition_error(session):
    assert fetched(session.fetch(1, position(9))).error_code == ErrorCode.offset_out_of_range
    assert fetched(session.fetch(2)).error_code == ErrorCode.offset_out_of_range


def test_forgetting_the_last_partition_ends_the_session(topic, session):
    log.append(topic, batch(b"a"))
    forgotten = [{"topic": topic.name, "topic_id": topic.id, "partitions": [0]}]
    answer = session.fetch(1, forgotten_topics_data=forgotten)
    assert (answer.error_code, answer.session_id, answer.responses) == (ErrorCode.none, 0, ())
    assert session.fetch(2).error_code == ErrorCode.fetch_session_id_not_found


def test_wrong_epoch_is_refused_and_the_session_lives_on(session):
    answer = session.fetch(5)
    assert answer.error_code == ErrorCode.invalid_fetch_session_epoch
    assert (answer.session_id, answer.responses) == (0, ())
    assert session.fetch(1).error_code == ErrorCode.none


def test_final_epoch_closes_the_session_with_a_full_fetch(session):
    answer = session.fetch(-1, position())
    assert (answer.session_id, fetched(answer).high_watermark) == (0, 0)
    assert session.fetch(1).error_code == ErrorCode.fetch_session_id_not_found


def test_session_cannot_switch_between_names_and_ids(session):
    session.version = 13 if session.version < 13 else 12
    assert session.fetch(1).error_code == ErrorCode.fetch_session_topic_id_error


def test_every_partition_gets_its_turn_when_far_more_wait_than_fit(cluster):
    count, leader = 400, cluster.brokers[0]
    topic = admin.place_topic(cluster, [leader.id], count)
    for index in range(count):
        log.append(topic, batch(bytes(1000)), index)
    moved, seen, session_id = [position(0, index) for index in range(count)], [], 0
    for epoch in range(count):
        fields = {"session_id": session_id, "session_epoch": epoch, "max_bytes": 20_000}
        answer = leader.call("fetch", 13, **fetch_request(topic, *moved, **fields))
        partitions = (it for told in answer.responses for it in told.partitions)
        served = [it.partition_index for it in partitions if it.records]
        if not served:
            break
        seen += served
        moved, session_id = [position(1, index) for index in served], answer.session_id
    assert sorted(seen) == list(range(count))
