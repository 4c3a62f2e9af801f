"""Kafka Streams with exactly_once_v2, unchanged, while everything around it is killed."""

import random
from collections import Counter, defaultdict

import pytest

from compat.support import batches, log
from compat.support.transactions import read_committed
from harness import admin
from harness.process import Process
from harness.products import java
from harness.wait import until

PARTITIONS = 3
WORDS = [f"word{nth}" for nth in range(20)]


class Application:
    def __init__(self, cluster):
        self.cluster, self.id = cluster, admin.unique("count")
        self.lines, self.counts = (admin.create_topic(cluster, PARTITIONS) for _ in range(2))
        self.written = Counter()
        self.start()

    def start(self):
        settings = {
            "bootstrap.servers": self.cluster.bootstrap,
            "application.id": self.id,
            "processing.guarantee": "exactly_once_v2",
            "state.dir": self.cluster.folder / self.id,
            # Without a cache every count is written, so that one repeated or skipped shows.
            "statestore.cache.max.bytes": 0,
            "session.timeout.ms": 6000,
            "heartbeat.interval.ms": 500,
        }
        pairs = (f"{key}={value}" for key, value in settings.items())
        command = [*java("WordCount"), self.lines.name, self.counts.name, *pairs]
        self.process = Process(command, self.cluster.folder / f"{self.id}.log")

    def feed(self):
        for partition in range(PARTITIONS):
            words = random.choices(WORDS, k=5)
            log.append(self.lines, batches.batch(" ".join(words).encode()), partition)
            self.written.update(words)

    def read(self):
        self.process.require_running()
        counts = defaultdict(list)
        for partition in range(PARTITIONS):
            for entry in read_committed(self.counts, partition):
                counts[entry.key.decode()].append(int(entry.value))
        return counts

    def total(self):
        return sum(map(len, self.read().values()))

    def feed_until_counted(self):
        """Returns while all that came before is counted, and more is on its way."""
        wanted = self.written.total() + 1

        def probe():
            self.feed()
            return self.total() >= wanted

        until("the application has caught up", probe, interval_seconds=0.1)
        self.feed()

    def require_exact_counts(self):
        until("all is counted", lambda: self.total() >= self.written.total(), interval_seconds=0.2)
        assert self.read() == {word: [*range(1, n + 1)] for word, n in self.written.items()}

    def transaction_coordinator(self):
        for node in self.cluster.brokers:
            listed = node.call("list_transactions", 0, state_filters=[], producer_id_filters=[])
            if any(it.transactional_id.startswith(self.id) for it in listed.transaction_states):
                return node
        return None


@pytest.fixture
def application(cluster):
    application = Application(cluster)
    yield application
    application.process.kill()


@pytest.mark.groups
def test_counts_are_exact(application):
    application.feed_until_counted()
    application.require_exact_counts()
    # Streams has asked for the brokers' default replication factor.
    topics = application.cluster.call("metadata", 1, topics=None).topics
    own = [topic for topic in topics if topic.name.startswith(application.id)]
    assert sorted(topic.name.rpartition("-")[2] for topic in own) == ["changelog", "repartition"]
    assert {len(it.replica_nodes) for topic in own for it in topic.partitions} == {3}


@pytest.mark.slow
@pytest.mark.disruptive
@pytest.mark.timeout(900)
def test_counts_are_exact_while_brokers_coordinators_and_the_application_are_killed(
    cluster, application
):
    victims = [
        lambda: until("the producer has a coordinator", application.transaction_coordinator),
        lambda: admin.coordinator(cluster, application.id),
        application.counts.leader,
    ]
    for choose in victims:
        victim = choose() if application.written else None
        application.feed_until_counted()
        (victim or choose()).kill()
        try:
            admin.await_topic(cluster, application.lines.name)
            admin.await_topic(cluster, application.counts.name)
            application.feed_until_counted()
        finally:
            application.process.kill()
            cluster.start()
        for topic in cluster.call("metadata", 1, topics=None).topics:
            if topic.is_internal or topic.name.startswith(application.id):
                admin.await_topic(cluster, topic.name)
        admin.await_topic(cluster, application.lines.name)
        admin.await_topic(cluster, application.counts.name)
        application.start()
    application.feed_until_counted()
    application.require_exact_counts()
