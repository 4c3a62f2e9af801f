//! The decisions that the metadata log holds. These types are stored: see [`crate::codec`] before changing one.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AccessChange, MoveState, Partition, Plan, PlanEnd};
use crate::{
    Address, AdminAddress, BrokerEpoch, DirectoryId, IncarnationId, MetadataOffset, NodeId, Offset, PartitionId,
    ProducerId, Timestamp, TopicId,
};

/// Records that were committed together, and take effect together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub offset: MetadataOffset,
    /// When the active controller decided them.
    pub at: Timestamp,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// Replaces any earlier registration of the broker. It starts out fenced.
    RegisterBroker {
        registration: Box<Registration>,
        epoch: BrokerEpoch,
        clean: bool,
    },
    FenceBroker {
        broker: NodeId,
        cause: Cause,
    },
    UnfenceBroker {
        broker: NodeId,
    },
    CreateTopic {
        id: TopicId,
        name: String,
        settings: BTreeMap<String, String>,
        partitions: Vec<Partition>,
    },
    DeleteTopic {
        id: TopicId,
    },
    /// Replaces the partition's whole state.
    ChangePartition {
        id: PartitionId,
        state: Partition,
        cause: Cause,
    },
    /// Producer ids below `next` are handed out.
    AllocateProducerIds {
        broker: NodeId,
        next: ProducerId,
    },
    /// `min.insync.replicas` for topics that do not set it. `None` is the built-in rule.
    SetDefaultMinIsr {
        min_isr: Option<u16>,
    },
    /// See [`FEATURE_LEVEL`](super::FEATURE_LEVEL).
    SetFeatureLevel {
        level: u16,
    },
    /// They follow the topic's present ones.
    AddPartitions {
        topic: TopicId,
        partitions: Vec<Partition>,
    },
    /// Replaces all that the topic overrides.
    SetTopicSettings {
        topic: TopicId,
        settings: BTreeMap<String, String>,
    },
    /// Replaces all that was changed for one broker while it ran, or with `None`, for all brokers.
    SetBrokerSettings {
        broker: Option<NodeId>,
        settings: BTreeMap<String, String>,
    },
    /// Forgets the broker and its settings.
    UnregisterBroker {
        broker: NodeId,
    },
    /// While a broker is cordoned, no new replica is placed on it.
    CordonBroker {
        broker: NodeId,
        cordoned: bool,
    },
    /// No other is running. It replaces the last one that ended.
    StartPlan {
        plan: Box<Plan>,
    },
    /// The moves that have not ended are skipped.
    EndPlan {
        end: PlanEnd,
    },
    /// `index` is into the running plan's moves.
    AdvancePlan {
        index: u32,
        state: MoveState,
    },
    ChangeAccess(Box<AccessChange>),
    /// Replaces all that the group overrides.
    SetGroupSettings {
        group: String,
        settings: BTreeMap<String, String>,
    },
}

/// What a broker says of itself when it registers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub id: NodeId,
    pub incarnation: IncarnationId,
    pub directories: Vec<DirectoryId>,
    pub rack: Option<String>,
    /// The advertised address of each listener.
    pub endpoints: Vec<Endpoint>,
    /// Which of `endpoints` other brokers fetch from, and controllers probe.
    pub inter_broker_listener: String,
    pub admin: Option<AdminAddress>,
    /// `min.insync.replicas`, if the broker's configuration sets it.
    pub min_isr: Option<u16>,
    /// The highest feature level that it knows.
    pub feature_level: u16,
}

impl Registration {
    pub fn address(&self, listener: &str) -> Option<&Address> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener).map(|endpoint| &endpoint.address)
    }

    pub fn inter_broker_address(&self) -> Option<&Address> {
        self.address(&self.inter_broker_listener)
    }
}

/// A named listener and its address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// In upper case, as Kafka normalises it.
    pub listener: String,
    pub address: Address,
}

/// Why a broker was fenced or a partition changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    SessionExpired(NodeId),
    ConnectionRefused(NodeId),
    /// The broker is stopping, or says that it cannot serve.
    NotServing(NodeId),
    Restarted(NodeId),
    RestartedUncleanly(NodeId),
    Unfenced(NodeId),
    LeaderProposed,
    BestLog,
    MinIsrChanged,
    Reassignment,
    Preferred,
    /// The new leader's log ends at `lost_from`. Whatever was committed from there on is gone.
    UncleanElection {
        lost_from: Offset,
    },
    /// After a forced recovery, this broker turned out to hold the partition too.
    FoundOn(NodeId),
    FolderFailed(NodeId),
    ReassignmentCancelled,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SessionExpired(broker) => write!(f, "broker {broker} stopped sending heartbeats"),
            Self::ConnectionRefused(broker) => write!(f, "broker {broker} refused a connection"),
            Self::NotServing(broker) => write!(f, "broker {broker} gave up its partitions"),
            Self::Restarted(broker) => write!(f, "broker {broker} restarted"),
            Self::RestartedUncleanly(broker) => write!(f, "broker {broker} restarted after an unclean stop"),
            Self::Unfenced(broker) => write!(f, "broker {broker} came back"),
            Self::FolderFailed(broker) => write!(f, "a data folder of broker {broker} failed"),
            Self::ReassignmentCancelled => f.write_str("its reassignment was cancelled"),
            Self::LeaderProposed => f.write_str("the leader asked for it"),
            Self::BestLog => f.write_str("no replica was known to be safe, and this one reported the best log"),
            Self::MinIsrChanged => f.write_str("min.insync.replicas changed"),
            Self::Reassignment => f.write_str("its replicas are being reassigned"),
            Self::Preferred => f.write_str("the preferred leader took over"),
            Self::UncleanElection { lost_from } => {
                write!(f, "an unclean election, which may have lost the offsets from {lost_from} on")
            }
            Self::FoundOn(broker) => {
                write!(f, "broker {broker} holds a log that the recovered metadata did not know of")
            }
        }
    }
}
