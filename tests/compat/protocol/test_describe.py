"""What admin tools ask about settings, brokers, the quorum and disks."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log
from compat.support.settings import (
    BROKER,
    FROM_DEFAULT,
    FROM_FILE,
    FROM_TOPIC,
    TOPIC,
    describe_configs,
)
from compat.support.versions import OPERATIONS_OMITTED, SERVED
from harness import admin
from harness.wait import until
from harness.wire import HOST

INT, LONG = 3, 5


@pytest.fixture(scope="module")
def topic(cluster):
    topic = admin.create_topic(cluster, settings={"max.message.bytes": 5000})
    log.append(topic, batches.batch(b"a"))
    return topic


@pytest.mark.parametrize("version", SERVED["describe_configs"])
def test_topic_settings_have_their_true_source(topic, version):
    result = describe_configs(topic.follower(), TOPIC, topic.name, version=version)
    assert result.error_code == ErrorCode.none
    configs = {config.name: config for config in result.configs}
    for name, (value, source, kind) in {
        "max.message.bytes": ("5000", FROM_TOPIC, INT),
        "min.insync.replicas": ("2", FROM_TOPIC, INT),
        "segment.bytes": ("1073741824", FROM_DEFAULT, INT),
        "index.interval.bytes": ("4096", FROM_DEFAULT, INT),
        "message.timestamp.after.max.ms": ("3600000", FROM_DEFAULT, LONG),
        "message.timestamp.before.max.ms": (str(2**63 - 1), FROM_DEFAULT, LONG),
    }.items():
        config = configs[name]
        assert (config.value, config.config_source) == (value, source), name
        assert (config.is_sensitive, config.synonyms) == (False, ())
        if version >= 3:
            assert config.config_type == kind


def test_keys_filter_the_settings_and_unknown_ones_are_dropped(topic):
    result = describe_configs(topic.leader(), TOPIC, topic.name, ["segment.bytes", "no.such"])
    assert [config.name for config in result.configs] == ["segment.bytes"]


def test_synonyms_run_from_the_override_to_the_default(topic):
    keys = ["max.message.bytes"]
    result = describe_configs(topic.leader(), TOPIC, topic.name, keys, include_synonyms=True)
    assert [(each.name, each.value, each.source) for each in result.configs[0].synonyms] == [
        ("max.message.bytes", "5000", FROM_TOPIC),
        ("message.max.bytes", "1048588", FROM_DEFAULT),
    ]


def test_broker_settings_have_their_true_source(cluster):
    result = describe_configs(cluster.nodes[2], BROKER, "2")
    configs = {config.name: (config.value, config.config_source) for config in result.configs}
    assert configs["node.id"] == ("2", FROM_FILE)
    assert configs["num.partitions"] == ("2", FROM_FILE)
    assert configs["auto.create.topics.enable"] == ("true", FROM_DEFAULT)


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        (TOPIC, "never-created", ErrorCode.unknown_topic_or_partition),
        (TOPIC, "a/b", ErrorCode.invalid_topic_exception),
        (BROKER, "2", ErrorCode.invalid_request),
        (BROKER, "one", ErrorCode.invalid_request),
    ],
)
def test_bad_resource_is_refused(cluster, kind, name, expected):
    result = describe_configs(cluster.nodes[1], kind, name)
    assert (result.error_code, result.configs) == (expected, ())


def describe_cluster(cluster, version, **fields):
    flags = {"include_cluster_authorized_operations": False, "include_fenced_brokers": True}
    return cluster.call("describe_cluster", version, **flags, **fields)


@pytest.mark.parametrize("version", SERVED["describe_cluster"])
def test_describe_cluster(cluster, version):
    answer = describe_cluster(cluster, version)
    assert (answer.error_code, answer.cluster_id) == (ErrorCode.none, cluster.id)
    assert answer.controller_id in cluster.nodes
    assert answer.cluster_authorized_operations == OPERATIONS_OMITTED
    brokers = {(broker.broker_id, broker.host, broker.port) for broker in answer.brokers}
    assert brokers == {(node.id, HOST, node.port) for node in cluster.brokers}


@pytest.mark.parametrize(
    ("endpoint_type", "expected"),
    [(2, ErrorCode.mismatched_endpoint_type), (9, ErrorCode.unsupported_endpoint_type)],
)
def test_broker_describes_only_brokers(cluster, endpoint_type, expected):
    assert describe_cluster(cluster, 1, endpoint_type=endpoint_type).error_code == expected


@pytest.mark.parametrize("version", SERVED["describe_quorum"])
def test_describe_quorum(cluster, version):
    answer = cluster.call("describe_quorum", version, topics=admin.METADATA_PARTITION)
    (quorum,) = answer.topics[0].partitions
    assert (answer.error_code, quorum.error_code) == (ErrorCode.none, ErrorCode.none)
    ends = {voter.replica_id: voter.log_end_offset for voter in quorum.current_voters}
    assert sorted(ends) == [1, 2, 3]
    assert ends[quorum.leader_id] >= quorum.high_watermark > 0
    assert quorum.leader_epoch > 0
    if version >= 2:
        listeners = {
            (node.node_id, listener.name, listener.port)
            for node in answer.nodes
            for listener in node.listeners
        }
        assert listeners == {(n.id, "CONTROLLER", n.controller_port) for n in cluster.controllers}


def test_describe_quorum_knows_only_the_metadata_log(cluster):
    topics = [{"topic_name": "another", "partitions": [{"partition_index": 0}]}]
    answer = cluster.call("describe_quorum", 2, topics=topics)
    assert answer.topics[0].partitions[0].error_code == ErrorCode.unknown_topic_or_partition


@pytest.mark.parametrize("version", SERVED["describe_log_dirs"])
def test_describe_log_dirs_gives_the_size_of_the_segments(topic, version):
    leader = topic.leader()
    topics = [{"topic": topic.name, "partitions": [0, 5]}]
    (folder,) = leader.call("describe_log_dirs", version, topics=topics).results
    assert (folder.error_code, folder.log_dir) == (ErrorCode.none, str(leader.data))
    ((name, (partition,)),) = [(entry.name, entry.partitions) for entry in folder.topics]
    assert (name, partition.partition_size) == (topic.name, len(log.stored_bytes(topic)))
    assert (partition.offset_lag, partition.is_future_key) == (0, False)
    if version >= 4:
        assert folder.total_bytes >= folder.usable_bytes > 0


def test_describe_log_dirs_takes_null_for_all_topics(topic):
    def listed():
        (folder,) = topic.follower().call("describe_log_dirs", 4, topics=None).results
        return topic.name in [entry.name for entry in folder.topics]

    until("the follower lists its replica", listed)


def test_settled_topic_has_no_reassignment(cluster, topic):
    for topics in (None, [{"name": topic.name, "partition_indexes": [0]}]):
        answer = cluster.call("list_partition_reassignments", 0, topics=topics)
        assert answer.error_code == ErrorCode.none
        assert topic.name not in [entry.name for entry in answer.topics]
