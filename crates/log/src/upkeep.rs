//! Moves a log's recovery point up to its end: syncs the segments, then writes their side files and a checkpoint.

use std::sync::Arc;

use crate::checkpoint::Checkpoint;
use crate::dir::ClosedLog;
use crate::fault::Fault;
use crate::flush::Synced;
use crate::folder::Job;
use crate::log::Log;
use crate::read::Wait;
use crate::segment::{Extent, Segment};

/// Runs outside the log's lock. If the log is truncated, deleted or closed meanwhile, it writes nothing more.
#[derive(Debug)]
#[must_use = "a log hands out no further upkeep until this is run and finished"]
pub struct Upkeep {
    job: Job,
    read_generation: u64,
    unsaved: Vec<Segment>,
    checkpoint: Checkpoint,
    /// Whether it is worth the ballast.
    is_last: bool,
}

#[derive(Debug)]
#[must_use = "it goes to Log::finish_upkeep"]
pub struct UpkeepDone {
    job: Job,
    /// All of them are synced, whatever the outcome.
    extents: Vec<Extent>,
    outcome: Outcome,
}

#[derive(Debug)]
enum Outcome {
    Saved,
    /// A trim or a swap has changed the segments that the checkpoint lists.
    Outdated,
    Full(Fault),
}

impl Log {
    /// Worth asking after an append, a truncation, recovery, [`Self::expire`], [`Self::roll`] and
    /// [`Self::finish_upkeep`], and while the folder is [over its budget](crate::LogDir::is_over_budget).
    pub fn needs_upkeep(&self) -> bool {
        !self.upkeep_running && !self.upkeep_paused && (self.upkeep_wanted || self.folder.is_over_its_share())
    }

    /// One at a time. It uses memory only.
    pub fn upkeep(&mut self) -> Option<Upkeep> {
        if !self.needs_upkeep() {
            return None;
        }
        self.settle_here();
        let upkeep = self.plan_upkeep();
        (self.upkeep_wanted, self.upkeep_running) = (false, upkeep.is_some());
        upkeep
    }

    pub(crate) fn plan_upkeep(&self) -> Option<Upkeep> {
        let unsaved: Vec<_> = self.segments.iter().filter(|segment| !segment.is_saved()).cloned().collect();
        (!unsaved.is_empty()).then(|| Upkeep {
            job: self.job(),
            read_generation: self.folder.read_generation(),
            unsaved,
            checkpoint: Checkpoint {
                segments: self.segments.iter().map(|segment| segment.extent).collect(),
                epochs: self.epochs.clone(),
                producers: self.producers.clone(),
                transactions: self.transactions.clone(),
            },
            is_last: false,
        })
    }

    pub fn finish_upkeep(&mut self, done: UpkeepDone) {
        if !Arc::ptr_eq(&done.job.folder, &self.folder) || !done.job.is_current() {
            return;
        }
        self.upkeep_running = false;
        done.extents.last().into_iter().for_each(|last| self.note_synced(last.next));
        if !done.is_saved() {
            (self.upkeep_wanted, self.upkeep_paused) = (true, matches!(done.outcome, Outcome::Full(_)));
            return;
        }
        let closed = self.segments.len() - usize::from(self.active.is_some());
        for (nth, segment) in self.segments.iter_mut().enumerate() {
            // One that has been swapped since is saved already, at its own size.
            if !segment.is_saved()
                && let Ok(found) = done.extents.binary_search_by_key(&segment.extent.base, |extent| extent.base)
            {
                segment.saved_bytes = done.extents[found].size;
            }
            if nth < closed && segment.is_saved() {
                segment.drop_live_index();
            }
        }
        self.count_unsaved();
    }

    /// Makes all of the log durable, so that the next start scans none of it. That is no I/O if it is so already.
    pub fn close(&mut self) -> Result<ClosedLog, Fault> {
        drop(self.folder.cancel_jobs());
        (self.upkeep_wanted, self.upkeep_running, self.active) = (false, false, None);
        self.synced = Synced::at(self.synced.end);
        while let Some(trim) = self.plan_trim() {
            trim.run()?;
        }
        let run = |upkeep| Upkeep { is_last: true, ..upkeep }.run();
        if let Some(done) = self.folder.dir.change(|| self.plan_upkeep().map(run).transpose())? {
            if let Outcome::Full(fault) = done.outcome {
                self.upkeep_wanted = true;
                return Err(fault);
            }
            self.finish_upkeep(done);
        }
        self.segments.iter().for_each(Segment::unload);
        Ok(ClosedLog { id: self.id(), start: self.start, end: self.end(), size_bytes: self.size_bytes() })
    }
}

impl UpkeepDone {
    pub(crate) fn is_saved(&self) -> bool {
        matches!(self.outcome, Outcome::Saved)
    }
}

impl Upkeep {
    /// A full disk is no error. The log asks again after its next [`Log::expire`].
    pub fn run(self) -> Result<UpkeepDone, Fault> {
        let mut outcome = Outcome::Outdated;
        let saved = self.save(&mut outcome);
        self.job.conclude(saved)?;
        Ok(UpkeepDone { job: self.job, extents: self.checkpoint.segments, outcome })
    }

    fn save(&self, outcome: &mut Outcome) -> Result<(), Fault> {
        let (job, folder) = (&self.job, &self.job.folder);
        job.sync(&self.unsaved, self.unsaved.iter().any(|segment| segment.saved_bytes == 0))?;
        for segment in self.unsaved.iter().take_while(|_| job.is_current() && job.has_current_layout()) {
            let index = segment.index(folder, self.read_generation, Wait::Yes)?;
            job.change(|| if segment.is_retired() { Ok(()) } else { segment.save_index(folder, &index) })?;
        }
        for page in self.checkpoint.transactions.pages().iter().filter(|page| page.is_unsaved()) {
            job.change(|| page.save(folder))?;
        }
        job.change(|| {
            let save = || self.checkpoint.save(folder);
            if job.has_current_layout() {
                *outcome = match if self.is_last {
                    folder.dir.with_room(save)
                } else {
                    folder.dir.check_room_for_records().and_then(|()| save())
                } {
                    Err(fault) if fault.is_full() => Outcome::Full(fault),
                    saved => saved.map(|()| Outcome::Saved)?,
                };
            }
            Ok(())
        })
    }
}
