//! One partition's folder, as a log shares it with the reads and jobs that run outside its lock.
//!
//! Two counters tell those that the log has changed under them. Each is raised before any file changes, so whoever
//! finds it unchanged after an I/O knows that the I/O saw the log it was planned on.

use std::io::{ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use highwater_common::disk::{Disk, File};
use highwater_common::{Offset, PartitionId};
use parking_lot::{Mutex, MutexGuard};

use crate::dir::LogDir;
use crate::fault::{Fault, OrFault};
use crate::files::{self, CUTTING_FILE, Kind, LABEL, LABEL_FILE, Label, Listing};
use crate::segment::Extent;

#[derive(Debug)]
pub(crate) struct Folder {
    pub dir: LogDir,
    pub id: PartitionId,
    pub topic: Arc<str>,
    index_interval_bytes: AtomicU32,
    read_generation: AtomicU64,
    job_generation: AtomicU64,
    /// Held while a job writes a side file, and while the log cuts or moves the folder.
    changing: Mutex<()>,
    /// The system reports a failed sync to one caller only, so another must wait until that is recorded.
    syncing: Mutex<()>,
}

impl Folder {
    pub fn new(dir: LogDir, id: PartitionId, topic: Arc<str>) -> Self {
        Self {
            dir,
            id,
            topic,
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

    /// Makes a change for a job, unless the job has been cancelled.
    pub fn change_for_job(&self, generation: u64, run: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        let _alone = self.changing.lock();
        if self.job_generation() == generation { self.dir.change(run) } else { Ok(()) }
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
        self.write_unsynced(&path.join(LABEL_FILE), &LABEL.seal(&self.label(Offset(0))))
    }

    pub fn write_unsynced(&self, path: &Path, bytes: &[u8]) -> Result<(), Fault> {
        let file = self.disk().create(path).or_fault("create", path)?;
        file.write_at(0, &mut [IoSlice::new(bytes)]).or_fault("write", path)
    }

    fn label(&self, start: Offset) -> Label {
        Label { id: self.id, topic: self.topic.to_string(), start }
    }

    /// Makes the label, the folder and every name in it durable.
    pub fn save_label(&self, start: Offset) -> Result<(), Fault> {
        let path = self.path().join(LABEL_FILE);
        LABEL.write(self.disk(), &path, &self.label(start)).or_fault("write", &path)?;
        self.dir.sync()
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

    pub fn sync(&self) -> Result<(), Fault> {
        let path = self.path();
        self.disk().sync_folder(&path).or_fault("sync", &path)
    }

    pub fn sync_segment(&self, base: Offset, file: &dyn File) -> Result<(), Fault> {
        let _alone = self.syncing.lock();
        self.dir.change(|| file.sync().or_fault("sync", &self.path_of(Kind::Segment, base)))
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
        self.disk().create(&mark).or_fault("create", &mark)?;

        // Side files go first, or they could outlive what they describe and be believed once the log has grown again.
        for &end in listing.checkpoints.iter().filter(|&&end| last.is_none_or(|last| end > last.next)) {
            self.remove(Kind::Checkpoint, end)?;
        }
        for &base in listing.indexes.iter().filter(|&&base| last.is_none_or(|last| base >= last.base)) {
            self.remove(Kind::Index, base)?;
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
