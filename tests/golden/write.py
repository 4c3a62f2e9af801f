"""Makes a new sample, with some of everything that a cluster stores."""

import argparse
import time
from dataclasses import asdict
from typing import Any

from compat.security.support import acls, users
from compat.security.support.acls import Kind, Operation, Pattern
from compat.security.support.secured import NODE, OPERATOR, jaas
from compat.support import batches, compaction, groups, log, moves, settings, transactions
from compat.support.batches import Sequenced
from compat.support.groups import Group
from compat.support.transactions import Producer
from golden import sample, survey
from golden.sample import Sample
from harness import admin, products, quotas, sasl
from harness.admin import TIMEOUT_MS, Topic
from harness.cluster import Cluster, Settings, running
from harness.process import unwind_on_termination
from harness.wait import until

SETTINGS: dict[str, str | int] = {
    "sasl.enabled.mechanisms": ",".join(sasl.MECHANISMS),
    "inter.broker.listener.name": "CLIENT",
    "sasl.mechanism.inter.broker.protocol": sasl.PLAIN,
    "sasl.mechanism.controller.protocol": sasl.PLAIN,
    "listener.name.client.plain.sasl.jaas.config": jaas(NODE, NODE, OPERATOR),
    "listener.name.controller.plain.sasl.jaas.config": jaas(NODE, NODE),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": f"User:{OPERATOR.user};User:{NODE.user}",
    "auto.leader.rebalance.enable": "false",
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 2,
    "group.consumer.max.session.timeout.ms": groups.PATIENT_MS,
    "group.consumer.session.timeout.ms": groups.PATIENT_MS,
    "metadata.log.max.record.bytes.between.snapshots": 4096,
}
# More than a checkpoint holds, so that some get a file of their own.
ABORTS = 1100


def _topic(
    cluster: Cluster, name: str, partitions: int = 1, with_: Settings | None = None
) -> Topic:
    entry = admin.creatable(name, partitions, settings={"retention.ms": -1, **(with_ or {})})
    cluster.call("create_topics", 7, topics=[entry], timeout=TIMEOUT_MS)
    return admin.await_topic(cluster, name)


def _logs(cluster: Cluster) -> None:
    codecs = _topic(cluster, "codecs", len(batches.CODECS) + 1)
    for partition, codec in enumerate(batches.CODECS):
        log.append(
            codecs, batches.batch(b"one", b"", "drei \u2603".encode(), codec=codec), partition
        )

    trimmed = _topic(cluster, "trimmed", with_={"segment.bytes": 1 << 20})
    for number in range(40):
        log.append(trimmed, batches.batch(b"%d" % number, bytes(100_000), b"last"))
    # Inside a batch of the second segment.
    cut = [{"name": trimmed.name, "partitions": [{"partition_index": 0, "offset": 46}]}]
    trimmed.leader().call("delete_records", 2, topics=cut, timeout=TIMEOUT_MS)

    eager: Settings = {"segment.ms": 100, "min.cleanable.dirty.ratio": "0.01"}
    compacted = _topic(cluster, "compacted", with_={"cleanup.policy": "compact", **eager})
    log.append(compacted, batches.keyed_batch((b"a", b"old"), (b"b", b"kept"), (b"c", b"old")))
    log.append(compacted, batches.keyed_batch((b"a", b"new"), (b"c", None), codec="lz4"))
    compaction.fill_until(
        compacted,
        "every replica is compacted",
        lambda: not any(b"old" in log.stored_bytes(compacted, it) for it in cluster.brokers),
    )
    # No later start may compact it further.
    settings.change(compacted, {"min.compaction.lag.ms": 1 << 50})

    deleted = _topic(cluster, "deleted")
    log.append(deleted, batches.batch(b"gone"))
    deleted.delete()


def _moved(cluster: Cluster) -> dict[str, Any]:
    """An idempotent producer's writes under two leaders."""
    topic = _topic(cluster, "moved")
    given = log.init_producer(cluster)
    log.append(topic, batches.batch(b"before", producer=Sequenced(given.producer_id, 0, 0)))
    others = [it.id for it in cluster.brokers if it is not topic.leader()]
    moves.reassign(topic, others)
    moves.await_replicas(topic, others)
    last = batches.batch(b"after", producer=Sequenced(given.producer_id, 0, 1))
    return {"id": given.producer_id, "last batch": last.hex(), "offset": log.append(topic, last)}


def _access(cluster: Cluster) -> list[dict[str, str]]:
    made = [users.User.create(cluster, f"user-{it}", it) for it in users.MECHANISM_IDS]
    for user in made:
        user.allow(Operation.DESCRIBE, Kind.TOPIC, "codecs")
    denied = acls.deny(made[0].name, Operation.WRITE, Kind.TOPIC, "co")
    acls.grant(cluster, denied.but(pattern=Pattern.PREFIXED, host="192.0.2.1"))
    quotas.change(
        cluster, {quotas.USER: made[0].name}, {quotas.PRODUCE: 1e6, quotas.MUTATIONS: 2.5}
    )
    quotas.change(cluster, {quotas.USER: made[1].name, quotas.CLIENT: None}, {quotas.FETCH: 2e6})
    for name, edit in {"": ("log.retention.bytes", "-1"), "2": ("log.roll.ms", "86400000")}.items():
        node = cluster.nodes[2]
        assert not settings.edit(node, settings.BROKER, name, (edit[0], settings.SET, edit[1]))
    session = ("consumer.session.timeout.ms", settings.SET, "50000")
    assert not settings.edit(cluster.nodes[2], settings.GROUP, "configured", session)
    return [asdict(user.login) for user in made]


def _groups(cluster: Cluster) -> dict[str, Any]:
    topic = admin.await_topic(cluster, "codecs")
    outsider = Group(cluster, "outsider")
    assert not outsider.commit(topic, 2, partition={"committed_metadata": "a note"})
    classic = groups.sole_member(Group(cluster, "classic"), "static-1")
    assert not classic.commit(topic, 1)
    consumer = groups.ConsumerMember(Group(cluster, "consumer"), topic)
    consumer.join()
    groups.settle([consumer], [len(topic.partitions())])
    assert not consumer.commit(3)
    return {"classic": [classic.id, classic.generation], "consumer": [consumer.id, consumer.epoch]}


def _transactions(cluster: Cluster) -> dict[str, Any]:
    topic = _topic(cluster, "transactions")
    busy = Producer(cluster, transactional_id="busy")
    for _ in range(ABORTS):
        busy.write(topic, b"aborted")
        busy.abort()
    old = Producer(cluster, bumps=False, transactional_id="old-client")
    old.write(topic, b"committed")
    old.commit()
    transactions.await_stable(topic)
    open_ = Producer(cluster, transactional_id="open")
    open_.write(topic, b"was open")
    assert not open_.commit_offset(Group(cluster, "pending"), topic, 7)
    return open_.identity


def main() -> None:
    parser = argparse.ArgumentParser("tests/golden/make", description=__doc__)
    parser.add_argument("name", help="such as the release's version")
    name = parser.parse_args().name
    if name in (it.name for it in Sample.all()):
        parser.error(f"{name} exists, and a sample is never replaced")

    product = products.prepare("highwater", "quick")
    with running(product, sample.TOPOLOGY, SETTINGS, sample.ACCESS) as cluster:
        clients: dict[str, Any] = {"users": _access(cluster), "idempotent": _moved(cluster)}
        _logs(cluster)
        clients |= {"open": _transactions(cluster), "members": _groups(cluster)}
        seen = until(
            "nothing changes", lambda: (it := survey.of(cluster)) == survey.of(cluster) and it
        )
        # A clean stop and a crash leave different files.
        *stopped, crashed = cluster.nodes.values()
        crashed.kill()
        for node in stopped:
            node.process.terminate()
        Sample(name, time.time(), SETTINGS, clients, dict(seen or {})).store(cluster)


if __name__ == "__main__":
    unwind_on_termination()
    main()
