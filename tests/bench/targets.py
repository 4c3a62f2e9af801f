"""What Highwater aims at beside Kafka, and whether a report meets it."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from bench import partitions, records
from bench.report import Report, figure, markdown, spread


@dataclass(frozen=True)
class Target:
    scenario: str
    measure: str
    bound: float
    at_least: bool = False
    # Whether the bound is on Highwater ÷ Kafka, or on Highwater's own figure.
    relative: bool = True


def _targets() -> Iterator[Target]:
    every = [(name, replicas) for name in records.WORKLOADS for replicas in (1, 3)]
    small = [("keyed", 3), ("single", 3)]
    for each in every:
        yield Target(records.scenario_of(*each), "MB/s", 2 if each in small else 1, at_least=True)
    for replicas in (1, 3):
        yield Target(f"{records.scenario_of('large', replicas)}, read back", "MB/s", 1, True)
    for each in small:
        yield Target(records.scenario_of(*each), "server CPU µs/request", 0.33)
    for replicas in (1, 3):
        large = records.scenario_of("large", replicas)
        yield Target(large, "server CPU s/GB", 0.7)
        yield Target(large, "server CPU ÷ floor", 1.5, relative=False)
    for name, replicas in every:
        if records.WORKLOADS[name].timed:
            paced = f"{records.scenario_of(name, replicas)}, {records.HALF_PEAK}"
            yield Target(paced, "p99 ms", 0.5)
    for each in every:
        yield Target(records.scenario_of(*each), "resident MB", 0.1)
    yield Target("startup", "ms to first acknowledged record", 0.05)
    yield Target(partitions.CREATION, "s until all are writable", 0.2)
    yield Target(partitions.FAILOVER, "ms from detection", 0.33)


def _line(report: Report, target: Target) -> tuple[float, list[str]] | None:
    """The figure that is judged and the table's line, if the report has what it takes."""
    ours = report.values("highwater", target.scenario, target.measure)
    theirs = report.values("kafka", target.scenario, target.measure)
    if not ours or (target.relative and not theirs):
        return None
    judged, ratio = statistics.median(ours), ""
    if target.relative:
        judged /= statistics.median(theirs)
        lowest, highest = min(ours) / max(theirs), max(ours) / min(theirs)
        ratio = f"{figure(judged)} ({figure(lowest)} to {figure(highest)})"
    met = judged >= target.bound if target.at_least else judged <= target.bound
    bound = f"at {'least' if target.at_least else 'most'} {target.bound:g}"
    cells = [spread(ours), spread(theirs) if theirs else "", ratio]
    return judged, [target.scenario, target.measure, *cells, bound, "met" if met else "**missed**"]


def table(report: Report) -> str:
    """Medians decide. A ratio's range sets each product's extremes against the other's."""
    targets = list(_targets())
    found = [line for target in targets if (line := _line(report, target))]
    if not found:
        return ""
    # Memory is judged on every workload, and the worst stands for all.
    memory = [line for line in found if line[1][1] == "resident MB"]
    hidden = sorted(memory)[:-1]
    lines = [line[1] for line in found if line not in hidden]
    for line in lines:
        line[1] = line[1].replace("resident MB", f"resident MB, the worst of {len(memory)}")
    heading = ["Workload", "Measure", "Highwater", "Kafka", "Highwater ÷ Kafka", "Target", "Result"]
    unmeasured = len(targets) - len(found)
    note = f"\n\n{unmeasured} of {len(targets)} targets were not measured." if unmeasured else ""
    return markdown([heading, *lines]) + note
