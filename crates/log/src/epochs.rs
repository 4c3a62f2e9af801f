//! Which leader wrote which part of a log. It comes from the batches alone, so an epoch without records is unknown.

use std::sync::Arc;

use highwater_common::{EpochEnd, LeaderEpoch, Offset};
use highwater_wire::batch::BatchHeader;
use serde::{Deserialize, Serialize};

use crate::coherent::{Coherent, in_order};

/// How many epochs are remembered whose records are all gone. They tell a replica that was away where it diverged.
const MAX_EPOCHS_BELOW_START: usize = 64;

/// Each epoch and its first offset. Both rise. Every read takes a clone, so clones share the list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Epochs(Arc<Vec<(LeaderEpoch, Offset)>>);

/// Why a batch of `epoch` cannot follow one of `last`, if it cannot.
pub(crate) fn check_order(last: Option<LeaderEpoch>, epoch: LeaderEpoch) -> Result<(), String> {
    match last {
        Some(last) if epoch < last => Err(format!("a batch of leader epoch {epoch} cannot follow one of {last}")),
        _ if epoch.0 < 0 => Err(format!("the batch has the negative leader epoch {epoch}")),
        _ => Ok(()),
    }
}

impl Coherent for Epochs {
    fn is_coherent(&self) -> bool {
        in_order(self.starts())
            && [LeaderEpoch(0)].into_iter().chain(self.0.iter().map(|&(epoch, _)| epoch)).is_sorted()
    }
}

impl Epochs {
    pub fn note(&mut self, epoch: LeaderEpoch, base: Offset) {
        if self.last() != Some(epoch) {
            Arc::make_mut(&mut self.0).push((epoch, base));
        }
    }

    pub fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let started = self.0.partition_point(|&(_, start)| start <= offset);
        self.0[..started].last().map(|&(epoch, _)| epoch)
    }

    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<EpochEnd> {
        let not_above = self.0.partition_point(|&(known, _)| known <= epoch);
        Some(self.nth_end(not_above.checked_sub(1)?, log_end))
    }

    pub fn ends(&self, log_end: Offset) -> impl DoubleEndedIterator<Item = EpochEnd> + ExactSizeIterator {
        (0..self.0.len()).map(move |nth| self.nth_end(nth, log_end))
    }

    fn nth_end(&self, nth: usize, log_end: Offset) -> EpochEnd {
        EpochEnd { epoch: self.0[nth].0, end: self.0.get(nth + 1).map_or(log_end, |&(_, start)| start) }
    }

    pub fn starts(&self) -> impl Iterator<Item = Offset> {
        self.0.iter().map(|&(_, start)| start)
    }

    /// Why a batch is not the one that was written at its offset, if its epoch shows that.
    pub fn check(&self, header: &BatchHeader) -> Result<(), String> {
        let (base, found) = (header.base_offset, header.leader_epoch);
        match self.at(base).filter(|&known| known != found) {
            Some(known) => Err(format!("the batch has leader epoch {found}, and offset {base} was written in {known}")),
            None => Ok(()),
        }
    }

    /// The history of a log that ends at `end`.
    pub fn below(&self, end: Offset) -> Self {
        Self(Arc::new(self.0.iter().copied().filter(|&(_, start)| start < end).collect()))
    }

    pub fn forget_oldest(&mut self, log_start: Offset) {
        let surplus =
            self.0.partition_point(|&(_, start)| start < log_start).saturating_sub(MAX_EPOCHS_BELOW_START + 1);
        if surplus > 0 {
            Arc::make_mut(&mut self.0).drain(..surplus);
        }
    }
}
