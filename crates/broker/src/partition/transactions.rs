//! When a producer may open a transaction in a partition, and how a marker ends it.
//!
//! A transaction that its coordinator does not know of would never end, and would hold the last stable offset for good.
//! So the coordinator vouches for each one first. A [`Guard`] closes the gap between its word and the append.

use std::time::Instant;

use highwater_common::{LeaderEpoch, Offset, Timestamp, TopicId};
use highwater_coordinator::Producer;
use highwater_log::{AppendError, Appended};
use highwater_wire::batch::Marker;
use kafka_protocol::ResponseError;

use super::{Partition, WriteError};

/// The log as it was before the coordinator was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    epoch: LeaderEpoch,
    end: Offset,
}

/// A marker to append. The other fields keep a copy that the network has delayed from ending a later transaction: one
/// leader knows which decisions it has carried out, and no other takes the copy. An operator's abort has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub marker: Marker,
    pub decision: Option<u64>,
    pub leader_epoch: Option<LeaderEpoch>,
    /// Tells the topic from a deleted one of its name.
    pub topic: Option<TopicId>,
}

impl<W> Partition<W> {
    /// What to hold while the coordinator is asked. `None` if a write of this producer is decided without it.
    pub fn guard(&self, producer: Producer) -> Option<Guard> {
        let epoch = self.replica.admit_write(false).ok()?;
        let is_open = self.log.open_transaction(producer.id).is_some_and(|open| open.producer_epoch == producer.epoch);
        let is_fenced = self.log.producer_epoch(producer.id).is_some_and(|current| current > producer.epoch);
        (!is_open && !is_fenced).then(|| Guard { epoch, end: self.log.end() })
    }

    /// Whether a transactional batch may be appended now. `vouched` is a guard whose coordinator has since said yes.
    pub fn admit_transactional(&self, producer: Producer, vouched: Option<Guard>) -> Result<(), WriteError> {
        let epoch = self.replica.admit_write(false)?;
        if let Some(current) = self.log.producer_epoch(producer.id).filter(|&current| current > producer.epoch) {
            return Err(AppendError::StaleProducerEpoch { current }.into());
        }
        let open = self.log.open_transaction(producer.id);
        if open.is_some_and(|open| open.producer_epoch == producer.epoch) {
            return Ok(());
        }
        // The marker of the transaction before may well arrive meanwhile: its producer is answered without waiting for it.
        let holds = |guard: &Guard| {
            let marker = self.log.last_marker(producer.id).filter(|marker| marker.at >= guard.end);
            guard.epoch == epoch && marker.is_none_or(|it| it.ended_epoch.is_some_and(|ended| ended < producer.epoch))
        };
        if !vouched.as_ref().is_some_and(holds) {
            // Clients retry this, and the coordinator then says what has become of the transaction.
            let why = "the partition changed while the transaction was being verified";
            return Err(WriteError::Refused(ResponseError::NotEnoughReplicas, Some(why.into())));
        }
        if let Some(open) = open {
            let why = format!(
                "the producer's epoch {} has a transaction open from offset {}",
                open.producer_epoch, open.first
            );
            return Err(WriteError::Refused(ResponseError::InvalidTxnState, Some(why)));
        }
        Ok(self.log.check_room_for_transaction()?)
    }

    pub fn append_marker(&mut self, now: Instant, wall: Timestamp, order: Order) -> Result<Appended, WriteError> {
        if order.topic.is_some_and(|topic| topic != self.log.id().topic) {
            return Err(ResponseError::UnknownTopicOrPartition.into());
        }
        self.replica.leading(order.leader_epoch)?;
        let epoch = self.replica.admit_write(true)?;
        self.log.note_committed(self.replica.high_watermark());
        let appended = self.log.append_marker(order.marker, order.decision, epoch, wall)?;
        if !appended.duplicate {
            self.replica.on_leader_append(now, self.log.end());
        }
        Ok(appended)
    }

    pub fn last_stable_offset(&self) -> Offset {
        self.log.last_stable_offset(self.replica.high_watermark())
    }
}
