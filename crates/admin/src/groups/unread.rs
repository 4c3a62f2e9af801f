//! What lies between a commit and the end of its log.

use highwater_client::Peek;
use highwater_common::{Offset, Timestamp};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unread {
    /// The time of the first record, if there is one.
    pub first: Option<Timestamp>,
    /// How many offsets before it hold nothing to read: markers and aborted records.
    pub skipped: i64,
    /// The last stable offset, if that record lies there. A group that has committed past it does not wait for it.
    pub held_at: Option<Offset>,
}

impl Unread {
    /// What a search that began at `from` has found, if it has ended well.
    pub fn of(peek: &Peek<'_>, from: Offset) -> Option<Self> {
        let first = *peek.found.as_ref()?.as_ref().ok()?;
        let held_at = peek.unstable_from.filter(|&stable| first.is_some() && from <= stable);
        Some(Self { first, skipped: peek.from.min(peek.to) - from, held_at })
    }

    pub fn age_seconds(&self, now_ms: i64) -> Option<f64> {
        // A record may have no timestamp, or one from a clock that is ahead.
        self.first.map_or(Some(0.0), |at| (at.0 >= 0).then(|| (now_ms - at.0).max(0) as f64 / 1000.0))
    }
}
