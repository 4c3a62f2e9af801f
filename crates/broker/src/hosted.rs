//! A partition as the broker's tasks share it: one lock, and whoever must hear of a change.
//!
//! The image's lock comes before a partition's, never after.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use highwater_common::config::TopicConfig;
use highwater_common::{LeaderEpoch, Offset, PartitionId, Timestamp};
use highwater_log::Appended;
use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::sync::{Notify, oneshot};
use tokio::task::block_in_place;

use crate::core::{Outcome, Review};
use crate::fetch::{Change, Watchers};
use crate::folders::{Folder, Writer};
use crate::measure::{Counter, Traffic};
use crate::partition::Partition;

/// Longer than any append to the page cache. A lock held past this is held for the disk.
const BRIEF_WAIT: Duration = Duration::from_millis(2);

/// Answers a write that waits for the high watermark.
pub type Ack = oneshot::Sender<Outcome>;

pub struct Hosted {
    pub id: PartitionId,
    pub topic: Arc<str>,
    pub folder: Arc<Folder>,
    pub traffic: Traffic,
    pub leader_changes: Counter,
    /// The offset below which a compaction that has not ended may have changed the log.
    pub rewritten_until: AtomicI64,
    /// The log's, where a producer's batch can be checked against it without the partition's lock.
    config: RwLock<Arc<TopicConfig>>,
    state: Mutex<State>,
    /// Whether it is in each [`Chore`]'s list already.
    listed: [AtomicBool; CHORES],
    chores: Arc<Chores>,
}

struct State {
    partition: Partition<Ack>,
    watchers: Watchers,
}

/// Work that partitions ask of the background tasks, so that those never scan the idle ones.
#[derive(Clone, Copy, Debug)]
pub enum Chore {
    ReviewNow,
    ReviewLater,
    Upkeep,
    Trim,
    /// Asked for as long as its topic is compacted.
    Compact,
    /// Its size, traffic or settings have changed, or it has come or gone.
    Measure,
    /// Its high watermark has moved, or it has come or gone.
    SaveMark,
    SyncNow,
    SyncLater,
}

const CHORES: usize = Chore::SyncLater as usize + 1;

#[derive(Default)]
pub struct Chores {
    lists: [(Mutex<VecDeque<Arc<Hosted>>>, Notify); CHORES],
    /// Whether the last saving of the high watermarks failed.
    pub owes_high_watermarks: AtomicBool,
    /// Those above zero as of the last [`Chore::SaveMark`], each with its folder's place. Held while they are saved.
    pub high_watermarks: Mutex<BTreeMap<PartitionId, (usize, Offset)>>,
}

impl Chores {
    pub fn is_wanted(&self, chore: Chore) -> bool {
        !self.lists[chore as usize].0.lock().is_empty()
    }

    /// Waits until some partition has asked for `chore`.
    pub async fn wanted(&self, chore: Chore) {
        while !self.is_wanted(chore) {
            self.lists[chore as usize].1.notified().await;
        }
    }

    /// Takes the partitions that have asked. Each may ask again from here on.
    pub fn take(&self, chore: Chore) -> Vec<Arc<Hosted>> {
        let taken = std::mem::take(&mut *self.lists[chore as usize].0.lock());
        for hosted in &taken {
            // A swap, so that whatever came before an asking that found it listed is seen here.
            hosted.listed[chore as usize].swap(false, Ordering::AcqRel);
        }
        taken.into()
    }

    /// For one of several workers: the partition that has waited longest. No other gets it before its [`Hosted::end_turn`].
    pub async fn next_turn(&self, chore: Chore) -> Arc<Hosted> {
        loop {
            if let Some(hosted) = self.lists[chore as usize].0.lock().pop_front() {
                return hosted;
            }
            self.wanted(chore).await;
        }
    }
}

#[derive(Clone, Copy)]
struct Marks {
    /// The epoch, and whether a follower is in the ISR.
    role: (Option<LeaderEpoch>, bool),
    start: Offset,
    end: Offset,
    high_watermark: Offset,
    removable_below: Option<Offset>,
}

impl Marks {
    fn of(partition: &Partition<Ack>) -> Self {
        let Partition { replica, log } = partition;
        Self {
            role: (replica.epoch(), replica.pace().is_some_and(|pace| pace.is_in_sync)),
            start: log.start(),
            end: log.end(),
            high_watermark: replica.high_watermark(),
            removable_below: partition.removable_below(),
        }
    }
}

impl Hosted {
    pub fn new(partition: Partition<Ack>, folder: Arc<Folder>, chores: Arc<Chores>) -> Arc<Self> {
        let (id, topic, config) = (partition.log.id(), partition.topic(), RwLock::new(partition.log.config().clone()));
        let (traffic, leader_changes, rewritten_until, listed) = Default::default();
        let state = Mutex::new(State { partition, watchers: Watchers::default() });
        Arc::new(Self { id, topic, folder, traffic, leader_changes, rewritten_until, config, state, listed, chores })
    }

    pub fn config(&self) -> Arc<TopicConfig> {
        self.config.read().clone()
    }

    /// Has the log take in what a job did to its files. It waits for the disk, outside the lock.
    pub fn settle_files(self: &Arc<Self>) {
        let retired = self.change(|partition| partition.log.settle());
        drop(retired);
        self.ask(Chore::Measure);
        if !self.folder.has_room_for(Writer::Producer) {
            self.folder.measure_now.notify_one();
        }
    }

    pub fn ask(self: &Arc<Self>, chore: Chore) {
        if !self.listed[chore as usize].swap(true, Ordering::AcqRel) {
            let (list, added) = &self.chores.lists[chore as usize];
            list.lock().push_back(self.clone());
            added.notify_one();
        }
    }

    /// Lists it again if it still wants `chore`.
    pub fn end_turn(self: &Arc<Self>, chore: Chore) {
        self.listed[chore as usize].store(false, Ordering::Release);
        self.change(|_| ());
    }

    /// Adds to one kind of traffic, here and in the folder's total.
    pub fn count(self: &Arc<Self>, kind: impl Fn(&Traffic) -> &Counter, amount: u64) {
        if amount > 0 {
            kind(&self.traffic).add(amount);
            kind(&self.folder.traffic).add(amount);
            self.ask(Chore::Measure);
        }
    }

    pub fn note_produced(self: &Arc<Self>, appended: Appended, bytes: usize) {
        if !appended.duplicate {
            self.count(|it| &it.records_in, (appended.next - appended.base) as u64);
            self.count(|it| &it.bytes_in, bytes as u64);
            self.folder.note_written(bytes);
        }
    }

    /// Says whether that was a change.
    pub fn set_config(self: &Arc<Self>, config: &Arc<TopicConfig>) -> bool {
        let is_new = self.config() != *config;
        if is_new {
            self.change(|partition| partition.set_config(config.clone()));
            *self.config.write() = config.clone();
            self.ask(Chore::Measure);
        }
        is_new
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let brief = self.state.try_lock().or_else(|| self.state.try_lock_for(BRIEF_WAIT));
        brief.unwrap_or_else(|| block_in_place(|| self.state.lock()))
    }

    pub fn look<R>(&self, look: impl FnOnce(&Partition<Ack>) -> R) -> R {
        look(&self.lock().partition)
    }

    /// For operators, whose thread must stay free whatever a disk does: `None` if the lock is held past `deadline`.
    pub fn glance<R>(&self, deadline: Instant, look: impl FnOnce(&Partition<Ack>, &Watchers) -> R) -> Option<R> {
        self.state.try_lock_until(deadline).map(|state| look(&state.partition, &state.watchers))
    }

    pub fn watchers<R>(&self, use_them: impl FnOnce(&mut Watchers) -> R) -> R {
        use_them(&mut self.lock().watchers)
    }

    /// Runs `change`, then answers the writes that it settled, wakes the fetches that it concerns, and asks for the
    /// chores that it caused.
    pub fn change<R>(self: &Arc<Self>, change: impl FnOnce(&mut Partition<Ack>) -> R) -> R {
        let State { partition, watchers } = &mut *self.lock();
        let before = Marks::of(partition);
        let result = change(partition);
        let after = Marks::of(partition);
        partition.assert_invariants();

        for (ack, outcome) in partition.replica.drain_settled() {
            // The producer may have timed out or gone.
            let _ = ack.send(outcome);
        }
        let committed = after.high_watermark != before.high_watermark;
        watchers.notify(Change {
            role: after.role != before.role,
            trimmed: after.start != before.start,
            appended: after.end != before.end,
            committed,
            compacted: after.removable_below != before.removable_below,
        });

        if committed {
            self.ask(Chore::SaveMark);
        }
        if (after.start, after.end) != (before.start, before.end) {
            self.ask(Chore::Measure);
        }
        wanted_chores(partition).filter(|_| !self.folder.has_failed()).for_each(|chore| self.ask(chore));
        result
    }
}

fn wanted_chores(Partition { replica, log }: &Partition<Ack>) -> impl Iterator<Item = Chore> {
    let review = match replica.next_review() {
        Review::Never => None,
        Review::Later => Some(Chore::ReviewLater),
        Review::Now => Some(Chore::ReviewNow),
    };
    let sync = log.flush_due_at().map(|due| if due <= Timestamp::now() { Chore::SyncNow } else { Chore::SyncLater });
    let (upkeep, trim) = (log.needs_upkeep().then_some(Chore::Upkeep), log.needs_trim().then_some(Chore::Trim));
    [review, sync, upkeep, trim, log.config().compacts.then_some(Chore::Compact)].into_iter().flatten()
}
