"""Child processes that never outlive the harness."""

import atexit
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from harness.wait import DEADLINE_SECONDS

Command = Sequence[str | Path]

# The kernel then ends a child even when the harness itself gets kill -9.
_DIE_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []


def unwind_on_termination() -> None:
    """Makes SIGTERM and SIGHUP run the same clean-up as Ctrl-C."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def output_of(command: Command, stdin: bytes = b"") -> bytes:
    """Runs a command to its end. A failure raises an error that holds what it printed."""
    done = subprocess.run(
        [*_DIE_WITH_PARENT, *command],
        input=stdin,
        capture_output=True,
        timeout=DEADLINE_SECONDS,
        check=False,
    )
    if done.returncode != 0:
        printed = (done.stdout[-2000:] + done.stderr[-4000:]).decode(errors="replace")
        raise RuntimeError(f"{' '.join(map(str, command))} exited {done.returncode}:\n{printed}")
    return done.stdout


class Process:
    """A long-running child. Its standard error, and by default its output, go to `log`."""

    def __init__(self, command: Command, log: Path, stdout: IO[Any] | int | None = None) -> None:
        self.log = log
        with log.open("ab") as sink:
            self.child = subprocess.Popen(
                [*_DIE_WITH_PARENT, *command],
                stdin=subprocess.PIPE,
                stdout=sink if stdout is None else stdout,
                stderr=sink,
                start_new_session=True,
            )
        atexit.register(self.kill)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def require_running(self) -> None:
        if (status := self.child.poll()) is not None:
            tail = self.log.read_text(errors="replace")[-3000:]
            raise RuntimeError(f"process exited {status}; {self.log} ends with:\n{tail}")

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()
        atexit.unregister(self.kill)

    def terminate(self) -> None:
        self.child.terminate()
        self.child.wait(DEADLINE_SECONDS)

    def pause(self) -> None:
        """Returns once every thread has stopped, which on busy cores is well after the signal."""
        self.child.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        self.child.send_signal(signal.SIGCONT)

    def cpu_seconds(self) -> float:
        """User and system time of all threads so far."""
        after_name = self._proc("stat").rpartition(")")[2].split()
        user_ticks, system_ticks = map(int, after_name[11:13])
        return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self) -> int:
        return int(self._proc("statm").split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def peak_resident_bytes(self) -> int:
        return int(self._proc("status").partition("VmHWM:")[2].split()[0]) * 1024

    def _proc(self, name: str) -> str:
        return Path("/proc", str(self.child.pid), name).read_text()
