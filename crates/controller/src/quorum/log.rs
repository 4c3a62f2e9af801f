//! The log as openraft sees it. Every entry since the last purge is in memory, so no read waits for the disk.
//!
//! Durability is [`super::store`]'s. Snapshots bound the memory.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::{io, thread};

use highwater_common::disk::Disk;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::store::{Change, Done, State, Store, Write};
use super::types::{Entry, Position, Types};

/// How much one read takes, to send to a voter or a broker. A larger entry goes alone.
const MAX_READ_BYTES: u64 = 1 << 20;

/// A handle. One task changes the log at a time; any may read it.
#[derive(Clone)]
pub(super) struct Log(Arc<Mutex<Held>>);

struct Held {
    state: State,
    entries: BTreeMap<u64, Entry>,
    /// `None` once closed.
    writer: Option<(mpsc::Sender<Write>, thread::JoinHandle<()>)>,
}

impl Log {
    pub fn open(disk: &dyn Disk, folder: &Path) -> io::Result<Self> {
        let (store, state, entries) = Store::open(disk, folder)?;
        let entries = entries.into_iter().map(|entry| (entry.position.index, entry)).collect();
        Ok(Self(Arc::new(Mutex::new(Held { state, entries, writer: Some(store.spawn()?) }))))
    }

    /// Finishes the queued writes and lets go of the files.
    pub async fn close(&self) {
        // This keeps how far the log is committed. Losing that costs nothing but a staler image after a restart.
        let _ = self.write(Change::StateOnly, None).await;
        let writer = self.0.lock().writer.take();
        if let Some((sender, thread)) = writer {
            drop(sender);
            let _ = tokio::task::spawn_blocking(|| thread.join()).await;
        }
    }

    pub fn state(&self) -> State {
        self.0.lock().state
    }

    pub fn last(&self) -> Option<Position> {
        let held = self.0.lock();
        held.entries.values().next_back().map(|entry| entry.position).or(held.state.purged)
    }

    /// About what the entries since the last purge take.
    pub fn bytes(&self) -> u64 {
        self.0.lock().entries.values().map(Entry::weight).sum()
    }

    /// Durably makes `first` the only entry.
    pub async fn begin(&self, first: Entry) -> io::Result<()> {
        self.truncate(0).await?;
        self.0.lock().entries.insert(first.position.index, first.clone());
        self.write_durably(Change::Append(vec![first])).await
    }

    /// Returns once all that it holds is durable.
    pub async fn sync(&self) -> io::Result<()> {
        self.write_durably(Change::StateOnly).await
    }

    /// The first entries of `range`, as many as one read takes. Those that are purged are left out.
    pub fn read(&self, range: impl RangeBounds<u64>) -> Vec<Entry> {
        self.read_up_to(range, MAX_READ_BYTES)
    }

    fn read_up_to(&self, range: impl RangeBounds<u64>, max_bytes: u64) -> Vec<Entry> {
        let held = self.0.lock();
        // `BTreeMap::range` panics on a range that ends before it starts.
        let from_start = held.entries.range((range.start_bound(), Bound::Unbounded));
        let mut bytes = 0;
        let entries = from_start.take_while(|(index, entry)| {
            let is_first = bytes == 0;
            bytes += entry.weight();
            range.contains(index) && (is_first || bytes <= max_bytes)
        });
        entries.map(|(_, entry)| entry.clone()).collect()
    }

    /// The index to purge through, so that no more than `keep_bytes` stay of the entries up to `snapshot`.
    pub fn purge_point(&self, snapshot: u64, keep_bytes: u64) -> Option<u64> {
        let mut bytes = 0;
        self.0.lock().entries.range(..=snapshot).rev().find_map(|(index, entry)| {
            bytes += entry.weight();
            (bytes > keep_bytes).then_some(*index)
        })
    }

    async fn truncate(&self, from: u64) -> io::Result<()> {
        self.0.lock().entries.split_off(&from);
        self.write(Change::Truncate(from), None).await
    }

    async fn write(&self, change: Change, done: Option<Done>) -> io::Result<()> {
        let (sender, state) = {
            let held = self.0.lock();
            (held.writer.as_ref().ok_or_else(closed)?.0.clone(), held.state)
        };
        sender.send(Write { change, state, done }).await.map_err(|_| closed())
    }

    async fn write_durably(&self, change: Change) -> io::Result<()> {
        let (done, outcome) = oneshot::channel();
        self.write(change, Some(Box::new(|outcome| drop(done.send(outcome))))).await?;
        outcome.await.map_err(|_| closed())?
    }
}

fn closed() -> io::Error {
    io::Error::other("the metadata log is closed")
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.read_up_to(range, u64::MAX).into_iter().map(Into::into).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.read(start..end).into_iter().map(Into::into).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.state().vote.map(Into::into))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.state().purged.map(Into::into);
        Ok(LogState { last_purged_log_id, last_log_id: self.last().map(Into::into) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.0.lock().state.vote = Some((*vote).into());
        self.write_durably(Change::StateOnly).await
    }

    /// It rides on the next write rather than cost a sync of its own.
    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.0.lock().state.committed = committed.map(Into::into);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.state().committed.map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let entries: Vec<Entry> = entries.into_iter().map(Into::into).collect();
        self.0.lock().entries.extend(entries.iter().map(|entry| (entry.position.index, entry.clone())));
        self.write(Change::Append(entries), Some(Box::new(|outcome| flushed.io_completed(outcome)))).await
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.truncate(last.map_or(0, |last| last.index + 1)).await
    }

    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        {
            let mut held = self.0.lock();
            held.entries = held.entries.split_off(&(through.index + 1));
            held.state.purged = Some(through.into());
        }
        self.write(Change::StateOnly, None).await
    }
}
