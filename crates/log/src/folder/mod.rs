//! One partition's folder, as a log shares it with the reads and jobs that run outside its lock.
//!
//! Two counters tell those that the log has changed under them. Each is raised before any file changes, so whoever
//! finds it unchanged after an I/O knows that the I/O saw the log it was planned on. A trim or a swap raises
//! neither: it keeps the old files open for whoever still has their segments.

mod job;

use std::io::{ErrorKind, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use highwater_common::disk::{Disk, File};
use highwater_common::{Offset, PartitionId};
use parking_lot::{Mutex, MutexGuard};

pub(crate) use self::job::Job;
use crate::coherent::Coherent;
use crate::damage::Damage;
use crate::dir::LogDir;
use crate::fault::{Fault, OrFault};
use crate::files::{self, ASIDE_SUFFIX, CUTTING_FILE, Kind, LABEL, LABEL_FILE, Listing};
use crate::label::{Label, Standing};
use crate::segment::Extent;
use crate::swap::{Change, Swap};

#[derive(Debug)]
pub(crate) struct Folder {
    pub dir: LogDir,
    pub id: PartitionId,
    pub topic: Arc<str>,
    /// The log's share of the data folder's budget.
    pub unsaved_bytes: AtomicU64,
    state: Mutex<State>,
    index_interval_bytes: AtomicU32,
    read_generation: AtomicU64,
    job_generation: AtomicU64,
    /// Held while a job writes a side file, and while the log cuts or moves the folder.
    changing: Mutex<()>,
    /// The system reports a failed sync to one caller only, so another must wait until that is recorded.
    syncing: Mutex<()>,
}

/// What jobs and reads change. It is never locked across I/O.
#[derive(Debug, Default)]
pub(crate) struct State {
    /// As the label has it.
    pub standing: Standing,
    /// Whether the label and the folder's own name outlast a power cut.
    pub is_durable: bool,
    pub damage: Vec<Damage>,
    pub repairs: u64,
    /// What the log has yet to take in, and how many such changes there have ever been.
    changes: Vec<Change>,
    layout: u64,
}

impl Folder {
    pub fn new(dir: LogDir, id: PartitionId, topic: Arc<str>, standing: Standing) -> Self {
        Self {
            dir,
            id,
            topic,
            unsaved_bytes: AtomicU64::new(0),
            state: Mutex::new(State { standing, ..State::default() }),
            index_interval_bytes: AtomicU32::new(0),
            read_generation: AtomicU64::new(0),
            job_generation: AtomicU64::new(0),
            changing: Mutex::new(()),
            syncing: Mutex::new(()),
        }
    }

    pub fn disk(&self) -> &dyn Disk {
        self.dir.disk()
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join(files::folder_name(&self.topic, self.id.index))
    }

    pub fn path_of(&self, kind: Kind, offset: Offset) -> PathBuf {
        self.path().join(kind.name(offset))
    }

    pub fn index_interval_bytes(&self) -> u32 {
        self.index_interval_bytes.load(Relaxed)
    }

    pub fn set_index_interval_bytes(&self, bytes: u32) {
        self.index_interval_bytes.store(bytes, Relaxed);
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn has_gaps(&self) -> bool {
        self.state().standing.has_gaps
    }

    pub fn undone_swap(&self) -> Option<Box<Swap>> {
        self.state().standing.swap.clone()
    }

    pub fn post(&self, change: Change) {
        let mut state = self.state();
        if let Change::Trimmed { floor } = change {
            state.damage.retain(|damage| damage.segment >= floor);
        }
        state.changes.push(change);
        state.layout += 1;
    }

    pub fn take_changes(&self) -> (Vec<Change>, u64) {
        let mut state = self.state();
        (std::mem::take(&mut state.changes), state.layout)
    }

    /// For a log that no longer has a folder.
    pub fn forget(&self) {
        *self.state() = State::default();
    }

    pub fn read_generation(&self) -> u64 {
        self.read_generation.load(SeqCst)
    }

    pub fn job_generation(&self) -> u64 {
        self.job_generation.load(SeqCst)
    }

    /// Voids the upkeep that is under way, and waits until it is between two files.
    pub fn cancel_jobs(&self) -> MutexGuard<'_, ()> {
        self.job_generation.fetch_add(1, SeqCst);
        self.changing.lock()
    }

    pub fn cancel_reads_and_jobs(&self) -> MutexGuard<'_, ()> {
        self.read_generation.fetch_add(1, SeqCst);
        self.cancel_jobs()
    }

    /// Waits until no job is changing a file, and keeps it so.
    pub fn hold_jobs(&self) -> MutexGuard<'_, ()> {
        self.changing.lock()
    }

    /// Makes a change for a read, unless the read has been cancelled or would have to wait its turn.
    pub fn change_for_read(&self, generation: u64, run: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        match self.changing.try_lock() {
            Some(_alone) if self.read_generation() == generation => run(),
            _ => Ok(()),
        }
    }

    /// Syncs nothing: until the first checkpoint, the folder is as safe as the records in it.
    pub fn create(&self) -> Result<(), Fault> {
        let (path, disk) = (self.path(), self.disk());
        if files::exists(disk, &path)? {
            return Err(Fault::new(path, ErrorKind::AlreadyExists, "a new log cannot start here: the name is taken"));
        }
        disk.create_folder(&path).or_fault("create", &path)?;
        let label = path.join(LABEL_FILE);
        let written =
            disk.create(&label).and_then(|file| file.write_at(0, &mut [IoSlice::new(&self.seal(Standing::default()))]));
        match written.or_fault("write", &label) {
            Err(fault) if fault.is_full() => disk.remove_folder(&path).or_fault("remove", &path).and(Err(fault)),
            written => written,
        }
    }

    fn seal(&self, standing: Standing) -> Vec<u8> {
        let label = Label { id: self.id, topic: self.topic.to_string(), standing };
        // The next start would set the folder aside.
        assert!(label.is_coherent(), "{label:?}");
        LABEL.seal(&label)
    }

    /// Changes the label, and makes it, the folder and every name in it durable. The caller keeps jobs out.
    pub fn amend(&self, change: impl FnOnce(&mut Standing)) -> Result<(), Fault> {
        let mut standing = self.state().standing.clone();
        change(&mut standing);
        let (path, bytes) = (self.path().join(LABEL_FILE), self.seal(standing.clone()));
        self.dir.with_room(|| self.dir.replace(&path, &bytes))?;
        if !self.state().is_durable {
            self.dir.sync()?;
        }
        let mut state = self.state();
        (state.standing, state.is_durable) = (standing, true);
        Ok(())
    }

    /// Makes every name in the folder durable, and the first time also the label and the folder. It needs no room.
    pub fn sync_names(&self) -> Result<(), Fault> {
        if self.state().is_durable {
            return self.sync();
        }
        let path = self.path().join(LABEL_FILE);
        self.disk().open(&path).or_fault("open", &path)?.sync().or_sync_fault(&path)?;
        self.sync()?;
        self.dir.sync()?;
        self.state().is_durable = true;
        Ok(())
    }

    pub fn list(&self) -> Result<Listing, Fault> {
        Listing::read(self.disk(), &self.path())
    }

    pub fn open_segment(&self, base: Offset) -> Result<Arc<dyn File>, Fault> {
        let path = self.path_of(Kind::Segment, base);
        self.disk().open(&path).or_fault("open", &path)
    }

    pub fn remove(&self, kind: Kind, offset: Offset) -> Result<(), Fault> {
        files::remove_if_there(self.disk(), &self.path_of(kind, offset))
    }

    /// The label must have this floor durably. Whatever a crash brings back is then garbage again.
    pub fn remove_below(&self, floor: Offset, listing: &Listing) -> Result<(), Fault> {
        let below = |names: &[Offset], kind, limit| {
            names.iter().filter(|&&name| name < limit).try_for_each(|&name| self.remove(kind, name))
        };
        below(&listing.segments, Kind::Segment, floor)?;
        below(&listing.indexes, Kind::Index, floor)?;
        below(&listing.aborts, Kind::Aborts, floor)?;
        below(&listing.checkpoints, Kind::Checkpoint, floor + 1)
    }

    pub fn aside_path(&self, base: Offset) -> Result<PathBuf, Fault> {
        files::free_path(self.disk(), &self.path(), &Kind::Segment.name(base), ASIDE_SUFFIX)
    }

    pub fn move_aside(&self, base: Offset) -> Result<PathBuf, Fault> {
        let (from, to) = (self.path_of(Kind::Segment, base), self.aside_path(base)?);
        self.dir.with_room(|| self.disk().rename(&from, &to).or_fault("rename", &from))?;
        Ok(to)
    }

    pub fn sync(&self) -> Result<(), Fault> {
        let path = self.path();
        self.disk().sync_folder(&path).or_sync_fault(&path)
    }

    pub fn sync_segment(&self, base: Offset, file: &dyn File) -> Result<(), Fault> {
        let _alone = self.syncing.lock();
        self.dir.change(|| file.sync().or_sync_fault(&self.path_of(Kind::Segment, base)))
    }

    /// Durably ends the log with `last`, or empties it, and then runs `finish`. Later segments go to `dispose`.
    pub fn cut(
        &self,
        last: Option<&Extent>,
        mut dispose: impl FnMut(Offset) -> Result<(), Fault>,
        finish: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (path, listing) = (self.path(), self.list()?);
        // A process that is killed here leaves a cut that shows and is not durable. The mark has the next one finish it.
        let mark = path.join(CUTTING_FILE);
        self.dir.with_room(|| self.disk().create(&mark).or_fault("create", &mark))?;

        // Side files go first, or they could outlive what they describe and be believed once the log has grown again.
        for &end in listing.checkpoints.iter().filter(|&&end| last.is_none_or(|last| end > last.next)) {
            self.remove(Kind::Checkpoint, end)?;
        }
        for &base in listing.indexes.iter().filter(|&&base| last.is_none_or(|last| base >= last.base)) {
            self.remove(Kind::Index, base)?;
        }
        for &marker in listing.aborts.iter().filter(|&&marker| last.is_none_or(|last| marker >= last.next)) {
            self.remove(Kind::Aborts, marker)?;
        }
        for name in listing.partials.iter().filter(|&name| name != CUTTING_FILE) {
            files::remove_if_there(self.disk(), &path.join(name))?;
        }
        self.sync()?;

        let kept = listing.segments.partition_point(|&base| last.is_some_and(|last| base <= last.base));
        if kept < listing.segments.len() {
            listing.segments[kept..].iter().rev().try_for_each(|&base| dispose(base))?;
            self.sync()?;
        }
        if let Some(last) = last {
            let file = self.open_segment(last.base)?;
            file.truncate(last.size).or_fault("truncate", &self.path_of(Kind::Segment, last.base))?;
            self.sync_segment(last.base, &*file)?;
        }
        finish()?;
        files::remove_if_there(self.disk(), &mark)
    }
}
