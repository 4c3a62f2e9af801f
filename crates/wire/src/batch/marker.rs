//! The control batch that ends a transaction in one partition, in Kafka's format.

use std::ops::ControlFlow;

use highwater_common::{ProducerId, Timestamp};

use super::{Batch, BatchBuilder, Codec, ValidBatch};

/// A control record's key is a version and a type, and a marker's value is a version and the coordinator's epoch.
const VERSION: [u8; 2] = [0, 0];
const ABORT: i16 = 0;
const COMMIT: i16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    pub commits: bool,
    /// The leader epoch of the coordinator's partition.
    pub coordinator_epoch: i32,
}

impl Marker {
    /// `None` for records, for a marker that compaction has emptied, and for other kinds of control batch.
    pub fn of(batch: &Batch<'_>) -> Option<Self> {
        let header = Some(&batch.header).filter(|header| header.is_control())?;
        let fields = batch.for_each_record(|record| {
            let kind = record.key.and_then(|key| key.get(2..)?.first_chunk().copied());
            let epoch = record.value.and_then(|value| value.get(2..)?.first_chunk().copied());
            ControlFlow::Break(kind.map(i16::from_be_bytes).zip(epoch.map(i32::from_be_bytes)))
        });
        let (kind, coordinator_epoch) = fields.ok()??.filter(|(kind, _)| matches!(*kind, ABORT | COMMIT))?;
        let (producer_id, producer_epoch) = (header.producer_id, header.producer_epoch);
        Some(Self { producer_id, producer_epoch, commits: kind == COMMIT, coordinator_epoch })
    }

    pub fn batch(&self, now: Timestamp) -> ValidBatch {
        let key = [VERSION, if self.commits { COMMIT } else { ABORT }.to_be_bytes()];
        let value = [&VERSION[..], &self.coordinator_epoch.to_be_bytes()].concat();
        let builder = BatchBuilder::new(Codec::None).producer(self.producer_id, self.producer_epoch, -1);
        let mut builder = builder.transactional().control();
        builder.push(now, Some(key.as_flattened()), Some(&value), &[]);
        builder.into_valid()
    }
}
