"""Real transactional producers, and the tool that looks after them."""

import re

import pytest

from compat.support.programs import table, tool
from compat.support.transactions import PATIENT_MS, Producer, await_stable, committed_values
from compat.support.workers import Consumer, Transactor
from harness import admin

LIBRARIES = ("java", "confluent-kafka", "franz-go")


def settings(timeout_ms=PATIENT_MS):
    return {"transactional.id": admin.unique("producer"), "transaction.timeout.ms": timeout_ms}


@pytest.mark.groups
@pytest.mark.parametrize("library", LIBRARIES)
def test_commit_abort_and_a_fenced_zombie(cluster, topic, library):
    shared = settings()
    with Transactor(library, topic, shared) as zombie:
        zombie.do("begin", "send first", "commit", "begin", "send aborted", "abort")
        zombie.do("begin", "send second", "commit", "begin", "send zombie")
        with Transactor(library, topic, shared) as heir:
            assert re.search("fenced|newer", zombie.attempt("commit"), re.IGNORECASE)
            heir.do("begin", "send heir", "commit")

    member = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 300}
    for level, expected in {
        "read_committed": ["first", "second", "heir"],
        "read_uncommitted": ["first", "aborted", "second", "zombie", "heir"],
    }.items():
        reading = member | {"group.id": admin.unique("group"), "isolation.level": level}
        with Consumer.start(library, cluster, topic.name, reading) as consumer:
            consumer.await_records(len(expected))
            assert consumer.values() == expected


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_transaction_that_has_timed_out_cannot_commit(topic, library):
    with Transactor(library, topic, settings(timeout_ms=3000)) as producer:
        producer.do("begin", "send late")
        await_stable(topic)
        assert producer.attempt("commit").startswith("error")
    assert committed_values(topic) == []


def test_kafka_transactions_shows_and_aborts_a_transaction(cluster, topic):
    producer = Producer(cluster, bumps=False)
    producer.write(topic, b"a")
    partition = ["--topic", topic.name, "--partition", "0"]

    listed = table(tool("kafka-transactions", cluster, "list"))
    (row,) = (row for row in listed if row["TransactionalId"] == producer.id)
    assert (row["ProducerId"], row["TransactionState"]) == (str(producer.producer_id), "Ongoing")
    (row,) = table(
        tool("kafka-transactions", cluster, "describe", "--transactional-id", producer.id)
    )
    assert row["TopicPartitions"] == f"{topic.name}-0"
    (row,) = table(tool("kafka-transactions", cluster, "describe-producers", *partition))
    assert row["CurrentTransactionStartOffset"] == "0"
    # Its coordinator knows of it, so it does not hang however old it is.
    search = ["find-hanging", "--max-transaction-timeout", "0", *partition]
    assert table(tool("kafka-transactions", cluster, *search)) == []

    tool("kafka-transactions", cluster, "abort", *partition, "--start-offset", "0")
    assert committed_values(topic) == []
