"""Nodes know each other by passwords or by certificates, and nobody else passes for one."""

import pytest
from kio.schema.errors import ErrorCode

from compat.security.support import acls
from compat.security.support.acls import Kind, Operation
from compat.security.support.secured import FOUNDER, client_subject, jaas, secured
from compat.security.support.users import User, answers_versions
from compat.support import batches, log, settings
from harness import admin, sasl
from harness.cluster import Topology
from harness.wait import DEADLINE_SECONDS, until
from harness.wire import Connection

# A paused follower stays in the ISR, so the high watermark waits for it.
PATIENT = {"broker.session.timeout.ms": 600_000, "replica.lag.time.max.ms": 600_000}
WAYS = {
    "SASL_SSL": {
        "listener.name.controller.sasl.enabled.mechanisms": sasl.SCRAM_512,
        "sasl.mechanism.controller.protocol": sasl.SCRAM_512,
    },
    "SSL": {
        "inter.broker.listener.name": "SSL",
        "listener.name.controller.ssl.client.auth": "required",
    },
}
CONTROLLER_LOGIN = "listener.name.controller.scram-sha-512.sasl.jaas.config"


@pytest.fixture(scope="module", params=WAYS)
def cluster(request, highwater, keys):
    """For Highwater alone: Kafka's controllers cannot start on SCRAM."""
    own = {**PATIENT, **WAYS[request.param], CONTROLLER_LOGIN: jaas(FOUNDER)}
    with secured(highwater, keys, own, Topology.split(1, 2), request.param) as cluster:
        yield cluster


@pytest.fixture
def topic(cluster):
    return admin.place_topic(cluster, [node.id for node in cluster.brokers])


def test_records_are_replicated(topic):
    for index in range(3):
        log.append(topic, batches.batch(bytes([index]) * 900_000))
    assert log.stored_bytes(topic, topic.follower()) == log.stored_bytes(topic)


def test_only_a_cluster_identity_fetches_as_a_follower(cluster, user, topic):
    user.allow(Operation.ALL, Kind.TOPIC, topic.name)
    leader, follower = cluster.brokers

    def fetch_as_follower(offset):
        request = log.fetch_request(topic, log.position(offset), replica_id=follower.id)
        return log.fetched(user.call("fetch", 12, **request))

    follower.process.pause()
    try:
        leader.call("produce", 9, **log.produce_request(topic, batches.batch(b"v"), acks=1))
        # The first would read what is not committed, and the second would commit it.
        for offset in (0, 1):
            refused = fetch_as_follower(offset)
            assert refused.error_code == ErrorCode.topic_authorization_failed
            assert not refused.records
        assert log.end_offset(topic) == 0
        user.allow(Operation.CLUSTER_ACTION, Kind.CLUSTER)
        assert fetch_as_follower(0).error_code != ErrorCode.topic_authorization_failed
    finally:
        follower.process.resume()
    until("the follower itself commits it", lambda: log.end_offset(topic) == 1)


def test_follower_gets_in_when_clients_have_taken_every_connection(cluster, topic):
    leader, follower = cluster.brokers

    def limit(connection, operation, value):
        edit = ("max.connections", operation, value)
        resources = [settings.resource(settings.BROKER, str(leader.id), edit)]
        connection.call("incremental_alter_configs", 1, resources=resources, validate_only=False)

    def is_full():
        with Connection(leader.port) as another:
            return not answers_versions(another)

    follower.process.terminate()
    follower.kill()
    with leader.connect() as held:
        limit(held, settings.SET, "1")
        try:
            until("the leader is full", is_full)
            held.call("produce", 9, **log.produce_request(topic, batches.batch(b"v"), acks=1))
            follower.start()
            until("the follower has the record", lambda: log.stored_bytes(topic, follower))
        finally:
            limit(held, settings.DELETE, None)
    cluster.start()


def test_only_a_cluster_identity_registers(cluster, keys):
    guest = User.create(cluster, mechanism=sasl.SCRAM_512)
    first, second = cluster.brokers
    second.process.terminate()
    second.kill()
    certified = keys.authority.issue(client_subject(guest.name))
    second.reconfigure(
        {
            CONTROLLER_LOGIN: jaas(guest.login),
            "listener.name.controller.ssl.keystore.location": str(certified.store),
        }
    )

    def listed():
        return {it.node_id for it in first.call("metadata", 1, topics=[]).brokers}

    until("the broker is gone", lambda: listed() == {first.id})
    second.start()
    assert second.process.child.wait(DEADLINE_SECONDS) == 1
    second.kill()
    assert f"User:{guest.name} may not" in second.log.read_text()
    assert listed() == {first.id}
    acls.grant(cluster, acls.allow(guest.name, Operation.CLUSTER_ACTION, Kind.CLUSTER))
    cluster.start()
