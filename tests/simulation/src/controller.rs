//! The shipped [`Decider`] on a model of the metadata log.
//!
//! The model keeps what the quorum promises: entries commit in order and for good, an answer waits for its entry, and
//! a failover keeps any prefix of what was in flight. It leaves Raft itself to the controller's own tests.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use highwater_common::config::{ControllerConfig, InternalTopic, NodeConfig};
use highwater_common::control::{
    AlterIsr, CreateTopics, DeleteTopics, ElectLeaders, Election, Layout, NewTopic, Reassign, TopicRef,
};
use highwater_common::metadata::{Cause, Commit, Record};
use highwater_common::{MetadataOffset, NodeId, PartitionId, TopicId};
use highwater_controller::decide::{Decider, Settings};
use rand::Rng;
use uuid::Uuid;

use crate::env::{Env, Event, ms};
use crate::message::{Actor, Call, Message};
use crate::plan::{Bug, Plan, TOPIC_NAME};
use crate::reached::Path;
use crate::story::tell;

const TICK: Duration = ms(100);
/// A broker that is further behind may get a snapshot.
const SNAPSHOT_LAG: usize = 12;

#[derive(Default)]
pub struct Controller {
    log: Vec<Rc<Commit>>,
    active: Option<Spell>,
    /// Until then no controller is active.
    down_until: Duration,
    /// Until then nothing commits, though the active controller goes on deciding.
    pub stalled_until: Duration,
    next_tick: Duration,
}

/// One term of one active controller.
struct Spell {
    decider: Decider,
    in_flight: VecDeque<Entry>,
    /// The long polls of brokers that have all of the log.
    polls: Vec<Call>,
}

struct Entry {
    commits_at: Duration,
    records: Vec<Record>,
    answer: Option<(Call, Message)>,
}

fn settings(plan: &Plan) -> Settings {
    static DEFAULTS: LazyLock<ControllerConfig> = LazyLock::new(|| {
        let pairs = [
            ("process.roles", "controller"),
            ("node.id", "100"),
            ("controller.quorum.voters", "100@127.0.0.1:9093"),
            ("controller.listener.names", "CONTROLLER"),
            ("listeners", "CONTROLLER://127.0.0.1:9093"),
        ];
        NodeConfig::from_pairs(&pairs).expect("the settings are valid").controller.expect("it is a controller")
    });
    let config = ControllerConfig {
        session_timeout: plan.session_timeout,
        min_isr: Some(plan.min_isr),
        leader_rebalance_interval: plan.rebalance_interval,
        offsets_topic: InternalTopic::new(1, plan.replication_factor),
        transactions_topic: InternalTopic::new(1, plan.replication_factor),
        ..DEFAULTS.clone()
    };
    Settings::new(&config, 1)
}

impl Controller {
    pub fn handle(&mut self, env: &mut Env, event: Event) {
        match event {
            Event::Tick => self.tick(env),
            Event::Message(call, Message::FetchMetadata { after }) => self.serve_log(env, call, after),
            Event::Message(call, message) => self.decide(env, call, message),
        }
    }

    /// Ticks come at the decider's pace, and besides whenever an entry is due.
    fn tick(&mut self, env: &mut Env) {
        if env.now >= self.next_tick {
            self.next_tick = env.now + TICK;
            env.schedule(self.next_tick, Actor::Controller, Event::Tick);
            if self.active.is_none() && env.now >= self.down_until {
                tell!(env, "a controller becomes active");
                let decider = Decider::new(env.image().clone(), settings(&env.plan), env.rng.random(), env.instant());
                self.active = Some(Spell { decider, in_flight: VecDeque::new(), polls: Vec::new() });
            }
            self.act(env, |decider, env| {
                decider.tick(env.instant());
                create_topic(decider, env);
            });
        }
        while let Some(spell) = self.active.as_mut().filter(|_| env.now >= self.stalled_until)
            && let Some(Entry { records, answer, .. }) = spell.in_flight.pop_front_if(|it| it.commits_at <= env.now)
        {
            self.commit(env, records);
            answer.into_iter().for_each(|(call, answer)| env.answer(Actor::Controller, call, answer));
        }
    }

    fn decide(&mut self, env: &mut Env, call: Call, request: Message) {
        let Some(spell) = &mut self.active else { return };
        let (decider, now) = (&mut spell.decider, env.instant());
        let answer = match request {
            Message::Register(request) => Message::Registered(decider.register(now, &request)),
            Message::Heartbeat(request) => Message::Heard(decider.heartbeat(now, &request)),
            Message::AlterIsr(request) => {
                let accepted = decider.alter_isr(&request).is_ok_and(|answers| answers[0].is_ok());
                let AlterIsr { proposals, .. } = *request;
                proposals.iter().filter(|_| accepted).for_each(|proposal| env.checker.moves.proposed(proposal));
                Message::IsrAltered { accepted }
            }
            Message::NotListening(broker, epoch) => {
                return self.act(env, |decider, _| decider.connection_refused(broker, epoch));
            }
            other => unreachable!("the controller is sent {other:?}"),
        };
        let records = decider.take_records();
        match answer {
            Message::Heard(Ok(())) if records.is_empty() => env.answer(Actor::Controller, call, answer),
            _ => spell.propose(env, records, Some((call, answer))),
        }
    }

    /// Lets the active controller, if there is one, decide something that nobody waits for.
    fn act(&mut self, env: &mut Env, act: impl FnOnce(&mut Decider, &mut Env)) {
        let Some(spell) = &mut self.active else { return };
        act(&mut spell.decider, env);
        let records = spell.decider.take_records();
        if !records.is_empty() {
            spell.propose(env, records, None);
        }
    }

    fn commit(&mut self, env: &mut Env, records: Vec<Record>) {
        if records.is_empty() {
            return;
        }
        let commit = Rc::new(Commit { offset: MetadataOffset(self.log.len() as u64 + 1), at: env.wall(), records });
        env.checker.metadata_committed(env.now, &commit);
        for call in self.active.iter_mut().flat_map(|spell| spell.polls.drain(..)) {
            env.answer(Actor::Controller, call, Message::Commits(vec![commit.clone()]));
        }
        self.log.push(commit);
    }

    fn serve_log(&mut self, env: &mut Env, call: Call, after: MetadataOffset) {
        let Some(spell) = &mut self.active else { return };
        let missing = &self.log[after.0 as usize..];
        if missing.is_empty() {
            spell.polls.retain(|poll| poll.caller != call.caller);
            spell.polls.push(call);
        } else if missing.len() > SNAPSHOT_LAG && !env.one_in(4) {
            env.answer(Actor::Controller, call, Message::Snapshot(Box::new(env.image().clone())));
        } else {
            // A broker that gets only a part acts on metadata that has long been overtaken.
            let count = if env.one_in(3) { env.rng.random_range(1..=missing.len()) } else { missing.len() };
            env.answer(Actor::Controller, call, Message::Commits(missing[..count].to_vec()));
        }
    }

    /// Ends the spell. Some of its entries commit, and nobody hears of it.
    pub fn fail_over(&mut self, env: &mut Env, next_at: Duration) {
        self.down_until = next_at;
        let Some(spell) = self.active.take() else { return };
        let is_moving = env.image().reassigning().next().is_some();
        env.checker.reached.note_if(is_moving, Path::FailoverInMove);
        let kept = env.rng.random_range(0..=spell.in_flight.len());
        for (nth, Entry { records, .. }) in spell.in_flight.into_iter().enumerate() {
            if nth < kept {
                self.commit(env, records);
            } else {
                env.checker.reached.note_if(!records.is_empty(), Path::DecisionLost);
            }
        }
    }

    /// Takes a broker for dead, whether it is or not.
    pub fn fence(&mut self, env: &mut Env, broker: NodeId) {
        self.act(env, |decider, _| {
            if let Some(epoch) = decider.image().broker(broker).map(|broker| broker.epoch) {
                decider.connection_refused(broker, epoch);
            }
        });
    }

    pub fn elect_preferred_leaders(&mut self, env: &mut Env) {
        let request = ElectLeaders { election: Election::Preferred, partitions: None };
        self.act(env, |decider, env| drop(decider.elect_leaders(env.instant(), &request)));
    }

    /// Asks for a move as a Kafka client does, or else as a plan does. `None` cancels.
    pub fn reassign(&mut self, env: &mut Env, id: PartitionId, to: Option<Vec<NodeId>>) {
        if let Some(to) = to.as_ref().filter(|_| env.bug == Some(Bug::RemoveBeforeAdding)) {
            return self.replace_replicas(env, id, to);
        }
        self.act(env, |decider, env| {
            let Some(topic) = decider.image().topic(id.topic).map(|topic| topic.name.to_string()) else { return };
            match (env.one_in(2), to) {
                (true, to) => {
                    let (request, moves) = (Uuid::from_u128(env.mint().into()), vec![(topic, id.index, to)]);
                    decider.reassign(&Reassign { request, moves, may_change_replication_factor: true });
                }
                (false, Some(to)) => drop(decider.start_move(id, &to, None)),
                (false, None) => decider.cancel_move(id),
            }
        });
    }

    /// [`Bug::RemoveBeforeAdding`]: a record that the decider would never write, put in between two spells.
    fn replace_replicas(&mut self, env: &mut Env, id: PartitionId, to: &[NodeId]) {
        self.fail_over(env, env.now);
        let Some(mut state) = env.image().partition(id).cloned() else { return };
        if state.leader.is_some_and(|leader| to.contains(&leader)) && state.reassignment.is_none() {
            state.isr.retain(|member| to.contains(member));
            (state.replicas, state.elr, state.last_known, state.offline) =
                (to.into(), Default::default(), Default::default(), Default::default());
            state.leader_epoch.0 += 1;
            state.partition_epoch.0 += 1;
            self.commit(env, vec![Record::ChangePartition { id, state, cause: Cause::Reassignment }]);
        }
    }

    /// It is made again in the same entry, or at the next tick.
    pub fn delete_topic(&mut self, env: &mut Env) {
        self.act(env, |decider, env| {
            let request = Uuid::from_u128(env.mint().into());
            decider.delete_topics(&DeleteTopics { request, topics: vec![TopicRef::Name(TOPIC_NAME.into())] });
            if env.one_in(2) {
                create_topic(decider, env);
            }
        });
    }
}

impl Spell {
    fn propose(&mut self, env: &mut Env, records: Vec<Record>, answer: Option<(Call, Message)>) {
        let commits_at = env.later(Duration::ZERO..env.plan.latency);
        env.schedule(commits_at, Actor::Controller, Event::Tick);
        self.in_flight.push_back(Entry { commits_at, records, answer });
    }
}

/// It is refused until enough brokers have come, and asked for again at the next tick.
///
/// Its id is minted as the producers' values are, so any value that is lower was written to an earlier topic.
fn create_topic(decider: &mut Decider, env: &mut Env) {
    if decider.image().topic_named(TOPIC_NAME).is_none() {
        let (id, plan) = (TopicId(Uuid::from_u128(env.mint().into())), &env.plan);
        let (partitions, replication_factor) = (Some(plan.partitions), Some(plan.replication_factor));
        let layout = Layout::Placed { partitions, replication_factor };
        let topic = NewTopic { id, name: TOPIC_NAME.into(), layout, settings: plan.topic_settings() };
        decider.create_topics(&CreateTopics { topics: vec![topic], validate_only: false });
    }
}
