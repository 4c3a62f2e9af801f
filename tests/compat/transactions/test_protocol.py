"""A transaction's life, request by request."""

import copy

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log
from compat.support.batches import Sequenced
from compat.support.groups import sole_member
from compat.support.transactions import Producer, committed_values
from compat.support.versions import SERVED
from harness import admin
from harness.wait import until

OK = ErrorCode.none


def test_clients_are_told_to_bump_their_epochs(cluster):
    answer = cluster.call("api_versions", 3, client_software_name="a", client_software_version="1")
    levels = {it.name: it.max_version_level for it in answer.finalized_features}
    assert (levels["transaction.version"], answer.finalized_features_epoch >= 0) == (2, True)


def test_a_transaction_ends_alike_in_all_its_partitions(cluster, producer):
    topic = admin.create_topic(cluster, partitions=3)
    for value, commits in [(b"kept", True), (b"dropped", False), (b"kept too", True)]:
        for partition in range(3):
            producer.write(topic, value, partition)
        assert producer.end(commits) == OK
    for partition in range(3):
        assert committed_values(topic, partition) == [b"kept", b"kept too"]


@pytest.mark.parametrize("version", SERVED["end_txn"])
def test_an_end_may_be_repeated_and_not_reversed(cluster, topic, version):
    producer = Producer(cluster, bumps=version >= 5)
    producer.write(topic, b"a")
    retry, contrary = copy.copy(producer), copy.copy(producer)
    assert producer.end(True, version) == OK
    assert producer.epoch == (1 if version >= 5 else 0)
    assert (retry.end(True, version), retry.epoch) == (OK, producer.epoch)
    assert contrary.end(False, version) == ErrorCode.invalid_txn_state
    assert (committed_values(topic), log.end_offset(topic)) == ([b"a"], 2)


def test_nothing_can_be_committed_before_it_has_begun(producer):
    assert producer.end(True) == ErrorCode.invalid_txn_state


def test_a_late_end_does_not_end_the_next_transaction(cluster, topic):
    producer = Producer(cluster)
    producer.write(topic, b"first")
    late = copy.copy(producer)
    producer.commit()
    producer.write(topic, b"second")
    assert late.end(True) == ErrorCode.producer_fenced
    producer.abort()
    assert committed_values(topic) == [b"first"]


def test_a_late_batch_opens_no_transaction(producer, topic):
    producer.write(topic, b"a")
    late = copy.copy(producer)
    producer.abort()
    producer.await_state("CompleteAbort")
    refusals = (ErrorCode.invalid_producer_epoch, ErrorCode.transaction_abortable)
    assert late.produce(topic, b"late") == refusals[not producer.bumps]
    assert (committed_values(topic), log.end_offset(topic)) == ([], 2)


@pytest.mark.parametrize("version", range(3, 12))
def test_an_old_client_may_write_only_to_partitions_that_it_has_added(cluster, version):
    topic, producer = admin.create_topic(cluster, partitions=3), Producer(cluster, bumps=False)
    refusal = ErrorCode.transaction_abortable if version >= 11 else ErrorCode.invalid_txn_state
    assert producer.add(topic, 0) == [OK]
    codes = [producer.produce(topic, b"a", index, version=version) for index in range(3)]
    assert codes == [OK, refusal, refusal]


@pytest.mark.parametrize("version", range(4))
def test_no_partition_is_added_if_one_is_unknown(cluster, topic, version):
    producer = Producer(cluster, bumps=False)
    refusals = [ErrorCode.operation_not_attempted, ErrorCode.unknown_topic_or_partition]
    assert producer.add(topic, 0, 7, version=version) == refusals
    assert producer.produce(topic, b"a") == ErrorCode.transaction_abortable
    assert producer.add(topic, 0, version=version) == [OK]


def test_a_new_producer_fences_the_old_and_aborts_its_transaction(cluster, producer, topic, group):
    producer.write(topic, b"zombie")
    heir = Producer(cluster, producer.bumps, producer.id)
    assert (heir.producer_id, heir.epoch > producer.epoch) == (producer.producer_id, True)
    assert producer.produce(topic, b"zombie") == ErrorCode.invalid_producer_epoch
    assert producer.commit_offset(group, topic, 1) == ErrorCode.invalid_producer_epoch
    # Each API says it with the code that its version knows.
    old, new = ErrorCode.invalid_producer_epoch, ErrorCode.producer_fenced
    assert [producer.end(True, version) for version in (1, 2, 5)] == [old, new, new]
    assert [producer.add(topic, 0, version=version) for version in (1, 2)] == [[old], [new]]
    assert [producer.add_offsets(group, version) for version in (1, 2)] == [old, new]
    assert [producer.init(version) for version in (3, 4)] == [old, new]
    heir.write(topic, b"heir")
    heir.commit()
    assert committed_values(topic) == [b"heir"]


def test_a_transaction_that_outlasts_its_timeout_is_aborted(cluster, producer, topic):
    producer = Producer(cluster, producer.bumps, timeout_ms=1500)
    producer.write(topic, b"a")
    producer.await_state("CompleteAbort")
    assert producer.produce(topic, b"b") == ErrorCode.invalid_producer_epoch
    assert producer.end(True) in (ErrorCode.producer_fenced, ErrorCode.invalid_txn_state)
    assert committed_values(topic) == []


@pytest.mark.parametrize("timeout_ms", [900_001, 0, -5])
def test_a_timeout_out_of_range_is_refused(cluster, timeout_ms):
    assert (
        Producer(cluster, timeout_ms=timeout_ms).last_init == ErrorCode.invalid_transaction_timeout
    )


def test_a_bump_of_the_epoch_may_be_repeated(cluster):
    producer = Producer(cluster)
    retry = copy.copy(producer)
    assert [(it.init(), it.epoch) for it in (producer, retry)] == [(OK, 1), (OK, 1)]


def test_an_unknown_producer_is_refused(producer):
    producer.producer_id += 1_000_000
    assert producer.end(True) == ErrorCode.invalid_producer_id_mapping


def test_another_broker_is_not_the_coordinator(cluster, producer):
    other = next(node for node in cluster.brokers if node is not producer.coordinator)
    answer = other.call("end_txn", 5, **producer.identity, committed=True)
    assert (answer.error_code, answer.producer_id) == (ErrorCode.not_coordinator, -1)


def test_a_transactional_batch_needs_a_transactional_id(producer, topic):
    sender = Sequenced(producer.producer_id, producer.epoch, 0)
    data = batches.wrap(batches.record(b"a"), 1, attributes=batches.TRANSACTIONAL, producer=sender)
    result = log.produce(topic, data)
    assert result.error_code == ErrorCode.transactional_id_authorization_failed
    assert result.base_offset == -1


def test_a_producer_cannot_write_outside_its_open_transaction(producer, topic):
    producer.write(topic, b"a")
    data = batches.batch(b"b", producer=Sequenced(producer.producer_id, producer.epoch, 1))
    assert log.produce(topic, data).error_code == ErrorCode.invalid_txn_state


def test_a_transaction_ends_although_one_of_its_topics_is_deleted(cluster, producer, topic):
    doomed = admin.create_topic(cluster)
    producer.write(doomed, b"a")
    producer.write(topic, b"a")
    doomed.delete()
    producer.commit()
    producer.await_state("CompleteCommit")
    assert committed_values(topic) == [b"a"]


def test_a_producer_outlives_its_deleted_records(producer, topic):
    producer.write(topic, b"a")
    producer.commit()
    producer.await_state("CompleteCommit")
    asked = [{"name": topic.name, "partitions": [{"partition_index": 0, "offset": 2}]}]
    answer = topic.leader().call("delete_records", 2, topics=asked, timeout=admin.TIMEOUT_MS)
    assert answer.topics[0].partitions[0].low_watermark == 2
    producer.write(topic, b"b")
    producer.commit()
    assert committed_values(topic, offset=2) == [b"b"]


def stable_offset(group, topic):
    topics = [{"name": topic.name, "partition_indexes": [0]}]
    answer = group.call("offset_fetch", 7, topics=topics, require_stable=True)
    return answer.topics[0].partitions[0].error_code, answer.topics[0].partitions[
        0
    ].committed_offset


@pytest.mark.groups
@pytest.mark.parametrize("version", SERVED["txn_offset_commit"])
def test_offsets_count_once_their_transaction_commits(cluster, topic, group, version):
    producer = Producer(cluster, bumps=version >= 5)
    assert group.commit(topic, 1) == OK
    for offset, commits, before, after in [(2, False, 1, 1), (3, True, 1, 3)]:
        assert producer.bumps or producer.add_offsets(group, version) == OK
        assert producer.commit_offset(group, topic, offset, version) == OK
        assert group.committed(topic) == before
        assert stable_offset(group, topic) == (ErrorCode.unstable_offset_commit, -1)
        assert producer.end(commits) == OK
        until("the offset is stable", lambda: stable_offset(group, topic)[0] == OK)
        assert stable_offset(group, topic) == (OK, after)


@pytest.mark.groups
def test_an_old_client_may_commit_only_for_a_group_that_it_has_added(cluster, topic, group):
    producer = Producer(cluster, bumps=False)
    codes = [producer.commit_offset(group, topic, 1, version) for version in (3, 4)]
    assert codes == [ErrorCode.invalid_txn_state, ErrorCode.transaction_abortable]
    assert stable_offset(group, topic) == (OK, -1)


@pytest.mark.groups
def test_a_member_of_an_earlier_generation_cannot_commit(cluster, topic, group):
    producer, member = Producer(cluster), sole_member(group)

    def commit(member_id, generation):
        return producer.commit_offset(
            group, topic, 1, member_id=member_id, generation_id=generation
        )

    assert commit(member.id, member.generation - 1) == ErrorCode.illegal_generation
    assert commit("stranger", member.generation) == ErrorCode.unknown_member_id
    assert commit(member.id, member.generation) == OK


def test_an_open_transaction_is_described_by_its_coordinator_and_its_partition(producer, topic):
    log.append(topic, batches.batch(b"before"))
    producer.write(topic, b"a")
    state = producer.describe()
    assert (state.transaction_state, state.producer_id) == ("Ongoing", producer.producer_id)
    assert [(it.topic, it.partitions) for it in state.topics] == [(topic.name, (0,))]
    asked = [{"name": topic.name, "partition_indexes": [0, 9]}]
    answer = topic.leader().call("describe_producers", 0, topics=asked)
    here, missing = sorted(answer.topics[0].partitions, key=lambda it: it.partition_index)
    assert missing.error_code == ErrorCode.unknown_topic_or_partition
    (active,) = here.active_producers
    assert (active.producer_id, active.last_sequence) == (producer.producer_id, 0)
    assert active.current_txn_start_offset == 1


def test_an_unknown_id_is_not_found(cluster):
    producer = Producer(cluster)
    producer.id += "-not"
    assert producer.describe().error_code == ErrorCode.transactional_id_not_found


@pytest.mark.parametrize("version", SERVED["list_transactions"])
def test_transactions_are_listed_by_filters(cluster, topic, version):
    producer = Producer(cluster)
    producer.write(topic, b"a")

    def is_listed(**filters):
        fields = {"state_filters": [], "producer_id_filters": [], **filters}
        answer = producer.coordinator.call("list_transactions", version, **fields)
        assert answer.error_code == OK
        return producer.id in [it.transactional_id for it in answer.transaction_states]

    assert is_listed(state_filters=["Ongoing"], producer_id_filters=[producer.producer_id])
    assert not is_listed(state_filters=["Empty", "Nonsense"])
    assert not is_listed(producer_id_filters=[producer.producer_id + 1])
    assert is_listed(duration_filter=3_600_000) == (version < 1)
    assert is_listed(transactional_id_pattern="producer-.*")
    assert is_listed(transactional_id_pattern="producer-") == (version < 2)
