//! Syncs a log for `flush.messages` and `flush.ms`. Unlike upkeep it writes no index and no checkpoint.

use std::sync::Arc;

use highwater_common::{Offset, Timestamp};

use crate::fault::Fault;
use crate::folder::Job;
use crate::log::Log;
use crate::segment::Segment;

#[derive(Debug)]
pub(crate) struct Synced {
    /// All below this is durable, and so is the name of every segment that starts below it.
    pub end: Offset,
    /// When the oldest record came that no flush has set out to sync.
    pub waiting_since: Option<Timestamp>,
    pub is_running: bool,
}

impl Synced {
    /// Whatever lies past `end` has waited for an unknown time.
    pub fn at(end: Offset) -> Self {
        Self { end, waiting_since: None, is_running: false }
    }
}

/// Runs outside the log's lock, while appends go on. They wait for the next one, however many they are.
#[derive(Debug)]
#[must_use = "a log hands out no further flush until this is run and finished"]
pub struct Flush {
    job: Job,
    segments: Vec<Segment>,
    has_new_names: bool,
    end: Offset,
}

#[derive(Debug)]
#[must_use = "it goes to Log::finish_flush"]
pub struct FlushDone {
    job: Job,
    end: Offset,
}

impl Log {
    /// The records below this outlast a power cut.
    pub fn synced_end(&self) -> Offset {
        self.synced.end
    }

    /// When to [flush](Self::plan_flush), which may be long ago. `None` while one runs, or if no setting asks for one.
    pub fn flush_due_at(&self) -> Option<Timestamp> {
        let (unsynced, config) = (self.end() - self.synced.end, &self.config);
        if unsynced == 0 || self.synced.is_running {
            None
        } else if unsynced >= config.flush_messages {
            Some(Timestamp(0))
        } else {
            let due = self.synced.waiting_since.map_or(0, |since| since.0.saturating_add(config.flush_ms));
            (config.flush_ms < i64::MAX).then_some(Timestamp(due))
        }
    }

    /// One at a time, for all that is appended. It uses memory only.
    pub fn plan_flush(&mut self) -> Option<Flush> {
        if self.synced.is_running || self.synced.end == self.end() {
            return None;
        }
        let segments = self.segments[self.segment_of(self.synced.end)..].to_vec();
        let has_new_names = segments.last().is_some_and(|last| last.extent.base >= self.synced.end);
        (self.synced.is_running, self.synced.waiting_since) = (true, None);
        Some(Flush { job: self.job(), segments, has_new_names, end: self.end() })
    }

    /// A flush that a truncation has overtaken says nothing of the records that are there now.
    pub fn finish_flush(&mut self, done: FlushDone) {
        if !Arc::ptr_eq(&done.job.folder, &self.folder) || !done.job.is_current() {
            return;
        }
        self.synced.is_running = false;
        self.note_synced(done.end);
    }

    pub(crate) fn note_synced(&mut self, end: Offset) {
        self.synced.end = self.synced.end.max(end);
        if self.synced.end == self.end() {
            self.synced.waiting_since = None;
        }
    }
}

impl Flush {
    /// It needs no room on the disk.
    pub fn run(self) -> Result<FlushDone, Fault> {
        self.job.conclude(self.job.sync(&self.segments, self.has_new_names))?;
        Ok(FlushDone { end: self.end, job: self.job })
    }
}
