//! Finds a record by its timestamp. Times may be in any order, and the answer is always the lowest matching offset.

use std::ops::ControlFlow;

use highwater_common::{LeaderEpoch, Offset, Timestamp};

use crate::fault::Fault;
use crate::log::Log;
use crate::read::{ReadError, View, Wait};
use crate::segment::{Extent, Segment};
use crate::walk::Walk;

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
    until: Offset,
}

impl Log {
    /// Plans a search among the batches below `until`. It uses memory only.
    pub fn plan_time_search(&self, target: TimeTarget, until: Offset) -> TimeSearch {
        let segments = self.segments.iter().take_while(|segment| segment.extent.base < until).cloned().collect();
        TimeSearch { view: self.view(), segments, target, until }
    }
}

impl TimeSearch {
    /// Waits for the device, and decompresses the batch that holds the answer.
    pub fn run(self) -> Result<Option<TimedOffset>, ReadError> {
        self.view.judge(self.search())
    }

    fn search(&self) -> Result<Option<TimedOffset>, Fault> {
        let time = match self.target {
            TimeTarget::AtOrAfter(time) => time,
            TimeTarget::Greatest => self.greatest()?,
        };
        for segment in self.segments.iter().filter(|segment| segment.extent.max_timestamp >= time) {
            let mut walk = self.walk(segment, |extent| extent.max_timestamp < time && extent.next <= self.until)?;
            while let Some(header) = walk.peek()?.filter(|header| header.next_offset() <= self.until) {
                let epoch = header.leader_epoch;
                let visit = |offset, timestamp| match timestamp >= time {
                    true => ControlFlow::Break(TimedOffset { offset, timestamp, epoch }),
                    false => ControlFlow::Continue(()),
                };
                if header.max_timestamp >= time
                    && let Some(found) = walk.inspect(header, |batch| batch.for_each_timestamp(visit))?
                {
                    return Ok(Some(found));
                }
                walk.pass(&header);
            }
        }
        Ok(None)
    }

    fn greatest(&self) -> Result<Timestamp, Fault> {
        let is_visible = |extent: &Extent| extent.next <= self.until;
        self.segments.iter().try_fold(Timestamp(i64::MIN), |greatest, segment| {
            let visible = match is_visible(&segment.extent) {
                true => segment.extent,
                false => self.walk(segment, is_visible)?.pass_while(is_visible)?,
            };
            Ok(greatest.max(visible.max_timestamp))
        })
    }

    fn walk(&self, segment: &Segment, skip: impl Fn(&Extent) -> bool) -> Result<Walk<'_>, Fault> {
        let index = segment.index(&self.view.folder, self.view.generation, Wait::Yes)?;
        segment.walk(&self.view.folder, index.longest(&segment.extent, skip), Wait::Yes)
    }
}
