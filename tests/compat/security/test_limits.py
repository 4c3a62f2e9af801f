"""Each stated limit lets through what is within it, and refuses the rest."""

import struct
from contextlib import ExitStack

import pytest
from kio.schema.errors import ErrorCode

from compat.security.support.secured import OPERATOR, secured
from compat.security.support.users import answers_versions
from compat.support import batches, log, settings
from compat.support.groups import ClassicMember, ConsumerMember, Group, sole_member
from harness import admin, wire
from harness.admin import TIMEOUT_MS
from harness.wait import until
from harness.wire import Connection

REQUEST_BYTES, CONNECTIONS, SESSIONS, GROUPS, PRODUCERS = 1_100_000, 40, 8, 5, 10
ELEMENTS = 500_000
LIMITS = {
    "socket.request.max.bytes": REQUEST_BYTES,
    "connections.max.idle.ms": 3000,
    "max.connections": CONNECTIONS,
    "max.connections.per.ip.overrides": "127.0.0.7:1",
    "max.incremental.fetch.session.cache.slots": SESSIONS,
    "group.max.size": 1,
    "group.consumer.max.size": 1,
    "max.groups.per.broker": GROUPS,
    "max.producers.per.partition": PRODUCERS,
}


@pytest.fixture(scope="module")
def cluster(product, keys):
    with secured(product, keys, LIMITS) as cluster:
        yield cluster


def await_in_log(node, text):
    until(f"the log says {text}", lambda: text in node.log.read_text())


def test_size_of_a_request(node, topic):
    def request(size):
        def encoded(value_bytes):
            data = batches.batch(bytes(value_bytes))
            return wire.encode("produce", 3, 1, **log.produce_request(topic, data))

        return wire.framed(encoded(2 * size - len(encoded(size))))

    with node.connect() as connection:
        connection.socket.sendall(request(REQUEST_BYTES))
        answer = wire.decode("produce", 3, 1, connection.read_frame())
        assert log.produced(answer).error_code == ErrorCode.message_too_large
        with pytest.raises(ConnectionError):  # noqa: PT012 - it may end while it is being sent
            connection.socket.sendall(request(REQUEST_BYTES + 1))
            connection.read_frame()
    await_in_log(node, f"{REQUEST_BYTES + 1}")


def test_elements_in_a_request(highwater, node):
    empty_names = struct.pack(">i", ELEMENTS + 1) + bytes(2 * (ELEMENTS + 1))
    with node.connect() as connection:
        header = wire.encode("metadata", 1, 1, topics=[])[:-4]
        connection.socket.sendall(wire.framed(header + empty_names))
        assert connection.closes_without_answer()
    await_in_log(node, f"{ELEMENTS}")


def test_idle_and_half_sent_connections_are_closed_and_busy_ones_are_not(node):
    with ExitStack() as stack:
        busy, idle, small, large = (stack.enter_context(node.connect()) for _ in range(4))
        small.socket.sendall(struct.pack(">i", 1000) + bytes(500))
        large.socket.sendall(struct.pack(">i", 1_000_000) + bytes(500))
        ports = (node.port, node.ports["SSL"])
        stalled = [idle, small, large, *(stack.enter_context(Connection(it)) for it in ports)]

        def is_closed(connection):
            connection.socket.setblocking(False)
            try:
                while not connection.closes_without_answer():
                    pass
            except BlockingIOError:
                return False
            return True

        def all_are_closed():
            assert answers_versions(busy)
            return all(map(is_closed, stalled))

        until("the stalled ones are closed", all_are_closed, 0.1)


def test_address_may_have_a_limit_of_its_own(node):
    with Connection(node.port, source="127.0.0.7") as first:
        assert answers_versions(first)
        with Connection(node.port, source="127.0.0.7") as second:
            assert not answers_versions(second)


def test_connections_in_all(highwater, node):
    """Kafka has a new connection wait for room."""
    with ExitStack() as stack:
        let_in = 0
        for _ in range(CONNECTIONS + 1):
            connection = stack.enter_context(Connection(node.port))
            if answers_versions(connection):
                OPERATOR.authenticate(connection)
                let_in += 1
        assert CONNECTIONS // 2 < let_in <= CONNECTIONS
    await_in_log(node, "max.connections")
    until("there is room again", lambda: node.call("api_versions", 0))


def test_fetches_beyond_the_sessions_are_served_without_one(node, topic):
    log.append(topic, batches.batch(b"v"))
    request = log.fetch_request(topic, log.position(), session_epoch=0)
    answers = [node.call("fetch", 12, **request) for _ in range(3 * SESSIONS)]
    assert all(log.fetched(answer).records for answer in answers)
    assert 0 < len({answer.session_id for answer in answers} - {0}) <= SESSIONS


def test_members_of_a_group(cluster, topic):
    classic, modern = Group(cluster), Group(cluster)
    sole_member(classic)
    assert ConsumerMember(modern, topic).join().error_code == ErrorCode.none
    for surplus in (ClassicMember(classic), ConsumerMember(modern, topic)):
        assert surplus.join().error_code == ErrorCode.group_max_size_reached


def test_groups_of_a_broker(highwater, cluster, topic):
    room = GROUPS - len(cluster.call("list_groups", 0).groups)
    *groups, surplus = (Group(cluster) for _ in range(room + 1))
    assert {group.commit(topic, 1) for group in groups} == {ErrorCode.none}
    assert surplus.commit(topic, 1) == ErrorCode.policy_violation
    assert ClassicMember(surplus).join().error_code == ErrorCode.policy_violation
    assert groups[0].commit(topic, 2) == ErrorCode.none
    assert {group.delete() for group in groups} == {ErrorCode.none}
    until("there is room again", lambda: surplus.commit(topic, 1) == ErrorCode.none)


def test_partition_forgets_its_oldest_producers(highwater, cluster, topic):
    ids = [log.init_producer(cluster).producer_id for _ in range(2 * PRODUCERS)]
    sent = [batches.batch(b"v", producer=batches.Sequenced(it, 0, 0)) for it in ids]
    assert [log.append(topic, data) for data in sent] == list(range(len(sent)))
    # Only a producer that is remembered has its repeated batch recognised.
    assert log.append(topic, sent[-1]) == len(sent) - 1
    assert log.append(topic, sent[0]) == len(sent)


def test_topics_and_partitions_of_a_cluster(highwater, cluster, topic):
    def create(partitions):
        entry = admin.creatable(admin.unique("topic"), partitions, 1)
        return cluster.call("create_topics", 7, topics=[entry], timeout=TIMEOUT_MS).topics[0]

    def grow(count):
        topics = [{"name": topic.name, "count": count, "assignments": None}]
        return cluster.call(
            "create_partitions", 3, topics=topics, timeout=TIMEOUT_MS, validate_only=False
        ).results[0]

    def assert_refused(result, key):
        assert result.error_code == ErrorCode.policy_violation
        assert key in result.error_message

    held = [len(it.partitions) for it in cluster.call("metadata", 1, topics=None).topics]
    caps = {"cluster.max.topics": len(held) + 1, "cluster.max.partitions": sum(held) + 3}
    with settings.for_brokers(cluster, None, caps):
        assert_refused(create(4), "cluster.max.partitions")
        assert create(2).error_code == ErrorCode.none
        assert_refused(create(1), "cluster.max.topics")
        assert_refused(grow(3), "cluster.max.partitions")
        assert grow(2).error_code == ErrorCode.none
