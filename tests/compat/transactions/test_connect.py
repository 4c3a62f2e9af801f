"""Kafka Connect in distributed mode, and MirrorMaker 2 between Apache Kafka and the product."""

import json
import urllib.error
import urllib.request

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log
from compat.support.groups import Group
from compat.support.transactions import Producer, committed_values, read_committed
from harness import admin, install, products
from harness.cluster import Topology, free_port, running
from harness.paths import REPOSITORY
from harness.process import Process
from harness.wait import DEADLINE_SECONDS, until
from harness.wire import HOST

pytestmark = [pytest.mark.slow, pytest.mark.groups, pytest.mark.timeout(900)]


def start(main_class, folder, settings):
    properties = folder / f"{admin.unique('connect')}.properties"
    properties.write_text(settings)
    logging = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    java = ["java", *products.QUICK_JVM, logging, "-cp", install.kafka_class_path("connect")]
    return Process([*java, main_class, properties], properties.with_suffix(".log"))


def lines_of(settings):
    return "".join(f"{key}={value}\n" for key, value in settings.items())


def test_connect_runs_an_exactly_once_source_and_a_sink_through_a_kill(cluster, topic, tmp_path):
    name, port = admin.unique("connect"), free_port()
    converter = "org.apache.kafka.connect.storage.StringConverter"
    settings = {
        "bootstrap.servers": cluster.bootstrap,
        "group.id": name,
        "listeners": f"http://{HOST}:{port}",
        "key.converter": converter,
        "value.converter": converter,
        "exactly.once.source.support": "enabled",
        "plugin.discovery": "service_load",
        "scheduled.rebalance.max.delay.ms": 0,
        "offset.flush.interval.ms": 200,
        "offset.storage.partitions": 3,
        **{f"{kind}.storage.topic": f"{name}-{kind}" for kind in ("config", "offset", "status")},
    }
    source, sink = tmp_path / "source", tmp_path / "sink"
    written = []

    def worker():
        main_class = "org.apache.kafka.connect.cli.ConnectDistributed"
        return start(main_class, cluster.folder, lines_of(settings))

    def configure(process, connector, config):
        def probe():
            process.require_running()
            url = f"http://{HOST}:{port}/connectors/{name}-{connector}/config"
            headers = {"Content-Type": "application/json"}
            request = urllib.request.Request(
                url, json.dumps(config).encode(), headers, method="PUT"
            )
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            try:
                with direct.open(request, timeout=DEADLINE_SECONDS):
                    return True
            except urllib.error.URLError as error:
                raise ConnectionError(error) from error

        until(f"the {connector} is configured", probe, interval_seconds=0.3)

    def pass_through(process, count):
        lines = [f"line {nth}" for nth in range(len(written), len(written) + count)]
        written.extend(lines)
        with source.open("a") as file:
            file.writelines(f"{line}\n" for line in lines)

        def probe():
            process.require_running()
            return sink.exists() and set(sink.read_text().splitlines()) == set(written)

        until("the sink has every line", probe, interval_seconds=0.2)

    with worker() as first:
        reading = {"connector.class": "FileStreamSource", "file": str(source), "topic": topic.name}
        writing = {"connector.class": "FileStreamSink", "file": str(sink), "topics": topic.name}
        source.touch()
        configure(first, "source", reading | {"exactly.once.support": "required"})
        writing["consumer.override.isolation.level"] = "read_committed"
        configure(first, "sink", writing | {"consumer.override.session.timeout.ms": "6000"})
        pass_through(first, 100)
    with worker() as second:
        pass_through(second, 100)
    assert committed_values(topic) == [line.encode() for line in written]


def documented_settings():
    """The migration guide's file, so that what it shows is what is tested."""
    guide = (REPOSITORY / "docs" / "migration.md").read_text()
    return guide.partition("```properties\n")[2].partition("```")[0]


@pytest.fixture(scope="module")
def apache_kafka():
    settings = {
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "group.initial.rebalance.delay.ms": 0,
    }
    with running(products.prepare("kafka", "quick"), Topology.combined(1), settings) as kafka:
        yield kafka


@pytest.mark.parametrize("direction", ["from Kafka", "to Kafka"])
def test_mirror_maker_copies_a_topic_and_its_groups_offsets(cluster, apache_kafka, direction):
    old, new = (apache_kafka, cluster) if direction == "from Kafka" else (cluster, apache_kafka)
    original = admin.create_topic(old, 2, 1, {"retention.ms": 86_400_001})
    group, producer = Group(old), Producer(old)
    # An aborted record and two markers make the copy's offsets differ from the original's.
    for value, commits in [(b"aborted", False), (b"0", True)]:
        producer.write(original, value)
        assert producer.end(commits) == ErrorCode.none
    committed_values(original)
    offsets = [log.append(original, batches.batch(b"%d" % nth)) for nth in range(1, 10)]
    log.append(original, batches.batch(b"other"), 1)
    assert group.commit(original, offsets[-1] + 1) == ErrorCode.none

    here = {
        "old.bootstrap.servers": old.bootstrap,
        "new.bootstrap.servers": new.bootstrap,
        "old->new.topics": original.name,
        "old->new.groups": group.id,
        "listeners": f"http://{HOST}:{free_port()}",
        "plugin.discovery": "service_load",
        "offset.storage.partitions": 1,
        "status.storage.partitions": 1,
        "scheduled.rebalance.max.delay.ms": 0,
        "offset.flush.interval.ms": 500,
        "emit.checkpoints.interval.seconds": 1,
        "sync.group.offsets.interval.seconds": 1,
    }
    main_class = "org.apache.kafka.connect.mirror.MirrorMaker"
    with start(main_class, cluster.folder, documented_settings() + lines_of(here)) as mirror:

        def soon(what, probe):
            return until(what, lambda: mirror.require_running() or probe(), interval_seconds=0.3)

        soon("the copy exists", lambda: admin.metadata_of(new.brokers[0], original.name).partitions)
        copy = admin.await_topic(new, original.name)
        soon("all is copied", lambda: len(read_committed(copy) + read_committed(copy, 1)) >= 11)
        assert committed_values(copy) == [b"%d" % nth for nth in range(10)]
        assert committed_values(copy, 1) == [b"other"]

        moved = Group(new)
        moved.id, moved.coordinator = group.id, admin.coordinator(new, group.id)
        end = read_committed(copy)[-1].offset + 1
        soon("the group's offset is translated", lambda: moved.committed(copy) >= end)
        assert moved.committed(copy) == end

    resource = {
        "resource_type": 2,
        "resource_name": copy.name,
        "configuration_keys": ["retention.ms"],
    }
    described = new.call("describe_configs", 1, resources=[resource], include_synonyms=False)
    assert described.results[0].configs[0].value == "86400001"
