"""kcat, on the old librdkafka that Debian ships."""

import json

import pytest

from compat.support import log
from compat.support.programs import kcat
from harness import admin
from harness.paths import REPOSITORY
from harness.wait import until

TEXT_FILE = REPOSITORY / "LICENSE"


def read(topic, *arguments):
    quick_end = "-Xfetch.wait.max.ms=10"
    return kcat(topic.cluster, "-C", "-t", topic.name, "-e", "-q", quick_end, *arguments)


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_text_file_is_stored_compressed_and_returns_byte_for_byte(cluster, topic, codec):
    kcat(cluster, "-P", "-t", topic.name, "-z", codec, TEXT_FILE)
    assert read(topic, "-f", "%s") == TEXT_FILE.read_bytes()
    assert [stored.codec for stored in log.stored(topic)] == [codec]
    assert len(log.stored_bytes(topic)) < TEXT_FILE.stat().st_size * 0.75


@pytest.mark.parametrize("acks", ["0", "1", "all"])
def test_lines_keep_their_order(cluster, topic, acks):
    lines = b"".join(b"line %d\n" % number for number in range(500))
    kcat(cluster, "-P", "-t", topic.name, f"-Xacks={acks}", stdin=lines)
    until("all lines are readable", lambda: log.end_offset(topic) == 500)
    assert read(topic) == lines


def test_reading_starts_relative_to_the_end(cluster, topic):
    kcat(cluster, "-P", "-t", topic.name, stdin=b"a\nb\nc\n")
    assert read(topic, "-o", "-2", "-f", "%o=%s ") == b"1=b 2=c "


def test_listing_shows_brokers_and_replicas(cluster, topic):
    listing = json.loads(kcat(cluster, "-L", "-J", "-t", topic.name))
    brokers = {broker["id"]: broker["name"] for broker in listing["brokers"]}
    assert brokers == {node.id: node.address for node in cluster.brokers}
    (partition,) = listing["topics"][0]["partitions"]
    assert (partition["leader"], len(partition["isrs"])) == (topic.leader().id, 3)


def test_producing_creates_the_topic(cluster):
    name = admin.unique("auto")
    kcat(cluster, "-P", "-t", name, stdin=b"first\n")
    assert read(admin.await_topic(cluster, name)) == b"first\n"
