"""DescribeClientQuotas and AlterClientQuotas."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support.versions import SERVED_FOR_SECURITY
from harness import admin, quotas
from harness.quotas import CLIENT, DEFAULT, EXACT, FETCH, MUTATIONS, NAMED_OR_DEFAULT, PRODUCE, USER
from harness.wait import until

every_version = pytest.mark.parametrize("version", SERVED_FOR_SECURITY["alter_client_quotas"])

# Far above what any case sends, since defaults apply to the harness too.
AMPLE = 1e12


@pytest.fixture
def name():
    return admin.unique("a name, with=signs/")


def alter(cluster, version, *entries, validate_only=False):
    answer = cluster.call(
        "alter_client_quotas", version, entries=[*entries], validate_only=validate_only
    )
    return [(quotas.entity_of(it), it.error_code) for it in answer.entries]


@every_version
def test_quotas_are_set_changed_and_removed_one_by_one(cluster, node, name, version):
    entity = {USER: name, CLIENT: "till"}
    for change, expected in [
        ({PRODUCE: 1000, MUTATIONS: 0.5}, {PRODUCE: 1000, MUTATIONS: 0.5}),
        ({PRODUCE: 2000, FETCH: 3000}, {PRODUCE: 2000, FETCH: 3000, MUTATIONS: 0.5}),
        ({PRODUCE: None, MUTATIONS: None}, {FETCH: 3000}),
        ({PRODUCE: None, FETCH: None}, {}),
    ]:
        assert alter(cluster, version, quotas.entry(entity, change)) == [(entity, ErrorCode.none)]
        until(f"it has {expected}", lambda it=expected: quotas.held(node, entity, version) == it)
    components = [quotas.component(USER, EXACT, name)]
    assert not node.call(
        "describe_client_quotas", version, components=components, strict=False
    ).entries


@every_version
def test_components_choose_the_entities(cluster, name, version):
    entities = {
        "user": {USER: name},
        "both": {USER: name, CLIENT: name},
        "user, any client": {USER: name, CLIENT: None},
        "client": {CLIENT: name},
        "any user, client": {USER: None, CLIENT: name},
    }
    for entity in entities.values():
        quotas.change(cluster, entity, {PRODUCE: AMPLE})

    def found(*components, strict=False):
        asked = [quotas.component(*it) for it in components]
        answer = cluster.call("describe_client_quotas", version, components=asked, strict=strict)
        assert answer.error_code == ErrorCode.none
        described = [quotas.entity_of(it) for it in answer.entries]
        return {label for label, entity in entities.items() if entity in described}

    assert found() == {*entities}
    assert found(strict=True) == set()
    assert found((USER, EXACT, name)) == {"user", "both", "user, any client"}
    assert found((USER, EXACT, name), strict=True) == {"user"}
    assert found((CLIENT, EXACT, name)) == {"both", "client", "any user, client"}
    assert found((USER, DEFAULT)) == {"any user, client"}
    assert found((USER, EXACT, name), (CLIENT, DEFAULT)) == {"user, any client"}
    assert found((USER, NAMED_OR_DEFAULT)) == {*entities} - {"client"}
    assert found((USER, NAMED_OR_DEFAULT), (CLIENT, NAMED_OR_DEFAULT), strict=True) == {
        "both",
        "user, any client",
        "any user, client",
    }


@every_version
@pytest.mark.parametrize(
    ("components", "code"),
    [
        ([(USER, EXACT, None)], ErrorCode.invalid_request),
        ([(USER, DEFAULT, "named")], ErrorCode.invalid_request),
        ([(USER, 7, None)], ErrorCode.invalid_request),
        ([(USER, DEFAULT), (USER, DEFAULT)], ErrorCode.invalid_request),
        ([("", DEFAULT)], ErrorCode.invalid_request),
        ([("tenant", DEFAULT)], ErrorCode.unsupported_version),
    ],
    ids=str,
)
def test_invalid_filter_is_refused(cluster, version, components, code):
    asked = [quotas.component(*it) for it in components]
    answer = cluster.call("describe_client_quotas", version, components=asked, strict=False)
    assert (answer.error_code, answer.entries or ()) == (code, ())


@every_version
def test_invalid_entries_are_refused_and_the_rest_are_applied(cluster, node, name, version):
    values = [
        {"sleep_rate": 1},
        {PRODUCE: 0},
        {PRODUCE: -1},
        {FETCH: 1.5},
        {FETCH: 1e19},
        {MUTATIONS: 0},
    ]
    bad = [
        quotas.entry({USER: f"{name}{index}"}, {MUTATIONS: 1, **it})
        for index, it in enumerate(values)
    ]
    repeated = quotas.entry({CLIENT: name}, {PRODUCE: 1})
    repeated["ops"] *= 2
    entities = [{}, {"tenant": name}, {USER: ""}, {USER: name, "ip": "10.1.2.3"}]
    bad += [repeated, *(quotas.entry(it, {PRODUCE: 1}) for it in entities)]
    for entry in bad:
        ((_, code),) = alter(cluster, version, entry)
        assert code == ErrorCode.invalid_request, entry

    outcome = alter(cluster, version, bad[0], quotas.entry({USER: name}, {PRODUCE: 5}))
    assert ({USER: name}, ErrorCode.none) in outcome
    assert ({USER: f"{name}0"}, ErrorCode.invalid_request) in outcome
    until("the valid one is applied", lambda: quotas.held(node, {USER: name}) == {PRODUCE: 5})
    assert not any(quotas.held(node, {USER: f"{name}{index}"}) for index in range(len(values)))


def test_validating_changes_nothing(cluster, node, name):
    entries = [quotas.entry({USER: name}, {PRODUCE: it}) for it in (5, -5)]
    codes = [alter(cluster, 1, entry, validate_only=True)[0][1] for entry in entries]
    assert codes == [ErrorCode.none, ErrorCode.invalid_request]
    quotas.change(cluster, {USER: name}, {FETCH: 7})
    assert quotas.held(node, {USER: name}) == {FETCH: 7}


def test_address_is_no_host_name(highwater, cluster):
    entry = quotas.entry({"ip": "localhost"}, {"connection_creation_rate": 1000})
    assert alter(cluster, 1, entry) == [({"ip": "localhost"}, ErrorCode.invalid_request)]


def test_quota_of_request_time_is_refused(highwater, cluster, name):
    entry = quotas.entry({USER: name}, {"request_percentage": 50})
    (result,) = cluster.call("alter_client_quotas", 1, entries=[entry], validate_only=False).entries
    assert result.error_code == ErrorCode.invalid_request
    assert "request_percentage" in result.error_message
