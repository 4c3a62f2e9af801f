"""The tools in Kafka's `bin` folder that change a topic or a broker."""

import json
import re

import pytest

from compat.support import batches, log, moves, settings
from compat.support.programs import tool
from compat.support.settings import BROKER, FROM_BROKER, await_overrides, describe_configs
from harness import admin
from harness.wait import until


def json_file(folder, **content):
    path = folder / f"{admin.unique('input')}.json"
    path.write_text(json.dumps({"version": 1, **content}))
    return path


def test_kafka_configs_changes_and_describes_a_topic(cluster, topic):
    def configs(*arguments):
        return tool("kafka-configs", cluster, "--topic", topic.name, *arguments)

    added = "retention.ms=5000000,cleanup.policy=[compact,delete]"
    configs("--alter", "--add-config", added, "--delete-config", "min.insync.replicas")
    await_overrides(topic, {"retention.ms": 5000000, "cleanup.policy": "compact,delete"})
    described = configs("--describe")
    assert sorted(re.findall(r"^\s+(\S+) sensitive=false", described, re.MULTILINE)) == [
        "cleanup.policy=compact,delete",
        "retention.ms=5000000",
    ]
    assert "DEFAULT_CONFIG:log.cleanup.policy=delete" in described
    with pytest.raises(RuntimeError, match=r"InvalidConfigurationException.*retention\.ms"):
        configs("--alter", "--add-config", "retention.ms=soon")


def test_kafka_configs_changes_and_describes_all_brokers(cluster):
    def configs(*arguments):
        return tool("kafka-configs", cluster, "--broker-defaults", *arguments)

    def await_count(count):
        nodes, keys = cluster.brokers, ["log.roll.jitter.ms"]
        until(
            "every broker has heard",
            lambda: all(len(describe_configs(n, BROKER, "", keys).configs) == count for n in nodes),
        )

    configs("--alter", "--add-config", "log.roll.jitter.ms=1")
    await_count(1)
    assert "DYNAMIC_DEFAULT_BROKER_CONFIG:log.roll.jitter.ms=1" in configs("--describe")
    configs("--alter", "--delete-config", "log.roll.jitter.ms")
    await_count(0)


def test_kafka_topics_adds_partitions(cluster, topic):
    tool("kafka-topics", cluster, "--alter", "--topic", topic.name, "--partitions", "3")
    until("there are three partitions", lambda: len(topic.partitions()) == 3)


def test_kafka_delete_records(cluster, topic, tmp_path):
    log.append(topic, batches.batch(b"a", b"b", b"c"))
    offsets = json_file(tmp_path, partitions=[{"topic": topic.name, "partition": 0, "offset": 2}])
    printed = tool("kafka-delete-records", cluster, "--offset-json-file", offsets)
    assert f"partition: {topic.name}-0\tlow_watermark: 2" in printed
    assert log.start_offset(topic) == 2


def test_kafka_leader_election_follows_a_new_order_of_replicas(cluster):
    topic = admin.place_topic(cluster, [1, 2])
    moves.reassign(topic, [2, 1])
    moves.await_replicas(topic, [2, 1])
    assert topic.leader().id == 1
    partition = ["--topic", topic.name, "--partition", "0"]
    printed = tool("kafka-leader-election", cluster, "--election-type", "preferred", *partition)
    assert "Successfully completed leader election" in printed
    until("broker 2 leads", lambda: topic.leader().id == 2)


def throttled_brokers(cluster):
    def is_throttled(node):
        configs = describe_configs(node, BROKER, str(node.id)).configs
        return any(
            "throttled.rate" in it.name and it.config_source == FROM_BROKER for it in configs
        )

    return [node.id for node in cluster.brokers if is_throttled(node)]


def test_kafka_reassign_partitions_from_plan_to_end(cluster, tmp_path):
    def reassign(*arguments):
        return tool("kafka-reassign-partitions", cluster, *arguments)

    topic = admin.place_topic(cluster, [1])
    moves.make_heavy(topic)
    topics = json_file(tmp_path, topics=[{"topic": topic.name}])
    printed = reassign("--generate", "--topics-to-move-json-file", topics, "--broker-list", "2")
    current, proposed = (json.loads(line) for line in printed.splitlines() if line.startswith("{"))
    assert [it["partitions"][0]["replicas"] for it in (current, proposed)] == [[1], [2]]
    plan, way_back = (
        ["--reassignment-json-file", json_file(tmp_path, **it)] for it in (proposed, current)
    )

    reassign("--execute", *plan, "--throttle", "1000")
    assert f"{topic.name}-0: replicas: 2,1. adding: 2. removing: 1." in reassign("--list")
    assert throttled_brokers(cluster) == [1, 2]
    assert settings.overrides(topic)["follower.replication.throttled.replicas"] == "0:2"
    assert "Successfully cancelled partition reassignment" in reassign("--cancel", *plan)
    moves.await_replicas(topic, [1])
    until("cancelling lifts the throttle", lambda: not throttled_brokers(cluster))

    reassign("--execute", *plan, "--throttle", "100000000")
    moves.await_replicas(topic, [2])
    assert f"{topic.name}-0 is completed" in reassign("--verify", *plan)
    await_overrides(topic, {"min.insync.replicas": 1})
    until("verifying lifts the throttle", lambda: not throttled_brokers(cluster))

    reassign("--execute", *way_back)
    moves.await_replicas(topic, [1])
    assert (log.start_offset(topic), log.end_offset(topic)) == (0, moves.HEAVY_BATCHES)
