"""One cluster of three combined nodes serves every case. Cases keep apart by unique names."""

from collections.abc import Iterator

import pytest

from compat.support import workers
from harness import admin, products
from harness.admin import Topic
from harness.cluster import Cluster, Settings, Topology, running

SETTINGS: Settings = {
    # Stated because the products' defaults differ.
    "default.replication.factor": 3,
    "num.partitions": 2,
    # Leaders stay where a case found them.
    "auto.leader.rebalance.enable": "false",
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    # Records stay however old they claim to be, unless their topic says otherwise.
    "log.retention.hours": 1_000_000,
    # Retention and compaction come at once.
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 200,
    "log.cleaner.backoff.ms": 200,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    # The rest keep groups and transactions quick.
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.session.timeout.ms": 5000,
    "group.consumer.session.timeout.ms": 5000,
    "group.consumer.min.heartbeat.interval.ms": 300,
    "group.consumer.heartbeat.interval.ms": 300,
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--product", choices=products.NAMES, default="highwater")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: item.get_closest_marker("disruptive") is not None)


@pytest.fixture(scope="session")
def product(pytestconfig: pytest.Config) -> products.Product:
    return products.prepare(pytestconfig.getoption("product"), "quick")


@pytest.fixture(scope="session")
def cluster(product: products.Product) -> Iterator[Cluster]:
    # Done first, so that no download or compiler eats into a case's deadline.
    workers.install_all()
    with running(product, Topology.combined(3), SETTINGS) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def _nodes_survive(request: pytest.FixtureRequest, cluster: Cluster) -> Iterator[None]:
    """Blames a crash on the case that caused it, and spares the others their deadlines."""
    request.node.add_report_section("setup", "server logs", str(cluster.folder))
    yield
    try:
        cluster.require_running()
    except RuntimeError:
        request.session.shouldstop = "a node has exited"
        raise


@pytest.fixture
def topic(cluster: Cluster) -> Topic:
    """An empty topic with one partition, three replicas and a minimum ISR of two."""
    return admin.create_topic(cluster)
