"""How much work a run does, and the properties that both products get."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.cluster import Settings

SETTINGS: Settings = {
    # A first rebalance would otherwise measure a fixed pause of three seconds.
    "group.initial.rebalance.delay.ms": 0,
    # KIP-848 members learn of changes by heartbeat. This matches the client's classic interval.
    "group.consumer.min.heartbeat.interval.ms": 500,
    "group.consumer.heartbeat.interval.ms": 500,
    # Deleted topics leave the disk and the page cache before the next round.
    "log.segment.delete.delay.ms": 0,
}


@dataclass(frozen=True)
class Plan:
    rounds: int = 3
    # Which workloads of records run, where none means all, and on which clusters.
    record_workloads: tuple[str, ...] = ()
    replicas: tuple[int, ...] = (1, 3)
    # A round of records ends after this time, or once it has written `stored_bytes`.
    round_seconds: float = 2.0
    # No further warm-up round of a workload starts after this time.
    warm_up_seconds: float = 12.0
    latency: bool = True
    # Requests a second: Kafka's most by scenario, and what to offer in place of half of that.
    kafka_peaks: Mapping[str, float] = field(default_factory=dict)
    rate: float = 0.0
    # If set, one write of this length takes the place of the rounds.
    hold_seconds: float = 0.0
    # Created and failed over beside Kafka. Highwater alone also gets ten times as many, and its
    # controller a hundred times.
    partitions: int = 10_000
    simulated_brokers: int = 200
    soak_seconds: float = 1200.0
    # Written in one round over all replicas.
    stored_bytes: int = 3 << 30
    groups: int = 1000
    members: int = 200
    commit_seconds: float = 2.0
    idle_seconds: float = 2.0
    kills: int = 10
    planned_partitions: int = 100_000
    compacted_keys: int = 5_000_000
    restart_bytes: tuple[int, ...] = (10**9, 10**10)
    # Records a second. Each of the two loads beside it writes ten times as many.
    paced_rate: int = 2000
    paced_seconds: float = 10.0
    transactors: int = 32
    transaction_seconds: float = 3.0
    # How long latency is measured beside one kind of misbehaviour.
    stage_seconds: float = 4.0
    idle_connections: int = 5000
    half_sent_requests: int = 200
    stalled_consumers: int = 100
    # Kafka measures a quota over eleven seconds.
    quota_seconds: float = 11.0


SMOKE = Plan(
    rounds=1,
    round_seconds=0.6,
    warm_up_seconds=0.0,
    partitions=100,
    simulated_brokers=10,
    soak_seconds=12.0,
    stored_bytes=16 << 20,
    groups=10,
    members=5,
    commit_seconds=0.2,
    idle_seconds=0.1,
    kills=1,
    planned_partitions=2000,
    compacted_keys=20_000,
    restart_bytes=(10**6, 10**7),
    paced_rate=200,
    paced_seconds=3.0,
    transactors=4,
    transaction_seconds=0.5,
    stage_seconds=1.0,
    idle_connections=50,
    half_sent_requests=2,
    stalled_consumers=2,
    quota_seconds=4.0,
)
