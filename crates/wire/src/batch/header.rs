//! The fixed 61 bytes that open a batch. Leaves the records alone.

use bytes::{Buf, BufMut};
use highwater_common::{LeaderEpoch, Offset, ProducerId, Timestamp};

use super::{BatchError, Codec};

pub const HEADER_BYTES: usize = 61;

/// The base offset and the length, which the length does not count.
pub(super) const PREFIX_BYTES: usize = 12;
pub(super) const MAGIC_AT: usize = 16;
pub(super) const MAGIC: i8 = 2;
/// The CRC starts at the attributes, so a leader sets the offset and epoch without computing it again.
pub(super) const CHECKED_FROM: usize = 21;

pub(super) const CODEC_BITS: i16 = 0b111;
pub(super) const LOG_APPEND_TIME: i16 = 1 << 3;
pub(super) const TRANSACTIONAL: i16 = 1 << 4;
pub(super) const CONTROL: i16 = 1 << 5;
pub(super) const DELETE_HORIZON: i16 = 1 << 6;

pub(super) const NO_TIMESTAMP: Timestamp = Timestamp(-1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch, with this header.
    pub size: u32,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

/// The sequence number `records` after `sequence`. As in Kafka, zero follows `i32::MAX`.
pub fn sequence_after(sequence: i32, records: i32) -> i32 {
    sequence.wrapping_add(records) & i32::MAX
}

impl BatchHeader {
    /// Reads the first [`HEADER_BYTES`], and checks the magic, the length and the codec.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let raw: &[u8; HEADER_BYTES] = bytes.first_chunk().ok_or(BatchError::ShortHeader(bytes.len()))?;
        let mut raw = &raw[..];
        let (base_offset, length, leader_epoch, magic) = (raw.get_i64(), raw.get_i32(), raw.get_i32(), raw.get_i8());
        if magic != MAGIC {
            return Err(BatchError::Magic(magic));
        }
        let size = length.checked_add(PREFIX_BYTES as i32).filter(|&size| size >= HEADER_BYTES as i32);
        let header = Self {
            base_offset: Offset(base_offset),
            size: size.ok_or(BatchError::Length(length))? as u32,
            leader_epoch: LeaderEpoch(leader_epoch),
            crc: raw.get_u32(),
            attributes: raw.get_i16(),
            last_offset_delta: raw.get_i32(),
            base_timestamp: Timestamp(raw.get_i64()),
            max_timestamp: Timestamp(raw.get_i64()),
            producer_id: ProducerId(raw.get_i64()),
            producer_epoch: raw.get_i16(),
            base_sequence: raw.get_i32(),
            record_count: raw.get_i32(),
        };
        Codec::from_id(header.codec_id()).ok_or(BatchError::Codec(header.codec_id()))?;
        Ok(header)
    }

    pub fn to_bytes(&self) -> [u8; HEADER_BYTES] {
        let mut raw = [0; HEADER_BYTES];
        let mut out = &mut raw[..];
        out.put_i64(self.base_offset.0);
        out.put_u32(self.size - PREFIX_BYTES as u32);
        out.put_i32(self.leader_epoch.0);
        out.put_i8(MAGIC);
        out.put_u32(self.crc);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp.0);
        out.put_i64(self.max_timestamp.0);
        out.put_i64(self.producer_id.0);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        raw
    }

    /// Sets the CRC to that of this header followed by `records`, as they are stored.
    pub fn seal(&mut self, records: &[u8]) {
        self.crc = crc32c::crc32c_append(crc32c::crc32c(&self.to_bytes()[CHECKED_FROM..]), records);
    }

    // A damaged header can hold any numbers, so offsets wrap rather than panic.
    pub(super) fn offset_at(&self, delta: i64) -> Offset {
        Offset(self.base_offset.0.wrapping_add(delta))
    }

    pub fn last_offset(&self) -> Offset {
        self.offset_at(self.last_offset_delta.into())
    }

    pub fn next_offset(&self) -> Offset {
        self.offset_at(i64::from(self.last_offset_delta) + 1)
    }

    /// The last record's sequence number, or -1 in a batch without them.
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 { -1 } else { sequence_after(self.base_sequence, self.last_offset_delta) }
    }

    fn codec_id(&self) -> u8 {
        (self.attributes & CODEC_BITS) as u8
    }

    pub fn codec(&self) -> Codec {
        Codec::from_id(self.codec_id()).expect("parse refuses an unknown codec")
    }

    pub fn is_idempotent(&self) -> bool {
        self.producer_id.0 >= 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// Whether `max_timestamp` stands for the timestamp of every record.
    pub fn is_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    /// When compaction may remove the batch's tombstones. As in KIP-534, it takes the place of the base timestamp.
    pub fn delete_horizon(&self) -> Option<Timestamp> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }
}
