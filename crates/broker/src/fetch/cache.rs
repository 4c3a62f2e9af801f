//! The fetch sessions that a broker keeps between requests.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;

use super::session::Session;
use super::watch::Fetcher;

/// A session that is unused for this long is dropped. Its client starts another with a full fetch.
const MAX_IDLE: Duration = Duration::from_mins(2);
/// The most partitions in all consumers' sessions together, and in one follower's.
const MAX_PARTITIONS: usize = 1_000_000;

pub struct SessionCache {
    max_consumers: usize,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    by_id: HashMap<i32, Entry>,
    consumers: usize,
    consumer_partitions: usize,
}

struct Entry {
    fetcher: Fetcher,
    /// Away while a request uses it.
    session: Option<Session>,
    next_epoch: i32,
    partitions: usize,
    last_used: Instant,
}

/// A request's claim on a session id. Unless the session is given back, the id is released.
pub struct Lease<'a> {
    cache: &'a SessionCache,
    pub id: i32,
}

impl SessionCache {
    pub fn new(max_consumers: usize) -> Self {
        Self { max_consumers, entries: Mutex::default() }
    }

    /// Reserves an id, if there is room. A follower always has room for one session, which replaces its last.
    pub fn open(&self, now: Instant, fetcher: &Fetcher, partitions: usize) -> Option<Lease<'_>> {
        // Declared before the guard, so that a session lets go of its partitions outside the lock.
        let _replaced;
        let entries = &mut *self.entries.lock();
        match fetcher {
            Fetcher::Follower(follower, _) => {
                let same = |entry: &Entry| matches!(entry.fetcher, Fetcher::Follower(other, _) if other == *follower);
                let earlier = entries.by_id.iter().find(|(_, entry)| same(entry)).map(|(id, _)| *id);
                _replaced = earlier.and_then(|id| entries.remove(id));
            }
            Fetcher::Consumer(_)
                if entries.consumers >= self.max_consumers
                    || entries.consumer_partitions + partitions > MAX_PARTITIONS =>
            {
                return None;
            }
            Fetcher::Consumer(_) => entries.consumers += 1,
        }
        let mut ids = std::iter::repeat_with(|| rand::random_range(1..=i32::MAX));
        let id = ids.find(|id| !entries.by_id.contains_key(id))?;
        let entry = Entry { fetcher: fetcher.clone(), session: None, next_epoch: 1, partitions: 0, last_used: now };
        entries.by_id.insert(id, entry);
        Some(Lease { cache: self, id })
    }

    /// Takes a session out for an incremental fetch.
    pub fn resume(&self, id: i32, epoch: i32, fetcher: &Fetcher) -> Result<(Lease<'_>, Session), ResponseError> {
        let entries = &mut *self.entries.lock();
        let is_theirs = |entry: &&mut Entry| match (&entry.fetcher, fetcher) {
            (Fetcher::Consumer(_), Fetcher::Consumer(_)) => true,
            (owner, asker) => owner == asker,
        };
        let entry = entries.by_id.get_mut(&id).filter(is_theirs).ok_or(ResponseError::FetchSessionIdNotFound)?;
        let session = entry.session.take_if(|_| entry.next_epoch == epoch);
        let session = session.ok_or(ResponseError::InvalidFetchSessionEpoch)?;
        entry.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok((Lease { cache: self, id }, session))
    }

    pub fn close(&self, id: i32) {
        let closed = self.entries.lock().remove(id);
        drop(closed);
    }

    pub fn expire(&self, now: Instant) {
        let is_idle = |entry: &Entry| entry.session.is_some() && now - entry.last_used > MAX_IDLE;
        let idle: Vec<_> = self.entries.lock().by_id.iter().filter(|(_, e)| is_idle(e)).map(|(id, _)| *id).collect();
        idle.into_iter().for_each(|id| self.close(id));
    }
}

impl Entries {
    fn remove(&mut self, id: i32) -> Option<Entry> {
        let entry = self.by_id.remove(&id)?;
        if let Fetcher::Consumer(_) = entry.fetcher {
            self.consumers -= 1;
            self.consumer_partitions -= entry.partitions;
        }
        Some(entry)
    }
}

impl Lease<'_> {
    /// Keeps the session for the next request, unless it was closed meanwhile or has outgrown the limit.
    pub fn give_back(self, now: Instant, session: Session) {
        let mut guard = self.cache.entries.lock();
        let Entries { by_id, consumer_partitions, .. } = &mut *guard;
        let Some(entry) = by_id.get_mut(&self.id) else { return };
        let mut counted = session.size();
        if let Fetcher::Consumer(_) = entry.fetcher {
            *consumer_partitions = *consumer_partitions - entry.partitions + session.size();
            counted = *consumer_partitions;
        }
        let grew = std::mem::replace(&mut entry.partitions, session.size()) < session.size();
        if !(grew && counted > MAX_PARTITIONS) {
            (entry.session, entry.last_used) = (Some(session), now);
            drop(guard);
            std::mem::forget(self);
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.cache.close(self.id);
    }
}
