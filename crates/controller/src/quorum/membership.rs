//! Changes the voters, on the active controller.
//!
//! One entry adds or removes one voter, after a commit in the leader's term and after the change before it has
//! committed. So any majority before a change meets any majority after it. Every step is safe to repeat, on the same
//! leader or the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_common::control::{AddVoter, Reason, Refusal, VoterChange};
use highwater_common::metadata::Image;
use highwater_common::{Address, MetadataOffset, NodeId};
use openraft::EntryPayload;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::Precondition;

use super::founding::Standing;
use super::messages::{Message, Report};
use super::peers::Line;
use super::types::{Members, Position, VoterId};
use super::{Deposed, Quorum, Raft};

const MAX_VOTERS: usize = 15;
/// How long one request waits for a learner, before it says how far that has come.
const CATCH_UP_WAIT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub enum Obstacle {
    Refused(Refusal),
    /// Worth asking again, here or of the next leader.
    Passing(String),
}

impl From<Deposed> for Obstacle {
    fn from(_: Deposed) -> Self {
        Self::Passing("it stopped being the active controller".into())
    }
}

fn refuse<T>(message: String) -> Result<T, Obstacle> {
    Err(Obstacle::Refused(Refusal::new(Reason::InvalidRequest, message)))
}

/// The committed membership, and the leadership under which it is being changed.
struct Roster<'a> {
    raft: &'a Raft,
    term: u64,
    since: Option<Position>,
    voters: BTreeSet<VoterId>,
    /// The voters, and at most one learner.
    addresses: BTreeMap<VoterId, Option<Address>>,
}

impl Roster<'_> {
    fn learner(&self) -> Option<VoterId> {
        self.addresses.keys().find(|member| !self.voters.contains(member)).copied()
    }

    async fn commit(&mut self, quorum: &Quorum) -> Result<(), Obstacle> {
        let members = Members { voters: vec![self.voters.clone()], addresses: self.addresses.clone() };
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: self.since.map(Into::into) };
        tokio::select! {
            deposed = quorum.deposed(self.term) => Err(deposed.into()),
            written = self.raft.append_membership(members.into(), EntryPayload::Blank, [unchanged]) => {
                let written = written.map_err(|error| Obstacle::Passing(format!("the voters cannot change now: {error}")))?;
                self.since = Some(written.log_id.into());
                Ok(())
            }
        }
    }
}

impl Quorum {
    pub async fn add_voter(&self, AddVoter { node, address }: AddVoter) -> Result<VoterChange, Obstacle> {
        let _changing = self.changing.lock().await;
        let mut roster = self.roster().await?;
        let logged = roster.addresses.iter().find(|(member, _)| member.node == node).and_then(|(_, it)| it.clone());
        let Some(address) = address.or_else(|| self.peers.address(node, logged.as_ref())) else {
            return refuse(format!("the address of controller {node} is not known; give it as {node}@HOST:PORT"));
        };
        let Report { voter, standing, feature_level, .. } = match self.inquire(node, Some(&address)).await {
            Ok(report) => report,
            Err(why) => {
                return refuse(format!(
                    "controller {node} must be running, and in no other quorum, to be added: {why}"
                ));
            }
        };
        let charter = self.standing.lock().charter().expect("a leader is in a quorum").clone();
        let is_ours = standing.quorum() == Some(charter.quorum);
        match roster.voters.iter().find(|seated| seated.node == node) {
            Some(seated) if *seated == voter && is_ours => return Ok(VoterChange::Needless),
            Some(seated) => {
                return refuse(format!(
                    "{seated} is a voter, and the controller {node} that runs lacks its log; remove it first"
                ));
            }
            None if !is_ours && standing != Standing::Blank => {
                return refuse(format!(
                    "controller {node} has agreed to found another quorum; only a blank one can be added"
                ));
            }
            None if roster.voters.len() >= MAX_VOTERS => {
                return refuse(format!("a quorum has at most {MAX_VOTERS} voters"));
            }
            None => {}
        }
        let level = self.with_image(Image::feature_level);
        if feature_level < level {
            let message =
                format!("the cluster is at feature level {level}, and controller {node} knows up to {feature_level}");
            return Err(Obstacle::Refused(Refusal::new(Reason::UnsupportedVersion, message)));
        }
        if let Some(other) = roster.learner().filter(|other| other.node != node && self.peers.known(*other).is_live()) {
            let other = other.node;
            return refuse(format!(
                "controller {other} is being added, and voters change one at a time; add or remove it first"
            ));
        }

        // The leader would go on believing in what this learner held before it lost its files, or in where it was.
        if roster.addresses.get(&voter).is_some_and(|known| !is_ours || known.as_ref() != Some(&address)) {
            roster.addresses.remove(&voter);
            roster.commit(self).await?;
        }
        if !is_ours {
            let committed = self.log.state().committed.expect("the active controller has committed");
            let mut line = Line::new(self.peers.address(node, Some(&address)), self.affiliation());
            line.ask::<()>(&Message::Invite { to: voter, charter, committed }).await.map_err(Obstacle::Passing)?;
        }
        if !roster.addresses.contains_key(&voter) {
            roster.addresses.retain(|member, _| roster.voters.contains(member));
            roster.addresses.insert(voter, Some(address));
            roster.commit(self).await?;
            tracing::info!("{voter} is catching up to become a voter");
        }
        let (needs, started) = (self.applied(), Instant::now());
        loop {
            let held = roster.raft.metrics().borrow_watched().replication.as_ref().and_then(|all| *all.get(&voter)?);
            match held.map(|last| MetadataOffset(last.index)) {
                holds if holds >= Some(needs) => break,
                holds if started.elapsed() > CATCH_UP_WAIT => return Ok(VoterChange::CatchingUp { holds, needs }),
                _ => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
        roster.voters.insert(voter);
        self.require_live_majority(&roster).await?;
        roster.commit(self).await?;
        self.note_voters(node, format!("{voter} is now a voter"), "quorum add");
        Ok(VoterChange::Committed)
    }

    pub async fn remove_voter(&self, node: NodeId) -> Result<VoterChange, Obstacle> {
        let _changing = self.changing.lock().await;
        let mut roster = self.roster().await?;
        let Some(member) = roster.addresses.keys().find(|member| member.node == node).copied() else {
            return Ok(VoterChange::Needless);
        };
        roster.addresses.remove(&member);
        roster.voters.remove(&member);
        if roster.voters.is_empty() {
            return refuse(format!("controller {node} is the last voter; add another first"));
        }
        self.require_live_majority(&roster).await?;
        if member == self.peers.me.voter {
            self.hand_over().await;
            return Err(Obstacle::Passing("it has given up the leadership, so that it can be removed".into()));
        }
        roster.commit(self).await?;
        self.note_voters(node, format!("{member} is no longer in the quorum"), "quorum remove");
        Ok(VoterChange::Committed)
    }

    async fn roster(&self) -> Result<Roster<'_>, Obstacle> {
        let (term, raft) = self.peers.leadership.borrow().zip(self.raft.get()).ok_or(Deposed)?;
        self.confirm(term).await?;
        let read = raft.with_raft_state(|state| {
            let (committed, latest) = (state.membership_state.committed(), state.membership_state.effective());
            (committed.log_id() == latest.log_id()).then(|| (*latest.log_id(), Members::from(latest.membership())))
        });
        let Some((since, Members { voters, addresses })) = read.await.map_err(|_| Deposed)? else {
            return Err(Obstacle::Passing("an earlier change of the voters has not committed yet".into()));
        };
        Ok(Roster {
            raft,
            term,
            since: since.map(Into::into),
            voters: voters.into_iter().flatten().collect(),
            addresses,
        })
    }

    /// Asks every voter afresh: the last heartbeat may be from one that has died since.
    async fn require_live_majority(&self, roster: &Roster<'_>) -> Result<(), Obstacle> {
        let quorum = self.affiliation().quorum;
        let inquiries = roster.voters.iter().map(|voter| async move {
            match self.inquire(voter.node, roster.addresses[voter].as_ref()).await {
                Ok(report) if report.voter == *voter && report.standing.quorum() == quorum => None,
                Ok(_) => Some(format!("controller {}: it has lost its log", voter.node)),
                Err(why) => Some(format!("controller {}: {why}", voter.node)),
            }
        });
        let absent: Vec<_> = join_all(inquiries).await.into_iter().flatten().collect();
        let (all, live) = (roster.voters.len(), roster.voters.len() - absent.len());
        if live <= all / 2 {
            let absent = absent.join("; ");
            return refuse(format!("that would leave {live} of {all} voters running, which is no majority ({absent})"));
        }
        Ok(())
    }

    async fn inquire(&self, node: NodeId, logged: Option<&Address>) -> Result<Report, String> {
        if node == self.peers.me.voter.node {
            return Ok(self.report());
        }
        let address = self.peers.address(node, logged);
        let is_overridden = logged.is_some() && logged != address.as_ref();
        let remark =
            if is_overridden { " (the active controller's controller.quorum.voters gives that address)" } else { "" };
        match Line::new(address, self.affiliation()).ask::<Report>(&Message::Inquire).await {
            Ok(report) if report.voter.node == node => Ok(report),
            Ok(report) => Err(format!("controller {} is at its address{remark}", report.voter.node)),
            Err(why) => Err(why + remark),
        }
    }
}
