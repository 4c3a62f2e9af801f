"""Each action does what its dialog says, and nothing before it is confirmed."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from compat.support import batches, log
from compat.support.groups import Group
from console.support import api
from console.support.browser import Console
from harness import admin
from harness.admin import Topic
from harness.cluster import Cluster


def numbered(count: int) -> bytes:
    return batches.batch(*(f"record {number}".encode() for number in range(count)))


def test_a_topic_is_created_grown_and_deleted(console: Console, cluster: Cluster) -> None:
    name = admin.unique("made")
    console.open("topics")
    console.click("Create topic")
    console.fill("Name", name)
    console.fill("Partitions", "two")
    console.fill("Replication factor", "9")
    console.fill("Settings", "retention.ms = 86400000\n\n")
    console.click("Create")
    expect(console.dialog.get_by_role("alert")).to_contain_text("must be a whole number")
    console.fill("Partitions", " 2 ")
    console.click("Create")
    expect(console.dialog.get_by_role("alert")).to_contain_text("9")
    console.review("create-refused")
    console.fill("Replication factor", "2")
    console.click("Create")
    expect(console.rows("Replicas")).to_have_count(4)
    assert api.get(console.node, f"topics/{name}")["configs"] == {"retention.ms": "86400000"}

    console.open(f"topics/{name}?tab=manage")
    console.click("Add partitions")
    console.fill("Partitions in all", "3")
    console.click("Add partitions")
    expect(console.main).to_contain_text("3 partitions")
    api.produce(admin.await_topic(cluster, name), {"value": "a"}, {"value": "b"})

    console.click("Delete topic")
    expect(console.dialog).to_contain_text("3 partitions and up to 2 records")
    console.fill(f"Type {name} to confirm", name[:-1])
    console.page.keyboard.press("Enter")
    expect(console.dialog.get_by_role("button", name="Delete topic")).to_be_disabled()
    console.review("delete-topic")
    assert api.get(console.node, f"topics/{name}")
    console.fill(f"Type {name} to confirm", name)
    console.click("Delete topic")
    expect(console.toast).to_contain_text(f"Deleted {name}")
    admin.await_absent(cluster, name)


def test_settings_are_edited_and_reverted(console: Console, topic: Topic) -> None:
    for owner, key in [
        (f"topics/{topic.name}", "retention.ms"),
        ("brokers/5", "log.cleaner.backoff.ms"),
        ("brokers/default", "log.cleaner.backoff.ms"),
    ]:
        console.open(f"{owner}?tab=settings&q={key}")
        console.click(f"Edit {key}")
        console.fill("Value", "soon")
        console.click("Save")
        expect(console.dialog.get_by_role("alert")).to_contain_text("soon")
        console.fill("Value", "7200000")
        console.click("Save")
        expect(console.rows("Settings").filter(has_text="7200000")).to_contain_text("2 h")
        console.click(f"Revert {key}")
        console.click("Revert")
        expect(console.toast).to_contain_text("Reverted")
        expect(console.rows("Settings").filter(has_text="7200000")).to_have_count(0)


def test_a_produced_record_reaches_the_tail_and_the_log(console: Console, topic: Topic) -> None:
    console.open(f"topics/{topic.name}?tab=records")
    console.click("Live tail")
    expect(console.main).to_contain_text("Waiting for records")
    value = '{"id": 12345678901234567890, "id": []}'
    console.click("Produce")
    console.fill("Key", "k1")
    console.fill("Value", value[:-1])
    console.fill("Headers", "trace=a=b")
    console.choose("Format", "JSON")
    console.click("Produce")
    expect(console.dialog.get_by_role("alert")).to_contain_text("not JSON")
    console.fill("Value", value)
    console.click("Produce")
    expect(console.toast).to_contain_text("offset 0 of partition 0")
    assert value.encode() in log.fetch(topic).records

    console.click("Produce")
    console.fill("Value", "ff 00 41")
    console.choose("Format", "Hex")
    console.click("Produce")
    expect(console.rows("Records")).to_contain_text(["Binary ff 00 41", value])

    console.click("JSON")
    console.click("0")
    shown = console.main.get_by_role("group", name="Value")
    assert shown.text_content() == '{\n  "id": 12345678901234567890,\n  "id": []\n}'
    expect(console.main.get_by_role("definition")).to_have_text("a=b")
    console.click("Hex")
    expect(shown).to_contain_text("000000 7b 22 69 64")


def test_records_are_found_by_offset_and_by_time(console: Console, topic: Topic) -> None:
    start = datetime.now(ZoneInfo("Asia/Kolkata")).replace(
        hour=0, minute=0, second=1, microsecond=0
    )
    start_ms = int(start.timestamp() * 1000)
    log.append(topic, batches.timed_batch(*(start_ms + 1000 * step for step in range(120))))
    first = console.rows("Records").first.get_by_role("button")
    console.open(f"topics/{topic.name}?tab=records")
    expect(first).to_have_text("119")

    console.choose("Start at", "An offset")
    console.fill("Offset", "30")
    console.click("Read")
    expect(first).to_have_text("30")
    console.click("Newer")
    expect(first).to_have_text("80")
    expect(console.main.get_by_role("button", name="Newer")).to_be_disabled()
    console.click("Older")
    expect(first).to_have_text("30")

    console.choose("Start at", "A time")
    console.main.get_by_label("Local time").fill(f"{start.date()}T00:01:11")
    console.click("Read")
    expect(first).to_have_text("70")
    console.page.go_back()
    expect(first).to_have_text("30")


def test_only_the_records_that_were_previewed_are_deleted(console: Console, topic: Topic) -> None:
    log.append(topic, numbered(10))
    console.open(f"topics/{topic.name}?tab=manage")
    console.click("Delete records")
    console.click("Preview")
    expect(console.dialog).to_contain_text("Delete up to 10 records?")
    log.append(topic, numbered(5))
    console.fill(f"Type {topic.name} to confirm", topic.name)
    console.click("Delete records")
    expect(console.toast).to_contain_text("Deleted records")
    (offsets,) = api.get(console.node, f"topics/{topic.name}/offsets")["partitions"]
    assert (offsets["earliest"], offsets["latest"]) == (10, 15)


def test_a_reset_is_previewed_and_a_group_deleted(console: Console, topic: Topic) -> None:
    log.append(topic, numbered(10))
    group = Group(topic.cluster)
    group.commit(topic, 4)
    console.open(f"groups/{group.id}")
    console.click("Reset offsets")
    console.choose("Move to", "An offset")
    console.fill("Offset", "7")
    console.click("Preview")
    expect(console.dialog).to_contain_text("3 records will be skipped, and 0 read again")
    expect(console.dialog.get_by_role("button", name="Cancel")).to_be_focused()
    console.review("reset")
    assert group.committed(topic) == 4
    console.click("Reset offsets")
    expect(console.rows("Partitions").get_by_role("link", name="7", exact=True)).to_be_visible()
    assert group.committed(topic) == 7

    console.click("Delete")
    console.click("Delete group")
    expect(console.page).to_have_url(re.compile("#/groups$"))
    assert group.committed(topic) == -1


def test_a_group_with_members_is_not_reset(console: Console) -> None:
    console.open("groups/billing")
    console.click("Reset offsets")
    expect(console.dialog).to_contain_text("Stop its consumers first")
    console.click("Preview")
    expect(console.dialog.get_by_role("alert")).to_contain_text("member")
