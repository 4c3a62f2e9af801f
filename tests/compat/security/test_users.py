"""DescribeUserScramCredentials and AlterUserScramCredentials."""

from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from compat.security.support import users
from compat.security.support.secured import FOUNDER
from compat.security.support.users import deletion, upsertion
from harness import admin, sasl
from harness.sasl import Login
from harness.wait import until


@pytest.fixture
def login():
    return Login(admin.unique("user"), "first-secret")


def describe(cluster, *names):
    asked = [{"name": name} for name in names]
    answer = cluster.call("describe_user_scram_credentials", 0, users=asked)
    assert answer.error_code == ErrorCode.none
    return {it.user: it.error_code for it in answer.results}


def test_each_mechanism_has_a_credential_of_its_own(cluster, login):
    second = Login(login.user, "pässword, with=signs", sasl.SCRAM_512)
    for change in (upsertion(login), upsertion(second, 16384)):
        assert users.alter(cluster, upsertions=[change]) == {login.user: ErrorCode.none}
    until("both log in", lambda: all(users.can_log_in(cluster, it) for it in (login, second)))
    assert users.credentials(cluster, login.user) == {1: 4096, 2: 16384}
    assert not users.can_log_in(cluster, replace(second, password=login.password))

    assert users.alter(cluster, deletions=[deletion(login)]) == {login.user: ErrorCode.none}
    until("the first is refused", lambda: not users.can_log_in(cluster, login))
    assert users.credentials(cluster, login.user) == {2: 16384}
    assert users.can_log_in(cluster, second)

    users.alter(cluster, deletions=[deletion(second)])
    until("the user is gone", lambda: login.user not in describe(cluster))


def test_new_password_replaces_the_old(cluster, user):
    changed = replace(user.login, password="second-secret")
    assert users.alter(cluster, upsertions=[upsertion(changed)]) == {user.name: ErrorCode.none}
    until("the new one works", lambda: users.can_log_in(cluster, changed))
    assert not users.can_log_in(cluster, user.login)


def test_describing_all_some_and_unknown_users(cluster, user):
    assert describe(cluster).keys() >= {user.name, FOUNDER.user}
    everyone = cluster.call("describe_user_scram_credentials", 0, users=None).results
    assert {it.user for it in everyone} == describe(cluster).keys()
    assert describe(cluster, user.name, "nobody", FOUNDER.user, FOUNDER.user) == {
        user.name: ErrorCode.none,
        "nobody": ErrorCode.resource_not_found,
        FOUNDER.user: ErrorCode.duplicate_resource,
    }


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"iterations": 4095}, ErrorCode.unacceptable_credential),
        ({"iterations": 16385}, ErrorCode.unacceptable_credential),
        ({"name": ""}, ErrorCode.unacceptable_credential),
        ({"mechanism": 0}, ErrorCode.unsupported_sasl_mechanism),
        ({"mechanism": 3}, ErrorCode.unsupported_sasl_mechanism),
    ],
    ids=str,
)
def test_invalid_credential_is_refused_and_other_users_are_made(cluster, login, fault, code):
    bad = upsertion(replace(login, user=admin.unique("bad"))) | fault
    outcome = users.alter(cluster, upsertions=[bad, upsertion(login)])
    assert outcome == {bad["name"]: code, login.user: ErrorCode.none}
    until("the valid one is made", lambda: login.user in describe(cluster))
    assert bad["name"] not in describe(cluster)


def test_deleting_what_is_not_there(cluster, user, login):
    absent = [deletion(login), deletion(replace(user.login, mechanism=sasl.SCRAM_512))]
    assert users.alter(cluster, deletions=absent) == dict.fromkeys(
        (login.user, user.name), ErrorCode.resource_not_found
    )


def test_one_credential_cannot_be_altered_twice_in_a_request(cluster, user, login):
    changed = upsertion(replace(user.login, password="second-secret"))
    for changes in (
        {"upsertions": [changed, changed]},
        {"upsertions": [changed], "deletions": [deletion(user.login)]},
    ):
        assert users.alter(cluster, **changes) == {user.name: ErrorCode.duplicate_resource}
    users.User.create(cluster)
    assert users.can_log_in(cluster, user.login)


@pytest.mark.parametrize("made_again", [False, True])
def test_deleted_user_loses_its_connections(highwater, cluster, user, made_again):
    with user.connect() as connection:
        users.alter(cluster, deletions=[deletion(user.login)])
        until("the user is refused", lambda: not users.can_log_in(cluster, user.login))
        if made_again:
            users.alter(cluster, upsertions=[upsertion(user.login)])
            until("the namesake is let in", lambda: users.can_log_in(cluster, user.login))
        with pytest.raises(ConnectionError):
            connection.call("metadata", 1, topics=[])
