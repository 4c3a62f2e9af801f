"""Logging in and out, and what the console shows a user who may do little."""

from collections.abc import Callable, Iterator

import pytest
from playwright.sync_api import expect

from console.conftest import SETTINGS
from console.support.browser import Console
from harness import admin
from harness.cluster import Access, Cluster, Node, Topology, running
from harness.process import output_of
from harness.products import Product

PASSWORD = "pässword 1"
USER = "<b>ann</b>"


@pytest.fixture
def guarded(product: Product) -> Iterator[Cluster]:
    """Only the admin listener has a login, so that the scene can be set by the Kafka protocol."""
    settings = {
        **SETTINGS,
        "admin.security.protocol": "SASL_PLAINTEXT",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:root",
    }
    users = [f"-SSCRAM-SHA-256=[name={name},password={PASSWORD}]" for name in ("root", USER)]
    access = Access(format_arguments=tuple(users))
    with running(product, Topology.combined(1), settings, access) as cluster:
        yield cluster


def operate(cluster: Cluster, *words: str) -> None:
    program = cluster.product.server_command(cluster.brokers[0].config)[0]
    output_of([program, *words, "--bootstrap-server", cluster.bootstrap])


def log_in(console: Console, user: str, password: str = PASSWORD) -> None:
    console.fill("User", user)
    console.page.get_by_label("Password").fill(password)
    console.page.keyboard.press("Enter")


def test_a_login_leads_to_the_page_that_was_asked_for_and_leaves_nothing_behind(
    console_on: Callable[[Node], Console], guarded: Cluster
) -> None:
    topic = admin.create_topic(guarded, replicas=1)
    console = console_on(guarded.brokers[0])
    replica = console.main.get_by_role("link", name="Broker 1")
    asked: list[str] = []
    console.page.on("request", lambda it: asked.extend(it.url.split("/api/v1/")[1:]))
    console.open(f"topics/{topic.name}")
    expect(console.page.get_by_role("textbox", name="User")).to_be_focused()
    assert set(asked) == {"session"}

    log_in(console, "root", "wrong")
    expect(console.page.get_by_role("alert")).to_have_text("The user or the password is wrong.")
    console.review("login")
    log_in(console, "root")
    expect(replica).to_be_visible()
    expect(console.page.get_by_role("banner")).to_contain_text("Logged in as root")
    assert console.page.evaluate("document.cookie") == ""
    console.page.reload()
    expect(replica).to_be_visible()

    console.click("Log out")
    expect(console.page.get_by_role("heading", level=1)).to_have_text("Log in")
    expect(console.main).not_to_contain_text("Your session has ended")
    log_in(console, USER)
    expect(console.main).to_contain_text(f"User:{USER} lacks the permission Describe on topic")
    expect(replica).to_have_count(0)


def test_a_user_sees_their_own_topics_and_is_told_what_is_refused(
    console_on: Callable[[Node], Console], guarded: Cluster
) -> None:
    own, _ = admin.create_topic(guarded, replicas=1), admin.create_topic(guarded, replicas=1)
    operate(guarded, "acl", "add", "--allow", USER, "--operation", "read", "--topic", own.name)
    console = console_on(guarded.brokers[0])
    refused: list[str] = []
    console.page.on("response", lambda it: refused.extend([it.url] * (it.status == 403)))
    console.open("")
    log_in(console, USER)
    expect(console.rows("Topics")).to_have_count(1)
    expect(console.page.get_by_role("banner")).to_contain_text(USER)
    console.open("quorum")
    expect(console.main).to_contain_text("Not permitted")
    assert refused == []

    console.open(f"topics/{own.name}?tab=settings")
    expect(console.main).to_contain_text("lacks the permission DescribeConfigs")
    console.review("not-permitted")
    console.open(f"topics/{own.name}")
    console.click("Produce")
    console.click("Produce")
    expect(console.dialog.get_by_role("alert")).to_contain_text("lacks the permission Write")

    operate(guarded, "user", "delete", USER, "--yes")
    expect(console.main).to_contain_text("Your session has ended")
    expect(console.dialog).to_have_count(0)
    expect(console.page.locator("body")).not_to_contain_text(own.name)
