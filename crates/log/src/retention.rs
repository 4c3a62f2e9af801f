//! Moves a log's start up: at once in memory, then durably, and only then by removing segments.

use highwater_common::{Offset, Timestamp};

use crate::epochs::Epochs;
use crate::fault::Fault;
use crate::folder::Job;
use crate::log::Log;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::swap::Change;

/// Each is held open until the log has [settled](Log::settle).
pub const MAX_TRIMMED_SEGMENTS: usize = 64;

/// Runs outside the log's lock. If the log changes under it, it does nothing, and the log asks for another.
#[derive(Debug)]
#[must_use = "the start is not durable until this is run"]
pub struct Trim {
    job: Job,
    start: Offset,
    epochs: Epochs,
    producers: Producers,
    removed: Vec<Segment>,
}

impl Log {
    /// Where `retention.ms` and `retention.bytes` put the start: after the oldest segments that either gives up, as far
    /// as they lie below the last stable offset. That may be the log's end.
    ///
    /// A segment's age is that of its greatest timestamp. If no record in it has one, it is that of its last append by
    /// the broker's clock, or of the first call of this after a crash that lost that time.
    pub fn retention_start(&mut self, now: Timestamp, high_watermark: Offset) -> Offset {
        let stable = self.last_stable_offset(high_watermark);
        let (config, first) = (&self.config, self.segment_of(self.start));
        let (segments, mut start) = (&mut self.segments[first..], self.start);
        let mut bytes_left: u64 = segments.iter().map(|segment| segment.extent.size).sum();
        for segment in segments.iter_mut() {
            segment.extent.last_append.get_or_insert(now);
        }
        for extent in segments.iter().map(|segment| &segment.extent).filter(|_| config.deletes) {
            let newest = Some(extent.max_timestamp).filter(|time| time.0 >= 0).or(extent.last_append).unwrap_or(now);
            bytes_left -= extent.size;
            let is_old = config.retention_ms.is_some_and(|limit| now.0.saturating_sub(newest.0) > limit);
            let is_surplus = config.retention_bytes.is_some_and(|limit| bytes_left >= limit);
            if extent.next > stable || !(is_old || is_surplus) {
                break;
            }
            start = extent.next;
        }
        start
    }

    /// Hides the records below `to`, which must be committed, and says whether there were any. It uses memory only.
    pub fn advance_start(&mut self, to: Offset) -> bool {
        let to = to.min(self.end());
        let moves = to > self.start;
        if moves {
            self.start = to;
            self.epochs.forget_oldest(to);
            self.transactions.forget_aborts_below(to);
        }
        moves
    }

    /// The least start that the log can have after a crash.
    pub fn durable_start(&self) -> Offset {
        self.folder.state().standing.start
    }

    pub fn needs_trim(&self) -> bool {
        self.segment_of(self.start) > 0 || self.durable_start() < self.start
    }

    /// It uses memory only. [`Self::settle`] follows the run.
    pub fn plan_trim(&mut self) -> Option<Trim> {
        self.settle_here();
        if !self.needs_trim() {
            return None;
        }
        let removed = self.segments[..self.segment_of(self.start).min(MAX_TRIMMED_SEGMENTS)].to_vec();
        if removed.len() == self.segments.len() {
            self.close_last_segment();
        }
        let (epochs, producers) = (self.epochs.below(self.start), self.producers.below(self.start));
        Some(Trim { job: self.job(), start: self.start, epochs, producers, removed })
    }
}

impl Trim {
    /// Whether it removes as many segments as one step can.
    pub fn is_full(&self) -> bool {
        self.removed.len() == MAX_TRIMMED_SEGMENTS
    }

    /// On a full disk it spends the ballast. Reads that are under way go on from the removed files.
    pub fn run(self) -> Result<(), Fault> {
        let Self { job, start, epochs, producers, removed } = self;
        let folder = &*job.folder;
        job.change(|| {
            let removed = if job.has_current_layout() { &removed[..] } else { &[] };
            let (files, floor) = (Segment::open_all(removed, folder), removed.last().map(|last| last.extent.next));
            folder.amend(|standing| {
                if start > standing.start {
                    (standing.start, standing.epochs, standing.producers) = (start, epochs, producers);
                    standing.lost.retain(|loss| loss.until > start);
                }
                standing.floor = floor.unwrap_or(standing.floor);
            })?;
            let Some(floor) = floor else { return Ok(()) };
            Segment::retire_all(removed, files);
            folder.post(Change::Trimmed { floor });
            folder.remove_below(floor, &folder.list()?)
        })
    }
}
