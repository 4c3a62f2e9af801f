"""The rates that greedy clients get under byte quotas. One that is off by 10% fails the run.

All run at once on one node, each under a client id and a quota of its own. franz-go waits when it
is told to. The others never do, so only the broker holds them back.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from bench.client import Load, measure
from bench.plan import SETTINGS, Plan
from bench.repeater import Repeater
from bench.report import MB, Sample
from compat.support import batches, log
from harness import admin, quotas
from harness.admin import Topic
from harness.cluster import Cluster, Topology, running
from harness.products import Product
from harness.quotas import CLIENT, FETCH, PRODUCE
from harness.wire import Connection

TOLERANCE = 0.1
LOW, HIGH = 1 * MB, 5 * MB
RECORD_BYTES = 1024
BATCH_BYTES = 100_000
CONNECTIONS = 4

Greedy = Load | Repeater


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    misses = []
    with running(product, Topology.combined(1), SETTINGS) as cluster, ExitStack() as stack:
        clients: dict[str, tuple[float, Greedy]] = {}
        for name, kind, rate, start in _clients(cluster, plan):
            client_id = admin.unique("greedy")
            quotas.change(cluster, {CLIENT: client_id}, {kind: rate})
            scenario = f"{kind} of {rate / MB:g} MB/s, {name}"
            client = start(client_id)
            stack.enter_context(client)
            clients[scenario] = rate, client

        def readings() -> list[tuple[float, float]]:
            time.sleep(plan.quota_seconds)
            return [client.progress() for _, client in clients.values()]

        # The first round, which does not count, uses up what a new client is allowed at once.
        earlier = readings()
        for _ in range(plan.rounds):
            later = readings()
            for scenario, before, after in zip(clients, earlier, later, strict=True):
                moved, seconds = after[0] - before[0], after[1] - before[1]
                share = moved / seconds / clients[scenario][0] if moved else 0
                yield Sample(scenario, "rate ÷ quota", share)
                if abs(share - 1) > TOLERANCE:
                    misses.append(f"{scenario} got {share:.0%}")
            earlier = later
    if misses:
        raise RuntimeError(f"quotas did not hold: {'; '.join(misses)}")


def _clients(
    cluster: Cluster, plan: Plan
) -> Iterator[tuple[str, str, float, Callable[[str], Greedy]]]:
    """Each client's name, its quota, and what starts it under a client id."""
    # Enough that a reader who gets too much does not run dry and so seem to be held.
    records = int(1.5 * HIGH * plan.quota_seconds * (plan.rounds + 2) / RECORD_BYTES)
    filled, single, spare = (admin.create_topic(cluster, 1, 1) for _ in range(3))
    measure("produce", filled, records=records, size=RECORD_BYTES)
    log.append(single, batches.batch(bytes(BATCH_BYTES)))

    def flood(client_id: str) -> Load:
        return Load("flood", admin.create_topic(cluster, 1, 1), client=client_id, size=RECORD_BYTES)

    def drain(client_id: str) -> Load:
        return Load("drain", filled, client=client_id, size=RECORD_BYTES, records=records)

    def repeating(act: Callable[[Connection], float]) -> Callable[[str], Repeater]:
        return lambda client_id: Repeater(cluster.brokers * CONNECTIONS, client_id, act)

    def read_and_hang_up(connection: Connection) -> float:
        with connection:
            return _read(single, connection)

    for rate in (LOW, HIGH):
        yield "franz-go", PRODUCE, rate, flood
        yield "franz-go", FETCH, rate, drain
    heedless = f"{CONNECTIONS} connections that never wait"
    yield heedless, PRODUCE, LOW, repeating(lambda connection: _write(spare, connection))
    yield heedless, FETCH, LOW, repeating(lambda connection: _read(single, connection))
    yield "a new connection for each fetch", FETCH, LOW, repeating(read_and_hang_up)


def _write(topic: Topic, connection: Connection) -> float:
    data = batches.batch(bytes(BATCH_BYTES))
    result = log.produced(connection.call("produce", 12, **log.produce_request(topic, data)))
    if result.error_code:
        raise RuntimeError(f"a write was answered with {result}")
    return len(data)


def _read(topic: Topic, connection: Connection) -> float:
    answer = connection.call("fetch", 12, **log.fetch_request(topic, log.position()))
    return sum(len(it.records or b"") for entry in answer.responses for it in entry.partitions)
