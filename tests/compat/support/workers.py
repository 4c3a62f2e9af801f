"""Every client library behind one line protocol, so that one case can drive them all.

    WORKER produce BOOTSTRAP TOPIC [KEY=VALUE]...
        Sends each `KEY:VALUE` line of its input, and exits 0 once all are acknowledged.
    WORKER consume BOOTSTRAP TOPIC [KEY=VALUE]...
        Prints `PARTITION OFFSET VALUE` for each record, from the group's commit or else from the
        start. A tombstone's value is `null`, in either case. On SIGTERM it leaves its group.
    WORKER transact BOOTSTRAP TOPIC [KEY=VALUE]...
        Answers each line of its input with `ok`, or with `error` and why. The lines are `init`,
        `begin`, `send VALUE`, `commit` and `abort`. Only Java, confluent-kafka and franz-go do.

Settings have Kafka's names. The Java and confluent-kafka workers pass on any setting, and also:
take a topic that starts with `^` as a pattern; commit after each record when
`enable.auto.commit=false`; and hang after printing the record at offset `stall.at`.
"""

import select
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness import install
from harness.admin import Topic, unique
from harness.cluster import Cluster, Settings
from harness.paths import CLIENTS
from harness.process import Command, Process, output_of
from harness.products import java
from harness.wait import DEADLINE_SECONDS, until

_PROGRAMS: dict[str, Callable[[], Command]] = {
    "java": lambda: java("Worker"),
    "confluent-kafka": lambda: [sys.executable, CLIENTS / "python/confluent_worker.py"],
    "kafka-python": lambda: [sys.executable, CLIENTS / "python/kafka_python_worker.py"],
    "kafkajs": lambda: ["node", install.node_project() / "worker.js"],
    "franz-go": lambda: [install.go_program(CLIENTS / "goworker"), "franz-go"],
    "sarama": lambda: [install.go_program(CLIENTS / "goworker"), "sarama"],
}
LIBRARIES = (*_PROGRAMS, "kcat")


def install_all() -> None:
    install.kcat()
    for program in _PROGRAMS.values():
        program()


def _command(library: str, mode: str, bootstrap: str, topic: str, settings: Settings) -> Command:
    pairs = [f"{key}={value}" for key, value in settings.items()]
    if library != "kcat":
        return [*_PROGRAMS[library](), mode, bootstrap, topic, *pairs]
    kcat = [install.kcat(), "-b", bootstrap, *(f"-X{pair}" for pair in pairs)]
    if mode == "produce":
        return [*kcat, "-P", "-K:", "-t", topic]
    member = ["-G", str(settings["group.id"]), "-Xauto.offset.reset=earliest"]
    return [*kcat, *member, "-u", "-Z", "-f", r"%p %o %s\n", topic]


def produce(
    library: str, topic: Topic, values: Iterable[str], settings: Settings | None = None
) -> None:
    command = _command(library, "produce", topic.cluster.bootstrap, topic.name, settings or {})
    output_of(command, "".join(f"{key}:{value}\n" for key, value in enumerate(values)).encode())


class Received(NamedTuple):
    partition: int
    offset: int
    value: str


@dataclass(frozen=True)
class Consumer:
    process: Process
    output: Path

    @staticmethod
    def start(library: str, cluster: Cluster, topic: str, settings: Settings) -> "Consumer":
        command = _command(library, "consume", cluster.bootstrap, topic, settings)
        output = cluster.folder / f"{unique(library)}.out"
        with output.open("wb") as sink:
            return Consumer(Process(command, output.with_suffix(".log"), sink), output)

    def __enter__(self) -> "Consumer":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()

    def received(self) -> list[Received]:
        *whole_lines, _ = self.output.read_text().split("\n")
        fields = (line.split(" ", 2) for line in whole_lines)
        return [Received(int(partition), int(offset), value) for partition, offset, value in fields]

    def values(self) -> list[str]:
        return [record.value for record in self.received()]

    def await_records(self, count: int) -> list[Received]:
        def enough() -> bool:
            self.process.require_running()
            return len(self.received()) >= count

        until(f"{self.output} has {count} records", enough)
        return self.received()


class Transactor:
    """A library's transactional producer, which has initialised its id."""

    def __init__(self, library: str, topic: Topic, settings: Settings) -> None:
        command = _command(library, "transact", topic.cluster.bootstrap, topic.name, settings)
        log = topic.cluster.folder / f"{unique(library)}.log"
        self._process = Process(command, log, subprocess.PIPE)
        self.do("init")

    def __enter__(self) -> "Transactor":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()

    def attempt(self, line: str) -> str:
        child = self._process.child
        assert child.stdin
        assert child.stdout
        child.stdin.write(f"{line}\n".encode())
        child.stdin.flush()
        if not select.select([child.stdout], [], [], DEADLINE_SECONDS)[0]:
            raise TimeoutError(f"{line!r} is not answered; see {self._process.log}")
        return child.stdout.readline().decode().strip()

    def do(self, *lines: str) -> None:
        for line in lines:
            assert (answer := self.attempt(line)) == "ok", f"{line}: {answer}"
