"""Machines and containers, as a network namespace, a host name and a root folder each.

They reach only each other, so the files' own ports, names and paths need no change. Every mount
is in a namespace of this process, and ends with it.
"""

import ctypes
import http.client
import itertools
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.paths import OUTSIDE
from harness.process import Command, output_of
from harness.wait import DEADLINE_SECONDS

_LIBC = ctypes.CDLL(None, use_errno=True)
_NEW_MOUNTS, _NEW_HOST_NAME, _NEW_NETWORK = 0x20000, 0x4000000, 0x40000000
_PR_SET_PDEATHSIG = 1
_NAMESPACES = Path("/run/netns")
_NUMBERS = itertools.count(1)
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def _checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _ip(namespace: str, *commands: str) -> None:
    output_of(["ip", "-n", namespace, "-batch", "-"], "\n".join(commands).encode())


def _join(namespace: Path) -> None:
    with namespace.open() as handle:
        _checked(_LIBC.setns(handle.fileno(), _NEW_NETWORK))


def private_memory(folder: Path) -> None:
    """Gives this process mounts of its own, and a file system in memory at `folder`."""
    _checked(_LIBC.unshare(_NEW_MOUNTS))
    output_of(["mount", "--make-rprivate", "/"])
    _NAMESPACES.mkdir(exist_ok=True)
    for path in (_NAMESPACES, folder):
        output_of(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", path])


@dataclass(frozen=True)
class Launch:
    command: Command
    environment: Mapping[str, str]
    user: int = 0
    group: int = 0
    folder: str = "/"


@dataclass
class Running:
    child: "subprocess.Popen[bytes]"
    log: Path

    def require_running(self) -> None:
        assert self.child.poll() is None, self.log.read_text()[-3000:]

    def has_printed(self, text: str) -> bool:
        self.require_running()
        return text in self.log.read_text()

    def finish(self) -> None:
        assert self.child.wait(DEADLINE_SECONDS) == 0, self.log.read_text()[-3000:]

    def stop(self) -> None:
        self.child.terminate()
        self.finish()


class Network:
    def __init__(self, memory: Path) -> None:
        (OUTSIDE / "runs").mkdir(exist_ok=True)
        self.logs = Path(tempfile.mkdtemp(prefix="deployment-", dir=OUTSIDE / "runs"))
        self.memory = memory
        self.children: list[subprocess.Popen[bytes]] = []
        self.switch = f"switch{next(_NUMBERS)}"
        output_of(["ip", "netns", "add", self.switch])
        _ip(self.switch, "link add bridge0 up type bridge")
        self.names_file = memory / f"{self.switch}.hosts"
        self.names_file.touch(0o644)
        self._names: dict[str, str] = {}
        self.publish("localhost", "127.0.0.1")

    def publish(self, name: str, address: str | None) -> None:
        self._names[name] = address or ""
        # In place, since the hosts have this very file mounted.
        with self.names_file.open("r+") as file:
            file.writelines(f"{at} {name}\n" for name, at in self._names.items() if at)
            file.truncate()

    def new_folder(self) -> Path:
        folder = self.memory / str(next(_NUMBERS))
        folder.mkdir()
        return folder

    def close(self) -> None:
        for child in self.children:
            child.kill()
            child.communicate()


class Host:
    """Its root starts as `image`, which it never changes."""

    def __init__(self, network: Network, name: str, image: Path) -> None:
        self.network, self.name = network, name
        folder = network.new_folder()
        number = int(folder.name)
        self.address = f"10.77.{number // 250}.{number % 250 + 1}"
        self._namespace = f"host{number}"
        output_of(["ip", "netns", "add", self._namespace])
        _ip(
            network.switch,
            f"link add port{number} up master bridge0 type veth peer eth0 netns {self._namespace}",
        )
        address = f"address add {self.address}/16 dev eth0"
        _ip(self._namespace, "link set lo up", address, "link set eth0 up")

        self.root, upper, work = folder / "root", folder / "upper", folder / "work"
        for part in (self.root, upper, work):
            part.mkdir(0o755)
        layers = f"lowerdir={image},upperdir={upper},workdir={work}"
        output_of(["mount", "-t", "overlay", "-o", layers, "overlay", self.root])
        for shared in ("/proc", "/dev/null", "/dev/urandom"):
            self.mount(Path(shared), shared)
        self.mount(network.names_file, "/etc/hosts")
        # No name server is listed, so a name that is not published fails within the host.
        self.path("/etc/resolv.conf").unlink(missing_ok=True)

    def path(self, inside: str | Path) -> Path:
        return self.root / Path(inside).relative_to("/")

    def mount(self, source: Path, inside: str | Path, read_only: bool = False) -> None:
        target = self.path(inside)
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.mkdir() if source.is_dir() else target.touch()
        output_of(["mount", "-o", "bind,ro" if read_only else "bind", source, target])

    def make_read_only(self) -> None:
        output_of(["mount", "-o", "remount,bind,ro", self.root])

    def unplug(self) -> None:
        _ip(self._namespace, "link delete eth0")

    def _spawn(self, launch: Launch, **streams: Any) -> "subprocess.Popen[bytes]":
        def enter() -> None:
            _join(_NAMESPACES / self._namespace)
            _checked(_LIBC.unshare(_NEW_HOST_NAME))
            socket.sethostname(self.name)
            os.chroot(self.root)
            os.chdir(launch.folder)
            os.setgroups([])
            os.setgid(launch.group)
            os.setuid(launch.user)
            # Last, since a change of user clears it.
            _checked(_LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL))

        environment = {"PATH": PATH, **launch.environment}
        child = subprocess.Popen(
            launch.command, env=environment, preexec_fn=enter, stdin=subprocess.PIPE, **streams
        )
        self.network.children.append(child)
        return child

    def start(self, launch: Launch) -> Running:
        log = self.network.logs / f"{self.name}.{len(self.network.children)}.log"
        with log.open("ab") as sink:
            return Running(self._spawn(launch, stdout=sink, stderr=sink), log)

    def attempt(self, launch: Launch, stdin: str = "") -> "subprocess.CompletedProcess[str]":
        child = self._spawn(launch, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, errors = child.communicate(stdin.encode(), 2 * DEADLINE_SECONDS)
        self.network.children.remove(child)
        return subprocess.CompletedProcess(
            launch.command, child.returncode, out.decode(), errors.decode()
        )

    def run(self, launch: Launch, stdin: str = "") -> str:
        done = self.attempt(launch, stdin)
        assert done.returncode == 0, f"{launch.command}:\n{done.stdout}{done.stderr}"
        return done.stdout

    @contextmanager
    def _visited(self) -> Iterator[None]:
        with Path("/proc/thread-self/ns/net").open() as home:
            _join(_NAMESPACES / self._namespace)
            try:
                yield
            finally:
                _checked(_LIBC.setns(home.fileno(), _NEW_NETWORK))

    def http(self, address: str, port: int, path: str, json: str | None = None) -> tuple[int, str]:
        """A request that comes from this host: a POST if it has a body."""
        connection = http.client.HTTPConnection(address, port, timeout=DEADLINE_SECONDS)
        with self._visited(), closing(connection):
            headers = {"Content-Type": "application/json"} if json else {}
            connection.request("POST" if json else "GET", path, json, headers)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()


def shell(script: str, folder: str = "/", **variables: str) -> Launch:
    return Launch(["bash", "-euo", "pipefail", "-c", script], variables, folder=folder)
