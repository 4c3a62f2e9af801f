//! What travels over the simulated network. The shipped message types are used where a core takes them.

use std::rc::Rc;

use bytes::Bytes;
use highwater_broker::core::Holding;
use highwater_broker::partition::{Cursor, Isolation, Order};
use highwater_common::control::{AlterIsr, Heartbeat, Refusal, Register};
use highwater_common::metadata::{Commit, Image};
use highwater_common::{BrokerEpoch, EpochEnd, LeaderEpoch, MetadataOffset, NodeId, Offset, PartitionId};
use highwater_coordinator::Producer;
use highwater_coordinator::transactions::{Request, Response};
use highwater_log::Aborted;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Controller,
    Broker(NodeId),
    Client(usize),
}

/// Names a request, and says where its answer goes. No two in a run are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub caller: Actor,
    pub id: u64,
}

/// A request's place in the order in which a group's coordinators took their requests.
pub type Turn = (LeaderEpoch, u64);

#[derive(Clone, Debug)]
pub enum Message {
    Register(Box<Register>),
    Registered(Result<BrokerEpoch, Refusal>),
    Heartbeat(Box<Heartbeat>),
    Heard(Result<(), Refusal>),
    AlterIsr(Box<AlterIsr>),
    IsrAltered {
        accepted: bool,
    },
    FetchMetadata {
        after: MetadataOffset,
    },
    Commits(Vec<Rc<Commit>>),
    Snapshot(Box<Image>),
    /// The outcome of the controller's dial.
    NotListening(NodeId, BrokerEpoch),

    Produce {
        partition: PartitionId,
        batch: Bytes,
        acks_all: bool,
    },
    Produced {
        base: Offset,
    },
    Fetch(Fetch),
    Records {
        batches: Bytes,
        high_watermark: Offset,
        log_start: Offset,
        removable_below: Option<Offset>,
        settled_below: Option<Offset>,
    },
    Diverging(EpochEnd),
    /// The reader stands before the log's start. With the epoch of the record before that.
    Outrun {
        log_start: Offset,
        epoch: Option<LeaderEpoch>,
    },
    DeleteRecords {
        partition: PartitionId,
        below: Offset,
    },
    RecordsDeleted,
    CommitOffset(i64),
    OffsetCommitted(Turn),
    FetchOffset,
    OffsetFetched(Turn, i64),

    /// To the coordinator of a transactional id. From a leader, it names the partition that it asks about.
    Coordinate {
        id: StrBytes,
        request: Request,
        about: Option<PartitionId>,
    },
    Coordinated(Response),
    Write(Write),
    Mark(PartitionId, Order),
    Marked,
    /// For the group that has a transactional id's name, from the coordinator of that epoch alone.
    FetchStableOffset(StrBytes, LeaderEpoch),
    StableRecords {
        batches: Bytes,
        aborted: Vec<Aborted>,
    },

    Refused(ResponseError),
}

impl Message {
    pub fn is_of_a_transaction(&self) -> bool {
        match self {
            Self::Coordinate { request, .. } => !matches!(request, Request::Init { .. }),
            Self::Coordinated(_) | Self::Write(_) | Self::Mark(..) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    pub partition: PartitionId,
    pub cursor: Cursor,
    pub isolation: Isolation,
    /// A follower's broker epoch, and how far it has let go of records, if it states its position. As in a fetch session, it does so once for each position.
    pub stated: Option<(BrokerEpoch, Holding)>,
}

/// A part of a transaction. It is answered like a produce request.
#[derive(Clone, Debug)]
pub struct Write {
    pub partition: PartitionId,
    pub id: StrBytes,
    pub producer: Producer,
    /// Whether the leader adds the partition to the transaction, or only verifies it.
    pub adds: bool,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Batch(Bytes),
    /// Of the group that has the id's name.
    Offset(i64),
}
