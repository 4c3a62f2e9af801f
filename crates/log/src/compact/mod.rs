//! Compaction: keeps the latest record of each key. `docs/compaction.md` has the rules and their reasons.
//!
//! A pass maps the keys of the dirty records, and then sifts the closed segments, oldest first. Scheduling and pacing
//! are the caller's, and making a swap safe is [`Rewrite`](crate::Rewrite)'s.
//!
//! All else rests on what `cleaned_to` means: below it, this replica holds at most one record of each key. So a
//! tombstone below every replica's `cleaned_to` hides nothing on any of them, and only such a one is removed.
//! Nor is any aborted record left below it. A marker goes like a tombstone, once its transaction has no record left.

mod job;
mod key_map;
mod plan;
mod sieve;
#[cfg(test)]
mod tests;

use highwater_common::{Offset, Timestamp};

pub use job::{Compaction, CompactionStats, CompactionStep};
pub use plan::Urgency;

/// What a log cannot know by itself.
#[derive(Clone, Copy, Debug)]
pub struct CompactionLimits {
    pub now: Timestamp,
    /// No record from here on is removed, or replaces another. Nor is any from the last stable offset on.
    pub high_watermark: Offset,
    /// The least `cleaned_to` of all assigned replicas, live or not. Too low a value only delays tombstones.
    pub removable_below: Offset,
}
