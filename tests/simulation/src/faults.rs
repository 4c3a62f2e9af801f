//! Chooses the next fault and its victim. Each seed uses only some kinds, so that those come often enough to combine.

use std::time::Duration;

use highwater_common::{NodeId, PartitionId};
use rand::Rng;
use rand::seq::{IteratorRandom, SliceRandom};

use crate::controller::Controller;
use crate::env::{Break, Env, ms};
use crate::machine::{Death, Machine};
use crate::message::Actor;
use crate::plan::{Bug, pick};
use crate::reached::Path;
use crate::story::tell;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Die(Death),
    /// Several brokers die within moments, as in a rack that loses power.
    DieTogether,
    /// Every broker loses power, which only `flush.messages=1` is promised to survive.
    Blackout,
    Pause,
    /// One direction of one link.
    BreakLink,
    /// All links of a broker to other brokers, or to the controller, or both, in one direction or both.
    Isolate,
    FenceLiveBroker,
    ElectPreferred,
    ControllerFailover,
    QuorumOutage,
    StallCommits,
    /// Starts a move of any partition, or overrides or cancels one.
    Reassign,
    /// Deletes the topic, often while a broker is away. It is then made again under its name.
    RecreateTopic,
    /// A replica is away for long enough that retention and compaction pass it by. It may be moved off meanwhile, and
    /// added again just before it returns.
    LongAbsence,
}

const ALL: [Fault; 24] = [
    Fault::Die(Death::CleanStop),
    Fault::Die(Death::Kill),
    Fault::Die(Death::DiskFull),
    Fault::Die(Death::FailedSync),
    Fault::Die(Death::PowerCut),
    Fault::Die(Death::PowerCut),
    Fault::Die(Death::Wipe),
    Fault::DieTogether,
    Fault::Pause,
    Fault::BreakLink,
    Fault::BreakLink,
    Fault::Isolate,
    Fault::Isolate,
    Fault::FenceLiveBroker,
    Fault::ElectPreferred,
    Fault::ControllerFailover,
    Fault::QuorumOutage,
    Fault::StallCommits,
    Fault::Die(Death::DeadDisk),
    Fault::Die(Death::FailedSync),
    Fault::Reassign,
    Fault::Reassign,
    Fault::Reassign,
    Fault::RecreateTopic,
];

pub struct Faults {
    kinds: Vec<Fault>,
    /// Whether it lets more replicas lose records than the promise allows.
    is_reckless: bool,
    pub next_at: Duration,
    /// A move back that is to come, and its replicas.
    move_back: Option<(Duration, PartitionId, Vec<NodeId>)>,
}

/// Often a leader, since that is where faults matter most.
fn victim(env: &mut Env) -> NodeId {
    let index = env.rng.random_range(0..env.plan.partitions);
    let led = env.partition_id(index).and_then(|id| env.image().partition(id)?.leader);
    led.filter(|_| env.one_in(3)).unwrap_or_else(|| NodeId(env.rng.random_range(0..env.plan.brokers)))
}

/// When a fault that starts now is over.
fn end(env: &mut Env) -> Duration {
    let longest = pick(&mut env.rng, &[100, 600, 2_000]);
    env.later(ms(0)..ms(longest)).min(env.plan.calm_at)
}

impl Faults {
    pub fn draw(env: &mut Env) -> Self {
        let mut kinds: Vec<_> = ALL.into_iter().filter(|_| env.one_in(2)).collect();
        kinds.push(pick(&mut env.rng, &ALL));
        kinds.extend(env.plan.syncs.then_some(Fault::Blackout));
        kinds.extend((env.plan.compacts || env.plan.retention.is_some()).then_some(Fault::LongAbsence));
        if matches!(env.bug, Some(Bug::RemoveTombstonesAlone | Bug::KeepOutdatedLog)) {
            kinds = vec![Fault::LongAbsence];
        }
        Self { kinds, move_back: None, is_reckless: env.one_in(8), next_at: env.later(ms(0)..ms(1_000)) }
    }

    pub fn strike(&mut self, env: &mut Env, controller: &mut Controller, machines: &mut [Machine]) {
        // Faults come in bursts, so that one lands in the recovery from another.
        let gap = if env.one_in(3) { ms(60) } else { env.plan.fault_gap };
        self.next_at = env.later(ms(0)..gap);
        if let Some((_, id, replicas)) = self.move_back.take_if(|(at, ..)| *at <= env.now) {
            return controller.reassign(env, id, Some(replicas));
        }
        self.next_at = self.move_back.iter().fold(self.next_at, |next, (at, ..)| next.min(*at));
        let (fault, broker, until) = (pick(&mut env.rng, &self.kinds), victim(env), end(env));
        let me = Actor::Broker(broker);
        let others = env.plan.broker_ids().filter(|other| *other != broker).map(Actor::Broker);
        match fault {
            Fault::Die(death) => self.doom(env, machines, broker, death, until),
            Fault::DieTogether => {
                for broker in env.plan.broker_ids() {
                    let (death, until) = (pick(&mut env.rng, &[Death::PowerCut, Death::Kill]), end(env));
                    if !env.one_in(4) {
                        self.doom(env, machines, broker, death, until);
                    }
                }
            }
            Fault::Blackout => {
                let is_everyone = !machines.iter().any(Machine::is_doomed);
                env.checker.reached.note_if(is_everyone, Path::Blackout);
                machines.iter_mut().for_each(|machine| machine.doom(env, Death::PowerCut, until));
            }
            Fault::Pause => {
                tell!(env, "broker {broker} is paused until {until:?}");
                machines[broker.0 as usize].paused_until = until;
            }
            Fault::BreakLink => {
                let peer = others.chain([Actor::Controller]).choose(&mut env.rng).expect("there is a controller");
                let (from, to) = if env.one_in(2) { (me, peer) } else { (peer, me) };
                let holds = env.one_in(2);
                break_link(env, Break { from, to, until, holds });
            }
            Fault::Isolate => {
                let [(brokers, control), (outward, inward)] =
                    [(); 2].map(|()| pick(&mut env.rng, &[(true, true), (true, false), (false, true)]));
                let holds = env.one_in(3);
                for peer in others.filter(|_| brokers).chain(control.then_some(Actor::Controller)) {
                    for (from, to) in
                        [outward.then_some((me, peer)), inward.then_some((peer, me))].into_iter().flatten()
                    {
                        break_link(env, Break { from, to, until, holds });
                    }
                }
            }
            Fault::FenceLiveBroker => {
                tell!(env, "the controller takes broker {broker} for dead");
                controller.fence(env, broker);
            }
            Fault::ElectPreferred => controller.elect_preferred_leaders(env),
            Fault::ControllerFailover | Fault::QuorumOutage => {
                let until = if matches!(fault, Fault::QuorumOutage) { until } else { env.now };
                tell!(env, "no controller is active until {until:?}");
                controller.fail_over(env, until);
            }
            Fault::StallCommits => {
                tell!(env, "no metadata commits until {until:?}");
                controller.stalled_until = until;
            }
            Fault::Reassign => {
                reassign(env, controller);
                // A move takes moments, and the next fault should land in it.
                self.next_at = self.next_at.min(env.later(ms(0)..ms(300)));
            }
            // Seldom, so that most topics live long enough to meet the other faults.
            Fault::RecreateTopic if env.one_in(3) => {
                if env.one_in(2) {
                    self.doom(env, machines, broker, Death::Kill, until);
                }
                controller.delete_topic(env);
            }
            Fault::RecreateTopic => {}
            Fault::LongAbsence => self.send_away(env, controller, machines),
        }
    }

    fn send_away(&mut self, env: &mut Env, controller: &mut Controller, machines: &mut [Machine]) {
        let Some(id) = env.partition_id(0).filter(|_| self.move_back.is_none()) else { return };
        let replicas = env.image().partition(id).expect("the topic exists").target().to_vec();
        let (away, until) = (pick(&mut env.rng, &replicas), env.later(ms(1_500)..ms(3_500)).min(env.plan.calm_at));
        self.doom(env, machines, away, Death::Kill, until);
        let others = Vec::from_iter(replicas.iter().copied().filter(|replica| *replica != away));
        if !others.is_empty() && env.one_in(2) {
            controller.reassign(env, id, Some(others));
            let at = until.saturating_sub(ms(200));
            (self.move_back, self.next_at) = (Some((at, id, replicas)), self.next_at.min(at));
        }
    }

    /// A death that might take a partition beyond the promise becomes a kill, so that most runs stay fully judged.
    fn doom(&self, env: &mut Env, machines: &mut [Machine], broker: NodeId, death: Death, restart_at: Duration) {
        let is_loser = |it: &&Machine| it.id == broker || it.is_at_risk(&env.plan) || env.checker.has_losses(it.id);
        // A move to fewer replicas lowers the minimum.
        let minimums = env.image().topics().flat_map(|topic| &topic.partitions).map(|state| state.min_isr);
        let min_isr = minimums.fold(env.plan.min_isr, u16::min);
        let is_affordable = self.is_reckless || machines.iter().filter(is_loser).count() < min_isr.into();
        let death = if is_affordable || !death.may_lose_committed(&env.plan) { death } else { Death::Kill };
        machines[broker.0 as usize].doom(env, death, restart_at);
    }
}

fn reassign(env: &mut Env, controller: &mut Controller) {
    let image = env.checker.image();
    let running = image.reassigning().choose(&mut env.rng).filter(|_| env.rng.random());
    let any = image.topics().flat_map(|topic| topic.indexed_partitions()).map(|(id, _)| id).choose(&mut env.rng);
    let Some(id) = running.or(any) else { return };
    let mut to = Vec::from_iter(env.plan.broker_ids());
    to.shuffle(&mut env.rng);
    to.truncate((env.plan.replication_factor + pick(&mut env.rng, &[-1, 0, 0, 0, 1])).max(1) as usize);
    let cancels = running.is_some() && !env.one_in(3);
    controller.reassign(env, id, (!cancels).then_some(to));
}

fn break_link(env: &mut Env, link: Break) {
    let Break { from, to, until, holds } = link;
    tell!(env, "messages from {from:?} to {to:?} are {} until {until:?}", if holds { "held" } else { "dropped" });
    env.breaks.retain(|it| it.until > env.now);
    env.breaks.push(link);
}
