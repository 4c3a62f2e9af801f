"""Metadata and DescribeTopicPartitions."""

import uuid

import pytest
from kio.schema.errors import ErrorCode

from compat.support.versions import OPERATIONS_OMITTED, SERVED
from harness import admin
from harness.wire import HOST


def metadata(cluster, version, topics, create=False, operations=False):
    return cluster.call(
        "metadata",
        version,
        topics=topics,
        allow_auto_topic_creation=create,
        include_cluster_authorized_operations=operations,
        include_topic_authorized_operations=operations,
    )


def named(*names):
    return [{"name": name, "topic_id": None} for name in names]


@pytest.fixture(scope="module")
def topic(cluster):
    return admin.create_topic(cluster, partitions=3)


@pytest.mark.parametrize("version", SERVED["metadata"])
def test_metadata_describes_brokers_and_partitions(cluster, topic, version):
    answer = metadata(cluster, version, named(topic.name))
    brokers = {(broker.node_id, broker.host, broker.port) for broker in answer.brokers}
    assert brokers == {(node.id, HOST, node.port) for node in cluster.brokers}
    (entry,) = answer.topics
    assert (entry.error_code, entry.name) == (ErrorCode.none, topic.name)
    assert sorted(partition.partition_index for partition in entry.partitions) == [0, 1, 2]
    assert sorted(partition.leader_id for partition in entry.partitions) == [1, 2, 3]
    for partition in entry.partitions:
        assert partition.leader_id == partition.replica_nodes[0]
        assert sorted(partition.replica_nodes) == sorted(partition.isr_nodes) == [1, 2, 3]
        if version >= 7:
            assert (partition.leader_epoch, partition.offline_replicas) == (0, ())
    if version >= 1:
        assert answer.controller_id in cluster.nodes
        assert not entry.is_internal
        assert {broker.rack for broker in answer.brokers} == {node.rack for node in cluster.brokers}
    if version >= 2:
        assert answer.cluster_id == cluster.id
    if version >= 8:
        assert entry.topic_authorized_operations == OPERATIONS_OMITTED
    if version >= 10:
        assert entry.topic_id == topic.id


@pytest.mark.parametrize(("version", "topics"), [(0, []), (1, None), (12, None)])
def test_all_topics_are_asked_for_by_null_or_in_version_zero_by_none(topic, version, topics):
    assert topic.name in [entry.name for entry in metadata(topic.cluster, version, topics).topics]


@pytest.mark.parametrize("version", [1, 12])
def test_empty_topic_list_means_no_topics(topic, version):
    assert metadata(topic.cluster, version, []).topics == ()


def test_topic_named_twice_is_described_once(topic):
    assert len(metadata(topic.cluster, 12, named(topic.name, topic.name)).topics) == 1


def test_unknown_topic_entry_carries_every_field(cluster):
    (entry,) = metadata(cluster, 12, named("never-created")).topics
    assert entry.error_code == ErrorCode.unknown_topic_or_partition
    assert (entry.name, entry.topic_id, entry.partitions) == ("never-created", None, ())
    assert entry.topic_authorized_operations == OPERATIONS_OMITTED


@pytest.mark.parametrize("create", [False, True])
def test_illegal_topic_name_is_invalid_rather_than_unknown(cluster, create):
    (entry,) = metadata(cluster, 12, named("a/b"), create).topics
    assert entry.error_code == ErrorCode.invalid_topic_exception


def test_topic_is_found_by_id(topic):
    (entry,) = metadata(topic.cluster, 12, [{"name": None, "topic_id": topic.id}]).topics
    assert (entry.error_code, entry.name) == (ErrorCode.none, topic.name)


def test_unknown_topic_id_is_echoed_without_a_name(cluster):
    unknown = uuid.uuid4()
    (entry,) = metadata(cluster, 12, [{"name": None, "topic_id": unknown}]).topics
    assert entry.error_code == ErrorCode.unknown_topic_id
    assert (entry.name, entry.topic_id) == (None, unknown)


def test_everything_is_authorised_without_an_authoriser(topic):
    answer = metadata(topic.cluster, 10, named(topic.name), operations=True)
    assert answer.topics[0].topic_authorized_operations == 0b1101_1111_1000
    assert answer.cluster_authorized_operations == 0b1_1111_1010_0000


@pytest.mark.parametrize("version", [3, 12])
def test_auto_creation_creates_with_defaults(cluster, version):
    name = admin.unique("auto")
    (entry,) = metadata(cluster, version, named(name), create=True).topics
    # The first answer may come before the topic exists.
    assert entry.error_code in (ErrorCode.unknown_topic_or_partition, ErrorCode.none)
    partitions = admin.await_topic(cluster, name).partitions()
    assert [len(partition.replica_nodes) for partition in partitions] == [3, 3]


def describe(cluster, names, **fields):
    topics = [{"name": name} for name in names]
    return cluster.call("describe_topic_partitions", 0, topics=topics, **fields)


def test_describe_topic_partitions_agrees_with_metadata(topic):
    answer = describe(topic.cluster, [topic.name])
    (entry,) = answer.topics
    assert (entry.error_code, entry.topic_id, answer.next_cursor) == (0, topic.id, None)
    for described, listed in zip(entry.partitions, topic.partitions(), strict=True):
        for field in ("partition_index", "leader_id", "leader_epoch", "replica_nodes", "isr_nodes"):
            assert getattr(described, field) == getattr(listed, field)
        assert (described.eligible_leader_replicas, described.last_known_elr) == ((), ())


def test_describe_topic_partitions_pages_in_name_order(cluster, topic):
    first, second = sorted([topic.name, admin.create_topic(cluster, partitions=3).name])
    pages, cursor = [], None
    for _ in range(3):
        answer = describe(cluster, [second, first], response_partition_limit=2, cursor=cursor)
        pages.append([(t.name, p.partition_index) for t in answer.topics for p in t.partitions])
        cursor = answer.next_cursor
    assert pages == [
        [(first, 0), (first, 1)],
        [(first, 2), (second, 0)],
        [(second, 1), (second, 2)],
    ]
    assert cursor is None


def test_describe_topic_partitions_without_names_lists_all(topic):
    assert topic.name in [entry.name for entry in describe(topic.cluster, []).topics]


def test_describe_topic_partitions_reports_an_unknown_topic(cluster):
    (entry,) = describe(cluster, ["never-created"]).topics
    assert entry.error_code == ErrorCode.unknown_topic_or_partition
    assert (entry.topic_id, entry.partitions) == (None, ())


def test_cursor_must_name_a_requested_topic(topic):
    cursor = {"topic_name": "another", "partition_index": 0}
    (entry,) = describe(topic.cluster, [topic.name], cursor=cursor).topics
    assert entry.error_code == ErrorCode.invalid_request
