//! A partition as the broker's tasks share it: one lock, and whoever must hear of a change.
//!
//! The image's lock comes before a partition's, never after.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use highwater_common::config::TopicConfig;
use highwater_common::{LeaderEpoch, Offset, PartitionId};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};
use tokio::task::block_in_place;

use crate::core::{Outcome, Review};
use crate::fetch::{Change, Watchers};
use crate::partition::Partition;

/// Longer than any append to the page cache. A lock held past this is held for the disk.
const BRIEF_WAIT: Duration = Duration::from_millis(2);

/// Answers a write that waits for the high watermark.
pub type Ack = oneshot::Sender<Outcome>;

pub struct Hosted {
    pub id: PartitionId,
    pub topic: Arc<str>,
    pub config: Arc<TopicConfig>,
    state: Mutex<State>,
    chores: Arc<Chores>,
}

struct State {
    partition: Partition<Ack>,
    watchers: Watchers,
    /// Whether it is in each [`Chore`]'s list already.
    listed: [bool; 3],
}

/// Work that partitions ask of the background tasks, so that those never scan the idle ones.
#[derive(Clone, Copy, Debug)]
pub enum Chore {
    ReviewNow,
    ReviewLater,
    Upkeep,
}

#[derive(Default)]
pub struct Chores {
    lists: [(Mutex<Vec<Arc<Hosted>>>, Notify); 3],
    pub high_watermarks_moved: AtomicBool,
}

impl Chores {
    /// Waits until some partition has asked for `chore`.
    pub async fn wanted(&self, chore: Chore) {
        let (list, added) = &self.lists[chore as usize];
        while list.lock().is_empty() {
            added.notified().await;
        }
    }

    /// Takes the partitions that have asked. Each may ask again from here on.
    pub fn take(&self, chore: Chore) -> Vec<Arc<Hosted>> {
        let taken = std::mem::take(&mut *self.lists[chore as usize].0.lock());
        for hosted in &taken {
            hosted.lock().listed[chore as usize] = false;
        }
        taken
    }
}

#[derive(Clone, Copy)]
struct Marks {
    epoch: Option<LeaderEpoch>,
    end: Offset,
    high_watermark: Offset,
}

impl Marks {
    fn of(partition: &Partition<Ack>) -> Self {
        let Partition { replica, log } = partition;
        Self { epoch: replica.epoch(), end: log.end(), high_watermark: replica.high_watermark() }
    }
}

impl Hosted {
    pub fn new(partition: Partition<Ack>, config: Arc<TopicConfig>, chores: Arc<Chores>) -> Arc<Self> {
        let (id, topic) = (partition.log.id(), partition.topic());
        let state = Mutex::new(State { partition, watchers: Watchers::default(), listed: [false; 3] });
        Arc::new(Self { id, topic, config, state, chores })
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
        let State { partition, watchers, listed } = &mut *self.lock();
        let before = Marks::of(partition);
        let result = change(partition);
        let after = Marks::of(partition);
        partition.assert_invariants();

        for (ack, outcome) in partition.replica.drain_settled() {
            // The producer may have timed out or gone.
            let _ = ack.send(outcome);
        }
        let committed = after.high_watermark != before.high_watermark;
        watchers.notify(Change { role: after.epoch != before.epoch, appended: after.end != before.end, committed });
        if committed && !self.chores.high_watermarks_moved.load(Ordering::Relaxed) {
            self.chores.high_watermarks_moved.store(true, Ordering::Relaxed);
        }

        let review = match partition.replica.next_review() {
            Review::Never => None,
            Review::Later => Some(Chore::ReviewLater),
            Review::Now => Some(Chore::ReviewNow),
        };
        for chore in review.into_iter().chain(partition.log.needs_upkeep().then_some(Chore::Upkeep)) {
            if !std::mem::replace(&mut listed[chore as usize], true) {
                let (list, added) = &self.chores.lists[chore as usize];
                list.lock().push(self.clone());
                added.notify_one();
            }
        }
        result
    }
}
