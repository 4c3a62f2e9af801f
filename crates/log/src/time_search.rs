//! Finds a record by its timestamp. Times may be in any order, and the answer is always the lowest matching offset.

use std::ops::ControlFlow;

use highwater_common::{LeaderEpoch, Offset, Timestamp};

use crate::log::Log;
use crate::read::{ReadError, View, Wait};
use crate::reader::Reader;
use crate::segment::{Extent, Segment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeTarget {
    AtOrAfter(Timestamp),
    Greatest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

#[derive(Debug)]
pub struct TimeSearch {
    view: View,
    segments: Vec<Segment>,
    target: TimeTarget,
    start: Offset,
    until: Offset,
}

impl Log {
    /// Plans a search among the records from the log's start, in the batches below `until`. It uses memory only.
    pub fn plan_time_search(&self, target: TimeTarget, until: Offset) -> TimeSearch {
        let segments = self.segments[self.segment_of(self.start)..]
            .iter()
            .take_while(|segment| segment.extent.base < until)
            .cloned()
            .collect();
        TimeSearch { view: self.view(), segments, target, start: self.start, until }
    }
}

impl TimeSearch {
    /// Waits for the device, and decompresses the batch that holds the answer.
    pub fn run(self) -> Result<Option<TimedOffset>, ReadError> {
        self.view.confirm(self.search()?)
    }

    fn search(&self) -> Result<Option<TimedOffset>, ReadError> {
        match self.target {
            TimeTarget::AtOrAfter(time) => self.first_from(time),
            TimeTarget::Greatest => match self.first_from(self.greatest()?)? {
                // A segment remembers the times of records that a repair has cut out.
                None => self.first_from(self.greatest_of_batches()?),
                found => Ok(found),
            },
        }
    }

    fn first_from(&self, time: Timestamp) -> Result<Option<TimedOffset>, ReadError> {
        for segment in self.segments.iter().filter(|segment| segment.extent.max_timestamp >= time) {
            let mut reader = self.reader(segment)?;
            reader.leap(|extent| extent.max_timestamp < time && extent.next <= self.until)?;
            while let Some(header) = reader.peek()?.filter(|header| header.next_offset() <= self.until) {
                let epoch = header.leader_epoch;
                let visit = |offset, timestamp| match timestamp >= time && offset >= self.start {
                    true => ControlFlow::Break(TimedOffset { offset, timestamp, epoch }),
                    false => ControlFlow::Continue(()),
                };
                if header.max_timestamp >= time
                    && let Some(found) = reader.inspect(|batch| batch.for_each_timestamp(visit))?.flatten()
                {
                    return Ok(Some(found));
                }
                reader.pass(&header);
            }
        }
        Ok(None)
    }

    fn greatest(&self) -> Result<Timestamp, ReadError> {
        let mut greatest = self.segments.iter().map(|segment| self.greatest_in(segment));
        greatest.try_fold(Timestamp(i64::MIN), |so_far, greatest| Ok(so_far.max(greatest?)))
    }

    fn greatest_of_batches(&self) -> Result<Timestamp, ReadError> {
        let mut greatest = Timestamp(i64::MIN);
        for segment in &self.segments {
            let mut reader = self.reader(segment)?;
            while let Some(header) = reader.peek()?.filter(|header| header.next_offset() <= self.until) {
                greatest = greatest.max(header.max_timestamp);
                reader.pass(&header);
            }
        }
        Ok(greatest)
    }

    fn greatest_in(&self, segment: &Segment) -> Result<Timestamp, ReadError> {
        let is_visible = |extent: &Extent| extent.next <= self.until;
        let mut visible = segment.extent;
        if !is_visible(&visible) {
            let mut reader = self.reader(segment)?;
            reader.leap(is_visible)?;
            visible = reader.pass_while(is_visible)?;
        }
        if segment.extent.base >= self.start {
            return Ok(visible.max_timestamp);
        }
        // The greatest may lie below the start. Once the batches that reach there are passed, a greater one cannot.
        let (mut reader, mut greatest) = (self.reader(segment)?, Timestamp(i64::MIN));
        while let Some(header) = reader.peek()?.filter(|header| header.next_offset() <= self.until) {
            if header.base_offset < self.start {
                let visit = |offset, timestamp| {
                    greatest = if offset >= self.start { greatest.max(timestamp) } else { greatest };
                    ControlFlow::<()>::Continue(())
                };
                reader.inspect(|batch| batch.for_each_timestamp(visit))?;
            } else if reader.passed().max_timestamp < visible.max_timestamp {
                return Ok(visible.max_timestamp);
            } else {
                greatest = greatest.max(header.max_timestamp);
            }
            reader.pass(&header);
        }
        Ok(greatest)
    }

    /// It stands before the first batch that reaches the log's start.
    fn reader(&self, segment: &Segment) -> Result<Reader, ReadError> {
        let mut reader = Reader::open(&self.view, segment, Wait::Yes, |extent| extent.next <= self.start)?;
        if segment.extent.base < self.start {
            reader.pass_below(self.start, false)?;
        }
        Ok(reader)
    }
}
