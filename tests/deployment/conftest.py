import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from deployment.support import hosts
from deployment.support.containers import Image
from deployment.support.hosts import Network
from deployment.support.tools import DEPLOY
from harness import products
from harness.process import output_of


@pytest.fixture(scope="session")
def binary() -> Path:
    product = products.prepare("highwater", "quick")
    assert isinstance(product, products.Highwater)
    return product.binary


@pytest.fixture(scope="session")
def release(binary: Path) -> Iterator[Path]:
    """The folder that the packaging command has filled."""
    with tempfile.TemporaryDirectory(prefix="highwater-release-") as folder:
        output_of([DEPLOY / "package", "--binary", binary, "--out", folder, "--level", "1"])
        yield Path(folder)


@pytest.fixture(scope="session")
def memory() -> Iterator[Path]:
    if os.geteuid() != 0:
        pytest.skip("namespaces and mounts need root")
    folder = Path(tempfile.mkdtemp(prefix="highwater-hosts-"))
    hosts.private_memory(folder)
    yield folder
    output_of(["umount", "--lazy", folder])
    folder.rmdir()


@pytest.fixture
def network(memory: Path) -> Iterator[Network]:
    network = Network(memory)
    yield network
    network.close()


@pytest.fixture(scope="session")
def image(binary: Path, memory: Path) -> Image:
    return Image.assemble(binary, memory / "image")
