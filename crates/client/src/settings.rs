//! Reads and changes the settings of topics and brokers.

use std::fmt;

use highwater_common::config::SYNONYMS;
use highwater_common::{Address, NodeId};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsSynonym};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::time::Instant;

use crate::error::Asked;
use crate::{Cluster, Error, text};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConfigResource {
    Topic(String),
    Broker(NodeId),
    /// It has only the settings that were changed for all brokers while they ran.
    AllBrokers,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigEntry {
    pub name: String,
    /// `None` if it is unset or secret.
    pub value: Option<String>,
    pub source: ConfigSource,
    pub is_read_only: bool,
    pub doc: Option<String>,
    /// What applies where the resource does not set it, if the broker tells.
    pub inherited: Option<String>,
}

/// Each lies over those that follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigSource {
    Topic,
    /// Set for one broker while it ran.
    DynamicBroker,
    /// Set for all brokers while they ran.
    DynamicDefault,
    /// The broker was started with it.
    Static,
    Default,
}

impl ConfigSource {
    fn numbered(source: i8) -> Self {
        match source {
            1 => Self::Topic,
            2 => Self::DynamicBroker,
            3 => Self::DynamicDefault,
            4 => Self::Static,
            _ => Self::Default,
        }
    }
}

impl fmt::Display for ConfigSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Topic => "topic",
            Self::DynamicBroker => "broker",
            Self::DynamicDefault => "all brokers",
            Self::Static => "file",
            Self::Default => "default",
        })
    }
}

impl ConfigResource {
    /// Its type and name in a request, and the source of what is set on it.
    fn on_the_wire(&self) -> (i8, StrBytes, ConfigSource) {
        match self {
            Self::Topic(name) => (TOPIC, text(name), ConfigSource::Topic),
            Self::Broker(node) => (BROKER, text(&node.to_string()), ConfigSource::DynamicBroker),
            Self::AllBrokers => (BROKER, text(""), ConfigSource::DynamicDefault),
        }
    }
}

impl fmt::Display for ConfigResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name:?}"),
            Self::Broker(node) => write!(f, "broker {node}"),
            Self::AllBrokers => f.write_str("all brokers"),
        }
    }
}

impl ConfigEntry {
    fn read(entry: &DescribeConfigsResourceResult, own: ConfigSource) -> Self {
        let (source, value) = (ConfigSource::numbered(entry.config_source), entry.value.as_deref().map(str::to_owned));
        let below = entry.synonyms.iter().find(|synonym| ConfigSource::numbered(synonym.source) != own);
        Self {
            name: entry.name.to_string(),
            inherited: if source == own {
                below.and_then(|below| in_unit_of(&entry.name, below))
            } else {
                value.clone()
            },
            value,
            source,
            is_read_only: entry.read_only,
            doc: entry.documentation.as_deref().map(str::to_owned),
        }
    }
}

/// A synonym may state in hours what the setting `name` states in milliseconds.
fn in_unit_of(name: &str, synonym: &DescribeConfigsSynonym) -> Option<String> {
    let value = synonym.value.as_deref()?;
    match SYNONYMS.iter().find(|coarse| coarse.name == synonym.name.as_str() && coarse.name != name) {
        Some(coarse) => coarse.millis(value).ok().map(|millis| millis.to_string()),
        None => Some(value.to_owned()),
    }
}

impl Cluster {
    /// Every setting of a topic, by name.
    pub async fn topic_configs(&self, name: &str, deadline: impl Into<Instant>) -> Result<Vec<ConfigEntry>, Error> {
        self.configs(&ConfigResource::Topic(name.to_owned()), deadline).await
    }

    /// Every setting of a resource, by name.
    pub async fn configs(&self, of: &ConfigResource, deadline: impl Into<Instant>) -> Result<Vec<ConfigEntry>, Error> {
        let (kind, name, own) = of.on_the_wire();
        let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(name);
        let build = |version| {
            DescribeConfigsRequest::default()
                .with_resources(vec![resource.clone().with_configuration_keys(None)])
                .with_include_synonyms(true)
                .with_include_documentation(version >= 3)
        };
        self.ask_about(of, deadline.into(), build, |address, response| {
            let asked = Asked(address, format_args!("describe the settings of {of}"));
            let result = asked.answer(response.results.first())?;
            asked.check(result.error_code, result.error_message.as_deref())?;
            let mut entries: Vec<_> = result.configs.iter().map(|entry| ConfigEntry::read(entry, own)).collect();
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(entries)
        })
        .await
    }

    /// Sets each key, or with `None` takes it away. All of that takes effect, or none.
    pub async fn alter_configs(
        &self,
        of: &ConfigResource,
        changes: &[(String, Option<String>)],
        validate_only: bool,
        deadline: impl Into<Instant>,
    ) -> Result<(), Error> {
        let (kind, name, _) = of.on_the_wire();
        let edit = |(key, value): &(String, Option<String>)| {
            AlterableConfig::default()
                .with_name(text(key))
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.as_deref().map(text))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configs(changes.iter().map(edit).collect());
        let build = |_| {
            let request = IncrementalAlterConfigsRequest::default().with_validate_only(validate_only);
            request.with_resources(vec![resource.clone()])
        };
        self.ask_about(of, deadline.into(), build, |address, response| {
            let asked = Asked(address, format_args!("change the settings of {of}"));
            let result = asked.answer(response.responses.first())?;
            asked.check(result.error_code, result.error_message.as_deref())
        })
        .await
    }

    /// Only a broker itself answers for its settings.
    async fn ask_about<R: Request, T>(
        &self,
        of: &ConfigResource,
        deadline: Instant,
        build: impl Fn(i16) -> R,
        read: impl Fn(&Address, R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match of {
            ConfigResource::Broker(node) => self.ask_node::<R, _, _>(*node, deadline, build, read).await,
            _ => self.ask_any::<R, _, _>(deadline, build, read).await,
        }
    }
}
