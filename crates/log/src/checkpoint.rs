//! All that is derived from a log's batches up to some offset, and how to derive the rest from there.
//!
//! A checkpoint is written only once everything below its end is durable, so its end is a recovery point.

use std::convert::Infallible;
use std::io::ErrorKind;

use highwater_common::Offset;
use serde::{Deserialize, Serialize};

use crate::epochs::{self, Epochs};
use crate::fault::{Fault, OrFault};
use crate::files::{self, CHECKPOINT, Kind};
use crate::folder::Folder;
use crate::producers::Producers;
use crate::read::Wait;
use crate::segment::Extent;
use crate::walk::Walk;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub segments: Vec<Extent>,
    pub epochs: Epochs,
    pub producers: Producers,
}

/// A segment as the disk has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SegmentFile {
    pub base: Offset,
    pub size: u64,
}

impl From<&Extent> for SegmentFile {
    fn from(extent: &Extent) -> Self {
        Self { base: extent.base, size: extent.size }
    }
}

/// How much of each batch a replay reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    Headers,
    Checksums,
}

impl Checkpoint {
    pub fn end(&self) -> Option<Offset> {
        self.segments.last().map(|last| last.next)
    }

    /// The newest of `candidates` that describes a leading part of `segments`, or else the empty one.
    pub fn best(folder: &Folder, candidates: &[Offset], segments: &[SegmentFile]) -> Result<Self, Fault> {
        for &end in candidates.iter().rev() {
            let read = files::read_if_sound(folder.disk(), CHECKPOINT, &folder.path_of(Kind::Checkpoint, end))?;
            if let Some(checkpoint) = read.filter(|found: &Self| found.end() == Some(end) && found.leads(segments)) {
                return Ok(checkpoint);
            }
        }
        Ok(Self::default())
    }

    fn leads(&self, files: &[SegmentFile]) -> bool {
        let Some((last, closed)) = self.segments.split_last() else { return true };
        files.get(closed.len()).is_some_and(|file| file.base == last.base && file.size >= last.size)
            && closed.iter().zip(files).all(|(extent, file)| *file == extent.into())
    }

    /// Those of `files` with bytes that this does not cover, and the last if it is empty.
    pub fn uncovered<'a>(&self, files: &'a [SegmentFile]) -> &'a [SegmentFile] {
        let covered = self.segments.iter().zip(files).take_while(|(extent, file)| extent.size == file.size).count();
        &files[covered..]
    }

    /// Takes in the batches of `files` that follow it. After damage it covers all that lies before the damage.
    pub fn replay(&mut self, folder: &Folder, start: Offset, files: &[SegmentFile], depth: Depth) -> Result<(), Fault> {
        for file in self.uncovered(files).iter().filter(|file| file.size > 0) {
            let end = self.end().unwrap_or(start);
            let passed = match self.segments.pop_if(|last| last.base == file.base) {
                Some(last) => last,
                None if file.base == end => Extent::empty(end),
                None => {
                    let problem = format!("the log before this segment ends at offset {end}");
                    return Err(Fault::new(folder.path_of(Kind::Segment, file.base), ErrorKind::InvalidData, problem));
                }
            };
            let mut walk = Walk::new(folder, folder.open_segment(file.base)?, passed, file.size, Wait::Yes);
            let walked = self.take_in(&mut walk, depth);
            self.segments.extend(Some(*walk.passed()).filter(|extent| extent.size > 0));
            walked?;
        }
        Ok(())
    }

    fn take_in(&mut self, walk: &mut Walk<'_>, depth: Depth) -> Result<(), Fault> {
        while let Some(header) = walk.peek()? {
            epochs::check_order(self.epochs.last(), header.leader_epoch).map_err(|problem| walk.damage(problem))?;
            if depth == Depth::Checksums {
                walk.inspect(header, |_| Ok::<_, Infallible>(()))?;
            }
            self.epochs.note(header.leader_epoch, header.base_offset);
            self.producers.note(&header, None);
            walk.pass(&header);
        }
        Ok(())
    }

    /// Keeps the checkpoint before this one, and the newest from before the last segment. A truncation then finds one
    /// close below it, however often the log has been closed.
    pub fn save(&self, folder: &Folder) -> Result<(), Fault> {
        let Some(last) = self.segments.last() else { return Ok(()) };
        let path = folder.path_of(Kind::Checkpoint, last.next);
        CHECKPOINT.write(folder.disk(), &path, self).or_fault("write", &path)?;
        let ends = folder.list()?.checkpoints;
        let before_last_segment = ends.iter().rfind(|&&end| end <= last.base);
        let older = ends.iter().rev().skip(2);
        older.filter(|&end| Some(end) != before_last_segment).try_for_each(|&end| folder.remove(Kind::Checkpoint, end))
    }
}
