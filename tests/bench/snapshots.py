"""How long one of Highwater's controllers takes to write a snapshot of the metadata."""

import time
from collections.abc import Callable

from harness.cluster import Node
from harness.wait import until

# A controller paces its requests for snapshots, so the last must lie back a while.
_REST_SECONDS = 2.0


def restart_eager(controller: Node) -> None:
    """From now on, every change makes it write one."""
    controller.kill()
    controller.reconfigure({"metadata.log.max.record.bytes.between.snapshots": 1})
    controller.start()


def time_one(controller: Node, change: Callable[[], object]) -> tuple[float, int]:
    """Seconds from a small change until its snapshot has replaced the last, and its bytes."""
    until("there is a snapshot", lambda: any(controller.data.rglob("*.snapshot")))
    time.sleep(_REST_SECONDS)
    last = next(controller.data.rglob("*.snapshot"))
    started = time.perf_counter()
    change()
    until("the snapshot is replaced", lambda: not last.exists(), interval_seconds=0.001)
    seconds = time.perf_counter() - started
    return seconds, max(path.stat().st_size for path in last.parent.glob("*.snapshot"))
