"""The HTTP API from outside the browser: to set a scene, and to see what a click really did."""

import json
from http.client import HTTPConnection
from typing import Any
from urllib.parse import quote

from harness import admin
from harness.admin import Topic
from harness.cluster import Cluster, Node
from harness.wait import DEADLINE_SECONDS
from harness.wire import HOST


def exchange(node: Node, method: str, path: str, body: object = None) -> tuple[int, Any]:
    connection = HTTPConnection(HOST, node.admin_port, timeout=DEADLINE_SECONDS)
    try:
        sent = None if body is None else json.dumps(body)
        connection.request(method, f"/api/v1/{path}", sent, {"Content-Type": "application/json"})
        answer = connection.getresponse()
        return answer.status, json.load(answer)
    finally:
        connection.close()


def call(node: Node, method: str, path: str, body: object = None) -> Any:
    status, answer = exchange(node, method, path, body)
    assert status < 300, f"{method} {path}: {status} {answer}"
    return answer


def get(node: Node, path: str) -> Any:
    """None unless it succeeds, which suits `until`."""
    status, answer = exchange(node, "GET", path)
    return answer if status == 200 else None


def escaped(name: str) -> str:
    return quote(name, safe="")


def create_topic(cluster: Cluster, name: str, placement: list[list[int]]) -> Topic:
    """A topic with the given replicas for each partition, ready for use."""
    entry = admin.creatable(name, -1, -1)
    entry["assignments"] = [
        {"partition_index": index, "broker_ids": replicas}
        for index, replicas in enumerate(placement)
    ]
    answer = cluster.call("create_topics", 7, topics=[entry], timeout=admin.TIMEOUT_MS)
    assert not answer.topics[0].error_code, answer
    return admin.await_topic(cluster, name)


def produce(topic: Topic, *records: dict[str, Any]) -> None:
    node = topic.cluster.live_brokers[0]
    call(node, "POST", f"topics/{topic.name}/records", {"records": records})
