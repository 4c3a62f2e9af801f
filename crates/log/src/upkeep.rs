//! Moves a log's recovery point up to its end: syncs the segments, then writes their indexes and a checkpoint.

use std::sync::Arc;

use highwater_common::Offset;

use crate::checkpoint::Checkpoint;
use crate::dir::ClosedLog;
use crate::fault::Fault;
use crate::log::Log;
use crate::read::{View, Wait};
use crate::segment::Segment;

/// Runs outside the log's lock. If the log is truncated, deleted or closed meanwhile, it writes nothing more.
#[derive(Debug)]
#[must_use = "a log hands out no further upkeep until this is run and finished"]
pub struct Upkeep {
    view: View,
    job_generation: u64,
    start: Offset,
    unsaved: Vec<Segment>,
    /// Whether an earlier checkpoint has made the folder and its label durable.
    folder_is_saved: bool,
    checkpoint: Checkpoint,
}

#[derive(Debug)]
#[must_use = "it goes to Log::finish_upkeep"]
pub struct UpkeepDone {
    view: View,
    job_generation: u64,
    saved_bytes: Vec<u64>,
}

impl Log {
    /// Worth asking after an append, a truncation, recovery, [`Self::expire`] and [`Self::finish_upkeep`].
    pub fn needs_upkeep(&self) -> bool {
        self.upkeep_wanted && !self.upkeep_running
    }

    /// One at a time. It uses memory only.
    pub fn upkeep(&mut self) -> Option<Upkeep> {
        if !self.needs_upkeep() {
            return None;
        }
        let upkeep = self.plan_upkeep();
        (self.upkeep_wanted, self.upkeep_running) = (false, upkeep.is_some());
        upkeep
    }

    fn plan_upkeep(&self) -> Option<Upkeep> {
        let unsaved: Vec<_> = self.segments.iter().filter(|segment| !segment.is_saved()).cloned().collect();
        (!unsaved.is_empty()).then(|| Upkeep {
            view: self.view(),
            job_generation: self.folder.job_generation(),
            start: self.start,
            unsaved,
            folder_is_saved: self.segments[0].saved_bytes > 0,
            checkpoint: Checkpoint {
                segments: self.segments.iter().map(|segment| segment.extent).collect(),
                epochs: self.epochs.clone(),
                producers: self.producers.clone(),
            },
        })
    }

    pub fn finish_upkeep(&mut self, done: UpkeepDone) {
        if !Arc::ptr_eq(&done.view.folder, &self.folder) || done.job_generation != self.folder.job_generation() {
            return;
        }
        self.upkeep_running = false;
        let closed = self.segments.len() - usize::from(self.active.is_some());
        for (nth, (segment, saved_bytes)) in self.segments.iter_mut().zip(done.saved_bytes).enumerate() {
            segment.saved_bytes = saved_bytes;
            if nth < closed && segment.is_saved() {
                segment.drop_live_index();
            }
        }
    }

    /// Makes all of the log durable, so that the next start scans none of it. That is no I/O if it is so already.
    pub fn close(&mut self) -> Result<ClosedLog, Fault> {
        drop(self.folder.cancel_jobs());
        (self.upkeep_wanted, self.upkeep_running, self.active) = (false, false, None);
        let done = self.folder.dir.change(|| self.plan_upkeep().map(Upkeep::run).transpose())?;
        done.into_iter().for_each(|done| self.finish_upkeep(done));
        self.segments.iter().for_each(Segment::unload);
        Ok(ClosedLog { id: self.id(), start: self.start, end: self.end(), size_bytes: self.size_bytes() })
    }
}

impl Upkeep {
    pub fn run(self) -> Result<UpkeepDone, Fault> {
        if let Err(fault) = self.save() {
            // A file may be gone because the job is cancelled. Otherwise the failure counts against the folder.
            self.view.folder.change_for_job(self.job_generation, || Err(fault))?;
        }
        // A failed sync counts even for a cancelled job, since nobody else will hear of it.
        self.view.folder.dir.change(|| Ok(()))?;
        let saved_bytes = self.checkpoint.segments.iter().map(|extent| extent.size).collect();
        Ok(UpkeepDone { view: self.view, job_generation: self.job_generation, saved_bytes })
    }

    fn save(&self) -> Result<(), Fault> {
        let (folder, generation) = (&*self.view.folder, self.job_generation);
        let unsaved = || self.unsaved.iter().take_while(|_| folder.job_generation() == generation);
        for segment in unsaved() {
            folder.sync_segment(segment.extent.base, &*segment.file(folder, Wait::Yes)?)?;
        }
        if !self.folder_is_saved {
            folder.change_for_job(generation, || folder.save_label(self.start))?;
        } else if self.unsaved.iter().any(|segment| segment.saved_bytes == 0) {
            folder.change_for_job(generation, || folder.sync())?;
        }
        for segment in unsaved() {
            let index = segment.index(folder, self.view.generation, Wait::Yes)?;
            folder.change_for_job(generation, || segment.save_index(folder, &index))?;
        }
        folder.change_for_job(generation, || self.checkpoint.save(folder))
    }
}
