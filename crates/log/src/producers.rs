//! What a log remembers of idempotent producers, and Kafka's rules for their sequence numbers. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::{Offset, ProducerId, Timestamp};
use highwater_wire::batch::{BatchHeader, sequence_after};
use serde::{Deserialize, Serialize};

use crate::append::{AppendError, Appended};

/// The most producers that one log remembers. The next one displaces the tenth that wrote longest ago.
pub const MAX_PRODUCERS: usize = 10_000;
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
    /// Oldest first, and never empty.
    batches: Vec<Written>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Written {
    base: Offset,
    base_sequence: i32,
    last_offset_delta: i32,
}

impl Producer {
    fn last(&self) -> &Written {
        self.batches.last().expect("a producer is known by its batches")
    }
}

fn has_sequence(header: &BatchHeader) -> bool {
    header.is_idempotent() && header.base_sequence >= 0
}

impl Producers {
    pub fn knows(&self, producer: ProducerId) -> bool {
        self.0.contains_key(&producer)
    }

    /// Gives the original of a retry, or `None` for a batch that is to be appended.
    pub fn check(&self, header: &BatchHeader) -> Result<Option<Appended>, AppendError> {
        // An unknown producer may have expired here and still be running, so it may start anywhere.
        let Some(producer) = self.0.get(&header.producer_id).filter(|_| has_sequence(header)) else {
            return Ok(None);
        };
        let (found, delta) = (header.base_sequence, header.last_offset_delta);
        let expected = if header.producer_epoch < producer.epoch {
            return Err(AppendError::StaleProducerEpoch { current: producer.epoch });
        } else if header.producer_epoch > producer.epoch {
            0
        } else if let Some(&Written { base, .. }) =
            producer.batches.iter().find(|batch| (batch.base_sequence, batch.last_offset_delta) == (found, delta))
        {
            return Ok(Some(Appended { base, next: base + (i64::from(delta) + 1), duplicate: true }));
        } else {
            let last = producer.last();
            sequence_after(sequence_after(last.base_sequence, last.last_offset_delta), 1)
        };
        if found == expected { Ok(None) } else { Err(AppendError::OutOfOrderSequence { expected, found }) }
    }

    /// Notes a batch that is in the log. Whether it belongs there was its leader's decision.
    pub fn note(&mut self, header: &BatchHeader, now: Option<Timestamp>) {
        if !has_sequence(header) {
            return;
        }
        if self.0.len() >= MAX_PRODUCERS && !self.0.contains_key(&header.producer_id) {
            self.make_room();
        }
        let &BatchHeader { producer_epoch: epoch, base_offset: base, base_sequence, last_offset_delta, .. } = header;
        let new = || Box::new(Producer { epoch, last_write: now, batches: Vec::with_capacity(BATCHES_KEPT) });
        let producer = self.0.entry(header.producer_id).or_insert_with(new);
        if producer.epoch != epoch {
            producer.batches.clear();
        } else if producer.batches.len() == BATCHES_KEPT {
            producer.batches.remove(0);
        }
        (producer.epoch, producer.last_write) = (epoch, now);
        producer.batches.push(Written { base, base_sequence, last_offset_delta });
    }

    fn make_room(&mut self) {
        let mut offsets: Vec<_> = self.0.values().map(|producer| producer.last().base).collect();
        let (_, &mut oldest_kept, _) = offsets.select_nth_unstable(MAX_PRODUCERS / 10);
        self.0.retain(|_, producer| producer.last().base >= oldest_kept);
    }

    /// The base offset of each producer's last batch.
    pub fn last_batches(&self) -> impl Iterator<Item = Offset> {
        self.0.values().map(|producer| producer.last().base)
    }

    /// What is remembered of the batches that start below `end`.
    pub fn below(&self, end: Offset) -> Self {
        let earlier = self.0.iter().filter(|(_, producer)| producer.batches[0].base < end).map(|(&id, producer)| {
            let mut producer = producer.clone();
            producer.batches.retain(|batch| batch.base < end);
            (id, producer)
        });
        Self(earlier.collect())
    }

    pub fn any_wrote_from(&self, offset: Offset) -> bool {
        self.0.values().any(|producer| producer.last().base >= offset)
    }

    /// A producer that was read from disk starts to age now.
    pub fn expire(&mut self, now: Timestamp, expiration: Duration) {
        self.0.retain(|_, producer| {
            let age_ms = now.0.saturating_sub(producer.last_write.get_or_insert(now).0);
            Duration::from_millis(age_ms.max(0) as u64) < expiration
        });
        if self.0.is_empty() {
            // An emptied tree keeps its root.
            self.0 = BTreeMap::new();
        }
    }
}
