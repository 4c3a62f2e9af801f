"""Version negotiation, and frames that no client should send."""

import socket
import struct

import pytest
from kio.schema.errors import ErrorCode

from compat.support.versions import SERVED
from harness import wire

PRODUCE, METADATA, API_VERSIONS = 0, 3, 18
SOFTWARE = {"client_software_name": "harness", "client_software_version": "1.0"}


def header(api_key, version):
    """With correlation id 7 and no client id."""
    return struct.pack(">hhih", api_key, version, 7, -1)


def advertised(answer):
    return {api.api_key: range(api.min_version, api.max_version + 1) for api in answer.api_keys}


@pytest.mark.parametrize("version", SERVED["api_versions"])
def test_api_versions_advertises_whole_ranges(cluster, version):
    answer = cluster.call("api_versions", version, **SOFTWARE)
    assert answer.error_code == ErrorCode.none
    for api, versions in SERVED.items():
        key = wire.request_schema(api, versions[0]).__api_key__
        assert set(versions) <= set(advertised(answer)[key]), api


def test_produce_is_advertised_from_version_zero(cluster):
    # Older librdkafka releases stop compressing when it is not.
    assert advertised(cluster.call("api_versions", 0))[PRODUCE].start == 0


def test_unknown_api_versions_version_is_answered_in_version_zero(cluster):
    with cluster.brokers[0].connect() as connection:
        connection.socket.sendall(wire.framed(header(API_VERSIONS, 99) + b"\0a future body"))
        answer = wire.decode("api_versions", 0, 7, connection.read_frame())
        assert answer.error_code == ErrorCode.unsupported_version
        retry = connection.call("api_versions", 3, **SOFTWARE)
    assert advertised(answer) == {API_VERSIONS: advertised(retry)[API_VERSIONS]}


def test_malformed_client_software_name_is_refused(cluster):
    answer = cluster.call("api_versions", 3, **SOFTWARE | {"client_software_name": "a b!"})
    assert (answer.error_code, answer.api_keys) == (ErrorCode.invalid_request, ())


def test_request_may_arrive_a_byte_at_a_time(cluster):
    with cluster.brokers[0].connect() as connection:
        for byte in wire.framed(wire.encode("metadata", 2, 7, topics=[])):
            connection.socket.sendall(bytes([byte]))
        assert wire.decode("metadata", 2, 7, connection.read_frame()).cluster_id == cluster.id


def test_unknown_tagged_fields_are_skipped(cluster):
    tags = b"\x01\x63\x03abc"
    no_topics_no_flags = b"\x01\0\0"
    with cluster.brokers[0].connect() as connection:
        request = header(METADATA, 12) + tags + no_topics_no_flags + tags
        connection.socket.sendall(wire.framed(request))
        assert wire.decode("metadata", 12, 7, connection.read_frame()).cluster_id == cluster.id


EMPTY_PRODUCE = struct.pack(">hii", 1, 1000, 0)
BAD_FRAMES = {
    "negative size": struct.pack(">i", -1),
    "size above the limit": struct.pack(">i", 2**31 - 1),
    "empty frame": wire.framed(b""),
    "half a header": wire.framed(b"\0\x03\0"),
    "missing body": wire.framed(header(METADATA, 1)),
    "unknown api": wire.framed(header(9999, 0)),
    "unknown version": wire.framed(header(METADATA, 99) + b"\0\x01\0\0\0"),
    "impossible array": wire.framed(header(METADATA, 1) + struct.pack(">i", 2**31 - 1)),
    "impossible compact array": wire.framed(header(METADATA, 12) + b"\0\xff\xff\xff\xff\x07"),
    "endless varint": wire.framed(header(METADATA, 12) + b"\0" + b"\xff" * 12),
    "string beyond the frame": wire.framed(header(METADATA, 1) + struct.pack(">ih", 1, 500) + b"a"),
    "produce v0": wire.framed(header(PRODUCE, 0) + EMPTY_PRODUCE),
    "produce v2": wire.framed(header(PRODUCE, 2) + EMPTY_PRODUCE),
}


@pytest.mark.parametrize("name", BAD_FRAMES)
def test_bad_frame_closes_only_its_own_connection(cluster, name):
    node = cluster.brokers[0]
    with node.connect() as bystander, node.connect() as connection:
        connection.socket.sendall(BAD_FRAMES[name])
        assert connection.closes_without_answer()
        assert bystander.call("api_versions", 0).error_code == ErrorCode.none


def test_truncated_frame_is_never_answered(cluster):
    with cluster.brokers[0].connect() as connection:
        connection.socket.sendall(wire.framed(wire.encode("metadata", 1, 7, topics=[]))[:-1])
        connection.socket.shutdown(socket.SHUT_WR)
        assert connection.closes_without_answer()
