"""Logging in, and logging in again, on the wire."""

import struct
import time
from dataclasses import replace
from datetime import timedelta

import pytest
from kio.schema.errors import ErrorCode

from compat.security.support import users
from compat.security.support.secured import FOUNDER, LOGIN_BYTES, OPERATOR, PLAIN_USER, SESSION_MS
from compat.security.support.users import User
from compat.support import batches, log
from compat.support.versions import SERVED_FOR_SECURITY
from harness import admin, sasl, wire
from harness.sasl import Login, RefusedError
from harness.wire import Connection


@pytest.fixture(scope="module", params=sasl.MECHANISMS)
def login(request, cluster):
    if request.param == sasl.PLAIN:
        return PLAIN_USER
    return User.create(cluster, mechanism=request.param).login


@pytest.fixture
def connection(node):
    with Connection(node.port) as connection:
        yield connection


@pytest.fixture
def brief(node):
    with Connection(node.ports["BRIEF"]) as connection:
        yield connection


def is_served(connection):
    try:
        return bool(connection.call("metadata", 1, topics=[]).brokers)
    except ConnectionError:
        return False


def refusal(login, connection):
    with pytest.raises(RefusedError) as refused:
        login.authenticate(connection)
    assert connection.closes_without_answer()
    return refused.value.answer


def test_versions_are_told_before_a_login(connection):
    told = {it.api_key: it for it in connection.call("api_versions", 0).api_keys}
    for api, versions in SERVED_FOR_SECURITY.items():
        entry = told[wire.request_schema(api, versions[0]).__api_key__]
        assert set(versions) <= set(range(entry.min_version, entry.max_version + 1)), api
    OPERATOR.authenticate(connection)
    assert is_served(connection)


@pytest.mark.parametrize("version", SERVED_FOR_SECURITY["sasl_authenticate"])
def test_login(connection, login, version):
    last = login.authenticate(connection, version)[-1]
    # PLAIN's are empty, and would not have been decoded if they were null.
    assert (last.auth_bytes == b"") == (login.mechanism == sasl.PLAIN)
    assert version == 0 or last.session_lifetime == timedelta(0)
    assert is_served(connection)


def test_tokens_are_raw_after_a_version_zero_handshake(connection, login):
    login.authenticate_raw(connection)
    assert is_served(connection)


def test_wrong_password_in_raw_tokens_closes_the_connection(connection, login):
    with pytest.raises(ConnectionError):
        replace(login, password="wrong").authenticate_raw(connection)


def test_wrong_password_and_unknown_user_are_refused_alike(node, login):
    answers = []
    for wrong in (replace(login, password="not-the-secret"), replace(login, user="nobody")):
        with Connection(node.port) as connection:
            answers.append(refusal(wrong, connection))
    assert answers[0] == answers[1]
    assert (answers[0].error_code, answers[0].auth_bytes) == (
        ErrorCode.sasl_authentication_failed,
        b"",
    )
    assert "secret" not in answers[0].error_message


def test_user_may_act_only_as_itself(cluster, connection, login):
    assert users.can_log_in(cluster, replace(login, acts_as=login.user))
    answer = refusal(replace(login, acts_as=OPERATOR.user), connection)
    assert answer.error_code == ErrorCode.sasl_authentication_failed


def test_first_user_is_made_by_format_for_its_mechanism_alone(cluster):
    assert users.can_log_in(cluster, FOUNDER)
    assert not users.can_log_in(cluster, replace(FOUNDER, mechanism=sasl.SCRAM_256))
    assert not users.can_log_in(cluster, replace(FOUNDER, mechanism=sasl.PLAIN))


def test_plain_takes_stored_users_where_it_lists_none(highwater, cluster, user):
    plain = replace(user.login, mechanism=sasl.PLAIN)
    assert users.can_log_in(cluster, plain, "UNLISTED")
    for wrong in (replace(plain, password="wrong"), replace(plain, password=""), PLAIN_USER):
        assert not users.can_log_in(cluster, wrong, "UNLISTED")


@pytest.mark.parametrize("name", ["a=b,c", "=2C=3D"])
def test_scram_name_may_hold_equals_signs_and_commas(cluster, name):
    user = User.create(cluster, admin.unique(name))
    with user.connect() as connection:
        assert is_served(connection)


@pytest.mark.parametrize(
    ("mechanism", "token"),
    [
        (sasl.PLAIN, b""),
        (sasl.PLAIN, b"\0operator"),
        (sasl.PLAIN, b"\0operator\0"),
        (sasl.PLAIN, b"\0operator\0operator-secret\0more"),
        (sasl.SCRAM_512, b""),
        (sasl.SCRAM_512, b"n,,n=founder"),
        (sasl.SCRAM_512, b"\xff\xfe,,"),
    ],
)
def test_malformed_token_is_refused(connection, mechanism, token):
    connection.call("sasl_handshake", 1, mechanism=mechanism)
    answer = connection.call("sasl_authenticate", 2, auth_bytes=token)
    assert answer.error_code == ErrorCode.sasl_authentication_failed
    assert connection.closes_without_answer()


def test_scram_tokens_cannot_be_replayed(node, connection):
    sent = []

    def exchange(token):
        sent.append(token)
        return connection.call("sasl_authenticate", 2, auth_bytes=token).auth_bytes

    connection.call("sasl_handshake", 1, mechanism=FOUNDER.mechanism)
    FOUNDER.converse(exchange)
    with Connection(node.port) as again:
        again.call("sasl_handshake", 1, mechanism=FOUNDER.mechanism)
        codes = [again.call("sasl_authenticate", 2, auth_bytes=it).error_code for it in sent]
    assert codes == [ErrorCode.none, ErrorCode.sasl_authentication_failed]


@pytest.mark.parametrize("version", SERVED_FOR_SECURITY["sasl_handshake"])
def test_unknown_mechanism_is_told_the_known_ones(connection, version):
    answer = connection.call("sasl_handshake", version, mechanism="GSSAPI")
    assert answer.error_code == ErrorCode.unsupported_sasl_mechanism
    assert sorted(answer.mechanisms) == sorted(sasl.MECHANISMS)
    assert connection.closes_without_answer()


def test_request_before_the_handshake_closes_the_connection(connection, topic):
    connection.send("produce", 9, **log.produce_request(topic, batches.batch(b"v")))
    assert connection.closes_without_answer()
    assert log.end_offset(topic) == 0


def test_token_before_the_handshake_closes_the_connection(connection):
    connection.send("sasl_authenticate", 2, auth_bytes=b"\0operator\0operator-secret")
    assert connection.closes_without_answer()


def test_request_in_the_middle_of_a_login_is_refused(connection, topic):
    connection.call("sasl_handshake", 1, mechanism=FOUNDER.mechanism)
    connection.call("sasl_authenticate", 2, auth_bytes=b"n,,n=founder,r=nonce")
    request = log.produce_request(topic, batches.batch(b"v"))
    try:
        assert log.produced(connection.call("produce", 9, **request)).error_code
        assert connection.closes_without_answer()
    except ConnectionError:
        pass
    assert log.end_offset(topic) == 0


def test_sasl_on_a_listener_without_it_is_an_illegal_state(node, keys):
    with Connection(node.ports["SSL"], keys.authority.trusted(keys.node)) as connection:
        answers = [
            connection.call("sasl_handshake", 1, mechanism=sasl.PLAIN),
            connection.call("sasl_authenticate", 2, auth_bytes=b"\0operator\0operator-secret"),
        ]
        assert [it.error_code for it in answers] == [ErrorCode.illegal_sasl_state] * 2
        assert is_served(connection)


def test_token_after_the_login_is_an_illegal_state(connection):
    PLAIN_USER.authenticate(connection)
    answer = connection.call("sasl_authenticate", 2, auth_bytes=b"\0operator\0operator-secret")
    assert (answer.error_code, answer.auth_bytes) == (ErrorCode.illegal_sasl_state, b"")
    described = connection.call("describe_user_scram_credentials", 0, users=[])
    assert described.error_code == ErrorCode.cluster_authorization_failed


@pytest.mark.parametrize("after_handshake", [False, True])
def test_large_request_before_a_login_closes_the_connection(connection, after_handshake):
    if after_handshake:
        connection.call("sasl_handshake", 1, mechanism=sasl.PLAIN)
    started = time.monotonic()
    connection.socket.sendall(struct.pack(">i", LOGIN_BYTES + 1))
    assert connection.closes_without_answer()
    # The size closed it, and not a limit on the time that a login may take.
    assert time.monotonic() - started < 9


def test_large_request_after_a_login_is_served(connection, topic):
    OPERATOR.authenticate(connection)
    request = log.produce_request(topic, batches.batch(bytes(10 * LOGIN_BYTES)))
    assert log.produced(connection.call("produce", 9, **request)).error_code == ErrorCode.none


def test_session_lasts_until_it_expires_or_is_renewed(node, brief, topic):
    assert OPERATOR.authenticate(brief)[-1].session_lifetime == timedelta(milliseconds=SESSION_MS)
    with Connection(node.ports["BRIEF"]) as renewed, Connection(node.ports["BRIEF"]) as raw:
        FOUNDER.authenticate(renewed)
        OPERATOR.authenticate_raw(raw)
        time.sleep(SESSION_MS / 1000)
        for expired in (brief, raw):
            expired.send("produce", 9, **log.produce_request(topic, batches.batch(b"v")))
            assert expired.closes_without_answer()
        lifetime = FOUNDER.authenticate(renewed)[-1].session_lifetime
        assert lifetime == timedelta(milliseconds=SESSION_MS)
        assert is_served(renewed)
    assert log.end_offset(topic) == 0


def test_renewal_may_not_change_who_is_logged_in(node, user):
    renewals = [
        (PLAIN_USER, OPERATOR, ErrorCode.sasl_authentication_failed),
        (PLAIN_USER, replace(PLAIN_USER, password="wrong"), ErrorCode.sasl_authentication_failed),
        (user.login, Login(user.name, "", sasl.PLAIN), None),
    ]
    for first, second, code in renewals:
        with Connection(node.ports["BRIEF"]) as connection:
            first.authenticate(connection)
            with pytest.raises((RefusedError, ConnectionError)) as refused:
                second.authenticate(connection)
            assert code is None or refused.value.answer.error_code == code
            assert not is_served(connection)
