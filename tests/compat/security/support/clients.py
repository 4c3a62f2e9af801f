"""Real clients on the secured listeners.

A round trip writes the records `0`, `1`, ... one at a time, and reads each back in a group before
the next. It ends after three, once the producer and the consumer have each re-authenticated
`renewals` times. It returns the values read, or raises `FailedError` with the client's reason.
"""

import base64
import logging
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from confluent_kafka import Consumer, Producer

from compat.security.support.secured import LISTENERS, Keys, jaas
from harness import install
from harness.certificates import Identity
from harness.cluster import Cluster
from harness.paths import CLIENTS
from harness.process import Process, output_of
from harness.products import java
from harness.sasl import Login
from harness.wait import until
from harness.wire import HOST


class FailedError(Exception):
    pass


def install_all() -> None:
    install.java_class_path()
    install.go_program(CLIENTS / "gosecured")


@dataclass(frozen=True)
class Caller:
    """A listener, and what a client shows there."""

    cluster: Cluster
    keys: Keys
    listener: str
    proof: Login | Identity

    @property
    def address(self) -> str:
        return f"{HOST}:{self.cluster.brokers[0].ports[self.listener]}"

    def java_settings(self) -> dict[str, str]:
        settings = {
            "security.protocol": LISTENERS[self.listener],
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.keys.authority.certificate),
        }
        if isinstance(self.proof, Login):
            login = self.proof
            return settings | {"sasl.mechanism": login.mechanism, "sasl.jaas.config": jaas(login)}
        store = str(self.proof.store)
        return settings | {"ssl.keystore.type": "PEM", "ssl.keystore.location": store}

    def properties(self, file: Path) -> Path:
        """Writes what tools take as `--command-config`."""
        file.write_text("".join(f"{key}={value}\n" for key, value in self.java_settings().items()))
        return file

    def librdkafka_settings(self) -> dict[str, str]:
        settings = {
            "bootstrap.servers": self.address,
            "security.protocol": LISTENERS[self.listener],
        }
        if "SSL" in LISTENERS[self.listener]:
            settings["ssl.ca.location"] = str(self.keys.authority.certificate)
        if isinstance(self.proof, Login):
            return settings | {
                "sasl.mechanism": self.proof.mechanism,
                "sasl.username": self.proof.user,
                "sasl.password": self.proof.password,
            }
        return settings | {
            "ssl.certificate.location": str(self.proof.certificate),
            "ssl.key.location": str(self.proof.key),
        }


class Jvm:
    """One JVM for all of Java's round trips and tools, since starting one costs the most."""

    def __init__(self, cluster: Cluster) -> None:
        self._process = Process(java("Secured"), cluster.folder / "java.log", subprocess.PIPE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()

    def run(self, *words: str | Path) -> str:
        child = self._process.child
        assert child.stdin
        assert child.stdout
        child.stdin.write("\t".join(map(str, words)).encode() + b"\n")
        child.stdin.flush()
        outcome, _, encoded = child.stdout.readline().partition(b" ")
        self._process.require_running()
        printed = base64.b64decode(encoded).decode()
        if outcome != b"ok":
            raise FailedError(printed)
        return printed

    def round_trip(self, caller: Caller, topic: str, group: str, renewals: int) -> list[str]:
        settings = {"bootstrap.servers": caller.address, **caller.java_settings()}
        pairs = map("=".join, settings.items())
        return self.run("round-trip", topic, group, str(renewals), *pairs).split()


def franz_round_trip(caller: Caller, topic: str, group: str, renewals: int) -> list[str]:
    program = install.go_program(CLIENTS / "gosecured")
    pairs = map("=".join, caller.librdkafka_settings().items())
    outcome, *words = output_of([program, topic, group, str(renewals), *pairs]).decode().split()
    if outcome != "ok":
        raise FailedError(" ".join(words))
    return words


class _Watch(logging.Handler):
    """Follows one librdkafka client's connections by its log, and keeps its errors."""

    def __init__(self) -> None:
        super().__init__()
        self.renewals = 0
        self.errors: list[str] = []
        self._renewing: set[str] = set()
        logger = logging.Logger("librdkafka")
        logger.addHandler(self)
        self.settings: dict[str, Any] = {
            "debug": "broker",
            "logger": logger,
            "error_cb": self._fail,
        }

    def emit(self, record: logging.LogRecord) -> None:
        connection, _, change = record.getMessage().partition(": Broker changed state ")
        if change.endswith("-> REAUTH"):
            self._renewing.add(connection)
        elif change.endswith(("-> UP", "-> DOWN")) and connection in self._renewing:
            self._renewing.remove(connection)
            self.renewals += change.endswith("UP")

    def _fail(self, error: Any) -> None:
        # Under TLS 1.3 a certificate is refused after the handshake, which counts as transport.
        if error.name() in ("_AUTHENTICATION", "_SSL", "_TRANSPORT"):
            self.errors.append(f"{error.name()}: {error.str()}")


def librdkafka_round_trip(caller: Caller, topic: str, group: str, renewals: int) -> list[str]:
    writing, reading = watches = _Watch(), _Watch()
    producer = Producer({**caller.librdkafka_settings(), **writing.settings})
    member = {"group.id": group, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 50}
    consumer = Consumer({**caller.librdkafka_settings(), **reading.settings, **member})
    values: list[str] = []

    def receive() -> bytes | None:
        producer.poll(0)
        message = consumer.poll(0.02)
        if errors := writing.errors + reading.errors:
            raise FailedError(errors)
        if message is not None and message.error():
            raise FailedError(message.error())
        return None if message is None else message.value()

    def step() -> bool:
        producer.produce(topic, str(len(values)).encode())
        values.append(until("librdkafka has read the record", receive, 0).decode())
        time.sleep(0.02 if renewals else 0)
        return len(values) >= 3 and all(watch.renewals >= renewals for watch in watches)

    try:
        consumer.subscribe([topic])
        until(f"librdkafka has re-authenticated {renewals} times", step, 0)
    finally:
        consumer.close()
        producer.purge()
        producer.close()
    return values
