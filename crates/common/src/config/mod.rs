//! Configuration, under Kafka's keys and with Kafka's meanings.

mod node;
mod topic;

pub use node::{
    AdminConfig, BrokerConfig, ControllerConfig, GroupConfig, NodeConfig, Setting, Source, ValueType, Voter,
};
pub use topic::{TOPIC_KEYS, TopicConfig, TopicKey};
