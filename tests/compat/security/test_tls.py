"""Certificates, the principals that they name, and the limit on connections."""

import socket
import ssl
from contextlib import ExitStack

import pytest
from kio.schema.errors import ErrorCode

from compat.security.support import acls
from compat.security.support.acls import Kind, Operation
from compat.security.support.secured import CONNECTIONS_PER_ADDRESS, PLAIN_USER, client_subject
from compat.support import batches, log
from harness import wire
from harness.certificates import Authority
from harness.wait import until
from harness.wire import Connection


def write(connection, topic):
    answer = connection.call("produce", 9, **log.produce_request(topic, batches.batch(b"v")))
    return log.produced(answer).error_code


@pytest.mark.parametrize(
    ("subject", "name"),
    [
        (client_subject("Till-7"), "till-7"),
        # No rule matches these, so the principal is the whole name, as RFC 2253 writes it.
        ("/C=NO/O=Example/OU=guests/CN=Till-8", "CN=Till-8,OU=guests,O=Example,C=NO"),
        ("/O=Smith, Jones/CN=operator", r"CN=operator,O=Smith\, Jones"),
    ],
)
def test_mapping_rules_name_the_principal(cluster, node, keys, topic, subject, name):
    tls = keys.authority.trusted(keys.authority.issue(subject))
    with Connection(node.ports["SSL"], tls) as connection:
        assert write(connection, topic) == ErrorCode.topic_authorization_failed
        acls.grant(cluster, acls.allow(name, Operation.WRITE, Kind.TOPIC, topic.name))
        assert write(connection, topic) == ErrorCode.none


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_only_a_trusted_certificate_is_let_in(node, keys, topic, tmp_path, version):
    def attempt(identity):
        tls = keys.authority.trusted(identity)
        tls.minimum_version = tls.maximum_version = version
        with Connection(node.ports["SSL"], tls) as connection:
            return write(connection, topic)

    for identity in (None, Authority(tmp_path).issue(client_subject("node"))):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            attempt(identity)
    assert log.end_offset(topic) == 0
    assert attempt(keys.node) == ErrorCode.none


def test_login_outranks_a_certificate(node, keys, topic):
    with Connection(node.ports["SASL_SSL"], keys.authority.trusted(keys.node)) as connection:
        PLAIN_USER.authenticate(connection)
        assert write(connection, topic) == ErrorCode.topic_authorization_failed


def test_large_batches_cross_tls_unchanged(node, keys, topic):
    sent = [batches.batch(bytes([index]) * 900_000) for index in range(3)]
    with Connection(node.ports["SSL"], keys.authority.trusted(keys.node)) as connection:
        for pending in [
            connection.send("produce", 9, **log.produce_request(topic, it)) for it in sent
        ]:
            assert log.produced(connection.receive(pending)).error_code == ErrorCode.none
        request = log.fetch_request(topic, log.position(partition_max_bytes=4 << 20))
        records = log.fetched(connection.call("fetch", 12, **request)).records
    bodies = [stored.body for stored in batches.parse(records)]
    assert bodies == [data[batches.HEADER_BYTES :] for data in sent]


def test_each_listener_advertises_itself(node, keys):
    with Connection(node.ports["SSL"], keys.authority.trusted(keys.node)) as connection:
        assert connection.call("metadata", 1, topics=[]).brokers[0].port == node.ports["SSL"]
    assert node.call("metadata", 1, topics=[]).brokers[0].port == node.port


def test_plain_text_gets_no_answer_from_a_tls_listener(node):
    for port in (node.ports["SSL"], node.ports["SASL_SSL"], node.controller_port):
        with Connection(port) as connection:
            connection.socket.sendall(wire.framed(wire.encode("api_versions", 0, 1)))
            try:
                first = connection.socket.recv(1, socket.MSG_WAITALL)
            except ConnectionResetError:
                first = b""
            # Nothing, or a TLS alert.
            assert first in (b"", b"\x15")


def test_connections_from_one_address_are_limited(node):
    def is_let_in(stack, source):
        connection = stack.enter_context(Connection(node.port, source=source))
        try:
            return bool(PLAIN_USER.authenticate(connection))
        except ConnectionError:
            return False

    with ExitStack() as stack:
        assert all(is_let_in(stack, "127.0.0.3") for _ in range(CONNECTIONS_PER_ADDRESS))
        assert not is_let_in(stack, "127.0.0.3")
        assert is_let_in(stack, "127.0.0.4")
    with ExitStack() as stack:
        until("the address has room again", lambda: is_let_in(stack, "127.0.0.3"))
