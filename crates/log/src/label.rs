//! The one file of a log that cannot be derived from its batches. Replacing it commits every change to the log's past.

use highwater_common::{Offset, PartitionId};
use serde::{Deserialize, Serialize};

use crate::cleaned::Cleaned;
use crate::coherent::{Coherent, in_order};
use crate::damage::Loss;
use crate::epochs::Epochs;
use crate::producers::Producers;
use crate::swap::Swap;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Label {
    pub id: PartitionId,
    /// Tells the folder from a copy under another name.
    pub topic: String,
    pub standing: Standing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Standing {
    /// No record below this is served.
    pub start: Offset,
    /// The first segment's name, which is not above `start`. It tells a log that starts late from one that lost its
    /// first segments, and whatever lies below it is garbage.
    pub floor: Offset,
    /// No checksum covers a batch's offset, so one that leaves a gap is damage unless this is set.
    pub has_gaps: bool,
    pub cleaned: Cleaned,
    pub lost: Vec<Loss>,
    /// What the batches below `start` said, which outlives them.
    pub epochs: Epochs,
    pub producers: Producers,
    /// A swap that is decided, and may be half done.
    pub swap: Option<Box<Swap>>,
}

impl Coherent for Label {
    fn is_coherent(&self) -> bool {
        let Standing { start, floor, cleaned, lost, epochs, producers, swap, has_gaps: _ } = &self.standing;
        let mut marks = [cleaned.cleaned_to, cleaned.settled_below].into_iter().chain(cleaned.held_tombstone);
        in_order([*floor, *start])
            && marks.all(|mark| in_order([mark]))
            && lost.iter().all(|loss| in_order([loss.from, loss.until]))
            && epochs.is_coherent()
            && producers.is_coherent()
            && swap.as_deref().is_none_or(Swap::is_coherent)
    }
}

impl Default for Standing {
    fn default() -> Self {
        Self {
            start: Offset(0),
            floor: Offset(0),
            has_gaps: false,
            cleaned: Cleaned::default(),
            lost: Vec::new(),
            epochs: Epochs::default(),
            producers: Producers::default(),
            swap: None,
        }
    }
}

impl Standing {
    /// Whether the label has been replaced since the log began.
    pub fn is_amended(&self) -> bool {
        self.start > Offset(0) || self.has_gaps || self.reaches_past(Offset(0))
    }

    pub fn reaches_past(&self, end: Offset) -> bool {
        self.cleaned.cleaned_to.max(self.cleaned.settled_below) > end || self.lost.iter().any(|loss| loss.until > end)
    }

    pub fn truncate(&mut self, end: Offset) {
        self.cleaned.lower(end);
        self.cleaned.settled_below = self.cleaned.settled_below.min(end);
        self.lost.retain(|loss| loss.from < end);
        self.lost.iter_mut().for_each(|loss| loss.until = loss.until.min(end));
    }
}
