"""A container engine's part in running the Dockerfile's image and the Compose files."""

import json
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from deployment.support.hosts import Host, Launch, Network, Running
from deployment.support.tools import DEPLOY
from harness.process import output_of
from harness.wait import until


@dataclass(frozen=True)
class Image:
    root: Path
    instructions: Mapping[str, str]

    @classmethod
    def assemble(cls, binary: Path, root: Path) -> "Image":
        """The Dockerfile's last stage, around a binary that is already built."""
        output_of([DEPLOY / "docker/assemble", binary, root])
        stage = (DEPLOY / "docker/Dockerfile").read_text().split("\nFROM scratch\n")[1]
        lines = (line for line in stage.splitlines() if not line.startswith("#"))
        return cls(root, dict(line.split(" ", 1) for line in lines))

    def launch(self, arguments: Sequence[str] | None, environment: Mapping[str, str]) -> Launch:
        arguments = arguments or json.loads(self.instructions["CMD"])
        return self.exec([*json.loads(self.instructions["ENTRYPOINT"]), *arguments], environment)

    def exec(self, command: Sequence[str], environment: Mapping[str, str]) -> Launch:
        user, group = map(int, self.instructions["USER"].split(":"))
        own = dict(pair.split("=", 1) for pair in self.instructions["ENV"].split())
        return Launch(command, {**own, **environment}, user, group, self.instructions["WORKDIR"])


def publish_ports(outside: Host, container: Host, ports: Mapping[int, int]) -> None:
    """Leads ports of `outside`'s loopback to a container, which sees a caller from elsewhere."""
    script = Path(__file__).with_name("forward.py").read_text()
    pairs = [f"{published}:{target}" for published, target in ports.items()]
    python = os.path.realpath(sys.executable)
    proxy = outside.start(Launch([python, "-c", script, container.address, *pairs], {}))
    until("the ports are published", lambda: proxy.has_printed("listening"))


class Project:
    """The services of a Compose model. Its volumes outlast `down`."""

    def __init__(self, model: Any, image: Image, network: Network, outside: Host) -> None:
        self._services, self._image = model["services"], image
        self._volumes = {name: network.new_folder() for name in model["volumes"]}
        self._running: dict[str, Running] = {}
        self.containers = {name: self._create(network, name) for name in self._services}
        for name, service in self._services.items():
            if ports := service.get("ports"):
                assert all(port["host_ip"] == "127.0.0.1" for port in ports)
                pairs = {int(port["published"]): port["target"] for port in ports}
                publish_ports(outside, self.containers[name], pairs)

    def _create(self, network: Network, name: str) -> Host:
        container = Host(network, name, self._image.root)
        network.publish(name, container.address)
        for volume in self._services[name]["volumes"]:
            source = Path(volume["source"])
            if volume["type"] == "volume":
                source, original = self._volumes[volume["source"]], container.path(volume["target"])
                shutil.chown(source, original.stat().st_uid, original.stat().st_gid)
            container.mount(source, volume["target"], volume.get("read_only", False))
        if self._services[name].get("read_only"):
            container.make_read_only()
        return container

    def up(self) -> None:
        """As `docker compose up --wait`."""
        for name in self._services:
            self._start(name)
        for name, service in self._services.items():
            if "healthcheck" in service:
                until(f"{name} is healthy", partial(self._is_healthy, name), 0.2)

    def _start(self, name: str) -> Running:
        service = self._services[name]
        if name not in self._running:
            for other, dependency in service.get("depends_on", {}).items():
                assert dependency["condition"] == "service_completed_successfully"
                self._start(other).finish()
            launch = self._image.launch(service["command"], service.get("environment", {}))
            self._running[name] = self.containers[name].start(launch)
        return self._running[name]

    def _is_healthy(self, name: str) -> bool:
        self._running[name].require_running()
        form, *command = self._services[name]["healthcheck"]["test"]
        assert form == "CMD", "the image has no shell"
        launch = self._image.exec(command, self._services[name].get("environment", {}))
        return self.containers[name].attempt(launch).returncode == 0

    def down(self) -> None:
        """Stops the services that no other depends on, all at once."""
        awaited = {name for it in self._services.values() for name in it.get("depends_on", {})}
        servers = [running for name, running in self._running.items() if name not in awaited]
        for server in servers:
            server.child.terminate()
        for server in servers:
            server.finish()
        self._running.clear()
