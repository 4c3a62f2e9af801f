"""Turns samples into medians, spreads and ratios."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.products import NAMES

MB = 1e6
GB = 1e9


@dataclass(frozen=True)
class Sample:
    scenario: str
    measure: str
    value: float


class Report:
    def __init__(self) -> None:
        self._values: dict[tuple[str, str], dict[str, list[float]]] = {}

    def add(self, product: str, samples: Iterable[Sample]) -> None:
        for sample in samples:
            row = self._values.setdefault((sample.scenario, sample.measure), {})
            row.setdefault(product, []).append(sample.value)

    def values(self, product: str, scenario: str, measure: str) -> list[float]:
        return self._values.get((scenario, measure), {}).get(product, [])

    def medians(self, product: str, measure: str) -> dict[str, float]:
        """By scenario."""
        found = {scenario: self.values(product, scenario, measure) for scenario, _ in self._values}
        return {scenario: statistics.median(values) for scenario, values in found.items() if values}

    def save(self, path: Path) -> None:
        """What was there is replaced at once, so a run that dies leaves a whole file."""
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(self.rows(), indent=1))
        draft.replace(path)

    def fill_from(self, path: Path, *, only_gaps: bool) -> None:
        """Takes saved figures where it has none: everywhere, or only in the rows that it has."""
        for row in json.loads(path.read_text()):
            key = row["scenario"], row["measure"]
            if key in self._values or not only_gaps:
                for product in row.keys() & set(NAMES):
                    self._values.setdefault(key, {}).setdefault(product, row[product]["samples"])

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "scenario": scenario,
                "measure": measure,
                **{product: _summary(values) for product, values in by_product.items()},
                "ratio": _ratio(by_product),
            }
            for (scenario, measure), by_product in self._values.items()
        ]

    def table(self) -> str:
        lines = [["Scenario", "Measure", "Highwater", "Kafka", "Highwater ÷ Kafka"]]
        for row in self.rows():
            ratio = "" if row["ratio"] is None else figure(row["ratio"])
            cells = (spread(row[name]["samples"]) if name in row else "" for name in NAMES)
            lines.append([row["scenario"], row["measure"], *cells, ratio])
        return markdown(lines)


def markdown(lines: list[list[str]]) -> str:
    """A table under its first line, aligned so that it also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in ruled)


def _summary(values: list[float]) -> dict[str, Any]:
    median = statistics.median(values)
    return {"median": median, "min": min(values), "max": max(values), "samples": values}


def _ratio(by_product: dict[str, list[float]]) -> float | None:
    if by_product.keys() != set(NAMES):
        return None
    reference = statistics.median(by_product["kafka"])
    return statistics.median(by_product["highwater"]) / reference if reference else None


def spread(values: list[float]) -> str:
    """The median, and the range of more than one."""
    median = figure(statistics.median(values))
    return f"{median} ({figure(min(values))} to {figure(max(values))})" if values[1:] else median


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
