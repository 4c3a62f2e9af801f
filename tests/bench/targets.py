"""What Highwater aims at, and whether a report meets it."""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from bench import partitions, records, scale, soak
from bench.report import MB, Report, figure, markdown, spread
from harness.products import NAMES

MEMORY = "resident MB"
# What a soak may grow by and still count as flat.
FLAT = 1.1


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
        yield Target(records.scenario_of(*each), MEMORY, 0.1)
    yield Target("startup", "ms to first acknowledged record", 0.05)
    yield Target(partitions.CREATION, "s until all are writable", 0.2)
    yield Target(partitions.FAILOVER, "ms from detection", 0.33)


def _own_targets() -> Iterator[Target]:
    largest = scale.scenario_of(100_000)
    bounds = [
        (largest, "peak MB", round((1 << 30) / MB)),
        (largest, "% of a core when idle", 5),
        (largest, "open files", scale.OPEN_FILES),
        (largest, "a busy partition's p99 ÷ alone", 2),
        *((scale.GROWTH, measure, scale.FACTOR) for measure in scale.GROWING),
        *((soak.SCENARIO, f"{it}, last ÷ second quarter", FLAT) for it in soak.WATCHED),
        (soak.SCENARIO, "ISR shrinks", 0),
        (soak.SCENARIO, "leader changes", 0),
        (soak.SCENARIO, "controller elections", 0),
    ]
    yield from (Target(*each, relative=False) for each in bounds)
    yield Target(soak.SCENARIO, "minutes", 20, at_least=True, relative=False)
    yield Target(soak.SCENARIO, "% of all cores", 90, at_least=True, relative=False)


@dataclass(frozen=True)
class _Outcome:
    target: Target
    ours: list[float]
    theirs: list[float]

    @property
    def judged(self) -> float:
        divisor = statistics.median(self.theirs) if self.target.relative else 1
        return statistics.median(self.ours) / divisor

    def ratio(self) -> str:
        """Its range sets each product's extremes against the other's."""
        if not self.target.relative:
            return ""
        ours, theirs = self.ours, self.theirs
        extremes = [min(ours) / max(theirs), max(ours) / min(theirs)]
        return spread([self.judged, *extremes] if ours[1:] or theirs[1:] else [self.judged])

    def line(self, *compared: str) -> list[str]:
        target = self.target
        met = self.judged >= target.bound if target.at_least else self.judged <= target.bound
        bound = f"at {'least' if target.at_least else 'most'} {figure(target.bound)}"
        verdict = "met" if met else "**missed**"
        return [target.scenario, target.measure, spread(self.ours), *compared, bound, verdict]


def _outcomes(report: Report, targets: Iterable[Target]) -> Iterator[_Outcome]:
    """Of the targets for which the report has what it takes."""
    for target in targets:
        ours, theirs = (report.values(name, target.scenario, target.measure) for name in NAMES)
        if ours and (theirs or not target.relative):
            yield _Outcome(target, ours, theirs)


def tables(report: Report) -> Iterator[str]:
    """The targets beside Kafka, and Highwater's own. Medians decide."""
    targets = list(_targets())
    if found := list(_outcomes(report, targets)):
        shown = [it for it in found if it.target.measure != MEMORY]
        # Memory is judged on every workload, and the worst stands for all.
        if memory := [it for it in found if it not in shown]:
            worst = max(memory, key=lambda it: it.judged)
            renamed = replace(worst.target, measure=f"{MEMORY}, the worst of {len(memory)}")
            shown.append(replace(worst, target=renamed))
        heading = ["Workload", "Measure", "Highwater", "Kafka", "Ratio", "Target", "Result"]
        lines = (it.line(spread(it.theirs) if it.theirs else "", it.ratio()) for it in shown)
        yield markdown([heading, *lines])
        if len(found) < len(targets):
            yield f"{len(targets) - len(found)} of {len(targets)} targets were not measured."
    if own := [it.line() for it in _outcomes(report, _own_targets())]:
        yield markdown([["Workload", "Measure", "Highwater", "Target", "Result"], *own])
