//! A consumer that reads one partition from the latest epoch's leader, and now and then goes back to read again.

use std::collections::BTreeSet;

use highwater_broker::partition::{Cursor, Isolation};
use highwater_common::{LeaderEpoch, Offset, PartitionId};
use highwater_log::Aborted;
use highwater_wire::batch;
use kafka_protocol::ResponseError;

use super::Work;
use crate::check::{Kind, parse};
use crate::env::{Env, Pending};
use crate::message::{Actor, Call, Fetch, Message};
use crate::reached::Path;

pub struct Consumer {
    partition: PartitionId,
    isolation: Isolation,
    position: Offset,
    last_epoch: Option<LeaderEpoch>,
    pending: Option<Pending>,
}

impl Consumer {
    pub fn new(partition: PartitionId, isolation: Isolation) -> Self {
        Self { partition, isolation, position: Offset(0), last_epoch: None, pending: None }
    }
}

impl Consumer {
    /// Skips what Kafka's clients would, and has the checkers judge each record that it shows or skips.
    fn sift(&self, env: &mut Env, batches: &[u8], mut listed: Vec<Aborted>) {
        let mut skipped = BTreeSet::new();
        for record in parse(batches) {
            skipped.extend(listed.extract_if(.., |it| it.first <= record.offset).map(|it| it.producer));
            match (record.kind, record.producer) {
                (Kind::Marker { commits: false }, Some(producer)) => drop(skipped.remove(&producer)),
                (Kind::Transactional, Some(producer)) if record.offset >= self.position => {
                    env.checker.read_committed(self.partition, &record, !skipped.contains(&producer));
                }
                _ => {}
            }
        }
    }
}

impl Work for Consumer {
    fn act(&mut self, env: &mut Env, me: Actor, _: bool) {
        if self.pending.is_some_and(|pending| env.now < pending.deadline) {
            return;
        }
        if env.one_in(40) {
            *self = Self::new(self.partition, self.isolation);
        }
        let Some(state) = env.image().partition(self.partition) else { return };
        let cursor =
            Cursor { offset: self.position, leader_epoch: Some(state.leader_epoch), last_epoch: self.last_epoch };
        let request =
            Message::Fetch(Fetch { partition: self.partition, cursor, isolation: self.isolation, stated: None });
        self.pending = state.leader.map(|leader| env.call(me, Actor::Broker(leader), request));
    }

    fn receive(&mut self, env: &mut Env, call: Call, answer: Message) -> bool {
        if self.pending.take_if(|pending| pending.call == call).is_none() {
            return false;
        }
        if let Message::StableRecords { batches, aborted } = &answer {
            self.sift(env, batches, aborted.clone());
        }
        match answer {
            Message::Records { batches, .. } | Message::StableRecords { batches, .. } => {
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
                *self = Self::new(self.partition, self.isolation);
            }
            _ => {}
        }
        false
    }
}
