"""OffsetCommit, OffsetFetch and OffsetDelete."""

import struct
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from compat.support.groups import ClassicMember, sole_member
from compat.support.versions import SERVED_FOR_GROUPS
from harness import admin
from harness.wait import until

pytestmark = pytest.mark.groups

METADATA_LIMIT = 4096
NOTED = {"committed_metadata": "note", "committed_leader_epoch": 0}


@pytest.fixture(scope="module")
def topic(cluster):
    return admin.create_topic(cluster, partitions=2)


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["offset_commit"])
def test_commit_is_stored_with_its_metadata(group, topic, version):
    assert group.commit(topic, 42, version, NOTED) == ErrorCode.none
    stored = group.commit_of(topic)
    assert (stored.committed_offset, stored.metadata) == (42, "note")
    assert stored.committed_leader_epoch == (0 if version >= 6 else -1)


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["offset_fetch"])
def test_fetch_gives_the_commit_or_else_minus_one_and_an_empty_string(group, topic, version):
    before = group.commit_of(topic, version)
    group.commit(topic, 42, partition=NOTED)
    after = group.commit_of(topic, version)
    assert (before.error_code, before.committed_offset, before.metadata) == (0, -1, "")
    assert (after.error_code, after.committed_offset, after.metadata) == (0, 42, "note")
    if version >= 5:
        assert (before.committed_leader_epoch, after.committed_leader_epoch) == (-1, 0)


@pytest.mark.parametrize("version", [2, 9])
def test_null_topics_fetch_every_commit(group, topic, version):
    assert group.fetch_offsets(None, version).topics == ()
    group.commit(topic, 3, partition={"partition_index": 1})
    (entry,) = group.fetch_offsets(None, version).topics
    assert [(p.partition_index, p.committed_offset) for p in entry.partitions] == [(1, 3)]
    assert group.fetch_offsets([], version).topics == ()


def test_null_metadata_comes_back_empty(group, topic):
    assert group.commit(topic, 1, partition={"committed_metadata": None}) == ErrorCode.none
    assert group.commit_of(topic).metadata == ""


def test_commit_may_go_backwards(group, topic):
    assert [group.commit(topic, offset) for offset in (9, 2)] == [ErrorCode.none] * 2
    assert group.committed(topic) == 2


def test_oversized_metadata_changes_nothing(group, topic):
    largest = "m" * METADATA_LIMIT
    assert group.commit(topic, 1, partition={"committed_metadata": largest}) == ErrorCode.none
    refusal = group.commit(topic, 2, partition={"committed_metadata": largest + "m"})
    assert (refusal, group.committed(topic)) == (ErrorCode.offset_metadata_too_large, 1)


def test_unknown_partition_cannot_be_committed_but_can_be_fetched(group, topic):
    unknown = replace(topic, name="never-created")
    codes = [group.commit(unknown, 1), group.commit(topic, 1, partition={"partition_index": 5})]
    assert codes == [ErrorCode.unknown_topic_or_partition] * 2
    stored = group.commit_of(unknown)
    assert (stored.error_code, stored.committed_offset) == (ErrorCode.none, -1)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"generation_id_or_member_epoch": 0}, ErrorCode.illegal_generation),
        ({"generation_id_or_member_epoch": 2}, ErrorCode.illegal_generation),
        ({"member_id": "stranger"}, ErrorCode.unknown_member_id),
        ({"member_id": "", "generation_id_or_member_epoch": -1}, ErrorCode.unknown_member_id),
    ],
    ids=["stale", "future", "stranger", "outsider"],
)
def test_live_group_takes_commits_only_from_its_generation(group, topic, fields, expected):
    member = sole_member(group)
    assert member.commit(topic, 1) == ErrorCode.none
    assert (member.commit(topic, 2, **fields), group.committed(topic)) == (expected, 1)


@pytest.mark.parametrize(
    ("version", "expected"), [(8, ErrorCode.illegal_generation), (9, ErrorCode.group_id_not_found)]
)
def test_member_cannot_commit_to_an_unknown_group(group, topic, version, expected):
    member = ClassicMember(group, id="stranger", generation=1)
    assert member.commit(topic, 1, version=version) == expected


def test_commit_is_taken_before_rejoining_but_not_before_syncing(group, topic):
    member = sole_member(group)
    newcomer = ClassicMember(group)
    newcomer.start_join(0)
    group.await_state("PreparingRebalance", 2)
    assert member.commit(topic, 1) == ErrorCode.none
    member.join()
    assert member.commit(topic, 2) == ErrorCode.rebalance_in_progress


def test_deleting_a_topic_deletes_its_commits(cluster, group):
    topic = admin.create_topic(cluster)
    assert group.commit(topic, 1) == ErrorCode.none
    topic.delete()
    until("the commit is gone", lambda: group.committed(topic) == -1)


def delete_offset(group, topic):
    topics = [{"name": topic.name, "partitions": [{"partition_index": 0}]}]
    answer = group.call("offset_delete", 0, topics=topics)
    return answer.error_code, [p.error_code for entry in answer.topics for p in entry.partitions]


def test_offset_delete_needs_a_group(group, topic):
    assert delete_offset(group, topic) == (ErrorCode.group_id_not_found, [])


def test_offset_delete_removes_only_what_it_names(group, topic):
    for index in (0, 1):
        group.commit(topic, 1, partition={"partition_index": index})
    assert delete_offset(group, topic) == (ErrorCode.none, [ErrorCode.none])
    (entry,) = group.fetch_offsets(None).topics
    assert [partition.partition_index for partition in entry.partitions] == [1]


def test_offset_delete_spares_a_subscribed_topic(cluster, group, topic):
    other = admin.create_topic(cluster)
    name = topic.name.encode()
    # Version 0 of a consumer's subscription: one topic, and null user data.
    subscription = struct.pack(f">hih{len(name)}si", 0, 1, len(name), name, -1)
    protocols = [{"name": "first", "metadata": subscription}]
    member = sole_member(group, protocol_type="consumer", protocols=protocols)
    assert [member.commit(each, 1) for each in (topic, other)] == [ErrorCode.none] * 2
    assert delete_offset(group, topic) == (ErrorCode.none, [ErrorCode.group_subscribed_to_topic])
    assert delete_offset(group, other) == (ErrorCode.none, [ErrorCode.none])
    assert (group.committed(topic), group.committed(other)) == (1, -1)


def test_offset_delete_refuses_a_live_group_whose_subscription_is_opaque(group, topic):
    sole_member(group)
    assert delete_offset(group, topic) == (ErrorCode.non_empty_group, [])
