//! One pass over one log, in steps that run outside the log's lock.
//!
//! Runs of segments are swapped oldest first, and each swap moves `cleaned_to` with it. So a pass that is dropped,
//! fails or loses power keeps what it has done.

use std::ops::Range;
use std::sync::Arc;

use highwater_common::Offset;
use highwater_common::config::TopicConfig;
use highwater_wire::batch::{Batch, BatchError};

use super::plan::run_from;
use super::sieve::{Fate, Sieve};
use crate::transactions::AbortWindow;
use crate::{Cleaned, Replacement, Rewrite, RewriteError, SegmentInfo};

/// Dropping it cancels the pass, and removes the file that it was writing.
#[derive(Debug)]
pub struct Compaction {
    rewrite: Rewrite,
    config: Arc<TopicConfig>,
    before: Cleaned,
    sieve: Sieve,
    aborts: AbortWindow,
    phase: Phase,
    stats: CompactionStats,
}

/// Totals since the pass began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CompactionStats {
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub removed_records: u64,
    /// How many the dirty records have, once they are mapped.
    pub keys: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompactionStep {
    Working,
    /// New segments are in place. The log serves the old ones until [`Log::settle`](crate::Log::settle).
    Swapped,
    /// The log needs [`Log::settle`](crate::Log::settle) once more.
    Done,
}

#[derive(Debug)]
enum Phase {
    /// It goes on with the batch that holds or follows this offset.
    Mapping(Offset),
    Sifting(Box<Run>),
    Over,
}

/// Adjacent segments on their way to being one.
#[derive(Debug)]
struct Run {
    segments: Range<usize>,
    from: Offset,
    /// A segment that stands alone is only read, until something in it changes.
    output: Option<Replacement>,
    /// The batches below this have been sifted while there was no output, and are unchanged.
    unchanged_below: Offset,
}

/// The position of the segment that holds or follows `offset`, or their count.
fn segment_at(segments: &[SegmentInfo], offset: Offset) -> usize {
    segments.partition_point(|segment| segment.next <= offset)
}

/// Its CRC is right, so no other replica has it better.
fn unreadable(batch: &Batch<'_>, error: BatchError) -> RewriteError {
    RewriteError::Refused(format!("cannot compact offset {}: {error}", batch.header.base_offset))
}

impl Compaction {
    pub(super) fn new(
        rewrite: Rewrite,
        config: Arc<TopicConfig>,
        before: Cleaned,
        sieve: Sieve,
        aborts: AbortWindow,
    ) -> Self {
        let phase = Phase::Mapping(before.cleaned_to);
        Self { rewrite, config, before, sieve, aborts, phase, stats: CompactionStats::default() }
    }

    pub fn stats(&self) -> CompactionStats {
        self.stats
    }

    /// Reads one batch, and more of its segment up to `max_bytes`. An error ends the pass, and leaves the log as the
    /// last swap did.
    pub fn step(&mut self, max_bytes: u64) -> Result<CompactionStep, RewriteError> {
        let read_until = self.stats.read_bytes.saturating_add(max_bytes);
        match std::mem::replace(&mut self.phase, Phase::Over) {
            Phase::Mapping(from) => self.map(from, read_until),
            Phase::Sifting(run) => self.sift(run, read_until),
            Phase::Over => Ok(CompactionStep::Done),
        }
    }

    /// Those that the pass reaches into.
    fn segments(&self) -> &[SegmentInfo] {
        let all = self.rewrite.segments();
        &all[..all.partition_point(|segment| segment.base < self.sieve.dirty().end)]
    }

    fn map(&mut self, mut from: Offset, read_until: u64) -> Result<CompactionStep, RewriteError> {
        let nth = segment_at(self.segments(), from);
        let Some(&segment) = self.segments().get(nth).filter(|_| from < self.sieve.dirty().end) else {
            self.sieve.finish_learning();
            self.aborts.let_go_of_segments();
            self.stats.keys = self.sieve.keys() as u64;
            return self.go_on_with(0, CompactionStep::Working);
        };
        let mut batches = self.rewrite.read(nth, from.max(segment.base))?;
        loop {
            let Some(batch) = batches.next_batch()? else {
                from = segment.next;
                break;
            };
            self.stats.read_bytes += batch.bytes.len() as u64;
            if !self.aborts.covers(&batch.header)? {
                self.sieve.learn(batch).map_err(|error| unreadable(&batch, error))?;
            }
            from = batch.header.next_offset();
            if from >= self.sieve.dirty().end || self.stats.read_bytes >= read_until {
                break;
            }
        }
        self.phase = Phase::Mapping(from);
        Ok(CompactionStep::Working)
    }

    /// Starts the run at the segment `first`, or ends the pass if there is none.
    fn go_on_with(&mut self, first: usize, step: CompactionStep) -> Result<CompactionStep, RewriteError> {
        let Some(&SegmentInfo { base, .. }) = self.segments().get(first) else {
            self.rewrite.save_cleaned(self.sieve.cleaned())?;
            return Ok(CompactionStep::Done);
        };
        let segments = run_from(self.segments(), first, &self.config);
        self.phase = Phase::Sifting(Box::new(Run { segments, from: base, output: None, unchanged_below: base }));
        Ok(step)
    }

    fn sift(&mut self, mut run: Box<Run>, read_until: u64) -> Result<CompactionStep, RewriteError> {
        let end = self.segments()[run.segments.end - 1].next;
        if run.output.is_none() && run.segments.len() > 1 {
            run.output = Some(self.rewrite.begin(run.segments.clone())?);
        }
        self.sift_batches(&mut run, end, read_until)?;
        if run.from < end {
            self.phase = Phase::Sifting(run);
            return Ok(CompactionStep::Working);
        }
        match run.output {
            None => self.go_on_with(run.segments.end, CompactionStep::Working),
            Some(output) if run.segments.end == self.segments().len() => {
                self.rewrite.swap(output, self.sieve.cleaned()).map(|()| CompactionStep::Done)
            }
            Some(output) => {
                self.rewrite.swap(output, self.sieve.cleaned_below(end, self.before))?;
                self.go_on_with(run.segments.end, CompactionStep::Swapped)
            }
        }
    }

    /// Moves `run.from` towards `end`, or back to the run's start at the first change.
    fn sift_batches(&mut self, run: &mut Run, end: Offset, read_until: u64) -> Result<(), RewriteError> {
        let Self { rewrite, sieve, aborts, stats, .. } = self;
        let (nth, pass_end) = (segment_at(rewrite.segments(), run.from), sieve.dirty().end);
        let segment = rewrite.segments()[nth];
        let mut batches = rewrite.read(nth, run.from.max(segment.base))?;
        while let Some(batch) = batches.next_batch()? {
            let header = batch.header;
            stats.read_bytes += batch.bytes.len() as u64;
            run.from = header.next_offset();
            let fate = match (run.unchanged_below..pass_end).contains(&header.base_offset) {
                true if sieve.dirty().contains(&header.base_offset) && aborts.covers(&header)? => {
                    sieve.discard(batch, run.from >= end)
                }
                true => sieve.sift(batch, run.from >= end).map_err(|error| unreadable(&batch, error))?,
                false => Fate::Unchanged,
            };
            let (output, kept) = match (&mut run.output, fate) {
                (None, Fate::Unchanged) if run.from >= pass_end => {
                    run.from = end;
                    return Ok(());
                }
                (None, Fate::Unchanged) if stats.read_bytes >= read_until => return Ok(()),
                (None, Fate::Unchanged) => continue,
                (None, _) => {
                    run.output = Some(rewrite.begin(run.segments.clone())?);
                    (run.from, run.unchanged_below) = (segment.base, header.base_offset);
                    return Ok(());
                }
                (Some(output), Fate::Unchanged) => (output, Some(batch)),
                (Some(output), Fate::Replaced(batch)) => (output, Some(batch)),
                (Some(output), Fate::Dropped) => (output, None),
            };
            let removed = header.record_count.saturating_sub(kept.map_or(0, |kept| kept.header.record_count));
            stats.removed_records += removed.max(0) as u64;
            if let Some(kept) = kept {
                output.push(kept.bytes)?;
                stats.written_bytes += kept.bytes.len() as u64;
            }
            if stats.read_bytes >= read_until {
                return Ok(());
            }
        }
        run.from = segment.next;
        Ok(())
    }
}
