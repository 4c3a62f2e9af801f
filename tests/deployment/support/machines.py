"""Machines like this one but without the checkout, and systemd's part in running a unit."""

import configparser
import shlex
import socket
from dataclasses import dataclass
from pathlib import Path

from deployment.support.hosts import Host, Launch, Network, Running, shell
from deployment.support.tools import documented
from harness.paths import REPOSITORY
from harness.wait import until

DOWNLOADS = "/downloads"
INSTALLING = {"deb": "The Debian package", "archive": "The archive"}


def machine(network: Network, name: str) -> Host:
    host = Host(network, name, Path("/"))
    host.mount(network.new_folder(), REPOSITORY)
    host.mount(network.new_folder(), "/run")
    network.publish(name, host.address)
    return host


def install(host: Host, release: Path, form: str) -> None:
    host.mount(release, DOWNLOADS, read_only=True)
    host.run(shell(documented(INSTALLING[form]), DOWNLOADS))


@dataclass
class Unit:
    """An instance of the installed `highwater@.service`, without its sandbox."""

    host: Host
    instance: str

    def start(self) -> None:
        """Returns when `systemctl start` would."""
        service = self._service()
        user = int(self.host.run(Launch(["id", "--user", service["User"]], {})))
        group = int(self.host.run(Launch(["id", "--group", service["Group"]], {})))
        owner = ["--owner", str(user), "--group", str(group)]
        state = ["--mode", service["StateDirectoryMode"], f"/var/lib/{service['StateDirectory']}"]
        self.host.run(Launch(["install", "--directory", *owner, *state], {}))

        assert service["Type"] == "notify"
        address = f"/run/{self.instance}.notify"
        self.host.path(address).unlink(missing_ok=True)
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._notices.bind(str(self.host.path(address)))
        self.host.path(address).chmod(0o777)
        self._told: dict[str, str] = {}
        command = shlex.split(service["ExecStart"])
        launch = Launch(command, {"NOTIFY_SOCKET": address}, user, group)
        self.process: Running = self.host.start(launch)
        until("the node tells systemd that it has started", lambda: self.told("READY") == "1")

    def told(self, key: str) -> str:
        self.process.require_running()
        try:
            while True:
                lines = self._notices.recv(65536).decode().splitlines()
                self._told.update(line.partition("=")[::2] for line in lines)
        except BlockingIOError:
            return self._told.get(key, "")

    def stop(self) -> None:
        self.process.stop()
        self._notices.close()

    def _service(self) -> dict[str, str]:
        places = (f"{prefix}/lib/systemd/system" for prefix in ("/usr/local", "/usr"))
        unit = configparser.ConfigParser(interpolation=None)
        unit.optionxform = str  # type: ignore[assignment, method-assign]
        assert unit.read(self.host.path(place) / "highwater@.service" for place in places)
        return {key: value.replace("%i", self.instance) for key, value in unit["Service"].items()}
