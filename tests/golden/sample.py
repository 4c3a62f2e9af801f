"""A sample: the folders of a stopped cluster, and what clients saw in it before it stopped."""

import json
import shutil
import tarfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from compat.security.support.secured import OPERATOR
from harness import install
from harness.cluster import Access, Cluster, Topology, formatted
from harness.paths import TESTS
from harness.process import Command
from harness.products import Product

FOLDER = TESTS / "golden" / "data"
TOPOLOGY = Topology.combined(3)
ACCESS = Access({"CLIENT": "SASL_PLAINTEXT"}, "SASL_PLAINTEXT", log_in=OPERATOR.authenticate)


@dataclass(frozen=True)
class Sample:
    name: str
    stopped_at: float
    settings: dict[str, str | int]
    # What the writers knew: passwords, producers' ids, members' epochs.
    clients: dict[str, Any]
    survey: dict[str, Any]

    @staticmethod
    def all() -> list["Sample"]:
        return [Sample(**json.loads(path.read_text())) for path in sorted(FOLDER.glob("*.json"))]

    @property
    def archive(self) -> Path:
        return FOLDER / f"{self.name}.tar.xz"

    def store(self, cluster: Cluster) -> None:
        def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
            entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
            # 8 MiB of noise, which a node makes again.
            return None if Path(entry.name).name == "ballast" else entry

        FOLDER.mkdir(exist_ok=True)
        with tarfile.open(self.archive, "w:xz") as archive:
            for node in cluster.nodes.values():
                archive.add(node.data, str(node.data.relative_to(cluster.folder)), filter=anonymous)
        text = json.dumps(asdict(self), indent=1, sort_keys=True)
        (FOLDER / f"{self.name}.json").write_text(text + "\n")

    @contextmanager
    def opened(self, product: Product) -> Iterator[Cluster]:
        """The nodes' clocks go on from the stop, or producers and transactions would expire."""
        shifted = _Shifted(product, round(self.stopped_at + 2 - time.time()))
        with formatted(shifted, TOPOLOGY, self.settings, ACCESS) as cluster:
            for node in cluster.nodes.values():
                shutil.rmtree(node.data)
            shutil.unpack_archive(self.archive, cluster.folder)
            cluster.start()
            yield cluster


@dataclass(frozen=True)
class _Shifted:
    product: Product
    seconds: int
    name: str = "golden"

    def format_command(self, config: Path, cluster_id: str) -> Command:
        return self.product.format_command(config, cluster_id)

    def server_command(self, config: Path) -> Command:
        # The program `faketime` would stay as the node's parent, so its library is used directly.
        install.debian_program("faketime")
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        clock = [f"LD_PRELOAD={library}", f"FAKETIME={self.seconds:+d}", "DONT_FAKE_MONOTONIC=1"]
        return ["env", *clock, "NO_FAKE_STAT=1", *self.product.server_command(config)]
