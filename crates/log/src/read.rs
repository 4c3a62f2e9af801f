//! Finds the bytes that answer a fetch: a plan under the log's lock, and the I/O outside it. Copies no record.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use highwater_common::disk::File;
use highwater_common::{Offset, Timestamp};

use crate::damage::Damage;
use crate::epochs::Epochs;
use crate::fault::Fault;
use crate::files::Kind;
use crate::folder::Folder;
use crate::index::Mark;
use crate::log::Log;
use crate::reader::Reader;
use crate::segment::{Extent, Segment};
use crate::trust::Fresh;

/// The most that a read checks on a thread that may not wait.
const MAX_QUICK_CHECK_BYTES: u64 = 256 << 10;

/// Whether a read may wait for the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    No,
    Yes,
}

impl Wait {
    pub(crate) fn read(self, file: &dyn File, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        match self {
            Self::No => file.read_cached_at(position, buffer),
            Self::Yes => file.read_at(position, buffer),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// Only with [`Wait::No`].
    #[error("the read would wait for the disk")]
    WouldWait,
    #[error("the log was truncated or deleted during the read")]
    Truncated,
    /// The log remembers it [for repair](Log::damage).
    #[error(transparent)]
    Damaged(Damage),
    /// It does not fail the folder.
    #[error(transparent)]
    Fault(Fault),
}

/// A log as it was at some moment, for as long as it has only grown since.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub folder: Arc<Folder>,
    pub generation: u64,
    pub epochs: Epochs,
}

impl View {
    pub fn is_current(&self) -> bool {
        self.folder.read_generation() == self.generation
    }

    /// Whatever a read found after a truncation began means nothing.
    pub fn confirm<T>(&self, found: T) -> Result<T, ReadError> {
        if self.is_current() { Ok(found) } else { Err(ReadError::Truncated) }
    }

    /// A failure means least of all.
    pub fn judge(&self, fault: Fault) -> ReadError {
        match fault.kind {
            _ if !self.is_current() => ReadError::Truncated,
            ErrorKind::WouldBlock => ReadError::WouldWait,
            _ => ReadError::Fault(fault),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Request {
    from: Offset,
    until: Offset,
    max_bytes: u64,
    at_least_one: bool,
}

/// A run of whole batches, perhaps of none.
#[derive(Clone, Copy, Debug)]
struct Range {
    position: u64,
    size: u64,
    next_offset: Offset,
}

#[derive(Clone, Debug)]
pub struct ReadPlan {
    view: View,
    segment: Segment,
    request: Request,
    /// Known at once for a read near the end of a log that is being written.
    range: Option<Range>,
    fresh: Option<Fresh>,
}

/// Whole batches in a segment's file.
#[derive(Clone, Debug)]
pub struct Slice {
    view: View,
    file: Arc<dyn File>,
    segment_base: Offset,
    range: Range,
}

impl Log {
    pub(crate) fn view(&self) -> View {
        View {
            folder: Arc::clone(&self.folder),
            generation: self.folder.read_generation(),
            epochs: self.epochs.clone(),
        }
    }

    /// Plans a read of the batch that holds or follows `from` and those after it in its segment, as far as they lie
    /// below `until` and fit in `max_bytes`. With `at_least_one`, the first may be larger. It uses memory only.
    pub fn plan_read(&self, from: Offset, until: Offset, max_bytes: usize, at_least_one: bool) -> Option<ReadPlan> {
        assert!(self.start <= from, "a read from {from} is before the log's start, {}", self.start);
        let nth = self.segment_of(from);
        let segment = self.segments.get(nth).filter(|_| from < until)?.clone();
        let request = Request { from, until, max_bytes: max_bytes as u64, at_least_one };
        let active = self.active.as_ref().filter(|_| nth + 1 == self.segments.len());
        let range = active.and_then(|_| self.find_in_recent(&segment.extent, request));
        Some(ReadPlan { view: self.view(), segment, request, range, fresh: active.map(|active| active.fresh) })
    }

    fn find_in_recent(&self, segment: &Extent, request: Request) -> Option<Range> {
        let recent = &self.active.as_ref()?.recent;
        let place = |mark: &Mark| (segment.base + mark.offset_delta.into(), u64::from(mark.position));
        let boundary = |nth: usize| recent.get(nth).map_or((segment.next, segment.size), place);
        let first = recent.partition_point(|mark| place(mark).0 <= request.from).checked_sub(1)?;
        let position = boundary(first).1;
        let mut limit = position.saturating_add(request.max_bytes);
        if request.at_least_one {
            limit = limit.max(boundary(first + 1).1);
        }
        let fits = |(offset, position)| offset <= request.until && position <= limit;
        let last = if fits(boundary(recent.len())) {
            recent.len()
        } else {
            recent.partition_point(|mark| fits(place(mark))) - 1
        };
        let (next_offset, end) = boundary(last);
        Some(Range { position, size: end - position, next_offset })
    }
}

impl ReadPlan {
    /// `None` if not even one batch fits. The batches' CRCs are left to the caller.
    pub fn resolve_unchecked(&self, wait: Wait) -> Result<Option<Slice>, ReadError> {
        self.slice(self.find(wait, false)?, wait)
    }

    /// Like [`Self::resolve_unchecked`], but gives only batches that are sound: those before any damage, and an error if the first
    /// is damaged. That costs nothing for bytes that were appended or checked in the last five seconds.
    pub fn resolve_checked(&self, wait: Wait, now: Timestamp) -> Result<Option<Slice>, ReadError> {
        match self.sound_slice(wait, now, false) {
            // A damaged header has claimed the offset, which a later batch holds.
            Err(ReadError::Damaged(damage)) if damage.until <= self.request.from => self.sound_slice(wait, now, true),
            resolved => resolved,
        }
    }

    /// The read that would follow the one that gave `slice`, if it is in the same segment and needs a check. Resolving
    /// it ahead of time makes that read quick.
    pub fn following(&self, slice: &Slice, now: Timestamp) -> Option<Self> {
        let (from, position) = (slice.next_offset(), slice.position() + slice.range.size);
        let is_fresh = self.fresh.is_some_and(|fresh| fresh.covers(position, now));
        let request = Request { from, at_least_one: true, ..self.request };
        (from < self.request.until && position < self.segment.extent.size && !is_fresh).then(|| Self {
            request,
            range: None,
            ..self.clone()
        })
    }

    /// With `is_wary`, the batches on the way to the first are checked too.
    fn sound_slice(&self, wait: Wait, now: Timestamp, is_wary: bool) -> Result<Option<Slice>, ReadError> {
        let range = self.find(wait, is_wary)?;
        let bytes = range.position..range.position + range.size;
        let is_trusted = self.fresh.is_some_and(|fresh| fresh.covers(bytes.start, now))
            || self.segment.was_just_checked(&bytes, now);
        let is_suspect =
            || self.view.folder.state().damage.iter().any(|it| it.touches(self.segment.extent.base, &bytes));
        if range.size == 0 || (is_trusted && !is_suspect()) {
            return self.slice(range, wait);
        } else if wait == Wait::No && range.size > MAX_QUICK_CHECK_BYTES {
            return self.view.confirm(()).and(Err(ReadError::WouldWait));
        }
        let sound = self.check(bytes.end, wait, is_wary)?;
        self.segment.note_checked(sound.position..sound.position + sound.size, now);
        self.slice(sound, wait)
    }

    fn find(&self, wait: Wait, is_wary: bool) -> Result<Range, ReadError> {
        self.range.map_or_else(|| self.find_in_file(wait, is_wary), Ok)
    }

    fn slice(&self, range: Range, wait: Wait) -> Result<Option<Slice>, ReadError> {
        if range.size == 0 {
            return self.view.confirm(None);
        }
        let file = self.segment.file(&self.view.folder, wait).map_err(|fault| self.view.judge(fault))?;
        self.view.confirm(Some(Slice { view: self.view.clone(), file, segment_base: self.segment.extent.base, range }))
    }

    fn reader(&self, wait: Wait) -> Result<Reader, ReadError> {
        Reader::open(&self.view, &self.segment, wait, |extent| extent.next <= self.request.from)
    }

    fn find_in_file(&self, wait: Wait, is_wary: bool) -> Result<Range, ReadError> {
        let (whole, request, mut reader) = (&self.segment.extent, self.request, self.reader(wait)?);
        let position = reader.pass_below(request.from, is_wary)?.size;
        let first_size = reader.peek()?.filter(|_| request.at_least_one).map_or(0, |first| first.size.into());
        let limit = position.saturating_add(request.max_bytes.max(first_size));
        let fits = |extent: &Extent| extent.next <= request.until && extent.size <= limit;
        if fits(whole) {
            return Ok(Range::between(position, whole));
        }
        reader.leap(fits)?;
        let passed = reader.pass_while(fits).map(drop);
        Range::up_to_damage(position, reader.passed(), passed)
    }

    /// The sound batches of the answer, which ends at the position `end`.
    fn check(&self, end: u64, wait: Wait, is_wary: bool) -> Result<Range, ReadError> {
        let mut reader = self.reader(wait)?;
        // In a log with gaps, a damaged header could pass its records off as one.
        let position = reader.pass_below(self.request.from, is_wary || self.view.folder.has_gaps())?.size;
        let mut check = || {
            while reader.passed().size < end
                && let Some(header) = reader.check()?
            {
                reader.pass(&header);
            }
            Ok(())
        };
        let checked = check();
        Range::up_to_damage(position, reader.passed(), checked)
    }
}

impl Range {
    fn between(position: u64, end: &Extent) -> Self {
        Self { position, size: end.size - position, next_offset: end.next }
    }

    /// What a reader has passed since `position`. Damage that stopped it is the next read's, unless it came first.
    fn up_to_damage(position: u64, passed: &Extent, outcome: Result<(), ReadError>) -> Result<Self, ReadError> {
        match outcome {
            Err(ReadError::Damaged(_)) if passed.size > position => Ok(Self::between(position, passed)),
            outcome => outcome.map(|()| Self::between(position, passed)),
        }
    }
}

impl Slice {
    pub fn size(&self) -> usize {
        self.range.size as usize
    }

    pub fn file(&self) -> &Arc<dyn File> {
        &self.file
    }

    pub fn position(&self) -> u64 {
        self.range.position
    }

    /// The offset after the last batch.
    pub fn next_offset(&self) -> Offset {
        self.range.next_offset
    }

    /// False from the moment a truncation or deletion begins. Bytes taken from [`Self::file`] are this slice's only if
    /// it is still true afterwards.
    pub fn is_current(&self) -> bool {
        self.view.is_current()
    }

    /// Fills `buffer` from the slice's start. It may be shorter than the slice, and not longer.
    pub fn read_into(&self, buffer: &mut [u8], wait: Wait) -> Result<(), ReadError> {
        self.read_part(0, buffer, wait)
    }

    /// The same, from `at` bytes into the slice.
    pub fn read_part(&self, at: usize, buffer: &mut [u8], wait: Wait) -> Result<(), ReadError> {
        assert!(at + buffer.len() <= self.size(), "{} bytes at {at} reach past {:?}", buffer.len(), self.range);
        let read = wait.read(&*self.file, self.range.position + at as u64, buffer);
        let path = || self.view.folder.path_of(Kind::Segment, self.segment_base);
        self.view.confirm(read.map_err(|error| self.view.judge(Fault::io("read", &path(), &error)))?)
    }
}
