//! One seed from start to end: faults under load, then calm, in which the cluster must heal, serve and come to rest.

use std::time::Duration;

use highwater_common::PartitionId;
use highwater_common::metadata::Partition;
use highwater_log::Log;

use crate::check::{Checker, Rule};
use crate::clients::Client;
use crate::controller::Controller;
use crate::env::{Env, Event, ms};
use crate::faults::Faults;
use crate::machine::Machine;
use crate::message::Actor;
use crate::plan::Bug;
use crate::reached::Path;
use crate::story::tell;

/// How long after the last fault everything must be over.
const PATIENCE: Duration = Duration::from_secs(60);
/// The same with a planted bug. Those that stop progress would spend most of the tests' time on waiting.
const PATIENCE_WITH_A_BUG: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Faults,
    /// Until every move has ended, and every replica is in its ISR.
    Healing,
    /// Until every client has succeeded since the given time.
    Serving(Duration),
    /// Until all that was written is committed, and all that was deleted is gone.
    Resting,
    Over,
}

pub struct World {
    env: Env,
    controller: Controller,
    machines: Vec<Machine>,
    clients: Vec<Client>,
    faults: Faults,
    phase: Phase,
}

impl World {
    pub fn new(seed: u64, bug: Option<Bug>, waived: &'static [Rule]) -> Self {
        let mut env = Env::new(seed, bug, waived);
        tell!(env, "seed {seed}: {:?}", env.plan);
        let machines: Vec<_> = env.plan.broker_ids().map(|id| Machine::new(&mut env, id)).collect();
        let (clients, faults) = (Client::all(&mut env), Faults::draw(&mut env));
        env.schedule(Duration::ZERO, Actor::Controller, Event::Tick);
        for actor in env.plan.broker_ids().map(Actor::Broker).chain((0..clients.len()).map(Actor::Client)) {
            env.tick_within(actor, ms(0)..ms(100));
        }
        Self { env, controller: Controller::default(), machines, clients, faults, phase: Phase::Faults }
    }

    /// With `traces`, the story has every message too.
    pub fn run(mut self, traces: bool) -> Checker {
        self.env.checker.reached.note(Path::Seed);
        while self.phase != Phase::Over && self.env.checker.objection.is_none() {
            let env = &mut self.env;
            let (actor, event) = env.next();
            env.checker.reached.note(Path::Event);
            if let (true, Event::Message(call, message)) = (traces, &event) {
                tell!(env, "    {actor:?} gets call {} of {:?}: {message:?}", call.id, call.caller);
            }
            let may_start = match self.phase {
                Phase::Faults | Phase::Serving(_) => true,
                Phase::Healing => !env.plan.heals_idle,
                Phase::Resting | Phase::Over => false,
            };
            match actor {
                Actor::Controller => self.controller.handle(env, event),
                Actor::Broker(id) => self.machines[id.0 as usize].handle(env, event),
                Actor::Client(nth) => self.clients[nth].handle(env, actor, event, may_start),
            }
            if !env.is_calm() && env.now >= self.faults.next_at {
                self.faults.strike(env, &mut self.controller, &mut self.machines);
            } else if env.is_calm() && actor == Actor::Controller {
                self.advance();
            }
        }
        self.env.checker
    }

    fn advance(&mut self) {
        let (obstacle, next) = match self.phase {
            Phase::Faults => (self.machines.iter().any(Machine::is_doomed).then(|| "a death".into()), Phase::Healing),
            Phase::Healing => (self.short_isr(), Phase::Serving(self.env.now)),
            Phase::Serving(since) => {
                let is_promised = |it: &&Client| !it.needs_transactions || self.env.checker.promises_transactions();
                let stuck = self.clients.iter().filter(is_promised).find(|client| client.last_success <= since);
                (stuck.map(|client| client.name.clone()), Phase::Resting)
            }
            Phase::Resting | Phase::Over => {
                (self.short_isr().or_else(|| self.stray_folder()).or_else(|| self.audit_if_at_rest()), Phase::Over)
            }
        };
        match obstacle {
            None => {
                tell!(self.env, "on to {next:?}");
                self.phase = next;
            }
            Some(obstacle)
                if self.env.now > self.env.plan.calm_at + self.env.bug.map_or(PATIENCE, |_| PATIENCE_WITH_A_BUG) =>
            {
                self.env.checker.object(Rule::Progress, format!("{:?} still waits for {obstacle}", self.phase));
                self.phase = Phase::Over;
            }
            Some(_) => {}
        }
    }

    fn short_isr(&self) -> Option<String> {
        let is_short = |state: &Partition| state.isr.len() < state.replicas.len() || state.reassignment.is_some();
        let short = self.env.image().topics().find(|topic| topic.partitions.iter().any(is_short));
        let missing = self.env.partition_id(0).is_none().then(|| "the topic to be created".into());
        missing.or(short.map(|topic| format!("the ISRs and moves of {}", topic.name)))
    }

    fn stray_folder(&self) -> Option<String> {
        let stray = |it: &Machine| Some(format!("broker {} to delete {}", it.id, it.stray_folder(self.env.image())?));
        self.machines.iter().find_map(stray)
    }

    fn audit_if_at_rest(&mut self) -> Option<String> {
        let mut audits: Vec<(PartitionId, Vec<&Log>)> = Vec::new();
        for (id, state) in self.env.checker.image().topics().flat_map(|topic| topic.indexed_partitions()) {
            let mut logs: Vec<&Log> = Vec::new();
            for broker in &state.replicas {
                let hosted = self.machines[broker.0 as usize].process.as_ref().and_then(|process| process.hosted(id));
                let at_rest = hosted.map(|hosted| &hosted.partition).filter(|it| {
                    let end = logs.first().map_or(it.log.end(), |first| first.end());
                    (it.log.end(), it.replica.high_watermark()) == (end, end)
                });
                let Some(partition) = at_rest else { return Some(format!("broker {broker} to commit all of {id:?}")) };
                if partition.last_stable_offset() < partition.log.end() && self.env.checker.promises_transactions() {
                    return Some(format!(
                        "broker {broker} to end the transaction at {} of {id:?}",
                        partition.last_stable_offset()
                    ));
                }
                logs.push(&partition.log);
            }
            audits.push((id, logs));
        }
        audits.into_iter().for_each(|(id, logs)| self.env.checker.audit(self.env.now, id, &logs));
        self.env.checker.audit_transactions();
        None
    }
}
