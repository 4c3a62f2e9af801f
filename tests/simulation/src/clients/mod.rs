//! The workload. Each client tells the checkers what it was told, and when it last got on.

mod consumer;
mod group;
mod producer;

use std::time::Duration;

use highwater_common::PartitionId;

use self::consumer::Consumer;
use self::group::Committer;
use self::producer::Producer;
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
    work: Box<dyn Work>,
    /// The longest pause between two of its turns.
    pace: Duration,
}

impl Client {
    pub fn all(env: &mut Env) -> Vec<Self> {
        let client =
            |name: String, pace, work: Box<dyn Work>| Self { name, last_success: Duration::ZERO, work, pace: ms(pace) };
        let mut all = vec![client("the group".into(), 200, Box::<Committer>::default())];
        for id @ PartitionId { index, .. } in env.plan.partition_ids() {
            let pace = 70 * env.plan.partitions as u64;
            all.push(client(
                format!("the acks=all producer of {index}"),
                pace,
                Box::new(Producer::idempotent(env, id)),
            ));
            all.push(client(format!("the acks=1 producer of {index}"), 2 * pace, Box::new(Producer::plain(id))));
            all.push(client(format!("the consumer of {index}"), 2 * pace, Box::new(Consumer::new(id))));
        }
        all
    }

    pub fn handle(&mut self, env: &mut Env, me: Actor, event: Event, may_start: bool) {
        match event {
            Event::Tick => {
                env.tick_within(me, ms(1)..self.pace);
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
