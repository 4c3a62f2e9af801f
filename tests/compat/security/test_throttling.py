"""What a client is told when it passes a quota. How closely rates hold is a benchmark."""

from contextlib import ExitStack

import pytest
from kio.schema.errors import ErrorCode

from compat.security.support.acls import Kind, Operation
from compat.security.support.users import User, answers_versions
from compat.support import batches, log
from harness import admin, quotas
from harness.admin import TIMEOUT_MS
from harness.quotas import CLIENT, FETCH, MUTATIONS, PRODUCE, USER
from harness.wait import until
from harness.wire import Connection

# One batch is more than the 11 seconds' worth of the tight rate that Kafka lets through at first.
TIGHT, AMPLE, BATCH_BYTES = 2000, 1e12, 30_000


@pytest.fixture
def user(user):
    user.allow(Operation.ALL, Kind.TOPIC, "*")
    return user


def produce(user, topic, version=12, client_id="till"):
    """Whether it was throttled. A throttled connection is not read, so each gets a new one."""
    request = log.produce_request(topic, batches.batch(bytes(BATCH_BYTES)))
    with user.connect() as connection:
        connection.client_id = client_id
        answer = connection.call("produce", version, **request)
    assert log.produced(answer).error_code == ErrorCode.none
    return bool(answer.throttle_time)


def fetch(user, topic, version=12):
    return user.call("fetch", version, **log.fetch_request(topic, log.position()))


@pytest.mark.parametrize("version", [6, 13])
def test_produce_beyond_the_quota_is_written_and_throttled(cluster, user, topic, version):
    assert not produce(user, topic, version)
    quotas.change(cluster, {USER: user.name}, {PRODUCE: TIGHT})
    until("it is throttled", lambda: produce(user, topic, version))
    assert log.end_offset(topic) >= 2
    assert not fetch(user, topic).throttle_time
    neighbour = User.create(cluster)
    neighbour.allow(Operation.WRITE, Kind.TOPIC, topic.name)
    assert not produce(neighbour, topic, version)


@pytest.mark.parametrize("version", [8, 18])
def test_fetch_beyond_the_quota_is_throttled(cluster, user, topic, version):
    log.append(topic, batches.batch(bytes(BATCH_BYTES)))
    assert not fetch(user, topic, version).throttle_time
    with quotas.limited(cluster, {USER: user.name}, {FETCH: TIGHT}):
        until("it is throttled", lambda: fetch(user, topic, version).throttle_time)
        assert not produce(user, topic)
    until("it is free again", lambda: not fetch(user, topic, version).throttle_time)
    assert batches.base_offsets(log.fetched(fetch(user, topic, version)).records) == [0, 1]


def test_new_connection_gets_no_records_beyond_the_quota(cluster, user, topic):
    log.append(topic, batches.batch(bytes(BATCH_BYTES // 2)))
    quotas.change(cluster, {USER: user.name}, {FETCH: TIGHT})
    until("it is throttled", lambda: fetch(user, topic).throttle_time)
    answer = fetch(user, topic)
    assert answer.throttle_time
    assert not any(it.records for entry in answer.responses for it in entry.partitions)


def test_most_specific_quota_applies(cluster, user, topic):
    client = admin.unique("client")
    order = [
        {USER: user.name, CLIENT: client},
        {USER: user.name, CLIENT: None},
        {USER: user.name},
        {USER: None, CLIENT: client},
        {USER: None, CLIENT: None},
        {USER: None},
        {CLIENT: client},
        {CLIENT: None},
    ]

    def throttled():
        return produce(user, topic, client_id=client)

    with ExitStack() as stack:
        for entity in order:
            stack.enter_context(quotas.limited(cluster, entity, {PRODUCE: TIGHT}))
        for entity in order:
            until(f"{entity} throttles", throttled)
            quotas.change(cluster, entity, {PRODUCE: AMPLE})
            until(f"{entity} outranks the rest", lambda: not throttled())
            quotas.change(cluster, entity, {PRODUCE: None})


def test_client_ids_share_their_users_quota_and_not_a_default_for_clients(cluster, user, topic):
    def throttles_a_small_write(client_id):
        with user.connect() as connection:
            connection.client_id = client_id
            request = log.produce_request(topic, batches.batch(b"v"))
            return bool(connection.call("produce", 12, **request).throttle_time)

    for entity, shared in (({USER: user.name}, True), ({USER: user.name, CLIENT: None}, False)):
        with quotas.limited(cluster, entity, {PRODUCE: TIGHT}):
            until("the first is throttled", lambda: produce(user, topic, client_id="first"))
            assert throttles_a_small_write("second") == shared


def create(user, name, partitions, version):
    answer = user.call("create_topics", version, topics=[admin.creatable(name, partitions, 1)])
    return answer.topics[0].error_code, bool(answer.throttle_time)


def grow(user, name, count, version):
    topics = [{"name": name, "count": count, "assignments": None}]
    answer = user.call(
        "create_partitions", version, topics=topics, timeout=TIMEOUT_MS, validate_only=False
    )
    return answer.results[0].error_code, bool(answer.throttle_time)


def delete(user, name, version):
    named = {"topic_names": [name], "topics": [{"name": name, "topic_id": None}]}
    answer = user.call("delete_topics", version, **named, timeout=TIMEOUT_MS)
    return answer.responses[0].error_code, bool(answer.throttle_time)


@pytest.fixture
def indebted(cluster, user):
    """A user who has spent its quota of changes for the next minutes."""
    quotas.change(cluster, {USER: user.name}, {MUTATIONS: 0.005})
    until("it is throttled", lambda: create(user, admin.unique("topic"), 2, 5)[1])
    return user


def test_strict_versions_refuse_changes_beyond_the_quota(cluster, node, indebted, topic):
    name, refused = admin.unique("topic"), (ErrorCode.throttling_quota_exceeded, True)
    assert [create(indebted, name, 1, version) for version in (6, 7)] == [refused] * 2
    assert grow(indebted, topic.name, 2, 3) == refused
    assert [delete(indebted, topic.name, version) for version in (5, 6)] == [refused] * 2
    # Others are not held up, and by then the broker would know of a change.
    admin.create_topic(cluster, replicas=1)
    assert admin.metadata_of(node, name).error_code == ErrorCode.unknown_topic_or_partition
    assert len(topic.partitions()) == 1


def test_older_versions_make_the_change_and_are_throttled(cluster, indebted):
    name, made = admin.unique("topic"), (ErrorCode.none, True)
    assert create(indebted, name, 1, 5) == made
    assert grow(indebted, name, 2, 2) == made
    until("it has grown", lambda: len(admin.await_topic(cluster, name).partitions()) == 2)
    assert delete(indebted, name, 4) == made
    admin.await_absent(cluster, name)


def test_first_change_may_overdraw_the_quota(cluster, user):
    quotas.change(cluster, {USER: user.name}, {MUTATIONS: 0.005})
    entries = [admin.creatable(admin.unique("topic"), 3, 1) for _ in range(2)]
    results = user.call("create_topics", 7, topics=entries).topics
    assert sorted(it.error_code for it in results) == [
        ErrorCode.none,
        ErrorCode.throttling_quota_exceeded,
    ]


def test_new_connections_from_an_address_are_held_to_its_quota(cluster, node):
    def served(source):
        with ExitStack() as stack:
            opened = [stack.enter_context(Connection(node.port, source=source)) for _ in range(40)]
            return sum(map(answers_versions, opened))

    with quotas.limited(cluster, {"ip": "127.0.0.5"}, {"connection_creation_rate": 1}):
        until("some are turned away", lambda: served("127.0.0.5") < 40)
        assert served("127.0.0.6") == 40
