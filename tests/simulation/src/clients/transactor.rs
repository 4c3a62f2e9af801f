//! A transactional producer, of either generation of the protocol. Each transaction writes to the topic's partitions
//! and commits an offset. Now and then it aborts, gives up on a write, starts over as after a crash, or hangs.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use highwater_common::{LeaderEpoch, PartitionId};
use highwater_coordinator::Producer;
use highwater_coordinator::transactions::{Partitions, Request, Response};
use highwater_wire::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::producer::push_record;
use super::{Route, Work};
use crate::env::{Env, Pending, ms, offsets_partition, transactions_partition};
use crate::message::{Actor, Call, Content, Message, Write};

const TIMEOUT: Duration = ms(1_200);

pub struct Transactor {
    id: StrBytes,
    bumps: bool,
    producer: Option<Producer>,
    sequences: BTreeMap<PartitionId, i32>,
    /// What is left of the present transaction, or of the start, each with the partition whose leader it goes to.
    steps: VecDeque<(PartitionId, Message)>,
    /// The checkers' number for the present transaction.
    transaction: usize,
    routes: BTreeMap<PartitionId, Route>,
    pending: Option<Pending>,
    hangs_until: Duration,
}

impl Transactor {
    pub fn new(id: &'static str, bumps: bool) -> Self {
        let (producer, sequences, steps, transaction, routes, pending, hangs_until) = Default::default();
        Self { id: id.into(), bumps, producer, sequences, steps, transaction, routes, pending, hangs_until }
    }

    fn start_over(&mut self) {
        (self.producer, self.pending) = (None, None);
        self.steps.clear();
    }

    fn coordinate(&self, env: &Env, request: Request) -> Option<(PartitionId, Message)> {
        Some((transactions_partition(env.image())?, Message::Coordinate { id: self.id.clone(), request, about: None }))
    }

    fn end(&self, env: &Env, producer: Producer, commits: bool) -> Option<(PartitionId, Message)> {
        self.coordinate(env, Request::End { producer, commits, bumps_epoch: self.bumps })
    }

    fn plan(&mut self, env: &mut Env) -> Option<()> {
        let offsets = offsets_partition(env.image())?;
        let Some(producer) = self.producer else {
            self.steps
                .push_back(self.coordinate(env, Request::Init { timeout_ms: TIMEOUT.as_millis() as i32, held: None })?);
            self.steps.push_back((offsets, Message::FetchStableOffset(self.id.clone(), LeaderEpoch(0))));
            return Some(());
        };
        let mut writes = Vec::new();
        for index in (0..env.plan.partitions).chain([0]) {
            let partition = env.partition_id(index)?;
            writes.extend((!env.one_in(3)).then_some(partition));
        }
        let offset = env.mint() as i64;
        self.transaction = env.checker.transactions.begun(&self.id, offset);
        for partition in writes.into_iter().chain([offsets]) {
            if !self.bumps {
                let topic = StrBytes::from_string(env.image().topic(partition.topic)?.name.to_string());
                let request = Request::Add(producer, Partitions::from([(topic, [partition.index].into())]));
                self.steps.push_back(self.coordinate(env, request)?);
            }
            let content = if partition == offsets {
                Content::Offset(offset)
            } else {
                let sequence = self.sequences.entry(partition).or_default();
                let mut builder =
                    BatchBuilder::new(Codec::None).producer(producer.id, producer.epoch, *sequence).transactional();
                *sequence += 1;
                push_record(env, &mut builder);
                Content::Batch(builder.finish())
            };
            self.steps.push_back((
                partition,
                Message::Write(Write { partition, id: self.id.clone(), producer, adds: self.bumps, content }),
            ));
        }
        let commits = !env.one_in(3);
        self.steps.push_back(self.end(env, producer, commits)?);
        Some(())
    }

    /// Something that no application should do, and some do.
    fn misbehave(&mut self, env: &mut Env) {
        if env.one_in(3) {
            self.hangs_until = env.later(TIMEOUT / 2..TIMEOUT * 2).min(env.plan.calm_at);
        } else if let (Some(producer), Some((_, Message::Write(_))), false) =
            (self.producer, self.steps.front(), env.one_in(3))
        {
            // It aborts with the write in flight, and then needs a new epoch, since its sequences are in doubt.
            self.start_over();
            self.steps.extend(self.end(env, producer, false));
        } else {
            self.start_over();
        }
    }
}

impl Work for Transactor {
    fn act(&mut self, env: &mut Env, me: Actor, may_start: bool) {
        if self.pending.take_if(|pending| pending.deadline <= env.now).is_some() {
            self.routes.clear();
        }
        if !env.is_calm() && env.one_in(60) {
            self.misbehave(env);
        }
        if self.steps.is_empty() && may_start {
            self.plan(env);
        }
        let Some((partition, message)) =
            self.steps.front_mut().filter(|_| self.pending.is_none() && env.now >= self.hangs_until)
        else {
            return;
        };
        let Some(state) = env.image().partition(*partition) else { return self.start_over() };
        match message {
            Message::FetchStableOffset(_, epoch) => *epoch = state.leader_epoch,
            Message::Coordinate { request: Request::End { commits: true, .. }, .. } => {
                env.checker.transactions.commit_asked(self.transaction)
            }
            _ => {}
        }
        if let Some(leader) = self.routes.entry(*partition).or_default().leader(env, *partition) {
            self.pending = Some(env.call(me, leader, message.clone()));
        }
    }

    fn receive(&mut self, env: &mut Env, call: Call, answer: Message) -> bool {
        if self.pending.take_if(|pending| pending.call == call).is_none() {
            return false;
        }
        if let Message::Refused(error) = answer {
            self.routes.clear();
            if !error.is_retriable() && error != ResponseError::ConcurrentTransactions {
                self.start_over();
            }
            return false;
        }
        let (partition, asked) = self.steps.pop_front().expect("it has been sent");
        match (asked, answer) {
            (Message::Write(_), Message::Produced { base }) => {
                env.checker.transactions.written(self.transaction, partition, base)
            }
            (_, Message::OffsetFetched(_, offset)) => env.checker.stable_offset_fetched(&self.id, offset),
            (Message::Coordinate { request, .. }, Message::Coordinated(Response::Producer(next))) => {
                env.checker.transactions.moved_on(call);
                let is_init = matches!(request, Request::Init { .. });
                if (is_init || self.producer.is_some()) && self.producer.replace(next) != Some(next) {
                    self.sequences.clear();
                }
                if let Request::End { commits: true, .. } = request {
                    env.checker.transactions.commit_acknowledged(self.transaction);
                    return true;
                }
            }
            _ => {}
        }
        false
    }
}
