//! Lets compaction read a log's closed segments and replace them, all outside the log's lock. Decides nothing.

use std::ops::Range;

use highwater_common::{Offset, Timestamp};
use highwater_wire::batch::{Batch, BatchHeader};

use crate::cleaned::Cleaned;
use crate::damage::Damage;
use crate::epochs::Epochs;
use crate::fault::Fault;
use crate::folder::Job;
use crate::index::Index;
use crate::log::Log;
use crate::read::{ReadError, View, Wait};
use crate::reader::Reader;
use crate::segment::{Extent, Segment};
use crate::swap::{Draft, Placement};
use crate::walk::check_offsets;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentInfo {
    pub base: Offset,
    pub next: Offset,
    pub size: u64,
    /// The greatest in its first batch.
    pub first_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    /// It takes no more appends, and a checkpoint has covered it and all before it. So it may be replaced.
    pub is_closed: bool,
}

/// Each leaves the log as it was, except for a fault that fails the folder.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RewriteError {
    #[error("the log has changed since the job was planned")]
    Stale,
    #[error(transparent)]
    Damaged(Damage),
    #[error("the batches are refused: {0}")]
    Refused(String),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl From<ReadError> for RewriteError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::WouldWait | ReadError::Truncated => Self::Stale,
            ReadError::Damaged(damage) => Self::Damaged(damage),
            ReadError::Fault(fault) => Self::Fault(fault),
        }
    }
}

/// A log's closed segments as they were. Its own swaps leave its other segments as they are.
#[derive(Debug)]
pub struct Rewrite {
    view: View,
    job: Job,
    repairs: u64,
    infos: Vec<SegmentInfo>,
    /// A segment that has been swapped is let go of, so that its file can be freed.
    segments: parking_lot::Mutex<Vec<Option<Segment>>>,
}

/// The checked batches of one segment.
#[derive(Debug)]
pub struct Batches {
    reader: Reader,
    /// The log's start, as far as that is durable. No repair comes for damage below it, so that is stepped over.
    start: Offset,
    shown: Option<BatchHeader>,
}

/// What is to take the place of a run of segments.
#[derive(Debug)]
pub struct Replacement {
    draft: Draft,
    run: Range<usize>,
    epochs: Epochs,
    extent: Extent,
    index: Index,
    index_interval_bytes: u32,
    has_gaps: bool,
}

impl Log {
    /// What is durable.
    pub fn cleaned(&self) -> Cleaned {
        self.folder.state().standing.cleaned
    }

    /// Oldest first.
    pub fn segment_infos(&self) -> impl Iterator<Item = SegmentInfo> {
        let full = self.segments.len().saturating_sub(usize::from(!self.last_is_closed));
        let closed = self.segments[..full].iter().take_while(|segment| segment.is_saved()).count();
        self.segments.iter().enumerate().map(move |(nth, segment)| {
            let Extent { base, next, size, first_timestamp, max_timestamp, .. } = segment.extent;
            SegmentInfo { base, next, size, first_timestamp, max_timestamp, is_closed: nth < closed }
        })
    }

    /// It uses memory only. [`Self::settle`] follows each swap.
    pub fn plan_rewrite(&mut self) -> Rewrite {
        self.settle_here();
        let infos: Vec<_> = self.segment_infos().take_while(|info| info.is_closed).collect();
        let segments = self.segments[..infos.len()].iter().cloned().map(Some).collect::<Vec<_>>().into();
        let repairs = self.folder.state().repairs;
        Rewrite { view: self.view(), job: self.job(), repairs, infos, segments }
    }
}

impl Rewrite {
    pub fn segments(&self) -> &[SegmentInfo] {
        &self.infos
    }

    fn run(&self, run: Range<usize>) -> Result<Vec<Segment>, RewriteError> {
        let segments: Option<Vec<_>> = self.segments.lock()[run].iter().cloned().collect();
        segments.filter(|run| self.job.is_current() && !run.iter().any(Segment::is_retired)).ok_or(RewriteError::Stale)
    }

    /// A repair may bring back records that this job has taken for gone.
    fn is_unrepaired(&self) -> bool {
        self.job.folder.state().repairs == self.repairs
    }

    /// Reads a segment from the batch that holds or follows `from`.
    pub fn read(&self, nth: usize, from: Offset) -> Result<Batches, RewriteError> {
        let segment = &self.run(nth..nth + 1)?[0];
        let mut reader = Reader::open(&self.view, segment, Wait::Yes, |extent| extent.next <= from)?;
        reader.pass_below(from, true)?;
        Ok(Batches { reader, start: self.job.folder.state().standing.start, shown: None })
    }

    /// The index covers only the first 2^32 offsets and bytes of a segment, and the run's files are all opened at once.
    pub fn begin(&self, run: Range<usize>) -> Result<Replacement, RewriteError> {
        let old = self.run(run.clone())?;
        let last_append = old.iter().map(|segment| segment.extent.last_append).max().flatten();
        Ok(Replacement {
            draft: Draft::create(&self.job)?,
            extent: Extent { last_append, ..Extent::empty(old[0].extent.base) },
            run,
            epochs: self.view.epochs.clone(),
            index: Index::default(),
            index_interval_bytes: self.job.folder.index_interval_bytes(),
            has_gaps: false,
        })
    }

    /// Durably replaces the run and stores `cleaned`. A crash leaves both or neither. The run's last batch must be kept,
    /// if only as an empty one, so that each segment still starts where the one before it ends.
    pub fn swap(&self, new: Replacement, cleaned: Cleaned) -> Result<(), RewriteError> {
        let Replacement { draft, run, extent, index, has_gaps, .. } = new;
        let (old, next) = (self.run(run.clone())?, self.infos[run.end - 1].next);
        if extent.next != next {
            return Err(RewriteError::Refused(format!("they end at offset {}, and the run at {next}", extent.next)));
        }
        let forget_damage = || self.job.folder.state().damage.retain(|it| !(extent.base..next).contains(&it.segment));
        let (index, may) = (Some(&index), &|| self.is_unrepaired());
        draft.swap(
            Placement { run: &old, extent, index, keeps_old: false, may, then: &forget_damage },
            |standing| {
                standing.has_gaps |= has_gaps;
                standing.cleaned.advance(cleaned);
            },
        )?;
        self.segments.lock()[run].fill(None);
        Ok(())
    }

    pub fn save_cleaned(&self, cleaned: Cleaned) -> Result<(), RewriteError> {
        let mut is_saved = false;
        self.job.change(|| {
            is_saved = self.is_unrepaired();
            if is_saved { self.job.folder.amend(|standing| standing.cleaned.advance(cleaned)) } else { Ok(()) }
        })?;
        if is_saved { Ok(()) } else { Err(RewriteError::Stale) }
    }
}

impl Batches {
    pub fn next_batch(&mut self) -> Result<Option<Batch<'_>>, RewriteError> {
        if let Some(shown) = self.shown.take() {
            self.reader.pass(&shown);
        }
        self.shown = loop {
            match self.reader.check() {
                Err(ReadError::Damaged(damage)) if damage.until <= self.start => self.reader.skip(&damage),
                checked => break checked?,
            }
        };
        Ok(self.shown.map(|header| self.reader.checked(header)))
    }
}

impl Replacement {
    pub fn size(&self) -> u64 {
        self.extent.size
    }

    /// Adds one whole batch. After an error the replacement is of no use.
    pub fn push(&mut self, batch: &[u8]) -> Result<(), RewriteError> {
        let header = self.check(batch).map_err(RewriteError::Refused)?;
        self.draft.write(batch)?;
        self.has_gaps |= header.base_offset > self.extent.next;
        self.index.note(&self.extent, self.index_interval_bytes);
        self.extent.grow(&header);
        Ok(())
    }

    fn check(&self, bytes: &[u8]) -> Result<BatchHeader, String> {
        let header = BatchHeader::parse(bytes).map_err(|error| error.to_string())?;
        if header.size as usize != bytes.len() {
            return Err(format!("a batch of {} bytes is given as {}", header.size, bytes.len()));
        }
        Batch { header, bytes }.verify_crc().map_err(|error| error.to_string())?;
        check_offsets(&header, self.extent.next, true)?;
        self.epochs.check(&header)?;
        Ok(header)
    }
}
