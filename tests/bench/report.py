"""Turns samples into medians, spreads and ratios."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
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
        """Markdown, aligned so that it also reads well in a terminal."""
        lines = [["Scenario", "Measure", "Highwater", "Kafka", "Highwater ÷ Kafka"]]
        for row in self.rows():
            ratio = "" if row["ratio"] is None else _figure(row["ratio"])
            cells = (_cell(row[name]) if name in row else "" for name in NAMES)
            lines.append([row["scenario"], row["measure"], *cells, ratio])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _summary(values: list[float]) -> dict[str, Any]:
    median = statistics.median(values)
    return {"median": median, "min": min(values), "max": max(values), "samples": values}


def _ratio(by_product: dict[str, list[float]]) -> float | None:
    if by_product.keys() != set(NAMES):
        return None
    reference = statistics.median(by_product["kafka"])
    return statistics.median(by_product["highwater"]) / reference if reference else None


def _cell(summary: dict[str, Any]) -> str:
    return f"{_figure(summary['median'])} ({_figure(summary['min'])} to {_figure(summary['max'])})"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
