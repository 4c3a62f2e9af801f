//! What goes into a shard of transactions and comes out of it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use highwater_wire::batch::Marker;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::Transaction;
use crate::context::{Producer, Reply, WriteId};

/// The partitions of each topic. No topic is without one.
pub type Partitions = BTreeMap<StrBytes, BTreeSet<i32>>;

/// Each is about one transactional id.
#[derive(Clone, Debug)]
pub enum Request {
    /// Fences every other producer with the id, and aborts what they left open. One that `held` an epoch gets the next.
    Init {
        timeout_ms: i32,
        held: Option<Producer>,
    },
    /// Opens a transaction if none is open. The caller has checked that the partitions exist.
    Add(Producer, Partitions),
    /// Asks whether the partitions are in the open transaction.
    Verify(Producer, Partitions),
    /// With `bumps_epoch` (KIP-890), nothing that was sent in this transaction can pass for part of the next.
    End {
        producer: Producer,
        commits: bool,
        bumps_epoch: bool,
    },
    Describe,
}

impl Request {
    pub fn may_write(&self) -> bool {
        !matches!(self, Self::Verify(..) | Self::Describe)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    /// To `Init` and `End`: who the producer is from now on.
    Producer(Producer),
    /// To `Add` and `Verify`: those of the partitions that are not in the transaction.
    Missing(Partitions),
    Described(Box<Transaction>),
}

/// A transaction's outcome, for its partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub id: StrBytes,
    /// Rises with each of an id's decisions in one coordinator epoch.
    pub number: u64,
    pub marker: Marker,
    pub partitions: Partitions,
    /// The write that must be committed before any marker is sent.
    pub after: WriteId,
}

/// Why a transaction has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    Committed,
    Aborted,
    /// Aborted, because a producer has initialised its id.
    Fenced,
    TimedOut,
}

#[derive(Debug, Default)]
pub struct Effects {
    /// Keys and values to append as one batch; a missing value is a tombstone. Unless empty, they are the next write.
    pub records: Vec<(Bytes, Option<Bytes>)>,
    pub replies: Vec<Reply<Result<Response, ResponseError>>>,
    pub decisions: Vec<Decision>,
    pub ended: Vec<(StrBytes, Ended)>,
}
