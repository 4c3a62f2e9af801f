//! Takes records out of a log: its tail, all of them, or its whole folder. Each voids the reads and jobs under way.

use std::path::PathBuf;
use std::sync::Arc;

use highwater_common::Offset;

use crate::checkpoint::{Checkpoint, Depth, SegmentFile};
use crate::dir::LogDir;
use crate::fault::{Fault, OrFault};
use crate::files::{self, ASIDE_SUFFIX, DELETED_SUFFIX, Kind};
use crate::index::Index;
use crate::log::Log;
use crate::producers::Producers;
use crate::read::Wait;
use crate::segment::{Extent, Segment};

/// The slow part of a deletion. If it never runs, the next recovery does its work.
#[derive(Debug)]
#[must_use = "the records stay on disk until this is run"]
pub struct Removal {
    dir: LogDir,
    path: PathBuf,
    /// Closing a removed file is what frees its blocks, which takes time.
    segments: Vec<Segment>,
}

impl Removal {
    pub fn run(self) -> Result<(), Fault> {
        drop(self.segments);
        self.dir.change(|| {
            // Otherwise a power cut could leave half of the files under the partition's name.
            self.dir.sync()?;
            self.dir.disk().remove_folder(&self.path).or_fault("remove", &self.path)
        })
    }
}

impl Log {
    /// Durably removes the records from `offset` on, with all of the batch that holds it. An offset before the start
    /// leaves the log empty and starting there.
    pub fn truncate_to(&mut self, offset: Offset) -> Result<(), Fault> {
        if offset >= self.end() {
            return Ok(());
        }
        let folder = Arc::clone(&self.folder);
        folder.dir.change(|| {
            let Some((nth, last)) = self.last_below(offset)? else {
                return self.restart_at(offset.min(self.start));
            };
            let _alone = folder.cancel_reads_and_jobs();
            let extent = last.extent;
            self.segments.truncate(nth);
            self.segments.push(last);
            self.epochs.truncate(extent.next);
            (self.upkeep_wanted, self.upkeep_running, self.active) = (true, false, None);
            folder.cut(Some(&extent), |base| folder.remove(Kind::Segment, base), || Ok(()))?;
            if self.producers.any_wrote_from(extent.next) {
                self.producers = self.replay_producers()?;
            }
            Ok(())
        })
    }

    /// What is left of the last segment that has a batch wholly below `offset`, and its position in `segments`.
    fn last_below(&self, offset: Offset) -> Result<Option<(usize, Segment)>, Fault> {
        let is_below = |extent: &Extent| extent.next <= offset;
        for (nth, segment) in self.segments.iter().enumerate().rev().filter(|(_, it)| it.extent.base < offset) {
            let index = segment.index(&self.folder, self.folder.read_generation(), Wait::Yes)?;
            let indexed = index.longest(&segment.extent, is_below);
            let extent = segment.walk(&self.folder, indexed, Wait::Yes)?.pass_while(is_below)?;
            if extent.size > 0 {
                let mut left = Segment::new(extent, 0);
                left.live_index = Some(Index::within(index.entries(), &extent));
                return Ok(Some((nth, left)));
            }
        }
        Ok(None)
    }

    fn replay_producers(&self) -> Result<Producers, Fault> {
        let files: Vec<SegmentFile> = self.segments.iter().map(|segment| (&segment.extent).into()).collect();
        let mut state = Checkpoint::best(&self.folder, &self.folder.list()?.checkpoints, &files)?;
        state.replay(&self.folder, self.start, &files, Depth::Headers)?;
        Ok(state.producers)
    }

    /// Durably empties the log, and has it start at `start`.
    pub fn restart_at(&mut self, start: Offset) -> Result<(), Fault> {
        assert!(start >= Offset(0), "a log cannot start at {start}");
        if self.segments.is_empty() && start == self.start {
            return Ok(());
        }
        let folder = Arc::clone(&self.folder);
        folder.dir.change(|| {
            let _alone = folder.cancel_reads_and_jobs();
            if !self.forget_all().has_folder {
                folder.create()?;
            }
            (self.start, self.has_folder) = (start, true);
            folder.cut(None, |base| folder.remove(Kind::Segment, base), || folder.save_label(start))
        })
    }

    /// Frees the folder's name at once, and leaves the log empty. It is durable once the [`Removal`] has run.
    pub fn delete(&mut self) -> Result<Option<Removal>, Fault> {
        let dir = self.folder.dir.clone();
        Ok(self.move_away(DELETED_SUFFIX)?.map(|(path, old)| Removal { dir, path, segments: old.segments }))
    }

    /// Durably renames the folder to a name that scans leave alone, gives that name, and leaves the log empty.
    pub fn set_aside(&mut self) -> Result<Option<PathBuf>, Fault> {
        let Some((path, _)) = self.move_away(ASIDE_SUFFIX)? else { return Ok(None) };
        self.folder.dir.change(|| self.folder.dir.sync())?;
        Ok(Some(path))
    }

    fn move_away(&mut self, suffix: &str) -> Result<Option<(PathBuf, Log)>, Fault> {
        if !self.has_folder {
            return Ok(None);
        }
        let folder = Arc::clone(&self.folder);
        folder.dir.change(|| {
            let _alone = folder.cancel_reads_and_jobs();
            let path = files::move_away(folder.disk(), folder.dir.path(), &folder.topic, folder.id.index, suffix)?;
            Ok(Some((path, self.forget_all())))
        })
    }

    /// Makes this a new log in memory, and gives what it was.
    fn forget_all(&mut self) -> Log {
        let new = Log::new(Arc::clone(&self.folder), Arc::clone(&self.config));
        std::mem::replace(self, new)
    }
}
