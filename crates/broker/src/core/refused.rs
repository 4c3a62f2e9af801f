//! Keeps an idempotent producer's batches in order when the first of them is refused.
//!
//! A log that knows nothing of a producer accepts any sequence from it. So if batch 0 is refused retriably and the
//! pipelined batch 1 is then accepted, batch 0 can never be written. One connection's refusals are remembered here,
//! since a client that reconnects starts again from its oldest batch.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_common::ProducerId;

/// Beyond this many, the refusal of the oldest producer is forgotten.
const MAX_REMEMBERED: usize = 100_000;

/// By then the client has retried, perhaps with another leader, or given up.
const REMEMBERED_FOR: Duration = Duration::from_mins(2);

/// Where a batch stands in its producer's order.
#[derive(Clone, Copy, Debug)]
pub struct Sequenced {
    pub producer: ProducerId,
    pub producer_epoch: i16,
    pub sequence: i32,
}

/// `P` names a partition as the client did, since a batch may be refused because its topic is not known yet.
#[derive(Debug)]
pub struct RefusedSequences<P>(BTreeMap<(ProducerId, P), (Instant, Sequenced)>);

impl<P> Default for RefusedSequences<P> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<P: Ord + Clone> RefusedSequences<P> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The earlier sequence that must be retried first, if the log knows nothing of the producer. If it does, the
    /// retry may have gone to another leader, and the log's own check decides.
    pub fn blocking(&self, now: Instant, partition: P, batch: Sequenced) -> Option<i32> {
        let is_recent = |(at, _): &&(Instant, _)| now.saturating_duration_since(*at) < REMEMBERED_FOR;
        let &(_, Sequenced { producer_epoch, sequence: refused, .. }) =
            self.0.get(&(batch.producer, partition)).filter(is_recent)?;
        // Sequences wrap at `i32::MAX`, so "later" means less than half the circle ahead.
        let ahead = batch.sequence.wrapping_sub(refused) & i32::MAX;
        (producer_epoch == batch.producer_epoch && (1..i32::MAX / 2).contains(&ahead)).then_some(refused)
    }

    pub fn on_refused(&mut self, now: Instant, partition: P, batch: Sequenced) {
        if self.blocking(now, partition.clone(), batch).is_none() {
            self.0.insert((batch.producer, partition), (now, batch));
        }
        if self.0.len() > MAX_REMEMBERED {
            self.0.pop_first();
        }
    }

    pub fn on_appended(&mut self, partition: P, batch: Sequenced) {
        self.0.remove(&(batch.producer, partition));
    }
}
