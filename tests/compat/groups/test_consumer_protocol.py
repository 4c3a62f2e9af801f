"""ConsumerGroupHeartbeat and ConsumerGroupDescribe (KIP-848)."""

from datetime import timedelta

import pytest
from kio.schema.errors import ErrorCode

from compat.support.groups import ConsumerMember, settle, sole_member
from compat.support.versions import SERVED_FOR_GROUPS
from harness import admin
from harness.wait import until
from harness.wire import CLIENT_ID

pytestmark = pytest.mark.groups

LEAVE, LEAVE_FOR_NOW = -1, -2


@pytest.fixture(scope="module")
def topic(cluster):
    return admin.create_topic(cluster, partitions=4)


def owner_of_all(group, topic, **fields):
    member = ConsumerMember(group, topic)
    assert member.join(**fields).error_code == ErrorCode.none
    settle([member], [4])
    return member


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["consumer_group_heartbeat"])
def test_member_joins_gets_everything_and_leaves(group, topic, version):
    # The coordinator makes the member id in version 0, and the member does from version 1.
    member = ConsumerMember(group, topic, id="chosen" if version else "")
    answer = member.join(version)
    assert answer.error_code == 0
    assert answer.member_epoch > 0
    assert answer.member_id == "chosen" if version else answer.member_id
    settle([member], [4])
    assert member.heartbeat(version).assignment is None
    # A coordinator may ask for quicker heartbeats while the group is changing.
    configured = timedelta(milliseconds=300)
    until("the set interval", lambda: member.heartbeat(version).heartbeat_interval == configured)
    assert member.heartbeat(version, member_epoch=LEAVE).member_epoch == LEAVE
    group.await_state("Empty", 0)


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["consumer_group_describe"])
def test_describe_shows_subscription_and_assignment(group, topic, version):
    member = owner_of_all(group, topic, rack_id="rack")
    described = group.describe_consumers(version)
    assert (described.group_state, described.assignor_name) == ("Stable", "uniform")
    assert described.group_epoch == described.assignment_epoch == member.epoch
    (seen,) = described.members
    assert (seen.member_id, seen.client_id, seen.rack_id) == (member.id, CLIENT_ID, "rack")
    assert seen.subscribed_topic_names == (topic.name,)
    for assignment in (seen.assignment, seen.target_assignment):
        (entry,) = assignment.topic_partitions
        assert (entry.topic_id, entry.topic_name) == (topic.id, topic.name)
        assert sorted(entry.partitions) == [0, 1, 2, 3]
    if version >= 1:
        assert seen.member_type == 1


def test_each_describe_knows_only_its_own_protocol(group, topic):
    assert group.describe_consumers().error_code == ErrorCode.group_id_not_found
    classic = sole_member(group)
    assert group.describe_consumers().error_code == ErrorCode.group_id_not_found
    classic.leave()
    owner_of_all(group, topic)
    assert group.describe().error_code == ErrorCode.group_id_not_found


@pytest.mark.parametrize("assignor", ["uniform", "range"])
def test_partition_moves_only_after_its_owner_gives_it_up(group, topic, assignor):
    first = owner_of_all(group, topic, server_assignor=assignor)
    epoch = first.epoch
    second = ConsumerMember(group, topic)
    second.join(server_assignor=assignor)

    def asked_to_revoke():
        second.heartbeat()
        first.heartbeat()
        return len(first.assigned) == 2

    until("the owner is asked to revoke", asked_to_revoke)
    second.heartbeat()
    assert (first.epoch, second.assigned) == (epoch, frozenset())
    assert group.describe_consumers().group_state == "Reconciling"
    settle([first, second], [2, 2])
    assert first.epoch == second.epoch > epoch


def test_member_that_never_revokes_is_removed(group, topic):
    stubborn = owner_of_all(group, topic, rebalance_timeout=500)
    newcomer = ConsumerMember(group, topic)
    newcomer.join()

    def removed():
        newcomer.acknowledge()
        return stubborn.heartbeat().error_code == ErrorCode.unknown_member_id

    until("it is removed", removed)
    settle([newcomer], [4])


def test_pattern_is_matched_by_the_coordinator(group, topic):
    pattern = f"{topic.name[:-1]}[0-9a-f]"
    owner_of_all(group, topic, subscribed_topic_names=[], subscribed_topic_regex=pattern)
    assert group.describe_consumers().members[0].subscribed_topic_regex == pattern


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"group_id": ""}, ErrorCode.invalid_request),
        ({"member_id": ""}, ErrorCode.invalid_request),
        ({"member_epoch": -3}, ErrorCode.invalid_request),
        ({"member_epoch": LEAVE_FOR_NOW}, ErrorCode.invalid_request),
        ({"rebalance_timeout": -1}, ErrorCode.invalid_request),
        ({"subscribed_topic_names": None}, ErrorCode.invalid_request),
        ({"topic_partitions": None}, ErrorCode.invalid_request),
        ({"instance_id": ""}, ErrorCode.invalid_request),
        ({"server_assignor": "unheard-of"}, ErrorCode.unsupported_assignor),
        ({"subscribed_topic_regex": "("}, ErrorCode.invalid_regular_expression),
        ({"member_epoch": 1}, ErrorCode.unknown_member_id),
    ],
    ids=str,
)
def test_bad_join_changes_nothing(group, topic, fields, expected):
    member = owner_of_all(group, topic)
    assert ConsumerMember(group, topic).join(**fields).error_code == expected
    described = group.describe_consumers()
    assert (described.group_epoch, len(described.members)) == (member.epoch, 1)


def test_heartbeat_to_an_unknown_group_does_not_create_it(group, topic):
    answer = ConsumerMember(group, topic, epoch=1).heartbeat()
    assert answer.error_code == ErrorCode.group_id_not_found


def test_epoch_from_the_future_is_fenced_and_the_member_may_rejoin(group, topic):
    member = owner_of_all(group, topic)
    answer = member.heartbeat(member_epoch=member.epoch + 1)
    assert answer.error_code == ErrorCode.fenced_member_epoch
    assert member.join().assignment is not None
    settle([member], [4])


def test_commit_needs_a_current_member(group, topic):
    member = owner_of_all(group, topic)
    assert member.commit(1) == ErrorCode.none
    for epoch in (0, member.epoch + 1):
        assert member.commit(2, generation_id_or_member_epoch=epoch) == ErrorCode.stale_member_epoch
    assert member.commit(2, member_id="stranger") == ErrorCode.unknown_member_id
    assert member.commit(2, version=8) == ErrorCode.unsupported_version
    assert group.commit(topic, 2) == ErrorCode.unknown_member_id
    assert group.committed(topic) == 1


def test_offset_fetch_checks_the_member_it_names(group, topic):
    member = owner_of_all(group, topic)
    for member_id, epoch, expected in (
        (member.id, member.epoch, ErrorCode.none),
        (member.id, member.epoch + 1, ErrorCode.stale_member_epoch),
        ("stranger", member.epoch, ErrorCode.unknown_member_id),
    ):
        answer = group.fetch_offsets(None, member_id=member_id, member_epoch=epoch)
        assert answer.error_code == expected


def test_static_member_is_replaced_only_after_it_has_left(group, topic):
    old = owner_of_all(group, topic, instance_id="instance")
    epoch = old.epoch
    new = ConsumerMember(group, topic)
    assert new.join(instance_id="instance").error_code == ErrorCode.unreleased_instance_id
    left = old.heartbeat(member_epoch=LEAVE_FOR_NOW, instance_id="instance")
    assert left.member_epoch == LEAVE_FOR_NOW
    new.join(instance_id="instance")
    assert (new.epoch, new.assigned) == (epoch, {0, 1, 2, 3})
    late = old.heartbeat(member_epoch=epoch, instance_id="instance")
    assert late.error_code == ErrorCode.fenced_instance_id


def test_empty_group_changes_protocol_and_keeps_its_offsets(group, topic):
    classic = sole_member(group)
    classic.commit(topic, 7)
    classic.leave()
    member = owner_of_all(group, topic)
    assert group.committed(topic) == 7
    member.heartbeat(member_epoch=LEAVE)
    sole_member(group)
    assert group.committed(topic) == 7


def test_live_group_of_another_kind_refuses_a_consumer(group, topic):
    classic = sole_member(group)
    assert ConsumerMember(group, topic).join().error_code == ErrorCode.group_id_not_found
    assert classic.heartbeat() == ErrorCode.none
