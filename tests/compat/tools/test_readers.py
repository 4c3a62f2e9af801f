"""Real clients on logs with holes in them, and on followers."""

import json
import re

import confluent_kafka
import pytest

from compat.support import batches, log, workers
from compat.support.batches import Entry, Sequenced, keyed_batch
from compat.support.compaction import FILLER, await_left, compacted_topic, fill, fill_until
from compat.support.programs import offline_tool
from harness import admin
from harness.wait import until

LEFT = [Entry(2, b"b", b"kept"), Entry(5, b"a", b"last"), Entry(6, b"c", None)]


@pytest.fixture(scope="module")
def compacted(cluster):
    """An emptied batch, a compressed one without its first and last records, and a tombstone."""
    topic, producer_id = compacted_topic(cluster), log.init_producer(cluster).producer_id
    log.append(topic, keyed_batch((b"a", b"first"), producer=Sequenced(producer_id, 0, 0)))
    log.append(topic, keyed_batch((b"a", b"2"), (b"b", b"kept"), (b"c", b"3"), codec="gzip"))
    log.append(topic, keyed_batch((b"a", b"4")))
    log.append(topic, keyed_batch((b"a", b"last"), (b"c", None)))
    await_left(topic, LEFT)
    return topic


@pytest.mark.groups
@pytest.mark.parametrize("library", workers.LIBRARIES)
def test_a_client_reads_what_compaction_left(cluster, compacted, library):
    last = fill(compacted)
    timing = {"session.timeout.ms": 30_000, "heartbeat.interval.ms": 300}
    group = {"group.id": admin.unique("group"), **timing}
    with workers.Consumer.start(library, cluster, compacted.name, group) as consumer:
        until("it is at the end", lambda: consumer.await_records(1)[-1].offset == last)
        read = [(it.offset, it.value.lower()) for it in consumer.received()]
    assert [it for it in read if it[1] != FILLER.decode()] == [
        (2, "kept"),
        (5, "last"),
        (6, "null"),
    ]


def test_kafka_dump_log_reads_a_followers_compacted_segment(compacted, tmp_path):
    copy = tmp_path / f"{0:020}.log"

    def is_compacted():
        try:
            copy.write_bytes(log.stored_bytes(compacted, compacted.follower()))
        except FileNotFoundError:
            return False
        held = (entry for stored in batches.parse(copy.read_bytes()) for entry in stored.entries())
        return [entry for entry in held if entry.key != FILLER] == LEFT

    fill_until(compacted, "the follower has compacted too", is_compacted)
    printed = offline_tool("kafka-dump-log", "--files", copy, "--print-data-log")
    assert set(re.findall(r"isvalid: (\w+)", printed)) == {"true"}
    assert "baseOffset: 0 lastOffset: 0 count: 0" in printed
    assert re.search(r"baseOffset: 5 .* deleteHorizonMs: OptionalLong\[\d+]", printed)
    records = re.findall(
        r"\| offset: (\d+) .* key: (\w)(?: payload: (\w+))?$", printed, re.MULTILINE
    )
    assert records == [("2", "b", "kept"), ("5", "a", "last"), ("6", "c", "")]


def test_librdkafka_reads_from_the_follower_in_its_rack(cluster, topic):
    follower, sources = topic.follower(), []

    def note_source(statistics):
        partitions = json.loads(statistics)["topics"].get(topic.name, {}).get("partitions", {})
        sources.append(partitions.get("0", {}).get("broker"))

    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": cluster.bootstrap,
            "group.id": admin.unique("group"),
            "enable.auto.commit": False,
            "client.rack": follower.rack,
            "statistics.interval.ms": 50,
            "stats_cb": note_source,
        }
    )
    try:
        consumer.assign([confluent_kafka.TopicPartition(topic.name, 0, 0)])
        until(
            "it turns to the follower", lambda: not consumer.poll(0.05) and follower.id in sources
        )
        log.append(topic, batches.batch(b"near"))
        assert until("it reads", lambda: consumer.poll(0.05)).value() == b"near"
        assert sources[-1] == follower.id
    finally:
        consumer.close()
