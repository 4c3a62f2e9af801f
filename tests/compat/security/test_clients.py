"""Three client libraries, by each mechanism, with no more ACLs than they need."""

from dataclasses import replace

import pytest

from compat.security.support import acls, clients
from compat.security.support.acls import Kind, Operation
from compat.security.support.clients import Caller, FailedError
from compat.security.support.secured import PLAIN_USER, client_subject
from compat.security.support.users import User
from compat.support import log
from harness import admin, sasl
from harness.certificates import Authority

CERTIFIED = "certified"


@pytest.fixture(params=["java", "librdkafka", "franz-go"])
def round_trip(request, cluster, keys, topic):
    libraries = {"librdkafka": clients.librdkafka_round_trip, "franz-go": clients.franz_round_trip}
    run = libraries.get(request.param) or request.getfixturevalue("jvm").round_trip

    def round_trip(name, listener, proof, renewals=0):
        group = admin.unique("group")
        acls.grant(
            cluster,
            acls.allow(name, Operation.WRITE, Kind.TOPIC, topic.name),
            acls.allow(name, Operation.READ, Kind.TOPIC, topic.name),
            acls.allow(name, Operation.READ, Kind.GROUP, group),
        )
        values = run(Caller(cluster, keys, listener, proof), topic.name, group, renewals)
        assert values == [str(offset) for offset in range(log.end_offset(topic))]
        return values

    return round_trip


@pytest.fixture(scope="module")
def logins(cluster):
    scram = (User.create(cluster, mechanism=it).login for it in (sasl.SCRAM_256, sasl.SCRAM_512))
    return {login.mechanism: login for login in (PLAIN_USER, *scram)}


def test_mutual_tls(round_trip, keys):
    identity = keys.authority.issue(client_subject(CERTIFIED))
    assert round_trip(CERTIFIED, "SSL", identity) == ["0", "1", "2"]


def test_untrusted_certificate_is_refused(round_trip, topic, tmp_path):
    forged = Authority(tmp_path).issue(client_subject(CERTIFIED))
    # The alert can lose a race with the reset that follows it.
    with pytest.raises(
        FailedError, match=r"SslAuthentication|_SSL|_TRANSPORT|tls: |reset by|broken pipe"
    ):
        round_trip(CERTIFIED, "SSL", forged)
    assert log.end_offset(topic) == 0


@pytest.mark.parametrize("mechanism", sasl.MECHANISMS)
def test_sasl(round_trip, logins, mechanism):
    login = logins[mechanism]
    assert round_trip(login.user, "SASL_SSL", login) == ["0", "1", "2"]


@pytest.mark.parametrize("mechanism", sasl.MECHANISMS)
def test_wrong_password_is_refused(round_trip, logins, topic, mechanism):
    login = replace(logins[mechanism], password="wrong")
    with pytest.raises(FailedError, match=r"SaslAuthentication|_AUTHENTICATION"):
        round_trip(login.user, "SASL_SSL", login)
    assert log.end_offset(topic) == 0


def test_clients_go_on_through_reauthentication(round_trip, logins):
    login = logins[sasl.SCRAM_256]
    assert len(round_trip(login.user, "BRIEF", login, renewals=1)) >= 3
