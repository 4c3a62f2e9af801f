//! What a broker measures of itself. Rates are averages over `load.window.ms`, and are never written to the log.
//!
//! These types are sent: see [`crate::codec`] before changing one.

use serde::{Deserialize, Serialize};

use crate::{NodeId, PartitionId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerLoad {
    /// How much of the window the rates cover. It is short for a while after a start.
    pub measured_ms: u64,
    pub window_ms: u64,
    /// Of the file systems under its working folders, each counted once.
    pub disk_capacity_bytes: u64,
    pub disk_free_bytes: u64,
    /// The share of their time that the request threads worked, in thousandths.
    pub busy_permille: u16,
    /// The share of the time in which some request waited for a disk, in thousandths.
    pub disk_busy_permille: u16,
    /// From the arrival of a produce request to its reply. `None` if there was none.
    pub produce_p99_micros: Option<u64>,
    /// Every replica here that has records or traffic.
    pub partitions: Vec<PartitionLoad>,
    /// The replicas that are being added to the partitions that it leads.
    pub copies: Vec<CopyProgress>,
}

/// What one replica did. A partition's produce and consume rates are the sums over its replicas, which also holds
/// while leadership moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionLoad {
    pub partition: PartitionId,
    pub size_bytes: u64,
    pub growth_bytes_per_sec: i64,
    pub produce_bytes_per_sec: u64,
    pub consume_bytes_per_sec: u64,
    pub replication_in_bytes_per_sec: u64,
    pub replication_out_bytes_per_sec: u64,
    /// As it applies on this broker. `None` deletes nothing by age.
    pub retention_ms: Option<u64>,
    pub retention_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyProgress {
    pub partition: PartitionId,
    pub replica: NodeId,
    pub behind_bytes: u64,
    /// How fast `behind_bytes` falls. `None` until that has been measured. At zero or below, the move never ends.
    pub gain_bytes_per_sec: Option<i64>,
}

/// What balancing evens out, for one broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weight {
    pub outbound_bytes_per_sec: u64,
    pub inbound_bytes_per_sec: u64,
    pub disk_bytes: u64,
}

/// How clients fare, to compare before and after a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// Of the slowest broker.
    pub produce_p99_micros: Option<u64>,
    /// Over all groups, in records.
    pub consumer_lag: Option<u64>,
}
