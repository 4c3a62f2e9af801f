//! A consumer that reads one partition from the latest epoch's leader, and now and then goes back to read again.

use highwater_broker::partition::Cursor;
use highwater_common::{LeaderEpoch, Offset, PartitionId};
use kafka_protocol::ResponseError;

use super::Work;
use crate::check::parse;
use crate::env::{Env, Pending};
use crate::message::{Actor, Call, Fetch, Message};

pub struct Consumer {
    partition: PartitionId,
    position: Offset,
    last_epoch: Option<LeaderEpoch>,
    pending: Option<Pending>,
}

impl Consumer {
    pub fn new(partition: PartitionId) -> Self {
        Self { partition, position: Offset(0), last_epoch: None, pending: None }
    }
}

impl Work for Consumer {
    fn act(&mut self, env: &mut Env, me: Actor, _: bool) {
        if self.pending.is_some_and(|pending| env.now < pending.deadline) {
            return;
        }
        if env.one_in(40) {
            *self = Self::new(self.partition);
        }
        let Some(state) = env.image().partition(self.partition) else { return };
        let cursor =
            Cursor { offset: self.position, leader_epoch: Some(state.leader_epoch), last_epoch: self.last_epoch };
        let request = Message::Fetch(Fetch { partition: self.partition, cursor, stated_under: None });
        self.pending = state.leader.map(|leader| env.call(me, Actor::Broker(leader), request));
    }

    fn receive(&mut self, env: &mut Env, call: Call, answer: Message) -> bool {
        if self.pending.take_if(|pending| pending.call == call).is_none() {
            return false;
        }
        match answer {
            Message::Records { batches, .. } => {
                for record in parse(&batches) {
                    env.checker.consumed(self.partition, &record);
                    (self.position, self.last_epoch) = (record.offset + 1, Some(record.epoch));
                }
                return !batches.is_empty();
            }
            Message::Diverging(_) | Message::Refused(ResponseError::OffsetOutOfRange) => {
                env.checker.consumer_turned_back(self.partition, self.position);
                *self = Self::new(self.partition);
            }
            _ => {}
        }
        false
    }
}
