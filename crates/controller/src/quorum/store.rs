//! Makes the log durable in sled, from one thread of its own. It is read only when it is opened.
//!
//! ```text
//! "state"                          a sealed `State`, rewritten by every batch
//! "e" | index: u64 | part: u32     a sealed `Entry`, cut into values of at most 4 KiB      (big-endian)
//! ```

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{iter, thread};

use highwater_common::disk::{self, Disk, File};
use highwater_common::sealed::Format;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::types::{Entry, Position, Vote};

pub(super) const ENTRY_FORMAT: Format = Format { name: "metadata log entry", kind: *b"ENTR", version: 1 };
pub(super) const STATE_FORMAT: Format = Format { name: "metadata log state", kind: *b"RAFT", version: 1 };
pub(super) const WITNESS_FORMAT: Format = Format { name: "metadata log witness", kind: *b"WTNS", version: 1 };

pub(super) const SLED_FOLDER: &str = "log";
const WITNESS_FILE: &str = "log.witness";
const STATE_KEY: &[u8] = b"state";
const ENTRY_PREFIX: u8 = b'e';
/// sled moves a tree node with larger values to a file under `blobs/`, which it never syncs.
const MAX_VALUE_BYTES: usize = 4 << 10;
/// The default is 1 GiB. Nothing is read back while running, so this only has to hold the nodes being written.
const CACHE_BYTES: u64 = 1 << 20;
/// sled's background threads can hold its lock for a moment after it is dropped.
pub(super) const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const MAX_QUEUED_WRITES: usize = 1024;
/// Purged entries are deleted this many values at a time, so that an append never waits behind a long purge.
const SWEEP_VALUES: usize = 512;

/// All that the log keeps besides its entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct State {
    pub vote: Option<Vote>,
    pub purged: Option<Position>,
    /// A lower bound, from which a restart rebuilds its image before it meets a leader.
    pub committed: Option<Position>,
}

pub(super) enum Change {
    Append(Vec<Entry>),
    /// Removes the entries from this index on.
    Truncate(u64),
    StateOnly,
}

pub(super) type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

/// Writes take effect in order. `done` runs once this one and all before it are durable.
pub(super) struct Write {
    pub change: Change,
    pub state: State,
    pub done: Option<Done>,
}

pub(super) struct Store {
    folder: PathBuf,
    db: sled::Db,
    /// sled's `flush` only starts writeback (`sync_file_range`), so its file is synced through a handle of ours.
    db_file: Arc<dyn File>,
    /// sled takes damage for a torn tail, and opens at an earlier state without a word. This file holds a count of
    /// writes known to be durable. It is never synced, since it may lag: only a count ahead of sled's proves a loss.
    witness: Arc<dyn File>,
    writes: u64,
    /// The purged entries that sled may still hold.
    sweep: Option<(Vec<u8>, u64)>,
    purged: Option<Position>,
}

impl Store {
    /// Opens or creates the log in `folder`, which exists, and reads all of it.
    pub fn open(disk: &dyn Disk, folder: &Path) -> io::Result<(Self, State, Vec<Entry>)> {
        Self::open_bare(disk, folder).map_err(|error| in_log(folder, "open", &error))
    }

    fn open_bare(disk: &dyn Disk, folder: &Path) -> io::Result<(Self, State, Vec<Entry>)> {
        let sled_folder = folder.join(SLED_FOLDER);
        let db_path = sled_folder.join("db");
        if let Ok(earlier) = disk.open(&db_path) {
            // After a failed sync, the page cache can show what the device never got.
            earlier.forget_cached()?;
        }
        let db = open_sled(&sled_folder)?;
        let (writes, state): (u64, State) = match db.get(STATE_KEY)? {
            Some(sealed) => STATE_FORMAT.unseal(&sealed).map_err(io::Error::other)?,
            None => Default::default(),
        };
        let witness_path = folder.join(WITNESS_FILE);
        let witnessed = disk::read_whole(disk, &witness_path).ok().and_then(|bytes| WITNESS_FORMAT.unseal(&bytes).ok());
        let witnessed = witnessed.map(u64::from_be_bytes);
        if let Some(witnessed) = witnessed.filter(|&witnessed| witnessed > writes) {
            return Err(super::damaged(format!("it holds {writes} of the {witnessed} writes that it acknowledged")));
        }
        let entries = read_entries(&db, state.purged)?;

        // sled syncs none of what it creates. And what a killed process left in the page cache counts as held now.
        db.flush()?;
        for file in disk.list(&sled_folder)?.iter().filter(|entry| !entry.is_folder) {
            disk.open(&sled_folder.join(&file.name))?.sync()?;
        }
        disk.sync_folder(&sled_folder)?;
        if writes == 0 {
            disk.sync_folder(folder)?;
            disk.sync_folder(disk::parent(folder))?;
        }
        let witness = if witnessed.is_some() { disk.open(&witness_path)? } else { disk.create(&witness_path)? };
        let db_file = disk.open(&db_path)?;
        let mut store = Self { folder: folder.into(), db, db_file, witness, writes, sweep: None, purged: None };
        store.note_purged(state.purged);
        Ok((store, state, entries))
    }

    /// Makes a log in `folder` that is empty, and goes on after a snapshot that reaches `position`.
    pub fn create_after(disk: &dyn Disk, folder: &Path, position: Position) -> io::Result<()> {
        let state = State { vote: None, purged: Some(position), committed: Some(position) };
        Self::open(disk, folder)?.0.write(&[Write { change: Change::StateOnly, state, done: None }])
    }

    /// Starts the one thread that writes; sled's `flush_async` deadlocks under many callers. It ends when the sender
    /// is dropped. After a failure it fails every write, since a sync that succeeds after a failed one proves nothing.
    pub fn spawn(mut self) -> io::Result<(mpsc::Sender<Write>, thread::JoinHandle<()>)> {
        let (sender, mut queue) = mpsc::channel::<Write>(MAX_QUEUED_WRITES);
        let thread = thread::Builder::new().name("metadata-log".into()).spawn(move || {
            let mut outcome = Ok(());
            loop {
                if outcome.is_ok() && self.sweep.is_some() && queue.is_empty() && !queue.is_closed() {
                    outcome = self.sweep_some();
                    continue;
                }
                let mut group = Vec::new();
                if queue.blocking_recv_many(&mut group, MAX_QUEUED_WRITES) == 0 {
                    return;
                }
                outcome = outcome.and_then(|()| self.write(&group));
                for done in group.into_iter().filter_map(|write| write.done) {
                    done(outcome.as_ref().copied().map_err(|error| in_log(&self.folder, "write", error)));
                }
            }
        })?;
        Ok((sender, thread))
    }

    fn write(&mut self, group: &[Write]) -> io::Result<()> {
        for write in group {
            let mut batch = sled::Batch::default();
            match &write.change {
                Change::Append(entries) => {
                    for entry in entries {
                        for (part, value) in (0..).zip(ENTRY_FORMAT.seal(entry).chunks(MAX_VALUE_BYTES)) {
                            batch.insert(entry_key(entry.position.index, part), value);
                        }
                    }
                }
                Change::Truncate(from) => {
                    for key in self.db.range(entry_key(*from, 0)..=entry_key(u64::MAX, u32::MAX)).keys() {
                        batch.remove(key?);
                    }
                }
                Change::StateOnly => {}
            }
            self.writes += 1;
            batch.insert(STATE_KEY, STATE_FORMAT.seal(&(self.writes, write.state)));
            self.db.apply_batch(batch)?;
            self.note_purged(write.state.purged);
        }
        self.sync()?;
        self.witness.write_at(0, &mut [IoSlice::new(&WITNESS_FORMAT.seal(&self.writes.to_be_bytes()))])
    }

    fn note_purged(&mut self, purged: Option<Position>) {
        if purged != self.purged {
            self.purged = purged;
            self.sweep = purged.map(|purged| (entry_key(0, 0), purged.index));
        }
    }

    fn sweep_some(&mut self) -> io::Result<()> {
        let Some((from, through)) = self.sweep.take() else { return Ok(()) };
        let keys = self.db.range(from..=entry_key(through, u32::MAX)).keys().take(SWEEP_VALUES);
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let Some(last) = keys.last() else { return Ok(()) };
        self.sweep = Some((last.to_vec(), through));
        for key in &keys {
            self.db.remove(key)?;
        }
        self.sync()
    }

    fn sync(&self) -> io::Result<()> {
        self.db.flush()?;
        self.db_file.sync()
    }
}

fn in_log(folder: &Path, verb: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} the metadata log in {}: {error}", folder.display()))
}

pub(super) fn open_sled(folder: &Path) -> io::Result<sled::Db> {
    // No timed flush: every write is flushed by hand, and an idle log stays untouched.
    let config = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None);
    let started = Instant::now();
    loop {
        match config.open() {
            // sled gives this failure no kind of its own.
            Err(sled::Error::Io(error))
                if error.to_string().contains("could not acquire lock") && started.elapsed() < LOCK_PATIENCE =>
            {
                thread::sleep(Duration::from_millis(5));
            }
            opened => return Ok(opened?),
        }
    }
}

pub(super) fn entry_key(index: u64, part: u32) -> Vec<u8> {
    iter::once(ENTRY_PREFIX).chain(index.to_be_bytes()).chain(part.to_be_bytes()).collect()
}

fn read_entries(db: &sled::Db, purged: Option<Position>) -> io::Result<Vec<Entry>> {
    let first = purged.map_or(0, |purged| purged.index + 1);
    let mut values = db.range(entry_key(first, 0)..=entry_key(u64::MAX, u32::MAX)).peekable();
    let mut entries = Vec::new();
    while values.peek().is_some() {
        let index = first + entries.len() as u64;
        let mut sealed = Vec::new();
        for part in 0.. {
            let is_next = |pair: &sled::Result<(sled::IVec, _)>| match pair {
                Ok((key, _)) => *key == entry_key(index, part),
                Err(_) => true,
            };
            let Some(pair) = values.next_if(is_next) else { break };
            sealed.extend_from_slice(&pair?.1);
        }
        if sealed.is_empty() {
            return Err(super::damaged(format!("entry {index} is missing")));
        }
        entries.push(ENTRY_FORMAT.unseal(&sealed).map_err(|broken| io::Error::other(format!("at {index}, {broken}")))?);
    }
    Ok(entries)
}
