//! What travels over the simulated network. The shipped message types are used where a core takes them.

use std::rc::Rc;

use bytes::Bytes;
use highwater_broker::core::Holding;
use highwater_broker::partition::Cursor;
use highwater_common::control::{AlterIsr, Heartbeat, Refusal, Register};
use highwater_common::metadata::{Commit, Image};
use highwater_common::{BrokerEpoch, EpochEnd, LeaderEpoch, MetadataOffset, NodeId, Offset, PartitionId};
use kafka_protocol::ResponseError;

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
    Refused(ResponseError),
}

#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    pub partition: PartitionId,
    pub cursor: Cursor,
    /// A follower's broker epoch, and how far it has let go of records, if it states its position. As in a fetch session, it does so once for each position.
    pub stated: Option<(BrokerEpoch, Holding)>,
}
