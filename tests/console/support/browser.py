"""A browser tab on one node's console, which notes whatever a sound page would not do."""

from pathlib import Path
from typing import Any

from playwright.sync_api import ConsoleMessage, Locator, Page, expect

from harness import install
from harness.cluster import Node
from harness.paths import TESTS
from harness.wire import HOST

WIDE = 1360
NARROW = 360

_OVERFLOWING = """() => [document.documentElement, ...document.querySelectorAll(".scroll, dialog")]
    .filter((it) => it.scrollWidth > it.clientWidth + 1)
    .map((it) => `${it.tagName} ${it.scrollWidth} ${it.textContent.slice(0, 40)}`)"""


def origin(node: Node) -> str:
    return f"http://{HOST}:{node.admin_port}"


class Console:
    def __init__(self, page: Page, node: Node, screenshots: Path | None) -> None:
        self.page = page
        self.node = node
        self.base = f"{origin(node)}/"
        self.main = page.get_by_role("main")
        self.dialog = page.get_by_role("dialog")
        self.toast = page.locator("#toast")
        self.faults: list[str] = []
        self._screenshots = screenshots
        page.on("pageerror", lambda error: self.faults.append(f"{error.stack}"))
        page.on("dialog", lambda alert: self.faults.append(f"a script opened {alert.message}"))
        page.on("console", self._note_message)
        page.on("request", lambda request: self._note_request(request.url))

    def _note_message(self, message: ConsoleMessage) -> None:
        # The browser logs each refusal by the API, which the page has shown in its own way.
        is_refusal = message.text.startswith("Failed to load resource")
        if not (is_refusal and "/api/v1/" in message.location["url"]):
            self.faults.append(f"{message.type}: {message.text} at {message.location['url']}")

    def _note_request(self, url: str) -> None:
        if not url.startswith(self.base):
            self.faults.append(f"a request left the node: {url}")

    def open(self, address: str) -> None:
        self.page.goto(f"{self.base}#/{address}")
        self.settle()

    def settle(self) -> None:
        expect(self.page.get_by_role("heading", level=1)).to_be_visible()
        expect(self.page.get_by_role("status", name="Loading")).to_have_count(0)

    def section(self, name: str) -> Locator:
        return self.page.get_by_role("region", name=name, exact=True)

    def rows(self, table: str) -> Locator:
        return self.page.get_by_role("table", name=table, exact=True).locator("tbody tr")

    def click(self, name: str) -> None:
        """Presses a button of the dialog if one is open, and else of the page."""
        within = self.dialog if self.dialog.count() else self.page
        within.get_by_role("button", name=name, exact=True).first.click()

    def fill(self, label: str, value: str) -> None:
        self.page.get_by_role("textbox", name=label, exact=True).fill(value)

    def choose(self, label: str, option: str) -> None:
        self.page.get_by_role("combobox", name=label, exact=True).select_option(label=option)

    def await_refresh(self, path: str) -> None:
        """Returns once an answer for `path` has been drawn, which the next request proves."""
        with self.page.expect_response(lambda it: f"/api/v1/{path}" in it.url):
            pass
        with self.page.expect_request(lambda it: f"/api/v1/{path}" in it.url):
            pass

    def review(self, name: str) -> None:
        """Checks what is shown in both themes and when narrow, and takes its pictures."""
        self.page.mouse.move(0, 0)
        assert self._violations(None) == []
        self._picture(f"{name}-light")
        self.page.emulate_media(color_scheme="dark")
        assert self._violations(["color-contrast"]) == []
        self._picture(f"{name}-dark")
        self.page.emulate_media(color_scheme="light")
        assert self.page.evaluate(_OVERFLOWING) == []
        self.page.set_viewport_size({"width": NARROW, "height": 740})
        self._picture(f"{name}-narrow")
        assert self.page.evaluate(_OVERFLOWING) == []
        self.page.set_viewport_size({"width": WIDE, "height": 860})

    def _violations(self, rules: list[str] | None) -> Any:
        """Of the accessibility rules that axe-core can check."""
        if not self.page.evaluate("'axe' in window"):
            tools = install.node_project(TESTS / "console" / "lint")
            self.page.evaluate((tools / "node_modules/axe-core/axe.min.js").read_text())
        return self.page.evaluate(
            """async (runOnly) => {
                const options = { preload: false, resultTypes: ["violations"] };
                const { violations } = await axe.run(runOnly ? { ...options, runOnly } : options);
                return violations.map((it) => `${it.id}: ${it.nodes[0].html.slice(0, 200)}`);
            }""",
            rules,
        )

    def _picture(self, name: str) -> None:
        if self._screenshots:
            whole = not self.dialog.count()
            self.page.screenshot(path=self._screenshots / f"{name}.png", full_page=whole)
