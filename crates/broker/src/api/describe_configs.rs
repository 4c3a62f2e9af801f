//! DescribeConfigs, for topics and for this broker: each setting's value, and where it comes from.

use std::collections::{BTreeMap, HashSet};

use highwater_common::config::{Setting, Source, TOPIC_KEYS, ValueType};
use highwater_common::metadata::check_topic_name;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::Call;
use super::translate::{Failure, text};
use crate::node::Node;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const MIN_ISR: &str = "min.insync.replicas";
/// Carries the address that the admin listener really has, by which commands find the HTTP API.
const ADMIN_ADDRESS: &str = "admin.advertised.listener";

/// Numbered as Kafka numbers them.
#[derive(Clone, Copy)]
enum Origin {
    Topic = 1,
    Node = 4,
    Default = 5,
}

pub struct Described {
    pub name: &'static str,
    pub read_only: bool,
    /// Every value that could apply, under its own key. The first does.
    layers: Vec<(&'static str, Option<String>, Origin)>,
    value_type: ValueType,
    doc: &'static str,
}

impl Described {
    pub fn value(&self) -> Option<&str> {
        self.layers[0].1.as_deref()
    }

    pub fn source(&self) -> i8 {
        self.layers[0].2 as i8
    }
}

pub fn handle(call: &Call<'_>, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    // Each resource is answered once, so that a small request cannot ask for a huge reply.
    let mut seen = HashSet::new();
    let resources = request.resources.iter().filter(|asked| seen.insert((asked.resource_type, &asked.resource_name)));
    let results = resources.map(|asked| {
        let result = DescribeConfigsResult::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone());
        let keys = asked.configuration_keys.as_deref().unwrap_or_default();
        let is_asked = |setting: &Described| keys.is_empty() || keys.iter().any(|key| key.as_str() == setting.name);
        match describe(call.node, asked) {
            Ok(settings) => {
                result.with_configs(settings.into_iter().filter(is_asked).map(|s| entry(&request, s)).collect())
            }
            Err(Failure(error, message)) => {
                result.with_error_code(error.code()).with_error_message(Some(text(message)))
            }
        }
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn describe(node: &Node, asked: &DescribeConfigsResource) -> Result<Vec<Described>, Failure> {
    let name = asked.resource_name.as_str();
    match asked.resource_type {
        TOPIC => {
            check_topic_name(name).map_err(|why| Failure(ResponseError::InvalidTopicException, why))?;
            let image = node.image.read();
            let unknown = || Failure(ResponseError::UnknownTopicOrPartition, format!("there is no topic {name}"));
            let topic = image.topic_named(name).ok_or_else(unknown)?;
            Ok(topic_settings(node, &topic.settings, topic.partitions[0].min_isr).collect())
        }
        // The settings that were changed for all brokers while they ran, which none can be.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name.parse() == Ok(node.id.0) => {
            Ok(node.node_config.settings.iter().map(|s| of_node(node, s)).collect())
        }
        BROKER => Err(Failure::invalid(format!("this is broker {}, and describes no other", node.id))),
        other => Err(Failure::invalid(format!("resource type {other} has no settings; topics and brokers do"))),
    }
}

fn of_node(node: &Node, setting: &Setting) -> Described {
    let mut layers = Vec::new();
    let value = match setting.key {
        ADMIN_ADDRESS => node.admin.as_ref().map(ToString::to_string),
        _ => setting.value.clone(),
    };
    match setting.source {
        Source::Default => layers.push((setting.key, value, Origin::Default)),
        Source::Node => {
            layers.push((setting.key, value, Origin::Node));
            layers.extend(setting.default.map(|default| (setting.key, Some(default.to_owned()), Origin::Default)));
        }
    }
    Described { name: setting.key, read_only: true, layers, value_type: setting.value_type, doc: setting.doc }
}

/// Every setting of a topic with these overrides, whose partitions have this minimum ISR.
pub fn topic_settings<'a>(
    node: &'a Node,
    overrides: &'a BTreeMap<String, String>,
    min_isr: u16,
) -> impl Iterator<Item = Described> + 'a {
    TOPIC_KEYS.iter().map(move |key| {
        let (mut layers, node_key) = (Vec::new(), key.node_key.unwrap_or(key.name));
        layers.extend(overrides.get(key.name).map(|value| (key.name, Some(value.trim().to_owned()), Origin::Topic)));
        let is_ours = |setting: &&Setting| setting.key == node_key && setting.source == Source::Node;
        let on_node = node.node_config.settings.iter().find(is_ours);
        layers.extend(on_node.map(|setting| (node_key, setting.value.clone(), Origin::Node)));
        layers.push((node_key, Some(key.default.to_owned()), Origin::Default));
        // The controller works this default out from every node's setting and the topic's replica count.
        if key.name == MIN_ISR && !overrides.contains_key(MIN_ISR) {
            layers[0].1 = Some(min_isr.to_string());
        }
        Described { name: key.name, read_only: false, layers, value_type: key.value_type, doc: key.doc }
    })
}

fn entry(request: &DescribeConfigsRequest, setting: Described) -> DescribeConfigsResourceResult {
    let synonyms = setting.layers.iter().filter(|_| request.include_synonyms).map(|(key, value, origin)| {
        let synonym = DescribeConfigsSynonym::default().with_name(text(key));
        synonym.with_value(value.as_ref().map(text)).with_source(*origin as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(text(setting.name))
        .with_value(setting.value().map(text))
        .with_read_only(setting.read_only)
        .with_config_source(setting.source())
        .with_synonyms(synonyms.collect())
        .with_config_type(setting.value_type as i8)
        .with_documentation(request.include_documentation.then(|| text(setting.doc)))
}
