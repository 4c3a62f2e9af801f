"""Runs every linter, and fails if any of them does."""

import subprocess
import sys
from pathlib import Path

from harness import install
from harness.paths import REPOSITORY, TESTS
from harness.process import Command


def _passes(command: Command, folder: Path = TESTS) -> bool:
    return subprocess.run(command, cwd=folder, check=False).returncode == 0


def _go_is_formatted() -> bool:
    # Older releases of gofmt exit 0 whatever they find.
    listing = subprocess.run(["gofmt", "-l", "."], cwd=TESTS, stdout=subprocess.PIPE, check=True)
    print(listing.stdout.decode(), end="")
    return not listing.stdout


def _console_checks() -> dict[str, bool]:
    settings = TESTS / "console" / "lint"
    tools = install.node_project(settings)
    programs = tools / "node_modules/.bin"
    eslint: Command = [programs / "eslint", "--max-warnings", "0", "-c", tools / "eslint.config.js"]
    return {
        "console eslint": _passes(eslint, REPOSITORY / "crates/admin/console"),
        "console tsc": _passes([programs / "tsc", "--project", settings]),
    }


def main() -> int:
    # Compiling is Java's lint: every warning is an error.
    install.java_class_path()
    node = install.node_project()
    checks = {
        "ruff check": _passes([sys.executable, "-m", "ruff", "check"]),
        "ruff format": _passes([sys.executable, "-m", "ruff", "format", "--check"]),
        "mypy": _passes([sys.executable, "-m", "mypy"]),
        "go vet": _passes(["go", "vet", "./..."]),
        # The benchmark's checker, tried on planted faults.
        "go test": _passes(["go", "test", "./bench/..."]),
        "gofmt": _go_is_formatted(),
        "eslint": _passes([node / "node_modules/.bin/eslint", "--max-warnings", "0"], node),
        **_console_checks(),
    }
    failed = [name for name, passed in checks.items() if not passed]
    print(f"failed: {', '.join(failed)}" if failed else "all linters pass")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
