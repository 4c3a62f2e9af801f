"""Setting and reading clients' quotas."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from harness.cluster import Cluster, Node
from harness.wait import until
from harness.wire import Message

USER, CLIENT = "user", "client-id"
PRODUCE, FETCH, MUTATIONS = "producer_byte_rate", "consumer_byte_rate", "controller_mutation_rate"
EXACT, DEFAULT, NAMED_OR_DEFAULT = range(3)

# A name for each entity type. `None` is that type's default.
Entity = Mapping[str, str | None]
# `None` removes a quota.
Values = Mapping[str, float | None]


def entry(entity: Entity, values: Values) -> dict[str, Any]:
    """An entity's part of AlterClientQuotas."""
    return {
        "entity": [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()],
        "ops": [
            {"key": key, "value": float(value or 0), "remove": value is None}
            for key, value in values.items()
        ],
    }


def component(kind: str, match_type: int, name: str | None = None) -> dict[str, Any]:
    return {"entity_type": kind, "match_type": match_type, "match": name}


def entity_of(part: Message) -> dict[str, str | None]:
    return {it.entity_type: it.entity_name for it in part.entity}


def held(node: Node, entity: Entity, version: int = 1) -> dict[str, float]:
    components = [
        component(kind, EXACT if name else DEFAULT, name) for kind, name in entity.items()
    ]
    answer = node.call("describe_client_quotas", version, components=components, strict=True)
    if answer.error_code:
        raise RuntimeError(f"describing the quotas of {entity}: {answer}")
    return {it.key: it.value for found in answer.entries for it in found.values}


def change(cluster: Cluster, entity: Entity, values: Values) -> None:
    """Returns once every broker knows."""
    entries = [entry(entity, values)]
    (result,) = cluster.call("alter_client_quotas", 1, entries=entries, validate_only=False).entries
    if result.error_code:
        raise RuntimeError(f"changing the quotas of {entity}: {result}")

    def known() -> bool:
        views = (held(node, entity) for node in cluster.live_brokers)
        return all(view.get(key) == value for view in views for key, value in values.items())

    until(f"{entity} has {values}", known, interval_seconds=0.005)


@contextmanager
def limited(cluster: Cluster, entity: Entity, values: Values) -> Iterator[None]:
    change(cluster, entity, values)
    try:
        yield
    finally:
        change(cluster, entity, dict.fromkeys(values))
