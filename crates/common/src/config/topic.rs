//! The settings that a topic may override.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::ValueType;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicConfig {
    /// As set. What applies to a partition is [`crate::metadata::Partition::min_isr`].
    pub min_isr: Option<u16>,
    pub segment_bytes: u32,
    pub index_interval_bytes: u32,
    pub max_message_bytes: u32,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub unclean_elections: bool,
}

/// One setting of a topic.
pub struct TopicKey {
    pub name: &'static str,
    /// The key in `server.properties` that gives every topic its default.
    pub node_key: &'static str,
    pub default: &'static str,
    pub value_type: ValueType,
    pub doc: &'static str,
    /// `None` where the default is the only behaviour there is, and so the only value accepted.
    set: Option<Setter>,
}

/// Stores a value, or gives the accepted form.
type Setter = fn(&mut TopicConfig, &str) -> Result<(), String>;

const MAX_INT: u32 = i32::MAX as u32;

pub const TOPIC_KEYS: &[TopicKey] = &[
    fixed("cleanup.policy", "log.cleanup.policy", "delete", ValueType::List, "Logs are not compacted."),
    fixed("compression.type", "compression.type", "producer", ValueType::String, "Batches keep the producer's codec."),
    TopicKey {
        name: "index.interval.bytes",
        node_key: "log.index.interval.bytes",
        default: "4096",
        value_type: ValueType::Int,
        doc: "How many bytes of batches lie between two index entries.",
        set: Some(|config, text| number(text, 0..=MAX_INT).map(|value| config.index_interval_bytes = value)),
    },
    TopicKey {
        name: "max.message.bytes",
        node_key: "message.max.bytes",
        default: "1048588",
        value_type: ValueType::Int,
        doc: "The largest record batch, after compression.",
        set: Some(|config, text| number(text, 0..=MAX_INT).map(|value| config.max_message_bytes = value)),
    },
    TopicKey {
        name: "message.timestamp.after.max.ms",
        node_key: "log.message.timestamp.after.max.ms",
        default: "3600000",
        value_type: ValueType::Long,
        doc: "How far a record's timestamp may be ahead of the broker's clock.",
        set: Some(|config, text| number(text, 0..=i64::MAX).map(|value| config.timestamp_after_max_ms = value)),
    },
    TopicKey {
        name: "message.timestamp.before.max.ms",
        node_key: "log.message.timestamp.before.max.ms",
        default: "9223372036854775807",
        value_type: ValueType::Long,
        doc: "How far a record's timestamp may be behind the broker's clock.",
        set: Some(|config, text| number(text, 0..=i64::MAX).map(|value| config.timestamp_before_max_ms = value)),
    },
    fixed(
        "message.timestamp.type",
        "log.message.timestamp.type",
        "CreateTime",
        ValueType::String,
        "Records keep the producer's timestamps.",
    ),
    TopicKey {
        name: "min.insync.replicas",
        node_key: "min.insync.replicas",
        default: "1",
        value_type: ValueType::Int,
        doc: "The fewest in-sync replicas with which records commit. Unset, it is 2 with three or more replicas.",
        set: Some(|config, text| {
            number(text, 1..=MAX_INT).map(|value| config.min_isr = Some(u16::try_from(value).unwrap_or(u16::MAX)))
        }),
    },
    fixed("retention.bytes", "log.retention.bytes", "-1", ValueType::Long, "Records are kept whatever their size."),
    fixed("retention.ms", "log.retention.ms", "-1", ValueType::Long, "Records are kept whatever their age."),
    TopicKey {
        name: "segment.bytes",
        node_key: "log.segment.bytes",
        default: "1073741824",
        value_type: ValueType::Int,
        doc: "The size at which a new segment file starts.",
        set: Some(|config, text| number(text, 1 << 20..=MAX_INT).map(|value| config.segment_bytes = value)),
    },
    TopicKey {
        name: "unclean.leader.election.enable",
        node_key: "unclean.leader.election.enable",
        default: "false",
        value_type: ValueType::Boolean,
        doc: "Whether a partition with no safe replica elects a live one that may lack committed records.",
        set: Some(|config, text| {
            let value = text.to_ascii_lowercase().parse().map_err(|_| "true or false".to_owned());
            value.map(|value| config.unclean_elections = value)
        }),
    },
];

const fn fixed(
    name: &'static str,
    node_key: &'static str,
    default: &'static str,
    value_type: ValueType,
    doc: &'static str,
) -> TopicKey {
    TopicKey { name, node_key, default, value_type, doc, set: None }
}

fn number<T: FromStr + PartialOrd + Display>(text: &str, range: RangeInclusive<T>) -> Result<T, String> {
    let accepted = || format!("a whole number from {} to {}", range.start(), range.end());
    text.parse().ok().filter(|value| range.contains(value)).ok_or_else(accepted)
}

impl TopicKey {
    /// Whether the default is the only value accepted.
    pub fn is_fixed(&self) -> bool {
        self.set.is_none()
    }

    /// Stores `text` in `config`, or gives the accepted form.
    pub fn set(&self, config: &mut TopicConfig, text: &str) -> Result<(), String> {
        match self.set {
            Some(set) => set(config, text.trim()),
            None if text.trim().eq_ignore_ascii_case(self.default) => Ok(()),
            None => Err(format!("{}, the only value that Highwater implements", self.default)),
        }
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self {
            min_isr: None,
            segment_bytes: 1 << 30,
            index_interval_bytes: 4096,
            max_message_bytes: 1_048_588,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: 3_600_000,
            unclean_elections: false,
        }
    }
}

impl TopicConfig {
    /// Lays a topic's own settings over these defaults. The error names the key and the accepted form.
    pub fn overridden(&self, settings: &BTreeMap<String, String>) -> Result<Self, String> {
        let mut config = self.clone();
        for (name, text) in settings {
            let key = TOPIC_KEYS.iter().find(|key| key.name == name).ok_or_else(|| {
                let known: Vec<_> = TOPIC_KEYS.iter().filter(|key| !key.is_fixed()).map(|key| key.name).collect();
                format!("{name:?} is not a topic setting that Highwater implements; those are {}", known.join(", "))
            })?;
            key.set(&mut config, text).map_err(|accepted| format!("{name} is {text:?}; expected {accepted}"))?;
        }
        Ok(config)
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
    fn a_setting_without_an_effect_is_refused() {
        assert!(with("cleanup.policy", "compact").unwrap_err().contains("the only value"));
        assert!(with("no.such.key", "1").unwrap_err().contains("segment.bytes"));
    }

    #[test]
    fn a_bad_value_names_the_accepted_form() {
        let error = with("segment.bytes", "12").unwrap_err();
        assert_eq!(error, "segment.bytes is \"12\"; expected a whole number from 1048576 to 2147483647");
        assert_eq!(with("segment.bytes", " 2000000 ").unwrap().segment_bytes, 2_000_000);
    }
}
