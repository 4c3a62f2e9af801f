"""kafka-console-consumer and kafka-consumer-groups."""

import pytest

from compat.support import batches, log
from compat.support.programs import table, tool
from compat.support.workers import Consumer
from harness.wait import until

pytestmark = pytest.mark.groups


def consumer_groups(group, *arguments):
    return tool("kafka-consumer-groups", group.cluster, "--group", group.id, *arguments)


def test_console_consumer_resumes_where_a_reset_puts_it(cluster, group, topic):
    log.append(topic, batches.batch(b"a", b"b", b"c", b"d"))

    def consume_two():
        arguments = ["--topic", topic.name, "--group", group.id, "--from-beginning"]
        printed = tool("kafka-console-consumer", cluster, *arguments, "--max-messages", "2")
        return printed.splitlines()[-2:]

    assert consume_two() == ["a", "b"]
    assert group.committed(topic) == 2
    reset = ["--reset-offsets", "--topic", topic.name, "--to-offset", "1", "--execute"]
    consumer_groups(group, *reset)
    assert consume_two() == ["b", "c"]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_consumer_groups_shows_the_lag_of_a_live_member(cluster, group, topic, protocol):
    log.append(topic, batches.batch(b"a", b"b", b"c"))
    settings = {
        "group.id": group.id,
        "group.protocol": protocol,
        "client.id": "stuck",
        "enable.auto.commit": "false",
        "stall.at": 1,
    }
    with Consumer.start("confluent-kafka", cluster, topic.name, settings):
        until("the first record is committed", lambda: group.committed(topic) == 1)
        (row,) = table(consumer_groups(group, "--describe"))
    columns = ("TOPIC", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG", "CLIENT-ID")
    assert [row[column] for column in columns] == [topic.name, "1", "3", "2", "stuck"]


def test_consumer_groups_lists_and_deletes(cluster, group, topic):
    group.commit(topic, 1)
    assert group.id in tool("kafka-consumer-groups", cluster, "--list").split()
    assert "successful" in consumer_groups(group, "--delete")
    assert group.describe().group_state == "Dead"
