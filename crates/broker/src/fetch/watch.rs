//! How a partition tells the fetch sessions that read it of a change.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use highwater_common::{BrokerEpoch, NodeId, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// How many consumers a partition remembers after their sessions have ended.
const MAX_PAST_READERS: usize = 16;

/// A consumer, as far as a fetch identifies it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Client {
    pub id: String,
    pub host: IpAddr,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fetcher {
    Consumer(Arc<Client>),
    Follower(NodeId, BrokerEpoch),
}

/// What happened to a partition.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub role: bool,
    pub trimmed: bool,
    pub appended: bool,
    pub committed: bool,
    pub compacted: bool,
}

/// One session's partitions that need a look, by their slots in it.
pub struct Inbox {
    pub fetcher: Fetcher,
    /// A follower that serves consumers must learn the high watermark at once.
    pub awaits_commits: bool,
    last_fetch_ms: AtomicI64,
    marked: Mutex<Marked>,
    wake: Notify,
}

#[derive(Default)]
struct Marked {
    order: VecDeque<usize>,
    is_marked: Vec<bool>,
}

impl Inbox {
    pub fn new(fetcher: Fetcher, followers_serve: bool) -> Self {
        let awaits_commits = followers_serve || matches!(fetcher, Fetcher::Consumer(_));
        Self {
            fetcher,
            awaits_commits,
            last_fetch_ms: AtomicI64::new(0),
            marked: Mutex::default(),
            wake: Notify::new(),
        }
    }

    pub fn note_fetch(&self, at: Timestamp) {
        self.last_fetch_ms.store(at.0, Ordering::Relaxed);
    }

    fn reader(&self) -> Option<(&Arc<Client>, Timestamp)> {
        let Fetcher::Consumer(client) = &self.fetcher else { return None };
        Some((client, Timestamp(self.last_fetch_ms.load(Ordering::Relaxed))))
    }

    pub fn mark(&self, slot: usize) {
        let marked = &mut *self.marked.lock();
        if marked.is_marked.len() <= slot {
            marked.is_marked.resize(slot + 1, false);
        }
        if !std::mem::replace(&mut marked.is_marked[slot], true) {
            marked.order.push_back(slot);
        }
    }

    /// Puts slots that a limit left out ahead of all others, since only the first may exceed its limit. Each has been
    /// marked before.
    pub fn mark_first(&self, slots: &[usize]) {
        if slots.is_empty() {
            return;
        }
        let Marked { order, is_marked } = &mut *self.marked.lock();
        slots.iter().for_each(|&slot| is_marked[slot] = false);
        order.retain(|&slot| is_marked[slot]);
        for &slot in slots.iter().rev() {
            is_marked[slot] = true;
            order.push_front(slot);
        }
    }

    /// Moves the marked slots, oldest first, into `into`.
    pub fn take(&self, into: &mut Vec<usize>) {
        let Marked { order, is_marked } = &mut *self.marked.lock();
        into.extend(order.drain(..).inspect(|&slot| is_marked[slot] = false));
    }

    pub async fn woken(&self) {
        self.wake.notified().await;
    }
}

/// The sessions that read one partition.
#[derive(Default)]
pub struct Watchers {
    watching: Vec<(Arc<Inbox>, usize)>,
    /// Oldest first. A client without sessions watches only for the length of each fetch.
    past_readers: Vec<(Arc<Client>, Timestamp)>,
}

impl Watchers {
    pub fn add(&mut self, inbox: &Arc<Inbox>, slot: usize) {
        self.watching.push((inbox.clone(), slot));
    }

    pub fn remove(&mut self, inbox: &Arc<Inbox>, slot: usize) {
        self.watching.retain(|(other, other_slot)| !(Arc::ptr_eq(other, inbox) && *other_slot == slot));
        if let Some((client, at)) = inbox.reader() {
            self.past_readers.retain(|(other, _)| other != client);
            if self.past_readers.len() == MAX_PAST_READERS {
                self.past_readers.remove(0);
            }
            self.past_readers.push((client.clone(), at));
        }
    }

    pub fn notify(&self, change: Change) {
        let Change { role, trimmed, appended, committed, compacted } = change;
        if !(role || trimmed || appended || committed || compacted) {
            return;
        }
        for (inbox, slot) in &self.watching {
            let is_follower = matches!(inbox.fetcher, Fetcher::Follower(..));
            let has_news = role || (committed && inbox.awaits_commits) || (is_follower && (appended || trimmed));
            // What does not wake a fetcher rides along with its next reply.
            if has_news || committed || trimmed || compacted {
                inbox.mark(*slot);
            }
            if has_news {
                inbox.wake.notify_one();
            }
        }
    }

    /// The consumers seen lately, with the time of a fetch by each. One may appear more than once.
    pub fn readers(&self) -> impl Iterator<Item = (&Arc<Client>, Timestamp)> {
        let past = self.past_readers.iter().map(|(client, at)| (client, *at));
        past.chain(self.watching.iter().filter_map(|(inbox, _)| inbox.reader()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_that_were_left_out_go_first_even_if_busier_ones_are_marked_already() {
        let inbox = Inbox::new(Fetcher::Follower(NodeId(1), BrokerEpoch(1)), false);
        let mut taken = Vec::new();
        (0..4).for_each(|slot| inbox.mark(slot));
        inbox.take(&mut Vec::new());
        [0, 1, 3, 0].into_iter().for_each(|slot| inbox.mark(slot));
        inbox.mark_first(&[2, 3]);
        inbox.mark(2);
        inbox.take(&mut taken);
        assert_eq!(taken, [2, 3, 0, 1]);
    }
}
