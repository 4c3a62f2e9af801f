//! The settings that a topic may override.

use std::collections::BTreeMap;

use super::ValueType;
use super::items;
use super::setter::{MAX_INT, Setter, boolean, choice, limit, number};
use super::values::nearest;
use crate::NodeId;

#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    /// As set. What applies to a partition is [`crate::metadata::Partition::min_isr`].
    pub min_isr: Option<u16>,
    pub unclean_elections: bool,

    pub max_message_bytes: u32,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `message.timestamp.type` is `LogAppendTime`.
    pub stamps_append_time: bool,
    pub compression: Compression,
    pub gzip_level: i32,
    pub zstd_level: i32,

    pub segment_bytes: u32,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub index_interval_bytes: u32,
    /// `i64::MAX`, like `flush_ms`, is never.
    pub flush_messages: i64,
    pub flush_ms: i64,

    /// `cleanup.policy` has `delete`.
    pub deletes: bool,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,

    /// `cleanup.policy` has `compact`.
    pub compacts: bool,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,

    pub throttled_leaders: Throttled,
    pub throttled_followers: Throttled,
}

/// The codec of stored batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Whichever the producer chose.
    Producer,
    Uncompressed,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// The replicas of a topic that count against a broker's replication rate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Throttled {
    All,
    /// Partition indexes and brokers, sorted.
    Only(Vec<(i32, NodeId)>),
}

impl Throttled {
    pub fn has(&self, index: i32, broker: NodeId) -> bool {
        match self {
            Self::All => true,
            Self::Only(replicas) => replicas.binary_search(&(index, broker)).is_ok(),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::All);
        }
        let id = |text: &str| text.parse().ok().filter(|id| *id >= 0);
        let replica = |item: &str| item.split_once(':').and_then(|(index, node)| id(index).zip(id(node).map(NodeId)));
        let replicas: Option<Vec<_>> = items(text).map(replica).collect();
        let mut replicas = replicas.ok_or("* or a list of PARTITION:BROKER")?;
        replicas.sort_unstable();
        Ok(Self::Only(replicas))
    }
}

/// One setting of a topic.
pub struct TopicKey {
    pub name: &'static str,
    /// The broker's key that gives every topic its default, if there is one.
    pub node_key: Option<&'static str>,
    pub default: &'static str,
    pub value_type: ValueType,
    pub doc: &'static str,
    set: Setter<TopicConfig>,
}

/// A row is `name, broker's key, type, default, meaning, setter;`.
macro_rules! topic_keys {
    (@node _) => { None };
    (@node $key:literal) => { Some($key) };
    ($($name:literal, $node:tt, $type:ident, $default:literal, $doc:literal, $set:expr;)*) => {
        &[$(TopicKey {
            name: $name,
            node_key: topic_keys!(@node $node),
            default: $default,
            value_type: ValueType::$type,
            doc: $doc,
            set: $set,
        }),*]
    };
}

/// By name. Those that store nothing tune what Highwater does not have: tools send them, and expect to read them back.
pub const TOPIC_KEYS: &[TopicKey] = topic_keys! {
    "cleanup.policy", "log.cleanup.policy", List, "delete",
        "delete drops old segments, and compact keeps the last record of each key. It may list both, or neither.",
        set_cleanup_policy;
    "compression.gzip.level", "compression.gzip.level", Int, "-1", "The level where compression.type is gzip.",
        |config, text| match number(text, -1..=9) {
            Ok(0) | Err(_) => Err("a whole number from 1 to 9, or -1 for the default".into()),
            Ok(level) => Ok(level),
        }.map(|level| config.gzip_level = level);
    "compression.lz4.level", _, Int, "9", "No effect: Highwater's lz4 has one level.",
        |_, text| number(text, 1..=17).map(drop);
    "compression.type", "compression.type", String, "producer",
        "The codec of stored batches: uncompressed, gzip, snappy, lz4, zstd, or producer to keep them as they come.",
        |config, text| choice(text, COMPRESSIONS).map(|value| config.compression = value);
    "compression.zstd.level", "compression.zstd.level", Int, "3", "The level where compression.type is zstd.",
        |config, text| number(text, -131_072..=22).map(|value| config.zstd_level = value);
    "delete.retention.ms", "log.cleaner.delete.retention.ms", Long, "86400000",
        "How long a tombstone stays after compaction has first passed it.",
        |config, text| number(text, 0..=i64::MAX).map(|value| config.delete_retention_ms = value);
    "file.delete.delay.ms", _, Long, "60000", "No effect: a deleted segment's file stays open for those who read it.",
        |_, text| number(text, 0..=i64::MAX).map(drop);
    "flush.messages", "log.flush.interval.messages", Long, "9223372036854775807",
        "A replica syncs its log once this many records are unsynced. With 1, only synced records commit.",
        |config, text| number(text, 1..=i64::MAX).map(|value| config.flush_messages = value);
    "flush.ms", "log.flush.interval.ms", Long, "9223372036854775807",
        "A replica syncs its log once a record has been unsynced this long. With 0, only synced records commit.",
        |config, text| number(text, 0..=i64::MAX).map(|value| config.flush_ms = value);
    "follower.replication.throttled.replicas", _, List, "",
        "The replicas that follower.replication.throttled.rate holds back, as PARTITION:BROKER or *.",
        |config, text| Throttled::parse(text).map(|value| config.throttled_followers = value);
    "index.interval.bytes", "log.index.interval.bytes", Int, "4096",
        "How many bytes of batches lie between two index entries.",
        |config, text| number(text, 0..=MAX_INT).map(|value| config.index_interval_bytes = value);
    "leader.replication.throttled.replicas", _, List, "",
        "The replicas that leader.replication.throttled.rate holds back, as PARTITION:BROKER or *.",
        |config, text| Throttled::parse(text).map(|value| config.throttled_leaders = value);
    "local.retention.bytes", _, Long, "-2", "No effect without tiered storage, as in Kafka.",
        |_, text| number(text, -2..=i64::MAX).map(drop);
    "local.retention.ms", _, Long, "-2", "No effect without tiered storage, as in Kafka.",
        |_, text| number(text, -2..=i64::MAX).map(drop);
    "max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", Long, "9223372036854775807",
        "The age at which a record is compacted however little of the log is dirty.",
        |config, text| number(text, 1..=i64::MAX).map(|value| config.max_compaction_lag_ms = value);
    "max.message.bytes", "message.max.bytes", Int, "1048588", "The largest record batch, after compression.",
        |config, text| number(text, 0..=MAX_INT).map(|value| config.max_message_bytes = value);
    "message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", Long, "3600000",
        "How far a record's timestamp may be ahead of the broker's clock.",
        |config, text| number(text, 0..=i64::MAX).map(|value| config.timestamp_after_max_ms = value);
    "message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", Long, "9223372036854775807",
        "How far a record's timestamp may be behind the broker's clock.",
        |config, text| number(text, 0..=i64::MAX).map(|value| config.timestamp_before_max_ms = value);
    "message.timestamp.type", "log.message.timestamp.type", String, "CreateTime",
        "CreateTime keeps the producer's timestamps, and LogAppendTime gives records the leader's.",
        |config, text| choice(text, &[("CreateTime", false), ("LogAppendTime", true)])
            .map(|value| config.stamps_append_time = value);
    "min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", Double, "0.5",
        "The share of a log that must be uncompacted before it is compacted again.",
        |config, text| text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio))
            .map(|ratio| config.min_cleanable_dirty_ratio = ratio).ok_or_else(|| "a number from 0 to 1".into());
    "min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", Long, "0",
        "The age below which a record is not compacted.",
        |config, text| number(text, 0..=i64::MAX).map(|value| config.min_compaction_lag_ms = value);
    "min.insync.replicas", "min.insync.replicas", Int, "1",
        "The fewest in-sync replicas with which records commit. Unset, it is 2 with three or more replicas.",
        |config, text| number(text, 1..=MAX_INT)
            .map(|value| config.min_isr = Some(u16::try_from(value).unwrap_or(u16::MAX)));
    "preallocate", _, Boolean, "false", "No effect: a segment's file grows as it is written.",
        |_, text| boolean(text).map(drop);
    "remote.copy.lag.bytes", _, Long, "-1", "No effect without tiered storage, as in Kafka.",
        |_, text| number(text, -1..=i64::MAX).map(drop);
    "remote.copy.lag.ms", _, Long, "0", "No effect without tiered storage, as in Kafka.",
        |_, text| number(text, -1..=i64::MAX).map(drop);
    "remote.log.copy.disable", _, Boolean, "false", "No effect without tiered storage, as in Kafka.",
        |_, text| boolean(text).map(drop);
    "remote.log.delete.on.disable", _, Boolean, "false", "No effect without tiered storage, as in Kafka.",
        |_, text| boolean(text).map(drop);
    "remote.storage.enable", _, Boolean, "false", "Only false: Highwater has no tiered storage.",
        |_, text| (boolean(text) == Ok(false)).then_some(()).ok_or("false, since Highwater has no tiered storage".into());
    "retention.bytes", "log.retention.bytes", Long, "-1",
        "A partition's oldest segment is deleted while the rest is at least this large. -1 is without limit.",
        |config, text| limit(text).map(|value| config.retention_bytes = value);
    "retention.ms", "log.retention.ms", Long, "604800000",
        "A segment is deleted once its newest record is this old. -1 is without limit.",
        |config, text| number(text, -1..=i64::MAX).map(|value| config.retention_ms = (value >= 0).then_some(value));
    "segment.bytes", "log.segment.bytes", Int, "1073741824", "The size at which a new segment file starts.",
        |config, text| number(text, 1 << 20..=MAX_INT).map(|value| config.segment_bytes = value);
    "segment.index.bytes", _, Int, "10485760", "No effect: an index grows with its segment, and never ends one.",
        |_, text| number(text, 4..=MAX_INT).map(drop);
    "segment.jitter.ms", "log.roll.jitter.ms", Long, "0",
        "Up to this much is taken off segment.ms, so that partitions do not all roll together.",
        |config, text| number(text, 0..=i64::MAX).map(|value| config.segment_jitter_ms = value);
    "segment.ms", "log.roll.ms", Long, "604800000", "The age at which a new segment file starts.",
        |config, text| number(text, 1..=i64::MAX).map(|value| config.segment_ms = value);
    "unclean.leader.election.enable", "unclean.leader.election.enable", Boolean, "false",
        "Whether a partition with no safe replica elects a live one that may lack committed records.",
        |config, text| boolean(text).map(|value| config.unclean_elections = value);
};

const COMPRESSIONS: &[(&str, Compression)] = &[
    ("producer", Compression::Producer),
    ("uncompressed", Compression::Uncompressed),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

fn set_cleanup_policy(config: &mut TopicConfig, text: &str) -> Result<(), String> {
    if !items(text).all(|item| matches!(item, "delete" | "compact")) {
        return Err("delete, compact, or compact,delete".into());
    }
    let has = |policy| items(text).any(|item| item == policy);
    (config.deletes, config.compacts) = (has("delete"), has("compact"));
    Ok(())
}

impl TopicKey {
    /// Stores `text` in `config`, or gives the accepted form.
    pub fn set(&self, config: &mut TopicConfig, text: &str) -> Result<(), String> {
        (self.set)(config, text.trim())
    }

    /// The same for a value under the broker's key. A slip there would empty every topic, so retention cannot be 0.
    pub(super) fn set_default(&self, config: &mut TopicConfig, text: &str) -> Result<(), String> {
        match (self.name, text.trim().parse::<i64>()) {
            ("retention.ms", Ok(..0)) => self.set(config, "-1"),
            ("retention.ms", Ok(0) | Err(_)) => Err("a whole number of at least 1, or -1 for no limit".into()),
            _ => self.set(config, text),
        }
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        const WEEK_MS: i64 = 7 * 86_400_000;
        Self {
            min_isr: None,
            unclean_elections: false,
            max_message_bytes: 1_048_588,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: 3_600_000,
            stamps_append_time: false,
            compression: Compression::Producer,
            gzip_level: -1,
            zstd_level: 3,
            segment_bytes: 1 << 30,
            segment_ms: WEEK_MS,
            segment_jitter_ms: 0,
            index_interval_bytes: 4096,
            flush_messages: i64::MAX,
            flush_ms: i64::MAX,
            deletes: true,
            retention_ms: Some(WEEK_MS),
            retention_bytes: None,
            compacts: false,
            delete_retention_ms: 86_400_000,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: i64::MAX,
            min_cleanable_dirty_ratio: 0.5,
            throttled_leaders: Throttled::Only(Vec::new()),
            throttled_followers: Throttled::Only(Vec::new()),
        }
    }
}

impl TopicConfig {
    /// Lays a topic's own settings over these defaults. The error names the key and the accepted form.
    pub fn overridden(&self, settings: &BTreeMap<String, String>) -> Result<Self, String> {
        let mut config = self.clone();
        for (name, text) in settings {
            let key = TOPIC_KEYS.iter().find(|key| key.name == name).ok_or_else(|| {
                let meant = TOPIC_KEYS.iter().find(|key| key.node_key == Some(name));
                let meant = meant.map_or_else(|| nearest(name, TOPIC_KEYS.iter().map(|key| key.name)), |key| key.name);
                format!("{name:?} is not a topic setting that Highwater knows; the nearest is {meant}")
            })?;
            key.set(&mut config, text).map_err(|accepted| format!("{name} is {text:?}; expected {accepted}"))?;
        }
        // Only among the topic's own settings, so that no later change of a default makes them invalid.
        let (least, most) = (config.min_compaction_lag_ms, config.max_compaction_lag_ms);
        if least > most
            && ["min.compaction.lag.ms", "max.compaction.lag.ms"].iter().all(|it| settings.contains_key(*it))
        {
            return Err(format!(
                "min.compaction.lag.ms is {least}; expected at most max.compaction.lag.ms, which is {most}"
            ));
        }
        Ok(config)
    }

    /// Whether a record commits only once every in-sync replica has synced it.
    pub fn syncs_before_commit(&self) -> bool {
        self.flush_messages == 1 || self.flush_ms == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(key: &str, value: &str) -> Result<TopicConfig, String> {
        TopicConfig::default().overridden(&[(key.to_owned(), value.to_owned())].into())
    }

    #[test]
    fn the_listed_defaults_are_the_real_ones() {
        for key in TOPIC_KEYS {
            let config = TopicConfig { min_isr: None, ..with(key.name, key.default).unwrap() };
            assert_eq!(config, TopicConfig::default(), "{}", key.name);
        }
    }

    #[test]
    fn an_unknown_setting_is_refused_with_the_nearest() {
        assert!(with("segmnt.bytes", "1").unwrap_err().ends_with("the nearest is segment.bytes"));
        assert!(with("log.roll.ms", "1").unwrap_err().ends_with("the nearest is segment.ms"));
    }

    #[test]
    fn tuning_is_accepted_in_its_form_and_tiered_storage_is_not() {
        assert_eq!(with("segment.index.bytes", "52428800"), Ok(TopicConfig::default()));
        assert!(with("preallocate", "yes").is_err());
        assert!(with("remote.storage.enable", "true").unwrap_err().contains("no tiered storage"));
    }

    #[test]
    fn the_compaction_lags_must_be_in_order() {
        let lags = [("min.compaction.lag.ms".into(), "5".into()), ("max.compaction.lag.ms".into(), "4".into())];
        assert!(TopicConfig::default().overridden(&lags.into()).unwrap_err().contains("which is 4"));
    }

    #[test]
    fn a_bad_value_names_the_accepted_form() {
        let error = with("segment.bytes", "12").unwrap_err();
        assert_eq!(error, "segment.bytes is \"12\"; expected a whole number from 1048576 to 2147483647");
        assert_eq!(with("segment.bytes", " 2000000 ").unwrap().segment_bytes, 2_000_000);
    }
}
