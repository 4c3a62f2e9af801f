"""DescribeAcls, CreateAcls and DeleteAcls."""

import pytest
from kio.schema.errors import ErrorCode

from compat.security.support import acls
from compat.security.support.acls import Acl, Kind, Operation, Pattern, Permission
from compat.support.versions import SERVED_FOR_SECURITY
from harness import admin
from harness.wait import until

every_version = pytest.mark.parametrize("version", SERVED_FOR_SECURITY["create_acls"])


@pytest.fixture
def name():
    return admin.unique("holder")


def bindings(name):
    read = acls.allow(name, Operation.READ, Kind.TOPIC, "orders")
    return {
        "literal": read,
        "prefix": read.but(name="ord", pattern=Pattern.PREFIXED),
        "longer prefix": read.but(name="orders-eu", pattern=Pattern.PREFIXED),
        "wildcard": read.but(name="*"),
        "other topic": read.but(name="order"),
        "all": read.but(operation=Operation.ALL),
        "denied": read.but(operation=Operation.WRITE, permission=Permission.DENY),
        "host": read.but(host="10.1.2.3"),
        "group": read.but(kind=Kind.GROUP),
        "transaction": read.but(kind=Kind.TRANSACTIONAL_ID, operation=Operation.WRITE),
        "cluster": acls.allow(name, Operation.ALTER, Kind.CLUSTER),
    }


ON_ORDERS = {"literal", "all", "denied", "host"}
FILTERS = [
    ({}, set(bindings(""))),
    ({"kind": Kind.TOPIC, "name": "orders", "pattern": Pattern.LITERAL}, ON_ORDERS),
    ({"name": "orders"}, ON_ORDERS | {"group", "transaction"}),
    (
        {"kind": Kind.TOPIC, "name": "orders", "pattern": Pattern.MATCH},
        ON_ORDERS | {"prefix", "wildcard"},
    ),
    ({"kind": Kind.GROUP, "pattern": Pattern.MATCH}, {"group"}),
    ({"pattern": Pattern.PREFIXED}, {"prefix", "longer prefix"}),
    ({"name": "orders", "pattern": Pattern.PREFIXED}, set()),
    ({"name": "*", "pattern": Pattern.LITERAL}, {"wildcard"}),
    # In a filter, ALL and `*` are values like any other.
    ({"operation": Operation.ALL}, {"all"}),
    ({"operation": Operation.WRITE}, {"denied", "transaction"}),
    ({"operation": Operation.DESCRIBE}, set()),
    ({"permission": Permission.DENY}, {"denied"}),
    ({"host": "10.1.2.3"}, {"host"}),
    ({"host": "*"}, set(bindings("")) - {"host"}),
]


def delete(cluster, version, *filters):
    return cluster.call(
        "delete_acls", version, filters=[it.filter() for it in filters]
    ).filter_results


@every_version
def test_filters_choose_what_is_described(cluster, name, version):
    made = bindings(name)
    acls.grant(cluster, *made.values(), version=version)
    for fields, labels in FILTERS:
        found = acls.described(cluster, Acl(f"User:{name}", **fields), version)
        assert found == {made[label] for label in labels}, fields
    assert {*made.values()} <= acls.described(cluster, Acl(), version)


@every_version
def test_each_filter_answers_with_what_it_deleted(cluster, name, version):
    made = bindings(name)
    acls.grant(cluster, *made.values())
    own = Acl(f"User:{name}")
    matching = own.but(kind=Kind.TOPIC, name="orders", pattern=Pattern.MATCH)
    results = delete(cluster, version, matching, own.but(name="none"), made["cluster"])
    assert {it.error_code for it in results} == {ErrorCode.none}
    assert {acl.error_code for it in results for acl in it.matching_acls} == {ErrorCode.none}
    labels = [ON_ORDERS | {"prefix", "wildcard"}, set(), {"cluster"}]
    assert [{Acl.read(acl, acl) for acl in it.matching_acls} for it in results] == [
        {made[label] for label in some} for some in labels
    ]
    left = {made[label] for label in made.keys() - set().union(*labels)}
    until("the rest is left", lambda: acls.described(cluster, own) == left)


def test_binding_is_held_once_however_often_it_is_made_or_deleted(cluster, name):
    acl = bindings(name)["literal"]
    acls.grant(cluster, acl, acl)
    acls.grant(cluster, acl)
    first, _ = delete(cluster, 3, acl, acl)
    assert len(first.matching_acls) == 1
    until("it is gone", lambda: not acls.described(cluster, acl))
    assert delete(cluster, 3, acl)[0].matching_acls == ()


@every_version
@pytest.mark.parametrize(
    "fault",
    [{"name": ""}, {"kind": Kind.CLUSTER}, {"principal": "no-type"}],
    ids=str,
)
def test_invalid_binding_is_refused_and_the_rest_are_made(cluster, name, version, fault):
    good = bindings(name)["literal"]
    creations = [good.but(**fault).creation(), good.creation()]
    results = cluster.call("create_acls", version, creations=creations).results
    assert [it.error_code for it in results] == [ErrorCode.invalid_request, ErrorCode.none]
    assert results[0].error_message
    until("the valid one is made", lambda: acls.described(cluster, Acl(good.principal)) == {good})


@every_version
@pytest.mark.parametrize(
    "fault",
    [
        {"kind": Kind.ANY},
        {"kind": 0},
        {"pattern": Pattern.MATCH},
        {"pattern": Pattern.ANY},
        {"operation": Operation.ANY},
        {"operation": 99},
        {"permission": Permission.ANY},
    ],
    ids=str,
)
def test_filter_is_no_binding(cluster, name, version, fault):
    bad, good = bindings(name)["literal"].but(**fault), bindings(name)["group"]
    # Kafka cannot read some of these at all, and hangs up.
    try:
        (result,) = cluster.call("create_acls", version, creations=[bad.creation()]).results
        assert result.error_code in (ErrorCode.invalid_request, ErrorCode.unknown_server_error)
    except ConnectionError:
        pass
    acls.grant(cluster, good)
    assert acls.described(cluster, Acl(good.principal)) == {good}


@pytest.mark.parametrize("field", ["kind", "pattern", "operation", "permission"])
def test_filter_with_an_unknown_value_deletes_nothing(cluster, name, field):
    kept, later = bindings(name)["literal"], bindings(name)["group"]
    acls.grant(cluster, kept)
    try:
        (result,) = delete(cluster, 3, kept.but(**{field: 0}))
        assert result.error_code
    except ConnectionError:
        pass
    acls.grant(cluster, later)
    assert acls.described(cluster, Acl(kept.principal)) == {kept, later}
