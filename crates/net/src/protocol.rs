//! What the frames of the controller listener hold. These types are sent: see [`codec`] before changing one.

use bytes::Bytes;
use highwater_common::authorize::Acl;
use highwater_common::control::{
    AddVoter, AllocateProducerIds, AlterIsr, AlterQuotas, AlterSettings, AlterUsers, CancelPlan, ChargeMutations,
    Charged, ClusterLoad, CreateAcls, CreatePartitions, CreateTopics, CreatedTopic, Decided, DeleteAcls, DeleteTopics,
    DeletedTopic, DescribeLoad, DescribeQuorum, ElectLeaders, ElectionResult, Heartbeat, ListPredecessors,
    ProducerIdBlock, QuorumStatus, Reassign, Refusal, Register, Registered, RemoveVoter, ReportLoad, StartPlan,
    UnregisterBroker, VoterChange,
};
use highwater_common::metadata::Commit;
use highwater_common::{Address, ClusterId, DirectoryId, MetadataOffset, NodeId, QuorumId, codec, sealed};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The largest request, other than controllers' messages to each other. It bounds what one decision can add to the log.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// A sealed [`Image`](highwater_common::metadata::Image), as controllers store it and as brokers fetch it.
pub const SNAPSHOT_FORMAT: sealed::Format = sealed::Format { name: "metadata snapshot", kind: *b"SNAP", version: 1 };

/// Which cluster a node belongs to. The dialler's is its greeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Affiliation {
    pub cluster: ClusterId,
    /// `None` until a controller has helped to found a quorum, or a broker has pinned one.
    pub quorum: Option<QuorumId>,
}

impl Affiliation {
    /// How `theirs` differs, if the two cannot be of one cluster.
    pub fn conflict(&self, theirs: &Affiliation) -> Option<String> {
        match (self.quorum, theirs.quorum) {
            _ if self.cluster != theirs.cluster => {
                Some(format!("its cluster id is {}, and this node's is {}", theirs.cluster, self.cluster))
            }
            (Some(ours), Some(theirs)) if ours != theirs => Some(format!(
                "its quorum id is {theirs}, and this node's is {ours}: the controllers were formatted again, or \
                 recovered by force, in between"
            )),
            _ => None,
        }
    }
}

/// A request to a controller. Every one is safe to repeat.
pub trait Call: Clone + Into<Request> {
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! calls {
    ($($name:ident -> $reply:ty;)*) => {
        /// The body of a frame to a controller.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Request {
            $($name($name),)*
        }

        impl Request {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => stringify!($name),)*
                }
            }
        }

        $(
            impl From<$name> for Request {
                fn from(call: $name) -> Self {
                    Self::$name(call)
                }
            }

            impl Call for $name {
                type Reply = $reply;
            }
        )*
    };
}

calls! {
    Register -> Registered;
    Heartbeat -> ();
    AlterIsr -> Decided<Vec<Result<(), Refusal>>>;
    CreateTopics -> Decided<Vec<Result<CreatedTopic, Refusal>>>;
    DeleteTopics -> Decided<Vec<Result<DeletedTopic, Refusal>>>;
    AllocateProducerIds -> ProducerIdBlock;
    DescribeQuorum -> QuorumStatus;
    FetchMetadata -> Fetched;
    FetchSnapshot -> Option<Bytes>;
    PeerMessage -> Bytes;
    ElectLeaders -> Decided<Vec<ElectionResult>>;
    AddVoter -> VoterChange;
    RemoveVoter -> VoterChange;
    ListPredecessors -> Vec<QuorumId>;
    AlterSettings -> Decided<Vec<Result<(), Refusal>>>;
    CreatePartitions -> Decided<Vec<Result<(), Refusal>>>;
    Reassign -> Decided<Vec<Result<(), Refusal>>>;
    UnregisterBroker -> Decided<()>;
    ReportLoad -> ();
    DescribeLoad -> ClusterLoad;
    StartPlan -> Decided<()>;
    CancelPlan -> Decided<()>;
    CreateAcls -> Decided<Vec<Result<(), Refusal>>>;
    DeleteAcls -> Decided<Vec<Result<Vec<Acl>, Refusal>>>;
    AlterUsers -> Decided<Vec<Result<(), Refusal>>>;
    AlterQuotas -> Decided<Vec<Result<(), Refusal>>>;
    ChargeMutations -> Charged;
}

/// The body of a frame from a controller.
pub type Answer<T> = Result<T, Declined>;

/// Why a controller gives no reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Declined {
    Refused(Refusal),
    /// Ask another, or ask again. What was asked may yet take effect.
    NotActive {
        /// The controller to ask, if this one has heard from it lately.
        leader: Option<(NodeId, Address)>,
        why: String,
    },
    /// The greeting conflicts with this, the controller's own.
    Foreign(Affiliation),
    /// For a controller: a forced recovery has replaced its quorum with this one.
    Superseded(QuorumId),
}

/// An encoded [`Answer`].
#[derive(Debug)]
pub struct Response(pub(crate) Vec<u8>);

impl Response {
    pub fn to<C: Call>(answer: &Answer<C::Reply>) -> Self {
        Self(codec::encode(answer))
    }

    /// Fits any call.
    pub fn declined(why: Declined) -> Self {
        Self(codec::encode(&Answer::<()>::Err(why)))
    }
}

/// Asks for what follows `after` in the metadata log. The controller waits a moment if nothing does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchMetadata {
    /// Negative for a reader that is no broker, and is not listed among the observers.
    pub broker: NodeId,
    pub directory: DirectoryId,
    pub after: MetadataOffset,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fetched {
    Commits {
        commits: Vec<Commit>,
        through: MetadataOffset,
        /// Who the voters are now, and where.
        voters: Vec<(NodeId, Address)>,
    },
    /// The log no longer reaches back that far: fetch this snapshot.
    Snapshot { offset: MetadataOffset, size: u64 },
}

/// Asks for the next chunk of the snapshot at `offset`. The reply is `None` once a later one has replaced it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchSnapshot {
    pub offset: MetadataOffset,
    pub position: u64,
}

/// What one controller says to another. Only they know its form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerMessage(pub Bytes);
