"""Starts each product in turn from the same properties, and drives both with the same client."""

import argparse
import json
import sys
from dataclasses import replace

from bench import (
    balance,
    cleanup_latency,
    client,
    compaction,
    crash_restart,
    failover,
    groups,
    outage,
    produce_consume,
    rolling_restart,
    startup,
    transactions,
)
from bench.plan import SMOKE, Plan
from bench.report import Report
from harness import products
from harness.process import unwind_on_termination

WORKLOADS = {
    "produce-consume": produce_consume.run,
    "startup": startup.run,
    "groups": groups.run,
    "transactions": transactions.run,
    "failover": failover.run,
    "outage": outage.run,
    "rolling-restart": rolling_restart.run,
    "plan": balance.plan_offline,
    "moves": balance.fill_and_decommission,
    "compaction": compaction.run,
    "crash-restart": crash_restart.run,
    "cleanup-latency": cleanup_latency.run,
}
# Dozens of restarts of Kafka take longer than all the rest together. The last four compare
# Highwater with itself or with a target.
HIGHWATER_ONLY = (
    "failover",
    "rolling-restart",
    "plan",
    "moves",
    "crash-restart",
    "cleanup-latency",
)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default all")
    parser.add_argument("--rounds", type=int, help="measured rounds after the warm-up; default 3")
    parser.add_argument(
        "--product",
        action="append",
        choices=products.NAMES,
        help=f"may be repeated; default both, but only highwater for {', '.join(HIGHWATER_ONLY)}",
    )
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check the benchmark")
    parser.add_argument("--json", action="store_true", help="print every sample as JSON")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - WORKLOADS.keys():
        parser.error(f"no workload is called {', '.join(sorted(unknown))}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def _default_products(workload: str) -> tuple[str, ...]:
    return ("highwater",) if workload in HIGHWATER_ONLY else products.NAMES


def main() -> None:
    arguments = _arguments()
    plan = SMOKE if arguments.smoke else Plan()
    plan = replace(plan, rounds=arguments.rounds or plan.rounds)
    turns = [
        (workload, name)
        for workload in arguments.workloads or WORKLOADS
        for name in arguments.product or _default_products(workload)
    ]
    # Everything is built first, so that no compiler runs beside a measurement.
    client.program()
    prepared = {name: products.prepare(name, "production") for name in {name for _, name in turns}}

    report = Report()
    try:
        for workload, name in turns:
            print(f"{workload}: {name}", file=sys.stderr)
            report.add(name, WORKLOADS[workload](prepared[name], plan))
    finally:
        # A failure late in a run keeps the figures before it.
        print(json.dumps(report.rows(), indent=2) if arguments.json else report.table())


if __name__ == "__main__":
    unwind_on_termination()
    main()
