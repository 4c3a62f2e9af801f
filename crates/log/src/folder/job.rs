//! What every job that changes a log's files outside its lock has in common.

use std::sync::Arc;

use super::Folder;
use crate::fault::Fault;
use crate::log::Log;
use crate::read::Wait;
use crate::segment::Segment;

/// The right to change a log's files, which ends when the log is truncated, deleted or closed.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub folder: Arc<Folder>,
    generation: u64,
    layout: u64,
}

impl Log {
    pub(crate) fn job(&self) -> Job {
        Job { folder: Arc::clone(&self.folder), generation: self.folder.job_generation(), layout: self.layout }
    }
}

impl Job {
    pub fn is_current(&self) -> bool {
        self.folder.job_generation() == self.generation
    }

    /// Whether no segment has been trimmed or swapped that the plan did not know of.
    pub fn has_current_layout(&self) -> bool {
        self.folder.state().layout == self.layout
    }

    /// Makes a change, unless the job has been cancelled.
    pub fn change(&self, run: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        let _alone = self.folder.hold_jobs();
        if self.is_current() { self.folder.dir.change(run) } else { Ok(()) }
    }

    pub fn sync(&self, segments: &[Segment], has_new_names: bool) -> Result<(), Fault> {
        let folder = &*self.folder;
        for segment in segments.iter().take_while(|_| self.is_current()).filter(|segment| !segment.is_retired()) {
            folder.sync_segment(segment.extent.base, &*segment.file(folder, Wait::Yes)?)?;
        }
        let needs_names = has_new_names || !folder.state().is_durable;
        if needs_names { self.change(|| folder.sync_names()) } else { Ok(()) }
    }

    /// Gives the fault that the job's caller should hear of, if there is one.
    pub fn conclude(&self, outcome: Result<(), Fault>) -> Result<(), Fault> {
        if let Err(fault) = outcome {
            // A file may be gone because the job is cancelled. Otherwise the failure counts against the folder.
            self.change(|| Err(fault))?;
        }
        // A failed sync counts even for a cancelled job, since nobody else will hear of it.
        self.folder.dir.change(|| Ok(()))
    }
}
