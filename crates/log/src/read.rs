//! Finds the bytes that answer a fetch: a plan under the log's lock, and the I/O outside it. Copies no record.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use highwater_common::Offset;
use highwater_common::disk::File;

use crate::fault::Fault;
use crate::files::Kind;
use crate::folder::Folder;
use crate::index::Mark;
use crate::log::Log;
use crate::segment::{Extent, Segment};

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
    #[error(transparent)]
    Fault(Fault),
}

/// A log as it was at some moment, for as long as it has only grown since.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub folder: Arc<Folder>,
    pub generation: u64,
}

impl View {
    fn is_current(&self) -> bool {
        self.folder.read_generation() == self.generation
    }

    /// Whatever a read found after a truncation began means nothing, a failure least of all.
    pub fn judge<T>(&self, read: Result<T, Fault>) -> Result<T, ReadError> {
        if !self.is_current() {
            return Err(ReadError::Truncated);
        }
        read.map_err(|fault| {
            if fault.kind == ErrorKind::WouldBlock {
                return ReadError::WouldWait;
            }
            self.folder.dir.note_read_fault(&fault);
            ReadError::Fault(fault)
        })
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
        View { folder: Arc::clone(&self.folder), generation: self.folder.read_generation() }
    }

    /// Plans a read of the batch that holds `from` and those after it in its segment, as far as they lie below `until`
    /// and fit in `max_bytes`. With `at_least_one`, the first may be larger. It uses memory only.
    pub fn plan_read(&self, from: Offset, until: Offset, max_bytes: usize, at_least_one: bool) -> Option<ReadPlan> {
        assert!(self.start <= from, "a read from {from} is before the log's start, {}", self.start);
        let nth = self.segment_of(from);
        let segment = self.segments.get(nth).filter(|_| from < until)?.clone();
        let request = Request { from, until, max_bytes: max_bytes as u64, at_least_one };
        let range = if nth + 1 == self.segments.len() { self.find_in_recent(&segment.extent, request) } else { None };
        Some(ReadPlan { view: self.view(), segment, request, range })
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
    /// `None` if not even one batch fits.
    pub fn resolve(&self, wait: Wait) -> Result<Option<Slice>, ReadError> {
        self.view.judge(self.slice(wait))
    }

    fn slice(&self, wait: Wait) -> Result<Option<Slice>, Fault> {
        let range = match self.range {
            Some(range) => range,
            None => self.find_in_file(wait)?,
        };
        if range.size == 0 {
            return Ok(None);
        }
        let file = self.segment.file(&self.view.folder, wait)?;
        Ok(Some(Slice { view: self.view.clone(), file, segment_base: self.segment.extent.base, range }))
    }

    fn find_in_file(&self, wait: Wait) -> Result<Range, Fault> {
        let (folder, whole, request) = (&*self.view.folder, &self.segment.extent, self.request);
        let index = self.segment.index(folder, self.view.generation, wait)?;
        let is_before = |extent: &Extent| extent.next <= request.from;
        let mut walk = self.segment.walk(folder, index.longest(whole, is_before), wait)?;
        let position = walk.pass_while(is_before)?.size;

        let first_size = walk.peek()?.filter(|_| request.at_least_one).map_or(0, |first| first.size.into());
        let limit = position.saturating_add(request.max_bytes.max(first_size));
        let fits = |extent: &Extent| extent.next <= request.until && extent.size <= limit;
        let end = if fits(whole) {
            *whole
        } else {
            let indexed = index.longest(whole, fits);
            if indexed.size > position {
                walk = self.segment.walk(folder, indexed, wait)?;
            }
            walk.pass_while(fits)?
        };
        Ok(Range { position, size: end.size - position, next_offset: end.next })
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
        assert!(buffer.len() <= self.size(), "a buffer of {} bytes reaches past {:?}", buffer.len(), self.range);
        let read = wait.read(&*self.file, self.range.position, buffer);
        let path = || self.view.folder.path_of(Kind::Segment, self.segment_base);
        self.view.judge(read.map_err(|error| Fault::io("read", &path(), &error)))
    }
}
