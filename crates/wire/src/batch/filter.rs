//! Makes a batch of some of another's records, for compaction. Which records stay is the caller's decision.
//!
//! The new batch has the old one's codec, first and last offset, leader epoch and producer, so that sequence numbers
//! and epochs can still be read from it. Its records keep their offsets, timestamps and bytes.

use std::ops::ControlFlow;

use highwater_common::Timestamp;

use super::builder::{put_varint, varint_bytes, write_header};
use super::compress::Compressor;
use super::header::{CODEC_BITS, DELETE_HORIZON, NO_TIMESTAMP};
use super::{Batch, BatchError, BatchHeader, HEADER_BYTES, Record, max_decompressed_bytes, record};

/// Holds its buffers from one batch to the next.
#[derive(Debug, Default)]
pub struct Filter {
    /// For each record, whether it stays.
    stays: Vec<bool>,
    prefix: Vec<u8>,
    out: Vec<u8>,
}

/// What is left of a batch.
#[derive(Clone, Copy, Debug)]
pub enum Kept<'a> {
    /// It is right as it is.
    All,
    Rewritten(Batch<'a>),
    /// No record, whether or not it had any. This is the batch [emptied](Filter::emptied), to hold its place.
    Nothing(Batch<'a>),
}

/// A record's attributes, and all that follows its timestamp.
fn around_timestamp(record: &[u8]) -> (u8, &[u8]) {
    let last = record[1..].iter().position(|&byte| byte < 0x80).expect("the record has been parsed");
    (record[0], &record[last + 2..])
}

/// The delta of a record's timestamp from `base`, and the length that the record has with it.
fn rebased(timestamp: Timestamp, base: Timestamp, rest: &[u8]) -> (i64, usize) {
    let delta = timestamp.0.wrapping_sub(base.0);
    (delta, 1 + varint_bytes(delta) + rest.len())
}

impl Filter {
    /// Asks `keep` about each record once, in order. If a tombstone or a marker stays and the batch has no delete
    /// horizon, it gets `horizon`. The CRC of `batch` is the caller's to check first, since the new batch gets a good one.
    pub fn apply(
        &mut self,
        batch: Batch<'_>,
        horizon: Option<Timestamp>,
        mut keep: impl FnMut(&Record<'_>) -> bool,
    ) -> Result<Kept<'_>, BatchError> {
        let horizon = horizon.filter(|_| batch.header.delete_horizon().is_none());
        let mut header = BatchHeader { record_count: 0, max_timestamp: NO_TIMESTAMP, ..batch.header };
        let (mut has_tombstone, mut plain_bytes, mut stamped_bytes) = (false, 0, 0);
        self.stays.clear();
        record::read(&batch.header, &batch.bytes[HEADER_BYTES..], |record, raw| {
            let stays = keep(&record);
            self.stays.push(stays);
            if stays {
                header.record_count += 1;
                header.max_timestamp = header.max_timestamp.max(record.timestamp);
                has_tombstone |= record.value.is_none() || header.is_control();
                let (_, rest) = around_timestamp(raw);
                let size = |base| {
                    let (_, length) = rebased(record.timestamp, base, rest);
                    varint_bytes(length as i64) + length
                };
                plain_bytes += size(header.base_timestamp);
                stamped_bytes += horizon.map_or(0, size);
            }
            ControlFlow::<()>::Continue(())
        })?;

        if header.record_count == 0 {
            return Ok(Kept::Nothing(self.emptied(&batch.header)));
        } else if let Some(horizon) = horizon.filter(|_| has_tombstone) {
            (header.attributes, header.base_timestamp) = (header.attributes | DELETE_HORIZON, horizon);
            plain_bytes = stamped_bytes;
        } else if header.record_count == batch.header.record_count {
            return Ok(Kept::All);
        }

        self.write(batch, &header, plain_bytes)?;
        // Readers bound decompression by the stored size, which what is left of a huge batch may now be too small for.
        if plain_bytes > max_decompressed_bytes(self.out.len() - HEADER_BYTES) {
            header.attributes &= !CODEC_BITS;
            self.write(batch, &header, plain_bytes)?;
        }
        header.size = i32::try_from(self.out.len()).map_err(|_| BatchError::TooLarge(i32::MAX as usize))? as u32;
        Ok(Kept::Rewritten(self.seal(header)))
    }

    /// A batch without records in the place of `header`'s. It has no timestamp, so no search by time ends at it.
    pub fn emptied(&mut self, header: &BatchHeader) -> Batch<'_> {
        self.out.clear();
        self.out.resize(HEADER_BYTES, 0);
        self.seal(BatchHeader {
            size: HEADER_BYTES as u32,
            attributes: header.attributes & !(CODEC_BITS | DELETE_HORIZON),
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            record_count: 0,
            ..*header
        })
    }

    fn write(&mut self, batch: Batch<'_>, header: &BatchHeader, plain_bytes: usize) -> Result<(), BatchError> {
        let Self { stays, prefix, out } = self;
        out.clear();
        out.resize(HEADER_BYTES, 0);
        let (mut compressor, mut stays) = (Compressor::new(header.codec().into(), plain_bytes, out), stays.iter());
        record::read(&batch.header, &batch.bytes[HEADER_BYTES..], |record, raw| {
            if stays.next() == Some(&true) {
                let (attributes, rest) = around_timestamp(raw);
                let (delta, length) = rebased(record.timestamp, header.base_timestamp, rest);
                prefix.clear();
                put_varint(prefix, length as i64);
                prefix.push(attributes);
                put_varint(prefix, delta);
                compressor.put(prefix);
                compressor.put(rest);
            }
            ControlFlow::<()>::Continue(())
        })?;
        compressor.finish();
        Ok(())
    }

    fn seal(&mut self, header: BatchHeader) -> Batch<'_> {
        Batch { header: write_header(header, &mut self.out), bytes: &self.out }
    }
}
