//! One replica's role and high watermark, and the writes that wait on it.

use std::cmp::Ordering;
use std::time::{Duration, Instant};

use highwater_common::control::IsrProposal;
use highwater_common::metadata::Partition;
use highwater_common::{BrokerEpoch, EpochEnd, LeaderEpoch, NodeId, Offset, PartitionId};
use kafka_protocol::ResponseError;

use super::acks::{Outcome, Waiting};
use super::follower::FetchPosition;
use super::leading::{Leading, Review};

/// `W` is whatever the driver uses to answer a waiting write.
#[derive(Debug)]
pub struct Replica<W> {
    high_watermark: Offset,
    role: Role<W>,
    /// How much of the log is synced, where nothing else may commit.
    synced_end: Option<Offset>,
    syncing: Waiting<W>,
    /// It is being added, and has been ever since it had nothing.
    is_copy_whole: bool,
    /// Waits that have ended. Their outcomes are fixed here, in the epoch that decided them, so that no later
    /// truncation can come between a check and an answer.
    settled: Vec<(W, Outcome)>,
}

/// What decides whether a follower's fetches may be held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub is_in_sync: bool,
    /// The rate of the move that is adding it.
    pub copy_rate: Option<u64>,
}

#[derive(Debug)]
enum Role<W> {
    /// Not yet, or no longer, a replica.
    Outside,
    Leaderless {
        epoch: LeaderEpoch,
    },
    Follower {
        epoch: LeaderEpoch,
        leader: NodeId,
        /// In sync here means in the ISR.
        pace: Pace,
        /// What the leader last said.
        removable_below: Offset,
        /// Whether the log reached the high watermark in the leader's last answer.
        has_caught_up: bool,
    },
    Leader(Box<Leading>, Waiting<W>),
}

impl<W> Replica<W> {
    pub fn new(high_watermark: Offset) -> Self {
        Self {
            high_watermark,
            role: Role::Outside,
            synced_end: None,
            syncing: Waiting::default(),
            is_copy_whole: false,
            settled: Vec::new(),
        }
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    pub fn epoch(&self) -> Option<LeaderEpoch> {
        match &self.role {
            Role::Outside => None,
            Role::Leaderless { epoch } | Role::Follower { epoch, .. } => Some(*epoch),
            Role::Leader(leading, _) => Some(leading.epoch()),
        }
    }

    /// The leader that it follows, and in which epoch.
    pub fn following(&self) -> Option<(NodeId, LeaderEpoch)> {
        match self.role {
            Role::Follower { epoch, leader, .. } => Some((leader, epoch)),
            _ => None,
        }
    }

    /// Itself, or whom it follows.
    pub fn leader(&self, me: NodeId) -> Option<NodeId> {
        self.leading(None).map(|_| me).ok().or(self.following().map(|(leader, _)| leader))
    }

    /// Its own, as a follower.
    pub fn pace(&self) -> Option<Pace> {
        match self.role {
            Role::Follower { pace, .. } => Some(pace),
            _ => None,
        }
    }

    pub fn has_caught_up(&self) -> bool {
        matches!(self.role, Role::Follower { has_caught_up: true, .. })
    }

    fn check_epoch(&self, claimed: Option<LeaderEpoch>) -> Outcome {
        match claimed.zip(self.epoch()).map(|(claimed, ours)| claimed.cmp(&ours)) {
            Some(Ordering::Less) => Err(ResponseError::FencedLeaderEpoch),
            Some(Ordering::Greater) => Err(ResponseError::UnknownLeaderEpoch),
            _ => Ok(()),
        }
    }

    /// The leader's state, for a request that `claimed` to know the current epoch.
    pub fn leading(&self, claimed: Option<LeaderEpoch>) -> Result<&Leading, ResponseError> {
        self.check_epoch(claimed)?;
        let Role::Leader(leading, _) = &self.role else { return Err(ResponseError::NotLeaderOrFollower) };
        Ok(leading)
    }

    /// Whether a consumer that was sent to a replica in its rack may read here. One that has left the ISR sends it
    /// back, rather than leave it behind.
    pub fn admit_nearby_read(&self, claimed: Option<LeaderEpoch>) -> Outcome {
        self.check_epoch(claimed)?;
        let may_serve = matches!(self.role, Role::Leader(..)) || self.pace().is_some_and(|pace| pace.is_in_sync);
        if may_serve { Ok(()) } else { Err(ResponseError::NotLeaderOrFollower) }
    }

    /// The offset below which every replica has compacted, given how far this one has. Only a tombstone below it may
    /// go: otherwise a replica that was away could keep a value whose tombstone it never gets.
    pub fn removable_below(&self, cleaned_to: Offset) -> Offset {
        match &self.role {
            Role::Leader(leading, _) => leading.holdings().map(|(_, it)| it.cleaned_to).fold(cleaned_to, Offset::min),
            Role::Follower { removable_below, .. } => cleaned_to.min(*removable_below),
            Role::Outside | Role::Leaderless { .. } => Offset(0),
        }
    }

    pub fn on_leader_removable_below(&mut self, leaders: Offset) {
        if let Role::Follower { removable_below, .. } = &mut self.role {
            *removable_below = leaders;
        }
    }

    /// Takes the role that the metadata gives `me`; `None` takes every role away. A new leader keeps its whole log,
    /// and a new follower keeps it until its leader says where they diverge.
    pub fn on_metadata(&mut self, now: Instant, me: NodeId, state: Option<&Partition>, log_end: Offset) {
        match (&mut self.role, state) {
            (Role::Leader(leading, _), Some(state)) if state.leader_epoch == leading.epoch() => {
                assert_eq!(state.leader, Some(me), "an epoch has one leader");
                leading.on_metadata(now, state);
            }
            _ => {
                self.fail_waiters(ResponseError::NotLeaderOrFollower);
                self.settled.extend(self.syncing.take_all().map(|it| (it, Err(ResponseError::NotLeaderOrFollower))));
                self.role = state.map_or(Role::Outside, |state| match state.leader {
                    None => Role::Leaderless { epoch: state.leader_epoch },
                    Some(leader) if leader != me => {
                        let adding =
                            state.reassignment.as_ref().filter(|reassignment| reassignment.adding.contains(&me));
                        let copy_rate = adding.and_then(|reassignment| reassignment.bytes_per_second);
                        let pace = Pace { is_in_sync: state.isr.contains(&me), copy_rate };
                        // The leader says it only when it changes.
                        let removable_below = match self.role {
                            Role::Follower { epoch, removable_below, .. } if epoch == state.leader_epoch => {
                                removable_below
                            }
                            _ => Offset(0),
                        };
                        Role::Follower {
                            epoch: state.leader_epoch,
                            leader,
                            pace,
                            removable_below,
                            has_caught_up: false,
                        }
                    }
                    Some(_) => Role::Leader(Box::new(Leading::new(now, me, state, log_end)), Waiting::default()),
                });
            }
        }
        self.advance(log_end);
        if self.leading(None).is_ok_and(|leading| !leading.has_min_isr()) {
            self.fail_waiters(ResponseError::NotEnoughReplicasAfterAppend);
        }
    }

    /// The epoch in which to append, if a write with these `acks` may be appended.
    pub fn admit_write(&self, acks_all: bool) -> Result<LeaderEpoch, ResponseError> {
        let leading = self.leading(None)?;
        if acks_all && !leading.has_min_isr() {
            return Err(ResponseError::NotEnoughReplicas);
        }
        Ok(leading.epoch())
    }

    pub fn on_leader_append(&mut self, now: Instant, log_end: Offset) {
        if let Role::Leader(leading, _) = &mut self.role {
            leading.on_append(now);
        }
        self.advance(log_end);
    }

    /// Settles `waiter` once the high watermark reaches `until` in this epoch, or once it cannot.
    pub fn await_commit(&mut self, until: Offset, waiter: W) {
        match &mut self.role {
            Role::Leader(..) if until <= self.high_watermark => self.settled.push((waiter, Ok(()))),
            Role::Leader(_, waiting) => waiting.push(until, waiter),
            _ => self.settled.push((waiter, Err(ResponseError::NotLeaderOrFollower))),
        }
    }

    /// Takes how much of the log is synced, or `None` where records commit without.
    pub fn on_synced(&mut self, synced_end: Option<Offset>, log_end: Offset) {
        self.synced_end = synced_end;
        while let Some(waiter) = self.syncing.pop_committed(synced_end.unwrap_or(log_end)) {
            self.settled.push((waiter, Ok(())));
        }
        self.advance(log_end);
    }

    /// Whether the log up to `until` must be synced before anybody is told that it is here.
    pub fn owes_sync(&self, until: Offset) -> bool {
        self.synced_end.is_some_and(|synced| synced < until)
    }

    /// Settles `waiter` once no sync is [owed](Self::owes_sync), or once the role has changed.
    pub fn await_sync(&mut self, until: Offset, waiter: W) {
        if self.owes_sync(until) { self.syncing.push(until, waiter) } else { self.settled.push((waiter, Ok(()))) }
    }

    /// Says that this broker may have been no replica for a while, without this having been told.
    pub fn doubt_copy(&mut self) {
        self.is_copy_whole = false;
    }

    /// Whether `state`, just taken, makes this a new copy that nobody counts on, whose log is from an earlier time.
    pub fn begins_copy(&mut self, me: NodeId, state: &Partition) -> bool {
        let is_added = state.reassignment.as_ref().is_some_and(|reassignment| reassignment.adding.contains(&me));
        if is_added && self.following().is_none() {
            return false;
        }
        let is_counted_on = [&state.isr, &state.elr, &state.last_known].iter().any(|nodes| nodes.contains(&me));
        !std::mem::replace(&mut self.is_copy_whole, is_added) && is_added && !is_counted_on
    }

    /// Forgets waiters that nobody listens for any more, which bounds them while the high watermark is stalled.
    pub fn retain_waiters(&mut self, mut keep: impl FnMut(&W) -> bool) {
        self.syncing.retain(&mut keep);
        if let Role::Leader(_, waiting) = &mut self.role {
            waiting.retain(keep);
        }
    }

    pub fn drain_settled(&mut self) -> impl Iterator<Item = (W, Outcome)> {
        self.settled.drain(..)
    }

    pub fn on_follower_fetch(&mut self, now: Instant, position: FetchPosition, log_end: Offset) -> Outcome {
        assert!(position.log_end <= log_end, "a follower's log is a prefix of the leader's");
        let Role::Leader(leading, _) = &mut self.role else { return Err(ResponseError::NotLeaderOrFollower) };
        leading.on_fetch(now, position, log_end)?;
        self.advance(log_end);
        Ok(())
    }

    /// Keeps out of the ISR whoever still has records below it. Retention does not call this, since it may move the
    /// start faster than a follower can make that durable, and would remove them again.
    pub fn on_log_start(&mut self, log_start: Offset) {
        if let Role::Leader(leading, _) = &mut self.role {
            leading.log_start = log_start;
        }
    }

    pub fn next_review(&self) -> Review {
        self.leading(None).map_or(Review::Never, Leading::next_review)
    }

    /// See [`Leading::review`].
    pub fn review(
        &mut self,
        now: Instant,
        partition: PartitionId,
        log_end: Offset,
        max_lag: Duration,
        eligible: impl Fn(NodeId, BrokerEpoch) -> bool,
    ) -> Option<IsrProposal> {
        let Role::Leader(leading, _) = &mut self.role else { return None };
        let proposal = leading.review(now, partition, self.high_watermark, max_lag, eligible);
        self.advance(log_end);
        proposal
    }

    pub fn on_proposal_failed(&mut self, now: Instant, proposal: &IsrProposal) {
        if let Role::Leader(leading, _) = &mut self.role {
            leading.on_proposal_failed(now, proposal);
        }
    }

    /// Takes the high watermark from a fetch reply that found no divergence.
    pub fn on_leader_high_watermark(&mut self, leaders: Offset, log_end: Offset) {
        let Role::Follower { has_caught_up, .. } = &mut self.role else {
            panic!("only a follower is told the high watermark")
        };
        *has_caught_up = log_end >= leaders;
        self.high_watermark = self.high_watermark.max(leaders.min(log_end));
    }

    /// Whatever lies below a log's start was committed.
    pub fn on_truncated(&mut self, log_start: Offset, log_end: Offset) {
        assert!(self.leading(None).is_err(), "a leader never truncates");
        self.high_watermark = self.high_watermark.clamp(log_start, log_end);
    }

    fn advance(&mut self, log_end: Offset) {
        let Role::Leader(leading, waiting) = &mut self.role else { return };
        let Some(replicated) = leading.replicated_up_to(log_end) else { return };
        self.high_watermark = self.high_watermark.max(replicated.min(self.synced_end.unwrap_or(log_end)));
        while let Some(waiter) = waiting.pop_committed(self.high_watermark) {
            self.settled.push((waiter, Ok(())));
        }
    }

    fn fail_waiters(&mut self, error: ResponseError) {
        if let Role::Leader(_, waiting) = &mut self.role {
            self.settled.extend(waiting.take_all().map(|waiter| (waiter, Err(error))));
        }
    }
}

/// Where a follower cuts its log when its leader says that they diverge after `leaders`.
///
/// `own` is where the greatest epoch not above the leader's ends in the follower's log. If that is an earlier epoch,
/// the logs may still differ below the cut, and the next fetch asks again.
pub fn truncation_point(leaders: EpochEnd, own: Option<EpochEnd>, log_start: Offset) -> Offset {
    own.map_or(log_start, |own| own.end).min(leaders.end)
}
