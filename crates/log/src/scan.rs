//! Opens a data folder in two steps: a look that tells whether the last stop was clean, and then recovery.
//!
//! They are apart because a replica may cut its log only once the controller knows that it may have lost records.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::config::TopicConfig;
use highwater_common::disk::Disk;
use highwater_common::{BrokerEpoch, Offset, PartitionId};
use parking_lot::Mutex;
use tracing::{info, warn};

use crate::checkpoint::SegmentFile;
use crate::dir::{CleanStop, DirOptions, LogDir};
use crate::fault::{Fault, OrFault};
use crate::files::{
    self, ASIDE_SUFFIX, CLEAN_STOP, CLEAN_STOP_FILE, FAULTED_FILE, HIGH_WATERMARKS, HIGH_WATERMARKS_FILE, Kind, LABEL,
    LABEL_FILE, Listing,
};
use crate::folder::Folder;
use crate::label::Label;
use crate::log::Log;
use crate::recovery::{Found, Stop};

/// Progress is reported after each log, and within one after this many bytes.
const PROGRESS_BYTES: u64 = 8 << 20;
/// From a cold cache, a look at so many logs takes seconds.
const MANY_LOGS: usize = 10_000;

#[derive(Debug)]
pub struct Scanned {
    dir: LogDir,
    clean_stop: Option<BrokerEpoch>,
    high_watermarks: BTreeMap<PartitionId, Offset>,
    had_fault: bool,
    logs: Vec<Found>,
    /// The topic and index in the name of each folder that has contents and no label of its own.
    unlabelled: Vec<(Arc<str>, i32)>,
    garbage: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Recovered {
    pub dir: LogDir,
    /// Each with its saved high watermark, clamped into the log. Some may [need upkeep](Log::needs_upkeep).
    pub logs: Vec<(Log, Offset)>,
}

/// The bytes are those that no checkpoint covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecoveryProgress {
    pub logs_done: usize,
    pub logs_total: usize,
    pub bytes_done: u64,
    pub bytes_total: u64,
}

impl LogDir {
    /// Looks at every folder that is named like a partition's, and durably removes the clean marker. It cuts no log, and
    /// changes one only to finish a swap that was decided.
    pub fn scan(disk: Arc<dyn Disk>, path: &Path, options: DirOptions) -> Result<Scanned, Fault> {
        Self::scan_with(1, disk, path, options)
    }

    /// The same on so many threads, of which the caller's is one.
    pub fn scan_with(threads: usize, disk: Arc<dyn Disk>, path: &Path, options: DirOptions) -> Result<Scanned, Fault> {
        let dir = Self::new(disk, path, options);
        let (disk, marker_path) = (dir.disk(), path.join(CLEAN_STOP_FILE));
        let marker: Option<CleanStop> = files::read_if_sound(disk, CLEAN_STOP, &marker_path)?;
        let marks: Option<Vec<_>> = files::read_if_sound(disk, HIGH_WATERMARKS, &path.join(HIGH_WATERMARKS_FILE))?;
        let mut scanned = Scanned {
            dir: dir.clone(),
            clean_stop: None,
            high_watermarks: marks.into_iter().flatten().collect(),
            had_fault: files::exists(disk, &path.join(FAULTED_FILE))?,
            logs: Vec::new(),
            unlabelled: Vec::new(),
            garbage: Vec::new(),
        };
        let (mut last_topic, mut named) = (Arc::from(""), Vec::new());
        for entry in disk.list(path).or_fault("list", path)?.iter().filter(|entry| entry.is_folder) {
            if files::is_deleted(&entry.name) {
                scanned.garbage.push(path.join(&entry.name));
            } else if let Some((topic, index)) = files::parse_folder_name(&entry.name) {
                if *last_topic != *topic {
                    last_topic = Arc::from(topic);
                }
                named.push((path.join(&entry.name), Arc::clone(&last_topic), index));
            }
        }
        if named.len() >= MANY_LOGS {
            info!("looking at {} logs in {}", named.len(), path.display());
        }
        for seen in in_parallel(named, threads, |(path, topic, index)| look_at(&dir, path, topic, index))? {
            match seen {
                Seen::Log(found) => scanned.logs.push(*found),
                Seen::Unlabelled(topic, index) => scanned.unlabelled.push((topic, index)),
                Seen::Garbage(path) => scanned.garbage.push(path),
            }
        }
        scanned.clean_stop = marker.filter(|marker| scanned.bears_out(marker)).map(|marker| marker.epoch);
        files::remove_if_there(disk, &marker_path)?;
        // This also settles whatever a killed process left half done with the names of folders.
        dir.sync()?;
        Ok(scanned)
    }
}

enum Seen {
    Log(Box<Found>),
    Unlabelled(Arc<str>, i32),
    Garbage(PathBuf),
}

fn look_at(dir: &LogDir, path: PathBuf, topic: Arc<str>, index: i32) -> Result<Seen, Fault> {
    let disk = dir.disk();
    let label = files::read_if_sound::<Label>(disk, LABEL, &path.join(LABEL_FILE))?;
    let label = label.filter(|label| label.topic == *topic && label.id.index == index);
    let folder = label.map(|label| Folder::new(dir.clone(), label.id, Arc::clone(&topic), label.standing));
    if let Some(folder) = &folder
        && let Some(swap) = folder.undone_swap()
    {
        dir.change(|| folder.sync_names().and_then(|()| swap.finish(folder)))?;
    }
    let listing = Listing::read(disk, &path)?;
    let measure = |&base: &Offset| {
        let path = path.join(Kind::Segment.name(base));
        Ok(SegmentFile { base, size: disk.open(&path).and_then(|file| file.size()).or_fault("open", &path)? })
    };
    let files = listing.segments.iter().map(measure).collect::<Result<Vec<_>, Fault>>()?;
    Ok(match folder {
        Some(folder) => Seen::Log(Box::new(Found::new(folder, &listing, files)?)),
        _ if listing.has_others || files.iter().any(|file| file.size > 0) => Seen::Unlabelled(topic, index),
        _ => Seen::Garbage(path),
    })
}

impl Scanned {
    fn bears_out(&self, marker: &CleanStop) -> bool {
        let found: BTreeMap<_, _> = self.logs.iter().filter_map(Found::as_closed).map(|log| (log.id, log)).collect();
        let changed = marker.logs.iter().find(|listed| found.get(&listed.id) != Some(listed));
        if let Some(log) = changed {
            let (PartitionId { topic, index }, mut folders) = (log.id, self.logs.iter().map(|found| &found.folder));
            let name = match folders.find(|folder| folder.id.topic == topic) {
                Some(folder) => format!("{}-{index}", folder.topic),
                None => format!("partition {index} of topic id {topic}"),
            };
            warn!(
                folder = %self.dir.path().display(),
                "the last stop counts as unclean: {name} is not as it was left, ending at offset {}", log.end,
            );
        }
        changed.is_none() && !self.had_fault
    }

    /// The broker epoch of the last stop, if it was clean and every log is still as it was left.
    pub fn clean_stop(&self) -> Option<BrokerEpoch> {
        self.clean_stop
    }

    /// The partitions that have a folder here.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.logs.iter().map(Found::id)
    }

    /// Checks what no checkpoint covers, and cuts off what is not sound.
    pub fn recover(self) -> Result<Recovered, Fault> {
        self.recover_with(1, &|_| {})
    }

    /// The same on so many threads, of which the caller's is one. `report` is called by one of them at a time.
    pub fn recover_with(self, threads: usize, report: &(dyn Fn(RecoveryProgress) + Sync)) -> Result<Recovered, Fault> {
        let dir = self.dir;
        let stop = match self.clean_stop {
            _ if self.had_fault => Stop::AfterFault,
            Some(_) => Stop::Clean,
            None => Stop::Unclean,
        };
        let logs = dir.change(|| {
            // First, since it makes room on a full disk.
            for path in &self.garbage {
                dir.disk().remove_folder(path).or_fault("remove", path)?;
            }
            for (topic, index) in &self.unlabelled {
                let path = dir.with_room(|| files::move_away(dir.disk(), dir.path(), topic, *index, ASIDE_SUFFIX))?;
                warn!(folder = %path.display(), "{topic}-{index} has no readable topic id of its own, and is set aside");
            }
            if !self.garbage.is_empty() || !self.unlabelled.is_empty() {
                dir.sync()?;
            }
            let mut logs = Vec::with_capacity(self.logs.len());
            for log in recover_all(self.logs, stop, threads, report)? {
                let mark = self.high_watermarks.get(&log.id()).map_or(log.start(), |&mark| mark.clamp(log.start(), log.end()));
                logs.push((log, mark));
            }
            files::remove_if_there(dir.disk(), &dir.path().join(FAULTED_FILE))?;
            Ok(logs)
        })?;
        Ok(Recovered { dir, logs })
    }
}

fn recover_all(
    found: Vec<Found>,
    stop: Stop,
    threads: usize,
    report: &(dyn Fn(RecoveryProgress) + Sync),
) -> Result<Vec<Log>, Fault> {
    let (logs_total, bytes_total) = (found.len(), found.iter().map(Found::unchecked_bytes).sum());
    let progress = Mutex::new(RecoveryProgress { logs_total, bytes_total, ..RecoveryProgress::default() });
    let add = |logs, bytes| {
        let mut progress = progress.lock();
        progress.logs_done += logs;
        progress.bytes_done += bytes;
        report(*progress);
    };
    add(0, 0);
    let config = Arc::new(TopicConfig::default());
    in_parallel(found, threads, |found| {
        let (mut left, mut unreported) = (found.unchecked_bytes(), 0);
        let log = found.recover(Arc::clone(&config), stop, &mut |bytes| {
            unreported += bytes;
            if unreported >= PROGRESS_BYTES {
                left -= unreported;
                add(0, std::mem::take(&mut unreported));
            }
        })?;
        add(1, left);
        Ok(log)
    })
}

/// Gives the results in the order of the items. After a fault no thread takes another.
fn in_parallel<T: Send, R: Send>(
    items: Vec<T>,
    threads: usize,
    act: impl Fn(T) -> Result<R, Fault> + Sync,
) -> Result<Vec<R>, Fault> {
    let threads = threads.min(items.len());
    let (queue, results) = (Mutex::new(items.into_iter().enumerate()), Mutex::new(BTreeMap::new()));
    let take = || queue.lock().next();
    let work = || {
        while let Some((nth, item)) = take() {
            let result = act(item);
            if result.is_err() {
                queue.lock().by_ref().for_each(drop);
            }
            results.lock().insert(nth, result);
        }
    };
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| drop(scope.spawn(work)));
        work();
    });
    results.into_inner().into_values().collect()
}
