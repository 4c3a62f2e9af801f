"""Runs the load client in `load/`."""

import json
import select
import subprocess
from pathlib import Path
from typing import Self

from harness import install
from harness.admin import Topic
from harness.paths import TESTS
from harness.process import Command, Process
from harness.wait import DEADLINE_SECONDS

# Longer than the client's own deadline, so that it gets to say what went wrong.
_RUN_SECONDS = 660.0


def program() -> Command:
    return [install.go_program(TESTS / "bench" / "load")]


class Client:
    """A running client, which answers each line of input with a line of JSON."""

    def __init__(self, command: Command, log: Path) -> None:
        self._process = Process(command, log, subprocess.PIPE)
        child = self._process.child
        assert child.stdin
        assert child.stdout
        self._input, self._output = child.stdin, child.stdout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()

    def next_success(self) -> float:
        """The Unix time at which a steady load first succeeds with an operation begun from now."""
        self.ask()
        return self.answer()

    def ask(self) -> None:
        """The first half of `next_success`, so that several clients can be timed together."""
        self._process.require_running()
        self._input.write(b"\n")
        self._input.flush()

    def answer(self) -> float:
        return self._read(DEADLINE_SECONDS)["unix_seconds"]

    def progress(self) -> tuple[float, float]:
        """The bytes that `flood` or `drain` has moved, and the Unix time of the last of them."""
        self.ask()
        figures = self._read(DEADLINE_SECONDS)
        return figures["bytes"], figures["unix_seconds"]

    def result(self) -> dict[str, float]:
        """Ends a steady load, and waits for the figures of any."""
        self._input.close()
        return self._read(_RUN_SECONDS)

    def _read(self, seconds: float) -> dict[str, float]:
        waiting = select.poll()
        waiting.register(self._output, select.POLLIN)
        if not waiting.poll(seconds * 1e3):
            raise TimeoutError(f"the load client is silent; see {self._process.log}")
        if not (line := self._output.readline()):
            self._process.child.wait()
            self._process.require_running()
        figures: dict[str, float] = json.loads(line)
        return figures


class Load(Client):
    """One run of the load client against a topic."""

    def __init__(self, mode: str, topic: Topic, **flags: object) -> None:
        shared = {
            "brokers": topic.cluster.bootstrap,
            "topic": topic.name,
            "partitions": len(topic.partitions()),
        }
        arguments = (f"-{name}={value}" for name, value in (shared | flags).items())
        super().__init__([*program(), *arguments, mode], topic.cluster.folder / f"{mode}.log")


def measure(mode: str, topic: Topic, **flags: object) -> dict[str, float]:
    """The client's figures, with the CPU time that all servers spent meanwhile."""
    before = topic.cluster.cpu_seconds()
    with Load(mode, topic, **flags) as load:
        figures = load.result()
    return figures | {"server_cpu_seconds": topic.cluster.cpu_seconds() - before}
