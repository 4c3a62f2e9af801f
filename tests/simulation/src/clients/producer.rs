//! Producers: an idempotent one with `acks=all`, which retries until it is acknowledged, and a plain one with `acks=1`.

use std::collections::VecDeque;

use bytes::Bytes;
use highwater_common::{PartitionId, ProducerId};
use highwater_wire::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError;
use rand::Rng;

use super::{Route, Work};
use crate::env::{Env, Pending};
use crate::message::{Actor, Call, Message};

/// As many as a log remembers of one producer.
const MAX_IN_FLIGHT: usize = 5;

pub struct Producer {
    partition: PartitionId,
    route: Route,
    identity: Option<Identity>,
    /// From the oldest that is not acknowledged.
    window: VecDeque<Batch>,
}

struct Identity {
    id: ProducerId,
    next_sequence: i32,
    /// A log takes any sequence from a stranger, and this network reorders where a connection would not. So the first
    /// batch travels alone.
    is_known: bool,
}

struct Batch {
    bytes: Bytes,
    values: Vec<Option<u64>>,
    sent: Option<Pending>,
    is_done: bool,
}

/// Gives the record's value.
pub fn push_record(env: &mut Env, builder: &mut BatchBuilder) -> Option<u64> {
    // The keys in use drift, so that a deleted one often stays deleted.
    let key = (env.now.as_millis() as u32 / 150 + env.rng.random_range(0..4)).to_be_bytes();
    let value = Some(env.mint()).filter(|_| !(env.plan.compacts && env.one_in(3)));
    builder.push(
        env.wall(),
        env.plan.compacts.then_some(&key),
        value.map(u64::to_be_bytes).as_ref().map(|it| &it[..]),
        &[],
    );
    value
}

impl Producer {
    pub fn plain(partition: PartitionId) -> Self {
        Self { partition, route: Route::default(), identity: None, window: VecDeque::new() }
    }

    pub fn idempotent(env: &mut Env, partition: PartitionId) -> Self {
        let identity = Identity { id: ProducerId(env.mint() as i64), next_sequence: 0, is_known: false };
        Self { identity: Some(identity), ..Self::plain(partition) }
    }

    fn next_batch(&mut self, env: &mut Env) -> Batch {
        let mut values = Vec::new();
        let mut builder = BatchBuilder::new(Codec::None);
        for _ in 0..env.rng.random_range(1..=2) {
            values.push(push_record(env, &mut builder));
        }
        if let Some(identity) = &mut self.identity {
            builder = builder.producer(identity.id, 0, identity.next_sequence);
            identity.next_sequence += values.len() as i32;
        }
        Batch { bytes: builder.finish(), values, sent: None, is_done: false }
    }
}

impl Work for Producer {
    fn act(&mut self, env: &mut Env, me: Actor, may_start: bool) {
        for batch in &mut self.window {
            if batch.sent.take_if(|sent| sent.deadline <= env.now).is_some() {
                self.route.forget();
            }
        }
        let room = if self.identity.as_ref().is_some_and(|it| it.is_known) { MAX_IN_FLIGHT } else { 1 };
        if may_start && self.window.len() < room {
            let batch = self.next_batch(env);
            self.window.push_back(batch);
        }
        let Some(leader) = self.route.leader(env, self.partition) else { return };
        let (partition, acks_all) = (self.partition, self.identity.is_some());
        for batch in self.window.iter_mut().filter(|batch| batch.sent.is_none() && !batch.is_done) {
            batch.sent =
                Some(env.call(me, leader, Message::Produce { partition, batch: batch.bytes.clone(), acks_all }));
        }
    }

    fn receive(&mut self, env: &mut Env, call: Call, answer: Message) -> bool {
        let is_answered = |batch: &&mut Batch| batch.sent.is_some_and(|sent| sent.call == call);
        let Some(batch) = self.window.iter_mut().find(is_answered) else { return false };
        batch.sent = None;
        match answer {
            Message::Produced { base } => {
                batch.is_done = true;
                if let Some(identity) = &mut self.identity {
                    identity.is_known = true;
                    env.checker.acknowledged(self.partition, base, &batch.values);
                }
                while self.window.pop_front_if(|batch| batch.is_done).is_some() {}
                return true;
            }
            // Within the promise a retry must get through in the end. Beyond it, the sequence may have a gap for good.
            Message::Refused(ResponseError::OutOfOrderSequenceNumber)
                if self.identity.as_ref().is_some_and(|it| env.checker.may_forget(self.partition, it.id)) =>
            {
                *self = Self::idempotent(env, self.partition);
            }
            _ => self.route.forget(),
        }
        false
    }
}
