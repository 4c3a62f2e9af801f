"""What users wrote stays text, and 64-bit numbers stay exact."""

import pytest
from playwright.sync_api import Error, expect

from console.support import api, shop
from console.support.browser import Console
from harness.admin import Topic

ODD = "<img src=x onerror=alert(1)></td>\"'`&amp;\x1b[2J\u202egnp.exe\0/?#%"
SHOWN = "<img src=x onerror=alert(1)></td>\"'`&amp;U+001B[2JU+202Egnp.exeU+0000/?#%"


def assert_inert(console: Console) -> None:
    assert console.page.locator("img").count() == 0
    everything = console.page.evaluate("document.title + document.body.textContent")
    assert not set("\x1b\u202e\0") & set(everything)


def test_records_stay_text(console: Console, topic: Topic) -> None:
    api.produce(topic, {"key": ODD, "value": ODD, "headers": [{"key": ODD, "value": ODD}]})
    console.open(f"topics/{topic.name}?tab=records")
    expect(console.main.get_by_role("cell", name="<img")).to_have_text([SHOWN] * 2)
    console.click("0")
    expect(console.main.locator("pre, .headers > *")).to_have_text([SHOWN] * 4)
    assert_inert(console)
    console.review("odd-record")


def test_group_ids_and_client_ids_stay_text(console: Console, topic: Topic) -> None:
    (member,) = shop.join(shop.named_group(topic.cluster, ODD), topic, [ODD])
    member.commit(0)
    console.open("groups")
    console.main.get_by_role("link", name="<img").click()
    expect(console.page.get_by_role("heading", level=1)).to_have_text(SHOWN)
    expect(console.rows("Members")).to_contain_text([SHOWN])
    assert_inert(console)
    console.review("odd-group")

    console.main.get_by_role("link", name="Earlier events").click()
    expect(console.main.get_by_role("listitem").first).to_contain_text(SHOWN)
    assert_inert(console)
    console.page.keyboard.press("/")
    console.page.keyboard.type("<img")
    expect(console.dialog.get_by_role("option")).to_contain_text([SHOWN])
    member.heartbeat(member_epoch=-1)
    console.page.keyboard.press("Enter")
    console.click("Delete")
    console.click("Delete group")
    expect(console.toast).to_contain_text(SHOWN)
    assert_inert(console)


@pytest.mark.parametrize("name", ["..", "-", "a/b c+d&id=e"])
def test_a_group_whose_id_looks_like_a_path_has_a_page(
    console: Console, topic: Topic, name: str
) -> None:
    group = shop.named_group(topic.cluster, name)
    group.commit(topic, 0)
    console.open("groups")
    console.main.get_by_role("link", name=name, exact=True).click()
    expect(console.rows("Partitions")).to_contain_text([topic.name])
    group.delete()


def test_offsets_keep_all_64_bits(console: Console, topic: Topic) -> None:
    group = shop.named_group(topic.cluster, "far-ahead")
    group.commit(topic, 2**63 - 2)
    console.open("groups/far-ahead")
    expect(console.rows("Partitions")).to_contain_text(["9,223,372,036,854,775,806"])
    console.click("Reset offsets")
    console.choose("Move to", "An offset")
    console.fill("Offset", "9,007,199,254,740,993")
    with console.page.expect_request(lambda it: it.method == "POST") as sent:
        console.click("Preview")
    assert sent.value.post_data_json == {"to": {"offset": 2**53 + 1}, "dry_run": True}
    group.delete()


def test_the_browser_itself_refuses_to_make_markup_of_a_string(console: Console) -> None:
    console.open("overview")
    with pytest.raises(Error, match="TrustedHTML"):
        console.page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    console.page.close()
    assert all("TrustedHTML" in fault for fault in console.faults)
    console.faults.clear()


def test_figures_are_rounded_into_the_next_unit(console: Console) -> None:
    cases = [
        ("bytes", 999, "999 B"),
        ("bytes", 999_600, "1 MB"),
        ("byteRate", -1500, "-1.5 kB/s"),
        ("byteRate", -0.2, "0 B/s"),
        ("seconds", 0.9999, "1 s"),
        ("seconds", 59.7, "1 min"),
        ("seconds", 90_000, "1 d 1 h"),
        ("ranges", [7, 0, 2, 1, 10], "0\N{EN DASH}2, 7, 10"),
        ("instant", 0, "1970-01-01 05:30:00.000"),
        ("instant", 9e15, "9000000000000000"),
        ("count", None, "\N{EN DASH}"),
    ]
    console.open("nowhere")
    shown = console.page.evaluate(
        """async (cases) => {
            const format = await import("./console/core/format.js");
            return cases.map(([name, value]) => format[name](value));
        }""",
        cases,
    )
    assert shown == [expected for _, _, expected in cases]
