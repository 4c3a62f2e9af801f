//! One partition's log, and what it can answer from memory. What it does is in the modules named for that.

use std::collections::VecDeque;
use std::sync::Arc;

use highwater_common::config::TopicConfig;
use highwater_common::{EpochEnd, LeaderEpoch, Offset, PartitionId, ProducerId, Timestamp};

use crate::epochs::Epochs;
use crate::flush::Synced;
use crate::folder::Folder;
use crate::index::Mark;
use crate::producers::Producers;
use crate::segment::{Extent, Segment};
use crate::transactions::Transactions;
use crate::trust::Fresh;

/// How long after its last append a log gives up its file and its index.
const IDLE_AFTER_MS: u64 = 120_000;

#[derive(Debug)]
pub struct Log {
    pub(crate) folder: Arc<Folder>,
    pub(crate) config: Arc<TopicConfig>,
    pub(crate) start: Offset,
    /// Each starts where the one before it ends. The first may lie below `start`, until they are trimmed.
    pub(crate) segments: Vec<Segment>,
    /// How many of the folder's trims and swaps `segments` has taken in.
    pub(crate) layout: u64,
    /// Whether the next append starts a segment, and when the last one began by the broker's clock.
    pub(crate) last_is_closed: bool,
    pub(crate) last_began: Option<Timestamp>,
    pub(crate) synced: Synced,
    pub(crate) epochs: Epochs,
    pub(crate) producers: Producers,
    pub(crate) transactions: Transactions,
    /// While it is there, the last segment has a live index.
    pub(crate) active: Option<Box<Active>>,
    pub(crate) has_folder: bool,
    pub(crate) upkeep_wanted: bool,
    pub(crate) upkeep_running: bool,
    /// The last upkeep found the disk full, and the next waits for [`Log::expire`].
    pub(crate) upkeep_paused: bool,
}

/// What only a log that is being written pays for.
#[derive(Debug)]
pub(crate) struct Active {
    /// Every batch from some point to the end of the last segment.
    pub recent: VecDeque<Mark>,
    pub last_append: Timestamp,
    pub fresh: Fresh,
}

impl Log {
    pub(crate) fn new(folder: Arc<Folder>, config: Arc<TopicConfig>) -> Self {
        folder.set_index_interval_bytes(config.index_interval_bytes);
        Self {
            folder,
            config,
            start: Offset(0),
            segments: Vec::new(),
            layout: 0,
            last_is_closed: false,
            last_began: None,
            synced: Synced::at(Offset(0)),
            epochs: Epochs::default(),
            producers: Producers::default(),
            transactions: Transactions::default(),
            active: None,
            has_folder: false,
            upkeep_wanted: false,
            upkeep_running: false,
            upkeep_paused: false,
        }
    }

    pub fn id(&self) -> PartitionId {
        self.folder.id
    }

    pub fn topic(&self) -> &Arc<str> {
        &self.folder.topic
    }

    /// A recovered log has the default configuration until this is called.
    pub fn set_config(&mut self, config: Arc<TopicConfig>) {
        self.folder.set_index_interval_bytes(config.index_interval_bytes);
        self.config = config;
    }

    pub fn config(&self) -> &Arc<TopicConfig> {
        &self.config
    }

    /// The first offset that is served. It may lie inside a batch or a gap.
    pub fn start(&self) -> Offset {
        self.start
    }

    /// The offset that the next record gets.
    pub fn end(&self) -> Offset {
        self.segments.last().map_or(self.start, |last| last.extent.next)
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.extent.size).sum()
    }

    /// About how many bytes lie from `offset` on: within its segment, records are taken to be of one size.
    pub fn bytes_from(&self, offset: Offset) -> u64 {
        let share = |segment: &Segment| {
            let Extent { base, next, size, .. } = segment.extent;
            (u128::from(size) * (next - offset.max(base)) as u128 / (next - base) as u128) as u64
        };
        self.segments[self.segment_of(offset)..].iter().map(share).sum()
    }

    /// The epoch of the last batch, even if that is gone from the start of the log.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last()
    }

    /// The epoch of the record at `offset`, if the log holds one there.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset).filter(|_| (self.start..self.end()).contains(&offset))
    }

    /// The epoch of the last record that the start has passed.
    pub fn epoch_before_start(&self) -> Option<LeaderEpoch> {
        self.epochs.at(self.start + -1)
    }

    /// The greatest known epoch that is not above `epoch`, and its end.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<EpochEnd> {
        self.epochs.end_of(epoch, self.end())
    }

    /// Oldest first.
    pub fn epochs(&self) -> impl DoubleEndedIterator<Item = EpochEnd> + ExactSizeIterator {
        self.epochs.ends(self.end())
    }

    /// Whether the log checks this producer's sequences. From any other it accepts whichever comes first.
    pub fn knows_producer(&self, producer: ProducerId) -> bool {
        self.producers.knows(producer)
    }

    /// The position in `segments` of the one that holds `offset`, or their count.
    pub(crate) fn segment_of(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.extent.next <= offset)
    }

    /// Drops expired producers, and the files and memory that are not being written to. Meant for once a minute.
    ///
    /// An idle log with much unsaved [asks for upkeep](Self::needs_upkeep) first, and lets go at a later call.
    pub fn expire(&mut self, now: Timestamp) {
        self.producers.expire(now, self.folder.dir.0.producer_id_expiration, &self.transactions);
        self.transactions.forget_aborts_below(self.cleaned().settled_below);
        self.upkeep_paused = false;
        self.last_began = self.segments.last().map(|_| self.last_began_by(now));
        // Compaction takes only closed segments, and must not wait for an append.
        if self.config.compacts && self.last_is_old(now) {
            self.roll();
        }
        self.active.take_if(|active| now.0.abs_diff(active.last_append.0) >= IDLE_AFTER_MS);
        let Some((last, closed)) = self.segments.split_last_mut() else { return };
        closed.iter().for_each(Segment::unload);
        if self.active.is_none() {
            last.unload();
            if last.is_worth_saving() {
                self.upkeep_wanted = true;
            } else {
                last.drop_live_index();
            }
        }
    }
}
