//! The workload. Each client tells the checkers what it was told, and when it last got on.

mod consumer;
mod deleter;
mod group;
mod producer;
mod transactor;

use std::time::Duration;

use highwater_broker::partition::Isolation;
use highwater_common::{PartitionId, TopicId};
use uuid::Uuid;

use self::consumer::Consumer;
use self::deleter::Deleter;
use self::group::Committer;
use self::producer::Producer;
use self::transactor::Transactor;
use crate::env::{Env, Event, ms};
use crate::message::{Actor, Call, Message};

trait Work {
    /// Sends what is due. Without `may_start`, it only finishes what it has begun.
    fn act(&mut self, env: &mut Env, me: Actor, may_start: bool);
    /// Says whether the answer is a success that it was waiting for.
    fn receive(&mut self, env: &mut Env, call: Call, answer: Message) -> bool;
}

pub struct Client {
    pub name: String,
    pub last_success: Duration,
    /// Whether a transaction that never ends would stop it.
    pub needs_transactions: bool,
    work: Box<dyn Work>,
    /// The partition that it works on, and how it starts over when the topic is made again.
    subject: Option<(PartitionId, Start)>,
    /// The longest pause between two of its turns.
    pace: Duration,
}

type Start = fn(&mut Env, PartitionId) -> Box<dyn Work>;

impl Client {
    pub fn all(env: &mut Env) -> Vec<Self> {
        let client = |name, pace, work, subject| Self {
            name,
            last_success: Duration::ZERO,
            needs_transactions: false,
            work,
            subject,
            pace: ms(pace),
        };
        let mut all = vec![client("the group".into(), 200, Box::<Committer>::default() as _, None)];
        let kinds: [(&str, u64, Start); 4] = [
            ("acks=all producer", 70, |env, id| Box::new(Producer::idempotent(env, id))),
            ("acks=1 producer", 140, |_, id| Box::new(Producer::plain(id))),
            ("consumer", 140, |_, id| Box::new(Consumer::new(id, Isolation::Uncommitted))),
            ("deleter", 700, |_, id| Box::new(Deleter(id))),
        ];
        for index in 0..env.plan.partitions {
            // No topic has this id, so they wait for the first.
            let id = PartitionId { topic: TopicId(Uuid::nil()), index };
            for (kind, pace, start) in kinds.into_iter().take(if env.plan.deletes_records { 4 } else { 3 }) {
                let pace = pace * env.plan.partitions as u64;
                all.push(client(format!("the {kind} of {index}"), pace, start(env, id), Some((id, start))));
            }
            if env.plan.transacts {
                let start: Start = |_, id| Box::new(Consumer::new(id, Isolation::Committed));
                let reader = client(
                    format!("the reader of committed records of {index}"),
                    140,
                    start(env, id),
                    Some((id, start)),
                );
                all.push(Self { needs_transactions: true, ..reader });
            }
        }
        for (id, bumps) in [("new", true), ("old", false)].into_iter().filter(|_| env.plan.transacts) {
            let producer =
                client(format!("the {id} transactional producer"), 30, Box::new(Transactor::new(id, bumps)), None);
            all.push(Self { needs_transactions: true, ..producer });
        }
        all
    }

    pub fn handle(&mut self, env: &mut Env, me: Actor, event: Event, may_start: bool) {
        match event {
            Event::Tick => {
                env.tick_within(me, ms(1)..self.pace);
                if let Some((id, start)) = &mut self.subject
                    && let Some(current) = env.partition_id(id.index).filter(|current| current != id)
                {
                    (*id, self.work) = (current, start(env, current));
                }
                self.work.act(env, me, may_start);
            }
            Event::Message(call, answer) => {
                if self.work.receive(env, call, answer) {
                    self.last_success = env.now;
                }
            }
        }
    }
}

/// A client's idea of who leads. It keeps that until a call fails, and so it also talks to deposed leaders.
#[derive(Default)]
struct Route(Option<Actor>);

impl Route {
    fn leader(&mut self, env: &Env, id: PartitionId) -> Option<Actor> {
        self.0 = self.0.or_else(|| env.image().partition(id)?.leader.map(Actor::Broker));
        self.0
    }

    fn forget(&mut self) {
        self.0 = None;
    }
}
