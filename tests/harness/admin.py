"""Creating topics, and asking a cluster who leads what."""

import time
import uuid
from dataclasses import dataclass
from typing import Any

from kio.schema.errors import ErrorCode

from harness.cluster import Cluster, Node, Settings
from harness.wait import until
from harness.wire import Message

TIMEOUT_MS = 60_000
METADATA_PARTITION = [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def metadata_of(node: Node, name: str) -> Message:
    """One broker's entry for a topic. Asking never creates it."""
    return node.call(
        "metadata",
        12,
        topics=[{"name": name, "topic_id": None}],
        allow_auto_topic_creation=False,
        include_topic_authorized_operations=False,
    ).topics[0]


@dataclass(frozen=True)
class Topic:
    cluster: Cluster
    name: str
    id: uuid.UUID

    def partitions(self) -> list[Message]:
        entry = metadata_of(self.cluster.live_brokers[0], self.name)
        return sorted(entry.partitions, key=lambda partition: partition.partition_index)

    def leader(self, partition: int = 0) -> Node:
        return self.cluster.nodes[self.partitions()[partition].leader_id]

    def follower(self) -> Node:
        """A broker that does not lead partition 0."""
        leader = self.leader()
        return next(node for node in self.cluster.live_brokers if node is not leader)

    def delete(self) -> None:
        answer = self.cluster.call("delete_topics", 5, topic_names=[self.name], timeout=TIMEOUT_MS)
        _require_success(f"deleting {self.name}", answer.responses[0])
        await_absent(self.cluster, self.name)


def creatable(
    name: str, partitions: int = 1, replicas: int = 3, settings: Settings | None = None
) -> dict[str, Any]:
    """A topic's entry in CreateTopics."""
    return {
        "name": name,
        "num_partitions": partitions,
        "replication_factor": replicas,
        "assignments": [],
        "configs": [{"name": key, "value": str(value)} for key, value in (settings or {}).items()],
    }


def create_topic(
    cluster: Cluster, partitions: int = 1, replicas: int = 3, settings: Settings | None = None
) -> Topic:
    """A new topic, ready for use. It states its minimum ISR, as the products' defaults differ."""
    stated: Settings = {"min.insync.replicas": min(2, replicas), **(settings or {})}
    entry = creatable(unique("topic"), partitions, replicas, stated)
    answer = cluster.call("create_topics", 7, topics=[entry], timeout=TIMEOUT_MS)
    _require_success(f"creating {entry['name']}", answer.topics[0])
    return await_topic(cluster, entry["name"])


def place_topic(cluster: Cluster, replicas: list[int], partitions: int = 1) -> Topic:
    """A new topic with every partition on these brokers, and a minimum ISR of one."""
    entry = creatable(unique("topic"), -1, -1, {"min.insync.replicas": 1})
    entry["assignments"] = [
        {"partition_index": index, "broker_ids": replicas} for index in range(partitions)
    ]
    answer = cluster.call("create_topics", 7, topics=[entry], timeout=TIMEOUT_MS)
    _require_success(f"creating {entry['name']}", answer.topics[0])
    return await_topic(cluster, entry["name"])


def await_topic(cluster: Cluster, name: str) -> Topic:
    """Waits until all live brokers agree on the leaders, are in their ISRs, and serve."""
    until(f"{name} is settled", lambda: _is_settled(cluster, name), interval_seconds=0.01)
    return Topic(cluster, name, metadata_of(cluster.live_brokers[0], name).topic_id)


def await_absent(cluster: Cluster, name: str) -> None:
    def absent() -> bool:
        codes = {metadata_of(node, name).error_code for node in cluster.live_brokers}
        return codes == {ErrorCode.unknown_topic_or_partition}

    until(f"no broker knows {name}", absent)


def active_controller(cluster: Cluster) -> Node:
    def probe() -> Node | None:
        answer = cluster.call("describe_quorum", 0, topics=METADATA_PARTITION)
        if answer.error_code or answer.topics[0].partitions[0].error_code:
            return None
        return cluster.nodes.get(answer.topics[0].partitions[0].leader_id)

    return until("the quorum has a leader", probe)


def await_voters(cluster: Cluster) -> None:
    """Waits until every controller has been heard from since this call, and has caught up."""
    since_ms = time.time() * 1e3

    def probe() -> bool:
        topics = cluster.call("describe_quorum", 1, topics=METADATA_PARTITION).topics
        voters = topics[0].partitions[0].current_voters if topics else ()
        return bool(voters) and all(it.last_caught_up_timestamp >= since_ms for it in voters)

    until("every controller has caught up", probe)


def coordinator(cluster: Cluster, group: str) -> Node:
    """The group's coordinator, once it has loaded its state."""

    def probe() -> Node | None:
        found = cluster.call("find_coordinator", 3, key=group)
        if found.error_code:
            return None
        node = cluster.nodes[found.node_id]
        return None if node.call("offset_fetch", 7, group_id=group, topics=[]).error_code else node

    return until(f"{group} has a coordinator", probe)


def _require_success(action: str, result: Message) -> None:
    if result.error_code:
        raise RuntimeError(f"{action}: {result.error_code.name}: {result.error_message}")


def _is_settled(cluster: Cluster, name: str) -> bool:
    cluster.require_running()
    live = {node.id for node in cluster.live_brokers}
    views = set()
    for node in cluster.live_brokers:
        entry = metadata_of(node, name)
        if entry.error_code or any(
            p.leader_id not in live or set(p.isr_nodes) != live & set(p.replica_nodes)
            for p in entry.partitions
        ):
            return False
        views.add(frozenset((p.partition_index, p.leader_id) for p in entry.partitions))
        led = [p.partition_index for p in entry.partitions if p.leader_id == node.id]
        if led and not _serves(node, name, led):
            return False
    return len(views) == 1


def _serves(node: Node, name: str, partitions: list[int]) -> bool:
    latest = [{"partition_index": index, "timestamp": -1} for index in partitions]
    answer = node.call(
        "list_offsets", 1, replica_id=-1, topics=[{"name": name, "partitions": latest}]
    )
    return not any(partition.error_code for partition in answer.topics[0].partitions)
