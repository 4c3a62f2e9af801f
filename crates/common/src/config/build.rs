//! Turns checked values into a [`NodeConfig`], and checks them against each other.

use std::path::PathBuf;
use std::time::Duration;

use super::keys::Role;
use super::network::{self, Roles};
use super::security::security;
use super::values::Values;
use super::{
    BrokerConfig, ConfigError, ControllerConfig, GroupConfig, InternalTopic, LIVE_KEYS, LiveConfig, NodeConfig,
    SYNONYMS, Sources, TOPIC_KEYS, TransactionConfig,
};
use crate::metadata::Endpoint;
use crate::{Address, AdminAddress, NodeId};

/// A configuration, and what its operator should hear about it.
#[derive(Clone, Debug)]
pub struct Loaded {
    pub config: NodeConfig,
    /// Settings that are unknown, have no effect, or look like a mistake.
    pub warnings: Vec<String>,
    /// Settings that are rightly ignored, a line for each kind.
    pub notes: Vec<String>,
}

impl Sources {
    pub fn load(self) -> Result<Loaded, ConfigError> {
        let mut values = Values::sort(self)?;
        let roles = roles(&values)?;
        let config = node(&mut values, roles)?;

        let mut notes = Vec::new();
        if !values.tuning.is_empty() {
            notes.push(format!("ignoring JVM and thread tuning: {}", values.tuning.join(", ")));
        }
        let (other, plural) = if roles.broker { (Role::Controller, "controllers") } else { (Role::Broker, "brokers") };
        let elsewhere: Vec<_> = values.chosen_keys().filter(|key| key.role == other).map(|key| key.name).collect();
        if roles.broker != roles.controller && !elsewhere.is_empty() {
            notes.push(format!("ignoring what only {plural} read: {}", elsewhere.join(", ")));
        }
        Ok(Loaded { config, warnings: values.warnings, notes })
    }
}

impl NodeConfig {
    /// Reads these settings alone, by the rules of a file, and drops any warnings.
    pub fn from_pairs(pairs: &[(&str, &str)]) -> Result<Self, ConfigError> {
        Ok(Sources::default().with_pairs(pairs).load()?.config)
    }

    /// Where others reach the admin listener, once it is bound to `port`.
    pub fn advertised_admin(&self, port: u16) -> AdminAddress {
        AdminAddress { address: self.admin_host_and(port), tls: self.security.admin.tls.is_some() }
    }

    fn admin_host_and(&self, port: u16) -> Address {
        if let Some(given) = &self.admin.advertised {
            return Address { host: given.host.clone(), port: if given.port == 0 { port } else { given.port } };
        }
        let as_broker = self.broker.iter().flat_map(|broker| {
            broker.advertised.iter().filter(|it| it.listener == broker.inter_broker_listener).map(|it| &it.address)
        });
        let as_voter = self.voters.iter().filter(|voter| voter.id == self.id).map(|voter| &voter.address);
        let mut own = [&self.admin.listener].into_iter().chain(as_broker).chain(as_voter);
        let reachable = own.find(|address| !network::is_wildcard(&address.host));
        Address { host: reachable.expect("every role has an address that others reach").host.clone(), port }
    }
}

fn roles(values: &Values) -> Result<Roles, ConfigError> {
    let listed = values.list("process.roles");
    let has = |role| listed.iter().any(|listed| listed.eq_ignore_ascii_case(role));
    let roles = Roles { broker: has("broker"), controller: has("controller") };
    if listed.is_empty() || listed.len() != usize::from(roles.broker) + usize::from(roles.controller) {
        return Err(values.expected("process.roles", "broker, controller, or broker,controller"));
    }
    Ok(roles)
}

fn node(values: &mut Values, roles: Roles) -> Result<NodeConfig, ConfigError> {
    let id = node_id(values)?;
    let listeners = network::listeners(values, roles)?;
    let voters = network::voters(values, id, listeners.controller.as_ref().map(|endpoint| &endpoint.address))?;
    let admin = network::admin(values, &listeners)?;
    let broker = roles.broker.then(|| broker(values, listeners.broker.clone())).transpose()?;
    let security = security(values, &listeners, &admin)?;
    let controller = listeners.controller.map(|listener| controller(values, listener)).transpose()?;
    if roles.broker && roles.controller {
        ordered(values, "broker.heartbeat.interval.ms", "broker.session.timeout.ms", 1)?;
    }
    let address_overrides = network::address_overrides(values)?;
    Ok(NodeConfig {
        id,
        voters,
        broker,
        controller,
        admin,
        security,
        address_overrides,
        disk_faults: values.boolean("drill.disk.faults"),
        live: live(values),
        settings: values.settings(),
    })
}

fn node_id(values: &mut Values) -> Result<NodeId, ConfigError> {
    values.fall_back("node.id", "broker.id");
    values.fall_back("broker.id", "node.id");
    let id = values.given_number("node.id").filter(|id: &i32| *id >= 0);
    let id = id.ok_or_else(|| values.expected("node.id", format!("a whole number from 0 to {}", i32::MAX)))?;
    if ![-1, id].contains(&values.number("broker.id")) {
        return Err(values.expected("broker.id", format!("{id}, as node.id is, or no broker.id")));
    }
    Ok(NodeId(id))
}

/// Checks that `upper` exceeds `lower` by at least `gap`, and blames the one that was set.
fn ordered(values: &Values, lower: &str, upper: &str, gap: i64) -> Result<(), ConfigError> {
    let (low, high): (i64, i64) = (values.number(lower), values.number(upper));
    if high - low >= gap {
        Ok(())
    } else if values.given(lower).is_some() {
        Err(values.expected(lower, format!("at most {}, since {upper} is {high}", high - gap)))
    } else {
        Err(values.expected(upper, format!("at least {}, since {lower} is {low}", low + gap)))
    }
}

fn log_dirs(values: &Values) -> Result<Vec<PathBuf>, ConfigError> {
    let key = if values.is_set("log.dirs") { "log.dirs" } else { "log.dir" };
    let folders = values.list(key);
    // An empty value is most often an unset variable, and the default is a folder that a reboot empties.
    if folders.is_empty() || (values.is_set(key) && values.given(key).is_none()) {
        return Err(values.expected(key, "a folder"));
    }
    let folders: Vec<_> = folders.into_iter().map(PathBuf::from).collect();
    if let Some(inner) = folders.iter().find(|it| folders.iter().filter(|other| it.starts_with(other)).count() > 1) {
        let accepted = format!("separate folders, but {inner:?} comes twice or lies in another");
        return Err(values.expected(key, accepted));
    }
    Ok(folders)
}

fn live(values: &Values) -> LiveConfig {
    let mut config = LiveConfig::default();
    for name in TOPIC_KEYS.iter().filter_map(|key| key.node_key).chain(LIVE_KEYS.iter().map(|key| key.name)) {
        let mut synonyms = SYNONYMS.iter().filter(|synonym| synonym.of == name);
        let converted = synonyms.find_map(|synonym| synonym.millis(values.given(synonym.name)?).ok());
        if let Some(text) = values.given(name).map(str::to_owned).or(converted.map(|millis| millis.to_string())) {
            config.set(name, &text).expect("the value has its key's form");
        }
    }
    config
}

fn reads_by_rack(values: &Values) -> Result<bool, ConfigError> {
    const BY_RACK: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    match values.given("replica.selector.class") {
        None => Ok(false),
        Some(BY_RACK) => Ok(true),
        Some(_) => Err(values.expected("replica.selector.class", format!("{BY_RACK}, or no value"))),
    }
}

fn broker(values: &Values, listeners: Vec<Endpoint>) -> Result<BrokerConfig, ConfigError> {
    const DEFAULT_QUEUED_BYTES: usize = 256 << 20;
    ordered(values, "replica.fetch.wait.max.ms", "replica.lag.time.max.ms", 0)?;
    let request_max_bytes = values.number("socket.request.max.bytes");
    let queued = usize::try_from(values.number::<i64>("queued.max.request.bytes")).ok().filter(|bytes| *bytes > 0);
    Ok(BrokerConfig {
        log_dirs: log_dirs(values)?,
        advertised: network::advertised(values, &listeners)?,
        inter_broker_listener: network::inter_broker_listener(values, &listeners)?,
        listeners,
        rack: values.given("broker.rack").map(str::to_owned),
        heartbeat_interval: values.millis("broker.heartbeat.interval.ms"),
        replica_lag_time_max: values.millis("replica.lag.time.max.ms"),
        replica_fetch_wait_max: values.millis("replica.fetch.wait.max.ms"),
        replica_fetch_max_bytes: values.number("replica.fetch.max.bytes"),
        replica_fetch_response_max_bytes: values.number("replica.fetch.response.max.bytes"),
        checkpoint_interval: values.millis("replica.high.watermark.checkpoint.interval.ms"),
        fetch_max_bytes: values.number("fetch.max.bytes"),
        fetch_session_slots: values.number("max.incremental.fetch.session.cache.slots"),
        request_max_bytes,
        queued_request_max_bytes: queued.unwrap_or(DEFAULT_QUEUED_BYTES).max(request_max_bytes),
        connection_max_idle: values.millis("connections.max.idle.ms"),
        describe_partition_limit: values.number("max.request.partition.size.limit"),
        producer_id_expiration: values.millis("producer.id.expiration.ms"),
        max_producers: values.number("max.producers.per.partition"),
        auto_create_topics: values.boolean("auto.create.topics.enable"),
        controlled_shutdown: values.boolean("controlled.shutdown.enable"),
        delete_topics: values.boolean("delete.topic.enable"),
        default_partitions: values.given_number("num.partitions"),
        default_replication_factor: values.given_number("default.replication.factor"),
        reads_by_rack: reads_by_rack(values)?,
        groups: groups(values)?,
        transactions: TransactionConfig {
            max_timeout: values.millis("transaction.max.timeout.ms"),
            id_expiration: values.millis("transactional.id.expiration.ms"),
            max_ids: values.number("max.transactional.ids.per.broker"),
            max_partitions: values.number("max.partitions.per.transaction"),
        },
    })
}

fn groups(values: &Values) -> Result<GroupConfig, ConfigError> {
    ordered(values, "group.min.session.timeout.ms", "group.max.session.timeout.ms", 0)?;
    ordered(values, "group.consumer.heartbeat.interval.ms", "group.consumer.session.timeout.ms", 1)?;
    let bounds = |least, most| ordered(values, least, most, 0).map(|()| values.millis(least)..=values.millis(most));
    Ok(GroupConfig {
        initial_rebalance_delay: values.millis("group.initial.rebalance.delay.ms"),
        min_session_timeout: values.millis("group.min.session.timeout.ms"),
        max_session_timeout: values.millis("group.max.session.timeout.ms"),
        max_size: values.number("group.max.size"),
        consumer_session_timeout: values.millis("group.consumer.session.timeout.ms"),
        consumer_heartbeat_interval: values.millis("group.consumer.heartbeat.interval.ms"),
        own_session_timeouts: bounds("group.consumer.min.session.timeout.ms", "group.consumer.max.session.timeout.ms")?,
        own_heartbeat_intervals: bounds(
            "group.consumer.min.heartbeat.interval.ms",
            "group.consumer.max.heartbeat.interval.ms",
        )?,
        consumer_max_size: values.number("group.consumer.max.size"),
        offset_metadata_max_bytes: values.number("offset.metadata.max.bytes"),
        offsets_retention: Duration::from_mins(values.number("offsets.retention.minutes")),
        offsets_retention_check_interval: values.millis("offsets.retention.check.interval.ms"),
        commit_timeout: values.millis("offsets.commit.timeout.ms"),
        max_groups: values.number("max.groups.per.broker"),
    })
}

fn controller(values: &Values, listener: Endpoint) -> Result<ControllerConfig, ConfigError> {
    let offsets_topic = InternalTopic::new(
        values.number("offsets.topic.num.partitions"),
        values.number("offsets.topic.replication.factor"),
    );
    let transactions_topic = InternalTopic {
        partitions: values.given_number("transaction.state.log.num.partitions").unwrap_or(offsets_topic.partitions),
        replication_factor: values
            .given_number("transaction.state.log.replication.factor")
            .unwrap_or(offsets_topic.replication_factor),
        min_isr: values.given_number("transaction.state.log.min.isr"),
        segment_bytes: values.number("transaction.state.log.segment.bytes"),
    };
    Ok(ControllerConfig {
        metadata_dir: values
            .given("metadata.log.dir")
            .map_or_else(|| Ok(log_dirs(values)?.remove(0)), |folder| Ok(folder.into()))?,
        listener,
        session_timeout: values.millis("broker.session.timeout.ms"),
        snapshot_after_bytes: values.number("metadata.log.max.record.bytes.between.snapshots"),
        default_partitions: values.number("num.partitions"),
        default_replication_factor: values.given_number("default.replication.factor"),
        min_isr: live(values).topic_defaults.min_isr,
        unclean_elections: live(values).topic_defaults.unclean_elections,
        leader_rebalance_interval: values
            .boolean("auto.leader.rebalance.enable")
            .then(|| values.time("leader.imbalance.check.interval.seconds", Duration::from_secs)),
        offsets_topic,
        transactions_topic,
    })
}
