"""The console tells which plane is in trouble, and leads from a symptom to its remedy."""

import re
from collections.abc import Callable, Iterator

import pytest
from playwright.sync_api import expect

from console.support import api
from console.support.browser import Console
from harness import admin
from harness.cluster import Cluster, Node
from harness.wait import until

pytestmark = pytest.mark.disruptive


@pytest.fixture
def mended(cluster: Cluster) -> Iterator[Cluster]:
    yield cluster
    cluster.start()
    until("it is healthy", lambda: api.call(cluster.brokers[0], "GET", "cluster/health")["healthy"])


def test_without_a_majority_the_control_plane_is_down_and_the_data_plane_serves(
    console: Console, mended: Cluster
) -> None:
    console.open("overview")
    for controller in mended.controllers[:2]:
        controller.kill()
    expect(console.section("Control plane").locator("strong")).to_have_text("Down")
    expect(console.section("Data plane")).to_contain_text("Serving")
    expect(console.section("Control plane")).to_contain_text("1 of 3")
    console.review("no-quorum")

    console.section("Problems").get_by_role("link", name="Runbook").first.click()
    expect(console.page.get_by_role("heading", level=1)).to_have_text("Quorum down")
    console.open("quorum")
    expect(console.rows("Voters")).to_contain_text(["No answer", "No answer", "Waiting"])
    console.review("no-quorum-voters")

    console.open("topics/payments")
    console.click("Produce")
    console.click("Produce")
    expect(console.toast).to_contain_text("Acknowledged")
    console.open("topics")
    console.click("Create topic")
    console.fill("Name", "refused")
    console.click("Create")
    expect(console.dialog.get_by_role("alert")).to_contain_text(re.compile("quorum|controller"))


def test_without_a_broker_the_data_plane_suffers_and_the_control_plane_is_healthy(
    console: Console, mended: Cluster
) -> None:
    lost = mended.brokers[2]
    fragile = api.create_topic(mended, "fragile", [[lost.id]])
    console.open("overview")
    lost.kill()
    expect(console.section("Data plane").locator("strong")).to_have_text("Down")
    expect(console.section("Control plane").locator("strong")).to_have_text("Healthy")
    expect(console.section("Problems")).to_contain_text(re.compile("fenced"))
    console.review("broker-down")

    console.section("Problems").get_by_role("link", name="fragile-0").click()
    expect(console.rows("Replicas")).to_contain_text([f"Waits for broker {lost.id}"])
    console.open("topics/orders")
    expect(console.rows("Replicas").filter(has_text="Out of sync")).to_have_count(6)
    console.review("broker-down-topic")
    console.open("brokers")
    expect(console.rows("Brokers")).to_contain_text(["Serving", "Serving", "Fenced"])
    console.review("broker-down-brokers")

    lost.start()
    admin.await_topic(mended, "payments")
    fragile.delete()
    console.open("topics/payments?tab=manage")
    console.click("Elect preferred leaders")
    expect(console.dialog).to_contain_text("payments-2")
    console.click("Elect")
    expect(console.toast).to_contain_text("1 partition has a new leader")
    until("it leads again", lambda: admin.await_topic(mended, "payments").leader(2) is lost)


def test_forcing_a_leader_names_the_loss_first(console: Console, mended: Cluster) -> None:
    _, stale, last = mended.brokers
    topic = api.create_topic(mended, "risked", [[last.id, stale.id]])
    stale.kill()
    until("it has left the ISR", lambda: topic.partitions()[0].isr_nodes == (last.id,))
    api.produce(topic, {"value": "lost"})
    last.kill()
    stale.start()
    until(
        "it is back",
        lambda: stale.id in [it.node_id for it in mended.call("metadata", 1, topics=[]).brokers],
    )
    console.open("topics/risked")
    console.click("Force a leader")
    expect(console.dialog).to_contain_text("from offset 0 on may be lost")
    console.review("unclean")
    console.fill("Type risked to confirm", "risked")
    console.click("Accept the loss and elect")
    expect(console.rows("Replicas").filter(has_text="Leader")).to_contain_text(f"Broker {stale.id}")


def test_a_voter_is_removed_and_added_again(console: Console, mended: Cluster) -> None:
    active = admin.active_controller(mended)
    voter = next(it for it in mended.controllers if it is not active)
    console.open("quorum")
    console.click(f"Remove voter {voter.id}")
    expect(console.dialog).to_contain_text("Any further failure will stop the quorum")
    console.click("Remove voter")
    expect(console.rows("Voters")).to_have_count(2)
    console.click("Add voter")
    console.fill("Node id", str(voter.id))
    console.click("Add voter")
    expect(console.rows("Voters")).to_have_count(3)


def test_a_console_whose_node_dies_says_so_and_recovers(
    console_on: Callable[[Node], Console], mended: Cluster
) -> None:
    node = mended.brokers[1]
    console = console_on(node)
    console.open("brokers")
    verdicts = console.page.get_by_role("status", name="Verdicts")
    expect(verdicts).to_contain_text("Healthy")
    node.kill()
    alert = console.main.get_by_role("alert")
    expect(alert).to_contain_text(f"Node {node.id} does not answer")
    expect(verdicts).not_to_contain_text("Healthy")
    expect(console.rows("Brokers")).to_have_count(3)
    other = f"http://127.0.0.1:{mended.brokers[0].admin_port}/#/brokers"
    expect(alert.get_by_role("link", name="Node 4")).to_have_attribute("href", other)
    console.review("unreachable")
    node.start()
    expect(alert).to_be_hidden()
