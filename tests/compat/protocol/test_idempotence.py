"""Producer ids, epochs and sequences."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import log
from compat.support.batches import Sequenced, batch
from compat.support.versions import SERVED


@pytest.fixture
def send(cluster, topic):
    """Produces two records as one new producer, and returns the error code and the offset."""
    producer_id = log.init_producer(cluster).producer_id

    def send(sequence, epoch=0):
        data = batch(b"a", b"b", producer=Sequenced(producer_id, epoch, sequence))
        result = log.produce(topic, data)
        return result.error_code, result.base_offset

    return send


@pytest.mark.parametrize("version", SERVED["init_producer_id"])
def test_each_producer_gets_its_own_id(cluster, version):
    first, second = log.init_producer(cluster, version), log.init_producer(cluster, version)
    assert (first.error_code, first.producer_epoch) == (ErrorCode.none, 0)
    assert first.producer_id >= 0
    assert first.producer_id != second.producer_id


def test_known_producer_without_transactions_gets_a_new_id(cluster):
    first = log.init_producer(cluster)
    second = log.init_producer(cluster, producer_id=first.producer_id, producer_epoch=0)
    assert second.producer_id not in (-1, first.producer_id)
    assert second.producer_epoch == 0


def test_producer_id_without_an_epoch_is_refused(cluster):
    answer = log.init_producer(cluster, producer_id=5, producer_epoch=-1)
    assert answer.error_code == ErrorCode.invalid_request


def test_retry_of_the_last_five_batches_gets_the_original_offset(topic, send):
    sequences = range(0, 12, 2)
    assert [send(sequence) for sequence in sequences] == [(ErrorCode.none, n) for n in sequences]
    for sequence in sequences[1:]:
        assert send(sequence) == (ErrorCode.none, sequence)
    assert send(0) == (ErrorCode.out_of_order_sequence_number, -1)
    assert log.end_offset(topic) == 12


@pytest.mark.parametrize("sequence", [1, 3], ids=["overlap", "gap"])
def test_sequence_must_follow_the_last(send, sequence):
    send(0)
    assert send(sequence) == (ErrorCode.out_of_order_sequence_number, -1)
    assert send(2) == (ErrorCode.none, 2)


def test_unknown_producer_may_start_at_any_sequence(topic, send):
    log.append(topic, batch(b"from another producer"))
    assert send(40) == (ErrorCode.none, 1)
    assert send(42) == (ErrorCode.none, 3)


def test_higher_epoch_starts_at_zero_and_fences_the_lower(send):
    send(0)
    assert send(2, epoch=1) == (ErrorCode.out_of_order_sequence_number, -1)
    assert send(0, epoch=1) == (ErrorCode.none, 2)
    assert send(2, epoch=0) == (ErrorCode.invalid_producer_epoch, -1)


def test_sequence_wraps_to_zero(topic, send):
    log.append(topic, batch(b"from another producer"))
    assert send(2**31 - 1) == (ErrorCode.none, 1)
    assert send(1) == (ErrorCode.none, 3)
