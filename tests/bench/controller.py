"""One of Highwater's controllers with 1,000,000 partitions of 3 replicas on 200 brokers.

The brokers are simulated by `simulated_brokers.rs`, which shares the machine's cores.
"""

import os
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from bench import snapshots
from bench.plan import Plan
from bench.report import MB, Sample
from bench.streams import Commanded
from harness import products
from harness.cluster import Topology, formatted
from harness.products import Highwater, Product
from harness.wire import HOST


@cache
def program() -> Path:
    if given := os.environ.get("SIMULATED_BROKERS_BIN"):
        return Path(given).resolve(strict=True)
    target = "simulated_brokers"
    return products.cargo_build("release", target, "--package", "highwater-net", "--bench", target)


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    if not isinstance(product, Highwater):
        raise ValueError("controller is for Highwater alone")
    count, brokers = 100 * plan.partitions, plan.simulated_brokers
    scenario = f"a controller with {count:,} partitions and {brokers} brokers"
    # The setting would otherwise follow the number of real brokers, which is none.
    settings = {"offsets.topic.replication.factor": 3}
    with formatted(product, Topology.split(1, 0), settings) as cluster:
        (node,) = cluster.controllers
        command = [str(program()), f"{HOST}:{node.controller_port}", cluster.id, str(brokers)]
        node.start()
        with Commanded(command, cluster.folder / "brokers.log") as simulated:
            created = simulated.ask_for(f"create {count}")
            yield Sample(scenario, "s to create, until all brokers know", created["seconds"])
            yield Sample(scenario, "resident MB", node.process.resident_bytes() / MB)
            for _ in range(plan.rounds):
                fenced = simulated.ask_for("kill")
                for who in ("first", "last"):
                    measure = f"ms from a broker's death until the {who} knows"
                    yield Sample(scenario, measure, fenced[f"{who}_seconds"] * 1e3)
                yield Sample(scenario, "partitions changed by that", fenced["partitions"])
            yield Sample(scenario, "peak resident MB", node.process.peak_resident_bytes() / MB)

            started = time.perf_counter()
            snapshots.restart_eager(node)
            simulated.ask_for("create 1")
            yield Sample(scenario, "s from kill -9 to a change", time.perf_counter() - started)
            for _ in range(plan.rounds):
                seconds, size = snapshots.time_one(node, lambda: simulated.ask_for("create 1"))
                yield Sample(scenario, "snapshot, s", seconds)
                yield Sample(scenario, "snapshot, MB", size / MB)
