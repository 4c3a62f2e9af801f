"""Creating 10,000 partitions of 3 replicas, and losing a broker that has a replica of each.

A partition is writable once it has acknowledged a record with acks=all. Each round has a new
cluster of one controller and three brokers.
"""

import time
from collections.abc import Iterator

from bench import observe
from bench.plan import SETTINGS, Plan
from bench.report import MB, Sample
from bench.streams import Figures, Orders
from harness import admin
from harness.cluster import Cluster, Topology, running
from harness.products import Highwater, Product

TOPOLOGY = Topology.split(1, 3)
# Kafka refuses a request that creates 10,000 partitions.
TOPIC_PARTITIONS = 1000
CREATION, FAILOVER = "creating partitions", "failover of a broker"


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    for _ in range(plan.rounds):
        with running(product, TOPOLOGY, SETTINGS) as cluster:
            _warm_up(cluster, plan.partitions // 20)
            with sweeper(cluster) as sweep:
                created = create(sweep, plan.partitions)
                yield Sample(CREATION, "s until all are writable", created["seconds"])
                yield Sample(CREATION, "resident MB", cluster.resident_bytes() / MB)
                files = max(map(observe.open_files, cluster.brokers))
                yield Sample(CREATION, "open files of a broker", files)
                killed, unlisted = fail_over(cluster, sweep)
                sweep.do("verify")
        yield Sample(FAILOVER, "ms from kill -9", killed * 1e3)
        yield Sample(FAILOVER, "ms from leaving Metadata", unlisted * 1e3)
        # Detection cannot be seen from outside. It lies between those two moments, so each
        # product is given the one that favours Kafka.
        detected = killed if isinstance(product, Highwater) else unlisted
        yield Sample(FAILOVER, "ms from detection", detected * 1e3)


def sweeper(cluster: Cluster) -> Orders:
    return Orders(cluster, admin.unique("many"), cluster.brokers[0])


def create(sweep: Orders, partitions: int) -> Figures:
    each = min(partitions, TOPIC_PARTITIONS)
    return sweep.do("create", topics=partitions // each, partitions=each, replicas=3)


def fail_over(cluster: Cluster, sweep: Orders) -> tuple[float, float]:
    """Kills the last broker. Seconds until all is writable: from then, and since it is unlisted."""
    victim = cluster.brokers[-1]
    sweep.begin("fail-over", broker=victim.id)
    killed_at = time.time()
    victim.kill()
    figures = sweep.figures()
    writable_at = figures["writable_unix_seconds"]
    return writable_at - killed_at, writable_at - figures["unlisted_unix_seconds"]


def _warm_up(cluster: Cluster, partitions: int) -> None:
    """These stay, as deleting them would go on into the measurement."""
    with sweeper(cluster) as sweep:
        create(sweep, partitions)
        sweep.do("verify")
