//! The settings of a node that can change while it runs: the defaults of topics, and those in [`LIVE_KEYS`].
//!
//! The metadata holds the changes, for all brokers or for one. They lie over the node's own configuration.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::keys::Role;
use super::setter::{MAX_INT, Setter, choice, limit, number};
use super::{SYNONYMS, TOPIC_KEYS, TopicConfig, ValueType};

#[derive(Clone, Debug, PartialEq)]
pub struct LiveConfig {
    /// What a topic gets where it overrides nothing.
    pub topic_defaults: TopicConfig,
    pub retention_check_interval: Duration,
    pub cleaner_backoff: Duration,
    pub cleaner_map_bytes: usize,
    pub cleaner_bytes_per_second: Option<u64>,
    /// `None` follows the size of the file system.
    pub reserve_bytes: Option<u64>,
    pub scrub_bytes_per_second: u64,
    pub leader_throttle: Option<u64>,
    pub follower_throttle: Option<u64>,
    pub load_window: Duration,
    pub max_partition_series: usize,
    pub balance: BalanceConfig,
    pub connections: ConnectionLimits,
    pub max_topics: usize,
    pub max_partitions: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectionLimits {
    pub total: usize,
    pub per_address: usize,
    pub overrides: BTreeMap<IpAddr, usize>,
}

impl ConnectionLimits {
    pub fn of(&self, address: IpAddr) -> usize {
        self.overrides.get(&address).copied().unwrap_or(self.per_address)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BalanceConfig {
    pub automatic: AutomaticBalance,
    pub cool_down: Duration,
    /// Bit `n` allows the hour that starts at `n` o'clock, UTC.
    pub allowed_hours: u32,
    pub bytes_per_second: Option<u64>,
    pub concurrent_moves: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutomaticBalance {
    Off,
    Leaders,
    All,
}

pub struct LiveKey {
    pub name: &'static str,
    pub(super) role: Role,
    pub default: &'static str,
    pub value_type: ValueType,
    pub doc: &'static str,
    set: Setter<LiveConfig>,
}

/// A row is `name: role, type, default, meaning, setter;`.
macro_rules! live_keys {
    ($($name:literal: $role:ident, $type:ident, $default:literal, $doc:literal, $set:expr;)*) => {
        &[$(LiveKey {
            name: $name,
            role: Role::$role,
            default: $default,
            value_type: ValueType::$type,
            doc: $doc,
            set: $set,
        }),*]
    };
}

pub const LIVE_KEYS: &[LiveKey] = live_keys! {
    "balance.allowed.hours": Controller, List, "0-24",
        "The hours, in UTC, in which automatic balancing may start, such as 22-6,12-13.",
        |config, text| hours(text).map(|value| config.balance.allowed_hours = value);
    "balance.automatic": Controller, String, "off", "What the controller moves by itself: off, leaders or all.",
        |config, text| choice(text, AUTOMATIC).map(|value| config.balance.automatic = value);
    "balance.concurrent.moves": Controller, Int, "8", "The most partitions that a plan copies at once.",
        |config, text| number(text, 1..=1000).map(|value| config.balance.concurrent_moves = value);
    "balance.cool.down.ms": Controller, Long, "1800000", "How long automatic balancing rests after a plan has ended.",
        |config, text| millis(text, 0).map(|value| config.balance.cool_down = value);
    "balance.throttle.bytes.per.second": Controller, Long, "52428800",
        "What a broker sends, and what it receives, for the copies of a plan that names no rate. -1 is without limit.",
        |config, text| rate(text).map(|value| config.balance.bytes_per_second = value);
    "cluster.max.partitions": Controller, Int, "2000000", "The most partitions in the cluster, not counting replicas.",
        |config, text| number(text, 1..=2_000_000).map(|value| config.max_partitions = value);
    "cluster.max.topics": Controller, Int, "1000000", "The most topics in the cluster.",
        |config, text| number(text, 1..=2_000_000).map(|value| config.max_topics = value);
    "follower.replication.throttled.rate": Broker, Long, "9223372036854775807",
        "The bytes a second that the broker fetches for throttled replicas.",
        |config, text| rate(text).map(|value| config.follower_throttle = value);
    "leader.replication.throttled.rate": Broker, Long, "9223372036854775807",
        "The bytes a second that the broker sends to the followers of throttled replicas.",
        |config, text| rate(text).map(|value| config.leader_throttle = value);
    "load.window.ms": Any, Long, "60000", "The time over which load is averaged. It is measured twelve times in it.",
        |config, text| millis(text, 1000).map(|value| config.load_window = value);
    "log.cleaner.backoff.ms": Broker, Long, "15000", "The pause when no log is due for compaction.",
        |config, text| millis(text, 0).map(|value| config.cleaner_backoff = value);
    "log.cleaner.dedupe.buffer.size": Broker, Long, "134217728",
        "The most memory for the keys of one pass of compaction. It is taken only as it is needed.",
        |config, text| number(text, 1 << 16..=MAX_INT).map(|value| config.cleaner_map_bytes = value as usize);
    "log.cleaner.io.max.bytes.per.second": Broker, Double, "1.7976931348623157E308",
        "What compaction reads and writes together.",
        |config, text| text.parse().ok().filter(|rate| *rate >= 1.0)
            .map(|rate: f64| config.cleaner_bytes_per_second = (rate < i64::MAX as f64).then_some(rate as u64))
            .ok_or_else(|| "a number of at least 1".into());
    "log.dir.reserve.bytes": Broker, Long, "-1",
        "Produce is refused in a folder with less room than this. -1 is 2% of its file system, from 16 MiB to 2 GiB.",
        |config, text| limit(text).map(|value| config.reserve_bytes = value);
    "log.retention.check.interval.ms": Broker, Long, "300000", "The time between looks for segments to delete.",
        |config, text| millis(text, 1).map(|value| config.retention_check_interval = value);
    "log.scrub.bytes.per.second": Broker, Long, "4194304",
        "How fast stored records are read back and checked. 0 switches that off.",
        |config, text| number(text, 0..=i64::MAX as u64).map(|value| config.scrub_bytes_per_second = value);
    "max.connections": Broker, Int, "2147483647",
        "The most connections to a broker. It is never more than 30% of the limit on open files.",
        |config, text| number(text, 0..=MAX_INT).map(|value| config.connections.total = value as usize);
    "max.connections.per.ip": Broker, Int, "2147483647", "The most connections to a broker from one address.",
        |config, text| number(text, 0..=MAX_INT).map(|value| config.connections.per_address = value as usize);
    "max.connections.per.ip.overrides": Broker, String, "", "Addresses with a limit of their own, as IP:COUNT,IP:COUNT.",
        |config, text| by_address(text).map(|value| config.connections.overrides = value);
    "metrics.max.partitions": Any, Int, "2000",
        "The most partitions that a node has series for, the busiest first. Topics' and brokers' series cover all.",
        |config, text| number(text, 0..=MAX_INT).map(|value| config.max_partition_series = value as usize);
};

/// The sizes of Kafka's thread pools, which runbooks and operators change while brokers run. Highwater has a thread for
/// each core instead, so as in a file they do nothing. They are stored, so that such a tool sees its change made.
pub const THREAD_KEYS: &[&str] = &[
    "background.threads",
    "log.cleaner.threads",
    "num.io.threads",
    "num.network.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.fetchers",
];

const AUTOMATIC: &[(&str, AutomaticBalance)] =
    &[("off", AutomaticBalance::Off), ("leaders", AutomaticBalance::Leaders), ("all", AutomaticBalance::All)];

/// At most a century, so that adding it to an instant cannot overflow.
fn millis(text: &str, least: u64) -> Result<Duration, String> {
    number(text, least..=i64::MAX as u64).map(|it| Duration::from_millis(it).min(Duration::from_hours(100 * 365 * 24)))
}

/// Kafka says "without limit" with the greatest number, and Highwater's own keys with -1.
fn rate(text: &str) -> Result<Option<u64>, String> {
    match text.parse::<i64>() {
        Ok(-1 | i64::MAX) => Ok(None),
        Ok(rate @ 0..) => Ok(Some(rate as u64)),
        _ => Err("a whole number of bytes a second, or -1".into()),
    }
}

fn by_address(text: &str) -> Result<BTreeMap<IpAddr, usize>, String> {
    let pair = |item: &str| {
        let (address, count) = item.rsplit_once(':')?;
        let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
        Some((address.to_canonical(), count.trim().parse().ok()?))
    };
    let pairs = text.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect::<Option<_>>();
    pairs.ok_or_else(|| "IP:COUNT for each address, separated by commas; a host's name will not do".into())
}

fn hours(text: &str) -> Result<u32, String> {
    let span = |item: &str| {
        let (from, to) = item.split_once('-')?;
        let (from, to): (u32, u32) = (number(from.trim(), 0..=23).ok()?, number(to.trim(), 0..=24).ok()?);
        let to = if to < from { to + 24 } else { to };
        (from != to).then(|| (from..to).fold(0, |hours, hour| hours | 1 << (hour % 24)))
    };
    let hours = text.split(',').try_fold(0, |hours, item| Some(hours | span(item)?));
    hours.ok_or_else(|| "spans of whole hours, such as 22-6,12-13".into())
}

/// Whether a broker's key can change while it runs.
pub fn is_live(name: &str) -> bool {
    LIVE_KEYS.iter().any(|key| key.name == name) || TOPIC_KEYS.iter().any(|key| key.node_key == Some(name))
}

impl LiveKey {
    /// Stores `text` in `config`, or gives the accepted form.
    pub fn set(&self, config: &mut LiveConfig, text: &str) -> Result<(), String> {
        (self.set)(config, text.trim())
    }

    /// Whether only controllers read it, so that it cannot be set for one broker.
    pub fn is_for_controllers(&self) -> bool {
        self.role == Role::Controller
    }
}

impl Default for LiveConfig {
    fn default() -> Self {
        let balance = BalanceConfig {
            automatic: AutomaticBalance::Off,
            cool_down: Duration::ZERO,
            allowed_hours: 0,
            bytes_per_second: None,
            concurrent_moves: 0,
        };
        let mut config = Self {
            topic_defaults: TopicConfig::default(),
            retention_check_interval: Duration::ZERO,
            cleaner_backoff: Duration::ZERO,
            cleaner_map_bytes: 0,
            cleaner_bytes_per_second: None,
            reserve_bytes: None,
            scrub_bytes_per_second: 0,
            leader_throttle: None,
            follower_throttle: None,
            load_window: Duration::ZERO,
            max_partition_series: 0,
            balance,
            connections: ConnectionLimits::default(),
            max_topics: 0,
            max_partitions: 0,
        };
        LIVE_KEYS.iter().for_each(|key| key.set(&mut config, key.default).expect("a default has its key's form"));
        config
    }
}

impl LiveConfig {
    /// Stores one setting, under a broker's key. The error names the key and the accepted form.
    pub fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
        let stored = if let Some(key) = LIVE_KEYS.iter().find(|key| key.name == name) {
            key.set(self, text)
        } else if let Some(key) = TOPIC_KEYS.iter().find(|key| key.node_key == Some(name)) {
            key.set_default(&mut self.topic_defaults, text)
        } else if THREAD_KEYS.contains(&name) {
            number(text.trim(), 1..=MAX_INT).map(drop)
        } else if let Some(key) = SYNONYMS.iter().find(|key| key.name == name) {
            return Err(format!("{name} cannot change while a broker runs; set {} instead", key.of));
        } else {
            return Err(format!("{name:?} is not a setting that can change while a broker runs"));
        };
        stored.map_err(|accepted| format!("{name} is {text:?}; expected {accepted}"))
    }

    /// Lays the changes that the metadata holds over this. Each was checked before it was committed.
    pub fn overridden<'a>(&self, layers: impl IntoIterator<Item = &'a BTreeMap<String, String>>) -> Self {
        let mut config = self.clone();
        for (name, text) in layers.into_iter().flatten() {
            if let Err(why) = config.set(name, text) {
                tracing::warn!("ignoring a setting in the metadata: {why}");
            }
        }
        config
    }
}
