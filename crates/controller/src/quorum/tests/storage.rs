//! The log on sled: openraft's contract, and what that leaves untested.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use highwater_common::disk::OsDisk;
use highwater_common::events::Unrecorded;
use openraft::StorageError;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{entry, voter};
use crate::quorum::log::Log;
use crate::quorum::machine::Machine;
use crate::quorum::store::{SLED_FOLDER, entry_key, open_sled};
use crate::quorum::types::{Entry, Position, Types, Vote};
use crate::tests::{WatchedDisk, eventually};

struct Fresh;

impl StoreBuilder<Types, Log, Arc<Machine>, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Arc<Machine>), StorageError<Types>> {
        let folder = tempfile::tempdir().unwrap();
        let (log, machine) = (
            open(folder.path()),
            Machine::open(Arc::new(OsDisk), folder.path(), Arc::new(Unrecorded), Arc::default()).unwrap(),
        );
        Ok((folder, log, machine))
    }
}

fn open(folder: &Path) -> Log {
    Log::open(&OsDisk, folder).unwrap()
}

async fn append(log: &mut Log, entries: impl IntoIterator<Item = Entry>) -> Result<(), StorageError<Types>> {
    log.blocking_append(entries.into_iter().map(Into::into).collect::<Vec<_>>()).await
}

fn all_of(log: &Log) -> Vec<Entry> {
    let last = log.last().unwrap().index;
    (0..=last).flat_map(|index| log.read(index..=index)).collect()
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

#[tokio::test]
async fn neither_an_entry_nor_a_vote_is_acknowledged_before_fdatasync() {
    let (folder, disk) = (tempfile::tempdir().unwrap(), WatchedDisk::default());
    let log = Log::open(&disk, folder.path()).unwrap();
    let vote = Vote { term: 3, candidate: voter(2), elected: false };
    for is_vote in [false, true] {
        disk.hold_syncs(true);
        let mut writer = log.clone();
        let write = tokio::spawn(async move {
            if is_vote {
                writer.save_vote(&vote.into()).await.unwrap();
            } else {
                append(&mut writer, [entry(1, 0, 10)]).await.unwrap();
            }
        });
        eventually("the sync is under way", || disk.held_syncs() == 1).await;
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        assert!(!write.is_finished());

        // The sync is of any use only if sled has handed the bytes to the kernel by now.
        let copy = tempfile::tempdir().unwrap();
        copy_sled(folder.path(), copy.path());
        let survivor = open(copy.path());
        assert_eq!((all_of(&survivor), survivor.state().vote), (vec![entry(1, 0, 10)], is_vote.then_some(vote)));

        disk.hold_syncs(false);
        write.await.unwrap();
    }
}

fn copy_sled(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to.join(SLED_FOLDER));
    fs::create_dir(to.join(SLED_FOLDER)).unwrap();
    for name in ["conf", "db"] {
        fs::copy(from.join(SLED_FOLDER).join(name), to.join(SLED_FOLDER).join(name)).unwrap();
    }
}

#[tokio::test]
async fn after_one_failed_sync_no_write_succeeds() {
    let (folder, disk) = (tempfile::tempdir().unwrap(), WatchedDisk::default());
    let mut log = Log::open(&disk, folder.path()).unwrap();
    disk.fail_next_sync();
    assert!(append(&mut log, [entry(1, 0, 10)]).await.is_err());
    assert!(append(&mut log, [entry(1, 1, 10)]).await.is_err());
}

#[tokio::test]
async fn large_entries_survive_truncation_purging_and_reopening_without_a_blob() {
    let folder = tempfile::tempdir().unwrap();
    let mut log = open(folder.path());
    let size = |index: u64| [100, 4096, 20_000, 300_000][index as usize % 4];
    for index in 0..24 {
        append(&mut log, [entry(1, index, size(index))]).await.unwrap();
    }
    log.truncate_after(Some(Position { term: 1, index: 18 }.into())).await.unwrap();
    append(&mut log, [entry(2, 19, 10)]).await.unwrap();
    log.purge(Position { term: 1, index: 9 }.into()).await.unwrap();
    append(&mut log, [entry(2, 20, 1_000_000)]).await.unwrap();
    let blobs = || fs::read_dir(folder.path().join(SLED_FOLDER).join("blobs")).unwrap().count();
    assert_eq!(blobs(), 0);
    log.close().await;

    let kept = (10..19).map(|index| entry(1, index, size(index))).chain([entry(2, 19, 10), entry(2, 20, 1_000_000)]);
    assert!(all_of(&open(folder.path())).into_iter().eq(kept));
    assert_eq!(blobs(), 0);
}

#[tokio::test]
async fn purging_gives_the_space_back() {
    let folder = tempfile::tempdir().unwrap();
    let mut log = open(folder.path());
    let (rounds, bytes) = (120, 100_000);
    for index in 0..rounds {
        append(&mut log, [entry(1, index, bytes)]).await.unwrap();
        log.purge(Position { term: 1, index }.into()).await.unwrap();
        // Purged entries are swept while no write waits.
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    log.close().await;
    let size = fs::metadata(folder.path().join(SLED_FOLDER).join("db")).unwrap().len();
    assert!(size < rounds * bytes as u64, "{size}");
}

#[tokio::test]
async fn a_log_that_lost_acknowledged_writes_does_not_open() {
    let (folder, earlier) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut log = open(folder.path());
    append(&mut log, [entry(1, 0, 10)]).await.unwrap();
    copy_sled(folder.path(), earlier.path());
    append(&mut log, [entry(1, 1, 10)]).await.unwrap();
    log.close().await;

    copy_sled(earlier.path(), folder.path());
    let error = Log::open(&OsDisk, folder.path()).err().unwrap().to_string();
    assert!(error.contains("holds 1 of the 3 writes"), "{error}");
}

#[tokio::test]
async fn a_hole_or_a_missing_part_is_damage() {
    for (missing, complaint) in [(entry_key(1, 0), "entry 1 is missing"), (entry_key(1, 1), "checksum")] {
        let folder = tempfile::tempdir().unwrap();
        let mut log = open(folder.path());
        append(&mut log, (0..3).map(|index| entry(1, index, 10_000))).await.unwrap();
        log.close().await;
        {
            let db = open_sled(&folder.path().join(SLED_FOLDER)).unwrap();
            db.remove(missing).unwrap().unwrap();
            db.flush().unwrap();
        }
        let error = Log::open(&OsDisk, folder.path()).err().unwrap().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
