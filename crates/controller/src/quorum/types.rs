//! What the quorum stores and sends, in types of our own, so that a new openraft changes no format.
//!
//! See [`codec`] before changing one. The conversions to and from openraft's types are here too.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, io};

use bytes::Bytes;
use highwater_common::metadata::{Commit, Record};
use highwater_common::{Address, DirectoryId, MetadataOffset, NodeId, Timestamp, codec};
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, Membership};
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(
    pub(super) Types:
        D = Decision,
        R = (),
        NodeId = VoterId,
        // Its address at founding, for when `controller.quorum.voters` gives none.
        Node = Option<Address>,
        // One leader a term, as in the Raft paper, so that a term alone says who decided.
        LeaderId = LeaderId<u64, VoterId>,
);

/// A node with a blank disk is another voter: it has forgotten what the old one promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VoterId {
    pub node: NodeId,
    pub directory: DirectoryId,
}

impl fmt::Display for VoterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "controller {} with directory {}", self.node, self.directory)
    }
}

/// Records to commit together. They stay encoded until they are applied, so copying an entry costs nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// The term whose state they were decided against.
    term: u64,
    at: Timestamp,
    records: Bytes,
}

impl Decision {
    pub fn new(term: u64, at: Timestamp, records: &[Record]) -> Self {
        Self { term, at, records: codec::encode(records).into() }
    }

    pub fn term(&self) -> u64 {
        self.term
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes decided in term {}", self.records.len(), self.term)
    }
}

/// Names one entry of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Position {
    pub term: u64,
    pub index: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Vote {
    pub term: u64,
    pub candidate: VoterId,
    pub elected: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Members {
    /// One set, or two while the voters change.
    pub voters: Vec<BTreeSet<VoterId>>,
    pub addresses: BTreeMap<VoterId, Option<Address>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub position: Position,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Content {
    Blank,
    Decision(Decision),
    Members(Members),
}

/// How far a state reaches in the log, and who the voters are there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub last: Option<Position>,
    pub members_since: Option<Position>,
    pub members: Members,
}

impl Checkpoint {
    pub fn offset(&self) -> MetadataOffset {
        MetadataOffset(self.last.map_or(0, |last| last.index))
    }
}

impl Entry {
    /// About what it takes in memory, so that a log of tiny entries is bounded too.
    pub fn weight(&self) -> u64 {
        let records = if let Content::Decision(decision) = &self.content { decision.records.len() } else { 0 };
        (size_of::<Self>() + records) as u64
    }

    /// What a committed entry does to the image. A decision that was logged in a later term than its own is void:
    /// another leader may have changed the state that it was made against.
    pub fn commit(&self) -> io::Result<Option<Commit>> {
        let Position { term, index } = self.position;
        match &self.content {
            Content::Decision(decision) if decision.term == term => {
                let records = codec::decode(&decision.records)
                    .map_err(|error| io::Error::other(format!("cannot read metadata entry {index}: {error}")))?;
                Ok(Some(Commit { offset: MetadataOffset(index), at: decision.at, records }))
            }
            _ => Ok(None),
        }
    }
}

impl From<LogIdOf<Types>> for Position {
    fn from(id: LogIdOf<Types>) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<Position> for LogIdOf<Types> {
    fn from(position: Position) -> Self {
        Self::new(position.term.into(), position.index)
    }
}

impl From<VoteOf<Types>> for Vote {
    fn from(vote: VoteOf<Types>) -> Self {
        Self { term: vote.leader_id.term, candidate: vote.leader_id.voted_for, elected: vote.committed }
    }
}

impl From<Vote> for VoteOf<Types> {
    fn from(vote: Vote) -> Self {
        Self { leader_id: LeaderId { term: vote.term, voted_for: vote.candidate }, committed: vote.elected }
    }
}

impl From<&Membership<VoterId, Option<Address>>> for Members {
    fn from(membership: &Membership<VoterId, Option<Address>>) -> Self {
        let addresses = membership.nodes().map(|(id, address)| (*id, address.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), addresses }
    }
}

impl From<Members> for Membership<VoterId, Option<Address>> {
    fn from(Members { voters, mut addresses }: Members) -> Self {
        for voter in voters.iter().flatten() {
            addresses.entry(*voter).or_default();
        }
        // It fails only without voters, which is the state before the first entry.
        Self::new(voters, addresses).unwrap_or_default()
    }
}

impl From<EntryOf<Types>> for Entry {
    fn from(entry: EntryOf<Types>) -> Self {
        let content = match entry.payload {
            EntryPayload::Blank => Content::Blank,
            EntryPayload::Normal(decision) => Content::Decision(decision),
            EntryPayload::Membership(membership) => Content::Members((&membership).into()),
        };
        Self { position: entry.log_id.into(), content }
    }
}

impl From<Entry> for EntryOf<Types> {
    fn from(entry: Entry) -> Self {
        let payload = match entry.content {
            Content::Blank => EntryPayload::Blank,
            Content::Decision(decision) => EntryPayload::Normal(decision),
            Content::Members(members) => EntryPayload::Membership(members.into()),
        };
        Self { log_id: entry.position.into(), payload }
    }
}

impl From<&SnapshotMetaOf<Types>> for Checkpoint {
    fn from(meta: &SnapshotMetaOf<Types>) -> Self {
        Self {
            last: meta.last_log_id.map(Into::into),
            members_since: meta.last_membership.log_id().map(Into::into),
            members: meta.last_membership.membership().into(),
        }
    }
}

impl From<Checkpoint> for SnapshotMetaOf<Types> {
    fn from(checkpoint: Checkpoint) -> Self {
        let since = checkpoint.members_since.map(Into::into);
        let last_membership = StoredMembershipOf::<Types>::new(since, checkpoint.members.into());
        Self { last_log_id: checkpoint.last.map(Into::into), last_membership }
    }
}
