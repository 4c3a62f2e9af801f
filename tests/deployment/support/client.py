"""The command line, as someone uses it on one host."""

import json
from dataclasses import dataclass, replace
from typing import Any

from deployment.support.hosts import Host, Launch
from harness.wait import DEADLINE_SECONDS

RECORDS = [f"record {number}" for number in range(30)]


@dataclass(frozen=True)
class Client:
    host: Host
    # `highwater` and the flags that find the cluster.
    base: Launch

    def launch(self, line: str) -> Launch:
        program, *flags = self.base.command
        timeout = ["--timeout", f"{DEADLINE_SECONDS:.0f}s"]
        return replace(self.base, command=[program, *line.split(), *flags, *timeout])

    def run(self, line: str, stdin: str = "") -> str:
        return self.host.run(self.launch(line), stdin)

    def json(self, line: str) -> Any:
        return json.loads(self.run(f"{line} --json"))

    def fill_topic(self) -> None:
        self.run("topic create orders --partitions 3")
        self.produce(RECORDS)

    def produce(self, records: list[str]) -> None:
        keyed = "".join(f"{record}:{record}\n" for record in records)
        self.run("topic produce orders --key-separator :", keyed)

    def expect(self, records: list[str]) -> None:
        assert sorted(self.run("topic consume orders").splitlines()) == sorted(records)

    def isrs(self) -> list[list[int]]:
        return [sorted(it["isr"]) for it in self.json("topic describe orders")["partitions"]]
