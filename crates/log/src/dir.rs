//! What the logs of one data folder share: the disk, the caches, the first fault, and the files that cover them all.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use highwater_common::config::TopicConfig;
use highwater_common::disk::{Disk, File, Space};
use highwater_common::{BrokerEpoch, Offset, PartitionId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::cache::Cache;
use crate::coherent::Coherent;
use crate::fault::{Fault, OrFault};
use crate::files::{CLEAN_STOP, CLEAN_STOP_FILE, FAULTED_FILE, HIGH_WATERMARKS, HIGH_WATERMARKS_FILE};
use crate::folder::Folder;
use crate::index::Index;
use crate::label::Standing;
use crate::log::Log;
use crate::room::Ballast;
use crate::transactions::Entries;

/// The indexes of seven full segments at the default size and interval, and of many more with large batches.
const INDEX_CACHE_BYTES: usize = 32 << 20;
/// Each takes 24 KiB.
const CACHED_ABORT_PAGES: usize = 512;

#[derive(Clone, Copy, Debug)]
pub struct DirOptions {
    /// How many segments are kept open. A [`Slice`](crate::Slice) or a running job holds its own beyond that.
    pub max_open_files: usize,
    pub producer_id_expiration: Duration,
    /// How many transactions may be open in one log, and how many other producers it remembers. At least ten.
    pub max_producers: usize,
}

/// One data folder. [`LogDir::scan`] opens it.
#[derive(Clone, Debug)]
pub struct LogDir(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub disk: Arc<dyn Disk>,
    pub files: Cache<Arc<dyn File>>,
    pub indexes: Cache<Index>,
    pub aborts: Cache<Entries>,
    pub producer_id_expiration: Duration,
    pub max_producers: usize,
    pub budget: Budget,
    pub ballast: Ballast,
    pub has_new_damage: AtomicBool,
    path: PathBuf,
    first_fault: OnceLock<Fault>,
    last_number: AtomicU64,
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

/// It is only compared with what is found.
impl Coherent for CleanStop {
    fn is_coherent(&self) -> bool {
        true
    }
}

impl LogDir {
    pub(crate) fn new(disk: Arc<dyn Disk>, path: &Path, options: DirOptions) -> Self {
        Self(Arc::new(Shared {
            disk,
            files: Cache::new(options.max_open_files),
            indexes: Cache::new(INDEX_CACHE_BYTES),
            aborts: Cache::new(CACHED_ABORT_PAGES),
            producer_id_expiration: options.producer_id_expiration,
            max_producers: options.max_producers,
            budget: Budget::default(),
            ballast: Ballast::default(),
            has_new_damage: AtomicBool::new(false),
            path: path.into(),
            first_fault: OnceLock::new(),
            last_number: AtomicU64::new(0),
            marked_faulted: AtomicBool::new(false),
            replacing: Mutex::new(()),
        }))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// An empty log, without any I/O. Its first append is a fault if another log still has a folder under that name.
    pub fn new_log(&self, id: PartitionId, topic: Arc<str>, config: Arc<TopicConfig>) -> Log {
        Log::new(Arc::new(Folder::new(self.clone(), id, topic, Standing::default())), config)
    }

    pub fn save_high_watermarks(&self, marks: &[(PartitionId, Offset)]) -> Result<(), Fault> {
        let path = self.path().join(HIGH_WATERMARKS_FILE);
        let _alone = self.0.replacing.lock();
        self.change(|| self.replace(&path, &HIGH_WATERMARKS.seal(marks)))
    }

    /// Records a clean stop. After any fault in this folder it gives that fault instead.
    pub fn mark_clean(&self, epoch: BrokerEpoch, mut logs: Vec<ClosedLog>) -> Result<(), Fault> {
        // A log that ends at zero has nothing to lose, and may have no folder.
        logs.retain(|log| log.end > Offset(0));
        let path = self.path().join(CLEAN_STOP_FILE);
        let _alone = self.0.replacing.lock();
        let bytes = CLEAN_STOP.seal(&CleanStop { epoch, logs });
        self.change(|| self.with_room(|| self.replace(&path, &bytes)))
    }

    /// The first failure of a write or a sync, after which the folder takes no more changes. A full disk is none, and
    /// nor is anything that a read meets.
    pub fn fault(&self) -> Option<&Fault> {
        self.0.first_fault.get()
    }

    pub fn space(&self) -> Result<Space, Fault> {
        self.disk().space(self.path()).or_fault("measure", self.path())
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.0.disk
    }

    pub(crate) fn sync(&self) -> Result<(), Fault> {
        self.disk().sync_folder(self.path()).or_sync_fault(self.path())
    }

    /// Runs what changes the disk. Once one change has failed, all later ones give its fault: what the disk holds is
    /// then unknown, and a sync that succeeds proves nothing. A change that finds the disk [full](Fault::is_full)
    /// must leave it as it was.
    pub(crate) fn change<T>(&self, run: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        if let Some(fault) = self.0.first_fault.get() {
            return Err(fault.clone());
        }
        run().inspect_err(|fault| {
            if fault.is_full() {
                return;
            }
            self.0.first_fault.get_or_init(|| fault.clone());
            if !self.0.marked_faulted.swap(true, Ordering::Relaxed) {
                // A disk that cannot even do this has to be mounted again, which empties its cache.
                self.disk().create(&self.path().join(FAULTED_FILE)).ok();
            }
        })
    }

    /// One that this process has not given before.
    pub(crate) fn next_number(&self) -> u64 {
        self.0.last_number.fetch_add(1, Ordering::Relaxed)
    }
}
