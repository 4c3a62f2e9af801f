//! A replica's decisions applied to its log. Synchronous, and without locks: [`crate::hosted`] adds those.

use std::sync::Arc;
use std::time::Instant;

use highwater_common::control::{LogReport, MAX_EPOCHS_IN_REPORT};
use highwater_common::{EpochEnd, LeaderEpoch, NodeId, Offset, Timestamp};
use highwater_log::{AppendError, Appended, Fault, Log, ReadPlan, ReplicateError};
use highwater_wire::batch::ValidBatch;
use kafka_protocol::ResponseError;
use tracing::{info, warn};

use crate::core::{FetchPosition, Replica, truncation_point};

pub struct Partition<W> {
    pub replica: Replica<W>,
    pub log: Log,
}

/// Why a batch was not appended.
#[derive(Debug)]
pub enum WriteError {
    Refused(ResponseError, Option<String>),
    Fault(Fault),
}

/// Where a reader stands, and what it believes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub offset: Offset,
    /// The epoch that the reader takes for the current one.
    pub leader_epoch: Option<LeaderEpoch>,
    /// The epoch of the record before `offset` in the reader's log.
    pub last_epoch: Option<LeaderEpoch>,
}

/// How much of the log a reader may see.
#[derive(Clone, Copy, Debug)]
pub enum Reader {
    /// Up to the high watermark.
    Consumer,
    /// All of it. The position is present when the follower has just stated it.
    Follower(Option<FetchPosition>),
}

/// One consistent view of a partition.
pub struct View {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub content: Content,
}

pub enum Content {
    Nothing,
    /// There are records, up to `until`.
    Records {
        plan: ReadPlan,
        until: Offset,
    },
    /// The reader's log differs from this one after the given point.
    Diverging(EpochEnd),
}

/// A leader's answer to a follower.
pub enum Replicated<'a> {
    Records { batches: &'a [u8], high_watermark: Offset },
    Diverging(EpochEnd),
}

impl<W> Partition<W> {
    pub fn new(log: Log, high_watermark: Offset) -> Self {
        Self { replica: Replica::new(high_watermark), log }
    }

    /// `<topic>-<partition>`, for logs and messages.
    pub fn name(&self) -> String {
        format!("{}-{}", self.log.topic(), self.log.id().index)
    }

    pub fn topic(&self) -> Arc<str> {
        self.log.topic().clone()
    }

    pub fn assert_invariants(&self) {
        let (start, high_watermark, end) = (self.log.start(), self.replica.high_watermark(), self.log.end());
        assert!(start <= high_watermark && high_watermark <= end, "{}: {start}, {high_watermark}, {end}", self.name());
    }

    /// `retry_first` is a sequence of this producer that was refused and must not be overtaken.
    pub fn append(
        &mut self,
        now: Instant,
        wall: Timestamp,
        batch: ValidBatch,
        acks_all: bool,
        retry_first: Option<i32>,
    ) -> Result<Appended, WriteError> {
        let epoch = self.replica.admit_write(acks_all).map_err(|error| WriteError::Refused(error, None))?;
        let header = *batch.header();
        let result = match retry_first.filter(|_| !self.log.knows_producer(header.producer_id)) {
            Some(expected) => Err(AppendError::OutOfOrderSequence { expected, found: header.base_sequence }),
            None => self.log.append_as_leader(batch, epoch, wall),
        };
        let appended = result.map_err(|error| {
            let code = match error {
                AppendError::OutOfOrderSequence { .. } => ResponseError::OutOfOrderSequenceNumber,
                AppendError::StaleProducerEpoch { .. } => ResponseError::InvalidProducerEpoch,
                AppendError::LargerThanSegment => ResponseError::RecordListTooLarge,
                AppendError::Fault(fault) => return WriteError::Fault(fault),
            };
            WriteError::Refused(code, Some(error.to_string()))
        })?;
        if !appended.duplicate {
            self.replica.on_leader_append(now, self.log.end());
        }
        Ok(appended)
    }

    /// Checks the reader's epochs and plans its read in one step, so that no election comes between them.
    pub fn read(
        &mut self,
        now: Instant,
        reader: Reader,
        cursor: Cursor,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<View, ResponseError> {
        self.replica.leading(cursor.leader_epoch)?;
        if cursor.offset < self.log.start() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        if let Some(last_epoch) = cursor.last_epoch {
            let ours = self.end_of_epoch(None, last_epoch)?.ok_or(ResponseError::OffsetOutOfRange)?;
            if ours.epoch < last_epoch || ours.end < cursor.offset {
                return Ok(self.view(Content::Diverging(ours)));
            }
        }
        if cursor.offset > self.log.end() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        if let Reader::Follower(Some(position)) = reader {
            self.replica.on_follower_fetch(now, position, self.log.end())?;
        }
        let until = match reader {
            Reader::Consumer => self.replica.high_watermark(),
            Reader::Follower(_) => self.log.end(),
        };
        let plan = self.log.plan_read(cursor.offset, until, max_bytes, at_least_one);
        Ok(self.view(plan.map_or(Content::Nothing, |plan| Content::Records { plan, until })))
    }

    fn view(&self, content: Content) -> View {
        View { log_start: self.log.start(), high_watermark: self.replica.high_watermark(), content }
    }

    /// As the leader: the greatest epoch not above `epoch`, and where it ends. `None` for an epoch yet to come.
    pub fn end_of_epoch(
        &self,
        claimed: Option<LeaderEpoch>,
        epoch: LeaderEpoch,
    ) -> Result<Option<EpochEnd>, ResponseError> {
        let current = self.replica.leading(claimed)?.epoch();
        Ok(match epoch.cmp(&current) {
            std::cmp::Ordering::Greater => None,
            std::cmp::Ordering::Equal => Some(EpochEnd { epoch, end: self.log.end() }),
            std::cmp::Ordering::Less => {
                self.log.end_of_epoch(epoch).or(Some(EpochEnd { epoch, end: self.log.start() }))
            }
        })
    }

    /// What to ask `leader` for, if it is the one being followed.
    pub fn cursor_at(&self, leader: NodeId) -> Option<Cursor> {
        let (_, epoch) = self.replica.following().filter(|(followed, _)| *followed == leader)?;
        Some(Cursor { offset: self.log.end(), leader_epoch: Some(epoch), last_epoch: self.log.last_epoch() })
    }

    /// Takes `leader`'s answer to a fetch at `asked`. An answer that an election has overtaken changes nothing.
    pub fn replicate(
        &mut self,
        wall: Timestamp,
        leader: NodeId,
        asked: Cursor,
        answer: Replicated<'_>,
    ) -> Result<(), ReplicateError> {
        let Some(epoch) = asked.leader_epoch.filter(|_| self.cursor_at(leader) == Some(asked)) else { return Ok(()) };
        match answer {
            Replicated::Records { batches, high_watermark } => {
                self.log.append_as_follower(batches, epoch, wall)?;
                self.replica.on_leader_high_watermark(high_watermark, self.log.end());
            }
            Replicated::Diverging(leaders) => {
                let (end, committed) = (self.log.end(), self.replica.high_watermark());
                let cut = truncation_point(leaders, self.log.end_of_epoch(leaders.epoch), self.log.start());
                if cut >= end {
                    return Err(ReplicateError::Rejected(format!("it reports a divergence at {cut}, past the log")));
                }
                let result = self.log.truncate_to(cut.max(self.log.start()));
                self.replica.on_truncated(self.log.end());
                result.map_err(ReplicateError::Fault)?;
                let (name, cut) = (self.name(), self.log.end());
                if cut < committed {
                    warn!("{name}: leader {leader} lacks committed offsets {cut} to {}; they are lost", committed + -1);
                } else {
                    info!("{name}: cut offsets {cut} to {}, which leader {leader} does not have", end + -1);
                }
            }
        }
        Ok(())
    }

    /// What the controller needs to compare this log with others.
    pub fn log_report(&self, leader_epoch: LeaderEpoch) -> LogReport {
        let mut epochs: Vec<_> = self.log.epochs().rev().take(MAX_EPOCHS_IN_REPORT).collect();
        epochs.reverse();
        LogReport { partition: self.log.id(), leader_epoch, epochs }
    }
}
