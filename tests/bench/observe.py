"""What can be seen of nodes from outside: their processes, files and metrics."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

from harness.admin import Topic
from harness.cluster import Cluster, Node
from harness.wire import HOST


def _proc(node: Node) -> Path:
    return Path("/proc", str(node.process.child.pid))


def open_files(node: Node) -> int:
    return sum(1 for _ in (_proc(node) / "fd").iterdir())


def stored_sizes(node: Node) -> Iterator[int]:
    for folder, _, names in os.walk(node.data):
        for name in names:
            with suppress(FileNotFoundError):
                yield Path(folder, name).stat().st_size


def core_ticks() -> tuple[int, int]:
    """How long all cores have been busy, and idle. What the host took from them is neither."""
    counts = Path("/proc/stat").read_text().split()[1:8]
    user, nice, system, idle, waiting, interrupts, deferred = map(int, counts)
    return user + nice + system + interrupts + deferred, idle + waiting


def metric(node: Node, name: str) -> float:
    """One of Highwater's that has no labels."""
    with urlopen(f"http://{HOST}:{node.admin_port}/metrics", timeout=60) as page:
        lines = page.read().decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


def device_read_bytes(cluster: Cluster) -> int:
    accounts = ((_proc(node) / "io").read_text() for node in cluster.live_brokers)
    return sum(int(text.partition("\nread_bytes:")[2].split()[0]) for text in accounts)


def compiler_cpu_seconds(cluster: Cluster) -> float:
    """What the JVMs' just-in-time compilers have spent so far. Other programs have none."""
    ticks = 0
    for node in cluster.nodes.values():
        for thread in (_proc(node) / "task").iterdir():
            # A thread may end while it is looked at.
            with suppress(FileNotFoundError, ProcessLookupError):
                name, _, rest = (thread / "stat").read_text().rpartition(")")
                if "CompilerThre" in name:
                    ticks += sum(map(int, rest.split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


def files_of(topic: Topic) -> Iterator[Path]:
    for node in topic.cluster.brokers:
        # os.walk passes over a folder that vanishes under it.
        for folder, _, names in os.walk(node.data):
            if topic.name in folder:
                yield from (Path(folder, name) for name in names)


def evict(topic: Topic) -> None:
    """Drops the topic's files, and no others, from the page cache."""
    for path in files_of(topic):
        with suppress(FileNotFoundError), path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
