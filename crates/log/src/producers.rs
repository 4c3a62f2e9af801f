//! What a log remembers of idempotent producers, and Kafka's rules for their sequence numbers and markers. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::{Offset, ProducerId, Timestamp};
use highwater_wire::batch::{BatchHeader, Marker, sequence_after};
use serde::{Deserialize, Serialize};

use crate::append::{AppendError, Appended};
use crate::coherent::{Coherent, in_order};
use crate::log::Log;
use crate::transactions::Transactions;

/// The most requests that a client may have in flight.
const BATCHES_KEPT: usize = 5;

/// Boxed, since a tree node has room for eleven and most logs have one producer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Producers(BTreeMap<ProducerId, Box<Producer>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// By the broker's clock, since a record's time is the client's. Unknown for a batch that was read from disk.
    last_write: Option<Timestamp>,
    /// Of its last batch of any kind.
    last_base: Offset,
    last_timestamp: Timestamp,
    /// Those of this epoch that have sequence numbers, oldest first.
    batches: Vec<Written>,
    marked: Option<Marked>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Written {
    base: Offset,
    base_sequence: i32,
    last_offset_delta: i32,
}

/// A producer's last marker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Marked {
    at: Offset,
    coordinator_epoch: i32,
    /// Known only to the leader that appended it.
    #[serde(skip)]
    decision: Option<u64>,
    #[serde(skip)]
    ended_epoch: Option<i16>,
}

/// Where a producer's last marker is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastMarker {
    pub at: Offset,
    /// The producer epoch of the records that it ended, if there were any and this log appended it as the leader.
    pub ended_epoch: Option<i16>,
}

/// A producer, as DescribeProducers shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerState {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: Option<i32>,
    pub last_timestamp: Timestamp,
    pub coordinator_epoch: Option<i32>,
    /// The first offset of its open transaction.
    pub open_from: Option<Offset>,
}

impl Producer {
    fn last_sequence(&self) -> Option<i32> {
        self.batches.last().map(|last| sequence_after(last.base_sequence, last.last_offset_delta))
    }

    /// The batches that its state can be rebuilt from.
    fn anchors(&self) -> impl Iterator<Item = Offset> + use<> {
        self.batches.last().map(|last| last.base).into_iter().chain(self.marked.map(|marked| marked.at))
    }
}

/// A coordinator's own batches have none.
fn has_sequence(header: &BatchHeader) -> bool {
    header.base_sequence >= 0 && !header.is_control()
}

fn counts(header: &BatchHeader) -> bool {
    header.is_idempotent() && (has_sequence(header) || header.is_transactional())
}

impl Coherent for Producers {
    fn is_coherent(&self) -> bool {
        let is_sound = |it: &Written| in_order([it.base]) && it.base_sequence >= 0 && it.last_offset_delta >= 0;
        self.0.values().all(|producer| {
            producer.batches.len() <= BATCHES_KEPT
                && producer.batches.iter().all(is_sound)
                && producer.marked.is_none_or(|marked| in_order([marked.at]))
        })
    }
}

impl Producers {
    pub fn knows(&self, producer: ProducerId) -> bool {
        self.0.contains_key(&producer)
    }

    /// Gives the original of a retry, or `None` for a batch that is to be appended.
    pub fn check(&self, header: &BatchHeader) -> Result<Option<Appended>, AppendError> {
        // An unknown producer may have expired here and still be running, so it may start anywhere.
        let Some(producer) = self.0.get(&header.producer_id).filter(|_| counts(header)) else { return Ok(None) };
        let (found, delta) = (header.base_sequence, header.last_offset_delta);
        let expected = if header.producer_epoch < producer.epoch {
            return Err(AppendError::StaleProducerEpoch { current: producer.epoch });
        } else if !has_sequence(header) {
            return Ok(None);
        } else if header.producer_epoch > producer.epoch {
            0
        } else if let Some(&Written { base, .. }) =
            producer.batches.iter().find(|batch| (batch.base_sequence, batch.last_offset_delta) == (found, delta))
        {
            return Ok(Some(Appended { base, next: base + (i64::from(delta) + 1), duplicate: true }));
        } else {
            producer.last_sequence().map_or(0, |last| sequence_after(last, 1))
        };
        if found == expected { Ok(None) } else { Err(AppendError::OutOfOrderSequence { expected, found }) }
    }

    /// Gives the producer's last marker if that has carried out this decision, or a later one.
    pub fn check_marker(&self, marker: &Marker, decision: Option<u64>) -> Result<Option<Appended>, AppendError> {
        let Some(last) = self.0.get(&marker.producer_id).and_then(|producer| producer.marked) else { return Ok(None) };
        if marker.coordinator_epoch < last.coordinator_epoch {
            return Err(AppendError::StaleCoordinatorEpoch { current: last.coordinator_epoch });
        }
        let is_repeated = marker.coordinator_epoch == last.coordinator_epoch
            && decision.zip(last.decision).is_some_and(|(this, last)| this <= last);
        Ok(is_repeated.then_some(Appended { base: last.at, next: last.at + 1, duplicate: true }))
    }

    /// Notes a batch that is in the log. Whether it belongs there was its leader's decision.
    pub fn note(&mut self, header: &BatchHeader, marker: Option<Marker>, now: Option<Timestamp>) {
        if !counts(header) {
            return;
        }
        let &BatchHeader { producer_epoch: epoch, base_offset: base, base_sequence, last_offset_delta, .. } = header;
        let last_timestamp = header.max_timestamp;
        let new =
            || Producer { epoch, last_write: now, last_base: base, last_timestamp, batches: Vec::new(), marked: None };
        let producer = self.0.entry(header.producer_id).or_insert_with(|| Box::new(new()));
        if producer.epoch != epoch {
            producer.batches.clear();
        }
        (producer.epoch, producer.last_write) = (epoch, now);
        (producer.last_base, producer.last_timestamp) = (base, last_timestamp);
        if header.is_control() {
            let known = marker.map(|it| it.coordinator_epoch).or(producer.marked.map(|it| it.coordinator_epoch));
            producer.marked =
                Some(Marked { at: base, coordinator_epoch: known.unwrap_or(-1), decision: None, ended_epoch: None });
        } else if has_sequence(header) {
            if producer.batches.len() == BATCHES_KEPT {
                producer.batches.remove(0);
            }
            producer.batches.reserve_exact(BATCHES_KEPT - producer.batches.len());
            producer.batches.push(Written { base, base_sequence, last_offset_delta });
        }
    }

    pub fn note_decision(&mut self, producer: ProducerId, decision: Option<u64>, ended_epoch: Option<i16>) {
        if let Some(marked) = self.0.get_mut(&producer).and_then(|producer| producer.marked.as_mut()) {
            (marked.decision, marked.ended_epoch) = (decision, ended_epoch);
        }
    }

    /// With more than `limit` besides those in open transactions, forgets the tenth of them that wrote longest ago.
    pub fn keep_within(&mut self, limit: usize, transactions: &Transactions) {
        if self.0.len() <= limit + transactions.open_count() {
            return;
        }
        let is_idle = |id: &ProducerId| transactions.of(*id).is_none();
        let mut offsets = Vec::from_iter(self.0.iter().filter(|(id, _)| is_idle(id)).map(|(_, it)| it.last_base));
        let (_, &mut oldest_kept, _) = offsets.select_nth_unstable(limit.div_ceil(10));
        self.0.retain(|id, producer| producer.last_base >= oldest_kept || !is_idle(id));
    }

    /// The base offsets of each producer's last batch and last marker.
    pub fn last_batches(&self) -> impl Iterator<Item = Offset> {
        self.0.values().flat_map(|producer| producer.anchors())
    }

    /// What is remembered of the batches that start below `end`.
    pub fn below(&self, end: Offset) -> Self {
        let earlier = self.0.iter().filter_map(|(&id, producer)| {
            let mut producer = producer.clone();
            producer.batches.retain(|batch| batch.base < end);
            producer.marked.take_if(|marked| marked.at >= end);
            if producer.last_base >= end {
                producer.last_base = producer.anchors().max()?;
            }
            Some((id, producer))
        });
        Self(earlier.collect())
    }

    pub fn any_wrote_from(&self, offset: Offset) -> bool {
        self.0.values().any(|producer| producer.last_base >= offset)
    }

    /// A producer that was read from disk starts to age now. One in an open transaction stays.
    pub fn expire(&mut self, now: Timestamp, expiration: Duration, transactions: &Transactions) {
        self.0.retain(|&id, producer| {
            let age_ms = now.0.saturating_sub(producer.last_write.get_or_insert(now).0);
            Duration::from_millis(age_ms.max(0) as u64) < expiration || transactions.of(id).is_some()
        });
        if self.0.is_empty() {
            // An emptied tree keeps its root.
            self.0 = BTreeMap::new();
        }
    }
}

impl Log {
    /// By id.
    pub fn producers(&self) -> impl Iterator<Item = ProducerState> {
        self.producers.0.iter().map(|(&id, producer)| ProducerState {
            id,
            epoch: producer.epoch,
            last_sequence: producer.last_sequence(),
            last_timestamp: producer.last_timestamp,
            coordinator_epoch: producer.marked.map(|marked| marked.coordinator_epoch),
            open_from: self.transactions.of(id).map(|open| open.first),
        })
    }

    pub fn producer_epoch(&self, producer: ProducerId) -> Option<i16> {
        self.producers.0.get(&producer).map(|producer| producer.epoch)
    }

    pub fn last_marker(&self, producer: ProducerId) -> Option<LastMarker> {
        self.producers.0.get(&producer)?.marked.map(|Marked { at, ended_epoch, .. }| LastMarker { at, ended_epoch })
    }
}
