//! What brokers carry and the state of their disks, now and over the last hour. Rates are over `load.window.ms`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Broker, Node, Unreachable};

reports! {
    pub struct Brokers {
        pub brokers: Vec<LoadedBroker>,
        /// By bytes in and out together.
        pub hottest: Vec<PartitionTraffic>,
        pub largest: Vec<PartitionTraffic>,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct LoadedBroker {
        #[serde(flatten)]
        pub broker: Broker,
        pub load: Option<BrokerTraffic>,
        pub folders: Option<Vec<Folder>>,
    }

    pub struct BrokerTraffic {
        /// How much time the rates cover. It is short for a while after a start.
        pub measured_ms: u64,
        /// From producers, and to consumers.
        pub bytes_in_per_sec: u64,
        pub bytes_out_per_sec: u64,
        pub replication_in_per_sec: u64,
        pub replication_out_per_sec: u64,
        pub size_bytes: u64,
        pub disk_capacity_bytes: u64,
        pub disk_free_bytes: u64,
        /// The share of their time that the request threads worked, from 0 to 1.
        pub busy: f64,
        /// The share of the time in which some request waited for a disk.
        pub disk_busy: f64,
        pub produce_p99_ms: Option<f64>,
    }

    pub struct PartitionTraffic {
        pub topic: String,
        pub partition: i32,
        pub leader_id: Option<i32>,
        /// Of its largest replica.
        pub size_bytes: u64,
        pub bytes_in_per_sec: u64,
        pub bytes_out_per_sec: u64,
    }

    pub struct TopicTraffic {
        /// Of all replicas.
        pub size_bytes: u64,
        pub bytes_in_per_sec: u64,
        pub bytes_out_per_sec: u64,
    }

    /// What the answering broker carries.
    pub struct LocalLoad {
        pub load: BrokerTraffic,
        pub folders: Vec<Folder>,
        /// Its hundred hottest replicas, and its hundred largest.
        pub partitions: Vec<PartitionTraffic>,
    }

    pub struct Folder {
        pub path: String,
        /// Of its file system.
        pub total_bytes: u64,
        pub free_bytes: u64,
        /// With less than this free, produce is refused.
        pub reserve_bytes: u64,
        pub log_bytes: u64,
        pub growth_bytes_per_sec: i64,
        pub replicas: usize,
        pub full: bool,
        /// Why it is out of use.
        pub failure: Option<String>,
    }

    /// The answering node, and the state of its storage.
    pub struct Condition {
        pub node: Node,
        pub folders: Vec<Folder>,
        /// The first thousand.
        pub damage: Vec<Damage>,
        pub compaction_failures: Vec<CompactionFailure>,
        /// How much more its logs can grow at their present rates before retention holds them. Null if without end.
        pub growth_to_come_bytes: Option<u64>,
    }

    pub struct Damage {
        pub topic: String,
        pub partition: i32,
        pub from_offset: i64,
        pub until_offset: i64,
        /// No replica had the range, and it was cut out. Otherwise it is being repaired.
        pub lost: bool,
        pub detail: String,
    }

    pub struct CompactionFailure {
        pub topic: String,
        pub partition: i32,
        pub error: String,
    }

    pub struct History {
        /// Point `n` of a series covers the step that ends at `start_ms + n * step_ms`.
        pub start_ms: i64,
        pub step_ms: i64,
        /// A point is null if no node that answered has it.
        pub series: BTreeMap<String, Vec<Option<f64>>>,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct GroupHistory {
        /// Oldest first, since its coordinator took over.
        pub samples: Vec<GroupSample>,
    }

    #[derive(Copy)]
    pub struct GroupSample {
        pub at_ms: i64,
        pub lag: Option<i64>,
        /// The sum of its committed offsets.
        pub committed: i64,
        /// Its latest commit.
        pub committed_at_ms: Option<i64>,
        pub members: usize,
    }
}
