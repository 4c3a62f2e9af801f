//! What controllers say to each other. These types are sent: see [`highwater_common::codec`] before changing one.

use std::collections::BTreeSet;

use bytes::Bytes;
use highwater_common::{AdminAddress, NodeId};
use serde::{Deserialize, Serialize};

use super::founding::{Charter, Standing};
use super::types::{Checkpoint, Entry, Position, Vote, VoterId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Message {
    /// From a controller that is in no quorum yet, or is about to change the voters. Answered with a [`Report`].
    Inquire,
    /// Answered with a [`RaftAnswer`].
    Raft { from: Sender, to: VoterId, request: Box<RaftRequest> },
    /// Asks a blank controller to follow the log, of which `committed` is the leader's own. Answered with `()`.
    Invite { to: VoterId, charter: Charter, committed: Position },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Report {
    pub voter: VoterId,
    /// The ids in its `controller.quorum.voters`.
    pub listed: BTreeSet<NodeId>,
    pub standing: Standing,
    pub feature_level: u16,
}

/// This travels with the messages instead of in the log, since it may change with every start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Sender {
    pub voter: VoterId,
    pub admin: Option<AdminAddress>,
    /// The highest that its release knows.
    pub feature_level: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum RaftRequest {
    Append(Append),
    PreVote(Candidacy),
    Vote(Candidacy),
    Snapshot(SnapshotChunk),
    /// The leader gives way to `to`, who stands at once when it holds `last`.
    Handover {
        vote: Vote,
        to: VoterId,
        last: Option<Position>,
    },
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
    Handover {
        accepted: bool,
    },
    /// The candidate's removal from the voters has committed.
    Removed,
}
