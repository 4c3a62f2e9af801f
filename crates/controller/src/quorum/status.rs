//! How the quorum stands, as this controller sees it. Reads only.

use std::time::{Duration, Instant};

use highwater_common::control::{QuorumMember, QuorumStatus, Reason, Refusal, Voter};
use highwater_common::metadata::Endpoint;
use highwater_common::{Address, MetadataOffset, NodeId, QuorumId, Timestamp};
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;

use super::machine::MAX_IMAGE_BYTES;
use super::types::VoterId;
use super::{CONTACT_TIMEOUT, Quorum};

/// Two missed heartbeats, and brokers are no longer sent to wait on a leader that may have stopped.
const HINT_LIFETIME: Duration = Duration::from_millis(400);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalStatus {
    pub role: Role,
    pub quorum: Option<QuorumId>,
    pub term: u64,
    /// The leader, while it is heard from and has a majority.
    pub leader: Option<NodeId>,
    pub last_offset: MetadataOffset,
    pub committed: MetadataOffset,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// Not running in a quorum, and why.
    Waiting(String),
    Follower,
    Candidate,
    /// It stays that without a majority, but decides nothing.
    Leader,
}

/// The last word from a leader.
#[derive(Clone, Copy)]
pub(super) struct Heard {
    pub leader: VoterId,
    pub at: Instant,
    pub has_majority: bool,
    pub committed: Option<u64>,
    /// What was committed by the word before. A follower that keeps up has applied it, however busy the log is.
    pub to_apply: Option<u64>,
}

impl Quorum {
    pub(super) fn heard_within(&self, age: Duration) -> Option<Heard> {
        self.heard.lock().filter(|heard| heard.at.elapsed() < age)
    }

    pub(super) fn leader(&self) -> Option<NodeId> {
        let followed = || self.heard_within(CONTACT_TIMEOUT).filter(|heard| heard.has_majority).map(|h| h.leader.node);
        self.peers.leadership.borrow().map(|_| self.peers.me.voter.node).or_else(followed)
    }

    pub fn is_ready(&self) -> bool {
        self.leader().is_some()
    }

    pub fn is_in_sync(&self) -> bool {
        let to_apply = if self.peers.leadership.borrow().is_some() {
            // A new leader has caught up once it has committed in its own term.
            let log = self.log.state();
            log.committed.filter(|committed| Some(committed.term) == log.vote.map(|vote| vote.term)).map(|c| c.index)
        } else {
            self.heard_within(CONTACT_TIMEOUT).and_then(|heard| heard.to_apply)
        };
        self.is_ready() && to_apply.is_some_and(|index| self.applied().0 >= index)
    }

    /// The controller to ask instead of this one.
    pub fn hint(&self) -> Option<(NodeId, Address)> {
        let me = self.peers.me.voter;
        let followed = || self.heard_within(HINT_LIFETIME).map(|heard| heard.leader);
        let leader = self.peers.leadership.borrow().map(|_| me).or_else(followed)?;
        let members = self.raft.get()?.metrics().borrow_watched().membership_config.clone();
        Some((leader.node, self.peers.address(leader.node, members.get_node(&leader)?.as_ref())?))
    }

    /// The voters that its log names, committed or not.
    pub fn voters(&self) -> Vec<(NodeId, Address)> {
        let Some(raft) = self.raft.get() else { return Vec::new() };
        let members = raft.metrics().borrow_watched().membership_config.clone();
        let locate =
            |voter: VoterId| Some((voter.node, self.peers.address(voter.node, members.get_node(&voter)?.as_ref())?));
        members.voter_ids().filter_map(locate).collect()
    }

    pub fn local_status(&self) -> LocalStatus {
        let state = self.raft.get().map(|raft| raft.metrics().borrow_watched().state);
        let role = match (self.waiting.lock().clone(), state) {
            (Some(why), _) => Role::Waiting(why),
            (_, None | Some(ServerState::Shutdown)) => Role::Waiting("it has stopped".into()),
            (_, Some(ServerState::Follower | ServerState::Learner)) => Role::Follower,
            (_, Some(ServerState::Candidate)) => Role::Candidate,
            (_, Some(ServerState::Leader)) => Role::Leader,
        };
        LocalStatus {
            role,
            quorum: self.affiliation().quorum,
            term: self.log.state().vote.map_or(0, |vote| vote.term),
            leader: self.leader(),
            committed: self.applied(),
            last_offset: MetadataOffset(self.log.last().map_or(0, |last| last.index)),
        }
    }

    /// For a request that would add to the metadata.
    pub fn check_room(&self) -> Result<(), Refusal> {
        if self.machine.snapshots.current().is_none_or(|file| file.size <= MAX_IMAGE_BYTES) {
            return Ok(());
        }
        let why = format!("the metadata has reached its limit of {} MiB: delete topics or ACLs", MAX_IMAGE_BYTES >> 20);
        Err(Refusal::new(Reason::PolicyViolation, why))
    }

    /// The bytes of the log, and of the snapshot behind it.
    pub fn sizes(&self) -> (u64, u64) {
        (self.log.bytes(), self.machine.snapshots.current().map_or(0, |file| file.size))
    }

    /// The leader's view. `listener` names the voters' endpoints.
    pub fn describe(&self, listener: &str, observers: Vec<QuorumMember>) -> Option<QuorumStatus> {
        let term = (*self.peers.leadership.borrow())?;
        let metrics = self.raft.get()?.metrics().borrow_watched().clone();
        let me = &self.peers.me;
        let describe_voter = |voter: VoterId| {
            let mut known = self.peers.known(voter);
            let mut held = metrics.replication.as_ref().and_then(|all| *all.get(&voter)?).map(|id| id.index);
            if voter == me.voter {
                let now = Some(Timestamp::now());
                (known.admin, known.last_contact, known.last_caught_up) = (me.admin.clone(), now, now);
                known.feature_level = Some(me.feature_level);
                held = self.log.last().map(|last| last.index);
            }
            let logged = metrics.membership_config.get_node(&voter).and_then(Option::as_ref);
            let address = self.peers.address(voter.node, logged);
            let member = QuorumMember {
                id: voter.node,
                directory: Some(voter.directory),
                offset: held.map(MetadataOffset),
                last_contact: known.last_contact,
                last_caught_up: known.last_caught_up,
            };
            let endpoint = address.map(|address| Endpoint { listener: listener.into(), address });
            Voter { member, endpoint, admin: known.admin, feature_level: known.feature_level }
        };
        Some(QuorumStatus {
            quorum: self.affiliation().quorum?,
            leader: me.voter.node,
            term,
            committed: self.applied(),
            voters: metrics.membership_config.voter_ids().map(describe_voter).collect(),
            observers,
        })
    }
}
