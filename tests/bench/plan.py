"""How much work a run does, and the properties that both products get."""

from dataclasses import dataclass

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


SMOKE = Plan(
    rounds=1,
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
)
