//! A replica's decisions applied to its log. Synchronous, and without locks: [`crate::hosted`] adds those.

mod cleanup;
mod follow;
#[cfg(test)]
mod tests;
mod transactions;

use std::sync::Arc;
use std::time::Instant;

use highwater_common::config::TopicConfig;
use highwater_common::control::{LogReport, MAX_EPOCHS_IN_REPORT};
use highwater_common::{EpochEnd, LeaderEpoch, NodeId, Offset, Timestamp, metadata};
use highwater_log::{Aborts, AppendError, Appended, Fault, Log, ReadPlan};
use highwater_wire::batch::ValidBatch;
use kafka_protocol::ResponseError;
use tracing::info;

pub use self::follow::Replicated;
pub use self::transactions::{Guard, Order};
use crate::core::{FetchPosition, Replica};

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

impl From<ResponseError> for WriteError {
    fn from(error: ResponseError) -> Self {
        Self::Refused(error, None)
    }
}

impl From<AppendError> for WriteError {
    fn from(error: AppendError) -> Self {
        let code = match error {
            AppendError::OutOfOrderSequence { .. } => ResponseError::OutOfOrderSequenceNumber,
            AppendError::StaleProducerEpoch { .. } => ResponseError::InvalidProducerEpoch,
            AppendError::StaleCoordinatorEpoch { .. } => ResponseError::TransactionCoordinatorFenced,
            AppendError::OutsideTransaction { .. } => ResponseError::InvalidTxnState,
            AppendError::TooManyTransactions { .. } => ResponseError::PolicyViolation,
            AppendError::LargerThanSegment => ResponseError::RecordListTooLarge,
            AppendError::Fault(fault) => return Self::Fault(fault),
        };
        Self::Refused(code, Some(error.to_string()))
    }
}

/// What a consumer is shown of transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// All up to the high watermark.
    Uncommitted,
    /// Up to the last stable offset, with word of what to skip.
    Committed,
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
    Consumer(Isolation),
    /// The same, and also from a follower that is in the ISR.
    NearbyConsumer(Isolation),
    /// All of it, from any replica: a broker that mends its own log.
    Repairer,
    /// All of it. The position is present when the follower has just stated it.
    Follower(Option<FetchPosition>),
}

/// One consistent view of a partition.
pub struct View {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    /// For a follower of a compacted topic. See [`Replica::removable_below`].
    pub removable_below: Option<Offset>,
    /// For a follower, once markers may have gone. See [`Log::adopt_settled`].
    pub settled_below: Option<Offset>,
    pub content: Content,
}

#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for each partition of each fetch")]
pub enum Content {
    Nothing,
    /// There are records, up to `until`.
    Records {
        plan: ReadPlan,
        until: Offset,
        /// For [`Isolation::Committed`], if any of them may be aborted.
        aborts: Option<Aborts>,
    },
    /// The reader's log differs from this one after the given point.
    Diverging(EpochEnd),
    /// The follower's log ends before this one starts. With the epoch of the record before the start.
    Outrun(Option<LeaderEpoch>),
}

impl<W> Partition<W> {
    pub fn new(log: Log, high_watermark: Offset) -> Self {
        let mut partition = Self { replica: Replica::new(high_watermark), log };
        partition.note_synced();
        partition
    }

    pub fn set_config(&mut self, config: Arc<TopicConfig>) {
        self.log.set_config(config);
        self.note_synced();
    }

    /// To be called after whatever may have synced the log: a flush, or upkeep.
    pub fn note_synced(&mut self) {
        let synced_end = self.log.config().syncs_before_commit().then(|| self.log.synced_end());
        self.replica.on_synced(synced_end, self.log.end());
    }

    /// Takes the role that the metadata gives `me`, or none. It waits for the disk only when a copy starts over.
    pub fn take_role(&mut self, now: Instant, me: NodeId, state: Option<&metadata::Partition>) -> Result<(), Fault> {
        let (followed, led) = (self.replica.following(), self.replica.leading(None).ok().map(|it| it.epoch()));
        self.note_synced();
        self.replica.on_metadata(now, me, state, self.log.end());
        if self.replica.epoch() != led {
            self.replica.on_log_start(self.log.start());
        }
        // While it was no replica, the others may have dropped the tombstones of values that it still has. Leaving
        // raises the leader epoch, so within an epoch, where the leader counts on what it has fetched, there is no need.
        let is_stale = state.is_some_and(|state| self.replica.begins_copy(me, state));
        if is_stale && self.replica.following() != followed && self.is_compacted() && self.log.end() > Offset(0) {
            info!("{}: copying this compacted log afresh, since the one here may lack deletions", self.name());
            let restarted = self.log.restart_at(Offset(0));
            self.note_cut();
            restarted?;
        }
        Ok(())
    }

    /// To be called after the log has lost its end, or has been given another start.
    pub fn note_cut(&mut self) {
        self.replica.on_truncated(self.log.start(), self.log.end());
        self.note_synced();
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

    /// A transactional batch must have been [admitted](Self::admit_transactional) under the same lock.
    ///
    /// `retry_first` is a sequence of this producer that was refused and must not be overtaken.
    pub fn append(
        &mut self,
        now: Instant,
        wall: Timestamp,
        batch: ValidBatch,
        acks_all: bool,
        retry_first: Option<i32>,
    ) -> Result<Appended, WriteError> {
        let epoch = self.replica.admit_write(acks_all)?;
        let header = *batch.header();
        let result = match retry_first.filter(|_| !self.log.knows_producer(header.producer_id)) {
            Some(expected) => Err(AppendError::OutOfOrderSequence { expected, found: header.base_sequence }),
            None => self.log.append_as_leader(batch, epoch, wall),
        };
        let appended = result?;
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
        match reader {
            Reader::Consumer(_) | Reader::Follower(_) => self.replica.leading(cursor.leader_epoch).map(|_| ())?,
            Reader::NearbyConsumer(_) => self.replica.admit_nearby_read(cursor.leader_epoch)?,
            Reader::Repairer => {}
        }
        let is_follower = matches!(reader, Reader::Follower(_));
        let elsewhere = self.check_cursor(cursor, reader)?;
        if let (Reader::Follower(Some(position)), None) = (reader, &elsewhere) {
            self.replica.on_follower_fetch(now, position, self.log.end())?;
        }
        let (last_stable, mut aborts) = (self.last_stable_offset(), None);
        let until = match reader {
            Reader::Consumer(Isolation::Committed) | Reader::NearbyConsumer(Isolation::Committed)
                if cursor.offset < last_stable =>
            {
                let until;
                (until, aborts) = self.log.plan_stable_read(cursor.offset, last_stable);
                until
            }
            Reader::Consumer(Isolation::Committed) | Reader::NearbyConsumer(Isolation::Committed) => last_stable,
            Reader::Consumer(_) | Reader::NearbyConsumer(_) => self.replica.high_watermark(),
            Reader::Follower(_) => self.log.end(),
            // What stands in for lost records is no copy of them.
            Reader::Repairer => {
                let losses = self.log.lost().into_iter().filter(|loss| loss.until > cursor.offset);
                losses.map(|loss| loss.from).fold(self.log.end(), Offset::min)
            }
        };
        let records = || {
            let plan = self.log.plan_read(cursor.offset, until, max_bytes, at_least_one);
            plan.map_or(Content::Nothing, |plan| Content::Records { plan, until, aborts })
        };
        Ok(View {
            log_start: self.log.start(),
            high_watermark: self.replica.high_watermark(),
            last_stable,
            removable_below: is_follower.then(|| self.removable_below()).flatten(),
            settled_below: Some(self.log.cleaned().settled_below).filter(|it| is_follower && *it > Offset(0)),
            content: elsewhere.unwrap_or_else(records),
        })
    }

    /// What to tell a reader that does not stand in this log.
    fn check_cursor(&self, cursor: Cursor, reader: Reader) -> Result<Option<Content>, ResponseError> {
        let is_broker = matches!(reader, Reader::Follower(_) | Reader::Repairer);
        let for_broker = |content| if is_broker { Ok(Some(content)) } else { Err(ResponseError::OffsetOutOfRange) };
        if cursor.offset < self.log.start() {
            return for_broker(Content::Outrun(self.log.epoch_before_start()));
        }
        let current = self.replica.leading(None).ok().map(|leading| leading.epoch());
        if let Some(last_epoch) = cursor.last_epoch.filter(|_| current.is_some()) {
            let ours = self.end_of_epoch(None, last_epoch)?.ok_or(ResponseError::OffsetOutOfRange)?;
            if ours.epoch < last_epoch || ours.end < cursor.offset {
                return Ok(Some(Content::Diverging(ours)));
            }
        }
        if cursor.offset > self.log.end() {
            // A follower with no records and a later start: an unclean election has left it behind.
            let epoch =
                current.filter(|_| matches!(reader, Reader::Follower(_))).ok_or(ResponseError::OffsetOutOfRange)?;
            return for_broker(Content::Diverging(EpochEnd { epoch, end: self.log.end() }));
        }
        Ok(None)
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

    /// What the controller needs to compare this log with others.
    pub fn log_report(&self, leader_epoch: LeaderEpoch) -> LogReport {
        let mut epochs: Vec<_> = self.log.epochs().rev().take(MAX_EPOCHS_IN_REPORT).collect();
        epochs.reverse();
        let end = self.replica.high_watermark();
        let epoch = self.log.epoch_at(end + -1).or_else(|| self.log.epoch_before_start());
        let committed = epoch.map(|epoch| EpochEnd { epoch, end });
        LogReport { partition: self.log.id(), leader_epoch, epochs, committed }
    }
}
