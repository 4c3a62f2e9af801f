"""Kafka requests over a plain socket, at exactly the version asked for.

`kio` supplies the schemas. A request is written once, as keywords and nested dictionaries with
`kio`'s field names: fields that the chosen version lacks are left out, and durations are
milliseconds.
"""

import dataclasses
import io
import socket
import ssl
import struct
import typing
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import cache
from types import MappingProxyType
from typing import Any

from kio.index import load_entity_schema, load_response_from_request
from kio.schema.describe_transactions.v0.response import TransactionState
from kio.schema.index import schema_name_map
from kio.serial import entity_reader, entity_writer
from kio.static.constants import EntityType
from kio.static.primitive import i64

from harness.wait import DEADLINE_SECONDS

HOST = "127.0.0.1"
CLIENT_ID = "harness"

# A decoded message. Its class depends on the version, which is only known at run time.
Message = Any

# It is -1 outside a transaction, which `kio` refuses as a time. So it is read as milliseconds.
_start_time = TransactionState.__dataclass_fields__["transaction_start_time"]
_start_time.type, _start_time.metadata = i64, MappingProxyType({"kafka_type": "int64"})


def request_schema(api: str, version: int) -> Any:
    return load_entity_schema(api, version, EntityType.request)


def nested_schema(annotation: Any) -> Any:
    if dataclasses.is_dataclass(annotation):
        return annotation
    return next(filter(None, map(nested_schema, typing.get_args(annotation))), None)


def _field_names(schema: Any) -> Iterator[str]:
    for field in dataclasses.fields(schema):
        yield field.name
        if nested := nested_schema(field.type):
            yield from _field_names(nested)


@cache
def _names_in_any_version(api: str) -> frozenset[str]:
    schemas = (request_schema(api, version) for version in schema_name_map[api])
    return frozenset(name for schema in schemas for name in _field_names(schema))


def _build(api: str, schema: Any, values: Mapping[str, Any]) -> Message:
    if misspelt := values.keys() - _names_in_any_version(api):
        raise TypeError(f"no version of {api} has {sorted(misspelt)}")

    def convert(field: dataclasses.Field[Any], value: Any) -> Any:
        if isinstance(value, dict):
            return _build(api, nested_schema(field.type), value)
        if isinstance(value, list):
            return tuple(convert(field, item) for item in value)
        if field.metadata.get("kafka_type", "").startswith("timedelta"):
            return timedelta(milliseconds=value)
        return value

    given = (field for field in dataclasses.fields(schema) if field.name in values)
    return schema(**{field.name: convert(field, values[field.name]) for field in given})


def build(api: str, version: int, fields: Mapping[str, Any]) -> Message:
    return _build(api, request_schema(api, version), fields)


def encode(
    api: str, version: int, correlation_id: int, client_id: str = CLIENT_ID, /, **fields: Any
) -> bytes:
    """A request's header and body, without the size prefix."""
    schema = request_schema(api, version)
    header = schema.__header_schema__(
        request_api_key=schema.__api_key__,
        request_api_version=version,
        correlation_id=correlation_id,
        client_id=client_id,
    )
    buffer = io.BytesIO()
    entity_writer(type(header))(buffer, header)
    entity_writer(schema)(buffer, build(api, version, fields))
    return buffer.getvalue()


def decode(api: str, version: int, correlation_id: int, payload: bytes) -> Message:
    """Reads a response, which must answer that request and leave no byte over."""
    schema: Any = load_response_from_request(request_schema(api, version))
    header, header_size = entity_reader(schema.__header_schema__)(payload, 0)
    if header.correlation_id != correlation_id:
        raise ValueError(f"expected the answer to {correlation_id}, got {header.correlation_id}")
    body, body_size = entity_reader(schema)(payload, header_size)
    if surplus := payload[header_size + body_size :]:
        raise ValueError(f"{len(surplus)} bytes follow the {api} v{version} response")
    return body


def framed(payload: bytes) -> bytes:
    return struct.pack(">i", len(payload)) + payload


@dataclasses.dataclass(frozen=True)
class Pending:
    """A request that has been sent and whose answer has not been read."""

    api: str
    version: int
    correlation_id: int


class Connection:
    def __init__(self, port: int, tls: ssl.SSLContext | None = None, source: str = "") -> None:
        """`source` is another loopback address to come from."""
        bound = (source, 0) if source else None
        self.socket = socket.create_connection((HOST, port), DEADLINE_SECONDS, bound)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=HOST)
        self.client_id = CLIENT_ID
        self._sent = 0

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def call(self, api: str, version: int, /, **fields: Any) -> Message:
        return self.receive(self.send(api, version, **fields))

    def send(self, api: str, version: int, /, **fields: Any) -> Pending:
        self._sent += 1
        self.socket.sendall(framed(encode(api, version, self._sent, self.client_id, **fields)))
        return Pending(api, version, self._sent)

    def receive(self, pending: Pending) -> Message:
        return decode(pending.api, pending.version, pending.correlation_id, self.read_frame())

    def read_frame(self) -> bytes:
        (size,) = struct.unpack(">i", self._read(4))
        return self._read(size)

    def closes_without_answer(self) -> bool:
        """Waits for the server's next move, and tells whether it is to hang up."""
        try:
            return self.socket.recv(1) == b""
        except ConnectionResetError:
            return True

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (chunk := self.socket.recv(size - len(data))):
                raise ConnectionResetError("the server closed the connection")
            data += chunk
        return bytes(data)
