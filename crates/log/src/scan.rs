//! Opens a data folder in two steps: a look that tells whether the last stop was clean, and then recovery.
//!
//! They are apart because a replica may cut its log only once the controller knows that it may have lost records.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::config::TopicConfig;
use highwater_common::disk::Disk;
use highwater_common::{BrokerEpoch, Offset, PartitionId};
use tracing::warn;

use crate::checkpoint::SegmentFile;
use crate::dir::{CleanStop, DirOptions, LogDir};
use crate::fault::{Fault, OrFault};
use crate::files::{
    self, ASIDE_SUFFIX, CLEAN_STOP, CLEAN_STOP_FILE, FAULTED_FILE, HIGH_WATERMARKS, HIGH_WATERMARKS_FILE, Kind, LABEL,
    LABEL_FILE, Label, Listing,
};
use crate::folder::Folder;
use crate::log::Log;
use crate::recovery::Found;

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

impl LogDir {
    /// Looks at every folder that is named like a partition's, and durably removes the clean marker. Changes no log.
    pub fn scan(disk: Arc<dyn Disk>, path: &Path, options: DirOptions) -> Result<Scanned, Fault> {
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
        let mut last_topic = Arc::from("");
        for entry in disk.list(path).or_fault("list", path)?.iter().filter(|entry| entry.is_folder) {
            if files::is_deleted(&entry.name) {
                scanned.garbage.push(path.join(&entry.name));
            } else if let Some((topic, index)) = files::parse_folder_name(&entry.name) {
                if *last_topic != *topic {
                    last_topic = Arc::from(topic);
                }
                scanned.look_at(path.join(&entry.name), Arc::clone(&last_topic), index)?;
            }
        }
        scanned.clean_stop = marker.filter(|marker| scanned.bears_out(marker)).map(|marker| marker.epoch);
        files::remove_if_there(disk, &marker_path)?;
        // This also settles whatever a killed process left half done with the names of folders.
        dir.sync()?;
        Ok(scanned)
    }
}

impl Scanned {
    fn look_at(&mut self, path: PathBuf, topic: Arc<str>, index: i32) -> Result<(), Fault> {
        let disk = self.dir.disk();
        let listing = Listing::read(disk, &path)?;
        let measure = |&base: &Offset| {
            let path = path.join(Kind::Segment.name(base));
            Ok(SegmentFile { base, size: disk.open(&path).and_then(|file| file.size()).or_fault("open", &path)? })
        };
        let files = listing.segments.iter().map(measure).collect::<Result<Vec<_>, Fault>>()?;
        match files::read_if_sound::<Label>(disk, LABEL, &path.join(LABEL_FILE))? {
            Some(label) if label.topic == *topic && label.id.index == index => {
                let folder = Folder::new(self.dir.clone(), label.id, topic);
                self.logs.push(Found::new(folder, label.start, &listing, files)?);
            }
            _ if listing.has_others || files.iter().any(|file| file.size > 0) => self.unlabelled.push((topic, index)),
            _ => self.garbage.push(path),
        }
        Ok(())
    }

    fn bears_out(&self, marker: &CleanStop) -> bool {
        let found: BTreeMap<_, _> = self.logs.iter().filter_map(Found::as_closed).map(|log| (log.id, log)).collect();
        let changed = marker.logs.iter().find(|listed| found.get(&listed.id) != Some(listed));
        if let Some(log) = changed {
            warn!(
                folder = %self.dir.path().display(),
                "the last stop counts as unclean: partition {} of topic id {} is not as it was left, ending at offset {}",
                log.id.index, log.id.topic, log.end,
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
        let (dir, config) = (self.dir, Arc::new(TopicConfig::default()));
        let logs = dir.change(|| {
            // First, since it makes room on a full disk.
            for path in &self.garbage {
                dir.disk().remove_folder(path).or_fault("remove", path)?;
            }
            for (topic, index) in &self.unlabelled {
                let path = files::move_away(dir.disk(), dir.path(), topic, *index, ASIDE_SUFFIX)?;
                warn!(folder = %path.display(), "{topic}-{index} has no readable topic id of its own, and is set aside");
            }
            if !self.garbage.is_empty() || !self.unlabelled.is_empty() {
                dir.sync()?;
            }
            let mut logs = Vec::with_capacity(self.logs.len());
            for found in self.logs {
                let log = found.recover(Arc::clone(&config), self.had_fault)?;
                let mark = self.high_watermarks.get(&log.id()).map_or(log.start(), |&mark| mark.clamp(log.start(), log.end()));
                logs.push((log, mark));
            }
            files::remove_if_there(dir.disk(), &dir.path().join(FAULTED_FILE))?;
            Ok(logs)
        })?;
        Ok(Recovered { dir, logs })
    }
}
