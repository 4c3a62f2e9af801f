"""How long writes stop when a partition's leader is killed, and when it is paused.

The probe is Kafka's Java producer, set to give up and retry quickly. The same producer at its
defaults waits 30 s for a paused leader whatever the cluster does, so it is timed once.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from bench.client import Client
from bench.plan import Plan
from bench.report import Sample
from harness import admin
from harness.admin import Topic
from harness.cluster import Settings, Topology, running
from harness.products import Highwater, Product, java

TIMEOUTS: dict[str, Settings] = {
    "each at its defaults": {},
    "both with Highwater's timeouts": {
        "broker.session.timeout.ms": 3000,
        "broker.heartbeat.interval.ms": 500,
    },
}
CLIENTS: dict[str, Settings] = {
    "probe": {
        "request.timeout.ms": 500,
        "socket.connection.setup.timeout.ms": 500,
        "socket.connection.setup.timeout.max.ms": 500,
        "retry.backoff.ms": 20,
        "retry.backoff.max.ms": 20,
        "reconnect.backoff.ms": 20,
        # Without room for jitter, the client can lock in step with its own attempts on the dead
        # leader, and never ask another broker for metadata.
        "reconnect.backoff.max.ms": 50,
    },
    "default Java client": {},
}


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    timings: list[tuple[str, str, float]] = []
    for name, settings in TIMEOUTS.items():
        # Highwater's timeouts are its defaults, so one run serves for both.
        if not (timings and isinstance(product, Highwater)):
            with running(product, Topology.split(3, 3), settings) as cluster:
                topic = admin.create_topic(cluster)
                timings = [
                    timing
                    for fault in ("kill -9", "SIGSTOP")
                    for turn in range(plan.rounds)
                    for timing in _time(topic, fault, ["probe"] if turn else list(CLIENTS))
                ]
        for fault, client, ms in timings:
            yield Sample(f"{fault}, {name}", f"ms to resume, {client}", ms)


def _start(topic: Topic, name: str) -> Client:
    settings = {"bootstrap.servers": topic.cluster.bootstrap, **CLIENTS[name]}
    command = [*java("Probe"), topic.name, *(f"{key}={value}" for key, value in settings.items())]
    return Client(command, topic.cluster.folder / "probe.log")


def _time(topic: Topic, fault: str, names: list[str]) -> list[tuple[str, str, float]]:
    with ExitStack() as stack:
        clients = [stack.enter_context(_start(topic, name)) for name in names]
        for client in clients:
            client.next_success()
        victim = topic.leader()
        struck_at = time.time()
        if fault == "SIGSTOP":
            victim.process.pause()
        else:
            victim.kill()
        for client in clients:
            client.ask()
        outages_ms = [(client.answer() - struck_at) * 1e3 for client in clients]
    if victim.started:
        victim.process.resume()
    topic.cluster.start()
    admin.await_topic(topic.cluster, topic.name)
    return [(fault, name, ms) for name, ms in zip(names, outages_ms, strict=True)]
