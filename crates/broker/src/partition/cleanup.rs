//! When a replica lets go of records. The leader alone moves the log's start, and followers learn it from their fetches.

use highwater_common::{NodeId, Offset, Timestamp};
use highwater_log::CompactionLimits;
use kafka_protocol::ResponseError;

use super::Partition;
use crate::core::Holding;

impl<W> Partition<W> {
    pub fn holding(&self) -> Holding {
        Holding { log_start: self.log.durable_start(), cleaned_to: self.log.cleaned().cleaned_to }
    }

    /// It uses memory only. The files go when the log is trimmed.
    pub fn enforce_retention(&mut self, wall: Timestamp) {
        if self.replica.leading(None).is_ok() {
            let start = self.log.retention_start(wall, self.replica.high_watermark());
            self.log.advance_start(start);
        }
    }

    /// Moves the start to `offset`, or else to the high watermark, and gives that offset.
    pub fn delete_before(&mut self, offset: Option<Offset>) -> Result<Offset, ResponseError> {
        self.replica.leading(None)?;
        if !self.log.config().deletes {
            return Err(ResponseError::PolicyViolation);
        }
        let committed = self.replica.high_watermark();
        let offset = offset.unwrap_or(committed);
        if !(Offset(0)..=committed).contains(&offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        self.log.advance_start(offset);
        self.replica.on_log_start(self.log.start());
        Ok(offset)
    }

    /// As the leader: the least start that it and its `live` followers have made durable.
    pub fn low_watermark(&self, live: &[NodeId]) -> Result<Offset, ResponseError> {
        let followers = self.replica.leading(None)?.holdings().filter(|(id, _)| live.contains(id));
        Ok(followers.map(|(_, holding)| holding.log_start).fold(self.log.durable_start(), Offset::min))
    }

    /// The end of the segments that compaction may rewrite.
    pub fn rewritable_until(&self) -> Offset {
        self.log.segment_infos().take_while(|segment| segment.is_closed).last().map_or(Offset(0), |last| last.next)
    }

    /// Whether it is, or ever was.
    pub(super) fn is_compacted(&self) -> bool {
        self.log.config().compacts || self.log.cleaned().cleaned_to > Offset(0)
    }

    /// `None` unless the topic is compacted.
    pub fn removable_below(&self) -> Option<Offset> {
        self.log.config().compacts.then(|| self.replica.removable_below(self.log.cleaned().cleaned_to))
    }

    /// `None` unless the topic is compacted, and this is one of its replicas.
    pub fn compaction_limits(&self, wall: Timestamp) -> Option<CompactionLimits> {
        let removable_below = self.replica.epoch().and(self.removable_below())?;
        Some(CompactionLimits { now: wall, high_watermark: self.replica.high_watermark(), removable_below })
    }
}
