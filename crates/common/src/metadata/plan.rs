//! A list of moves that the controller carries out by itself. These types are stored: see [`crate::codec`].

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Nodes;
use crate::load::{Health, Weight};
use crate::{NodeId, PartitionId, Timestamp, TopicId};

/// How far it has come is in [`Image::move_states`](super::Image::move_states).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Minted by the asker, so that a repeated request finds its own plan.
    pub id: Uuid,
    pub purpose: Purpose,
    pub started: Timestamp,
    /// See [`Reassignment::bytes_per_second`](super::Reassignment::bytes_per_second).
    pub bytes_per_second: Option<u64>,
    pub concurrent_moves: u16,
    /// They start in this order. A partition has at most one.
    pub moves: Vec<Move>,
    /// Each broker's load when the plan was made, and what the plan should make of it.
    pub forecast: Vec<(NodeId, Weight, Weight)>,
    pub health_before: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Balance,
    AutomaticBalance,
    /// Nothing new is placed on the broker meanwhile.
    Decommission(NodeId),
    ReplicationFactor(TopicId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub partition: PartitionId,
    pub from: Nodes,
    /// The first is to lead.
    pub to: Nodes,
    /// To be copied, over all new replicas.
    pub bytes: u64,
    /// It fits only once the earlier moves have left the brokers that it copies to.
    pub waits_for_room: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveState {
    Waiting,
    Running,
    Done,
    Skipped(Skip),
}

/// Why a plan went on without one of its moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Skip {
    Cancelled,
    TopicDeleted,
    Overridden,
    BrokerAway,
    NoRoom,
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cancelled => "the plan was cancelled",
            Self::TopicDeleted => "its topic was deleted",
            Self::Overridden => "someone else reassigned it, or cancelled its move",
            Self::BrokerAway => "a broker that it needs stayed away",
            Self::NoRoom => "a move that was to make room for it was skipped",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanEnd {
    pub at: Timestamp,
    pub cancelled: bool,
}
