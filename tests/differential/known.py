"""The differences that `known.toml` lists."""

import re
import tomllib
from pathlib import Path
from typing import NamedTuple


class Difference(NamedTuple):
    subject: str
    version: str
    variation: str
    # As "PLACE: Highwater's value | Kafka's".
    what: str

    def __str__(self) -> str:
        return f"{self.subject} {self.variation} -> {self.what}"


def sort_out(found: list[Difference]) -> tuple[list[Difference], list[str]]:
    """The differences that are not listed, and the listed patterns that match none."""
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["difference"]
    patterns = {
        text: re.compile(".*".join(map(re.escape, text.split("*"))))
        for entry in entries
        for text in entry["lines"]
    }
    lines = {str(it) for it in found}
    matched = {text: set(filter(it.fullmatch, lines)) for text, it in patterns.items()}
    listed = set[str]().union(*matched.values())
    return [it for it in found if str(it) not in listed], [it for it in patterns if not matched[it]]
