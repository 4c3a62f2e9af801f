"""CreateTopics and DeleteTopics."""

import uuid

import pytest
from kio.schema.errors import ErrorCode

from compat.support import log
from compat.support.batches import batch
from compat.support.versions import SERVED
from harness import admin
from harness.admin import TIMEOUT_MS, creatable, unique
from harness.wait import until


def create(cluster, *topics, version=7, **fields):
    return cluster.call("create_topics", version, topics=list(topics), **fields).topics


def delete(cluster, *entries, version=6):
    topics = [{"name": None, "topic_id": None} | entry for entry in entries]
    names = [topic["name"] for topic in topics]
    return cluster.call(
        "delete_topics", version, topics=topics, topic_names=names, timeout=TIMEOUT_MS
    ).responses


def assigned(name, replicas_by_partition):
    assignments = [
        {"partition_index": index, "broker_ids": replicas}
        for index, replicas in replicas_by_partition.items()
    ]
    return creatable(name, -1, -1) | {"assignments": assignments}


@pytest.mark.parametrize("version", SERVED["create_topics"])
def test_create_topic(cluster, version):
    name = unique("created")
    (result,) = create(cluster, creatable(name, 2, 2, {"segment.bytes": 1 << 21}), version=version)
    assert (result.name, result.error_code, result.error_message) == (name, ErrorCode.none, None)
    topic = admin.await_topic(cluster, name)
    assert [len(partition.replica_nodes) for partition in topic.partitions()] == [2, 2]
    if version >= 5:
        assert (result.num_partitions, result.replication_factor) == (2, 2)
        configs = {each.name: (each.value, each.config_source) for each in result.configs}
        assert configs["segment.bytes"] == (str(1 << 21), 1)
        assert configs["max.message.bytes"] == ("1048588", 5)
    if version >= 7:
        assert result.topic_id == topic.id


def test_minus_one_means_the_brokers_defaults(cluster):
    (result,) = create(cluster, creatable(unique("defaults"), -1, -1))
    assert (result.error_code, result.num_partitions, result.replication_factor) == (0, 2, 3)


def test_manual_assignment_is_kept_in_order(cluster):
    name = unique("assigned")
    create(cluster, assigned(name, {0: [3, 1], 1: [2, 3]}))
    partitions = admin.await_topic(cluster, name).partitions()
    assert [(p.leader_id, p.replica_nodes) for p in partitions] == [(3, (3, 1)), (2, (2, 3))]


def test_validate_only_creates_nothing(cluster):
    entry = creatable(unique("validated"))
    assert create(cluster, entry, validate_only=True)[0].error_code == ErrorCode.none
    assert create(cluster, entry)[0].error_code == ErrorCode.none


NAME = "refused"
BAD_ASSIGNMENT = ErrorCode.invalid_replica_assignment
REFUSED = {
    "empty name": (creatable(""), ErrorCode.invalid_topic_exception),
    "two dots": (creatable(".."), ErrorCode.invalid_topic_exception),
    "slash": (creatable("a/b"), ErrorCode.invalid_topic_exception),
    "long name": (creatable("n" * 250), ErrorCode.invalid_topic_exception),
    "metadata log": (creatable("__cluster_metadata"), ErrorCode.invalid_request),
    "no partitions": (creatable(NAME, 0), ErrorCode.invalid_partitions),
    "negative partitions": (creatable(NAME, -2), ErrorCode.invalid_partitions),
    "no replicas": (creatable(NAME, 1, 0), ErrorCode.invalid_replication_factor),
    "too many replicas": (creatable(NAME, 1, 4), ErrorCode.invalid_replication_factor),
    "unknown setting": (creatable(NAME, settings={"no.such": 1}), ErrorCode.invalid_config),
    "not a number": (creatable(NAME, settings={"segment.bytes": "x"}), ErrorCode.invalid_config),
    "tiny segments": (creatable(NAME, settings={"segment.bytes": 1024}), ErrorCode.invalid_config),
    "no isr": (creatable(NAME, settings={"min.insync.replicas": 0}), ErrorCode.invalid_config),
    "tiered storage": (
        creatable(NAME, settings={"remote.storage.enable": "true"}),
        ErrorCode.invalid_config,
    ),
    "null setting": (
        creatable(NAME) | {"configs": [{"name": "segment.bytes", "value": None}]},
        ErrorCode.invalid_config,
    ),
    "assignment and count": (
        assigned(NAME, {0: [1]}) | {"num_partitions": 1},
        ErrorCode.invalid_request,
    ),
    "unknown broker": (assigned(NAME, {0: [9]}), BAD_ASSIGNMENT),
    "repeated broker": (assigned(NAME, {0: [1, 1]}), BAD_ASSIGNMENT),
    "uneven replicas": (assigned(NAME, {0: [1], 1: [1, 2]}), BAD_ASSIGNMENT),
    "partition gap": (assigned(NAME, {0: [1], 2: [2]}), BAD_ASSIGNMENT),
}


@pytest.mark.parametrize("name", REFUSED)
def test_bad_topic_is_refused_with_a_reason(cluster, name):
    entry, expected = REFUSED[name]
    (result,) = create(cluster, entry)
    assert result.error_code == expected
    assert result.error_message
    assert (result.topic_id, result.num_partitions, result.replication_factor) == (None, -1, -1)


def test_existing_topic_fails_without_failing_its_neighbour(cluster, topic):
    fresh = unique("fresh")
    results = create(cluster, creatable(topic.name), creatable(fresh))
    assert {result.name: result.error_code for result in results} == {
        topic.name: ErrorCode.topic_already_exists,
        fresh: ErrorCode.none,
    }


def test_topic_named_twice_gets_one_refusal(cluster):
    entry = creatable(unique("twice"))
    assert [each.error_code for each in create(cluster, entry, entry)] == [
        ErrorCode.invalid_request
    ]


def test_dot_and_underscore_collide(cluster):
    name = unique("collides")
    assert create(cluster, creatable(f"{name}.a"))[0].error_code == ErrorCode.none
    (result,) = create(cluster, creatable(f"{name}_a"))
    assert result.error_code == ErrorCode.invalid_topic_exception


@pytest.mark.parametrize("version", SERVED["delete_topics"])
def test_delete_topic(cluster, topic, version):
    (result,) = delete(cluster, {"name": topic.name}, version=version)
    assert (result.name, result.error_code) == (topic.name, ErrorCode.none)
    admin.await_absent(cluster, topic.name)


def test_delete_by_id_answers_with_the_name(cluster, topic):
    (result,) = delete(cluster, {"topic_id": topic.id})
    assert (result.error_code, result.name, result.topic_id) == (0, topic.name, topic.id)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([{"name": "never-created"}], ErrorCode.unknown_topic_or_partition),
        ([{"topic_id": uuid.uuid4()}], ErrorCode.unknown_topic_id),
        ([{}], ErrorCode.invalid_request),
        ([{"name": "both", "topic_id": uuid.uuid4()}], ErrorCode.invalid_request),
        ([{"name": "twice"}] * 2, ErrorCode.invalid_request),
    ],
    ids=["unknown name", "unknown id", "neither", "both", "twice"],
)
def test_bad_deletion_is_refused(cluster, entries, expected):
    assert [result.error_code for result in delete(cluster, *entries)] == [expected]


def test_recreated_topic_starts_empty_under_a_new_id(cluster, topic):
    log.append(topic, batch(b"old"))
    topic.delete()
    until("the segments are gone", lambda: not any(log.segments(topic, n) for n in cluster.brokers))
    create(cluster, creatable(topic.name))
    again = admin.await_topic(cluster, topic.name)
    assert again.id != topic.id
    assert log.append(again, batch(b"new")) == 0
