"""confluent-kafka, on a current librdkafka."""

from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from compat.support import batches, log
from harness import admin
from harness.wait import DEADLINE_SECONDS, until


def send(topic, messages, settings=None):
    """Returns the acknowledged offsets."""
    reports = []
    producer = Producer({"bootstrap.servers": topic.cluster.bootstrap, **(settings or {})})
    for message in messages:
        producer.produce(topic.name, on_delivery=lambda *report: reports.append(report), **message)
    assert producer.flush(DEADLINE_SECONDS) == 0
    assert [error for error, _ in reports] == [None] * len(messages)
    return [message.offset() for _, message in reports]


def read(topic, count):
    settings = {
        "bootstrap.servers": topic.cluster.bootstrap,
        # The library demands a group id even of a consumer that never joins or commits.
        "group.id": "unused",
        "enable.auto.commit": False,
        "check.crcs": True,
    }
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic.name, 0, OFFSET_BEGINNING)])
        messages = consumer.consume(count, DEADLINE_SECONDS)
    assert [message.error() for message in messages] == [None] * count
    return messages


@pytest.mark.parametrize("codec", batches.CODECS)
def test_idempotent_records_are_read_at_their_acknowledged_offsets(topic, codec):
    values = [b"%d " % number * 100 for number in range(1000)]
    settings = {"enable.idempotence": True, "compression.type": codec, "batch.num.messages": 50}
    offsets = send(topic, [{"value": value} for value in values], settings)
    received = [(message.offset(), message.value()) for message in read(topic, len(values))]
    assert received == list(zip(offsets, values, strict=True))
    for stored in log.stored(topic):
        assert (stored.codec, stored.producer.sequence) == (codec, stored.base_offset)


def test_null_and_empty_stay_apart(topic):
    pairs = [(None, b"value"), (b"key", None), (None, None), (b"", b"")]
    send(topic, [{"key": key, "value": value} for key, value in pairs])
    assert [(message.key(), message.value()) for message in read(topic, len(pairs))] == pairs


def test_headers_keep_their_order_repeats_and_nulls(topic):
    headers = [("b", b"1"), ("a", None), ("b", b"2"), ("é", b"")]
    timestamp = batches.now_ms() - 1234
    send(topic, [{"value": b"v", "headers": headers, "timestamp": timestamp}])
    (message,) = read(topic, 1)
    assert (message.headers(), message.timestamp()[1]) == (headers, timestamp)


def test_admin_client_creates_describes_and_deletes(cluster):
    name = admin.unique("admin")
    client = AdminClient({"bootstrap.servers": cluster.bootstrap})
    new = NewTopic(name, 2, 3, config={"min.insync.replicas": "3"})
    client.create_topics([new])[name].result()
    admin.await_topic(cluster, name)
    assert len(client.list_topics(name).topics[name].partitions) == 2
    (described,) = client.describe_configs([ConfigResource("topic", name)]).values()
    assert described.result()["min.insync.replicas"].value == "3"
    assert client.describe_cluster().result().cluster_id == cluster.id
    client.delete_topics([name])[name].result()
    until("the topic is unlisted", lambda: name not in client.list_topics().topics)
