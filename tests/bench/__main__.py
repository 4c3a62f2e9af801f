"""Starts each product in turn from the same properties, and drives both with the same client."""

import argparse
import json
import sys
import time
from dataclasses import replace
from pathlib import Path

from bench import (
    balance,
    churn,
    cleanup_latency,
    client,
    compaction,
    controller,
    crash_restart,
    failover,
    groups,
    outage,
    overload,
    partitions,
    quotas,
    records,
    rolling_restart,
    scale,
    soak,
    startup,
    streams,
    targets,
    transactions,
)
from bench.plan import SMOKE, Plan
from bench.report import Report
from harness import products
from harness.paths import OUTSIDE
from harness.process import unwind_on_termination

WORKLOADS = {
    "records": records.run,
    "partitions": partitions.run,
    "scale": scale.run,
    "soak": soak.run,
    "controller": controller.run,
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
    "churn": churn.run,
    "overload": overload.run,
    "quotas": quotas.run,
}
# Dozens of restarts of Kafka take longer than all the rest together. The others compare
# Highwater with itself or with a target.
HIGHWATER_ONLY = (
    "scale",
    "soak",
    "controller",
    "failover",
    "rolling-restart",
    "plan",
    "moves",
    "crash-restart",
    "cleanup-latency",
    "churn",
    "overload",
    "quotas",
)
# What runs when no workload is named: all that has a target beside Kafka.
TARGETED = ("records", "startup", "partitions")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    option = parser.add_argument
    option(
        "workloads",
        nargs="*",
        help=f"any of {', '.join(WORKLOADS)}; or of those in records: "
        f"{', '.join(records.WORKLOADS)}; default {', '.join(TARGETED)}",
    )
    option("--rounds", type=int, help="measured rounds after the warm-up; default 3")
    option(
        "--product",
        action="append",
        choices=products.NAMES,
        help=f"may be repeated; default both, but only highwater for {', '.join(HIGHWATER_ONLY)}",
    )
    option("--smoke", action="store_true", help="tiny sizes, to check the benchmark")
    option("--json", action="store_true", help="print every sample as JSON")
    option("--save", type=Path, metavar="FILE", help="default: a new file in target/outside/bench")
    option(
        "--against",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="run only highwater, and take Kafka's figures and peaks from a saved run",
    )
    option(
        "--show",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="run nothing, and print saved runs; of two figures, the earlier file's counts",
    )
    option("--replicas", type=int, choices=(1, 3), help="records: on this cluster alone")
    option("--seconds", type=float, help="records: the length of a round; soak: of the whole")
    option("--no-latency", action="store_true", help="records: leave out the fixed-rate rounds")
    option("--rate", type=float, help="records: requests a second for those rounds, or for --hold")
    option("--hold", type=float, metavar="SECONDS", help="records: one long write, to profile")
    option("--partitions", type=int, help="partitions: how many; scale, controller: 10, 100 times")
    return parser


def _arguments() -> argparse.Namespace:
    parser = _parser()
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - WORKLOADS.keys() - records.WORKLOADS.keys():
        parser.error(f"no workload is called {', '.join(sorted(unknown))}")
    for name in ("rounds", "seconds", "rate", "hold", "partitions"):
        if (value := getattr(arguments, name)) is not None and value <= 0:
            parser.error(f"--{name} must be above 0")
    if (arguments.partitions or 0) % partitions.TOPIC_PARTITIONS:
        parser.error(f"--partitions must be a multiple of {partitions.TOPIC_PARTITIONS}")
    if arguments.hold and (not arguments.workloads or {"cold", "records"} & {*arguments.workloads}):
        parser.error("--hold needs the name of a workload of records that writes, such as large")
    for path in [*arguments.against, *(arguments.show or [])]:
        if not path.is_file():
            parser.error(f"{path} is no saved run")
    return arguments


def _plan(arguments: argparse.Namespace) -> Plan:
    plan = SMOKE if arguments.smoke else Plan()
    named = tuple(name for name in arguments.workloads if name in records.WORKLOADS)
    return replace(
        plan,
        rounds=arguments.rounds or plan.rounds,
        record_workloads=() if "records" in arguments.workloads else named,
        replicas=(arguments.replicas,) if arguments.replicas else plan.replicas,
        round_seconds=arguments.seconds or plan.round_seconds,
        soak_seconds=arguments.seconds or plan.soak_seconds,
        latency=not arguments.no_latency,
        rate=arguments.rate or 0.0,
        hold_seconds=arguments.hold or 0.0,
        partitions=arguments.partitions or plan.partitions,
    )


def _turns(arguments: argparse.Namespace) -> list[tuple[str, str]]:
    """Kafka goes first, as its peak rates say what Highwater is offered."""
    names = ("records" if name in records.WORKLOADS else name for name in arguments.workloads)
    turns = []
    for workload in dict.fromkeys(names) or TARGETED:
        alone = workload in HIGHWATER_ONLY or arguments.against
        chosen = arguments.product or (["highwater"] if alone else products.NAMES)
        turns += [(workload, name) for name in reversed(products.NAMES) if name in chosen]
    return turns


def _measure(arguments: argparse.Namespace, report: Report) -> None:
    plan, turns = _plan(arguments), _turns(arguments)
    # Everything is built first, so that no compiler runs beside a measurement.
    client.program()
    streams.program()
    if "controller" in arguments.workloads:
        controller.program()
    prepared = {name: products.prepare(name, "production") for name in {name for _, name in turns}}
    earlier = Report()
    for path in arguments.against:
        earlier.fill_from(path, only_gaps=False)

    saved = arguments.save or OUTSIDE / "bench" / time.strftime("%Y%m%d-%H%M%S.json")
    print(f"saving to {saved}", file=sys.stderr)
    started = time.monotonic()
    for workload, name in turns:
        print(f"{workload}: {name} (at {time.monotonic() - started:.0f} s)", file=sys.stderr)
        peaks = earlier.medians("kafka", "requests/s") | report.medians("kafka", "requests/s")
        for sample in WORKLOADS[workload](prepared[name], replace(plan, kafka_peaks=peaks)):
            report.add(name, [sample])
            report.save(saved)


def main() -> None:
    arguments, report = _arguments(), Report()
    try:
        if not arguments.show:
            _measure(arguments, report)
    finally:
        # A failure late in a run keeps the figures before it.
        for path in arguments.show or arguments.against:
            report.fill_from(path, only_gaps=not arguments.show)
        tables = filter(None, (report.table(), *targets.tables(report)))
        print(json.dumps(report.rows(), indent=2) if arguments.json else "\n\n".join(tables))


if __name__ == "__main__":
    unwind_on_termination()
    main()
