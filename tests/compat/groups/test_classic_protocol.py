"""JoinGroup, SyncGroup, Heartbeat, LeaveGroup and DescribeGroups."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support.groups import ClassicMember, sole_member
from compat.support.versions import OPERATIONS_OMITTED, SERVED_FOR_GROUPS
from harness import admin
from harness.wait import until
from harness.wire import CLIENT_ID

pytestmark = pytest.mark.groups


def protocols(*names):
    return [{"name": name, "metadata": name.encode()} for name in names]


def knock(group, **fields):
    """A newcomer, whose join waits for the present members to join again."""
    newcomer = ClassicMember(group)
    assert newcomer.try_join(**fields).error_code == ErrorCode.member_id_required
    newcomer.start_join(**fields)
    until("the group rebalances", lambda: group.describe().group_state == "PreparingRebalance")
    return newcomer


def joined_pair(group, leader_version=9):
    """A leader and a follower that have joined and not yet synced."""
    leader = sole_member(group)
    follower = knock(group)
    assert leader.join(leader_version).leader == follower.finish_join().leader == leader.id
    return leader, follower


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["join_group"])
def test_first_member_leads_generation_one(group, version):
    member = ClassicMember(group)
    answer = member.try_join(version)
    if version >= 4:
        assert (answer.error_code, answer.generation_id) == (ErrorCode.member_id_required, -1)
        answer = member.try_join(version)
    assert (answer.error_code, answer.generation_id, answer.protocol_name) == (0, 1, "first")
    assert answer.leader == answer.member_id
    assert answer.member_id.startswith(f"{CLIENT_ID}-")
    assert [(m.member_id, m.metadata) for m in answer.members] == [(member.id, b"subscription")]
    if version >= 7:
        assert answer.protocol_type == "custom"


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["sync_group"])
def test_sync_relays_the_leaders_bytes(group, version):
    leader, follower = joined_pair(group)
    follower.start_sync({}, version)
    own = leader.sync({leader.id: b"\0mine", follower.id: b"\xffyours"}, version)
    answer = follower.finish()
    assert (own.error_code, own.assignment) == (ErrorCode.none, b"\0mine")
    assert (answer.error_code, answer.assignment) == (ErrorCode.none, b"\xffyours")
    assert follower.sync({}, version).assignment == b"\xffyours"
    if version >= 5:
        assert (answer.protocol_type, answer.protocol_name) == ("custom", "first")


def test_member_the_leader_omits_gets_empty_bytes(group):
    leader, follower = joined_pair(group, leader_version=0)
    leader.sync({leader.id: b"all"})
    answer = follower.sync({})
    assert (answer.error_code, answer.assignment) == (ErrorCode.none, b"")


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["heartbeat"])
def test_heartbeat_announces_a_rebalance(group, version):
    member = sole_member(group)
    assert member.heartbeat(version) == ErrorCode.none
    knock(group)
    assert member.heartbeat(version) == ErrorCode.rebalance_in_progress
    assert member.sync({}).error_code == ErrorCode.rebalance_in_progress


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["leave_group"])
def test_member_leaves_once(group, version):
    member = sole_member(group)
    for expected in (ErrorCode.none, ErrorCode.unknown_member_id):
        answer = member.leave(version)
        if version >= 3:
            assert answer.error_code == ErrorCode.none
            (answer,) = answer.members
        assert answer.error_code == expected
    group.await_state("Empty", 0)


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["describe_groups"])
def test_describe_shows_a_stable_groups_members(group, version):
    member = sole_member(group)
    described = group.describe(version)
    assert (described.error_code, described.group_state) == (ErrorCode.none, "Stable")
    assert (described.protocol_type, described.protocol_data) == ("custom", "first")
    (seen,) = described.members
    assert (seen.member_id, seen.client_id) == (member.id, CLIENT_ID)
    assert seen.client_host == "/127.0.0.1"
    assert (seen.member_metadata, seen.member_assignment) == (b"subscription", b"share")
    if version >= 3:
        assert described.authorized_operations == OPERATIONS_OMITTED


def test_only_the_leader_sees_the_members_under_the_shared_protocol(group):
    leader = sole_member(group, protocols=protocols("first", "second"))
    follower = knock(group, protocols=protocols("third", "second"))
    led = leader.join(protocols=protocols("first", "second"))
    followed = follower.finish_join()
    assert (led.generation_id, led.protocol_name) == (2, "second")
    seen = {member.member_id: member.metadata for member in led.members}
    assert seen == {leader.id: b"second", follower.id: b"second"}
    assert (followed.generation_id, followed.protocol_name, followed.members) == (2, "second", ())


def test_unchanged_follower_rejoins_without_a_rebalance_but_the_leader_causes_one(group):
    leader, follower = joined_pair(group)
    leader.sync({})
    assert follower.join().generation_id == leader.generation
    assert leader.heartbeat() == ErrorCode.none
    leader.start_join()
    until("a rebalance starts", lambda: follower.heartbeat() == ErrorCode.rebalance_in_progress)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"group_id": ""}, ErrorCode.invalid_group_id),
        ({"session_timeout": 999}, ErrorCode.invalid_session_timeout),
        ({"session_timeout": 1_800_001}, ErrorCode.invalid_session_timeout),
        ({"member_id": "stranger"}, ErrorCode.unknown_member_id),
        ({"protocol_type": "another"}, ErrorCode.inconsistent_group_protocol),
        ({"protocols": protocols("another")}, ErrorCode.inconsistent_group_protocol),
        ({"protocols": []}, ErrorCode.inconsistent_group_protocol),
    ],
    ids=["no id", "short", "long", "stranger", "other type", "other protocol", "no protocol"],
)
def test_bad_join_changes_nothing(group, fields, expected):
    member = sole_member(group)
    answer = ClassicMember(group).try_join(**fields)
    assert (answer.error_code, answer.generation_id, answer.leader) == (expected, -1, "")
    assert member.heartbeat() == ErrorCode.none


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"group_id": ""}, ErrorCode.invalid_group_id),
        ({"member_id": "stranger"}, ErrorCode.unknown_member_id),
        ({"generation_id": 0}, ErrorCode.illegal_generation),
        ({"generation_id": 2}, ErrorCode.illegal_generation),
    ],
    ids=["no id", "stranger", "stale", "future"],
)
def test_bad_heartbeat_or_sync_changes_nothing(group, fields, expected):
    member = sole_member(group)
    assert member.heartbeat(**fields) == expected
    answer = member.sync({member.id: b"another share"}, **fields)
    assert (answer.error_code, answer.assignment) == (expected, b"")
    assert member.sync({}).assignment == b"share"


def test_sync_must_name_the_chosen_protocol(group):
    answer = sole_member(group).sync({}, protocol_name="another")
    assert answer.error_code == ErrorCode.inconsistent_group_protocol


def test_member_of_an_unknown_group_is_unknown(group):
    member = ClassicMember(group, id="stranger", generation=1)
    codes = [member.try_join().error_code, member.sync({}).error_code, member.heartbeat()]
    assert codes == [ErrorCode.unknown_member_id] * 3
    assert group.describe().group_state == "Dead"


def test_silent_member_expires(group):
    member = ClassicMember(group)
    member.join(0, session_timeout=1000)
    member.sync({})
    group.await_state("Empty", 0)
    assert member.heartbeat() == ErrorCode.unknown_member_id


def test_leader_that_heartbeats_but_never_syncs_is_removed(group):
    leader = ClassicMember(group)
    assert leader.join(rebalance_timeout=1000).error_code == ErrorCode.none
    until("it is removed", lambda: leader.heartbeat() == ErrorCode.unknown_member_id)
    assert sole_member(group).heartbeat() == ErrorCode.none


def test_follower_is_released_when_its_leader_never_syncs(group):
    leader = sole_member(group)
    follower = knock(group, rebalance_timeout=2000)
    leader.join(rebalance_timeout=2000)
    follower.finish_join()
    assert follower.sync({}).error_code == ErrorCode.rebalance_in_progress
    assert [member.member_id for member in follower.join().members] == [follower.id]


def test_member_that_never_rejoins_is_left_behind(group):
    absent = sole_member(group, rebalance_timeout=2000)
    newcomer = ClassicMember(group)
    answer = newcomer.join(rebalance_timeout=2000)
    assert [member.member_id for member in answer.members] == [answer.leader] == [newcomer.id]
    assert absent.heartbeat() == ErrorCode.unknown_member_id


def test_static_member_returns_to_its_share_and_fences_its_predecessor(group, topic):
    old = sole_member(group, "instance")
    new = ClassicMember(group, "instance")
    answer = new.try_join()
    assert (answer.error_code, answer.generation_id) == (ErrorCode.none, old.generation)
    assert (answer.leader, answer.skip_assignment) == (new.id, True)
    assert new.id != old.id
    assert new.sync({}).assignment == b"share"
    codes = [old.heartbeat(), old.commit(topic, 1, group_instance_id="instance")]
    assert codes == [ErrorCode.fenced_instance_id] * 2


def test_returning_static_leader_of_an_old_version_is_not_told_that_it_leads(group):
    old = sole_member(group, "instance")
    answer = ClassicMember(group, "instance").try_join(5)
    assert (answer.error_code, answer.leader, answer.members) == (ErrorCode.none, old.id, ())


def test_operator_removes_a_static_member_by_its_instance_id(group):
    instance = admin.unique("instance")
    sole_member(group, instance)
    (result,) = ClassicMember(group, instance).leave().members
    assert (result.error_code, result.group_instance_id) == (ErrorCode.none, instance)
    group.await_state("Empty", 0)
