"""The keyboard reaches everything, and a refresh takes nothing from whoever is using the page."""

import re

from playwright.sync_api import expect

from console.support.browser import Console
from harness.admin import Topic


def tab_to(console: Console, name: str) -> None:
    """Every stop on the way must show that it has the focus."""
    for _ in range(60):
        console.page.keyboard.press("Tab")
        focused = console.page.locator(":focus")
        expect(focused).to_have_css("outline-style", "solid")
        if focused.inner_text().strip() == name:
            return
    raise AssertionError(f"Tab never reaches {name}")


def test_a_record_is_produced_without_a_mouse(console: Console, topic: Topic) -> None:
    keys, heading = console.page.keyboard, console.page.get_by_role("heading", level=1)
    console.open("overview")
    keys.press("Tab")
    expect(console.page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
    keys.press("Enter")
    expect(heading).to_be_focused()

    keys.press("Control+k")
    keys.type(topic.name[3:])
    expect(console.dialog.get_by_role("option", selected=True)).to_contain_text(topic.name)
    console.review("jump")
    keys.press("Enter")
    expect(heading).to_have_text(topic.name)
    expect(heading).to_be_focused()
    console.settle()

    tab_to(console, "Produce")
    keys.press("Enter")
    keys.press("Escape")
    expect(console.main.get_by_role("button", name="Produce")).to_be_focused()
    keys.press("Enter")
    keys.type("a/key")
    keys.press("Enter")
    expect(console.toast).to_contain_text("Acknowledged")
    tab_to(console, "Records")
    keys.press("Enter")
    expect(console.rows("Records")).to_contain_text(["a/key"])
    tab_to(console, "0")
    keys.press("Space")
    expect(console.main.get_by_role("group", name="Key")).to_have_text("a/key")


def test_arrows_choose_in_the_jump_and_read_a_chart(console: Console) -> None:
    keys = console.page.keyboard
    console.open("events")
    for key in ("/", "ArrowDown", "ArrowDown", "ArrowUp", "ArrowUp", "Enter"):
        keys.press(key)
    chart = console.section("Data plane").get_by_role("img", name="Produced")
    chart.press("ArrowLeft")
    expect(console.section("Data plane").locator(".cursor").first).to_be_attached()
    chart.blur()
    expect(console.main.locator(".cursor")).to_have_count(0)


def test_a_refresh_keeps_the_focus_the_caret_and_what_was_typed(console: Console) -> None:
    keys = console.page.keyboard
    console.open("topics")
    box = console.main.get_by_role("searchbox")
    box.press_sequentially("orrs")
    keys.press("ArrowLeft")
    keys.press("ArrowLeft")
    console.await_refresh("topics?")
    keys.type("de")
    expect(box).to_have_value("orders")
    expect(console.rows("Topics")).to_have_count(1)

    console.click("Create topic")
    keys.type("half")
    console.await_refresh("topics?")
    keys.type("-typed")
    expect(console.dialog.get_by_role("textbox", name="Name")).to_have_value("half-typed")


def test_a_selected_figure_stands_still_until_it_is_let_go(console: Console) -> None:
    console.open("topics/orders?partition=0")
    leader, follower = (console.rows("Replicas").nth(at).locator(".number").nth(1) for at in (0, 1))
    leader.select_text()
    selected = leader.inner_text()
    for _ in range(2):
        expect(follower).not_to_have_text(follower.inner_text())
    assert console.page.evaluate("getSelection().toString()") == selected
    console.page.get_by_role("heading", level=1).click()
    expect(leader).not_to_have_text(selected)


def test_rows_that_change_places_move_around_the_focus(console: Console) -> None:
    console.open("topics?sort=name")
    link = console.main.get_by_role("link", name="payments")
    link.focus()
    console.page.evaluate("location.hash = '#/topics?sort=-name'")
    expect(console.rows("Topics").last).to_contain_text("inventory.changes")
    expect(link).to_be_focused()


def test_the_theme_is_remembered_and_updates_can_be_paused(console: Console) -> None:
    console.page.clock.install()
    console.open("overview")
    console.click("Theme: system")
    console.click("Theme: light")
    console.page.reload()
    expect(console.page.locator("body")).to_have_css("background-color", "rgb(12, 16, 23)")

    console.settle()
    console.click("Pause updates")
    asked: list[str] = []
    console.page.on("request", lambda request: asked.append(request.url))
    console.page.clock.run_for(10_000)
    assert asked == []
    with console.page.expect_request(re.compile("api/v1/node")):
        console.click("Pause updates")
        console.page.clock.run_for(10_000)
