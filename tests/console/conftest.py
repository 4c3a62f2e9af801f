"""One browser, and one busy cluster of three controllers and three brokers, serve most cases."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, expect, sync_playwright

from console.support import shop
from console.support.browser import WIDE, Console
from harness import admin, install, products
from harness.admin import Topic
from harness.cluster import Cluster, Node, Settings, Topology, running
from harness.paths import TESTS
from harness.wait import DEADLINE_SECONDS

SETTINGS: Settings = {
    # Leaders stay where a case found them.
    "auto.leader.rebalance.enable": "false",
    "load.window.ms": 3000,
    "offsets.topic.num.partitions": 3,
    "group.consumer.max.session.timeout.ms": 600_000,
    "group.consumer.session.timeout.ms": 600_000,
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--screenshots", metavar="DIR", help="write a picture of every page there")
    parser.addoption("--write-types", action="store_true", help="rewrite core/schema.d.ts")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: item.get_closest_marker("disruptive") is not None)


@pytest.fixture(scope="session")
def product() -> products.Product:
    return products.prepare("highwater", "quick")


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    install.node_project(TESTS / "console" / "lint")
    program = os.environ.get("CHROMIUM_BIN") or install.debian_program("chromium")
    expect.set_options(timeout=DEADLINE_SECONDS * 1e3)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture(scope="session")
def cluster(product: products.Product, browser: Browser) -> Iterator[Cluster]:
    with running(product, Topology.split(3, 3), SETTINGS) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def orders(cluster: Cluster) -> Iterator[Topic]:
    with shop.trading(cluster) as topic:
        yield topic


@pytest.fixture
def lone(product: products.Product) -> Iterator[Cluster]:
    """A new cluster of one node."""
    with running(product, Topology.combined(1), SETTINGS) as cluster:
        yield cluster


@pytest.fixture
def topic(cluster: Cluster) -> Topic:
    return admin.create_topic(cluster)


@pytest.fixture
def console_on(
    browser: Browser, pytestconfig: pytest.Config
) -> Iterator[Callable[[Node], Console]]:
    """Opens tabs. A case fails if one logs anything, or asks another origin for anything."""
    pictures = None
    if given := pytestconfig.getoption("screenshots"):
        pictures = Path(os.environ.get("CONSOLE_CALLER_FOLDER", "."), given)
    # A zone with a half hour shows up any mix of local time and UTC.
    context = browser.new_context(
        viewport={"width": WIDE, "height": 860}, timezone_id="Asia/Kolkata", reduced_motion="reduce"
    )
    context.set_default_timeout(DEADLINE_SECONDS * 1e3)
    opened: list[Console] = []

    def open_tab(node: Node) -> Console:
        opened.append(Console(context.new_page(), node, pictures))
        return opened[-1]

    yield open_tab
    context.close()
    assert [fault for tab in opened for fault in tab.faults] == []


@pytest.fixture
def console(console_on: Callable[[Node], Console], orders: Topic) -> Console:
    """The console of the first broker."""
    return console_on(orders.cluster.brokers[0])
