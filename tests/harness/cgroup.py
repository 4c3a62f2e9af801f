"""A cap on a server's memory, by a control group inside the one that the harness runs in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.process import Command
from harness.products import Product

_ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Capped:
    """A product whose servers start in a control group."""

    name: str
    product: Product
    group: Path

    def format_command(self, config: Path, cluster_id: str) -> Command:
        return self.product.format_command(config, cluster_id)

    def server_command(self, config: Path) -> Command:
        enter = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(self.group)]
        return [*enter, *self.product.server_command(config)]


@contextmanager
def capped(product: Product, limit_bytes: int) -> Iterator[Capped | None]:
    """`None` where the machine allows no such group. Its servers must have ended before leaving."""
    try:
        group = _make(limit_bytes)
    except OSError:
        group = None
    try:
        yield Capped(product.name, product, group) if group else None
    finally:
        if group:
            group.rmdir()


def _make(limit_bytes: int) -> Path:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = {line.split(":")[1]: line.split(":", 2)[2].lstrip("/") for line in lines}
    if "memory" in own:
        parent, limit = _ROOT / "memory" / own["memory"], "memory.limit_in_bytes"
        swap = "memory.swappiness"
    else:
        parent, limit, swap = _ROOT / own.get("", ""), "memory.max", "memory.swap.max"
    group = parent / f"highwater-{os.getpid()}"
    group.mkdir()
    try:
        # Fails unless the kernel has made the file.
        with (group / limit).open("r+") as file:
            file.write(str(limit_bytes))
        if (group / swap).exists():
            (group / swap).write_text("0")
    except OSError:
        group.rmdir()
        raise
    return group
