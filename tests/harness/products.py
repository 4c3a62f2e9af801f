"""The command lines of the two products. Nothing else in the harness tells them apart."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from harness import install
from harness.paths import REPOSITORY
from harness.process import Command

NAMES = ("highwater", "kafka")

# "quick" starts soonest and takes least; "production" is what gets measured.
Tuning = Literal["quick", "production"]

QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m")

# What kafka-server-start.sh and kafka-run-class.sh choose, without JMX and the GC log.
_PRODUCTION_JVM = (
    "-Xms1G",
    "-Xmx1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
)


def java(main_class: str, flags: tuple[str, ...] = QUICK_JVM) -> Command:
    logging = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", *flags, logging, "-cp", install.java_class_path(), main_class]


class Product(Protocol):
    @property
    def name(self) -> str: ...

    def format_command(self, config: Path, cluster_id: str) -> Command: ...

    def server_command(self, config: Path) -> Command: ...


@dataclass(frozen=True)
class Kafka:
    jvm_flags: tuple[str, ...]
    name: str = "kafka"

    def format_command(self, config: Path, cluster_id: str) -> Command:
        tool = java("kafka.tools.StorageTool")
        return [*tool, "format", "--config", config, "--cluster-id", cluster_id]

    def server_command(self, config: Path) -> Command:
        return [*java("kafka.Kafka", self.jvm_flags), config]


@dataclass(frozen=True)
class Highwater:
    binary: Path
    name: str = "highwater"

    def format_command(self, config: Path, cluster_id: str) -> Command:
        return [self.binary, "format", "--config", config, "--cluster-id", cluster_id]

    def server_command(self, config: Path) -> Command:
        return [self.binary, "server", "--config", config]

    def dev_command(self, port: int) -> Command:
        return [self.binary, "dev", "--ephemeral", "--port", str(port), "--admin-port", "0"]


def prepare(name: str, tuning: Tuning) -> Product:
    """Installs or builds the named product."""
    if name == "kafka":
        install.java_class_path()
        return Kafka(QUICK_JVM if tuning == "quick" else _PRODUCTION_JVM)
    if given := os.environ.get("HIGHWATER_BIN"):
        return Highwater(Path(given).resolve(strict=True))
    return Highwater(cargo_build("dev" if tuning == "quick" else "release", "highwater"))


def cargo_build(profile: str, program: str, *selection: str) -> Path:
    command = ["cargo", "build", "--package", "highwater", "--profile", profile, *selection]
    messages = subprocess.check_output(
        [*command, "--message-format", "json-render-diagnostics"], cwd=REPOSITORY
    )
    # Cargo says where the binary is, so a target folder set elsewhere works too.
    executables = (json.loads(line).get("executable") for line in messages.splitlines())
    # That of a benchmark has a hash after its name.
    return next(Path(it) for it in executables if it and Path(it).name.split("-")[0] == program)
