//! Checks what a client produced, where it lies. Sequences against earlier batches are left to the log.
//!
//! The checks run in Kafka's order and give its error codes. These faults pass in Kafka, and are refused here:
//!
//! - offset deltas that do not count up from zero;
//! - a key or value whose length is below -1;
//! - a delete horizon on a compacted topic, which only compaction may set;
//! - bytes after the end of a gzip or lz4 stream;
//! - records that decompress past [`max_decompressed_bytes`](super::max_decompressed_bytes).

use std::ops::ControlFlow;

use bytes::{Buf, Bytes};
use highwater_common::config::{Compression, TopicConfig};
use highwater_common::{LeaderEpoch, Offset, Timestamp};
use kafka_protocol::ResponseError;

use super::compress::{Packing, repack};
use super::header::{CODEC_BITS, LOG_APPEND_TIME, MAGIC, MAGIC_AT, NO_TIMESTAMP, PREFIX_BYTES};
use super::record::{self, Outline};
use super::{Batch, BatchError, BatchHeader, Codec, HEADER_BYTES};

/// The length of the smallest entry in any of Kafka's formats.
const MIN_ENTRY_LENGTH: i32 = 14;

/// What the topic and the request's version allow, and how the topic stores a batch.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_batch_bytes: u32,
    pub now: Timestamp,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// False before Produce v7.
    pub allow_zstd: bool,
    pub requires_keys: bool,
    /// Whether `now` becomes the time of every record. The limits on timestamps then do not apply.
    pub stamps_append_time: bool,
    /// `None` keeps the producer's codec.
    pub packing: Option<Packing>,
}

impl Rules {
    /// Lets any well-formed batch pass.
    pub const UNLIMITED: Self = Self {
        max_batch_bytes: u32::MAX,
        now: Timestamp(0),
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: i64::MAX,
        allow_zstd: true,
        requires_keys: false,
        stamps_append_time: false,
        packing: None,
    };

    pub fn of_topic(config: &TopicConfig, now: Timestamp, allow_zstd: bool) -> Self {
        let packing = match config.compression {
            Compression::Producer => None,
            Compression::Uncompressed => Some(Codec::None.into()),
            Compression::Gzip => Some(Packing { codec: Codec::Gzip, level: Some(config.gzip_level) }),
            Compression::Snappy => Some(Codec::Snappy.into()),
            Compression::Lz4 => Some(Codec::Lz4.into()),
            Compression::Zstd => Some(Packing { codec: Codec::Zstd, level: Some(config.zstd_level) }),
        };
        Self {
            max_batch_bytes: config.max_message_bytes,
            now,
            timestamp_before_max_ms: config.timestamp_before_max_ms,
            timestamp_after_max_ms: config.timestamp_after_max_ms,
            allow_zstd,
            requires_keys: config.compacts,
            stamps_append_time: config.stamps_append_time,
            packing,
        }
    }

    /// Whether [`validate`] would change the codec of `records`, which is too much work for a network thread.
    pub fn recompresses(&self, records: &[u8]) -> bool {
        self.packing.is_some_and(|packing| BatchHeader::parse(records).is_ok_and(|sent| sent.codec() != packing.codec))
    }
}

/// Why produced data is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Invalid {
    pub error: ResponseError,
    pub message: String,
    /// The records at fault by their indexes, as far as [`MAX_FLAWS`]. A client fails these, and tells the senders of the
    /// others that they were only in the same batch.
    pub records: Vec<(i32, Flaw)>,
}

/// As many records as librdkafka puts in a batch by default.
pub const MAX_FLAWS: usize = 10_000;

/// What is wrong with one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("has offset delta {0}")]
    Offset(Offset),
    #[error("has no key, and the topic is compacted")]
    NoKey,
    #[error("has timestamp {found}, outside the topic's range of {earliest} to {latest}")]
    Timestamp { found: Timestamp, earliest: Timestamp, latest: Timestamp },
    #[error("has the timestamp type LogAppendTime, which clients may not set")]
    TimestampType,
}

impl Invalid {
    /// As in Kafka, a bad timestamp among them decides the error.
    fn of_records(records: Vec<(i32, Flaw)>) -> Option<Self> {
        let is_of_time = |(_, flaw): &&(i32, Flaw)| matches!(flaw, Flaw::Timestamp { .. } | Flaw::TimestampType);
        let (error, (index, flaw)) = match records.iter().find(is_of_time) {
            Some(timed) => (ResponseError::InvalidTimestamp, timed),
            None => (ResponseError::InvalidRecord, records.first()?),
        };
        Some(Self { error, message: format!("record {index} {flaw}"), records })
    }
}

fn refuse<T>(error: ResponseError, message: impl Into<String>) -> Result<T, Invalid> {
    Err(Invalid { error, message: message.into(), records: Vec::new() })
}

impl From<BatchError> for Invalid {
    fn from(fault: BatchError) -> Self {
        let error = match fault {
            BatchError::ShortHeader(_) | BatchError::Length(_) | BatchError::Crc { .. } => {
                ResponseError::CorruptMessage
            }
            BatchError::Magic(0 | 1) | BatchError::Records(_) => ResponseError::InvalidRecord,
            BatchError::Magic(_) => ResponseError::CorruptMessage,
            // Kafka has no code of its own for these, and clients rightly do not retry this one.
            BatchError::Codec(_) | BatchError::Compression(..) => ResponseError::UnknownServerError,
            BatchError::TooLarge(_) => ResponseError::MessageTooLarge,
        };
        Self { error, message: fault.to_string(), records: Vec::new() }
    }
}

/// A batch that may be appended. Its header is a copy, so that it can change while the records stay shared.
#[derive(Clone, Debug)]
pub struct ValidBatch {
    header: BatchHeader,
    head: [u8; HEADER_BYTES],
    records: Bytes,
}

impl ValidBatch {
    pub(super) fn built(bytes: Bytes) -> Self {
        let header = BatchHeader::parse(&bytes).expect("the batch comes from a builder");
        Self { header, head: header.to_bytes(), records: bytes.slice(HEADER_BYTES..) }
    }

    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The time that the batch was stamped with, for the producer's reply.
    pub fn append_time(&self) -> Option<Timestamp> {
        self.header.is_log_append_time().then_some(self.header.max_timestamp)
    }

    /// Gives the batch its place in the log. The CRC covers neither field.
    pub fn assign(&mut self, base: Offset, epoch: LeaderEpoch) {
        self.header.base_offset = base;
        self.header.leader_epoch = epoch;
        self.head = self.header.to_bytes();
    }

    /// The batch as it is stored, for one vectored write.
    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.head, &self.records]
    }
}

/// Validates one partition's data in a produce request.
pub fn validate(mut records: Bytes, rules: &Rules) -> Result<ValidBatch, Invalid> {
    let Some(size) = whole_entry(&records)? else {
        return refuse(ResponseError::InvalidRecord, "the partition's data holds no whole batch");
    };
    let (bytes, rest) = records.split_at(size);
    if bytes[MAGIC_AT] as i8 != MAGIC {
        return Err(BatchError::Magic(bytes[MAGIC_AT] as i8).into());
    }
    let mut header = BatchHeader::parse(bytes)?;
    if header.codec() == Codec::Zstd && !rules.allow_zstd {
        return refuse(ResponseError::UnsupportedCompressionType, "zstd needs Produce version 7 or later");
    }
    // Like Kafka, this drops trailing bytes that fall short of a batch.
    if whole_entry(rest)?.is_some() {
        return refuse(ResponseError::InvalidRecord, "the partition's data holds more than one batch");
    }
    if header.base_offset != Offset(0) {
        return refuse(ResponseError::InvalidRecord, format!("the base offset is {}, not 0", header.base_offset));
    }
    if header.size > rules.max_batch_bytes {
        let message = format!("the batch has {size} bytes, and the topic allows {}", rules.max_batch_bytes);
        return refuse(ResponseError::MessageTooLarge, message);
    }
    Batch { header, bytes }.verify_crc()?;
    check_header(&header, rules)?;

    records.truncate(size);
    records.advance(HEADER_BYTES);
    // Only a broker stamps append times. Kafka clears a client's flag, so the records' own timestamps count.
    let sent = header;
    header.attributes &= !LOG_APPEND_TIME;
    header.max_timestamp = check_records(&header, &records, rules)?;
    if rules.stamps_append_time {
        (header.attributes, header.max_timestamp) = (header.attributes | LOG_APPEND_TIME, rules.now);
    }
    if let Some(packing) = rules.packing.filter(|packing| packing.codec != sent.codec()) {
        let allowed = rules.max_batch_bytes.min(i32::MAX as u32);
        let Some(repacked) = repack(sent.codec(), &records, packing, allowed as usize - HEADER_BYTES)? else {
            let stored = if packing.codec == Codec::None { "uncompressed" } else { packing.codec.name() };
            let message = format!("with compression.type={stored}, the batch passes the topic's {allowed} bytes");
            return refuse(ResponseError::MessageTooLarge, message);
        };
        records = repacked.into();
        header.attributes = header.attributes & !CODEC_BITS | packing.codec as i16;
        header.size = (HEADER_BYTES + records.len()) as u32;
    }
    if header != sent {
        header.seal(&records);
    }
    Ok(ValidBatch { header, head: header.to_bytes(), records })
}

/// The size of the entry that opens `bytes`, in any of Kafka's formats, if all of it is there.
fn whole_entry(bytes: &[u8]) -> Result<Option<usize>, BatchError> {
    let Some(length) = bytes.get(PREFIX_BYTES - 4..PREFIX_BYTES).map(|mut raw| raw.get_i32()) else {
        return Ok(None);
    };
    if length < MIN_ENTRY_LENGTH {
        return Err(BatchError::Length(length));
    }
    match bytes.get(MAGIC_AT).map(|&magic| magic as i8) {
        Some(magic) if !(0..=MAGIC).contains(&magic) => Err(BatchError::Magic(magic)),
        _ => Ok(Some(PREFIX_BYTES + length as usize).filter(|&size| size <= bytes.len())),
    }
}

fn check_header(header: &BatchHeader, rules: &Rules) -> Result<(), Invalid> {
    let BatchHeader { record_count, last_offset_delta, base_sequence, producer_id, .. } = *header;
    if record_count <= 0 || record_count - 1 != last_offset_delta {
        let message = format!("the batch counts {record_count} records, and its last offset is {last_offset_delta}");
        return refuse(ResponseError::InvalidRecord, message);
    }
    if header.is_control() {
        return refuse(ResponseError::InvalidRecord, "clients may not write control batches");
    }
    if header.is_transactional() && (!header.is_idempotent() || header.producer_epoch < 0) {
        return refuse(ResponseError::InvalidRecord, "a transactional batch needs a producer id and an epoch");
    }
    if header.is_idempotent() && base_sequence < 0 {
        return refuse(ResponseError::InvalidRecord, format!("producer {producer_id} sent sequence {base_sequence}"));
    }
    // A horizon of the client's choosing would let its tombstones go before consumers have seen them.
    if header.delete_horizon().is_some() && rules.requires_keys {
        return refuse(ResponseError::InvalidRecord, "clients may not set a delete horizon");
    }
    if header.is_log_append_time() && (header.max_timestamp == NO_TIMESTAMP || rules.stamps_append_time) {
        let all = (0..record_count).take(MAX_FLAWS).map(|index| (index, Flaw::TimestampType));
        return Invalid::of_records(all.collect()).map_or(Ok(()), Err);
    }
    Ok(())
}

/// Returns the greatest timestamp.
fn check_records(header: &BatchHeader, records: &[u8], rules: &Rules) -> Result<Timestamp, Invalid> {
    let (earliest, latest) = match rules.stamps_append_time {
        true => (Timestamp(i64::MIN), Timestamp(i64::MAX)),
        false => (
            Timestamp(rules.now.0.saturating_sub(rules.timestamp_before_max_ms)),
            Timestamp(rules.now.0.saturating_add(rules.timestamp_after_max_ms)),
        ),
    };
    let (mut index, mut greatest, mut flaws) = (0, NO_TIMESTAMP, Vec::new());
    record::skim(header, records, |Outline { offset, timestamp, has_key }| {
        let flaw = if offset.0 != i64::from(index) {
            Some(Flaw::Offset(offset))
        } else if rules.requires_keys && !has_key {
            Some(Flaw::NoKey)
        } else if (timestamp < earliest || timestamp > latest) && timestamp != NO_TIMESTAMP {
            Some(Flaw::Timestamp { found: timestamp, earliest, latest })
        } else {
            None
        };
        if let Some(flaw) = flaw {
            flaws.push((index, flaw));
            if flaws.len() == MAX_FLAWS {
                return ControlFlow::Break(());
            }
        }
        index += 1;
        greatest = greatest.max(timestamp);
        ControlFlow::Continue(())
    })?;
    Invalid::of_records(flaws).map_or(Ok(greatest), Err)
}
