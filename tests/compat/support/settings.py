"""Reading and changing the settings of topics and brokers, over the wire."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kio.schema.errors import ErrorCode

from harness.admin import Topic
from harness.cluster import Cluster, Node, Settings
from harness.wait import until
from harness.wire import Message

TOPIC, BROKER, GROUP = 2, 4, 32
FROM_TOPIC, FROM_BROKER, FROM_ALL_BROKERS, FROM_FILE, FROM_DEFAULT = range(1, 6)
FROM_GROUP = 8
SET, DELETE, APPEND, SUBTRACT = range(4)

# A key, an operation and a value.
Edit = tuple[str, int, str | None]


def describe_configs(
    node: Node, kind: int, name: str, keys: list[str] | None = None, version: int = 4, **fields: Any
) -> Message:
    resource = {"resource_type": kind, "resource_name": name, "configuration_keys": keys}
    (result,) = node.call("describe_configs", version, resources=[resource], **fields).results
    assert (result.resource_type, result.resource_name) == (kind, name)
    return result


def overrides(topic: Topic, node: Node | None = None) -> dict[str, str]:
    configs = describe_configs(node or topic.leader(), TOPIC, topic.name).configs
    return {it.name: it.value for it in configs if it.config_source == FROM_TOPIC}


def await_overrides(topic: Topic, expected: Settings) -> None:
    wanted = {key: str(value) for key, value in expected.items()}
    until(
        f"every broker has {wanted} for {topic.name}",
        lambda: all(overrides(topic, node) == wanted for node in topic.cluster.live_brokers),
    )


def resource(kind: int, name: str, *edits: Edit) -> dict[str, Any]:
    configs = [{"name": key, "config_operation": op, "value": value} for key, op, value in edits]
    return {"resource_type": kind, "resource_name": name, "configs": configs}


def edit(
    node: Node, kind: int, name: str, *edits: Edit, version: int = 1, validate_only: bool = False
) -> ErrorCode:
    resources = [resource(kind, name, *edits)]
    (result,) = node.call(
        "incremental_alter_configs", version, resources=resources, validate_only=validate_only
    ).responses
    assert (result.resource_type, result.resource_name) == (kind, name)
    return ErrorCode(result.error_code)


def change(topic: Topic, settings: Settings) -> None:
    """Sets these on the topic, and waits until every broker knows."""
    before = overrides(topic)
    edits = [(key, SET, str(value)) for key, value in settings.items()]
    assert edit(topic.leader(), TOPIC, topic.name, *edits) == ErrorCode.none
    await_overrides(topic, {**before, **settings})


@contextmanager
def for_brokers(cluster: Cluster, node: Node | None, settings: Settings) -> Iterator[None]:
    """Sets these on one broker or on all, and takes them away again."""
    name, source = (str(node.id), FROM_BROKER) if node else ("", FROM_ALL_BROKERS)
    nodes = [node] if node else cluster.live_brokers

    def held(node: Node) -> set[str]:
        result = describe_configs(node, BROKER, str(node.id), [*settings], include_synonyms=True)
        layers = (layer for config in result.configs for layer in config.synonyms)
        return {layer.name for layer in layers if layer.source == source}

    edits = [(key, SET, str(value)) for key, value in settings.items()]
    assert edit(nodes[0], BROKER, name, *edits) == ErrorCode.none
    try:
        until("the brokers have the settings", lambda: all(held(n) == {*settings} for n in nodes))
        yield
    finally:
        edit(nodes[0], BROKER, name, *((key, DELETE, None) for key in settings))
        until("the settings are gone", lambda: not any(held(n) for n in nodes))
