"""Where sources are read from and where everything generated goes."""

from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
REPOSITORY = TESTS.parent
OUTSIDE = REPOSITORY / "target" / "outside"
CLIENTS = TESTS / "compat" / "clients"
