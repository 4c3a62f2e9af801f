"""Adding partitions, and moving their replicas."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log, moves, settings
from compat.support.versions import SERVED
from harness import admin
from harness.admin import TIMEOUT_MS, Topic
from harness.wait import until

BAD_ASSIGNMENT = ErrorCode.invalid_replica_assignment


@pytest.fixture(scope="module")
def untouched(cluster):
    """A topic on brokers 1 and 2, for changes that must not take effect."""
    topic = admin.place_topic(cluster, [1, 2])
    yield topic
    settings.change(topic, {"segment.ms": 7})
    assert [partition.replica_nodes for partition in topic.partitions()] == [(1, 2)]


def more(name, count, *replicas):
    assignments = [{"broker_ids": ids} for ids in replicas] or None
    return {"name": name, "count": count, "assignments": assignments}


def grow(cluster, *topics, version=3, validate_only=False):
    fields = {"topics": [*topics], "timeout": TIMEOUT_MS, "validate_only": validate_only}
    return {it.error_code for it in cluster.call("create_partitions", version, **fields).results}


def await_partitions(topic, count):
    until(f"{topic.name} has {count} partitions", lambda: len(topic.partitions()) == count)
    admin.await_topic(topic.cluster, topic.name)


@pytest.mark.parametrize("version", SERVED["create_partitions"])
def test_new_partitions_are_empty_and_the_old_keep_their_records(cluster, topic, version):
    log.append(topic, batches.batch(b"a"))
    assert grow(cluster, more(topic.name, 3), version=version) == {ErrorCode.none}
    await_partitions(topic, 3)
    assert [len(partition.replica_nodes) for partition in topic.partitions()] == [3, 3, 3]
    assert [log.append(topic, batches.batch(b"b"), index) for index in range(3)] == [1, 0, 0]


def test_new_partitions_go_where_they_are_assigned(cluster):
    topic = admin.place_topic(cluster, [1, 2])
    assert grow(cluster, more(topic.name, 3, [3, 1], [2, 3])) == {ErrorCode.none}
    await_partitions(topic, 3)
    assert [it.replica_nodes for it in topic.partitions()] == [(1, 2), (3, 1), (2, 3)]


@pytest.mark.parametrize(
    ("count", "replicas", "expected"),
    [
        (1, [], ErrorCode.invalid_partitions),
        (0, [], ErrorCode.invalid_partitions),
        (3, [[1, 2]], BAD_ASSIGNMENT),
        (2, [[1]], BAD_ASSIGNMENT),
        (2, [[1, 1]], BAD_ASSIGNMENT),
        (2, [[1, 9]], BAD_ASSIGNMENT),
    ],
)
def test_bad_growth_is_refused(cluster, untouched, count, replicas, expected):
    assert grow(cluster, more(untouched.name, count, *replicas)) == {expected}


def test_growth_needs_a_topic_that_exists_and_is_named_once(cluster, untouched):
    assert grow(cluster, more("never-created", 2)) == {ErrorCode.unknown_topic_or_partition}
    twice = [more(untouched.name, 2), more(untouched.name, 3)]
    assert grow(cluster, *twice) == {ErrorCode.invalid_request}
    assert grow(cluster, more(untouched.name, 2), validate_only=True) == {ErrorCode.none}


@pytest.mark.parametrize("version", SERVED["alter_partition_reassignments"])
def test_a_move_takes_the_records_along_and_leaves_none_behind(cluster, version):
    topic = admin.place_topic(cluster, [1, 2])
    log.append(topic, batches.batch(b"a", b"b"))
    assert moves.reassign(topic, [3, 2], version) == ErrorCode.none
    moves.await_replicas(topic, [3, 2])
    assert topic.leader().id == 3
    assert [entry.value for entry in log.entries(topic)] == [b"a", b"b"]
    until("broker 1 has dropped its replica", lambda: not log.segments(topic, cluster.nodes[1]))


def test_a_throttled_move_adds_before_it_removes_and_can_be_cancelled(cluster):
    topic = admin.place_topic(cluster, [1, 2])
    moves.make_heavy(topic)
    settings.change(topic, {"leader.replication.throttled.replicas": "*"})
    with settings.for_brokers(cluster, topic.leader(), {"leader.replication.throttled.rate": 1000}):
        assert moves.reassign(topic, [1, 3]) == ErrorCode.none
        assert until("the move is listed", lambda: moves.moving(topic)) == ([1, 3, 2], [3], [2])
        # Broker 2 is in sync, so the throttle does not hold up a commit.
        assert log.append(topic, batches.batch(bytes(900_000))) == moves.HEAVY_BATCHES
        assert sorted(topic.partitions()[0].isr_nodes) == [1, 2]
        assert moves.reassign(topic, None) == ErrorCode.none
        moves.await_replicas(topic, [1, 2])
    until("broker 3 has dropped its copy", lambda: not log.segments(topic, cluster.nodes[3]))


@pytest.mark.parametrize(
    ("replicas", "fields", "expected"),
    [
        ([], {}, BAD_ASSIGNMENT),
        ([1, 1], {}, BAD_ASSIGNMENT),
        ([1, 9], {}, BAD_ASSIGNMENT),
        ([1, -1], {}, BAD_ASSIGNMENT),
        (None, {}, ErrorCode.no_reassignment_in_progress),
        ([1, 3], {"partition": 1}, ErrorCode.unknown_topic_or_partition),
        ([1], {"allow_replication_factor_change": False}, ErrorCode.invalid_replication_factor),
    ],
)
def test_a_bad_move_is_refused(untouched, replicas, fields, expected):
    assert moves.reassign(untouched, replicas, **fields) == expected


def test_an_unknown_topic_does_not_move(cluster, untouched):
    unknown = Topic(cluster, "never-created", untouched.id)
    assert moves.reassign(unknown, [1]) == ErrorCode.unknown_topic_or_partition


@pytest.mark.parametrize("version", SERVED["alter_replica_log_dirs"])
def test_a_replica_can_be_asked_into_the_folder_that_it_is_in(cluster, untouched, version):
    def place(node, path):
        dirs = [{"path": str(path), "topics": [{"name": untouched.name, "partitions": [0]}]}]
        (result,) = node.call("alter_replica_log_dirs", version, dirs=dirs).results
        return result.partitions[0].error_code

    holder, other = cluster.nodes[1], cluster.nodes[3]
    assert place(holder, holder.data) == ErrorCode.none
    assert place(holder, other.data) == ErrorCode.log_dir_not_found
    assert place(other, other.data) == ErrorCode.replica_not_available


def test_only_a_registered_broker_can_be_unregistered(cluster):
    answer = cluster.call("unregister_broker", 0, broker_id=99)
    assert answer.error_code == ErrorCode.broker_id_not_registered
