//! Builds batches as a producer sends them: at offset 0, without a leader epoch.

use bytes::{Bytes, BytesMut};
use highwater_common::{LeaderEpoch, Offset, ProducerId, Timestamp};

use super::compress::Compressor;
use super::header::{CONTROL, TRANSACTIONAL};
use super::{BatchHeader, Codec, HEADER_BYTES, Header, ValidBatch};

/// What makes a batch idempotent: who wrote it, and the sequence number of its first record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub base: i32,
}

#[derive(Clone, Debug)]
pub struct BatchBuilder {
    header: BatchHeader,
    /// Room for the header, then the records, not yet compressed.
    bytes: Vec<u8>,
}

impl BatchBuilder {
    pub fn new(codec: Codec) -> Self {
        let header = BatchHeader {
            base_offset: Offset(0),
            size: HEADER_BYTES as u32,
            leader_epoch: LeaderEpoch(-1),
            crc: 0,
            attributes: codec as i16,
            last_offset_delta: -1,
            base_timestamp: Timestamp(-1),
            max_timestamp: Timestamp(-1),
            producer_id: ProducerId(-1),
            producer_epoch: -1,
            base_sequence: -1,
            record_count: 0,
        };
        Self { header, bytes: vec![0; HEADER_BYTES] }
    }

    /// Makes the batch idempotent.
    #[must_use]
    pub fn producer(mut self, producer_id: ProducerId, producer_epoch: i16, base_sequence: i32) -> Self {
        self.header = BatchHeader { producer_id, producer_epoch, base_sequence, ..self.header };
        self
    }

    /// Makes the batch part of its producer's transaction.
    #[must_use]
    pub fn transactional(mut self) -> Self {
        self.header.attributes |= TRANSACTIONAL;
        self
    }

    pub(super) fn control(mut self) -> Self {
        self.header.attributes |= CONTROL;
        self
    }

    /// The most that one record adds to [`Self::len_bytes`].
    pub fn max_record_bytes(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) -> usize {
        // Its length, its attributes, and the deltas of its timestamp and offset.
        5 + 1 + 10 + 5 + content_bytes(key, value, headers)
    }

    pub fn push(&mut self, timestamp: Timestamp, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) {
        if self.is_empty() {
            self.header.base_timestamp = timestamp;
        }
        let timestamp_delta = timestamp.0.wrapping_sub(self.header.base_timestamp.0);
        let offset_delta = self.header.record_count;
        self.header.max_timestamp = self.header.max_timestamp.max(timestamp);
        self.header.last_offset_delta = offset_delta;
        self.header.record_count += 1;

        let length =
            1 + varint_bytes(timestamp_delta) + varint_bytes(offset_delta.into()) + content_bytes(key, value, headers);
        let out = &mut self.bytes;
        out.reserve(varint_bytes(length as i64) + length);
        put_varint(out, length as i64);
        out.push(0);
        put_varint(out, timestamp_delta);
        put_varint(out, offset_delta.into());
        put_field(out, key);
        put_field(out, value);
        put_varint(out, headers.len() as i64);
        for header in headers {
            put_field(out, Some(header.key));
            put_field(out, header.value);
        }
    }

    /// The size of the batch so far, before compression.
    pub fn len_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn record_count(&self) -> i32 {
        self.header.record_count
    }

    pub fn is_empty(&self) -> bool {
        self.header.record_count == 0
    }

    pub fn finish(self) -> Bytes {
        let Self { mut header, mut bytes } = self;
        if header.codec() != Codec::None {
            let plain = std::mem::replace(&mut bytes, vec![0; HEADER_BYTES]);
            let records = &plain[HEADER_BYTES..];
            let mut compressor = Compressor::new(header.codec().into(), records.len(), &mut bytes);
            compressor.put(records);
            compressor.finish();
        }
        header.size = i32::try_from(bytes.len()).expect("callers keep a batch under 2 GiB") as u32;
        write_header(header, &mut bytes);
        bytes.into()
    }

    /// For a broker's own batch, which must have a record. It needs no sequence numbers, even in a transaction.
    pub fn into_valid(self) -> ValidBatch {
        assert!(!self.is_empty(), "a batch is appended with at least one record");
        ValidBatch::built(self.finish())
    }
}

/// Gives a built batch another producer or sequence, in place if nothing shares its bytes.
pub fn restamp(batch: Bytes, sequence: Sequence) -> Bytes {
    let Sequence { producer_id, producer_epoch, base: base_sequence } = sequence;
    let header = BatchHeader::parse(&batch).expect("the batch comes from a builder");
    let mut bytes = BytesMut::from(batch);
    write_header(BatchHeader { producer_id, producer_epoch, base_sequence, ..header }, &mut bytes);
    bytes.freeze()
}

/// Gives `header` with its CRC.
pub(super) fn write_header(mut header: BatchHeader, batch: &mut [u8]) -> BatchHeader {
    let (head, records) = batch.split_at_mut(HEADER_BYTES);
    header.seal(records);
    head.copy_from_slice(&header.to_bytes());
    header
}

fn content_bytes(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) -> usize {
    let field = |field: Option<&[u8]>| field.map_or(1, |bytes| varint_bytes(bytes.len() as i64) + bytes.len());
    let header_bytes: usize = headers.iter().map(|header| field(Some(header.key)) + field(header.value)).sum();
    field(key) + field(value) + varint_bytes(headers.len() as i64) + header_bytes
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub(super) fn varint_bytes(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

pub(super) fn put_varint(out: &mut Vec<u8>, value: i64) {
    crate::put_unsigned_varint(out, zigzag(value));
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}
