"""Plans: shown, applied, followed, compared with what is measured, and cancelled."""

import os
import re
from collections.abc import Callable

import pytest
from playwright.sync_api import expect

from compat.support import batches, log
from console.support import api
from console.support.browser import Console
from harness import admin
from harness.admin import Topic
from harness.cluster import Cluster, Node, Topology, running
from harness.products import Product
from harness.wait import until


@pytest.mark.disruptive
def test_a_plan_is_applied_as_it_was_shown(console: Console, orders: Topic) -> None:
    console.open("balance")
    expect(console.main).to_contain_text("Unbalanced")
    hot = console.rows("Outbound").first
    expect(hot).to_have_class(re.compile("over"))
    console.review("balance")

    console.open("balance?tab=plan&move=leaders")
    expect(console.rows("Moves").first).to_contain_text("orders")
    expect(console.rows("Outbound")).to_contain_text(["Before", "After"] * 3)
    console.review("balance-plan")
    shown = {
        row.get_by_role("link").inner_text(): int(
            row.locator(".replica-ids > :last-child > *").first.inner_text()
        )
        for row in console.rows("Moves").all()
    }
    console.click("Apply")
    expect(console.dialog).to_contain_text("copies nothing")
    assert api.get(console.node, "balance/progress")["plan"] is None
    console.click("Apply plan")

    expect(console.section("Balancing")).to_contain_text("Finished")
    expect(console.main).to_contain_text("Measured over a whole window")
    expect(console.rows("Outbound")).to_contain_text(["Before", "Predicted", "Measured"] * 3)
    console.review("balance-finished")
    leaders = {f"orders-{it.partition_index}": it.leader_id for it in orders.partitions()}
    assert shown.items() <= leaders.items()


@pytest.mark.disruptive
def test_a_slow_copy_is_followed_and_cancelled(console: Console, cluster: Cluster) -> None:
    # Without a limit, a week at the pace of this burst fits on no disk, and the plan is refused.
    topic = admin.create_topic(cluster, 1, 1, {"retention.bytes": 100_000_000})
    for _ in range(20):
        log.append(topic, batches.batch(os.urandom(200_000)))
    console.open(f"topics/{topic.name}?tab=manage")
    console.click("Change replication")
    console.fill("Replication factor", "2")
    console.click("Preview")
    console.fill("Throttle, in MB/s", "0.01")
    console.click("Change replication")
    expect(console.rows("Moves")).to_contain_text([re.compile("Running|Not gaining")])
    expect(console.main).to_contain_text("at most 10 kB/s")
    console.review("balance-running")
    console.open(f"topics/{topic.name}")
    expect(console.rows("Replicas")).to_contain_text(["Leader", "Copying"])

    console.open("balance?tab=progress")
    console.click("Cancel")
    console.click("Cancel the plan")
    expect(console.main).to_contain_text("Cancelled")
    until("the copy is dropped", lambda: len(topic.partitions()[0].replica_nodes) == 1)
    topic.delete()


def test_the_automatic_mode_is_changed(
    lone: Cluster, console_on: Callable[[Node], Console]
) -> None:
    console = console_on(lone.nodes[1])
    console.open("balance")
    console.click("Change mode")
    console.choose("Mode", "Leaders only")
    console.click("Save")
    expect(console.main).to_contain_text("Automatic balancing: Leaders only")
    assert api.get(lone.nodes[1], "balance")["automatic"]["mode"] == "leaders"


def test_a_broker_that_cannot_be_spared_is_not_decommissioned(console: Console) -> None:
    console.open("brokers/6")
    console.click("Decommission")
    expect(console.dialog).to_contain_text("Not available")
    expect(console.dialog.get_by_role("button", name="Decommission")).to_be_disabled()


def test_a_broker_is_decommissioned_and_kept_after_all(
    product: Product, console_on: Callable[[Node], Console]
) -> None:
    settings = {
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "load.window.ms": 1000,
    }
    with running(product, Topology(("broker,controller", "broker")), settings) as cluster:
        topic = api.create_topic(cluster, "kept", [[2]])
        console = console_on(cluster.nodes[1])
        console.open("brokers/2")
        console.click("Decommission")
        expect(console.dialog).to_contain_text("Every replica leaves this broker")
        console.click("Decommission")
        expect(console.section("Decommissioning broker 2")).to_contain_text("Finished")
        until("broker 1 has it", lambda: topic.partitions()[0].replica_nodes == (1,))
        console.open("brokers/2")
        console.click("Keep this broker")
        console.click("Keep it")
        expect(console.toast).to_contain_text("Broker 2 stays")
        assert api.get(cluster.nodes[1], "balance/decommission/2")["state"] == "serving"
