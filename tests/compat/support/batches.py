"""Record batches (format v2), built field by field so that a case can get any one of them wrong."""

import gzip
import io
import struct
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cramjam
from crc32c import crc32c

CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
TRANSACTIONAL = 0x10
CONTROL = 0x20
_LOG_APPEND_TIME = 0x08

_BEFORE_CRC = struct.Struct(">qiibI")
_AFTER_CRC = struct.Struct(">hiqqqhii")
_OFFSET_AND_LENGTH_BYTES = 12
HEADER_BYTES = _BEFORE_CRC.size + _AFTER_CRC.size


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def varint(value: int) -> bytes:
    return unsigned_varint((value << 1) ^ (value >> 63))


def unsigned_varint(rest: int) -> bytes:
    encoded = bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def sized(data: bytes | None) -> bytes:
    return varint(-1) if data is None else varint(len(data)) + data


def record(
    value: bytes | None, offset_delta: int = 0, timestamp_delta: int = 0, key: bytes | None = None
) -> bytes:
    """A record without headers."""
    position = varint(timestamp_delta) + varint(offset_delta)
    return sized(b"\0" + position + sized(key) + sized(value) + varint(0))


def records(values: Sequence[bytes]) -> bytes:
    return b"".join(record(value, delta) for delta, value in enumerate(values))


def compress(codec: str, data: bytes) -> bytes:
    match codec:
        case "gzip":
            return gzip.compress(data)
        case "snappy":
            return bytes(cramjam.snappy.compress_raw(data))
        case "lz4":
            # Kafka refuses frames whose blocks depend on each other.
            compressor = cramjam.lz4.Compressor(block_linked=False)
            compressor.compress(data)
            return bytes(compressor.finish())
        case "zstd":
            return bytes(cramjam.zstd.compress(data))
    return data


JAVA_SNAPPY_MAGIC = b"\x82SNAPPY\0"


def java_snappy(data: bytes, block_bytes: int) -> bytes:
    """Snappy as the Java client frames it: a header, then blocks behind their lengths."""
    starts = range(0, len(data), block_bytes)
    blocks = (compress("snappy", data[start : start + block_bytes]) for start in starts)
    body = b"".join(struct.pack(">i", len(block)) + block for block in blocks)
    return JAVA_SNAPPY_MAGIC + struct.pack(">ii", 1, 1) + body


def decompress(codec: str, data: bytes) -> bytes:
    match codec:
        case "gzip":
            return gzip.decompress(data)
        case "snappy" if data.startswith(JAVA_SNAPPY_MAGIC):
            rest, blocks = io.BytesIO(data[len(JAVA_SNAPPY_MAGIC) + 8 :]), []
            while length := rest.read(4):
                blocks.append(decompress("snappy", rest.read(int.from_bytes(length))))
            return b"".join(blocks)
        case "snappy":
            return bytes(cramjam.snappy.decompress_raw(data))
        case "lz4":
            return bytes(cramjam.lz4.decompress(data))
        case "zstd":
            return bytes(cramjam.zstd.decompress(data))
    return data


@dataclass(frozen=True)
class Sequenced:
    """What an idempotent producer stamps on a batch."""

    producer_id: int = -1
    epoch: int = -1
    sequence: int = -1


_NOT_IDEMPOTENT = Sequenced()


def wrap(
    body: bytes,
    count: int,
    *,
    attributes: int = 0,
    last_offset_delta: int | None = None,
    timestamps: tuple[int, int] | None = None,
    producer: Sequenced = _NOT_IDEMPOTENT,
    base_offset: int = 0,
    magic: int = 2,
) -> bytes:
    """Puts a header with the right length and CRC before `body`, whatever that holds."""
    header = _AFTER_CRC.pack(
        attributes,
        count - 1 if last_offset_delta is None else last_offset_delta,
        *(timestamps or (now_ms(),) * 2),
        producer.producer_id,
        producer.epoch,
        producer.sequence,
        count,
    )
    length = HEADER_BYTES - _OFFSET_AND_LENGTH_BYTES + len(body)
    return _BEFORE_CRC.pack(base_offset, length, -1, magic, crc32c(header + body)) + header + body


def batch(*values: bytes, codec: str = "none", producer: Sequenced = _NOT_IDEMPOTENT) -> bytes:
    body = compress(codec, records(values))
    return wrap(body, len(values), attributes=CODECS[codec], producer=producer)


def keyed_batch(
    *pairs: tuple[bytes | None, bytes | None],
    codec: str = "none",
    producer: Sequenced = _NOT_IDEMPOTENT,
) -> bytes:
    body = b"".join(record(value, delta, key=key) for delta, (key, value) in enumerate(pairs))
    return wrap(compress(codec, body), len(pairs), attributes=CODECS[codec], producer=producer)


def timed_batch(*timestamps: int, codec: str = "none") -> bytes:
    first = timestamps[0]
    body = b"".join(record(b"v", delta, at - first) for delta, at in enumerate(timestamps))
    span = (first, max(timestamps))
    return wrap(compress(codec, body), len(timestamps), attributes=CODECS[codec], timestamps=span)


class Entry(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None


def _read_varint(data: io.BytesIO) -> int:
    value = shift = 0
    while (byte := data.read(1)[0]) > 0x7F:
        value |= (byte & 0x7F) << shift
        shift += 7
    value |= byte << shift
    return (value >> 1) ^ -(value & 1)


def _read_sized(data: io.BytesIO) -> bytes | None:
    length = _read_varint(data)
    return None if length < 0 else data.read(length)


@dataclass(frozen=True)
class Stored:
    """A batch as a segment or a fetch holds it."""

    base_offset: int
    leader_epoch: int
    codec: str
    max_timestamp: int
    producer: Sequenced
    count: int
    body: bytes
    has_append_time: bool
    last_offset_delta: int
    attributes: int

    def entries(self) -> Iterator[Entry]:
        rest = io.BytesIO(decompress(self.codec, self.body) if self.count else b"")
        for _ in range(self.count):
            fields = io.BytesIO(rest.read(_read_varint(rest))[1:])
            _timestamp_delta, offset_delta = _read_varint(fields), _read_varint(fields)
            yield Entry(self.base_offset + offset_delta, _read_sized(fields), _read_sized(fields))


def parse(data: bytes) -> Iterator[Stored]:
    """Checks each whole batch's CRC. Like a client, it ignores a batch cut off at the end."""
    while len(data) >= HEADER_BYTES:
        base_offset, length, leader_epoch, magic, crc = _BEFORE_CRC.unpack_from(data)
        end = _OFFSET_AND_LENGTH_BYTES + length
        if end > len(data):
            return
        assert (magic, crc) == (2, crc32c(data[_BEFORE_CRC.size : end]))
        header = _AFTER_CRC.unpack_from(data, _BEFORE_CRC.size)
        attributes, last_delta, _, latest, *producer, count = header
        codec = list(CODECS)[attributes & 0x07]
        body = data[HEADER_BYTES:end]
        sender, stamped = Sequenced(*producer), bool(attributes & _LOG_APPEND_TIME)
        yield Stored(
            base_offset,
            leader_epoch,
            codec,
            latest,
            sender,
            count,
            body,
            stamped,
            last_delta,
            attributes,
        )
        data = data[end:]


def base_offsets(data: bytes) -> list[int]:
    return [stored.base_offset for stored in parse(data)]
