"""Sends one row's requests, at every version and in every variation, to one cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from compat.security.support.kafka_table import ROWS, Row
from compat.security.support.scene import Scene
from compat.security.support.secured import OPERATOR
from differential import answers, variations
from differential.answers import Answer
from differential.variations import Fields
from harness import admin, sasl, wire
from harness.cluster import Cluster, Node
from harness.wire import Connection

# No request here asks the server to wait.
_PATIENCE_SECONDS = 8


@dataclass(frozen=True)
class Subject:
    row: Row
    connect: Callable[[Node], Connection] = Node.connect


def _stranger(node: Node) -> Connection:
    return Connection(node.port)


def _after_a_handshake(node: Node) -> Connection:
    connection = _stranger(node)
    connection.call("sasl_handshake", 1, mechanism=sasl.PLAIN)
    return connection


def _public(api: str, **fields: object) -> Row:
    return Row(api, (), "", lambda _: fields)


_TOKEN = f"\0{OPERATOR.user}\0{OPERATOR.password}".encode()
# Rows that differ only in the permission that they try send the same request.
_DISTINCT = {(row.api, row.request.__code__, row.since): row for row in reversed(ROWS)}
SUBJECTS = [
    *(Subject(row) for row in ROWS if row in _DISTINCT.values()),
    Subject(_public("api_versions", client_software_name="one", client_software_version="1")),
    Subject(_public("sasl_handshake", mechanism=sasl.PLAIN), _stranger),
    Subject(_public("sasl_authenticate", auth_bytes=_TOKEN), _after_a_handshake),
]


def transcript(cluster: Cluster, subject: Subject, versions: range) -> Iterator[tuple[str, Answer]]:
    """A scene serves until a request has changed it."""
    row, scene = subject.row, Scene(cluster)
    for version in (it for it in versions if row.since <= it <= row.upto):

        def valid(scene: Scene, version: int = version) -> Fields:
            return variations.spelt_out(row.api, version, row.request(scene))

        for variation in list(variations.of(row.api, version, valid(scene))):
            fields = variation.apply(valid(scene), scene.absent)
            with subject.connect(scene.node) as connection:
                answer = _exchange(connection, row.api, version, fields, scene)
            yield f"{row} v{version} {variation}", answer
            if row.changes and not answers.is_refusal(answer):
                scene = _after(scene)
        scene = _after(scene)


def _exchange(
    connection: Connection, api: str, version: int, fields: Fields, scene: Scene
) -> Answer:
    connection.socket.settimeout(_PATIENCE_SECONDS)
    try:
        pending = connection.send(api, version, **fields)
        if fields.get("acks") == 0:
            # Answers come in order, so this shows that there was none.
            connection.call("api_versions", 0)
            return answers.without_body("silence")
        frame = connection.read_frame()
    except TimeoutError:
        return answers.without_body("waits")
    except ConnectionError:
        return answers.without_body("closes")
    try:
        message = wire.decode(api, version, pending.correlation_id, frame)
    except Exception as error:
        return answers.without_body(f"unreadable ({type(error).__name__})")
    return answers.read(api, message, scene)


def _after(scene: Scene) -> Scene:
    """The next scene. Thousands of topics would slow Kafka down, so this one's go."""
    if "topic" in vars(scene):
        names = [scene.topic.name, scene.absent]
        scene.cluster.call("delete_topics", 5, topic_names=names, timeout=admin.TIMEOUT_MS)
    return Scene(scene.cluster)
