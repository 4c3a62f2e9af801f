"""A row for each way into each API: what it needs, and how it refuses."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kio.schema.errors import ErrorCode

from compat.security.support import acls, users
from compat.security.support.acls import Acl, Kind, Operation
from compat.security.support.needs import Need, cluster, group, topic, transaction
from compat.security.support.scene import CONFIDENTIAL, Scene
from compat.support import batches, log, settings
from compat.support.groups import PATIENT_MS
from harness import admin, quotas
from harness.admin import TIMEOUT_MS

Fields = dict[str, Any]

PUBLIC = ("api_versions", "sasl_handshake", "sasl_authenticate")
NO_SUCH_NODE = 99
_TRANSACTIONAL = 0x10


@dataclass(frozen=True)
class Row:
    api: str
    # The least that lets the request through. The first is checked first.
    needs: tuple[Need, ...]
    # Where clients look for the refusal: the first of these paths that the version has.
    at: str
    request: Callable[[Scene], Fields]
    way: str = ""
    since: int = 0
    upto: int = 99
    # The error for lack of the first need, if it is not that of its resource type.
    refusal: ErrorCode | None = None
    # What a permitted request may be answered with.
    outcomes: tuple[ErrorCode, ...] = (ErrorCode.none,)
    # A permitted request changes the scene's snapshot.
    changes: bool = False
    # Text that is in a permitted answer, and in no refusal.
    shows: Callable[[Scene], str] | None = None

    def __str__(self) -> str:
        return f"{self.api}-{self.way.replace(' ', '_')}" if self.way else self.api

    def error_without(self, need: Need) -> ErrorCode:
        if need == self.needs[0] and self.refusal is not None:
            return self.refusal
        return acls.REFUSALS[need.kind]


def _secret(_: Scene) -> str:
    return CONFIDENTIAL


def _topic_name(scene: Scene) -> str:
    return scene.topic.name


def _partitions(scene: Scene, name: str = "name", **fields: Any) -> list[Fields]:
    return [{name: scene.topic.name, "partitions": [{"partition_index": 0, **fields}]}]


def _indexes(scene: Scene) -> list[Fields]:
    return [{"name": scene.topic.name, "partition_indexes": [0]}]


def _metadata(topics: list[Fields] | None, create: bool = False) -> Fields:
    return {
        "topics": topics,
        "allow_auto_topic_creation": create,
        "include_cluster_authorized_operations": False,
        "include_topic_authorized_operations": False,
    }


def _all_topics(scene: Scene, topics: list[Fields] | None) -> Fields:
    assert scene.topic
    return _metadata(topics)


def transactional_produce(scene: Scene, sequence: int = 0) -> Fields:
    ids = scene.transaction
    producer = batches.Sequenced(ids["producer_id"], ids["producer_epoch"], sequence)
    data = batches.wrap(batches.records([b"v"]), 1, attributes=_TRANSACTIONAL, producer=producer)
    return {**log.produce_request(scene.topic, data), "transactional_id": ids["transactional_id"]}


def _follower_fetch(scene: Scene) -> Fields:
    replica = {"replica_id": NO_SUCH_NODE}
    return log.fetch_request(scene.topic, log.position(), **replica, replica_state=replica)


def _configs(kind: int, name: str, key: str) -> Fields:
    resource = {"resource_type": kind, "resource_name": name, "configuration_keys": [key]}
    return {"resources": [resource]}


def _edit(kind: int, name: str, key: str, scene: Scene) -> Fields:
    """The value is new, and too large to have any effect."""
    value = str(10**15 + int(scene.name[-8:], 16))
    resource = settings.resource(kind, name, (key, settings.SET, value))
    return {"resources": [resource], "validate_only": False}


def _replace(kind: int, name: str, key: str, scene: Scene) -> Fields:
    fields = _edit(kind, name, key, scene)
    configs = fields["resources"][0]["configs"]
    del configs[0]["config_operation"]
    # Kafka does not let this one go from the cluster's defaults.
    configs.append({"name": "min.insync.replicas", "value": "1"})
    return fields


def _member(scene: Scene) -> Fields:
    member = scene.member
    return {"group_id": member.group.id, "member_id": member.id}


def _offsets(scene: Scene, topics: list[Fields] | None) -> Fields:
    asked = {"group_id": scene.group.id, "topics": topics}
    return {**asked, "groups": [asked]}


def _commit(scene: Scene) -> Fields:
    topics = _partitions(scene, committed_offset=2, committed_metadata="")
    return {"group_id": scene.group.id, "member_id": "", "topics": topics}


def _addition(scene: Scene) -> Fields:
    return {**scene.producer, "topics": [{"name": scene.topic.name, "partitions": [0]}]}


def _after(_made: object, **fields: Any) -> Fields:
    """A request that names nothing, once the scene has something for it to find."""
    return fields


def _subscription(scene: Scene) -> bytes:
    name = scene.topic.name.encode()
    return struct.pack(f">hih{len(name)}si", 0, 1, len(name), name, -1)


_PRODUCED = "responses.partition_responses"
_FETCHED = "responses.partitions"
_PARTITIONS = "topics.partitions"
_HIDDEN = ErrorCode.none

_RECORDS = [
    Row(
        "produce",
        (topic("WRITE"),),
        _PRODUCED,
        lambda s: log.produce_request(s.topic, batches.batch(b"v")),
        changes=True,
    ),
    Row(
        "fetch",
        (topic("READ"),),
        _FETCHED,
        lambda s: log.fetch_request(s.topic, log.position()),
        shows=_secret,
    ),
    Row(
        "fetch",
        (cluster("CLUSTER_ACTION"),),
        _FETCHED,
        _follower_fetch,
        way="as a follower",
        refusal=ErrorCode.topic_authorization_failed,
        outcomes=(ErrorCode.not_leader_or_follower, ErrorCode.unknown_leader_epoch),
    ),
    Row(
        "list_offsets",
        (topic("DESCRIBE"),),
        _PARTITIONS,
        lambda s: {
            "replica_id": -1,
            "isolation_level": 0,
            "timeout": TIMEOUT_MS,
            "topics": _partitions(s, timestamp=log.LATEST),
        },
    ),
    *(
        Row(
            "offset_for_leader_epoch",
            (need,),
            _PARTITIONS,
            lambda s: {
                "topics": [
                    {"topic": s.topic.name, "partitions": [{"partition": 0, "leader_epoch": 0}]}
                ]
            },
            way=way,
            refusal=ErrorCode.topic_authorization_failed,
        )
        for way, need in {
            "as a consumer": topic("DESCRIBE") | cluster("CLUSTER_ACTION"),
            "as a follower": cluster("CLUSTER_ACTION") | topic("DESCRIBE"),
        }.items()
    ),
    *(
        Row(
            "init_producer_id",
            (need,),
            "",
            lambda s: _after(
                log.init_producer(s.cluster), transactional_id=None, transaction_timeout=1
            ),
            way=way,
            refusal=ErrorCode.cluster_authorization_failed,
        )
        for way, need in {
            "by any topic": topic("WRITE") | cluster("IDEMPOTENT_WRITE"),
            "by the cluster": cluster("IDEMPOTENT_WRITE") | topic("WRITE"),
        }.items()
    ),
    Row(
        "delete_records",
        (topic("DELETE"),),
        _PARTITIONS,
        lambda s: {"topics": _partitions(s, offset=1), "timeout": TIMEOUT_MS},
        changes=True,
    ),
]

_TOPICS = [
    Row(
        "metadata",
        (topic("DESCRIBE"),),
        "topics",
        lambda s: _metadata([{"name": s.topic.name, "topic_id": None}]),
        shows=lambda _: "leader_id",
    ),
    Row(
        "metadata",
        (topic("DESCRIBE"),),
        "topics",
        lambda s: _metadata([{"name": None, "topic_id": s.topic.id}]),
        way="by id",
        since=12,
        shows=_topic_name,
    ),
    *(
        Row(
            "metadata",
            (topic("DESCRIBE"),),
            "",
            request,
            way=way,
            since=since,
            upto=upto,
            refusal=_HIDDEN,
            shows=_topic_name,
        )
        for way, since, upto, request in [
            ("of all by an empty list", 0, 0, lambda s: _all_topics(s, [])),
            ("of all", 1, 99, lambda s: _all_topics(s, None)),
        ]
    ),
    Row(
        "describe_topic_partitions",
        (topic("DESCRIBE"),),
        "topics",
        lambda s: {"topics": [{"name": s.topic.name}]},
        shows=lambda _: "leader_id",
    ),
    Row(
        "describe_topic_partitions",
        (topic("DESCRIBE"),),
        "",
        lambda s: _after(s.topic, topics=[]),
        way="of all",
        refusal=_HIDDEN,
        shows=_topic_name,
    ),
    *(
        Row(
            "create_topics",
            (need,),
            "topics",
            lambda s: {"topics": [admin.creatable(s.absent, 1, 1)]},
            way=way,
            refusal=ErrorCode.topic_authorization_failed,
            changes=True,
        )
        for way, need in {
            "by the topic": topic("CREATE") | cluster("CREATE"),
            "by the cluster": cluster("CREATE") | topic("CREATE"),
        }.items()
    ),
    Row(
        "delete_topics",
        (topic("DELETE") | cluster("DELETE"),),
        "responses",
        lambda s: {
            "topic_names": [s.topic.name],
            "topics": [{"name": s.topic.name, "topic_id": None}],
            "timeout": TIMEOUT_MS,
        },
        changes=True,
    ),
    Row(
        "delete_topics",
        (topic("DELETE") | cluster("DELETE"),),
        "responses",
        lambda s: {"topics": [{"name": None, "topic_id": s.topic.id}], "timeout": TIMEOUT_MS},
        way="by id",
        since=6,
        changes=True,
    ),
    Row(
        "create_partitions",
        (topic("ALTER"),),
        "results",
        lambda s: {
            "topics": [{"name": s.topic.name, "count": 2, "assignments": None}],
            "timeout": TIMEOUT_MS,
            "validate_only": False,
        },
        changes=True,
    ),
]

_SETTINGS = [
    Row(
        "describe_configs",
        (topic("DESCRIBE_CONFIGS"),),
        "results",
        lambda s: _configs(settings.TOPIC, s.topic.name, "retention.ms"),
        way="of a topic",
        shows=_secret,
    ),
    Row(
        "describe_configs",
        (cluster("DESCRIBE_CONFIGS"),),
        "results",
        lambda s: _configs(settings.BROKER, str(s.node.id), "super.users"),
        way="of a broker",
        shows=lambda _: "super.users",
    ),
    Row(
        "alter_configs",
        (topic("ALTER_CONFIGS"),),
        "responses",
        lambda s: _replace(settings.TOPIC, s.topic.name, "retention.ms", s),
        way="of a topic",
        changes=True,
    ),
    Row(
        "alter_configs",
        (cluster("ALTER_CONFIGS"),),
        "responses",
        lambda s: _replace(settings.BROKER, "", "log.retention.bytes", s),
        way="of brokers",
        changes=True,
    ),
    Row(
        "incremental_alter_configs",
        (topic("ALTER_CONFIGS"),),
        "responses",
        lambda s: _edit(settings.TOPIC, s.topic.name, "retention.ms", s),
        way="of a topic",
        changes=True,
    ),
    Row(
        "incremental_alter_configs",
        (cluster("ALTER_CONFIGS"),),
        "responses",
        lambda s: _edit(settings.BROKER, "", "log.retention.bytes", s),
        way="of brokers",
        changes=True,
    ),
    Row("list_config_resources", (cluster("DESCRIBE_CONFIGS"),), "", lambda _: {}),
]

_CLUSTER = [
    # Anyone may learn the brokers, as from Metadata. Only the operations are held back.
    Row(
        "describe_cluster",
        (cluster("DESCRIBE"),),
        "",
        lambda _: {"include_cluster_authorized_operations": True, "include_fenced_brokers": False},
        refusal=_HIDDEN,
        shows=lambda _: f"cluster_authorized_operations={1 << Operation.DESCRIBE})",
    ),
    Row(
        "describe_quorum",
        (cluster("DESCRIBE"),),
        "",
        lambda _: {"topics": admin.METADATA_PARTITION},
        shows=lambda _: "replica_id",
    ),
    Row(
        "unregister_broker",
        (cluster("ALTER"),),
        "",
        lambda _: {"broker_id": NO_SUCH_NODE},
        outcomes=(ErrorCode.broker_id_not_registered,),
    ),
    Row(
        "elect_leaders",
        (cluster("ALTER"),),
        "|replica_election_results.partition_result",
        lambda s: {
            "election_type": 0,
            "topic_partitions": [{"topic": s.topic.name, "partitions": [0]}],
        },
        outcomes=(ErrorCode.election_not_needed,),
    ),
    Row(
        "alter_partition_reassignments",
        (cluster("ALTER"),),
        "",
        lambda s: {"topics": _partitions(s, replicas=[s.node.id])},
    ),
    Row("list_partition_reassignments", (cluster("DESCRIBE"),), "", lambda _: {"topics": None}),
    Row(
        "describe_log_dirs",
        (cluster("DESCRIBE"),),
        "",
        lambda s: {"topics": [{"topic": s.topic.name, "partitions": [0]}]},
        way="without an error field",
        upto=2,
        refusal=_HIDDEN,
        shows=_topic_name,
    ),
    Row(
        "describe_log_dirs",
        (cluster("DESCRIBE"),),
        "",
        lambda s: {"topics": [{"topic": s.topic.name, "partitions": [0]}]},
        since=3,
        shows=_topic_name,
    ),
    Row(
        "alter_replica_log_dirs",
        (cluster("ALTER"),),
        "results.partitions",
        lambda s: {
            "dirs": [
                {"path": str(s.node.data), "topics": [{"name": s.topic.name, "partitions": [0]}]}
            ]
        },
    ),
]

_GROUPS = [
    Row(
        "find_coordinator",
        (group("DESCRIBE"),),
        "|coordinators",
        lambda s: {"key": s.group.id, "coordinator_keys": [s.group.id]},
        way="of a group",
        shows=lambda s: f"port={s.node.port}",
    ),
    Row(
        "join_group",
        (group("READ"),),
        "",
        lambda s: {
            "group_id": s.group.id,
            "member_id": "",
            # A static member is let in at its first request.
            "group_instance_id": "instance",
            "session_timeout": PATIENT_MS,
            "rebalance_timeout": PATIENT_MS,
            "protocol_type": "consumer",
            "protocols": [{"name": "range", "metadata": _subscription(s)}],
        },
        changes=True,
    ),
    Row(
        "sync_group",
        (group("READ"),),
        "",
        lambda s: {
            **_member(s),
            "generation_id": s.member.generation,
            "protocol_type": "custom",
            "protocol_name": "first",
            "assignments": [],
        },
        shows=lambda _: "share",
    ),
    Row(
        "heartbeat",
        (group("READ"),),
        "",
        lambda s: {**_member(s), "generation_id": s.member.generation},
    ),
    Row(
        "leave_group",
        (group("READ"),),
        "",
        lambda s: {**_member(s), "members": [{"member_id": s.member.id}]},
        changes=True,
    ),
    Row(
        "consumer_group_heartbeat",
        (group("READ"), topic("DESCRIBE")),
        "",
        lambda s: {
            "group_id": s.group.id,
            "member_id": s.name,
            "member_epoch": 0,
            "rebalance_timeout": PATIENT_MS,
            "subscribed_topic_names": [s.topic.name],
            "topic_partitions": [],
        },
        changes=True,
    ),
    Row(
        "consumer_group_describe",
        (group("DESCRIBE"), topic("DESCRIBE")),
        "groups",
        lambda s: {"group_ids": [s.consumer.group.id], "include_authorized_operations": False},
        shows=_topic_name,
    ),
    Row(
        "describe_groups",
        (group("DESCRIBE"),),
        "groups",
        lambda s: {"groups": [s.member.group.id], "include_authorized_operations": False},
        shows=lambda s: s.member.id,
    ),
    *(
        Row(
            "list_groups",
            (need,),
            "",
            lambda s: _after(s.group),
            way=way,
            refusal=_HIDDEN,
            shows=lambda s: s.group.id,
        )
        for way, need in {
            "by the group": group("DESCRIBE") | cluster("DESCRIBE"),
            "by the cluster": cluster("DESCRIBE") | group("DESCRIBE"),
        }.items()
    ),
    Row(
        "delete_groups",
        (group("DELETE"),),
        "results",
        lambda s: {"groups_names": [s.group.id]},
        changes=True,
    ),
    Row("offset_commit", (group("READ"), topic("READ")), _PARTITIONS, _commit, changes=True),
    Row(
        "offset_fetch",
        (group("DESCRIBE"), topic("DESCRIBE")),
        f"groups||{_PARTITIONS}",
        lambda s: _offsets(s, _indexes(s)),
        shows=_secret,
    ),
    Row(
        "offset_delete",
        (group("DELETE"), topic("READ")),
        "",
        lambda s: {"group_id": s.group.id, "topics": _partitions(s)},
        changes=True,
    ),
]

_ACCESS = [
    Row(
        "describe_acls",
        (cluster("DESCRIBE"),),
        "",
        lambda s: Acl(f"User:{s.bystander.user}").filter(),
        shows=_secret,
    ),
    Row(
        "create_acls",
        (cluster("ALTER"),),
        "results",
        lambda s: {
            "creations": [acls.allow(s.bystander.user, Operation.ALL, Kind.CLUSTER).creation()]
        },
        changes=True,
    ),
    Row(
        "delete_acls",
        (cluster("ALTER"),),
        "filter_results",
        lambda s: {"filters": [Acl(f"User:{s.bystander.user}").filter()]},
        changes=True,
        shows=_secret,
    ),
    Row(
        "describe_user_scram_credentials",
        (cluster("DESCRIBE"),),
        "",
        lambda s: {"users": [{"name": s.bystander.user}]},
        shows=lambda _: f"iterations={users.ITERATIONS}",
    ),
    Row(
        "alter_user_scram_credentials",
        (cluster("ALTER"),),
        "results",
        lambda s: {"deletions": [], "upsertions": [users.upsertion(s.bystander, 5000)]},
        changes=True,
    ),
    Row(
        "describe_client_quotas",
        (cluster("DESCRIBE_CONFIGS"),),
        "",
        lambda s: {
            "components": [quotas.component(quotas.USER, quotas.EXACT, s.bystander.user)],
            "strict": False,
        },
        shows=_secret,
    ),
    Row(
        "alter_client_quotas",
        (cluster("ALTER_CONFIGS"),),
        "entries",
        lambda s: {
            "entries": [quotas.entry({quotas.USER: s.bystander.user}, {quotas.FETCH: None})],
            "validate_only": False,
        },
        changes=True,
    ),
]

TRANSACTIONS = [
    Row(
        "find_coordinator",
        (transaction("DESCRIBE"),),
        "|coordinators",
        lambda s: {
            "key_type": 1,
            "key": s.producer["transactional_id"],
            "coordinator_keys": [s.producer["transactional_id"]],
        },
        way="of a transaction",
        since=1,
        shows=lambda s: f"port={s.node.port}",
    ),
    Row(
        "init_producer_id",
        (transaction("WRITE"),),
        "",
        lambda s: {"transactional_id": s.producer["transactional_id"], "transaction_timeout": 5000},
        way="with a transactional id",
        changes=True,
    ),
    Row(
        "produce",
        (transaction("WRITE"), topic("WRITE")),
        _PRODUCED,
        transactional_produce,
        way="in a transaction",
        changes=True,
    ),
    Row(
        "add_partitions_to_txn",
        (transaction("WRITE"), topic("WRITE")),
        "results_by_topic_v3_and_below.results_by_partition",
        lambda s: {f"v3_and_below_{key}": value for key, value in _addition(s).items()},
        way="from a client",
        upto=3,
        changes=True,
    ),
    Row(
        "add_partitions_to_txn",
        (cluster("CLUSTER_ACTION"),),
        "",
        lambda s: {"transactions": [_addition(s)]},
        way="from a broker",
        since=4,
        changes=True,
    ),
    Row(
        "add_offsets_to_txn",
        (transaction("WRITE"), group("READ")),
        "",
        lambda s: {**s.producer, "group_id": s.group.id},
        changes=True,
    ),
    Row(
        "txn_offset_commit",
        (transaction("WRITE"), group("READ"), topic("READ")),
        _PARTITIONS,
        lambda s: {**s.transaction, **_commit(s)},
        changes=True,
    ),
    Row(
        "end_txn",
        (transaction("WRITE"),),
        "",
        lambda s: {**s.transaction, "committed": True},
        changes=True,
    ),
    *(
        Row(
            "write_txn_markers",
            (need,),
            "markers.topics.partitions",
            lambda s: {
                "markers": [
                    {
                        "producer_id": s.producer["producer_id"],
                        "producer_epoch": s.producer["producer_epoch"],
                        "transaction_result": False,
                        "coordinator_epoch": 0,
                        "topics": _indexes(s),
                    }
                ]
            },
            way=way,
            changes=True,
        )
        for way, need in {
            "from a broker": cluster("CLUSTER_ACTION") | cluster("ALTER"),
            "from an operator": cluster("ALTER") | cluster("CLUSTER_ACTION"),
        }.items()
    ),
    Row("describe_producers", (topic("READ"),), _PARTITIONS, lambda s: {"topics": _indexes(s)}),
    Row(
        "describe_transactions",
        (transaction("DESCRIBE"),),
        "transaction_states",
        lambda s: {"transactional_ids": [s.transaction["transactional_id"]]},
        shows=lambda _: "Ongoing",
    ),
    Row(
        "list_transactions",
        (transaction("DESCRIBE"),),
        "",
        lambda s: _after(s.producer),
        refusal=_HIDDEN,
        shows=lambda s: str(s.producer["transactional_id"]),
    ),
]

ROWS = [*_RECORDS, *_TOPICS, *_SETTINGS, *_CLUSTER, *_GROUPS, *_ACCESS, *TRANSACTIONS]
