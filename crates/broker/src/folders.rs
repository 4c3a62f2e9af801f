//! The broker's data folders: which have failed, how much room each has, and where a new replica goes.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use highwater_common::disk::Space;
use highwater_common::load::BrokerLoad;
use highwater_common::{DirectoryId, PartitionId};
use highwater_log::{BALLAST_BYTES, LogDir};
use kafka_protocol::ResponseError;
use tokio::sync::Notify;

use crate::hosted::Hosted;
use crate::measure::{DiskTimes, Traffic};

/// Who wants to write. As a disk fills, they are stopped in this order, and the rest of the reserve is left for the
/// metadata log, committed offsets and deletion.
#[derive(Clone, Copy, Debug)]
pub enum Writer {
    Producer,
    /// Followers and compaction, which may use half of the reserve.
    Background,
}

pub struct Folder {
    pub path: PathBuf,
    pub directory: DirectoryId,
    /// Set once the logs are recovered.
    pub dir: OnceLock<LogDir>,
    pub times: Arc<DiskTimes>,
    /// The first fault. It lasts until the broker is restarted.
    pub failure: OnceLock<String>,
    pub replicas: AtomicUsize,
    /// Of all that it has ever held.
    pub traffic: Traffic,
    /// Asks for the room to be measured ahead of time.
    pub measure_now: Notify,
    /// Tells folders on one file system.
    device: Option<u64>,
    total_bytes: AtomicU64,
    reserve_bytes: AtomicU64,
    /// As last measured, less what has been written since. So no burst gets past the reserve between two measurements.
    free_bytes: AtomicI64,
    log_bytes: AtomicU64,
    growth_bytes_per_sec: AtomicI64,
}

/// One data folder, for an operator.
#[derive(Clone, Debug)]
pub struct FolderStatus {
    pub path: PathBuf,
    pub directory: DirectoryId,
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub reserve_bytes: u64,
    pub log_bytes: u64,
    pub growth_bytes_per_sec: i64,
    pub replicas: usize,
    /// Produce is refused.
    pub is_full: bool,
    pub failure: Option<String>,
}

impl Folder {
    pub fn new(path: &Path, directory: DirectoryId) -> Self {
        Self {
            path: path.into(),
            directory,
            dir: OnceLock::new(),
            times: Arc::default(),
            failure: OnceLock::new(),
            replicas: AtomicUsize::new(0),
            traffic: Traffic::default(),
            measure_now: Notify::new(),
            device: path.metadata().ok().map(|metadata| metadata.dev()),
            total_bytes: AtomicU64::new(0),
            reserve_bytes: AtomicU64::new(0),
            free_bytes: AtomicI64::new(0),
            log_bytes: AtomicU64::new(0),
            growth_bytes_per_sec: AtomicI64::new(0),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// The error for a request to a replica in it, once it has failed.
    pub fn check(&self) -> Result<(), ResponseError> {
        if self.has_failed() { Err(ResponseError::KafkaStorageError) } else { Ok(()) }
    }

    /// The logs' home, unless they are not recovered yet or the folder has failed.
    pub fn working(&self) -> Option<&LogDir> {
        self.dir.get().filter(|_| !self.has_failed())
    }

    pub fn has_room_for(&self, writer: Writer) -> bool {
        let reserve = self.reserve_bytes.load(Relaxed);
        let least = match writer {
            Writer::Producer => reserve,
            Writer::Background => reserve / 2,
        };
        self.free_bytes.load(Relaxed) > least as i64
    }

    /// For background work that needs this much for a while.
    pub fn has_room_to_copy(&self, bytes: u64) -> bool {
        self.free_bytes.load(Relaxed) > (self.reserve_bytes.load(Relaxed) / 2).saturating_add(bytes) as i64
    }

    pub fn note_written(&self, bytes: usize) {
        let (before, reserve) = (self.free_bytes.fetch_sub(bytes as i64, Relaxed), self.reserve_bytes.load(Relaxed));
        if before > reserve as i64 && before - bytes as i64 <= reserve as i64 {
            self.measure_now.notify_one();
        }
    }

    /// A write found no room, whatever the last measurement said.
    pub fn note_out_of_space(&self) {
        self.free_bytes.store(0, Relaxed);
    }

    pub fn note_space(&self, space: Space, reserve_bytes: Option<u64>, has_ballast: bool) {
        let reserve_bytes = reserve_bytes.unwrap_or((space.total_bytes / 50).clamp(16 << 20, 2 << 30));
        // Nothing is appended until the ballast is back, which takes twice its size.
        let reserve_bytes = reserve_bytes.max(if has_ballast { 0 } else { 2 * BALLAST_BYTES });
        self.total_bytes.store(space.total_bytes, Relaxed);
        self.reserve_bytes.store(reserve_bytes, Relaxed);
        self.free_bytes.store(space.usable_bytes.try_into().unwrap_or(i64::MAX), Relaxed);
    }

    /// What a producer is told while there is no room.
    pub fn lack_of_room(&self) -> String {
        let FolderStatus { path, free_bytes, reserve_bytes, .. } = self.status();
        format!(
            "the disk of {} is full: {} MiB are free, and the reserve (log.dir.reserve.bytes) is {} MiB; writes resume when there \
             is room",
            path.display(),
            free_bytes >> 20,
            reserve_bytes >> 20,
        )
    }

    pub fn status(&self) -> FolderStatus {
        let total_bytes = self.total_bytes.load(Relaxed);
        FolderStatus {
            path: std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone()),
            directory: self.directory,
            total_bytes,
            free_bytes: self.free_bytes.load(Relaxed).max(0) as u64,
            reserve_bytes: self.reserve_bytes.load(Relaxed),
            log_bytes: self.log_bytes.load(Relaxed),
            growth_bytes_per_sec: self.growth_bytes_per_sec.load(Relaxed),
            replicas: self.replicas.load(Relaxed),
            is_full: total_bytes > 0 && !self.has_room_for(Writer::Producer),
            failure: self.failure.get().cloned(),
        }
    }
}

/// In the order of `log.dirs`.
pub struct Folders {
    all: Vec<Arc<Folder>>,
    /// Has the roles looked at again.
    pub failed: Notify,
}

impl Folders {
    pub fn new(all: Vec<Arc<Folder>>) -> Self {
        Self { all, failed: Notify::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Folder>> {
        self.all.iter()
    }

    pub fn are_recovered(&self) -> bool {
        self.iter().all(|folder| folder.dir.get().is_some())
    }

    pub fn holding(&self, path: &Path) -> Option<&Arc<Folder>> {
        self.iter().find(|folder| path.starts_with(&folder.path))
    }

    /// The working folder with the most room for each of its replicas. While all are empty, that takes them in turn.
    pub fn for_new_replica(&self) -> &Arc<Folder> {
        let merit = |folder: &&Arc<Folder>| {
            let room = folder.free_bytes.load(Relaxed) - folder.reserve_bytes.load(Relaxed) as i64;
            (!folder.has_failed(), room / (folder.replicas.load(Relaxed) as i64 + 1))
        };
        self.all.iter().rev().max_by_key(merit).expect("there is a folder")
    }

    /// Of the file systems under the working folders, each counted once. The reserve is not free.
    pub fn capacity_and_free_bytes(&self) -> (u64, u64) {
        let working = self.iter().filter(|folder| !folder.has_failed());
        let systems = HashMap::<_, _>::from_iter(working.map(|folder| (folder.device, folder.status())));
        let free = |status: &FolderStatus| status.free_bytes.saturating_sub(status.reserve_bytes);
        (systems.values().map(|status| status.total_bytes).sum(), systems.values().map(free).sum())
    }

    pub fn note_load(&self, load: &BrokerLoad, hosted: impl Fn(PartitionId) -> Option<Arc<Hosted>>) {
        let is_alone = self.iter().count() == 1;
        for folder in self.iter() {
            let is_here = |id| is_alone || hosted(id).is_some_and(|hosted| Arc::ptr_eq(&hosted.folder, folder));
            let here = load.partitions.iter().filter(|it| is_here(it.partition));
            let (bytes, growth) = here.fold((0, 0), |sum, it| (sum.0 + it.size_bytes, sum.1 + it.growth_bytes_per_sec));
            folder.log_bytes.store(bytes, Relaxed);
            folder.growth_bytes_per_sec.store(growth, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn folder(name: &str, usable_bytes: u64) -> Arc<Folder> {
        let folder = Folder::new(Path::new(name), DirectoryId::random());
        folder.note_space(Space { total_bytes: 1000 * GIB, usable_bytes }, None, true);
        Arc::new(folder)
    }

    #[test]
    fn producers_are_stopped_before_followers_without_another_measurement() {
        let folder = folder("a", 3 * GIB);
        let room = || [Writer::Producer, Writer::Background].map(|writer| folder.has_room_for(writer));
        let after = [0, GIB, GIB].map(|bytes| (folder.note_written(bytes as usize), room()).1);
        assert_eq!(after, [[true, true], [false, true], [false, false]]);
    }

    #[test]
    fn new_replicas_follow_the_room_and_avoid_a_failed_folder() {
        let folders = Folders::new(vec![folder("a", 102 * GIB), folder("b", 302 * GIB), folder("c", 900 * GIB)]);
        folders.all[2].failure.set("gone".into()).unwrap();
        for _ in 0..40 {
            folders.for_new_replica().replicas.fetch_add(1, Relaxed);
        }
        assert_eq!(Vec::from_iter(folders.iter().map(|folder| folder.status().replicas)), [10, 30, 0]);
    }
}
