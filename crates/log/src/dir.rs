//! What the logs of one data folder share: the disk, the caches, the first fault, and the files that cover them all.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use highwater_common::config::TopicConfig;
use highwater_common::disk::{Disk, File, Space};
use highwater_common::{BrokerEpoch, Offset, PartitionId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::fault::{Fault, OrFault};
use crate::files::{CLEAN_STOP, CLEAN_STOP_FILE, FAULTED_FILE, HIGH_WATERMARKS, HIGH_WATERMARKS_FILE};
use crate::folder::Folder;
use crate::index::Index;
use crate::log::Log;

/// The indexes of seven full segments at the default size and interval, and of many more with large batches.
const INDEX_CACHE_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug)]
pub struct DirOptions {
    /// How many segments are kept open. A [`Slice`](crate::Slice) or a running job holds its own beyond that.
    pub max_open_files: usize,
    pub producer_id_expiration: Duration,
}

/// One data folder. [`LogDir::scan`] opens it.
#[derive(Clone, Debug)]
pub struct LogDir(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub disk: Arc<dyn Disk>,
    pub files: Cache<Arc<dyn File>>,
    pub indexes: Cache<Index>,
    pub producer_id_expiration: Duration,
    path: PathBuf,
    first_fault: OnceLock<Fault>,
    read_fault: OnceLock<Fault>,
    marked_faulted: AtomicBool,
    /// Two writers of one file would share its partial copy.
    replacing: Mutex<()>,
}

/// Proof that a log was synced and checkpointed, and what it held then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClosedLog {
    pub(crate) id: PartitionId,
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) size_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CleanStop {
    pub epoch: BrokerEpoch,
    pub logs: Vec<ClosedLog>,
}

impl LogDir {
    pub(crate) fn new(disk: Arc<dyn Disk>, path: &Path, options: DirOptions) -> Self {
        Self(Arc::new(Shared {
            disk,
            files: Cache::new(options.max_open_files),
            indexes: Cache::new(INDEX_CACHE_BYTES),
            producer_id_expiration: options.producer_id_expiration,
            path: path.into(),
            first_fault: OnceLock::new(),
            read_fault: OnceLock::new(),
            marked_faulted: AtomicBool::new(false),
            replacing: Mutex::new(()),
        }))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// An empty log, without any I/O. Its first append is a fault if another log still has a folder under that name.
    pub fn new_log(&self, id: PartitionId, topic: Arc<str>, config: Arc<TopicConfig>) -> Log {
        Log::new(Arc::new(Folder::new(self.clone(), id, topic)), config)
    }

    pub fn save_high_watermarks(&self, marks: &[(PartitionId, Offset)]) -> Result<(), Fault> {
        let path = self.path().join(HIGH_WATERMARKS_FILE);
        let _alone = self.0.replacing.lock();
        self.change(|| HIGH_WATERMARKS.write(self.disk(), &path, marks).or_fault("write", &path))
    }

    /// Records a clean stop. After any fault in this folder it gives that fault instead.
    pub fn mark_clean(&self, epoch: BrokerEpoch, mut logs: Vec<ClosedLog>) -> Result<(), Fault> {
        if let Some(fault) = self.0.read_fault.get() {
            return Err(fault.clone());
        }
        // A log that ends at zero has nothing to lose, and may have no folder.
        logs.retain(|log| log.end > Offset(0));
        let path = self.path().join(CLEAN_STOP_FILE);
        let _alone = self.0.replacing.lock();
        self.change(|| CLEAN_STOP.write(self.disk(), &path, &CleanStop { epoch, logs }).or_fault("write", &path))
    }

    pub fn space(&self) -> Result<Space, Fault> {
        self.disk().space(self.path()).or_fault("measure", self.path())
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.0.disk
    }

    pub(crate) fn sync(&self) -> Result<(), Fault> {
        self.disk().sync_folder(self.path()).or_fault("sync", self.path())
    }

    /// Runs what changes the disk. Once one change has failed, all later ones give its fault: what the disk holds is
    /// then unknown, and a sync that succeeds proves nothing.
    pub(crate) fn change<T>(&self, run: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        if let Some(fault) = self.0.first_fault.get() {
            return Err(fault.clone());
        }
        run().inspect_err(|fault| {
            self.0.first_fault.get_or_init(|| fault.clone());
            if !self.0.marked_faulted.swap(true, Ordering::Relaxed) {
                // A disk that cannot even do this has to be mounted again, which empties its cache.
                self.disk().create(&self.path().join(FAULTED_FILE)).ok();
            }
        })
    }

    /// A failed read rules out a clean stop, and lets writes go on.
    pub(crate) fn note_read_fault(&self, fault: &Fault) {
        self.0.read_fault.get_or_init(|| fault.clone());
    }
}
