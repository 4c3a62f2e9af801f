"""Finding a coordinator, and listing and deleting its groups."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support.groups import ClassicMember, ConsumerMember, Group, settle, sole_member
from compat.support.versions import SERVED_FOR_GROUPS
from harness import admin, wire

pytestmark = pytest.mark.groups


def test_whole_version_ranges_are_advertised(cluster):
    advertised = {api.api_key: api for api in cluster.call("api_versions", 0).api_keys}
    for name, versions in SERVED_FOR_GROUPS.items():
        api = advertised[wire.request_schema(name, versions[0]).__api_key__]
        assert api.min_version <= versions[0] <= versions[-1] <= api.max_version, name


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["find_coordinator"])
def test_every_broker_names_the_same_coordinator(cluster, group, version):
    expected = (ErrorCode.none, group.coordinator.id, wire.HOST, group.coordinator.port)
    for node in cluster.brokers:
        answer = node.call("find_coordinator", version, key=group.id, coordinator_keys=[group.id])
        found = answer.coordinators[0] if version >= 4 else answer
        assert (found.error_code, found.node_id, found.host, found.port) == expected


def test_one_request_finds_many_coordinators(cluster):
    groups = [Group(cluster) for _ in range(4)]
    answer = cluster.call("find_coordinator", 4, coordinator_keys=[group.id for group in groups])
    found = {each.key: each.node_id for each in answer.coordinators}
    assert found == {group.id: group.coordinator.id for group in groups}


def test_other_brokers_are_not_the_coordinator(cluster, group, topic):
    group.coordinator = next(node for node in cluster.brokers if node is not group.coordinator)
    codes = [
        ClassicMember(group).try_join().error_code,
        ClassicMember(group, id="member").heartbeat(),
        ConsumerMember(group, topic).join().error_code,
        group.commit(topic, 1),
        group.fetch_offsets(None).error_code,
        group.describe().error_code,
        group.delete(),
    ]
    assert codes == [ErrorCode.not_coordinator] * len(codes)


@pytest.mark.usefixtures("group")
def test_offsets_topic_is_internal_and_replicated(cluster):
    entry = admin.metadata_of(cluster.brokers[0], "__consumer_offsets")
    assert entry.is_internal
    assert {len(partition.replica_nodes) for partition in entry.partitions} == {3}


def listed(groups, version=5, **filters):
    answers = [node.call("list_groups", version, **filters) for node in groups[0].cluster.brokers]
    assert {answer.error_code for answer in answers} == {ErrorCode.none}
    entries = [entry for answer in answers for entry in answer.groups]
    return [entry for group in groups for entry in entries if entry.group_id == group.id]


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["list_groups"])
def test_group_is_listed_once(group, version):
    sole_member(group)
    (entry,) = listed([group], version)
    assert entry.protocol_type == "custom"
    if version >= 4:
        assert entry.group_state == "Stable"
    if version >= 5:
        assert entry.group_type == "classic"


def test_list_filters_ignore_case_and_combine(cluster, topic):
    groups = classic, consumer, offsets_only = [Group(cluster) for _ in range(3)]
    sole_member(classic)
    offsets_only.commit(topic, 1)
    member = ConsumerMember(consumer, topic)
    member.join()
    settle([member], [1])

    def kinds(**filters):
        return [(e.group_type, e.group_state, e.protocol_type) for e in listed(groups, **filters)]

    everything = [
        ("classic", "Stable", "custom"),
        ("consumer", "Stable", "consumer"),
        ("classic", "Empty", ""),
    ]
    assert kinds() == everything
    assert kinds(states_filter=["STABLE"]) == everything[:2]
    assert kinds(types_filter=["Consumer"]) == [everything[1]]
    assert kinds(states_filter=["empty"], types_filter=["classic"]) == [everything[2]]
    assert kinds(states_filter=["no such state"]) == []


@pytest.mark.parametrize("version", SERVED_FOR_GROUPS["delete_groups"])
def test_only_an_empty_group_is_deleted_and_its_offsets_go_with_it(group, topic, version):
    assert group.delete(version) == ErrorCode.group_id_not_found
    member = sole_member(group)
    assert member.commit(topic, 5) == ErrorCode.none
    assert group.delete(version) == ErrorCode.non_empty_group
    member.leave()
    group.await_state("Empty", 0)
    assert group.delete(version) == ErrorCode.none
    assert (group.committed(topic), listed([group])) == (-1, [])


@pytest.mark.parametrize(("version", "expected"), [(5, 0), (6, ErrorCode.group_id_not_found)])
def test_unknown_group_is_described_as_dead(group, version, expected):
    described = group.describe(version)
    assert (described.error_code, described.group_state) == (expected, "Dead")
    assert (described.protocol_type, described.protocol_data, described.members) == ("", "", ())
