"""Every page shows the cluster as it is: busy, empty and large, in both themes and when narrow."""

import re
from collections.abc import Callable

from playwright.sync_api import expect

from compat.support.groups import Group
from compat.support.transactions import Producer
from console.support import api
from console.support.browser import Console
from harness import admin
from harness.cluster import Cluster, Node
from harness.wait import until

RATE = re.compile(r"[1-9][\d.]* kB/s")


def test_the_overview_judges_each_plane_and_charts_the_traffic(console: Console) -> None:
    console.open("")
    expect(console.section("Control plane")).to_contain_text("Healthy")
    expect(console.section("Control plane")).to_contain_text("3 of 3")
    expect(console.section("Data plane")).to_contain_text("Healthy")
    chart = console.section("Data plane").get_by_role("img", name="Produced")
    expect(chart).to_have_accessible_name(RATE)
    expect(console.section("Recent events").get_by_role("listitem").first).to_be_visible()
    console.review("overview")


def test_brokers_show_leader_counts_beside_load(console: Console) -> None:
    console.open("brokers")
    expect(console.rows("Brokers")).to_contain_text([RATE] * 3)
    expect(console.rows("Hottest partitions").first).to_contain_text(re.compile("orders-[03]"))
    expect(console.rows("Largest partitions").first).to_contain_text(re.compile("orders-[03]"))
    console.review("brokers")

    console.main.get_by_role("link", name="Broker 5").click()
    expect(console.rows("Folders")).to_contain_text(["node-5/data"])
    expect(console.section("Can it stop now?")).to_contain_text("Yes.")
    console.review("broker")


def test_a_topic_draws_every_replica(console: Console) -> None:
    console.open("topics")
    expect(console.rows("Topics").filter(has_text="orders")).to_contain_text(RATE)
    console.review("topics")

    console.main.get_by_role("link", name="orders").click()
    expect(console.rows("Replicas")).to_have_count(18)
    expect(console.rows("Replicas").filter(has_text="Leader")).to_have_count(6)
    expect(console.rows("Replicas").filter(has_text="In sync")).to_have_count(12)
    console.review("topic")

    console.open("topics/orders?tab=records&format=json")
    console.rows("Records").first.get_by_role("button").click()
    expect(console.main.get_by_role("group", name="Value")).to_contain_text('"status": "paid"')
    console.review("records")

    console.open("topics/orders?tab=groups")
    expect(console.rows("Groups")).to_contain_text(["audit", "billing"])
    console.open("topics/orders?tab=settings")
    expect(console.rows("Settings").filter(has_text="604800000")).to_contain_text(["7 d"])
    console.review("settings")


def test_a_group_shows_members_assignment_and_history(console: Console) -> None:
    console.open("groups")
    expect(console.rows("Groups").filter(has_text="audit")).to_contain_text("No member")
    console.review("groups")

    console.main.get_by_role("link", name="billing").click()
    expect(console.rows("Members").filter(has_text="billing-2")).to_contain_text("orders")
    expect(console.rows("Partitions")).to_contain_text([re.compile("billing-[12]")] * 6)
    expect(console.rows("Rebalances").first).to_be_visible()
    expect(console.main.get_by_role("img", name="Members: 2")).to_be_visible()
    console.review("group")


def test_the_quorum_names_its_leader(console: Console) -> None:
    console.open("quorum")
    leader = api.call(console.node, "GET", "quorum")["leader_id"]
    expect(console.rows("Voters").filter(has_text="Active")).to_contain_text(f"Controller {leader}")
    expect(console.rows("Observers")).to_have_count(3)
    console.review("quorum")


def test_events_are_filtered_by_an_address_that_can_be_shared(console: Console) -> None:
    console.open("events")
    console.review("events")
    console.open("events?topic=payments")
    console.choose("Kind", "Topic")
    console.page.reload()
    expect(console.main.get_by_role("combobox", name="Kind")).to_have_value("topic")
    expect(console.main.get_by_role("listitem")).to_contain_text(["payments"])
    expect(console.main.get_by_role("listitem")).to_have_count(1)
    console.click("Remove the filter topic payments")
    expect(console.main).to_contain_text("inventory.changes")


def test_the_doctor_lists_findings_and_verifies(console: Console) -> None:
    console.open("doctor")
    findings = api.call(console.node, "GET", "cluster/doctor")["findings"]
    expect(console.section("Findings").get_by_role("listitem")).to_have_count(len(findings))
    console.click("Verify")
    expect(console.section("Verification")).to_contain_text("Everything agrees.")
    console.review("doctor")


def test_every_runbook_is_rendered_without_leftover_markdown(console: Console) -> None:
    console.open("runbooks")
    links = console.main.get_by_role("link").evaluate_all(
        "(all) => all.map((it) => [it.hash, it.text])"
    )
    assert ["#/runbooks/quorum-down", "Quorum down"] in links
    for link, title in links:
        console.page.evaluate("(hash) => location.hash = hash", link)
        expect(console.page.get_by_role("heading", level=1)).to_have_text(title)
        expect(console.main.get_by_role("article")).to_be_visible()
        assert not re.search(r"`|\*\*|\]\(", console.main.inner_text()), link
    console.open("runbooks/quorum-down")
    console.review("runbook")


def test_what_does_not_exist_says_so(console: Console) -> None:
    for address, words in [
        ("nowhere", "No such page"),
        ("topics/absent", "Not found"),
        ("topics/%E0%A4%A", "Not found"),
        ("groups/absent", "Not found"),
        ("brokers/99", "No broker has this id"),
        ("topics/orders?partition=77", "No such partition"),
        ("topics?page=9", "Past the last"),
    ]:
        console.open(address)
        expect(console.main).to_contain_text(words)


def test_a_new_cluster_says_what_will_appear(
    lone: Cluster, console_on: Callable[[Node], Console]
) -> None:
    console = console_on(lone.nodes[1])
    for address, words in [
        ("overview", "There are no groups yet"),
        ("topics", "No topics yet"),
        ("groups", "No groups yet"),
        ("transactions", "No transaction is open"),
        ("balance?tab=plan", "Nothing to move"),
        ("balance?tab=progress", "No plan has been applied"),
    ]:
        console.open(address)
        expect(console.main).to_contain_text(words)
        console.review(f"empty-{address.split('=')[-1]}")


def test_ten_thousand_partitions_are_fetched_and_drawn_a_page_at_a_time(
    lone: Cluster, console_on: Callable[[Node], Console]
) -> None:
    node = lone.nodes[1]
    api.call(node, "POST", "topics", {"name": "wide", "partitions": 10_000})
    until("the node serves them", lambda: api.call(node, "GET", "cluster/health")["healthy"])
    console = console_on(node)
    with console.page.expect_response(re.compile("topics/wide")) as answer:
        console.open("topics/wide")
    assert len(answer.value.body()) < 50_000
    expect(console.main).to_contain_text("1\N{EN DASH}20 of 10,000")
    assert console.page.locator("*").count() < 2000
    console.review("large-topic")

    console.click("Next page")
    expect(console.main.get_by_role("rowheader").first).to_contain_text("20")
    expect(console.main.get_by_role("button", name="Next page")).to_be_focused()
    console.fill("Partition", "9,999")
    expect(console.main.get_by_role("rowheader")).to_contain_text(["9999"])
    console.open("topics/wide?tab=records")
    expect(console.main).to_contain_text("No records")
    console.open("overview")
    # With three of each internal topic.
    expect(console.section("Data plane")).to_contain_text("10,006")
    console.review("large-overview")


def test_an_open_transaction_is_listed_and_named_by_the_group_that_it_holds_up(
    console: Console, cluster: Cluster
) -> None:
    topic, group = admin.create_topic(cluster), Group(cluster)
    producer = Producer(cluster, transactional_id="<b>payments</b>")
    try:
        producer.write(topic, b"open", age_ms=60_000)
        group.commit(topic, 0)
        console.open(f"groups/{group.id}")
        expect(console.rows("Partitions")).to_contain_text(["Held up"])
        console.main.get_by_role("link", name=producer.id).click()
        expect(console.rows("Transactions")).to_contain_text([re.compile(f"Ongoing.*{topic.name}")])
        console.review("transactions")
        producer.commit()
        expect(console.main).to_contain_text("Nothing matches")
        console.main.get_by_role("link", name="All ids").click()
        expect(console.rows("Transactions")).to_contain_text(["CompleteCommit"])
    finally:
        group.delete()
        topic.delete()
