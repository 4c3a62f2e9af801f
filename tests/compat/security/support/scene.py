"""What a request of the tables is aimed at, and the state that it may or may not change."""

import itertools
from functools import cached_property
from typing import Any

from kio.schema.errors import ErrorCode

from compat.security.support import acls, users
from compat.security.support.acls import Acl, Kind, Operation
from compat.support import batches, log, settings
from compat.support.groups import PATIENT_MS, ClassicMember, ConsumerMember, Group, sole_member
from harness import admin, quotas
from harness.admin import Topic
from harness.cluster import Cluster
from harness.sasl import Login
from harness.wait import until
from harness.wire import Connection, Message

# It is in a record, in a commit and in a setting, and no refusal may show it.
CONFIDENTIAL = "31415926535"


class Scene:
    """Each part is made when a request first names it, and all names start with `name`."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.name = admin.unique("scene")
        self.absent = f"{self.name}-absent"
        self.node = cluster.brokers[0]

    @cached_property
    def topic(self) -> Topic:
        entry = admin.creatable(f"{self.name}-topic", 1, 1, {"retention.ms": CONFIDENTIAL})
        self.cluster.call("create_topics", 7, topics=[entry], timeout=admin.TIMEOUT_MS)
        topic = admin.await_topic(self.cluster, entry["name"])
        log.append(topic, batches.batch(CONFIDENTIAL.encode(), b"second"))
        return topic

    def _group(self, suffix: str) -> Group:
        group = Group(self.cluster)
        group.id = f"{self.name}-{suffix}"
        return group

    @cached_property
    def group(self) -> Group:
        """It has a commit and no member."""
        group = self._group("group")
        noted = {"committed_metadata": CONFIDENTIAL}
        assert group.commit(self.topic, 1, partition=noted) == ErrorCode.none
        return group

    @cached_property
    def member(self) -> ClassicMember:
        return sole_member(self._group("classic"))

    @cached_property
    def consumer(self) -> ConsumerMember:
        member = ConsumerMember(self._group("consumers"), self.topic)
        assert member.join().error_code == ErrorCode.none
        return member

    @cached_property
    def producer(self) -> dict[str, Any]:
        """The fields that name a transactional producer, with no transaction open."""
        name = f"{self.name}-producer"

        def probe() -> Message:
            if self.cluster.call("find_coordinator", 3, key=name, key_type=1).error_code:
                return None
            answer = self.cluster.call(
                "init_producer_id", 4, transactional_id=name, transaction_timeout=PATIENT_MS
            )
            return None if answer.error_code else answer

        given = until(f"{name} has a producer id", probe)
        ids = {"producer_id": given.producer_id, "producer_epoch": given.producer_epoch}
        return {"transactional_id": name, **ids}

    @cached_property
    def transaction(self) -> dict[str, Any]:
        """The same fields, once a transaction with the topic and the group is open."""
        fields = {**self.producer, "topics": [{"name": self.topic.name, "partitions": [0]}]}
        old = {f"v3_and_below_{key}": value for key, value in fields.items()}
        (added,) = self.cluster.call(
            "add_partitions_to_txn", 3, **old
        ).results_by_topic_v3_and_below
        assert added.results_by_partition[0].partition_error_code == ErrorCode.none
        answer = self.cluster.call("add_offsets_to_txn", 3, **self.producer, group_id=self.group.id)
        assert answer.error_code == ErrorCode.none
        return self.producer

    @cached_property
    def bystander(self) -> Login:
        """Another user, with an ACL and a quota."""
        user = users.User.create(self.cluster, f"{self.name}-bystander")
        user.allow(Operation.READ, Kind.TOPIC, CONFIDENTIAL)
        quotas.change(self.cluster, {quotas.USER: user.name}, {quotas.FETCH: int(CONFIDENTIAL)})
        return user.login

    def snapshot(self) -> dict[str, Any]:
        """What a super user sees of the cluster itself, and of all that has the scene's name."""
        _catch_up(self.cluster)
        with self.node.connect() as connection:
            return {
                **self._cluster_state(connection),
                **self._topic_state(connection),
                **self._group_state(connection),
                **self._access_state(connection),
                **self._transaction_state(connection),
            }

    def _cluster_state(self, connection: Connection) -> dict[str, Any]:
        defaults = {
            "resource_type": settings.BROKER,
            "resource_name": "",
            "configuration_keys": None,
        }
        return {
            "brokers": connection.call("metadata", 1, topics=[]).brokers,
            "broker settings": connection.call("describe_configs", 1, resources=[defaults]).results,
            "moves": connection.call("list_partition_reassignments", 0, topics=None).topics,
        }

    def _topic_state(self, connection: Connection) -> dict[str, Any]:
        asked = [{"name": name, "topic_id": None} for name in (f"{self.name}-topic", self.absent)]
        topics = connection.call(
            "metadata",
            12,
            topics=asked,
            allow_auto_topic_creation=False,
            include_topic_authorized_operations=False,
        ).topics
        state: dict[str, Any] = {"topics": {it.name: it for it in topics}}
        for name in (it.name for it in topics if not it.error_code):
            resource = {
                "resource_type": settings.TOPIC,
                "resource_name": name,
                "configuration_keys": ["retention.ms"],
            }
            state[f"{name} settings"] = connection.call("describe_configs", 1, resources=[resource])
            for end in (log.EARLIEST, log.LATEST):
                ends = [{"name": name, "partitions": [{"partition_index": 0, "timestamp": end}]}]
                state[f"{name} {end}"] = connection.call(
                    "list_offsets", 1, replica_id=-1, topics=ends
                )
        return state

    def _group_state(self, connection: Connection) -> dict[str, Any]:
        listed = (it.group_id for it in connection.call("list_groups", 0).groups)
        state = {}
        for name in filter(lambda name: name.startswith(self.name), listed):
            classic = connection.call("describe_groups", 0, groups=[name]).groups[0]
            (modern,) = connection.call(
                "consumer_group_describe", 0, group_ids=[name], include_authorized_operations=False
            ).groups
            offsets = connection.call(
                "offset_fetch", 7, group_id=name, topics=None, require_stable=True
            )
            members = {it.member_id for it in (*classic.members, *modern.members)}
            state[name] = members, offsets
        return state

    def _access_state(self, connection: Connection) -> dict[str, Any]:
        name = f"{self.name}-bystander"
        components = [quotas.component(quotas.USER, quotas.EXACT, name)]
        return {
            "acls": acls.described(self.cluster, Acl(f"User:{name}")),
            "users": connection.call("describe_user_scram_credentials", 0, users=[{"name": name}]),
            "quotas": connection.call(
                "describe_client_quotas", 1, components=components, strict=False
            ),
        }

    def _transaction_state(self, connection: Connection) -> dict[str, Any]:
        if "producer" not in vars(self):
            return {}
        names = [self.producer["transactional_id"]]
        return {
            "transactions": connection.call("describe_transactions", 0, transactional_ids=names)
        }


_marks = itertools.count(1)


def _catch_up(cluster: Cluster) -> None:
    """Once a broker shows this change, it shows all that the controller decided before it."""
    quotas.change(cluster, {quotas.CLIENT: "mark"}, {quotas.FETCH: next(_marks)})
