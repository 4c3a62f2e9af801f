"""Installs and builds outside programs under `target/outside`, again only when inputs change."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from harness.paths import CLIENTS, OUTSIDE, TESTS
from harness.process import Command

_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def run(command: Command, folder: Path = TESTS) -> None:
    # Standard output is kept for results.
    subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)


def built(name: str, inputs: Iterable[Path], build: Callable[[Path], None]) -> Path:
    folder = OUTSIDE / name
    stamp = folder / ".inputs"
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(inputs))).hexdigest()
    OUTSIDE.mkdir(parents=True, exist_ok=True)
    with (OUTSIDE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != digest:
            print(f"building {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            stamp.write_text(digest)
    return folder


@cache
def kafka_class_path(profile: str | None = None) -> str:
    def build(folder: Path) -> None:
        maven = ["mvn", "--quiet", "--batch-mode", *([f"-P{profile}"] if profile else [])]
        run([*maven, _COPY_DEPENDENCIES, f"-DoutputDirectory={folder}"])

    return f"{built(profile or 'kafka', [TESTS / 'pom.xml'], build)}/*"


@cache
def java_class_path() -> str:
    """Kafka's jars and our own Java programs."""
    sources = list((CLIENTS / "java").glob("*.java"))

    def build(folder: Path) -> None:
        run(["javac", "-Xlint:all", "-Werror", "-cp", kafka_class_path(), "-d", folder, *sources])

    return f"{built('java', [*sources, TESTS / 'pom.xml'], build)}:{kafka_class_path()}"


@cache
def go_program(package: Path) -> Path:
    def build(folder: Path) -> None:
        run(["go", "build", "-buildvcs=false", "-o", folder / package.name, package])

    inputs = [*package.glob("*.go"), TESTS / "go.mod", TESTS / "go.sum"]
    return built(f"go-{package.name}", inputs, build) / package.name


@cache
def node_project(original: Path = CLIENTS / "node") -> Path:
    """A copy of the JavaScript sources, beside their `node_modules`."""
    sources = [path for path in original.iterdir() if path.is_file()]

    def build(folder: Path) -> None:
        for source in sources:
            shutil.copy(source, folder)
        run(["npm", "ci", "--silent", "--no-audit", "--no-fund", "--ignore-scripts"], folder)

    return built(original.name, sources, build)


@cache
def debian_program(name: str) -> str:
    """The path of a program, from the Debian package of its name if it is missing."""
    if not shutil.which(name):
        apt = ["apt-get"] if os.geteuid() == 0 else ["sudo", "apt-get"]
        run([*apt, "update", "-qq"])
        run([*apt, "install", "-qq", "--yes", name])
    return shutil.which(name) or name


def kcat() -> str:
    return debian_program("kcat")
