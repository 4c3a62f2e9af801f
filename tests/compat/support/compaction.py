"""Topics that are compacted as soon as can be."""

from collections.abc import Callable

from compat.support import batches, log
from compat.support.batches import Entry
from harness import admin
from harness.admin import Topic
from harness.cluster import Cluster, Settings
from harness.wait import until

FILLER = b"filler"


def compacted_topic(cluster: Cluster, settings: Settings | None = None) -> Topic:
    eager: Settings = {
        "cleanup.policy": "compact",
        "segment.ms": 100,
        "min.cleanable.dirty.ratio": "0.01",
    }
    return admin.create_topic(cluster, settings={**eager, **(settings or {})})


def fill(topic: Topic) -> int:
    """The newest segment is never compacted, and only a later record closes it."""
    return log.append(topic, batches.keyed_batch((FILLER, FILLER)))


def left(topic: Topic) -> list[Entry]:
    return [entry for entry in log.entries(topic) if entry.key != FILLER]


def fill_until(topic: Topic, what: str, condition: Callable[[], bool]) -> None:
    def probe() -> bool:
        fill(topic)
        return condition()

    until(what, probe, interval_seconds=0.12)


def await_left(topic: Topic, expected: list[Entry]) -> None:
    fill_until(topic, f"{topic.name} holds only {expected}", lambda: left(topic) == expected)
