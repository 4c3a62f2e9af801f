"""Prometheus's checker: the one on the PATH, or else Debian's, unpacked under `target/outside`."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from harness.paths import OUTSIDE
from harness.process import output_of


@cache
def _program() -> Path:
    folder = OUTSIDE / "promtool"
    program = Path(shutil.which("promtool") or folder / "usr/bin/promtool")
    # Installing would start a server. Later releases of Debian have the tool in its own package.
    for package in ("prometheus", "promtool"):
        if not program.exists():
            folder.mkdir(parents=True, exist_ok=True)
            download = ["apt-get", "download", "-qq", package]
            subprocess.run(download, cwd=folder, stdout=sys.stderr, check=True)
            for archive in folder.glob("*.deb"):
                subprocess.run(["dpkg", "--extract", archive, folder], check=True)
                archive.unlink()
    return program


def promtool(*arguments: str | Path, stdin: bytes = b"") -> bytes:
    return output_of([_program(), *arguments], stdin)
