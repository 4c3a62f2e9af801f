"""Every API, without permission and with the least that will do."""

import dataclasses

import pytest
from kio.index import load_response_from_request
from kio.schema.errors import ErrorCode
from kio.schema.index import api_key_map, schema_name_map

from compat.security.support.kafka_table import PUBLIC, ROWS
from compat.security.support.needs import user_with_all_but, user_with_only
from compat.security.support.scene import CONFIDENTIAL, Scene
from compat.support.versions import SERVED, SERVED_FOR_GROUPS, SERVED_FOR_SECURITY
from harness import wire
from harness.wait import until

every_row = pytest.mark.parametrize("row", ROWS, ids=str)


@pytest.fixture(scope="module")
def advertised(cluster):
    return {
        api_key_map.get(it.api_key, it.api_key): range(it.min_version, it.max_version + 1)
        for it in cluster.call("api_versions", 0).api_keys
    }


@pytest.fixture(scope="module")
def untouched(cluster):
    """One scene serves all refusals, as none of them changes it."""
    return Scene(cluster)


def ends(row, advertised):
    """The row's lowest and highest version."""
    known = {**schema_name_map, **SERVED, **SERVED_FOR_GROUPS, **SERVED_FOR_SECURITY}[row.api]
    versions = [it for it in advertised[row.api] if it in known and row.since <= it <= row.upto]
    return sorted({versions[0], versions[-1]})


def codes(message, path=()):
    """Each error field of an answer, with the names of the lists that lead to it."""
    for field in dataclasses.fields(message):
        value = getattr(message, field.name)
        if isinstance(value, ErrorCode):
            yield ".".join(path), value
        for part in value if isinstance(value, tuple) else ():
            if dataclasses.is_dataclass(part):
                yield from codes(part, (*path, field.name))


def errors(answer):
    return {code for _, code in codes(answer)} - {ErrorCode.none}


def has_error_field(schema, path):
    for name in filter(None, path.split(".")):
        fields = {field.name: field.type for field in dataclasses.fields(schema)}
        if name not in fields:
            return False
        schema = wire.nested_schema(fields[name])
    return any(field.name.endswith("error_code") for field in dataclasses.fields(schema))


def place(row, version):
    schema = load_response_from_request(wire.request_schema(row.api, version))
    return next(path for path in row.at.split("|") if has_error_field(schema, path))


def test_every_advertised_version_has_a_row(highwater, advertised):
    for api in advertised.keys() - PUBLIC:
        rows = [row for row in ROWS if row.api == api]
        assert rows, f"{api} is advertised, and has no row"
        tried = [ends(row, advertised) for row in rows]
        # Produce is advertised from version 0, and served from 3.
        for version in advertised[api][3 if api == "produce" else 0 :]:
            assert any(it[0] <= version <= it[-1] for it in tried), f"{api} v{version} has no row"


@every_row
def test_refusal_changes_nothing(cluster, advertised, untouched, row):
    request = row.request(untouched)
    hidden = [CONFIDENTIAL, *([row.shows(untouched)] if row.shows else [])]
    callers = [(user_with_only(cluster), row.needs[0])]
    callers += [(user_with_all_but(cluster, need), need) for need in row.needs]
    before = untouched.snapshot()
    for user, lacked in callers:
        expected = row.error_without(lacked)
        with user.connect() as connection:
            for version in ends(row, advertised):
                answer = connection.call(row.api, version, **request)
                story = f"v{version} without {lacked}: {answer}"
                assert errors(answer) == {expected} - {ErrorCode.none}, story
                if expected and lacked == row.needs[0]:
                    assert (place(row, version), expected) in set(codes(answer)), story
                assert not [text for text in hidden if text in repr(answer)], story
    assert untouched.snapshot() == before


@every_row
def test_least_acls_suffice(cluster, advertised, untouched, row):
    user = user_with_only(cluster, *row.needs)
    for version in ends(row, advertised):
        scene = Scene(cluster) if row.changes else untouched
        request = row.request(scene)
        before = scene.snapshot() if row.changes else None
        answer = user.call(row.api, version, **request)
        assert (errors(answer) or {ErrorCode.none}) <= {*row.outcomes}, f"v{version}: {answer}"
        assert not row.shows or row.shows(scene) in repr(answer), f"v{version}: {answer}"
        if row.changes:
            # This also shows that the snapshot would have told of a refusal that changed anything.
            until(f"v{version} has changed the scene", lambda s=scene, b=before: s.snapshot() != b)
