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
    /// Waits that have ended. Their outcomes are fixed here, in the epoch that decided them, so that no later
    /// truncation can come between a check and an answer.
    settled: Vec<(W, Outcome)>,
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
    },
    Leader(Box<Leading>, Waiting<W>),
}

impl<W> Replica<W> {
    pub fn new(high_watermark: Offset) -> Self {
        Self { high_watermark, role: Role::Outside, settled: Vec::new() }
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
            Role::Follower { epoch, leader } => Some((leader, epoch)),
            _ => None,
        }
    }

    /// The leader's state, for a request that `claimed` to know the current epoch.
    pub fn leading(&self, claimed: Option<LeaderEpoch>) -> Result<&Leading, ResponseError> {
        match (claimed.zip(self.epoch()).map(|(claimed, ours)| claimed.cmp(&ours)), &self.role) {
            (Some(Ordering::Less), _) => Err(ResponseError::FencedLeaderEpoch),
            (Some(Ordering::Greater), _) => Err(ResponseError::UnknownLeaderEpoch),
            (_, Role::Leader(leading, _)) => Ok(leading),
            _ => Err(ResponseError::NotLeaderOrFollower),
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
                self.role = state.map_or(Role::Outside, |state| match state.leader {
                    None => Role::Leaderless { epoch: state.leader_epoch },
                    Some(leader) if leader != me => Role::Follower { epoch: state.leader_epoch, leader },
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

    /// Forgets waiters that nobody listens for any more, which bounds them while the high watermark is stalled.
    pub fn retain_waiters(&mut self, keep: impl FnMut(&W) -> bool) {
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
        assert!(self.following().is_some(), "only a follower is told the high watermark");
        self.high_watermark = self.high_watermark.max(leaders.min(log_end));
    }

    pub fn on_truncated(&mut self, log_end: Offset) {
        assert!(self.leading(None).is_err(), "a leader never truncates");
        self.high_watermark = self.high_watermark.min(log_end);
    }

    fn advance(&mut self, log_end: Offset) {
        let Role::Leader(leading, waiting) = &mut self.role else { return };
        let Some(replicated) = leading.replicated_up_to(log_end) else { return };
        self.high_watermark = self.high_watermark.max(replicated);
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
    own.map_or(log_start, |own| own.end.min(leaders.end))
}
