"""A small shop's traffic, so that every page has something to show. One broker leads the most."""

import itertools
import json
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from unittest import mock

from compat.support import log
from compat.support.batches import batch
from compat.support.groups import ConsumerMember, Group, settle
from console.support import api
from harness import admin, wire
from harness.admin import Topic
from harness.cluster import Cluster

PARTITIONS = 6
HOT_PARTITIONS = (0, 3)


def named_group(cluster: Cluster, name: str) -> Group:
    group = Group(cluster)
    group.id, group.coordinator = name, admin.coordinator(cluster, name)
    return group


def join(group: Group, topic: Topic, client_ids: list[str]) -> list[ConsumerMember]:
    members = [ConsumerMember(group, topic) for _ in client_ids]
    for member, client_id in zip(members, client_ids, strict=True):
        with mock.patch.object(wire, "CLIENT_ID", client_id):
            assert not member.join().error_code
    return members


def _order(number: int) -> bytes:
    lines = [{"sku": f"A-{number * line % 977}", "quantity": line} for line in range(1, 13)]
    order = {"order": 70_000 + number, "status": "paid", "gift": number % 5 == 0, "lines": lines}
    return json.dumps(order).encode()


def _trade(orders: Topic, members: list[ConsumerMember], closing: threading.Event) -> None:
    numbers = itertools.count()
    while not closing.wait(0.5):
        tide = 1 + 0.15 * math.sin(time.monotonic() / 4)
        # The cases move leaders and kill brokers under it.
        with suppress(OSError, KeyError, RuntimeError):
            leaders = [orders.cluster.nodes[it.leader_id] for it in orders.partitions()]
            for index, leader in enumerate(leaders):
                size = round((24 if index in HOT_PARTITIONS else 6) * tide)
                data = batch(*(_order(next(numbers)) for _ in range(size)))
                request = log.produce_request(orders, data, index, acks=1)
                offset = log.produced(leader.call("produce", 12, **request)).base_offset
                for member in (it for it in members if index in it.assigned and offset >= 0):
                    member.commit(offset, partition={"partition_index": index})
            for member in members:
                member.heartbeat()


@contextmanager
def trading(cluster: Cluster) -> Iterator[Topic]:
    """Gives `orders`, which `billing` keeps up with and `audit` has left."""
    ids = [node.id for node in cluster.brokers]
    rotations = [[ids[(first + step) % 3] for step in range(3)] for first in range(PARTITIONS)]
    orders = api.create_topic(cluster, "orders", rotations)
    for name in ("payments", "inventory.changes"):
        api.produce(api.create_topic(cluster, name, rotations[:3]), {"key": "k", "value": "{}"})
    members = join(named_group(cluster, "billing"), orders, ["billing-1", "billing-2"])
    settle(members, [3, 3])
    assert not named_group(cluster, "audit").commit(orders, 0)
    closing = threading.Event()
    thread = threading.Thread(target=_trade, args=(orders, members, closing), daemon=True)
    thread.start()
    try:
        yield orders
    finally:
        closing.set()
        thread.join()
