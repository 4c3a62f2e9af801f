"""Runs pytest from the cases' folder, so paths in its arguments are relative to that folder."""

import os
import sys
from pathlib import Path

import pytest

from harness.paths import OUTSIDE, TESTS
from harness.process import unwind_on_termination

unwind_on_termination()
if binary := os.environ.get("HIGHWATER_BIN"):
    os.environ["HIGHWATER_BIN"] = str(Path(binary).resolve())
os.environ["CONSOLE_CALLER_FOLDER"] = str(Path.cwd())
os.chdir(TESTS / "console")
sys.exit(pytest.main(["-o", f"cache_dir={OUTSIDE}/cache/pytest", *sys.argv[1:]]))
