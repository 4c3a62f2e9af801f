//! What compaction has done to a log. It is stored in the label, in one step with each swap.

use highwater_common::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cleaned {
    /// Below this, compaction has seen every record.
    pub cleaned_to: Offset,
    /// The earliest delete horizon of a tombstone or marker that is left.
    pub next_horizon: Option<Timestamp>,
    /// The first tombstone or marker that stays only because another replica has not compacted past it.
    pub held_tombstone: Option<Offset>,
    /// Every replica has compacted past this. So below it no transaction is undecided and no aborted record is left
    /// anywhere, and markers may be gone.
    pub settled_below: Offset,
}

impl Default for Cleaned {
    fn default() -> Self {
        Self { cleaned_to: Offset(0), next_horizon: None, held_tombstone: None, settled_below: Offset(0) }
    }
}

impl Cleaned {
    /// The records from `offset` on are no longer those that compaction saw.
    pub(crate) fn lower(&mut self, offset: Offset) {
        self.cleaned_to = self.cleaned_to.min(offset);
        self.held_tombstone.take_if(|held| *held >= offset);
    }

    pub(crate) fn settle_below(&mut self, offset: Offset) {
        self.settled_below = self.settled_below.max(offset);
    }

    /// Takes what a pass has found. More may have been settled while it ran.
    pub(crate) fn advance(&mut self, found: Self) {
        *self = Self { settled_below: self.settled_below.max(found.settled_below), ..found };
    }
}
