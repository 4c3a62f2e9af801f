//! A consumer that reads one partition from the latest epoch's leader, and now and then goes back to read again.

use highwater_broker::partition::Cursor;
use highwater_common::{LeaderEpoch, Offset, PartitionId};
use highwater_wire::batch;
use kafka_protocol::ResponseError;

use super::Work;
use crate::check::parse;
use crate::env::{Env, Pending};
use crate::message::{Actor, Call, Fetch, Message};
use crate::reached::Path;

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
        let request = Message::Fetch(Fetch { partition: self.partition, cursor, stated: None });
        self.pending = state.leader.map(|leader| env.call(me, Actor::Broker(leader), request));
    }

    fn receive(&mut self, env: &mut Env, call: Call, answer: Message) -> bool {
        if self.pending.take_if(|pending| pending.call == call).is_none() {
            return false;
        }
        match answer {
            Message::Records { batches, .. } => {
                parse(&batches).iter().for_each(|record| env.checker.consumed(self.partition, record));
                let Some(last) = batch::batches(&batches).flatten().last() else { return false };
                (self.position, self.last_epoch) = (last.header.next_offset(), Some(last.header.leader_epoch));
                return true;
            }
            Message::Outrun { log_start, .. } => {
                env.checker.reached.note_if(self.last_epoch.is_some(), Path::ConsumerOvertaken);
                (self.position, self.last_epoch) = (log_start, None);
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
