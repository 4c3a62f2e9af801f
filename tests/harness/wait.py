"""Waiting on conditions."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Long enough for a JVM on busy cores. Only a failing run ever spends it.
DEADLINE_SECONDS = float(os.environ.get("HARNESS_DEADLINE_SECONDS", "90"))


def until(what: str, probe: Callable[[], T | None], interval_seconds: float = 0.03) -> T:
    """Returns the first truthy result of `probe`. A connection error counts as "not yet"."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    cause = None
    while time.monotonic() < deadline:
        try:
            if result := probe():
                return result
        except ConnectionError as error:
            cause = error
        time.sleep(interval_seconds)
    raise TimeoutError(f"gave up waiting until {what}") from cause
