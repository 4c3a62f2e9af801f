//! Puts one new segment in the place of a run of old ones, and tells the log of such changes.
//!
//! The new file is made durable under a name of its own. A label that names it decides the swap, and every later step
//! can be done again by a start after a crash. The log serves the old files until it has [settled](Log::settle).

use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;

use highwater_common::Offset;
use highwater_common::disk::File;
use serde::{Deserialize, Serialize};

use crate::checkpoint::Checkpoint;
use crate::coherent::Coherent;
use crate::fault::{Fault, OrFault};
use crate::files::{self, CHECKPOINT, Kind};
use crate::folder::{Folder, Job};
use crate::index::Index;
use crate::label::Standing;
use crate::log::Log;
use crate::rewrite::RewriteError;
use crate::segment::{Extent, Segment};

const WRITE_BYTES: usize = 1 << 20;
/// A draft is synced this often, so that no one sync holds up the device for long.
const SYNC_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Swap {
    /// It has the run's first and next offsets.
    extent: Extent,
    draft_number: u64,
    /// Whether the run's first file is kept aside.
    keeps_old: bool,
}

/// What a job has done to the files.
#[derive(Debug)]
pub(crate) enum Change {
    Trimmed { floor: Offset },
    Swapped(Extent),
}

/// Files that a log has let go of. Dropping them frees their blocks, which can take long.
#[derive(Debug)]
#[must_use = "drop it outside the log's lock"]
pub struct Retired(#[expect(dead_code, reason = "it is only dropped")] Vec<Segment>);

impl Log {
    /// Takes in the trims and swaps that have run. It uses memory only.
    pub fn settle(&mut self) -> Retired {
        let (changes, layout) = self.folder.take_changes();
        let mut retired = Vec::new();
        self.layout = layout;
        for change in changes {
            match change {
                Change::Trimmed { floor } => {
                    retired.extend(self.segments.drain(..self.segment_of(floor)));
                    self.note_synced(floor);
                }
                Change::Swapped(extent) => {
                    let run = self.segment_of(extent.base)..self.segment_of(extent.next);
                    retired.extend(self.segments.splice(run, [Segment::new(extent, extent.size)]));
                }
            }
            self.count_unsaved();
        }
        Retired(retired)
    }

    /// For a step that must know the files as they are, and comes between a job and its caller's settling.
    pub(crate) fn settle_here(&mut self) {
        drop(self.settle());
    }
}

/// A segment that is being written beside the log. Dropping it removes its file.
#[derive(Debug)]
pub(crate) struct Draft {
    job: Job,
    number: u64,
    path: PathBuf,
    file: Arc<dyn File>,
    buffer: Vec<u8>,
    written: u64,
    is_decided: bool,
}

impl Draft {
    pub fn create(job: &Job) -> Result<Self, RewriteError> {
        let (folder, number) = (&job.folder, job.folder.dir.next_number());
        let (path, mut file) = (folder.path().join(files::draft_name(number)), None);
        job.change(|| folder.disk().create(&path).or_fault("create", &path).map(|created| file = Some(created)))?;
        let file = file.ok_or(RewriteError::Stale)?;
        Ok(Self { job: job.clone(), number, path, file, buffer: Vec::new(), written: 0, is_decided: false })
    }

    pub fn size(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= WRITE_BYTES { self.drain(false) } else { Ok(()) }
    }

    fn drain(&mut self, is_last: bool) -> Result<(), Fault> {
        let dir = &self.job.folder.dir;
        dir.change(|| {
            dir.check_room_for_records()?;
            self.file.write_at(self.written, &mut [IoSlice::new(&self.buffer)]).or_fault("write", &self.path)?;
            let is_due = is_last || self.size() / SYNC_BYTES > self.written / SYNC_BYTES;
            if is_due { self.file.sync().or_sync_fault(&self.path) } else { Ok(()) }
        })?;
        self.written = self.size();
        self.buffer.clear();
        Ok(())
    }

    /// Puts this in the place of `run`, which must be saved, unless it is no longer the log's or `may` says no.
    /// `amend` changes the label in the same step, and `then` runs before any other job can change the log.
    pub fn swap(mut self, plan: Placement<'_>, amend: impl FnOnce(&mut Standing)) -> Result<(), RewriteError> {
        let Placement { run, extent, index, keeps_old, may, then } = plan;
        self.drain(true)?;
        let job = self.job.clone();
        let (folder, swap) = (&*job.folder, Swap { extent, draft_number: self.number, keeps_old });
        job.change(|| {
            if run.iter().any(Segment::is_retired) || !may() {
                return Ok(());
            }
            let files = Segment::open_all(run, folder);
            folder.sync()?;
            // A label that fails in any other way than for room may be on the disk all the same.
            self.is_decided = true;
            let decided = folder.amend(|standing| {
                standing.swap = Some(Box::new(swap.clone()));
                amend(standing);
            });
            decided.inspect_err(|fault| self.is_decided = !fault.is_full())?;
            Segment::retire_all(run, files);
            swap.finish(folder).map_err(Fault::for_good)?;
            then();
            folder.post(Change::Swapped(extent));
            index.map_or(Ok(()), |index| Segment::new(extent, extent.size).save_index(folder, index))
        })?;
        if self.is_decided { Ok(()) } else { Err(RewriteError::Stale) }
    }
}

/// Where a draft goes.
pub(crate) struct Placement<'a> {
    pub run: &'a [Segment],
    pub extent: Extent,
    pub index: Option<&'a Index>,
    pub keeps_old: bool,
    pub may: &'a dyn Fn() -> bool,
    pub then: &'a dyn Fn(),
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_decided {
            // The next start removes it otherwise.
            self.job.folder.disk().remove_file(&self.path).ok();
        }
    }
}

impl Coherent for Swap {
    fn is_coherent(&self) -> bool {
        self.extent.is_coherent()
    }
}

impl Swap {
    /// Does whatever is left to do, and takes the swap out of the label.
    pub fn finish(&self, folder: &Folder) -> Result<(), Fault> {
        let (base, next, listing) = (self.extent.base, self.extent.next, folder.list()?);
        let draft_name = files::draft_name(self.draft_number);
        if listing.drafts.contains(&draft_name) {
            if self.keeps_old && listing.segments.contains(&base) {
                folder.move_aside(base)?;
                folder.sync()?;
            }
            let (draft, path) = (folder.path().join(draft_name), folder.path_of(Kind::Segment, base));
            folder.dir.with_room(|| folder.disk().rename(&draft, &path).or_fault("rename", &draft))?;
        }
        let in_run = |offset: &&Offset| (base..next).contains(offset);
        listing
            .segments
            .iter()
            .filter(in_run)
            .filter(|&&it| it > base)
            .try_for_each(|&it| folder.remove(Kind::Segment, it))?;
        listing.indexes.iter().filter(in_run).try_for_each(|&it| folder.remove(Kind::Index, it))?;
        for &end in listing.checkpoints.iter().filter(|&&end| end > base) {
            let path = folder.path_of(Kind::Checkpoint, end);
            match files::read_if_sound::<Checkpoint>(folder.disk(), CHECKPOINT, &path)?.filter(|_| end >= next) {
                Some(mut checkpoint) => {
                    let count_below = |offset| checkpoint.segments.partition_point(|extent| extent.base < offset);
                    let run = count_below(base)..count_below(next);
                    checkpoint.segments.splice(run, [self.extent]);
                    let bytes = CHECKPOINT.seal(&checkpoint);
                    folder.dir.with_room(|| folder.dir.put(&path, &bytes, true))?;
                }
                None => folder.remove(Kind::Checkpoint, end)?,
            }
        }
        folder.sync()?;
        folder.amend(|standing| standing.swap = None)
    }
}
