//! What one pass does to each batch. No I/O.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

use highwater_common::{Offset, ProducerId, Timestamp};
use highwater_wire::batch::{Batch, BatchError, Filter, Kept, Record};

use super::CompactionLimits;
use super::key_map::{KeyMap, OffsetSet};
use crate::Cleaned;

#[derive(Debug)]
pub(super) struct Sieve {
    map: KeyMap,
    latest: Option<OffsetSet>,
    /// The offsets whose keys the map holds, once it is built. Nothing from its end on is touched.
    dirty: Range<Offset>,
    /// The sorted base offsets of the batches that leader epochs and producer state are rebuilt from.
    anchors: Vec<Offset>,
    now: Timestamp,
    removable_below: Offset,
    /// For the tombstones that this pass is the first to keep.
    horizon: Timestamp,
    filter: Filter,
    /// Of the tombstones kept so far: the earliest horizon that is still to come, and the first whose horizon is past.
    next_horizon: Option<Timestamp>,
    held_tombstone: Option<Offset>,
    /// The producers that the pass has met records of since their last marker.
    in_transaction: BTreeSet<ProducerId>,
}

pub(super) enum Fate<'a> {
    Unchanged,
    Replaced(Batch<'a>),
    Dropped,
}

fn least<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

impl Sieve {
    pub fn new(
        map: KeyMap,
        dirty: Range<Offset>,
        anchors: Vec<Offset>,
        limits: CompactionLimits,
        horizon: Timestamp,
    ) -> Self {
        Self {
            map,
            latest: None,
            // Whatever the caller says, what a tombstone hides here must be durably gone before the tombstone goes.
            removable_below: limits.removable_below.min(dirty.start),
            dirty,
            anchors,
            now: limits.now,
            horizon,
            filter: Filter::default(),
            next_horizon: None,
            held_tombstone: None,
            in_transaction: BTreeSet::new(),
        }
    }

    pub fn dirty(&self) -> Range<Offset> {
        self.dirty.clone()
    }

    pub fn keys(&self) -> usize {
        self.map.len()
    }

    /// Maps the batch's dirty records. If the map fills, the pass ends at the first record that it has no room for.
    pub fn learn(&mut self, batch: Batch<'_>) -> Result<(), BatchError> {
        if !batch.header.is_control() {
            let full_at = batch.for_each_record(|Record { offset, key, .. }| match key {
                Some(key) if self.dirty.contains(&offset) && !self.map.note(key, offset) => ControlFlow::Break(offset),
                _ => ControlFlow::Continue(()),
            })?;
            self.dirty.end = full_at.unwrap_or(self.dirty.end);
        }
        Ok(())
    }

    pub fn finish_learning(&mut self) {
        self.latest = self.map.latest_offsets();
    }

    /// An aborted batch replaces nothing, and goes. Its marker waits for a later pass.
    pub fn discard(&mut self, batch: Batch<'_>, ends_run: bool) -> Fate<'_> {
        let header = &batch.header;
        self.in_transaction.insert(header.producer_id);
        if !ends_run && self.anchors.binary_search(&header.base_offset).is_err() {
            Fate::Dropped
        } else if header.record_count == 0 {
            Fate::Unchanged
        } else {
            Fate::Replaced(self.filter.emptied(header))
        }
    }

    /// Decides on a batch that starts below the end of the pass. `ends_run` keeps its place even if it is emptied, so
    /// that neither a segment nor the log ever ends earlier than it did.
    pub fn sift(&mut self, batch: Batch<'_>, ends_run: bool) -> Result<Fate<'_>, BatchError> {
        let Self { map, latest, dirty, filter, next_horizon, held_tombstone, .. } = self;
        let header = batch.header;
        let is_anchor = self.anchors.binary_search(&header.base_offset).is_ok();
        if header.is_control() {
            // A marker outlives its records, and a producer's last one fences the producer's older epochs.
            if self.in_transaction.remove(&header.producer_id) || is_anchor {
                return Ok(Fate::Unchanged);
            }
        } else if header.is_transactional() && header.record_count > 0 {
            self.in_transaction.insert(header.producer_id);
        }
        // A horizon holds for all of a batch, so it waits until the pass has reached all of it.
        let new_horizon = (header.next_offset() <= dirty.end).then_some(self.horizon);
        let horizon = header.delete_horizon().or(new_horizon);
        let has_expired = header.delete_horizon().is_some_and(|horizon| horizon <= self.now);

        let keep = |&Record { offset, key, value, .. }: &Record<'_>| {
            let is_latest = |key| match latest {
                Some(latest) if offset >= dirty.start => latest.has(offset),
                _ => map.latest(key).is_none_or(|latest| latest <= offset),
            };
            if offset >= dirty.end {
                true
            } else if !header.is_control() && !key.is_some_and(is_latest) {
                // A record without a key dates from before the topic was compacted. Kafka drops it too.
                false
            } else if !header.is_control() && value.is_some() {
                true
            } else if has_expired && offset < self.removable_below {
                false
            } else {
                match horizon {
                    Some(horizon) if horizon <= self.now => *held_tombstone = least(*held_tombstone, Some(offset)),
                    horizon => *next_horizon = least(*next_horizon, horizon),
                }
                true
            }
        };
        let holds_place = ends_run || is_anchor;
        Ok(match filter.apply(batch, new_horizon, keep)? {
            Kept::All => Fate::Unchanged,
            Kept::Rewritten(batch) => Fate::Replaced(batch),
            Kept::Nothing(_) if !holds_place => Fate::Dropped,
            Kept::Nothing(_) if header.record_count == 0 => Fate::Unchanged,
            Kept::Nothing(empty) => Fate::Replaced(empty),
        })
    }

    /// The log's state when the pass has sifted all below `offset`, and it was `before` at the start.
    pub fn cleaned_below(&self, offset: Offset, before: Cleaned) -> Cleaned {
        // What was known of the tombstones may be about those that are still ahead.
        Cleaned {
            cleaned_to: offset.clamp(self.dirty.start, self.dirty.end),
            next_horizon: least(self.next_horizon, before.next_horizon),
            held_tombstone: least(self.held_tombstone, before.held_tombstone),
            settled_below: self.removable_below,
        }
    }

    /// The log's state after the whole pass.
    pub fn cleaned(&self) -> Cleaned {
        let Self { next_horizon, held_tombstone, removable_below: settled_below, .. } = *self;
        Cleaned { cleaned_to: self.dirty.end, next_horizon, held_tombstone, settled_below }
    }
}
