"""A local cluster of either product, started from the same `server.properties`."""

import base64
import random
import shutil
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.paths import OUTSIDE
from harness.process import Process, output_of
from harness.products import Product
from harness.wait import until
from harness.wire import HOST, Connection, Message

Settings = Mapping[str, str | int]

# Below the kernel's ephemeral range, so that no outgoing connection takes a stopped node's port.
_PORTS = range(20000, 32000)
_unused_ports = iter(random.sample(_PORTS, len(_PORTS)))


def free_port() -> int:
    for port in _unused_ports:
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port
    raise RuntimeError("no free port is left")


@dataclass(frozen=True)
class Topology:
    """The `process.roles` of each node. Node ids count from 1."""

    roles: tuple[str, ...]

    @staticmethod
    def combined(nodes: int) -> "Topology":
        return Topology(("broker,controller",) * nodes)

    @staticmethod
    def split(controllers: int, brokers: int) -> "Topology":
        return Topology(("controller",) * controllers + ("broker",) * brokers)


@dataclass(frozen=True)
class Access:
    """How nodes are reached. Unless told otherwise, in plain text and by anyone."""

    # Each listener's security protocol. The harness itself uses the first, which has no TLS.
    listeners: Mapping[str, str] = field(default_factory=lambda: {"PLAINTEXT": "PLAINTEXT"})
    controller_protocol: str = "PLAINTEXT"
    format_arguments: tuple[str, ...] = ()
    log_in: Callable[[Connection], object] = lambda _: None


OPEN = Access()


class Node:
    def __init__(
        self, product: Product, node_id: int, roles: str, folder: Path, access: Access
    ) -> None:
        self.id = node_id
        self.roles = roles
        self.ports = {name: free_port() for name in access.listeners}
        self.port = next(iter(self.ports.values()))
        self.controller_port = free_port()
        self.admin_port = free_port()
        self.rack = f"rack-{node_id}"
        self.folder = folder
        self.config = folder / "server.properties"
        self.data = folder / "data"
        self.log = folder / "server.log"
        self._product = product
        self._access = access
        self._process: Process | None = None

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def started(self) -> bool:
        return self._process is not None

    @property
    def process(self) -> Process:
        if self._process is None:
            raise RuntimeError(f"node {self.id} is not started")
        return self._process

    def configure(self, shared: Settings) -> None:
        listeners = {
            "broker": ",".join(f"{name}://{HOST}:{port}" for name, port in self.ports.items()),
            "controller": f"CONTROLLER://{HOST}:{self.controller_port}",
        }
        own: dict[str, str | int] = {
            "process.roles": self.roles,
            "node.id": self.id,
            "listeners": ",".join(listeners[role] for role in self.roles.split(",")),
            "log.dirs": str(self.data),
            "admin.listener": f"{HOST}:{self.admin_port}",
        }
        if "broker" in self.roles:
            own["advertised.listeners"] = listeners["broker"]
            own["broker.rack"] = self.rack
        self.folder.mkdir()
        self.config.write_text("".join(f"{k}={v}\n" for k, v in {**own, **shared}.items()))

    def reconfigure(self, settings: Settings) -> None:
        """These count from the next start on."""
        held = dict(line.split("=", 1) for line in self.config.read_text().splitlines())
        self.config.write_text("".join(f"{k}={v}\n" for k, v in {**held, **settings}.items()))

    def start(self) -> None:
        command = self._product.server_command(self.config)
        self._process = Process(command, self.log)

    def kill(self) -> None:
        """kill -9. The node keeps its folder and its ports, and `start` brings it back."""
        if self._process is not None:
            self._process.kill()
            self._process = None

    def connect(self) -> Connection:
        connection = Connection(self.port)
        self._access.log_in(connection)
        return connection

    def call(self, api: str, version: int, /, **fields: Any) -> Message:
        """One request on a connection of its own."""
        with self.connect() as connection:
            return connection.call(api, version, **fields)


class Cluster:
    def __init__(self, product: Product, topology: Topology, folder: Path, access: Access) -> None:
        # The fixed first byte keeps the id from starting with a dash, like an option.
        self.id = base64.urlsafe_b64encode(b"h" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        self.product = product
        self.access = access
        self.folder = folder
        self.nodes = {
            node_id: Node(product, node_id, roles, folder / f"node-{node_id}", access)
            for node_id, roles in enumerate(topology.roles, start=1)
        }
        self.brokers = [node for node in self.nodes.values() if "broker" in node.roles]
        self.controllers = [node for node in self.nodes.values() if "controller" in node.roles]

    @property
    def bootstrap(self) -> str:
        return ",".join(node.address for node in self.brokers)

    @property
    def live_brokers(self) -> list[Node]:
        return [node for node in self.brokers if node.started]

    def call(self, api: str, version: int, /, **fields: Any) -> Message:
        """One request that any broker can answer."""
        return self.live_brokers[0].call(api, version, **fields)

    def format(self, settings: Settings) -> None:
        voters = (f"{node.id}@{HOST}:{node.controller_port}" for node in self.controllers)
        protocols = {"CONTROLLER": self.access.controller_protocol, **self.access.listeners}
        shared: Settings = {
            "controller.quorum.voters": ",".join(voters),
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "offsets.topic.replication.factor": min(3, len(self.brokers)),
            **settings,
        }
        for node in self.nodes.values():
            node.configure(shared)
        commands = [
            [*self.product.format_command(node.config, self.id), *self.access.format_arguments]
            for node in self.nodes.values()
        ]
        with ThreadPoolExecutor() as pool:
            list(pool.map(output_of, commands))

    def start(self) -> None:
        """Starts every node that is down, and waits until each broker lists all the brokers."""
        for node in self.nodes.values():
            if not node.started:
                node.start()
        until("every broker lists all the brokers", self._is_ready)

    def require_running(self) -> None:
        """Fails if a node has exited by itself."""
        for node in self.nodes.values():
            if node.started:
                node.process.require_running()

    def cpu_seconds(self) -> float:
        return sum(node.process.cpu_seconds() for node in self.nodes.values())

    def resident_bytes(self) -> int:
        return sum(node.process.resident_bytes() for node in self.nodes.values())

    def _is_ready(self) -> bool:
        self.require_running()
        views = (node.call("metadata", 1, topics=[]) for node in self.brokers)
        return all(len(view.brokers) == len(self.brokers) for view in views)


def _remove(folders: list[Path]) -> None:
    """In many processes, since folders that have left the cache are read one by one."""
    inner = b"".join(bytes(path) + b"\0" for folder in folders for path in folder.glob("*"))
    subprocess.run(["xargs", "-0r", "-P16", "-n500", "rm", "-rf", "--"], input=inner, check=False)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def formatted(
    product: Product, topology: Topology, settings: Settings, access: Access = OPEN
) -> Iterator[Cluster]:
    """A cluster that is ready to start. Leaving kills it, and removes its data but not its logs."""
    runs = OUTSIDE / "runs"
    runs.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp("", f"{product.name}-", runs))
    cluster = Cluster(product, topology, folder, access)
    try:
        cluster.format(settings)
        yield cluster
    finally:
        for node in cluster.nodes.values():
            node.kill()
        _remove([node.data for node in cluster.nodes.values()])


@contextmanager
def running(
    product: Product, topology: Topology, settings: Settings, access: Access = OPEN
) -> Iterator[Cluster]:
    with formatted(product, topology, settings, access) as cluster:
        cluster.start()
        yield cluster
