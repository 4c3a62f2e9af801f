//! One node's configuration, once it has been read and checked.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::{LiveConfig, SecurityConfig};
use crate::metadata::Endpoint;
use crate::{Address, NodeId};

#[derive(Clone, Debug)]
pub struct NodeConfig {
    pub id: NodeId,
    /// `controller.quorum.voters`.
    pub voters: Vec<Voter>,
    /// Present if `process.roles` has `broker`.
    pub broker: Option<BrokerConfig>,
    /// Present if `process.roles` has `controller`.
    pub controller: Option<ControllerConfig>,
    pub admin: AdminConfig,
    pub security: SecurityConfig,
    /// `peer.address.overrides`: an address of another node, and what to dial instead.
    pub address_overrides: Vec<(Address, Address)>,
    /// `drill.disk.faults`.
    pub disk_faults: bool,
    /// As the node was started. See [`Image::live_config`](crate::metadata::Image::live_config).
    pub live: LiveConfig,
    /// Every key that the node knows, by name, as DescribeConfigs lists them.
    pub settings: Vec<Setting>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    pub id: NodeId,
    pub address: Address,
}

#[derive(Clone, Debug)]
pub struct BrokerConfig {
    /// `log.dirs`. There is at least one, and none lies in another.
    pub log_dirs: Vec<PathBuf>,
    /// `listeners`, without the controller's.
    pub listeners: Vec<Endpoint>,
    /// `advertised.listeners`, one for each of `listeners` and in their order. Port 0 stands for the port bound.
    pub advertised: Vec<Endpoint>,
    /// `inter.broker.listener.name`.
    pub inter_broker_listener: String,
    /// `broker.rack`.
    pub rack: Option<String>,
    /// `broker.heartbeat.interval.ms`.
    pub heartbeat_interval: Duration,
    /// `replica.lag.time.max.ms`.
    pub replica_lag_time_max: Duration,
    /// `replica.fetch.wait.max.ms`.
    pub replica_fetch_wait_max: Duration,
    /// `replica.fetch.max.bytes`, for one partition.
    pub replica_fetch_max_bytes: u32,
    /// `replica.fetch.response.max.bytes`.
    pub replica_fetch_response_max_bytes: u32,
    /// `replica.high.watermark.checkpoint.interval.ms`.
    pub checkpoint_interval: Duration,
    /// `fetch.max.bytes`.
    pub fetch_max_bytes: u32,
    /// `max.incremental.fetch.session.cache.slots`.
    pub fetch_session_slots: usize,
    /// `socket.request.max.bytes`.
    pub request_max_bytes: usize,
    /// `queued.max.request.bytes`: what clients' requests may hold in memory together.
    pub queued_request_max_bytes: usize,
    /// `connections.max.idle.ms`.
    pub connection_max_idle: Duration,
    /// `max.request.partition.size.limit`: the most partitions in one DescribeTopicPartitions reply.
    pub describe_partition_limit: usize,
    /// `producer.id.expiration.ms`.
    pub producer_id_expiration: Duration,
    /// `max.producers.per.partition`.
    pub max_producers: usize,
    /// `auto.create.topics.enable`.
    pub auto_create_topics: bool,
    /// `controlled.shutdown.enable`.
    pub controlled_shutdown: bool,
    /// `delete.topic.enable`.
    pub delete_topics: bool,
    /// `num.partitions`, if it is set. Otherwise the controller's applies.
    pub default_partitions: Option<i32>,
    /// `default.replication.factor`, if it is set. Otherwise the controller's applies.
    pub default_replication_factor: Option<i16>,
    /// `replica.selector.class` asks that consumers read in their own rack.
    pub reads_by_rack: bool,
    pub groups: GroupConfig,
    pub transactions: TransactionConfig,
}

#[derive(Clone, Debug)]
pub struct TransactionConfig {
    /// `transaction.max.timeout.ms`.
    pub max_timeout: Duration,
    /// `transactional.id.expiration.ms`.
    pub id_expiration: Duration,
    /// `max.transactional.ids.per.broker`.
    pub max_ids: usize,
    /// `max.partitions.per.transaction`.
    pub max_partitions: usize,
}

/// As for a node that sets none of the keys.
impl Default for TransactionConfig {
    fn default() -> Self {
        Self {
            max_timeout: Duration::from_mins(15),
            id_expiration: Duration::from_hours(7 * 24),
            max_ids: 1_000_000,
            max_partitions: 10_000,
        }
    }
}

#[derive(Clone, Debug)]
pub struct GroupConfig {
    /// `group.initial.rebalance.delay.ms`.
    pub initial_rebalance_delay: Duration,
    /// `group.min.session.timeout.ms`.
    pub min_session_timeout: Duration,
    /// `group.max.session.timeout.ms`.
    pub max_session_timeout: Duration,
    /// `group.max.size`.
    pub max_size: usize,
    /// `group.consumer.session.timeout.ms`.
    pub consumer_session_timeout: Duration,
    /// `group.consumer.heartbeat.interval.ms`.
    pub consumer_heartbeat_interval: Duration,
    /// From `group.consumer.min.session.timeout.ms` to `group.consumer.max.session.timeout.ms`.
    pub own_session_timeouts: RangeInclusive<Duration>,
    /// From `group.consumer.min.heartbeat.interval.ms` to `group.consumer.max.heartbeat.interval.ms`.
    pub own_heartbeat_intervals: RangeInclusive<Duration>,
    /// `group.consumer.max.size`.
    pub consumer_max_size: usize,
    /// `offset.metadata.max.bytes`.
    pub offset_metadata_max_bytes: usize,
    /// `offsets.retention.minutes`.
    pub offsets_retention: Duration,
    /// `offsets.retention.check.interval.ms`.
    pub offsets_retention_check_interval: Duration,
    /// `offsets.commit.timeout.ms`.
    pub commit_timeout: Duration,
    /// `max.groups.per.broker`.
    pub max_groups: usize,
}

/// Kafka's defaults.
impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            initial_rebalance_delay: Duration::from_secs(3),
            min_session_timeout: Duration::from_secs(6),
            max_session_timeout: Duration::from_mins(30),
            max_size: i32::MAX as usize,
            consumer_session_timeout: Duration::from_secs(45),
            consumer_heartbeat_interval: Duration::from_secs(5),
            own_session_timeouts: Duration::from_secs(45)..=Duration::from_mins(1),
            own_heartbeat_intervals: Duration::from_secs(5)..=Duration::from_secs(15),
            consumer_max_size: i32::MAX as usize,
            offset_metadata_max_bytes: 4096,
            offsets_retention: Duration::from_hours(7 * 24),
            offsets_retention_check_interval: Duration::from_mins(10),
            commit_timeout: Duration::from_secs(5),
            max_groups: 1_000_000,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ControllerConfig {
    /// `metadata.log.dir`, else the first of `log.dirs`. The controller keeps its files in `__cluster_metadata` under it.
    pub metadata_dir: PathBuf,
    /// The one of `listeners` that `controller.listener.names` names.
    pub listener: Endpoint,
    /// `broker.session.timeout.ms`.
    pub session_timeout: Duration,
    /// `metadata.log.max.record.bytes.between.snapshots`.
    pub snapshot_after_bytes: u64,
    /// `num.partitions`.
    pub default_partitions: i32,
    /// `default.replication.factor`, if it is set. Otherwise it follows the size of the cluster.
    pub default_replication_factor: Option<i16>,
    /// `min.insync.replicas`, if it is set.
    pub min_isr: Option<u16>,
    /// `unclean.leader.election.enable`, for topics that do not set it.
    pub unclean_elections: bool,
    /// `leader.imbalance.check.interval.seconds`, unless `auto.leader.rebalance.enable` is false.
    pub leader_rebalance_interval: Option<Duration>,
    /// `offsets.topic.*`.
    pub offsets_topic: InternalTopic,
    /// `transaction.state.log.*`.
    pub transactions_topic: InternalTopic,
}

/// How the controller makes a topic that the cluster itself writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InternalTopic {
    pub partitions: i32,
    /// What the topic grows to as brokers join.
    pub replication_factor: i16,
    pub min_isr: Option<i16>,
    pub segment_bytes: u32,
}

impl InternalTopic {
    /// As in Kafka, its segments are small. That lets compaction start sooner, and so keeps a coordinator's load short.
    pub fn new(partitions: i32, replication_factor: i16) -> Self {
        Self { partitions, replication_factor, min_isr: None, segment_bytes: 100 << 20 }
    }
}

#[derive(Clone, Debug)]
pub struct AdminConfig {
    /// `admin.listener`.
    pub listener: Address,
    /// Whether `admin.listener` was set. The default only warns if its port is taken.
    pub required: bool,
    /// `admin.advertised.listener`, if it is set.
    pub advertised: Option<Address>,
    /// `admin.allowed.hosts`, in lower case.
    pub allowed_hosts: Vec<String>,
}

/// One key's value on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub key: &'static str,
    pub value: Option<String>,
    pub default: Option<&'static str>,
    pub source: Source,
    pub value_type: ValueType,
    pub doc: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Default,
    /// The file, the environment or the command line.
    Node,
}

/// Numbered as DescribeConfigs numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Password = 9,
}
