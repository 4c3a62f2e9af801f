"""Which ACLs apply to a request, and what is served when only some of it is permitted."""

import pytest
from kio.schema.errors import ErrorCode

from compat.security.support import acls
from compat.security.support.acls import Kind, Operation, Pattern, Permission
from compat.security.support.kafka_table import transactional_produce
from compat.security.support.scene import Scene
from compat.security.support.secured import FOUNDER
from compat.security.support.users import User
from compat.support import batches, log, settings
from compat.support.groups import PATIENT_MS, ConsumerMember, Group, settle, sole_member
from compat.support.versions import OPERATIONS_OMITTED
from harness import admin
from harness.admin import TIMEOUT_MS
from harness.wait import until

OK, REFUSED = ErrorCode.none, ErrorCode.topic_authorization_failed


@pytest.fixture
def other(cluster):
    return admin.create_topic(cluster, replicas=1)


def write(user, topic, source=""):
    with user.connect(source) as connection:
        answer = connection.call("produce", 9, **log.produce_request(topic, batches.batch(b"v")))
    return log.produced(answer).error_code


def metadata(user, *names, create=False, operations=False):
    answer = user.call(
        "metadata",
        12,
        topics=[{"name": name, "topic_id": None} for name in names] if names else None,
        allow_auto_topic_creation=create,
        include_topic_authorized_operations=operations,
    )
    return {it.name: it for it in answer.topics}


def writing(user, name):
    return acls.allow(user.name, Operation.WRITE, Kind.TOPIC, name)


def test_literal_prefixed_and_wildcard_names(cluster, user, topic):
    exact = writing(user, topic.name)
    misses = [
        exact.but(name=topic.name[:-1]),
        exact.but(name=topic.name.upper()),
        exact.but(name=f"{topic.name[:-1]}*"),
        exact.but(name=f"{topic.name}-more", pattern=Pattern.PREFIXED),
        exact.but(name="*", pattern=Pattern.PREFIXED),
        exact.but(kind=Kind.GROUP),
        exact.but(operation=Operation.READ),
        exact.but(principal=f"Group:{user.name}"),
        exact.but(principal=f"User:{user.name.upper()}"),
        acls.allow(user.name, Operation.ALL, Kind.CLUSTER),
    ]
    acls.grant(cluster, *misses)
    hits = [
        exact,
        exact.but(pattern=Pattern.PREFIXED),
        exact.but(name=topic.name[:1], pattern=Pattern.PREFIXED),
        exact.but(name="*"),
        exact.but(operation=Operation.ALL),
        exact.but(principal="User:*"),
    ]
    for acl in hits:
        assert write(user, topic) == REFUSED
        acls.grant(cluster, acl)
        assert write(user, topic) == OK, acl
        acls.revoke(cluster, acl)
    assert log.end_offset(topic) == len(hits)


def test_host_is_the_address_that_a_client_comes_from(cluster, user, topic):
    acls.grant(cluster, writing(user, topic.name).but(host="127.0.0.2"))
    assert [write(user, topic, it) for it in ("127.0.0.1", "127.0.0.2")] == [REFUSED, OK]
    denied = writing(user, topic.name).but(host="127.0.0.2", permission=Permission.DENY)
    acls.grant(cluster, writing(user, topic.name), denied)
    assert [write(user, topic, it) for it in ("127.0.0.1", "127.0.0.2")] == [OK, REFUSED]


def test_host_may_be_a_range_and_not_a_name(highwater, cluster, user, topic):
    acls.grant(cluster, writing(user, topic.name).but(host="127.0.1.0/24"))
    assert [write(user, topic, it) for it in ("127.0.0.255", "127.0.1.9")] == [REFUSED, OK]
    named = writing(user, topic.name).but(host="localhost").creation()
    (result,) = cluster.call("create_acls", 3, creations=[named]).results
    assert result.error_code == ErrorCode.invalid_request


def test_deny_wins_however_wide_it_is(cluster, user, topic):
    acls.grant(cluster, writing(user, topic.name))
    denied = writing(user, topic.name).but(permission=Permission.DENY)
    for acl in (
        denied,
        denied.but(name="*"),
        denied.but(name=topic.name[:3], pattern=Pattern.PREFIXED),
        denied.but(operation=Operation.ALL),
        denied.but(principal="User:*"),
    ):
        assert write(user, topic) == OK
        acls.grant(cluster, acl)
        assert write(user, topic) == REFUSED, acl
        acls.revoke(cluster, acl)


def test_super_user_cannot_be_denied(cluster, topic):
    acls.grant(cluster, acls.deny(FOUNDER.user, Operation.ALL, Kind.TOPIC, topic.name))
    assert write(User(cluster, FOUNDER), topic) == OK


def test_allowing_implies_describing_and_denying_does_not(cluster, user, topic):
    def may_describe():
        resource = {"resource_type": 2, "resource_name": topic.name, "configuration_keys": []}
        (configs,) = user.call("describe_configs", 4, resources=[resource]).results
        return metadata(user, topic.name)[topic.name].error_code == OK, configs.error_code == OK

    for operation, implied in {
        Operation.READ: (True, False),
        Operation.WRITE: (True, False),
        Operation.DELETE: (True, False),
        Operation.ALTER: (True, False),
        Operation.CREATE: (False, False),
        Operation.ALTER_CONFIGS: (False, True),
        Operation.DESCRIBE_CONFIGS: (False, True),
    }.items():
        acl = user.allow(operation, Kind.TOPIC, topic.name)
        assert may_describe() == implied, operation
        acls.revoke(cluster, acl)
    user.allow(Operation.ALL, Kind.TOPIC, topic.name)
    denied = (Operation.READ, Operation.ALTER_CONFIGS)
    acls.grant(cluster, *(acls.deny(user.name, it, Kind.TOPIC, topic.name) for it in denied))
    assert may_describe() == (True, True)


def test_refusal_does_not_tell_whether_a_topic_exists(user, topic):
    names = (topic.name, admin.unique("absent"))
    assert {it.error_code for it in metadata(user, *names).values()} == {REFUSED}
    assert {it.topic_id for it in metadata(user, *names).values()} == {None}
    deleted = user.call("delete_topics", 5, topic_names=[*names], timeout=TIMEOUT_MS).responses
    assert {it.error_code for it in deleted} == {REFUSED}
    by_id = [{"name": None, "topic_id": topic.id}]
    (deleted,) = user.call("delete_topics", 6, topics=by_id, timeout=TIMEOUT_MS).responses
    assert (deleted.error_code, deleted.name) == (REFUSED, None)
    user.allow(Operation.DESCRIBE, Kind.TOPIC, names[1])
    assert metadata(user, names[1])[names[1]].error_code == ErrorCode.unknown_topic_or_partition


def test_authorised_operations(cluster, user, topic):
    group = Group(cluster)
    sole_member(group)
    modern = Group(cluster)
    ConsumerMember(modern, topic).join()

    def told(asked=True):
        flags = {"include_authorized_operations": asked}
        whole = user.call(
            "metadata",
            10,
            topics=[],
            include_cluster_authorized_operations=asked,
            include_topic_authorized_operations=False,
        )
        return [
            metadata(user, topic.name, operations=asked)[topic.name].topic_authorized_operations,
            user.call("describe_groups", 5, groups=[group.id], **flags)
            .groups[0]
            .authorized_operations,
            user.call("consumer_group_describe", 1, group_ids=[modern.id], **flags)
            .groups[0]
            .authorized_operations,
            whole.cluster_authorized_operations,
            user.call(
                "describe_cluster", 0, include_cluster_authorized_operations=asked
            ).cluster_authorized_operations,
        ]

    def grant(on_topic, on_group, on_cluster):
        acls.grant(
            cluster,
            acls.allow(user.name, on_topic, Kind.TOPIC, topic.name),
            acls.allow(user.name, on_group, Kind.GROUP, "*"),
            acls.allow(user.name, on_cluster, Kind.CLUSTER),
        )
        return [{it.name for it in acls.operations(bits)} for bits in told()]

    assert grant(Operation.WRITE, Operation.READ, Operation.CREATE)[3:] == [set(), set()]
    assert grant(Operation.WRITE, Operation.READ, Operation.ALTER) == [
        {"WRITE", "DESCRIBE"},
        *[{"READ", "DESCRIBE"}] * 2,
        *[{"CREATE", "ALTER", "DESCRIBE"}] * 2,
    ]
    (paged,) = user.call("describe_topic_partitions", 0, topics=[{"name": topic.name}]).topics
    assert paged.topic_authorized_operations == told()[0]
    assert told(asked=False) == [OPERATIONS_OMITTED] * 5
    common = {"DESCRIBE", "DESCRIBE_CONFIGS", "ALTER_CONFIGS"}
    assert grant(Operation.ALL, Operation.ALL, Operation.ALL) == [
        common | {"READ", "WRITE", "CREATE", "DELETE", "ALTER"},
        *[common | {"READ", "DELETE"}] * 2,
        *[common | {"CREATE", "ALTER", "CLUSTER_ACTION", "IDEMPOTENT_WRITE"}] * 2,
    ]


def test_fetch_session_loses_a_topic_with_its_acl(cluster, user, topic):
    acl = user.allow(Operation.READ, Kind.TOPIC, topic.name)
    with user.connect() as connection:
        first = log.fetch_request(topic, log.position(), session_epoch=0)
        session = connection.call("fetch", 12, **first).session_id
        assert session

        def next_fetch(epoch):
            request = log.fetch_request(topic, session_id=session, session_epoch=epoch)
            return log.fetched(connection.call("fetch", 12, **request))

        acls.revoke(cluster, acl)
        log.append(topic, batches.batch(b"v"))
        refused = next_fetch(1)
        assert (refused.error_code, refused.records or b"") == (REFUSED, b"")
        acls.grant(cluster, acl)
        assert batches.base_offsets(next_fetch(2).records) == [0]


def test_fetch_session_gives_another_user_nothing(cluster, user, topic):
    log.append(topic, batches.batch(b"v"))
    first = log.fetch_request(topic, log.position(), session_epoch=0)
    with cluster.brokers[0].connect() as owner:
        session = owner.call("fetch", 12, **first).session_id
        assert session
        request = log.fetch_request(topic, session_id=session, session_epoch=1)
        answer = user.call("fetch", 12, **request)
    assert answer.error_code or log.fetched(answer).error_code == REFUSED
    assert not any(it.records for entry in answer.responses for it in entry.partitions)


@pytest.mark.parametrize("kind", [Kind.TOPIC, Kind.CLUSTER], ids=lambda kind: kind.name)
def test_creating_by_metadata_needs_create(cluster, node, user, kind):
    name = admin.unique("new")
    user.allow(Operation.WRITE, Kind.TOPIC, name)
    assert metadata(user, name, create=True)[name].error_code == REFUSED
    user.allow(Operation.CREATE, kind, name if kind == Kind.TOPIC else acls.CLUSTER_NAME)
    assert admin.metadata_of(node, name).error_code == ErrorCode.unknown_topic_or_partition
    until("it is made", lambda: metadata(user, name, create=True)[name].error_code == OK)


def test_creating_by_metadata_needs_describe_too(cluster, node, user):
    name = admin.unique("new")
    user.allow(Operation.CREATE, Kind.TOPIC, name)
    assert metadata(user, name, create=True)[name].error_code == REFUSED
    # By the time that this one is made, the other would be too.
    admin.create_topic(cluster, replicas=1)
    assert admin.metadata_of(node, name).error_code == ErrorCode.unknown_topic_or_partition


def test_new_topic_shows_its_settings_only_with_describe_configs(user):
    def created():
        entry = admin.creatable(admin.unique(user.name), 1, 1)
        (result,) = user.call("create_topics", 7, topics=[entry]).topics
        assert result.error_code == OK
        return result

    user.allow(Operation.CREATE, Kind.CLUSTER)
    bare = created()
    assert (bare.topic_config_error_code, bare.configs or ()) == (REFUSED, ())
    user.allow(Operation.DESCRIBE_CONFIGS, Kind.TOPIC, "*")
    assert created().configs


def test_listings_hold_only_what_may_be_described(cluster, user, topic, other):
    shown, hidden = Group(cluster), Group(cluster)
    for group in (shown, hidden):
        assert [group.commit(it, 1) for it in (topic, other)] == [OK, OK]
    user.allow(Operation.DESCRIBE, Kind.TOPIC, topic.name)
    user.allow(Operation.DESCRIBE, Kind.GROUP, shown.id)
    assert [*metadata(user)] == [topic.name]
    paged = user.call("describe_topic_partitions", 0, topics=[], response_partition_limit=1)
    assert ([it.name for it in paged.topics], paged.next_cursor) == ([topic.name], None)
    assert [it.group_id for it in user.call("list_groups", 5).groups] == [shown.id]
    for version in (2, 9):
        asked = {"group_id": shown.id, "topics": None}
        answer = user.call("offset_fetch", version, **asked, groups=[asked])
        offsets = answer.groups[0] if version >= 8 else answer
        assert [it.name for it in offsets.topics] == [topic.name]


def test_pattern_subscribes_only_to_what_may_be_described(cluster, user, topic, other):
    group = Group(cluster)
    user.allow(Operation.READ, Kind.GROUP, group.id)
    user.allow(Operation.READ, Kind.TOPIC, topic.name)
    member = ConsumerMember(group, topic)
    group.call = lambda api, version, **fields: user.call(api, version, group_id=group.id, **fields)
    pattern = f"{topic.name}|{other.name}"
    joined = member.join(subscribed_topic_names=[], subscribed_topic_regex=pattern)
    assert joined.error_code == OK
    # The member itself fails on being given another topic.
    settle([member], [1])


def test_permitted_part_of_a_request_for_records_is_served(user, topic, other):
    user.allow(Operation.ALL, Kind.TOPIC, topic.name)
    both, expected = (other, topic), {topic.name: OK, other.name: REFUSED}
    log.append(other, batches.batch(b"v"))

    request = log.produce_request(other, batches.batch(b"v"))
    request["topic_data"] += log.produce_request(topic, batches.batch(b"v"))["topic_data"]
    written = user.call("produce", 12, **request).responses
    assert {it.name: it.partition_responses[0].error_code for it in written} == expected

    # The refusal does not wait for the records that would satisfy the rest.
    request = log.fetch_request(other, log.position())
    request["topics"] += log.fetch_request(topic, log.position())["topics"]
    read = {it.topic: it.partitions[0] for it in user.call("fetch", 12, **request).responses}
    assert {name: it.error_code for name, it in read.items()} == expected
    assert [bool(read[it.name].records) for it in both] == [False, True]

    def each(**fields):
        return [{"name": it.name, "partitions": [{"partition_index": 0, **fields}]} for it in both]

    listed = user.call("list_offsets", 1, replica_id=-1, topics=each(timestamp=-1)).topics
    assert {it.name: it.partitions[0].offset for it in listed} == {topic.name: 1, other.name: -1}
    cut = user.call("delete_records", 2, topics=each(offset=1), timeout=TIMEOUT_MS).topics
    assert {it.name: it.partitions[0].error_code for it in cut} == expected
    assert [(log.start_offset(it), log.end_offset(it)) for it in both] == [(0, 1), (1, 1)]


def test_permitted_part_of_a_change_to_topics_is_made(cluster, node, user):
    refused, permitted = names = admin.unique("refused"), admin.unique("permitted")
    user.allow(Operation.ALL, Kind.TOPIC, permitted)
    expected = {refused: REFUSED, permitted: OK}
    entries = [admin.creatable(name, 1, 1) for name in names]
    created = user.call("create_topics", 7, topics=entries).topics
    assert {it.name: it.error_code for it in created} == expected
    assert cluster.call("create_topics", 7, topics=entries[:1]).topics[0].error_code == OK
    kept, changed = (admin.await_topic(cluster, name) for name in names)

    growth = [{"name": name, "count": 2, "assignments": None} for name in names]
    grown = user.call(
        "create_partitions", 3, topics=growth, timeout=TIMEOUT_MS, validate_only=False
    )
    assert {it.name: it.error_code for it in grown.results} == expected
    edits = [settings.resource(settings.TOPIC, it, ("retention.ms", 0, "99999")) for it in names]
    edited = user.call("incremental_alter_configs", 1, resources=edits, validate_only=False)
    assert {it.resource_name: it.error_code for it in edited.responses} == expected
    settings.await_overrides(changed, {"retention.ms": 99999})
    assert len(changed.partitions()) == 2

    deleted = user.call("delete_topics", 5, topic_names=[*names], timeout=TIMEOUT_MS).responses
    assert {it.name: it.error_code for it in deleted} == expected
    admin.await_absent(cluster, permitted)
    assert (len(kept.partitions()), settings.overrides(kept, node)) == (1, {})


def test_permitted_part_of_a_request_for_groups_is_served(cluster, user, topic, other):
    refused, permitted = groups = Group(cluster), Group(cluster)
    ids = [it.id for it in groups]
    assert refused.commit(topic, 5) == OK
    user.allow(Operation.ALL, Kind.GROUP, permitted.id)
    user.allow(Operation.READ, Kind.TOPIC, topic.name)
    entry = {"partition_index": 0, "committed_offset": 7, "committed_metadata": ""}
    commits = [{"name": it.name, "partitions": [entry]} for it in (other, topic)]
    done = user.call("offset_commit", 9, group_id=permitted.id, member_id="", topics=commits).topics
    assert {it.name: it.partitions[0].error_code for it in done} == {
        other.name: REFUSED,
        topic.name: OK,
    }
    assert [permitted.committed(it) for it in (other, topic)] == [-1, 7]

    expected = {refused.id: ErrorCode.group_authorization_failed, permitted.id: OK}
    found = user.call("find_coordinator", 4, coordinator_keys=ids).coordinators
    assert {it.key: it.error_code for it in found} == expected
    for answers in (
        user.call(
            "offset_fetch", 9, groups=[{"group_id": it, "topics": None} for it in ids]
        ).groups,
        user.call("describe_groups", 5, groups=ids, include_authorized_operations=False).groups,
        user.call("delete_groups", 2, groups_names=ids).results,
    ):
        assert {it.group_id: it.error_code for it in answers} == expected
    assert [it.committed(topic) for it in groups] == [5, -1]


def test_writer_cannot_add_to_the_transaction_of_another(cluster, user):
    scene = Scene(cluster)
    request = transactional_produce(scene)
    assert log.produced(cluster.call("produce", 9, **request)).error_code == OK
    user.allow(Operation.WRITE, Kind.TOPIC, scene.topic.name)
    before = log.end_offset(scene.topic)
    request = transactional_produce(scene, sequence=1) | {"transactional_id": None}
    answer = log.produced(user.call("produce", 9, **request))
    assert answer.error_code == ErrorCode.transactional_id_authorization_failed
    assert log.end_offset(scene.topic) == before


def test_transaction_shows_only_the_topics_that_may_be_described(cluster, user):
    scene = Scene(cluster)
    name = scene.transaction["transactional_id"]
    user.allow(Operation.DESCRIBE, Kind.TRANSACTIONAL_ID, name)

    def topics():
        (state,) = user.call(
            "describe_transactions", 0, transactional_ids=[name]
        ).transaction_states
        assert (state.error_code, state.transaction_timeout.total_seconds()) == (
            OK,
            PATIENT_MS / 1e3,
        )
        return [it.topic for it in state.topics]

    assert topics() == []
    user.allow(Operation.DESCRIBE, Kind.TOPIC, scene.topic.name)
    assert topics() == [scene.topic.name]


def test_sensitive_settings_are_null_even_to_a_super_user(node):
    result = settings.describe_configs(node, settings.BROKER, str(node.id), include_synonyms=True)
    logins = [it for it in result.configs if it.name.endswith("sasl.jaas.config")]
    assert logins
    for config in logins:
        assert (config.is_sensitive, config.value) == (True, None), config.name
    assert "-secret" not in repr(result)
