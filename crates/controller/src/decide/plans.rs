//! Starts, carries out and cancels a plan, and sees a decommissioned broker out. It chooses no move.
//!
//! How far a plan has come is in the metadata, so a new controller goes on with it. Only its patience starts afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use highwater_common::control::{CancelPlan, Reason, Refusal, ReportLoad, UnregisterBroker};
use highwater_common::metadata::{Image, Move, MoveState, Partition, Plan, PlanEnd, Purpose, Record, Skip};
use highwater_common::{NodeId, Timestamp};

use super::Decider;
use super::topics::refuse;

/// How long a move waits for a broker that is away. It outlasts a restart.
pub(super) const PATIENCE: Duration = Duration::from_mins(5);
/// So that clients find their new leaders in steps, a tick apart.
const MAX_LEADER_MOVES_IN_TICK: usize = 200;
const MAX_CONCURRENT_MOVES: u16 = 1000;
/// How many moves that have not ended a tick looks at. The running ones are always among them.
const WINDOW: usize = 4 * MAX_CONCURRENT_MOVES as usize;

#[derive(Default)]
pub(super) struct Delays {
    /// Since when each move has been waiting for a broker.
    moves: BTreeMap<usize, Instant>,
    /// Since when each broker that was emptied has been down.
    stopped: BTreeMap<NodeId, Instant>,
}

fn added(it: &Move) -> impl Iterator<Item = NodeId> {
    it.to.iter().copied().filter(|broker| !it.from.contains(broker))
}

fn removed(it: &Move) -> impl Iterator<Item = NodeId> {
    it.from.iter().copied().filter(|broker| !it.to.contains(broker))
}

fn keeps_brokers(it: &Move) -> bool {
    added(it).chain(removed(it)).next().is_none()
}

/// Whether a move cannot end before some broker is back.
fn is_held_up(image: &Image, it: &Move, partition: &Partition) -> bool {
    let is_away = |broker: NodeId| !image.is_unfenced(broker) || partition.offline.contains(&broker);
    if keeps_brokers(it) {
        !partition.isr.contains(&it.to[0])
    } else {
        let shrinks = it.to.len() < it.from.len();
        // An in-sync replica is let go only once enough of those that stay are in sync.
        let is_short = it.to.iter().filter(|broker| !is_away(**broker)).count() < usize::from(partition.min_isr)
            && removed(it).any(|broker| partition.isr.contains(&broker));
        partition.leader.is_none()
            || added(it).any(is_away)
            || ((shrinks || is_short) && it.to.iter().copied().any(is_away))
    }
}

/// How a move has ended by itself, if it has.
fn outcome(image: &Image, it: &Move, state: MoveState) -> Option<MoveState> {
    let Some(partition) = image.partition(it.partition) else { return Some(MoveState::Skipped(Skip::TopicDeleted)) };
    match (state, &partition.reassignment) {
        (MoveState::Waiting, None) if partition.replicas == it.from => None,
        (MoveState::Running, Some(_)) if partition.target() == it.to => None,
        (_, None) if partition.replicas == it.to => Some(MoveState::Done),
        _ => Some(MoveState::Skipped(Skip::Overridden)),
    }
}

impl Decider {
    /// Only whether the broker has room matters to decisions.
    pub fn note_load(&mut self, report: &ReportLoad) -> Result<(), Refusal> {
        let ReportLoad { broker, epoch, load } = report;
        if self.image.broker(*broker).is_none_or(|registered| registered.epoch != *epoch) {
            return refuse(Reason::StaleBrokerEpoch, format!("broker {broker} is not registered with epoch {epoch}"));
        }
        match highwater_balancer::has_room(load) {
            true => self.load.short_of_room.remove(broker),
            false => self.load.short_of_room.insert(*broker),
        };
        Ok(())
    }

    pub fn start_plan(&mut self, plan: &Plan, at: Timestamp) -> Result<(), Refusal> {
        match self.image.plan() {
            Some((latest, _)) if latest.id == plan.id => return Ok(()),
            Some((_, None)) => {
                let message = "another plan is running: wait for it, or cancel it with `highwater balance cancel`";
                return refuse(Reason::ReassignmentInProgress, message.to_owned());
            }
            _ => {}
        }
        if !(1..=MAX_CONCURRENT_MOVES).contains(&plan.concurrent_moves) {
            let message =
                format!("a plan has 1 to {MAX_CONCURRENT_MOVES} moves at once, not {}", plan.concurrent_moves);
            return refuse(Reason::InvalidRequest, message);
        }
        if plan.bytes_per_second == Some(0) && !plan.moves.iter().all(keeps_brokers) {
            let message = "at 0 bytes a second no copy would end: raise balance.throttle.bytes.per.second";
            return refuse(Reason::InvalidRequest, message.to_owned());
        }
        self.check_plan(plan)
            .or_else(|why| refuse(Reason::InvalidUpdateVersion, format!("the plan is stale: {why}")))?;
        if let Purpose::Decommission(broker) = plan.purpose
            && self.image.broker(broker).is_some()
            && !self.image.is_cordoned(broker)
        {
            self.emit(Record::CordonBroker { broker, cordoned: true });
        }
        self.emit(Record::StartPlan { plan: Box::new(Plan { started: at, ..plan.clone() }) });
        self.delays.moves.clear();
        Ok(())
    }

    fn check_plan(&self, plan: &Plan) -> Result<(), String> {
        let mut moves = BTreeMap::new();
        for it in &plan.moves {
            let topic = self.image.topic(it.partition.topic).ok_or("one of its topics has been deleted")?;
            let name = || format!("{}-{}", topic.name, it.partition.index);
            let partition = topic.partition(it.partition.index).ok_or_else(|| format!("there is no {}", name()))?;
            if moves.insert(it.partition, it).is_some() {
                return Err(format!("it moves {} twice", name()));
            } else if partition.reassignment.is_some() || partition.replicas != it.from {
                return Err(format!("{} has been reassigned since it was made", name()));
            }
            self.check_replicas(&it.to, &it.from).map_err(|why| format!("the move of {} {why}", name()))?;
            if let Some(broker) = added(it).find(|broker| !self.image.is_unfenced(*broker)) {
                return Err(format!("it copies to broker {broker}, which is down"));
            }
        }
        match plan.purpose {
            Purpose::Decommission(broker)
                if self.image.hosted_on(broker).any(|id| moves.get(&id).is_none_or(|it| it.to.contains(&broker))) =>
            {
                Err(format!("it would leave a replica on broker {broker}"))
            }
            _ => Ok(()),
        }
    }

    /// Does nothing if there is nothing left to cancel, so that it can be repeated.
    pub fn cancel_plan(&mut self, request: CancelPlan, at: Timestamp) {
        let named = self.image.running_plan().cloned().filter(|plan| match request {
            CancelPlan::Plan(id) => plan.id == id,
            CancelPlan::Decommission(broker) => plan.purpose == Purpose::Decommission(broker),
        });
        let emptied = match (request, named.as_ref().map(|plan| plan.purpose)) {
            (CancelPlan::Decommission(broker), _) | (_, Some(Purpose::Decommission(broker))) => Some(broker),
            _ => None,
        };
        if let Some(broker) = emptied.filter(|broker| self.image.is_cordoned(*broker)) {
            self.emit(Record::CordonBroker { broker, cordoned: false });
        }
        let Some(plan) = named else { return };
        for (index, it) in plan.moves.iter().enumerate() {
            if self.image.move_states()[index] == MoveState::Running {
                match outcome(&self.image, it, MoveState::Running) {
                    Some(state) => self.advance(index, state),
                    None => self.cancel_move(it.partition),
                }
            }
        }
        self.emit(Record::EndPlan { end: PlanEnd { at, cancelled: true } });
    }

    /// Call this with each tick. `at` is `now` by the wall clock.
    pub fn carry_out_plan(&mut self, now: Instant, at: Timestamp) {
        if let Some(plan) = self.image.running_plan().cloned() {
            self.settle_moves(&plan, now);
            self.start_moves(&plan);
            if self.open_moves().is_empty() {
                self.emit(Record::EndPlan { end: PlanEnd { at, cancelled: false } });
            }
        }
        self.unregister_the_emptied(now);
    }

    fn open_moves(&self) -> Vec<(usize, MoveState)> {
        let states = self.image.move_states().iter().copied().enumerate();
        states.filter(|(_, state)| matches!(state, MoveState::Waiting | MoveState::Running)).take(WINDOW).collect()
    }

    fn advance(&mut self, index: usize, state: MoveState) {
        self.emit(Record::AdvancePlan { index: index as u32, state });
    }

    /// Notes the moves that have ended, and gives up those that have waited too long.
    fn settle_moves(&mut self, plan: &Plan, now: Instant) {
        let delayed = std::mem::take(&mut self.delays.moves);
        for (index, state) in self.open_moves() {
            let it = &plan.moves[index];
            if let Some(state) = outcome(&self.image, it, state) {
                self.advance(index, state);
            } else if is_held_up(&self.image, it, self.image.partition(it.partition).expect("it has no outcome")) {
                let since = delayed.get(&index).copied().unwrap_or(now);
                if now.saturating_duration_since(since) < PATIENCE {
                    self.delays.moves.insert(index, since);
                } else {
                    self.cancel_move(it.partition);
                    self.advance(index, MoveState::Skipped(Skip::BrokerAway));
                }
            }
        }
    }

    /// In order, but a move that waits for a broker or for room lets the others pass.
    fn start_moves(&mut self, plan: &Plan) {
        let open = self.open_moves();
        let running = open.iter().filter(|(_, state)| *state == MoveState::Running).count();
        let (mut slots, mut leader_moves) = (usize::from(plan.concurrent_moves).saturating_sub(running), 0);
        // The brokers that earlier moves have yet to leave, and those that they never will.
        let (mut uncleared, mut never_cleared) = (BTreeSet::new(), BTreeSet::new());
        for (index, it) in plan.moves.iter().enumerate().take(open.last().map_or(0, |(last, _)| last + 1)) {
            if self.image.move_states()[index] == MoveState::Waiting && !self.delays.moves.contains_key(&index) {
                let lacks_room = |full: &BTreeSet<NodeId>| it.waits_for_room && added(it).any(|to| full.contains(&to));
                if keeps_brokers(it) {
                    leader_moves += 1;
                    if leader_moves > MAX_LEADER_MOVES_IN_TICK {
                        return;
                    }
                    self.start(plan, index);
                } else if lacks_room(&never_cleared) {
                    self.advance(index, MoveState::Skipped(Skip::NoRoom));
                } else if slots > 0 && !lacks_room(&uncleared) {
                    slots -= usize::from(self.start(plan, index) == MoveState::Running);
                }
            }
            match self.image.move_states()[index] {
                MoveState::Waiting | MoveState::Running => uncleared.extend(removed(it)),
                MoveState::Done | MoveState::Skipped(Skip::TopicDeleted) => {}
                MoveState::Skipped(_) => never_cleared.extend(removed(it)),
            }
        }
    }

    fn start(&mut self, plan: &Plan, index: usize) -> MoveState {
        let it = &plan.moves[index];
        // A move that has just come into the window has not been settled.
        let state = outcome(&self.image, it, MoveState::Waiting).unwrap_or_else(|| {
            match self.start_move(it.partition, &it.to, plan.bytes_per_second) {
                Ok(()) => outcome(&self.image, it, MoveState::Running).unwrap_or(MoveState::Running),
                Err(_) => MoveState::Skipped(Skip::BrokerAway),
            }
        });
        self.advance(index, state);
        state
    }

    /// A broker that was only late with a heartbeat is back within two sessions, and must keep its cordon.
    fn unregister_the_emptied(&mut self, now: Instant) {
        let down = self.image.brokers().filter(|broker| broker.fenced).map(|broker| broker.registration.id);
        let stopped = down.filter(|id| self.image.is_cordoned(*id) && self.image.replica_count_on(*id) == 0);
        let stopped = BTreeMap::from_iter(stopped.map(|id| (id, self.delays.stopped.get(&id).copied().unwrap_or(now))));
        self.delays.stopped.clone_from(&stopped);
        for (broker, since) in stopped {
            if now.saturating_duration_since(since) >= 2 * self.settings.session_timeout {
                self.unregister_broker(now, &UnregisterBroker { broker }).expect("it is registered");
            }
        }
    }
}
