"""Runs the client in `stream/`, and names the shapes of what it sends."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.client import Client
from harness import install
from harness.admin import Topic
from harness.cluster import Cluster, Node
from harness.paths import TESTS
from harness.process import Command
from harness.wire import HOST

Figures = dict[str, float]

TLS_LISTENER = "SSL"
# Longer than any of the client's own waits, so that it gets to say what went wrong.
_ANSWER_SECONDS = 1300.0


@dataclass(frozen=True)
class Shape:
    """The client's flags of these names."""

    producers: int
    value: int
    batch: int
    spread: int = 1
    key: int = 0
    codec: str = "none"

    def payload_bytes(self, records: float) -> float:
        """Keys and values, before compression."""
        return records * (self.key + self.value)


# Two such batches fill a request of 1 MiB, and a follower's fetch of one partition.
LARGE = Shape(producers=2, value=1024, batch=500, spread=2)
# Keys scatter a producer's records, so a request has a few for each partition of its broker.
KEYED = Shape(producers=50, key=16, value=84, batch=4, spread=100)
SINGLE = Shape(producers=16, value=100, batch=1)


def program() -> Command:
    return [install.go_program(TESTS / "bench" / "stream")]


class Commanded(Client):
    """A program that answers orders with figures."""

    def tell(self, line: str) -> None:
        self._process.require_running()
        self._input.write(line.encode() + b"\n")
        self._input.flush()

    def figures(self) -> Figures:
        return self._read(_ANSWER_SECONDS)

    def ask_for(self, line: str) -> Figures:
        self.tell(line)
        return self.figures()

    def is_running(self) -> bool:
        return self._process.child.poll() is None


class Orders(Commanded):
    """The client. It asks `seed` for metadata, and measures every node that runs at its start."""

    def __init__(self, cluster: Cluster, topic: str, seed: Node, **flags: object) -> None:
        pids = (str(node.process.child.pid) for node in cluster.nodes.values() if node.started)
        shared = {"brokers": seed.address, "servers": ",".join(pids), "topic": topic}
        arguments = (f"-{name}={value}" for name, value in (shared | flags).items())
        super().__init__([*program(), *arguments], cluster.folder / "stream.log")

    def begin(self, order: str, **fields: object) -> None:
        self.tell(json.dumps({"do": order, **fields}))

    def do(self, order: str, **fields: object) -> Figures:
        self.begin(order, **fields)
        return self.figures()


class Stream(Orders):
    """Producers that are connected to an empty topic. With an `authority`, they speak TLS."""

    def __init__(
        self, topic: Topic, shape: Shape, *, authority: Path | None = None, trimmed: bool = False
    ) -> None:
        seed = topic.cluster.live_brokers[0]
        flags = asdict(shape) | {"trimmed": trimmed}
        if authority:
            flags |= {"authority": authority, "brokers": f"{HOST}:{seed.ports[TLS_LISTENER]}"}
        super().__init__(topic.cluster, topic.name, seed, **flags)
        self.do("connect")
