"""What one client that creates topics as fast as it can costs the others, under a quota.

It has a connection to each broker, and never waits when it is told to. Each round times another
client's writes and a leader's failover, first without it and then beside it.
"""

import time
from collections.abc import Iterator

from kio.schema.errors import ErrorCode

from bench.client import Load
from bench.plan import SETTINGS, Plan
from bench.repeater import Repeater
from bench.report import Sample
from harness import admin, quotas
from harness.cluster import Cluster, Topology, running
from harness.products import Product
from harness.wait import until
from harness.wire import Connection

CHURNER = "churner"
# Partitions a second. What an idle client has saved up, it may spend in one burst.
QUOTA = 10
PARTITIONS = 6
QUIET, BURST, HELD = "no churn", "churn, with its first burst", "churn, held to its quota"


class _Churner:
    def __init__(self) -> None:
        self.refusals = 0

    def create(self, connection: Connection) -> float:
        # Two replicas, so that it goes on while a broker is down.
        entry = admin.creatable(admin.unique("churn"), 1, 2)
        answer = connection.call("create_topics", 7, topics=[entry], timeout=admin.TIMEOUT_MS)
        code = answer.topics[0].error_code
        self.refusals += code == ErrorCode.throttling_quota_exceeded
        return float(code == ErrorCode.none)


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    with running(product, Topology.split(3, 3), SETTINGS) as cluster:
        quotas.change(cluster, {quotas.CLIENT: CHURNER}, {quotas.MUTATIONS: QUOTA})
        _p99_ms(_paced(cluster, plan))
        for _ in range(plan.rounds):
            yield from _round(cluster, plan)


def _round(cluster: Cluster, plan: Plan) -> Iterator[Sample]:
    quiet_ms = _p99_ms(_paced(cluster, plan))
    yield Sample(QUIET, "ms, produce p99", quiet_ms)
    yield Sample(QUIET, "ms to resume after kill -9", _failover_ms(cluster))

    load, churner = _paced(cluster, plan), _Churner()
    # The load has connected by then, so that the burst falls into what it times.
    time.sleep(plan.stage_seconds / 10)
    with Repeater(cluster.brokers, CHURNER, churner.create) as churn:
        timings = {BURST: _p99_ms(load)}
        until("the churner is throttled", lambda: churner.refusals)
        (before, _), started = churn.progress(), time.monotonic()
        timings[HELD] = _p99_ms(_paced(cluster, plan))
        rate = (churn.progress()[0] - before) / (time.monotonic() - started)
        outage_ms = _failover_ms(cluster)
    for scenario, ms in timings.items():
        yield Sample(scenario, "ms, produce p99", ms)
        yield Sample(scenario, "produce p99 ÷ that without churn", ms / quiet_ms)
    yield Sample(HELD, "ms to resume after kill -9", outage_ms)
    yield Sample(HELD, "topics a second ÷ quota", rate / QUOTA)
    if not 0 < rate < 1.5 * QUOTA:
        raise RuntimeError(f"the churner made {rate:.1f} topics a second under a quota of {QUOTA}")


def _paced(cluster: Cluster, plan: Plan) -> Load:
    topic = admin.create_topic(cluster, PARTITIONS)
    return Load("paced", topic, rate=plan.paced_rate // 2, duration=f"{plan.stage_seconds}s")


def _p99_ms(load: Load) -> float:
    with load:
        return load.result()["p99_seconds"] * 1e3


def _failover_ms(cluster: Cluster) -> float:
    """Returns once the victim is back in the ISR."""
    topic = admin.create_topic(cluster)
    with Load("steady-writes", topic) as load:
        load.next_success()
        victim, killed_at = topic.leader(), time.time()
        victim.kill()
        outage_ms = (load.next_success() - killed_at) * 1e3
        load.result()
    cluster.start()
    admin.await_topic(cluster, topic.name)
    return outage_ms
