//! Turns one partition's folder back into a log: the longest sound run of batches from its start.

use std::io::{ErrorKind, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;

use highwater_common::config::TopicConfig;
use highwater_common::{Offset, PartitionId};
use tracing::warn;

use crate::checkpoint::{Checkpoint, Depth, SegmentFile};
use crate::dir::ClosedLog;
use crate::fault::{Fault, OrFault};
use crate::files::{self, ASIDE_SUFFIX, Kind, Listing};
use crate::folder::Folder;
use crate::log::Log;
use crate::segment::Segment;

/// More than this after the last sound batch is kept aside even if it looks torn: a damaged length looks the same.
const MAX_TORN_BYTES: u64 = 2 << 20;
const COPY_BYTES: u64 = 1 << 20;

/// A log's files as they are, before anything is changed.
#[derive(Debug)]
pub(crate) struct Found {
    folder: Arc<Folder>,
    start: Offset,
    files: Vec<SegmentFile>,
    checkpoint: Checkpoint,
    /// The end of a newer checkpoint that is damaged, or that the segments do not bear out.
    unusable_checkpoint: Option<Offset>,
    /// Whether side files are half written, or may describe batches that are gone.
    has_leftovers: bool,
}

impl Found {
    pub fn id(&self) -> PartitionId {
        self.folder.id
    }

    pub fn new(folder: Folder, start: Offset, listing: &Listing, files: Vec<SegmentFile>) -> Result<Self, Fault> {
        let checkpoint = Checkpoint::best(&folder, &listing.checkpoints, &files)?;
        let unusable_checkpoint =
            listing.checkpoints.last().copied().filter(|&newest| Some(newest) != checkpoint.end());
        let has_stray_index = listing.indexes.last() > checkpoint.segments.last().map(|last| &last.base);
        let has_leftovers = has_stray_index || !listing.partials.is_empty();
        Ok(Self { folder: Arc::new(folder), start, files, checkpoint, unusable_checkpoint, has_leftovers })
    }

    /// What closing this log gave, if it is still just as it was then.
    pub fn as_closed(&self) -> Option<ClosedLog> {
        self.checkpoint.uncovered(&self.files).is_empty().then(|| ClosedLog {
            id: self.folder.id,
            start: self.start,
            end: self.checkpoint.end().unwrap_or(self.start),
            size_bytes: self.files.iter().map(|file| file.size).sum(),
        })
    }

    /// With `distrust_cache`, what no checkpoint covers is read from the device.
    pub fn recover(mut self, config: Arc<TopicConfig>, distrust_cache: bool) -> Result<Log, Fault> {
        let folder = Arc::clone(&self.folder);
        for file in self.checkpoint.uncovered(&self.files).iter().filter(|_| distrust_cache) {
            let opened = folder.open_segment(file.base)?;
            folder.sync_segment(file.base, &*opened)?;
            opened.forget_cached().or_fault("drop the cache of", &folder.path_of(Kind::Segment, file.base))?;
        }
        let mut saved: Vec<_> = self.checkpoint.segments.iter().map(|extent| extent.size).collect();
        let flaw = match self.checkpoint.replay(&folder, self.start, &self.files, Depth::Checksums) {
            Err(fault) if !fault.is_damage() => return Err(fault),
            replayed => replayed.err(),
        };
        saved.resize(self.checkpoint.segments.len(), 0);

        let needs_repair = self.has_leftovers
            || self.unusable_checkpoint.is_some()
            || !self.checkpoint.uncovered(&self.files).is_empty();
        if needs_repair {
            self.repair(flaw.as_ref())?;
            // The repair takes the last segment's index.
            saved.last_mut().into_iter().for_each(|bytes| *bytes = 0);
        }

        let Checkpoint { segments, epochs, producers } = self.checkpoint;
        let segments: Vec<_> = segments.iter().zip(saved).map(|(&extent, saved)| Segment::new(extent, saved)).collect();
        let upkeep_wanted = segments.split_last().is_some_and(|(last, closed)| {
            needs_repair || last.is_worth_saving() || !closed.iter().all(Segment::is_saved)
        });
        let start = self.start;
        Ok(Log { start, segments, epochs, producers, has_folder: true, upkeep_wanted, ..Log::new(folder, config) })
    }

    fn repair(&self, flaw: Option<&Fault>) -> Result<(), Fault> {
        let (folder, last) = (&self.folder, self.checkpoint.segments.last());
        let end = self.checkpoint.end().unwrap_or(self.start);
        if let Some(expected) = self.unusable_checkpoint.filter(|&expected| expected > end) {
            warn!(folder = %folder.path().display(), "the log ends at offset {end}, and once reached {expected}");
        }
        let unsound = self.checkpoint.uncovered(&self.files);
        let mut discarded: Vec<_> = unsound.iter().filter(|file| file.size == 0).map(|file| file.base).collect();
        if let (Some(flaw), Some(file)) = (flaw, unsound.iter().find(|file| file.size > 0)) {
            let position = last.filter(|last| last.base == file.base).map_or(0, |last| last.size);
            let bytes = file.size - position;
            if flaw.kind == ErrorKind::UnexpectedEof && bytes <= MAX_TORN_BYTES {
                warn!(file = %flaw.path.display(), position, bytes, "cutting off a torn tail: the log ends at offset {end}");
                discarded.push(file.base);
            } else {
                warn!(file = %flaw.path.display(), position, bytes, "cutting the log off at offset {end}: {}", flaw.problem);
                if position > 0 {
                    self.copy_aside(file, position)?;
                }
            }
        }
        let dispose =
            |base| if discarded.contains(&base) { folder.remove(Kind::Segment, base) } else { self.move_aside(base) };
        folder.cut(last, dispose, || Ok(()))
    }

    fn aside_path(&self, base: Offset) -> Result<PathBuf, Fault> {
        files::free_path(self.folder.disk(), &self.folder.path(), &Kind::Segment.name(base), ASIDE_SUFFIX)
    }

    fn move_aside(&self, base: Offset) -> Result<(), Fault> {
        let (from, to) = (self.folder.path_of(Kind::Segment, base), self.aside_path(base)?);
        self.folder.disk().rename(&from, &to).or_fault("rename", &from)?;
        warn!(file = %to.display(), "the segment from offset {base} does not continue the log, and is set aside");
        Ok(())
    }

    fn copy_aside(&self, file: &SegmentFile, position: u64) -> Result<(), Fault> {
        let (from, to) = (self.folder.path_of(Kind::Segment, file.base), self.aside_path(file.base)?);
        let (source, copy) =
            (self.folder.open_segment(file.base)?, self.folder.disk().create(&to).or_fault("create", &to)?);
        let mut buffer = Vec::new();
        for at in (position..file.size).step_by(COPY_BYTES as usize) {
            buffer.resize((file.size - at).min(COPY_BYTES) as usize, 0);
            source.read_at(at, &mut buffer).or_fault("read", &from)?;
            copy.write_at(at - position, &mut [IoSlice::new(&buffer)]).or_fault("write", &to)?;
        }
        copy.sync().or_fault("sync", &to)?;
        warn!(file = %to.display(), "the bytes that are cut off are kept aside");
        Ok(())
    }
}
