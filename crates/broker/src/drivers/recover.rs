//! Recovers the logs of all folders, and tells how far that has come.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::Offset;
use highwater_log::{Fault, Log, RecoveryProgress, Scanned};
use parking_lot::Mutex;
use tracing::{info, warn};

use super::space;
use crate::folders::Folder;
use crate::node::{Node, Phase};

/// They mostly wait for the device, so their number does not follow the cores'.
pub const THREADS: usize = 8;
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

pub struct Found {
    pub folder: Arc<Folder>,
    pub log: Log,
    pub high_watermark: Offset,
}

/// Gives one log for each partition. `scanned` is in the order of the folders.
pub fn recover(node: &Node, scanned: Vec<Scanned>) -> Result<Vec<Found>, Fault> {
    node.advance(Phase::Recovering(None));
    let mut all = BTreeMap::new();
    for (folder, scanned) in node.folders.iter().zip(scanned) {
        let (started, was_clean) = (Instant::now(), scanned.clean_stop().is_some());
        let (last_report, scanned_bytes) = (Mutex::new(started), Mutex::new(0));
        let recovered = scanned.recover_with(THREADS, &|progress| {
            let RecoveryProgress { logs_done, logs_total, bytes_done, bytes_total } = progress;
            let (path, done, total) = (folder.path.display(), bytes_done >> 20, bytes_total >> 20);
            let told = format!("{logs_done} of {logs_total} logs and {done} of {total} unsynced MiB in {path}");
            *scanned_bytes.lock() = bytes_total;
            let last = &mut *last_report.lock();
            if last.elapsed() >= REPORT_INTERVAL {
                *last = Instant::now();
                info!("recovering: {told}");
            }
            node.advance(Phase::Recovering(Some(told)));
        })?;
        if !was_clean && !recovered.logs.is_empty() {
            let (count, path, mib) = (recovered.logs.len(), folder.path.display(), *scanned_bytes.lock() >> 20);
            info!(
                "recovered {count} logs in {path} after an unclean stop: checked {mib} MiB in {:.1?}",
                started.elapsed()
            );
        }
        folder.dir.set(recovered.dir).expect("logs are recovered once");
        space::measure(node, folder, true);
        for (log, high_watermark) in recovered.logs {
            let found = Found { folder: folder.clone(), log, high_watermark };
            match all.entry(found.log.id()) {
                Entry::Vacant(place) => {
                    place.insert(found);
                }
                Entry::Occupied(place) => keep_better(place.into_mut(), found)?,
            }
        }
    }
    Ok(all.into_values().collect())
}

/// A folder that was out of `log.dirs` for a while holds logs that have been copied afresh into others.
fn keep_better(kept: &mut Found, mut other: Found) -> Result<(), Fault> {
    let merit = |found: &Found| (found.log.last_epoch(), found.log.end());
    if merit(&other) > merit(kept) {
        std::mem::swap(kept, &mut other);
    }
    if let Some(path) = other.log.set_aside()? {
        let (name, index, folder) = (kept.log.topic(), kept.log.id().index, kept.folder.path.display());
        warn!(
            "{name}-{index} is in two folders; the later log, in {folder}, is kept, and the other is now {}",
            path.display()
        );
    }
    Ok(())
}
