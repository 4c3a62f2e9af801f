//! One leader epoch of one partition: how far the ISR has come, and who should be in it.
//!
//! The ISR itself changes only when the metadata says so. This module proposes changes, and keeps the high watermark
//! safe under every ISR that the controller might commit meanwhile.

use std::time::{Duration, Instant};

use highwater_common::control::IsrProposal;
use highwater_common::metadata::{Nodes, Partition};
use highwater_common::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch, PartitionId};
use kafka_protocol::ResponseError;

use super::Pace;
use super::follower::{FetchPosition, Follower, Holding};

const PROPOSAL_BACKOFF: Duration = Duration::from_millis(100);

/// When a leader next needs [`Leading::review`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Review {
    /// Not before something else happens.
    Never,
    /// Time alone may change its mind.
    Later,
    Now,
}

/// One follower, for those who watch.
#[derive(Clone, Copy, Debug)]
pub struct FollowerLag {
    pub id: NodeId,
    /// Unknown until it has fetched in this epoch.
    pub log_end: Option<Offset>,
    pub time: Duration,
    pub is_being_added: bool,
}

#[derive(Debug)]
pub struct Leading {
    me: NodeId,
    epoch: LeaderEpoch,
    /// The log's end at the election. The previous leader may have committed all of it.
    epoch_start: Offset,
    partition_epoch: PartitionEpoch,
    isr: Nodes,
    min_isr: usize,
    followers: Vec<Follower>,
    /// A follower that still has deleted records stays out of the ISR, or they would return when it leads.
    pub(super) log_start: Offset,
    offline: Nodes,
    adding: Nodes,
    copy_rate: Option<u64>,
    /// Every replica proposed for the ISR against this partition epoch. No answer proves that such a proposal will
    /// not commit, since an earlier copy of it may still be on its way; only a new partition epoch does.
    admitting: Nodes,
    proposal: Proposal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Proposal {
    /// None is outstanding, and `due` says whether a follower has earned one since the last review.
    None {
        due: bool,
    },
    /// Sent, or accepted and not yet seen in the metadata.
    InFlight,
    Failed {
        retry_at: Instant,
    },
}

impl Leading {
    pub fn new(now: Instant, me: NodeId, state: &Partition, log_end: Offset) -> Self {
        let mut leading = Self {
            me,
            epoch: state.leader_epoch,
            epoch_start: log_end,
            partition_epoch: state.partition_epoch,
            isr: Nodes::new(),
            min_isr: 0,
            followers: Vec::new(),
            log_start: Offset(0),
            offline: Nodes::new(),
            adding: Nodes::new(),
            copy_rate: None,
            admitting: Nodes::new(),
            proposal: Proposal::None { due: false },
        };
        leading.adopt(now, state);
        leading
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    /// Only members that the controller has committed count.
    pub fn has_min_isr(&self) -> bool {
        self.isr.len() >= self.min_isr
    }

    pub fn follower_log_ends(&self) -> impl Iterator<Item = (NodeId, Option<Offset>)> {
        self.followers.iter().map(|follower| (follower.id, follower.log_end()))
    }

    pub fn lags(&self, now: Instant) -> impl Iterator<Item = FollowerLag> {
        self.followers.iter().map(move |follower| FollowerLag {
            id: follower.id,
            log_end: follower.log_end(),
            time: follower.lag(now),
            is_being_added: self.adding.contains(&follower.id),
        })
    }

    pub fn holdings(&self) -> impl Iterator<Item = (NodeId, Holding)> {
        self.followers.iter().map(|follower| (follower.id, follower.holding()))
    }

    /// A follower that the high watermark waits for is in sync here, so that no throttle can delay a commit.
    pub fn pace_of(&self, id: NodeId) -> Pace {
        let is_joining = || self.followers.iter().any(|follower| follower.id == id && follower.is_joining());
        let copy_rate = self.copy_rate.filter(|_| self.adding.contains(&id));
        Pace { is_in_sync: self.counts(id) || is_joining(), copy_rate }
    }

    /// Which of the brokers `near` a consumer can serve it from `offset` on. The same one is chosen each time.
    pub fn nearest(&self, near: &[NodeId], offset: Offset) -> Option<NodeId> {
        let can_serve = |follower: &&Follower| {
            let holds = follower.holding().log_start <= offset && follower.log_end() >= Some(offset);
            holds && near.contains(&follower.id) && self.isr.contains(&follower.id)
        };
        self.followers.iter().find(can_serve).map(|follower| follower.id)
    }

    /// Takes metadata of the same leader epoch.
    pub fn on_metadata(&mut self, now: Instant, state: &Partition) {
        if state.partition_epoch > self.partition_epoch {
            self.adopt(now, state);
            self.admitting.clear();
            self.proposal = Proposal::None { due: false };
        }
        // What changed may be that a follower's broker was unfenced.
        self.review_if_idle();
    }

    fn adopt(&mut self, now: Instant, state: &Partition) {
        assert!(state.isr.contains(&self.me), "a leader is in its ISR");
        self.partition_epoch = state.partition_epoch;
        self.isr.clone_from(&state.isr);
        self.min_isr = state.min_isr.into();
        self.offline.clone_from(&state.offline);
        let reassignment = state.reassignment.as_deref();
        self.adding = reassignment.map(|it| it.adding.clone()).unwrap_or_default();
        self.copy_rate = reassignment.and_then(|it| it.bytes_per_second);
        self.followers.retain(|follower| state.replicas.contains(&follower.id));
        for &id in state.replicas.iter().filter(|&&id| id != self.me) {
            if !self.followers.iter().any(|follower| follower.id == id) {
                self.followers.push(Follower::new(id, now));
            }
        }
    }

    fn review_if_idle(&mut self) {
        if let Proposal::None { due } = &mut self.proposal {
            *due = true;
        }
    }

    pub fn on_append(&mut self, now: Instant) {
        self.followers.iter_mut().for_each(|follower| follower.on_append(now));
    }

    pub fn on_fetch(&mut self, now: Instant, position: FetchPosition, log_end: Offset) -> Result<(), ResponseError> {
        let in_isr = self.isr.contains(&position.follower);
        // A broker that believes it is a replica, and is not, has newer metadata than this leader.
        let follower = self.followers.iter_mut().find(|follower| follower.id == position.follower);
        let follower = follower.ok_or(ResponseError::UnknownLeaderEpoch)?;
        if follower.broker_epoch() > Some(position.broker_epoch) {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        // Under one registration, a log that has matched this epoch's only grows. So this fetch was overtaken, on a
        // connection since given up. Believing it would leave an idle follower behind for good, as it states nothing more.
        if follower.broker_epoch() == Some(position.broker_epoch) && follower.log_end() > Some(position.log_end) {
            return Ok(());
        }
        follower.on_fetch(now, position, log_end, in_isr);
        // The broker may have been unfenced since `position` was judged, and an idle follower does not fetch again.
        if follower.is_joining() || !(in_isr || follower.is_behind()) {
            self.review_if_idle();
        }
        Ok(())
    }

    /// The offset below which every replica that is or may soon be electable holds the log. `None` while the high
    /// watermark must stand still.
    pub fn replicated_up_to(&self, log_end: Offset) -> Option<Offset> {
        if !self.has_min_isr() {
            return None;
        }
        self.followers
            .iter()
            .filter(|follower| self.counts(follower.id) || follower.is_joining())
            .try_fold(log_end, |least, follower| Some(least.min(follower.log_end()?)))
    }

    fn counts(&self, follower: NodeId) -> bool {
        self.isr.contains(&follower) || self.admitting.contains(&follower)
    }

    pub fn next_review(&self) -> Review {
        let pending = |follower: &Follower| follower.is_joining() || (follower.is_behind() && self.counts(follower.id));
        match self.proposal {
            Proposal::None { due: true } => Review::Now,
            Proposal::Failed { .. } => Review::Later,
            _ if self.followers.iter().any(pending) => Review::Later,
            _ => Review::Never,
        }
    }

    /// Decides whether to propose another ISR. `eligible` says whether a broker is unfenced under a broker epoch.
    pub fn review(
        &mut self,
        now: Instant,
        partition: PartitionId,
        high_watermark: Offset,
        max_lag: Duration,
        eligible: impl Fn(NodeId, BrokerEpoch) -> bool,
    ) -> Option<IsrProposal> {
        let mut keep = Nodes::from_slice(&[self.me]);
        let mut admit = Vec::new();
        // The high watermark may trail what the previous leader committed, so reaching it is not enough.
        let needed = high_watermark.max(self.epoch_start);
        for follower in &mut self.followers {
            let is_eligible =
                |&epoch: &BrokerEpoch| eligible(follower.id, epoch) && !self.offline.contains(&follower.id);
            let broker_epoch = follower.broker_epoch().filter(is_eligible);
            follower.expire_grace(now, broker_epoch.is_some());
            if follower.lags(now, max_lag) {
                continue;
            }
            if self.isr.contains(&follower.id) {
                keep.push(follower.id);
            } else if follower.log_end() >= Some(needed) && follower.holding().log_start >= self.log_start {
                admit.extend(broker_epoch.map(|epoch| (follower.id, epoch)));
            }
        }

        match self.proposal {
            Proposal::InFlight => return None,
            Proposal::Failed { retry_at } if now < retry_at => return None,
            _ => {}
        }
        // With admissions in doubt, even an unchanged ISR is proposed: committing it voids them.
        if keep.len() == self.isr.len() && admit.is_empty() && self.admitting.is_empty() {
            self.proposal = Proposal::None { due: false };
            return None;
        }
        for (follower, _) in &admit {
            if !self.admitting.contains(follower) {
                self.admitting.push(*follower);
            }
        }
        self.proposal = Proposal::InFlight;
        Some(IsrProposal { partition, leader_epoch: self.epoch, partition_epoch: self.partition_epoch, keep, admit })
    }

    /// The proposal was refused or went unanswered. An accepted one needs no call: the metadata brings it.
    pub fn on_proposal_failed(&mut self, now: Instant, proposal: &IsrProposal) {
        if (proposal.leader_epoch, proposal.partition_epoch) == (self.epoch, self.partition_epoch) {
            self.proposal = Proposal::Failed { retry_at: now + PROPOSAL_BACKOFF };
        }
    }
}
