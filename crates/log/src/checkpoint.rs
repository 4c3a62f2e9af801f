//! All that is derived from a log's batches up to some offset, and how to derive the rest from there.
//!
//! A checkpoint is written only once everything below its end is durable, so its end is a recovery point.

use std::io::ErrorKind;
use std::sync::Arc;

use highwater_common::Offset;
use highwater_wire::batch::{BatchHeader, Marker};
use serde::{Deserialize, Serialize};

use crate::coherent::{Coherent, MAX_DAMAGED_OFFSETS, MAX_OFFSET};
use crate::epochs::{self, Epochs};
use crate::fault::Fault;
use crate::files::{self, CHECKPOINT, Kind, Listing};
use crate::folder::Folder;
use crate::label::Standing;
use crate::producers::Producers;
use crate::read::Wait;
use crate::segment::Extent;
use crate::transactions::Transactions;
use crate::walk::Walk;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub segments: Vec<Extent>,
    pub epochs: Epochs,
    pub producers: Producers,
    pub transactions: Transactions,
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

pub(crate) struct Replay<'a> {
    pub depth: Depth,
    /// No crash can have torn what lies below this, so damage there is stepped over.
    pub synced_end: Offset,
    /// The sound start of a segment before each such damage.
    pub skipped: Vec<SegmentFile>,
    /// Hears of the bytes that are done.
    pub advance: &'a mut dyn FnMut(u64),
}

impl Coherent for Checkpoint {
    fn is_coherent(&self) -> bool {
        self.segments.iter().all(Extent::is_coherent)
            && self.segments.is_sorted_by(|earlier, later| earlier.next == later.base)
            && self.epochs.is_coherent()
            && self.epochs.starts().all(|start| Some(start) <= self.end())
            && self.producers.is_coherent()
            && self.end().is_some_and(|end| self.transactions.is_coherent_below(end))
    }
}

impl Checkpoint {
    pub fn end(&self) -> Option<Offset> {
        self.segments.last().map(|last| last.next)
    }

    /// The newest of `candidates` that describes a leading part of `segments`, which are those from the label's floor
    /// on. Without one, what the label has kept of the batches below its floor.
    pub fn best(folder: &Folder, candidates: &[Offset], segments: &[SegmentFile]) -> Result<Self, Fault> {
        let floor = folder.state().standing.floor;
        for &end in candidates.iter().rev().take_while(|&&end| end > floor) {
            let path = folder.path_of(Kind::Checkpoint, end);
            if let Some(mut found) = files::read_if_sound::<Self>(folder.disk(), CHECKPOINT, &path)? {
                found.segments.retain(|extent| extent.base >= floor);
                if found.end() == Some(end) && found.segments[0].base == floor && found.leads(segments) {
                    return Ok(found);
                }
            }
        }
        let past = &folder.state().standing;
        // A transaction that began below the floor opens again with its first batch above it, and matters no sooner.
        Ok(Self { epochs: past.epochs.below(floor), producers: past.producers.below(floor), ..Self::default() })
    }

    /// Segments before its last may be short or missing. That is damage in the middle, and no reason to give up the rest.
    fn leads(&self, files: &[SegmentFile]) -> bool {
        let Some((last, closed)) = self.segments.split_last() else { return true };
        let (earlier, later) = files.split_at(files.partition_point(|file| file.base < last.base));
        let is_listed = |file: &SegmentFile| {
            closed.binary_search_by_key(&file.base, |extent| extent.base).is_ok_and(|nth| file.size <= closed[nth].size)
        };
        later.first().is_some_and(|file| file.base == last.base && file.size >= last.size)
            && earlier.iter().all(is_listed)
    }

    /// Gives the segments before its last their full size in `files`, and lists those that lack it, as they are.
    pub fn fill_in(&self, files: &mut Vec<SegmentFile>) -> Vec<SegmentFile> {
        let mut short = Vec::new();
        for (nth, extent) in self.segments.iter().enumerate() {
            if files[nth].base != extent.base {
                files.insert(nth, SegmentFile { base: extent.base, size: 0 });
            }
            if files[nth].size < extent.size {
                short.push(std::mem::replace(&mut files[nth], extent.into()));
            }
        }
        short
    }

    /// Those of `files` with bytes that this does not cover, and the last if it is empty.
    pub fn uncovered<'a>(&self, files: &'a [SegmentFile]) -> &'a [SegmentFile] {
        let covered = self.segments.iter().zip(files).take_while(|(extent, file)| extent.size == file.size).count();
        &files[covered..]
    }

    /// Takes in the batches of `files` that follow it. After damage that stops it, it covers all that lies before.
    pub fn replay(&mut self, folder: &Arc<Folder>, files: &[SegmentFile], how: &mut Replay<'_>) -> Result<(), Fault> {
        let replayed = self.replay_files(folder, files, how);
        let Standing { start, cleaned, .. } = folder.state().standing;
        self.transactions.settle_below(cleaned.settled_below);
        self.transactions.forget_aborts_below(start.max(cleaned.settled_below));
        replayed
    }

    fn replay_files(&mut self, folder: &Arc<Folder>, files: &[SegmentFile], how: &mut Replay<'_>) -> Result<(), Fault> {
        let (floor, files) = (folder.state().standing.floor, self.uncovered(files));
        for (nth, file) in files.iter().enumerate().filter(|(_, file)| file.size > 0) {
            let end = self.end().unwrap_or(floor);
            let passed = match self.segments.pop_if(|last| last.base == file.base) {
                Some(last) => Extent { last_append: None, ..last },
                None if file.base == end => Extent::empty(end),
                None => {
                    let problem = format!("the log before this segment ends at offset {end}");
                    return Err(Fault::new(folder.path_of(Kind::Segment, file.base), ErrorKind::InvalidData, problem));
                }
            };
            let next = files.get(nth + 1).map_or(Offset(i64::MAX), |after| after.base);
            let whole = Extent { next, size: file.size, ..Extent::empty(file.base) };
            let mut walk = Walk::new(folder, folder.open_segment(file.base)?, passed, file.size, Wait::Yes);
            let walked = self.take_in(&mut walk, &whole, folder.dir.0.max_producers, how);
            self.segments.extend(Some(*walk.passed()).filter(|extent| extent.size > 0));
            walked?;
        }
        Ok(())
    }

    fn take_in(
        &mut self,
        walk: &mut Walk,
        whole: &Extent,
        max_producers: usize,
        how: &mut Replay<'_>,
    ) -> Result<(), Fault> {
        loop {
            let before = *walk.passed();
            match self.next_header(walk, how.depth) {
                Ok(None) => return Ok(()),
                Ok(Some(header)) => {
                    self.epochs.note(header.leader_epoch, header.base_offset);
                    let marker = header.is_control().then(|| Marker::of(&walk.checked(header))).flatten();
                    self.transactions.note(&header, marker, None);
                    self.producers.note(&header, marker, None);
                    self.producers.keep_within(max_producers, &self.transactions);
                    walk.pass(&header);
                }
                Err(flaw) if flaw.is_damage() && before.next < how.synced_end => {
                    let after = walk.end_of_damage(whole);
                    // A stray file's name may claim any offset.
                    let credible = how.synced_end.min(MAX_OFFSET).min(before.next + MAX_DAMAGED_OFFSETS);
                    if after.next > credible || after.next <= before.next {
                        return Err(flaw);
                    }
                    how.skipped.push(SegmentFile { base: before.base, size: before.size });
                    self.transactions.blind_from.get_or_insert(before.next);
                    walk.jump(after);
                }
                Err(fault) => return Err(fault),
            }
            (how.advance)(walk.passed().size - before.size);
        }
    }

    fn next_header(&self, walk: &mut Walk, depth: Depth) -> Result<Option<BatchHeader>, Fault> {
        // What a marker says is not in its header.
        let reads_all = depth == Depth::Checksums || walk.peek()?.is_some_and(|header| header.is_control());
        let Some(header) = (if reads_all { walk.check()? } else { walk.peek()? }) else { return Ok(None) };
        epochs::check_order(self.epochs.last(), header.leader_epoch).map_err(|problem| walk.damage(problem))?;
        Ok(Some(header))
    }

    /// Keeps the checkpoint before this one, and the newest from before the last segment. A truncation then finds one
    /// close below it, however often the log has been closed.
    pub fn save(&self, folder: &Folder) -> Result<(), Fault> {
        let Some(last) = self.segments.last() else { return Ok(()) };
        let path = folder.path_of(Kind::Checkpoint, last.next);
        debug_assert!(self.is_coherent(), "{self:?}");
        folder.dir.replace(&path, &CHECKPOINT.seal(self))?;
        let Listing { checkpoints: ends, aborts, .. } = folder.list()?;
        let settled = folder.state().standing.cleaned.settled_below;
        aborts
            .iter()
            .filter(|&&marker| marker < settled)
            .try_for_each(|&marker| folder.remove(Kind::Aborts, marker))?;
        let before_last_segment = ends.iter().rfind(|&&end| end <= last.base);
        let older = ends.iter().rev().skip(2);
        older.filter(|&end| Some(end) != before_last_segment).try_for_each(|&end| folder.remove(Kind::Checkpoint, end))
    }
}
