"""All that clients can see of a cluster's stored state, as JSON. A restart changes none of it."""

import dataclasses
import hashlib
import json
from enum import Enum
from typing import Any

from compat.security.support import acls
from compat.support import batches, log, settings
from compat.support.transactions import READ_COMMITTED
from harness import admin
from harness.admin import Topic
from harness.cluster import Cluster, Node
from harness.wait import until
from harness.wire import Message


def of(cluster: Cluster) -> dict[str, Any]:
    listed = cluster.call("metadata", 12, topics=None, include_topic_authorized_operations=False)
    topics = [admin.await_topic(cluster, it.name) for it in listed.topics]
    own = [it for it in topics if not it.name.startswith("__")]
    users = cluster.call("describe_user_scram_credentials", 0, users=None).results
    quotas = cluster.call("describe_client_quotas", 1, components=[], strict=False).entries
    return {
        "cluster": listed.cluster_id,
        "topics": {it.name: _topic(it) for it in topics},
        "replicas": {
            f"{topic.name}-{it.partition_index} on {id_}": _replica(
                topic, it.partition_index, cluster.nodes[id_]
            )
            for topic in own
            for it in topic.partitions()
            for id_ in it.replica_nodes
        },
        "producers": {it.name: _producers(it) for it in own},
        "broker settings": {str(it.id): _dynamic_settings(it) for it in cluster.brokers},
        "group settings": _group_settings(cluster.brokers[0]),
        "users": _lines(users),
        "acls": _lines(cluster.call("describe_acls", 3, **acls.Acl().filter()).resources),
        "quotas": _lines(quotas),
        "groups": {it.group_id: _group(cluster, it) for it in _listed(cluster, "groups", 5)},
        "transactions": _lines(
            [_transaction(cluster, it) for it in _listed(cluster, "transactions", 0)]
        ),
    }


def _plain(value: Any) -> Any:
    """Lists are sorted, as answers give them in any order."""
    if dataclasses.is_dataclass(value):
        return {it.name: _plain(getattr(value, it.name)) for it in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        return sorted(map(_plain, value), key=json.dumps)
    return value.name if isinstance(value, Enum) else str(value)


def _lines(messages: Any) -> list[str]:
    return [json.dumps(it).replace('"', "") for it in _plain(messages)]


def _topic(topic: Topic) -> dict[str, Any]:
    replicas = [" ".join(map(str, it.replica_nodes)) for it in topic.partitions()]
    return {"id": str(topic.id), "replicas": replicas, "settings": settings.overrides(topic)}


def _replica(topic: Topic, partition: int, node: Node) -> str:
    """Read from that broker itself, so that the others cannot stand in for it."""

    def fetch(offset: int, **fields: Any) -> Message:
        position = log.position(offset, partition, partition_max_bytes=1 << 24)
        request = log.fetch_request(topic, position, rack_id=node.rack, **fields)
        return log.fetched(node.call("fetch", 12, **request))

    def bound(which: int) -> int:
        asked = [{"partition_index": partition, "timestamp": which}]
        answer = topic.leader(partition).call(
            "list_offsets", 1, replica_id=-1, topics=[{"name": topic.name, "partitions": asked}]
        )
        return int(answer.topics[0].partitions[0].offset)

    until(f"{topic.name}-{partition} has an end", lambda: bound(log.LATEST) >= 0)
    start, end = bound(log.EARLIEST), bound(log.LATEST)
    until(f"broker {node.id} knows the end", lambda: fetch(start).high_watermark == end)
    digest, offset, records, epochs = hashlib.sha256(), start, 0, set()
    while offset < end:
        served = list(batches.parse(fetch(offset).records or b""))
        assert served, f"broker {node.id} serves nothing of {topic.name} at {offset}"
        for batch in served:
            digest.update(repr((batch.base_offset, batch.max_timestamp, batch.body)).encode())
            records += len(list(batch.entries()))
            epochs.add(batch.leader_epoch)
        offset = served[-1].base_offset + served[-1].last_offset_delta + 1
    committed = fetch(start, isolation_level=READ_COMMITTED)
    aborted = sorted(
        (it.first_offset, it.producer_id) for it in committed.aborted_transactions or ()
    )
    digest.update(repr(aborted).encode())
    return (
        f"offsets {start} to {end}, stable to {committed.last_stable_offset}, {records} records, "
        f"epochs {sorted(epochs)}, {len(aborted)} aborted, digest {digest.hexdigest()[:16]}"
    )


def _producers(topic: Topic) -> list[str]:
    asked = [{"name": topic.name, "partition_indexes": [0]}]
    answer = topic.leader().call("describe_producers", 0, topics=asked)
    return _lines(answer.topics[0].partitions[0].active_producers)


def _group_settings(node: Node) -> dict[str, dict[str, str]]:
    listed = node.call("list_config_resources", 1, resource_types=[settings.GROUP])
    return {
        group.resource_name: {
            it.name: it.value
            for it in settings.describe_configs(node, settings.GROUP, group.resource_name).configs
            if it.config_source == settings.FROM_GROUP
        }
        for group in listed.config_resources
    }


def _dynamic_settings(node: Node) -> dict[str, str]:
    sources = (settings.FROM_BROKER, settings.FROM_ALL_BROKERS)
    configs = settings.describe_configs(node, settings.BROKER, str(node.id)).configs
    return {it.name: it.value for it in configs if it.config_source in sources}


def _listed(cluster: Cluster, kind: str, version: int) -> list[Message]:
    empty = {
        "groups": ("states_filter", "types_filter"),
        "transactions": ("state_filters", "producer_id_filters"),
    }[kind]

    def probe() -> list[Message] | None:
        filters: dict[str, Any] = {name: [] for name in empty}
        answers = [node.call(f"list_{kind}", version, **filters) for node in cluster.brokers]
        return None if any(it.error_code for it in answers) else answers

    answers = until(f"the {kind} are loaded", probe)
    return [
        it for one in answers for it in (one.groups if kind == "groups" else one.transaction_states)
    ]


def _group(cluster: Cluster, listed: Message) -> dict[str, list[str]]:
    name, node = listed.group_id, admin.coordinator(cluster, listed.group_id)
    plain = {"include_authorized_operations": False}
    if listed.group_type.lower() == "consumer":
        described = node.call("consumer_group_describe", 1, group_ids=[name], **plain)
    else:
        described = node.call("describe_groups", 6, groups=[name], **plain)
    offsets = node.call("offset_fetch", 7, group_id=name, topics=None)
    return {"state": _lines(described.groups), "offsets": _lines(offsets.topics)}


def _transaction(cluster: Cluster, listed: Message) -> Message:
    found = cluster.call("find_coordinator", 3, key=listed.transactional_id, key_type=1)
    ids = [listed.transactional_id]
    answer = cluster.nodes[found.node_id].call("describe_transactions", 0, transactional_ids=ids)
    return answer.transaction_states[0]
