"""Acting as a group's members and as its operator, over the wire."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kio.schema.errors import ErrorCode

from harness import admin
from harness.admin import Topic
from harness.cluster import Cluster
from harness.wait import until
from harness.wire import Connection, Message, Pending

# Beyond every deadline of a case, so only a case that shortens a timeout sees it expire.
PATIENT_MS = 600_000


class Group:
    """A group id, by default a new one, and its coordinator."""

    def __init__(self, cluster: Cluster, name: str = "") -> None:
        self.id = name or admin.unique("group")
        self.cluster = cluster
        self.coordinator = admin.coordinator(cluster, self.id)

    def call(self, api: str, version: int, /, **fields: Any) -> Message:
        return self.coordinator.call(api, version, **{"group_id": self.id, **fields})

    def commit(
        self,
        topic: Topic,
        offset: int,
        version: int = 9,
        partition: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> ErrorCode:
        """Commits partition 0, as an outsider unless `fields` name a member."""
        entry = {
            "partition_index": 0,
            "committed_offset": offset,
            "committed_metadata": "",
            **(partition or {}),
        }
        topics = [{"name": topic.name, "partitions": [entry]}]
        answer = self.call("offset_commit", version, **{"member_id": "", **fields}, topics=topics)
        return ErrorCode(answer.topics[0].partitions[0].error_code)

    def fetch_offsets(self, topics: Any, version: int = 9, **member: Any) -> Message:
        """The group's part of the answer, which moved into a list in version 8."""
        groups = [{"group_id": self.id, "topics": topics, **member}]
        answer = self.call("offset_fetch", version, topics=topics, groups=groups)
        return answer.groups[0] if version >= 8 else answer

    def commit_of(self, topic: Topic, version: int = 9) -> Message:
        answer = self.fetch_offsets([{"name": topic.name, "partition_indexes": [0]}], version)
        return answer.topics[0].partitions[0]

    def committed(self, topic: Topic) -> int:
        return int(self.commit_of(topic).committed_offset)

    def describe(self, version: int = 6) -> Message:
        return self.coordinator.call(
            "describe_groups", version, groups=[self.id], include_authorized_operations=False
        ).groups[0]

    def describe_consumers(self, version: int = 1) -> Message:
        return self.coordinator.call(
            "consumer_group_describe",
            version,
            group_ids=[self.id],
            include_authorized_operations=False,
        ).groups[0]

    def delete(self, version: int = 2) -> ErrorCode:
        answer = self.coordinator.call("delete_groups", version, groups_names=[self.id])
        return ErrorCode(answer.results[0].error_code)

    def await_state(self, state: str, members: int) -> Message:
        """Waits for a state and a size, under whichever protocol the group uses."""

        def probe() -> Message:
            described = self.describe()
            if described.error_code == ErrorCode.group_id_not_found:
                described = self.describe_consumers()
            reached = (described.group_state, len(described.members)) == (state, members)
            return described if reached else None

        return until(f"{self.id} is {state} with {members} members", probe)


@dataclass
class ClassicMember:
    """Joins and syncs in two steps each, as the coordinator holds those answers back."""

    group: Group
    instance_id: str | None = None
    id: str = ""
    generation: int = -1
    _waiting: tuple[Connection, Pending] | None = None

    def start_join(self, version: int = 9, **fields: Any) -> None:
        defaults = {
            "session_timeout": PATIENT_MS,
            "rebalance_timeout": PATIENT_MS,
            # Any type but "consumer" leaves the coordinator no reason to read the metadata.
            "protocol_type": "custom",
            "protocols": [{"name": "first", "metadata": b"subscription"}],
        }
        self._send("join_group", version, **defaults | fields)

    def finish_join(self) -> Message:
        answer = self.finish()
        if answer.error_code in (ErrorCode.none, ErrorCode.member_id_required):
            self.id, self.generation = answer.member_id, answer.generation_id
        return answer

    def try_join(self, version: int = 9, **fields: Any) -> Message:
        self.start_join(version, **fields)
        return self.finish_join()

    def join(self, version: int = 9, **fields: Any) -> Message:
        answer = self.try_join(version, **fields)
        if answer.error_code == ErrorCode.member_id_required:
            return self.try_join(version, **fields)
        return answer

    def start_sync(self, shares: Mapping[str, bytes], version: int = 5, **fields: Any) -> None:
        defaults = {
            "generation_id": self.generation,
            "protocol_type": "custom",
            "protocol_name": "first",
            "assignments": [{"member_id": id_, "assignment": it} for id_, it in shares.items()],
        }
        self._send("sync_group", version, **defaults | fields)

    def sync(self, shares: Mapping[str, bytes], version: int = 5, **fields: Any) -> Message:
        self.start_sync(shares, version, **fields)
        return self.finish()

    def finish(self) -> Message:
        assert self._waiting is not None
        connection, pending = self._waiting
        with connection:
            return connection.receive(pending)

    def heartbeat(self, version: int = 4, **fields: Any) -> ErrorCode:
        self._send("heartbeat", version, **{"generation_id": self.generation, **fields})
        return ErrorCode(self.finish().error_code)

    def leave(self, version: int = 5) -> Message:
        members = [{"member_id": self.id, "group_instance_id": self.instance_id}]
        return self.group.call("leave_group", version, member_id=self.id, members=members)

    def commit(self, topic: Topic, offset: int, **fields: Any) -> ErrorCode:
        identity: dict[str, Any] = {
            "member_id": self.id,
            "generation_id_or_member_epoch": self.generation,
        }
        return self.group.commit(topic, offset, **identity | fields)

    def _send(self, api: str, version: int, **fields: Any) -> None:
        identity = {
            "group_id": self.group.id,
            "member_id": self.id,
            "group_instance_id": self.instance_id,
        }
        connection = self.group.coordinator.connect()
        self._waiting = connection, connection.send(api, version, **identity | fields)


def sole_member(group: Group, instance_id: str | None = None, **fields: Any) -> ClassicMember:
    """Makes an empty group stable with one classic member."""
    member = ClassicMember(group, instance_id)
    joined = member.join(**fields)
    synced = member.sync({member.id: b"share"}, protocol_type=joined.protocol_type)
    assert (joined.error_code, synced.error_code) == (ErrorCode.none, ErrorCode.none)
    return member


@dataclass
class ConsumerMember:
    """A member under KIP-848, which follows one topic."""

    group: Group
    topic: Topic
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    epoch: int = 0
    assigned: frozenset[int] = frozenset()

    def heartbeat(self, version: int = 1, **fields: Any) -> Message:
        defaults = {"member_id": self.id, "member_epoch": self.epoch, "topic_partitions": None}
        answer = self.group.call("consumer_group_heartbeat", version, **defaults | fields)
        if not answer.error_code:
            self.id, self.epoch = answer.member_id, answer.member_epoch
            if answer.assignment is not None:
                topics = answer.assignment.topic_partitions
                assert {entry.topic_id for entry in topics} <= {self.topic.id}
                self.assigned = frozenset(index for entry in topics for index in entry.partitions)
        return answer

    def join(self, version: int = 1, **fields: Any) -> Message:
        defaults = {
            "member_epoch": 0,
            "rebalance_timeout": PATIENT_MS,
            "subscribed_topic_names": [self.topic.name],
            "topic_partitions": [],
        }
        return self.heartbeat(version, **defaults | fields)

    def acknowledge(self) -> Message:
        """Reports owning exactly what was last assigned."""
        owned = [{"topic_id": self.topic.id, "partitions": sorted(self.assigned)}]
        return self.heartbeat(topic_partitions=owned if self.assigned else [])

    def commit(self, offset: int, **fields: Any) -> ErrorCode:
        identity: dict[str, Any] = {
            "member_id": self.id,
            "generation_id_or_member_epoch": self.epoch,
        }
        return self.group.commit(self.topic, offset, **identity | fields)


def settle(members: Sequence[ConsumerMember], sizes: Sequence[int]) -> None:
    """Heartbeats until the members hold so many partitions each, and no two hold the same."""

    def settled() -> bool:
        before = [member.assigned for member in members]
        for member in members:
            assert member.acknowledge().error_code == ErrorCode.none
        after = [member.assigned for member in members]
        assert sum(map(len, after)) == len(frozenset[int]().union(*after))
        return before == after and sorted(map(len, after)) == sorted(sizes)

    until(f"the members hold {sizes} partitions", settled)
