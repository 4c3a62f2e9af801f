//! The sparse index of one segment, by offset and by time. It only says where to start walking the batches, so any
//! leading part of an index is a correct one.

use std::sync::Arc;

use highwater_common::Timestamp;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::coherent::Coherent;
use crate::segment::Extent;

/// Past this many entries the interval is at least [`SPARSE_INTERVAL_BYTES`], which holds an index to 16 MiB.
const MAX_DENSE_ENTRIES: usize = 1 << 19;
const SPARSE_INTERVAL_BYTES: u32 = 4096;

/// Where a batch starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub offset_delta: u32,
    pub position: u32,
}

/// A batch other than the segment's first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    mark: Mark,
    /// Of all batches before this one, so it never falls, in whatever order the records' times are.
    max_timestamp: Timestamp,
}

impl Coherent for Vec<Entry> {
    fn is_coherent(&self) -> bool {
        let marks = [Mark { offset_delta: 0, position: 0 }].into_iter().chain(self.iter().map(|entry| entry.mark));
        marks.is_sorted_by(|a, b| a.offset_delta < b.offset_delta && a.position < b.position)
    }
}

impl Entry {
    /// The part of `segment` that lies before the batch.
    fn extent(&self, segment: &Extent) -> Extent {
        Extent {
            next: segment.base + self.mark.offset_delta.into(),
            size: self.mark.position.into(),
            max_timestamp: self.max_timestamp,
            ..*segment
        }
    }
}

/// Clones share the entries, so that readers follow a growing segment. The lock is held for one search or one copy.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index(Arc<RwLock<Vec<Entry>>>);

impl Index {
    /// Takes those of `entries` that lie inside `segment`.
    pub fn within(mut entries: Vec<Entry>, segment: &Extent) -> Self {
        entries.truncate(entries.partition_point(|entry| u64::from(entry.mark.position) < segment.size));
        Self(Arc::new(RwLock::new(entries)))
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.0.read().clone()
    }

    pub fn len(&self) -> usize {
        self.0.read().len()
    }

    /// Gives back spare room, and says how much memory is left in use.
    pub fn shrink(&self) -> usize {
        let mut entries = self.0.write();
        entries.shrink_to_fit();
        // The cache's own bookkeeping counts too, or it could list empty indexes without end.
        128 + size_of_val(&entries[..])
    }

    /// Notes that a batch follows `before`, if an entry is due.
    pub fn note(&self, before: &Extent, interval_bytes: u32) {
        let mut entries = self.0.write();
        let least = if entries.len() < MAX_DENSE_ENTRIES { 1 } else { SPARSE_INTERVAL_BYTES };
        let last = entries.last().map_or(0, |entry| entry.mark.position);
        if before.size >= u64::from(last) + u64::from(interval_bytes.max(least)) {
            entries.extend(before.end_mark().map(|mark| Entry { mark, max_timestamp: before.max_timestamp }));
        }
    }

    /// Takes `rebuilt` for the first `size` bytes, and keeps what has been noted since.
    pub fn correct(&self, rebuilt: &Index, size: u64) {
        let mut entries = self.0.write();
        entries.retain(|entry| u64::from(entry.mark.position) >= size);
        entries.splice(..0, rebuilt.entries());
    }

    /// The shortest indexed start of `segment` that is longer than `size`, or else all of it.
    pub fn first_after(&self, segment: &Extent, size: u64) -> Extent {
        let entries = self.0.read();
        let found = entries.get(entries.partition_point(|entry| u64::from(entry.mark.position) <= size));
        found.map(|entry| entry.extent(segment)).filter(|extent| extent.size < segment.size).unwrap_or(*segment)
    }

    /// The longest indexed start of `segment` that `fits`. Whatever is shorter than one that fits must fit too.
    pub fn longest(&self, segment: &Extent, fits: impl Fn(&Extent) -> bool) -> Extent {
        let entries = self.0.read();
        let fitting = entries.partition_point(|entry| {
            let extent = entry.extent(segment);
            extent.size <= segment.size && fits(&extent)
        });
        entries[..fitting].last().map_or(Extent::empty(segment.base), |entry| entry.extent(segment))
    }
}
