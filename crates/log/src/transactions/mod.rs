//! Which of a log's transactions are open, and so how far it is stable. No I/O: that is in [`aborts`].
//!
//! All of it follows from the batches, so every replica works it out alike, and a checkpoint keeps it.

mod aborts;
mod pages;

use std::collections::{BTreeMap, VecDeque};

use highwater_common::{Offset, ProducerId, Timestamp};
use highwater_wire::batch::{BatchHeader, Marker};
use serde::{Deserialize, Serialize};

pub(crate) use self::aborts::AbortWindow;
pub use self::aborts::Aborts;
pub(crate) use self::pages::{Entries, PAGE_ENTRIES, Page};
use crate::coherent::in_order;
use crate::fault::Fault;
use crate::log::Log;

/// Records that wait for their marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub producer: ProducerId,
    pub producer_epoch: i16,
    pub first: Offset,
    /// Where its latest batch starts.
    pub last: Offset,
    /// By the broker's clock, or else by that of the first batch.
    pub since: Timestamp,
}

/// The producer's records from `first` up to its marker are to be skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
}

/// A transaction with a marker, which holds the stable offset at `first` until the marker is committed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Ending {
    first: Offset,
    marker: Offset,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Transactions {
    /// By their first offsets.
    open: BTreeMap<Offset, OpenTransaction>,
    firsts: BTreeMap<ProducerId, Offset>,
    /// Both offsets rise: one that began after another and ended before it holds nothing back.
    ending: VecDeque<Ending>,
    /// The aborted transactions in the order of their markers: the full pages, and then the latest few.
    pages: Vec<Page>,
    latest: Vec<Aborted>,
    /// The last batch that changed any of this.
    changed_at: Option<Offset>,
    /// Where damage first hid batches from this, and so perhaps a marker.
    pub blind_from: Option<Offset>,
}

impl Transactions {
    /// Whether a log that ends at `end` could have written this.
    pub fn is_coherent_below(&self, end: Offset) -> bool {
        let is_listed = |(first, open): (&Offset, &OpenTransaction)| {
            open.first == *first && self.firsts.get(&open.producer) == Some(first) && in_order([*first, open.last, end])
        };
        let paged = self.pages.iter().map(|page| (page.first(), page.last_marker()));
        let aborted = paged.chain(self.latest.iter().map(|aborted| (aborted.first, aborted.marker)));
        self.firsts.len() == self.open.len()
            && self.open.iter().all(is_listed)
            && aborted.clone().all(|(first, marker)| in_order([first, marker]) && marker < end)
            && in_order(aborted.map(|(_, marker)| marker))
    }

    pub fn of(&self, producer: ProducerId) -> Option<&OpenTransaction> {
        self.open.get(self.firsts.get(&producer)?)
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn changed_from(&self, offset: Offset) -> bool {
        self.changed_at >= Some(offset)
    }

    /// Notes a batch that is in the log, and says whether that has filled a page.
    pub fn note(&mut self, header: &BatchHeader, marker: Option<Marker>, now: Option<Timestamp>) -> bool {
        if let Some(aborted) = self.follow(header, marker, now) {
            self.latest.push(aborted);
        }
        let is_full = self.latest.len() >= PAGE_ENTRIES;
        if is_full {
            self.pages.push(Page::new(std::mem::take(&mut self.latest)));
        }
        is_full
    }

    /// Opens, extends or ends a transaction, and gives it if it is aborted.
    fn follow(&mut self, header: &BatchHeader, marker: Option<Marker>, now: Option<Timestamp>) -> Option<Aborted> {
        let &BatchHeader { producer_id: producer, producer_epoch, base_offset: at, .. } = header;
        // A batch that compaction has emptied only holds a place, and its marker may be gone.
        if !header.is_transactional() || (header.record_count == 0 && !header.is_control()) {
            return None;
        }
        self.changed_at = Some(at);
        if !header.is_control() {
            let (first, since) = (*self.firsts.entry(producer).or_insert(at), now.unwrap_or(header.max_timestamp));
            let new = OpenTransaction { producer, producer_epoch, first, last: at, since };
            let open = self.open.entry(first).or_insert(new);
            (open.producer_epoch, open.last) = (producer_epoch, at);
            return None;
        }
        let first = self.firsts.remove(&producer)?;
        self.open.remove(&first);
        while self.ending.pop_back_if(|later| later.first > first).is_some() {}
        self.ending.push_back(Ending { first, marker: at });
        marker.filter(|marker| !marker.commits).map(|_| Aborted { producer, first, marker: at })
    }

    fn first_unstable(&self, high_watermark: Offset) -> Option<Offset> {
        let ending = self.ending.get(self.ending.partition_point(|ending| ending.marker < high_watermark));
        ending.map(|ending| ending.first).into_iter().chain(self.open.keys().next().copied()).min()
    }

    fn has_open_below(&self, offset: Offset) -> bool {
        self.open.range(..offset).any(|(_, open)| open.last < offset)
    }

    /// See [`Cleaned::settled_below`](crate::Cleaned::settled_below): what seems open there has lost its marker.
    pub fn settle_below(&mut self, offset: Offset) {
        for (_, open) in self.open.extract_if(..offset, |_, open| open.last < offset) {
            self.firsts.remove(&open.producer);
        }
    }

    /// Forgets the aborted transactions whose markers lie below `offset`, as far as that is cheap.
    pub fn forget_aborts_below(&mut self, offset: Offset) {
        self.pages.drain(..self.pages.partition_point(|page| page.last_marker() < offset));
        self.latest.drain(..self.latest.partition_point(|aborted| aborted.marker < offset));
    }

    pub fn pages(&self) -> &[Page] {
        &self.pages
    }
}

impl Log {
    /// Every transaction below this has its marker below the high watermark.
    pub fn last_stable_offset(&self, high_watermark: Offset) -> Offset {
        let unstable = self.transactions.first_unstable(high_watermark);
        unstable.map_or(high_watermark, |first| first.max(self.start).min(high_watermark))
    }

    /// Lets go of the transactions whose markers are committed.
    pub fn note_committed(&mut self, high_watermark: Offset) {
        while self.transactions.ending.pop_front_if(|ending| ending.marker < high_watermark).is_some() {}
    }

    pub fn open_transaction(&self, producer: ProducerId) -> Option<OpenTransaction> {
        self.transactions.of(producer).copied()
    }

    /// Oldest first.
    pub fn open_transactions(&self) -> impl ExactSizeIterator<Item = OpenTransaction> {
        self.transactions.open.values().copied()
    }

    /// Takes a leader's [`settled_below`](crate::Cleaned::settled_below), after the batches that came with it.
    ///
    /// A new copy can get a transaction's records from one leader, and from the next a gap where compaction has taken
    /// the marker. Only then does this write anything.
    pub fn adopt_settled(&mut self, leaders: Offset) -> Result<(), Fault> {
        let settled = leaders.min(self.end());
        if self.transactions.has_open_below(settled) {
            let _alone = self.folder.hold_jobs();
            self.folder.dir.change(|| self.folder.amend(|standing| standing.cleaned.settle_below(settled)))?;
            self.transactions.settle_below(settled);
        }
        Ok(())
    }
}
