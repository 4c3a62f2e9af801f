"""The tools in Kafka's `bin` folder."""

import json
import re

from compat.support import batches, log
from compat.support.programs import offline_tool, table, tool
from harness import admin


def test_kafka_topics_creates_describes_lists_and_deletes(cluster):
    name = admin.unique("tool")
    shape = ["--partitions", "2", "--replication-factor", "3", "--config", "min.insync.replicas=3"]
    assert "Created topic" in tool("kafka-topics", cluster, "--create", "--topic", name, *shape)
    topic = admin.await_topic(cluster, name)

    described = tool("kafka-topics", cluster, "--describe", "--topic", name)
    assert re.search(r"PartitionCount: 2\s+ReplicationFactor: 3.*min.insync.replicas=3", described)
    assert re.findall(r"Partition: (\d)\s+Leader: (\d)\s+Replicas: (\S+)", described) == [
        (str(p.partition_index), str(p.leader_id), ",".join(map(str, p.replica_nodes)))
        for p in topic.partitions()
    ]

    assert name in tool("kafka-topics", cluster, "--list").split()
    tool("kafka-topics", cluster, "--delete", "--topic", name)
    admin.await_absent(cluster, name)


def test_kafka_get_offsets(cluster, topic):
    now = batches.now_ms()
    log.append(topic, batches.timed_batch(now - 20, now - 10, now))
    for time, offset in {"latest": 3, str(now - 15): 1}.items():
        printed = tool("kafka-get-offsets", cluster, "--topic", topic.name, "--time", time)
        assert printed.split() == [f"{topic.name}:0:{offset}"]


def test_kafka_metadata_quorum_status(cluster):
    printed = tool("kafka-metadata-quorum", cluster, "describe", "--status")
    status = dict(re.findall(r"^(\w+):\s+(.*)$", printed, re.MULTILINE))
    assert status["ClusterId"] == cluster.id
    assert int(status["LeaderId"]) in cluster.nodes
    assert sorted(voter["id"] for voter in json.loads(status["CurrentVoters"])) == [1, 2, 3]


def test_kafka_metadata_quorum_replication(cluster):
    rows = table(tool("kafka-metadata-quorum", cluster, "describe", "--replication"))
    assert sorted(row["NodeId"] for row in rows) == ["1", "2", "3"]
    assert sorted(row["Status"] for row in rows) == ["Follower", "Follower", "Leader"]


def test_kafka_log_dirs(cluster, topic):
    log.append(topic, batches.batch(b"a"))
    printed = tool("kafka-log-dirs", cluster, "--describe", "--topic-list", topic.name)
    sizes = {
        broker["broker"]: (partition["partition"], partition["size"])
        for broker in json.loads(printed.splitlines()[-1])["brokers"]
        for folder in broker["logDirs"]
        for partition in folder["partitions"]
    }
    assert sizes == dict.fromkeys(cluster.nodes, (f"{topic.name}-0", len(log.stored_bytes(topic))))


def test_kafka_dump_log_reads_a_followers_segment(topic):
    for codec in batches.CODECS:
        log.append(topic, batches.batch(codec.encode(), codec=codec))
    (segment,) = log.segments(topic, topic.follower())
    printed = offline_tool("kafka-dump-log", "--files", segment, "--print-data-log")
    assert re.findall(r"compresscodec: (\w+) .* isvalid: true", printed) == list(batches.CODECS)
    records = re.findall(r"\| offset: (\d) .* payload: (\w+)", printed)
    assert records == [(str(offset), codec) for offset, codec in enumerate(batches.CODECS)]
