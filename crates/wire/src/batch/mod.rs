//! Record batches in Kafka's format v2: reading, validating, filtering and building them.
//!
//! A batch stays the bytes its producer sent. Nothing here copies a record into an object, and nothing knows of
//! files or producer state. The record codec of `kafka-protocol` is not used: it allocates from unchecked
//! lengths, decompresses without a bound and drops repeated header keys.

mod builder;
mod codec;
mod compress;
mod decompress;
mod filter;
mod header;
mod marker;
mod record;
mod validate;

use std::ops::ControlFlow;

pub use builder::{BatchBuilder, Sequence, restamp};
pub use codec::{Codec, UnknownCodec};
pub use compress::Packing;
pub use decompress::{MAX_ZSTD_HISTORY_BYTES, max_decompressed_bytes};
pub use filter::{Filter, Kept};
pub use header::{BatchHeader, HEADER_BYTES, sequence_after};
use highwater_common::{Offset, Timestamp};
pub use marker::Marker;
pub use record::{Header, Headers, Record};
pub use validate::{Flaw, Invalid, MAX_FLAWS, Rules, ValidBatch, validate};

/// Bytes that are not a sound batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch ends after {0} bytes, inside its header of {HEADER_BYTES}")]
    ShortHeader(usize),
    #[error("the batch claims a length of {0} bytes, which no batch can have")]
    Length(i32),
    #[error("the batch has magic {0}, and only 2 is supported")]
    Magic(i8),
    #[error("the batch names compression type {0}, which does not exist")]
    Codec(u8),
    #[error("the batch is corrupt: its CRC is {stored:#010x}, but its bytes give {computed:#010x}")]
    Crc { stored: u32, computed: u32 },
    #[error("the batch's records are malformed: {0}")]
    Records(&'static str),
    #[error("the batch's {0} data cannot be decompressed: {1}")]
    Compression(Codec, &'static str),
    #[error("the batch's records decompress to more than the limit of {0} bytes")]
    TooLarge(usize),
}

/// One whole batch, where it lies.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    /// All of it, with the header.
    pub bytes: &'a [u8],
}

/// The batches in stored or fetched bytes. CRCs are left to [`Batch::verify_crc`].
///
/// It ends quietly at an incomplete last batch, which a fetch may hold, and after the first error.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        let unread = std::mem::take(&mut bytes);
        match BatchHeader::parse(unread) {
            Ok(header) => {
                let (batch, rest) = unread.split_at_checked(header.size as usize)?;
                bytes = rest;
                Some(Ok(Batch { header, bytes: batch }))
            }
            Err(BatchError::ShortHeader(_)) => None,
            Err(error) => Some(Err(error)),
        }
    })
}

impl Batch<'_> {
    pub fn verify_crc(&self) -> Result<(), BatchError> {
        let (stored, computed) = (self.header.crc, crc32c::crc32c(&self.bytes[header::CHECKED_FROM..]));
        if stored == computed { Ok(()) } else { Err(BatchError::Crc { stored, computed }) }
    }

    /// Shows each record to `visit` until it breaks. At most one record is held in memory.
    pub fn for_each_record<B>(
        &self,
        mut visit: impl FnMut(Record<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>, BatchError> {
        record::read(&self.header, &self.bytes[HEADER_BYTES..], |record, _| visit(record))
    }

    /// Shows each record's offset and timestamp to `visit` until it breaks. No record is held in memory.
    pub fn for_each_timestamp<B>(
        &self,
        mut visit: impl FnMut(Offset, Timestamp) -> ControlFlow<B>,
    ) -> Result<Option<B>, BatchError> {
        record::skim(&self.header, &self.bytes[HEADER_BYTES..], |record| visit(record.offset, record.timestamp))
    }
}
