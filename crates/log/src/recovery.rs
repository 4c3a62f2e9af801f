//! Turns one partition's folder back into a log: all that a checkpoint covers, and the sound batches after that.

use std::io::{ErrorKind, IoSlice};
use std::path::Path;
use std::sync::Arc;

use highwater_common::config::TopicConfig;
use highwater_common::{Offset, PartitionId};
use tracing::warn;

use crate::checkpoint::{Checkpoint, Depth, Replay, SegmentFile};
use crate::dir::ClosedLog;
use crate::fault::{Fault, OrFault};
use crate::files::{self, CUTTING_FILE, Kind, Listing};
use crate::flush::Synced;
use crate::folder::Folder;
use crate::label::Standing;
use crate::log::Log;
use crate::segment::Segment;
use crate::transactions::Page;

/// More than this after the last sound batch is kept aside even if it looks torn: a damaged length looks the same.
const MAX_TORN_BYTES: u64 = 2 << 20;
const COPY_BYTES: u64 = 1 << 20;

/// A log's files as they are, before anything is changed.
#[derive(Debug)]
pub(crate) struct Found {
    pub folder: Arc<Folder>,
    start: Offset,
    floor: Offset,
    /// From the floor on, and as the checkpoint has those that are `short` on the disk.
    files: Vec<SegmentFile>,
    short: Vec<SegmentFile>,
    checkpoint: Checkpoint,
    /// The end of a newer checkpoint that is damaged, or that the segments do not bear out.
    unusable_checkpoint: Option<Offset>,
    /// Whether a cut is half done, or side files may describe batches that are gone.
    has_leftovers: bool,
    /// Whether there are files that are half written, or that a trim has given up.
    has_garbage: bool,
}

/// How the last process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Clean,
    Unclean,
    /// The cache may hold what the device does not, so whatever no checkpoint covers is read from the device.
    AfterFault,
}

fn half_written(listing: &Listing) -> impl Iterator<Item = &String> {
    listing.drafts.iter().chain(listing.partials.iter().filter(|&name| name != CUTTING_FILE))
}

impl Found {
    pub fn id(&self) -> PartitionId {
        self.folder.id
    }

    pub fn new(folder: Folder, listing: &Listing, mut files: Vec<SegmentFile>) -> Result<Self, Fault> {
        let Standing { start, floor, .. } = folder.state().standing;
        let has_garbage =
            half_written(listing).next().is_some() || files.first().is_some_and(|first| first.base < floor);
        files.retain(|file| file.base >= floor);
        let checkpoint = Checkpoint::best(&folder, &listing.checkpoints, &files)?;
        let short = checkpoint.fill_in(&mut files);
        let unusable_checkpoint =
            listing.checkpoints.last().copied().filter(|&newest| newest > floor && Some(newest) != checkpoint.end());
        let last_index = listing.indexes.last().filter(|&&base| base >= floor);
        let has_stray_index = last_index > checkpoint.segments.last().map(|last| &last.base);
        let has_leftovers = has_stray_index || listing.partials.iter().any(|name| name == CUTTING_FILE);
        folder.state().is_durable = checkpoint.end().is_some();
        let folder = Arc::new(folder);
        Ok(Self { folder, start, floor, files, short, checkpoint, unusable_checkpoint, has_leftovers, has_garbage })
    }

    /// What recovery has to check.
    pub fn unchecked_bytes(&self) -> u64 {
        let covered: u64 = self.checkpoint.segments.iter().map(|extent| extent.size).sum();
        self.files.iter().map(|file| file.size).sum::<u64>() - covered
    }

    /// What closing this log gave, if it is still just as it was then.
    pub fn as_closed(&self) -> Option<ClosedLog> {
        (self.short.is_empty() && self.checkpoint.uncovered(&self.files).is_empty()).then(|| ClosedLog {
            id: self.folder.id,
            start: self.start,
            end: self.checkpoint.end().unwrap_or(self.start),
            size_bytes: self.files.iter().map(|file| file.size).sum(),
        })
    }

    /// `advance` hears of the bytes that are checked.
    pub fn recover(mut self, config: Arc<TopicConfig>, stop: Stop, advance: &mut dyn FnMut(u64)) -> Result<Log, Fault> {
        let (folder, distrust_cache) = (Arc::clone(&self.folder), stop == Stop::AfterFault);
        folder.set_index_interval_bytes(config.index_interval_bytes);
        if distrust_cache && !folder.state().is_durable {
            // The label's own sync may be what failed, and another would prove nothing.
            folder.amend(|_| {})?;
        } else if stop != Stop::Clean && folder.state().standing.is_amended() {
            // A killed process may have left a label that shows and is not durable.
            folder.sync_names()?;
        }
        if self.has_garbage {
            self.remove_garbage()?;
        }
        for file in self.short.iter().filter(|file| file.size == 0) {
            let path = folder.path_of(Kind::Segment, file.base);
            folder.dir.with_room(|| folder.disk().create(&path).or_fault("create", &path))?;
        }
        for file in self.checkpoint.uncovered(&self.files).iter().filter(|_| distrust_cache) {
            let opened = folder.open_segment(file.base)?;
            folder.sync_segment(file.base, &*opened)?;
            opened.forget_cached().or_fault("drop the cache of", &folder.path_of(Kind::Segment, file.base))?;
        }
        let was_blind = self.checkpoint.transactions.blind_from.is_some();
        let mut saved: Vec<_> = self.checkpoint.segments.iter().map(|extent| extent.size).collect();
        // Even a checkpoint that cannot be read shows by its name how far the log was synced.
        let synced_end = self.unusable_checkpoint.unwrap_or(self.floor);
        let mut how = Replay { depth: Depth::Checksums, synced_end, skipped: std::mem::take(&mut self.short), advance };
        let synced = self.checkpoint.end().unwrap_or(self.floor);
        let flaw = match self.checkpoint.replay(&folder, &self.files, &mut how) {
            Err(fault) if !fault.is_damage() => return Err(fault),
            replayed => replayed.err(),
        };
        saved.resize(self.checkpoint.segments.len(), 0);

        let needs_repair = self.has_leftovers
            || self.unusable_checkpoint.is_some()
            || !self.checkpoint.uncovered(&self.files).is_empty();
        let mut last_index = None;
        if needs_repair {
            // The repair takes the last segment's index, which would cost a walk of the whole segment to rebuild.
            if let (Some(&last), Some(&size)) = (self.checkpoint.segments.last(), saved.last()) {
                last_index = Some(Segment::new(last, 0).index_from_saved(&folder, size)?);
            }
            self.repair(flaw.as_ref())?;
            saved.last_mut().into_iter().for_each(|bytes| *bytes = 0);
        }

        let (start, end) = (self.start, self.checkpoint.end().unwrap_or(self.floor));
        if end <= start && self.floor < start {
            // A crash took records that the start had passed already.
            folder.amend(|standing| standing.floor = start)?;
            self.remove_garbage()?;
            self.checkpoint = Checkpoint::best(&folder, &[], &[])?;
        }
        if folder.state().standing.reaches_past(end.max(start)) {
            folder.amend(|standing| standing.truncate(end.max(start)))?;
        }

        let Checkpoint { segments, mut epochs, producers, transactions } = self.checkpoint;
        epochs.forget_oldest(start);
        let mut segments: Vec<_> =
            segments.iter().zip(saved).map(|(&extent, saved)| Segment::new(extent, saved)).collect();
        if let Some(last) = segments.last_mut() {
            last.live_index = last_index;
        }
        let upkeep_wanted = segments.split_last().is_some_and(|(last, closed)| {
            needs_repair || last.is_worth_saving() || !closed.iter().all(Segment::is_saved)
        }) || transactions.pages().iter().any(Page::is_unsaved);
        let synced = Synced::at(if segments.is_empty() { start } else { synced });
        let mut log = Log {
            start,
            segments,
            epochs,
            producers,
            transactions,
            synced,
            has_folder: true,
            upkeep_wanted,
            ..Log::new(folder, config)
        };
        log.count_unsaved();
        if was_blind {
            log.relearn_transactions()?;
        }
        how.skipped.iter().try_for_each(|sound| log.probe(sound.base, sound.size))?;
        Ok(log)
    }

    fn remove_garbage(&self) -> Result<(), Fault> {
        let (folder, listing) = (&self.folder, self.folder.list()?);
        half_written(&listing).try_for_each(|name| files::remove_if_there(folder.disk(), &folder.path().join(name)))?;
        let floor = folder.state().standing.floor;
        folder.remove_below(floor, &listing)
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
                    self.keep_aside(file, position)?;
                }
            }
        }
        let dispose =
            |base| if discarded.contains(&base) { folder.remove(Kind::Segment, base) } else { self.move_aside(base) };
        folder.cut(last, dispose, || Ok(()))
    }

    fn move_aside(&self, base: Offset) -> Result<(), Fault> {
        let to = self.folder.move_aside(base)?;
        warn!(file = %to.display(), "the segment from offset {base} does not continue the log, and is set aside");
        Ok(())
    }

    /// A broker that could not start would be worse than the loss of bytes that no checkpoint ever covered.
    fn keep_aside(&self, file: &SegmentFile, position: u64) -> Result<(), Fault> {
        let to = self.folder.aside_path(file.base)?;
        match self.copy(file, position, &to) {
            Err(fault) if fault.is_full() => {
                warn!("the bytes that are cut off cannot be kept aside: {fault}");
                files::remove_if_there(self.folder.disk(), &to)
            }
            copied => copied,
        }
    }

    fn copy(&self, file: &SegmentFile, position: u64, to: &Path) -> Result<(), Fault> {
        let from = self.folder.path_of(Kind::Segment, file.base);
        let (source, copy) =
            (self.folder.open_segment(file.base)?, self.folder.disk().create(to).or_fault("create", to)?);
        let mut buffer = Vec::new();
        for at in (position..file.size).step_by(COPY_BYTES as usize) {
            buffer.resize((file.size - at).min(COPY_BYTES) as usize, 0);
            source.read_at(at, &mut buffer).or_fault("read", &from)?;
            copy.write_at(at - position, &mut [IoSlice::new(&buffer)]).or_fault("write", to)?;
        }
        copy.sync().or_sync_fault(to)?;
        warn!(file = %to.display(), "the bytes that are cut off are kept aside");
        Ok(())
    }
}
