//! What controllers say to each other. These types are sent: see [`highwater_common::codec`] before changing one.

use std::collections::BTreeSet;

use bytes::Bytes;
use highwater_common::{Address, NodeId};
use serde::{Deserialize, Serialize};

use super::founding::Standing;
use super::types::{Checkpoint, Entry, Position, Vote, VoterId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Message {
    /// From a controller that is in no quorum yet. Answered with a [`Report`].
    Inquire,
    /// Answered with a [`RaftAnswer`].
    Raft { from: Sender, to: VoterId, request: Box<RaftRequest> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Report {
    pub voter: VoterId,
    /// The ids in its `controller.quorum.voters`.
    pub listed: BTreeSet<NodeId>,
    pub standing: Standing,
}

/// The admin address travels with the messages instead of in the log, since it may change with every start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Sender {
    pub voter: VoterId,
    pub admin: Option<Address>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum RaftRequest {
    Append(Append),
    PreVote(Candidacy),
    Vote(Candidacy),
    Snapshot(SnapshotChunk),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Append {
    pub vote: Vote,
    pub previous: Option<Position>,
    pub entries: Vec<Entry>,
    pub committed: Option<Position>,
    /// Whether the leader is in contact with a majority, which a follower cannot see for itself.
    pub has_majority: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Candidacy {
    pub vote: Vote,
    pub last: Option<Position>,
    /// The leader asked for this election, so its lease does not stand in the way.
    pub invited: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SnapshotChunk {
    pub vote: Vote,
    pub checkpoint: Checkpoint,
    pub size: u64,
    pub position: u64,
    pub bytes: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RaftAnswer {
    pub from: Sender,
    pub reply: RaftReply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum RaftReply {
    Appended,
    AppendedThrough(Option<Position>),
    Conflict,
    /// The sender is no longer the leader.
    Outvoted(Vote),
    Ballot {
        vote: Vote,
        last: Option<Position>,
        granted: bool,
    },
    ChunkTaken,
    SnapshotTaken(Vote),
}
