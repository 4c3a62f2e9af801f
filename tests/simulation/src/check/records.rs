//! Reads logs, and boils their records down to what the checkers compare.

use std::ops::{ControlFlow, Range};

use highwater_common::{LeaderEpoch, Offset, ProducerId, Timestamp};
use highwater_log::{Log, ReadError, Wait};
use highwater_wire::batch::{self, BatchHeader, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
    /// Its producer, if that is idempotent.
    pub producer: Option<ProducerId>,
    /// A producer's record holds a number that is greater than any before it. Of any other, this is a checksum.
    /// A tombstone has none.
    pub value: Option<u64>,
    /// A checksum of its key.
    pub key: Option<u32>,
    pub timestamp: Timestamp,
    pub kind: Kind,
    pub is_sequenced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Transactional,
    /// It has neither key nor value.
    Marker {
        commits: bool,
    },
}

/// Whole batches only. Beyond the promise, a high watermark saved for an earlier history may lie inside one.
pub fn read_log(log: &Log, mut from: Offset, until: Offset) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::new();
    while let Some(plan) = log.plan_read(from, until, usize::MAX, true)
        && let Some(slice) = plan.resolve_unchecked(Wait::Yes)?
    {
        let start = bytes.len();
        bytes.resize(start + slice.size(), 0);
        slice.read_into(&mut bytes[start..], Wait::Yes)?;
        from = slice.next_offset();
    }
    Ok(bytes)
}

/// The records in `range`, whose start may lie inside a batch.
pub fn stored_in(log: &Log, range: Range<Offset>) -> Result<Vec<Stored>, ReadError> {
    let mut records = parse(&read_log(log, range.start, range.end)?);
    records.retain(|record| range.contains(&record.offset));
    Ok(records)
}

fn each_record(batches: &[u8], mut visit: impl FnMut(&BatchHeader, Record<'_>)) {
    for batch in batch::batches(batches) {
        let visited = batch.and_then(|batch| {
            batch.for_each_record(|record| {
                visit(&batch.header, record);
                ControlFlow::<()>::Continue(())
            })
        });
        visited.expect("a log gives out only sound batches");
    }
}

pub fn parse(batches: &[u8]) -> Vec<Stored> {
    let mut records = Vec::new();
    each_record(batches, |header, record| {
        let number = |bytes: &[u8]| bytes.try_into().map_or_else(|_| crc32c::crc32c(bytes).into(), u64::from_be_bytes);
        let (key, value, timestamp) = (record.key.map(crc32c::crc32c), record.value.map(number), record.timestamp);
        let producer = header.is_idempotent().then_some(header.producer_id);
        let (kind, key, value) = match (header.is_control(), header.is_transactional()) {
            (true, _) => (Kind::Marker { commits: record.key == Some(&[0, 0, 0, 1]) }, None, None),
            (false, true) => (Kind::Transactional, key, value),
            (false, false) => (Kind::Plain, key, value),
        };
        records.push(Stored {
            offset: record.offset,
            epoch: header.leader_epoch,
            producer,
            value,
            key,
            timestamp,
            kind,
            is_sequenced: header.base_sequence >= 0,
        });
    });
    records
}
