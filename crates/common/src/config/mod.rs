//! Configuration, under Kafka's keys and with Kafka's meanings.
//!
//! [`Sources`] gathers a file, the environment and overrides; [`Sources::load`] checks them against the table of keys
//! and against each other, and gives a [`NodeConfig`].

mod build;
mod foreign;
mod group;
mod keys;
mod live;
mod network;
mod node;
mod properties;
pub mod security;
mod setter;
mod sources;
mod synonyms;
#[cfg(test)]
mod tests;
mod topic;
mod values;

pub use build::Loaded;
pub use group::{ConsumerTiming, GROUP_KEYS, GroupKey, parse_group_setting};
pub use keys::is_secret;
pub use live::{
    AutomaticBalance, BalanceConfig, ConnectionLimits, LIVE_KEYS, LiveConfig, LiveKey, THREAD_KEYS, is_live,
};
pub use network::{is_loopback, is_wildcard};
pub use node::{
    AdminConfig, BrokerConfig, ControllerConfig, GroupConfig, InternalTopic, NodeConfig, Setting, Source,
    TransactionConfig, ValueType, Voter,
};
pub use properties::decode;
pub use security::SecurityConfig;
pub use sources::{ConfigError, Sources, VARIABLE_PREFIX};
pub use synonyms::{SYNONYMS, Synonym};
pub use topic::{Compression, TOPIC_KEYS, Throttled, TopicConfig, TopicKey};

/// Of a setting that is a list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
