"""What clients see after a partition's leader is killed and comes back as a follower."""

from dataclasses import dataclass

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log
from compat.support.batches import Sequenced, batch
from harness import admin
from harness.wait import until

pytestmark = pytest.mark.disruptive


@dataclass(frozen=True)
class Failover:
    """Offsets 0 and 1 are from epoch 0, in `first_batch`. Offset 2 is from `epoch`."""

    topic: admin.Topic
    first_batch: bytes
    epoch: int
    refusal_below_minimum_isr: ErrorCode


@pytest.fixture(scope="module")
def failover(cluster):
    topic = admin.create_topic(cluster)
    strict = admin.create_topic(cluster, settings={"min.insync.replicas": 3})
    producer = Sequenced(log.init_producer(cluster).producer_id, 0, 0)
    first_batch = batch(b"a", b"b", producer=producer)
    log.append(topic, first_batch)
    topic.leader().kill()
    try:
        admin.await_topic(cluster, topic.name)
        log.append(topic, batch(b"c"))
        until("the ISR shrinks", lambda: len(strict.partitions()[0].isr_nodes) == 2)
        refusal = until("the leader knows it", lambda: settled_refusal(strict))
    finally:
        cluster.start()
    admin.await_topic(cluster, topic.name)
    return Failover(topic, first_batch, topic.partitions()[0].leader_epoch, refusal)


def settled_refusal(topic):
    """Metadata can run ahead of the leader, which meanwhile gives other retriable errors."""
    passing = (ErrorCode.not_leader_or_follower, ErrorCode.not_enough_replicas_after_append)
    result = log.produce(topic, batch(b"a"))
    return None if result.error_code in passing else result.error_code


def test_acks_all_is_refused_below_the_minimum_isr(failover):
    assert failover.refusal_below_minimum_isr == ErrorCode.not_enough_replicas


def test_batches_keep_the_epoch_they_were_written_in(failover):
    before, after = batches.parse(log.fetch(failover.topic).records)
    assert before.leader_epoch == 0
    assert 0 < after.leader_epoch <= failover.epoch


def test_returning_replica_gets_the_same_log(cluster, failover):
    assert len({log.stored_bytes(failover.topic, node) for node in cluster.brokers}) == 1


def test_new_leader_recognises_a_retry(failover):
    assert log.append(failover.topic, failover.first_batch) == 0
    assert log.end_offset(failover.topic) == 3


def test_old_epoch_ends_where_the_next_begins(failover):
    result = log.epoch_end(failover.topic, 0, current_leader_epoch=failover.epoch)
    assert (result.error_code, result.leader_epoch, result.end_offset) == (ErrorCode.none, 0, 2)


def test_list_offsets_gives_the_epoch_of_the_offset(failover):
    assert log.list_offset(failover.topic, log.EARLIEST).leader_epoch == 0
    assert log.list_offset(failover.topic, log.LATEST).leader_epoch == failover.epoch


def test_old_epoch_is_fenced(failover):
    results = (
        log.fetch(failover.topic, current_leader_epoch=0),
        log.list_offset(failover.topic, log.LATEST, current_leader_epoch=0),
        log.epoch_end(failover.topic, 0, current_leader_epoch=0),
    )
    assert [result.error_code for result in results] == [ErrorCode.fenced_leader_epoch] * 3


def test_fenced_fetch_names_the_leader_and_its_epoch(failover):
    hint = log.fetch(failover.topic, version=16, current_leader_epoch=0).current_leader
    assert (hint.leader_id, hint.leader_epoch) == (failover.topic.leader().id, failover.epoch)


def test_fetch_beyond_its_epochs_end_is_told_where_it_diverged(failover):
    partition = log.fetch(failover.topic, 3, last_fetched_epoch=0)
    assert (partition.error_code, partition.records) == (ErrorCode.none, b"")
    assert (partition.diverging_epoch.epoch, partition.diverging_epoch.end_offset) == (0, 2)
