//! The reports that judge a cluster: its health, whether a node can stop, and whether its parts agree.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{LocalReplica, Node, PartitionCounts, Trouble, Unreachable};

reports! {
    pub struct ClusterHealth {
        pub cluster_id: String,
        /// Whether both planes are.
        pub healthy: bool,
        pub control_plane: ControlPlane,
        pub data_plane: DataPlane,
        /// The planes' reasons as data, the worst first, and those problems that do not change a verdict.
        pub problems: Vec<Trouble>,
        /// The brokers whose folders and logs could not be asked about.
        pub unreachable: Vec<Unreachable>,
    }

    #[derive(Copy, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "kebab-case")]
    pub enum Verdict {
        Healthy,
        /// It does all its work, with less to spare.
        Degraded,
        /// Nothing can be decided, or some partition cannot be read, written or committed.
        Down,
        /// The answering node has no metadata to judge the data plane by.
        #[default]
        Unknown,
    }

    pub struct ControlPlane {
        pub verdict: Verdict,
        /// For people. Empty if it is healthy.
        pub reasons: Vec<String>,
        pub leader_id: Option<i32>,
        pub voters: Vec<VoterHealth>,
        /// How many more voters can fail before the quorum does. Null without a leader.
        pub can_lose: Option<usize>,
    }

    pub struct VoterHealth {
        pub node_id: i32,
        /// It has answered the leader since this report was asked for. Without a leader: it takes a connection.
        pub reachable: bool,
        /// It holds all that was committed when this report was asked for. Null without a leader.
        pub caught_up: Option<bool>,
    }

    pub struct DataPlane {
        pub verdict: Verdict,
        /// For people. Empty if it is healthy.
        pub reasons: Vec<String>,
        pub brokers: Vec<BrokerHealth>,
        /// A partition whose leader does not answer counts as offline, and such a replica as out of sync.
        pub partitions: PartitionCounts,
        /// How many the cluster has ever had. They do not change the verdict.
        pub unclean_elections: Option<u64>,
    }

    pub struct BrokerHealth {
        pub node_id: i32,
        pub fenced: bool,
        /// It answers by the Kafka protocol, and does not say that it is starting or stopping.
        pub reachable: bool,
    }

    pub struct CanStop {
        pub node_id: i32,
        pub ok: bool,
        /// Waiting will not help: a partition or the quorum has no member to spare even when all are well.
        pub never: bool,
        /// For people: what stopping it would break.
        pub reasons: Vec<String>,
    }

    /// One step of a verification, or the sum of all.
    pub struct Verification {
        /// A step lists at most a thousand.
        pub disagreements: Vec<Disagreement>,
        pub set_aside: Vec<SetAside>,
        /// What could not be compared.
        pub unreachable: Vec<Unreachable>,
        /// How many partitions have been finished, and how many are still to come.
        pub partitions: usize,
        pub partitions_left: usize,
        /// How many groups' offsets were compared.
        pub groups: usize,
        /// How much was read, over all replicas.
        pub log_bytes: u64,
        /// What to pass as `from` for the next step. Null after the last.
        pub next: Option<String>,
    }

    pub struct Disagreement {
        pub kind: Subject,
        pub node_ids: Vec<i32>,
        pub topic: Option<String>,
        pub partition: Option<i32>,
        /// Where logs first differ or are damaged, the high watermark that one lacks, or a group's commit.
        pub offset: Option<i64>,
        pub group_id: Option<String>,
        /// For people.
        pub detail: String,
    }

    #[derive(Copy, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "kebab-case")]
    pub enum Subject {
        #[default]
        Registration,
        Assignment,
        /// The leader or its epoch.
        Leader,
        Isr,
        HighWatermark,
        /// One replica's bytes are not sound batches.
        Damage,
        /// Replicas hold different sound batches.
        Log,
        Commit,
    }

    pub struct SetAside {
        pub node_id: i32,
        pub path: String,
    }

    /// What the answering broker says that it is and holds.
    pub struct Holdings {
        pub node: Node,
        pub directory_id: String,
        /// Null until it has registered.
        pub broker_epoch: Option<i64>,
        /// How much of the metadata log its replicas' roles reflect.
        pub metadata_offset: u64,
        pub replicas: Vec<Held>,
    }

    pub struct Held {
        pub topic: String,
        pub topic_id: String,
        pub partition: i32,
        /// In this broker's copy of the metadata.
        pub isr: Vec<i32>,
        /// Null if the replica has no role, or waits for its disk.
        pub state: Option<LocalReplica>,
    }

    /// Covers whole batches, from the one that holds the first offset that was asked for.
    pub struct Checksum {
        /// The offset after the last batch that it covers.
        pub next_offset: i64,
        pub size_bytes: u64,
        /// The CRC-32C of the batches' headers. Each holds the CRC of the rest of its batch, which has been checked.
        pub crc: u32,
        /// Why the log cannot be trusted at `next_offset`.
        pub damage: Option<String>,
    }
}

impl Verification {
    /// Adds the step that comes next. A broker that is silent throughout is named once.
    pub fn add(&mut self, step: Self) {
        self.disagreements.extend(step.disagreements);
        self.set_aside.extend(step.set_aside);
        self.unreachable.extend(step.unreachable);
        self.unreachable.sort_by(|a, b| (a.node_id, &a.reason).cmp(&(b.node_id, &b.reason)));
        self.unreachable.dedup();
        self.partitions += step.partitions;
        self.groups += step.groups;
        self.log_bytes += step.log_bytes;
        (self.partitions_left, self.next) = (step.partitions_left, step.next);
    }
}
