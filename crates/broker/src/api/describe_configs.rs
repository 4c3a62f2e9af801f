//! DescribeConfigs, for topics, groups, this broker and all brokers: each setting's value, and where it comes from.

use std::collections::{BTreeMap, HashSet};

use highwater_common::NodeId;
use highwater_common::config::{GROUP_KEYS, SYNONYMS, Setting, Source, THREAD_KEYS, TOPIC_KEYS, ValueType, is_live};
use highwater_common::metadata::{Image, check_topic_name};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::Call;
use super::translate::{Failure, text};
use crate::node::Node;

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;
/// Any id names a group, so nothing else bounds the reply.
const MAX_GROUPS_IN_REQUEST: usize = 10_000;
const MIN_ISR: &str = "min.insync.replicas";
/// Carries the address that the admin listener really has, by which commands find the HTTP API.
const ADMIN_ADDRESS: &str = "admin.advertised.listener";

/// Numbered as Kafka numbers them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Topic = 1,
    Broker = 2,
    AllBrokers = 3,
    Node = 4,
    Default = 5,
    Group = 8,
}

/// A value that could apply, under the key that it was given with.
struct Layer {
    key: &'static str,
    value: Option<String>,
    origin: Origin,
}

impl Layer {
    fn new(key: &'static str, value: impl ToString, origin: Origin) -> Self {
        Self { key, value: Some(value.to_string()), origin }
    }
}

pub struct Described {
    pub name: &'static str,
    pub read_only: bool,
    /// The first applies.
    layers: Vec<Layer>,
    value_type: ValueType,
    doc: &'static str,
}

impl Described {
    /// In the setting's own unit, and spelt as Kafka spells it.
    pub fn value(&self) -> Option<String> {
        let Layer { key, value, .. } = &self.layers[0];
        let value = value.as_deref()?.trim();
        if let Some(coarse) = SYNONYMS.iter().find(|synonym| synonym.name == *key && *key != self.name) {
            return coarse.millis(value).ok().map(|millis| millis.to_string());
        }
        Some(match self.value_type {
            ValueType::Boolean => value.to_ascii_lowercase(),
            ValueType::List => {
                value.split(',').map(str::trim).filter(|item| !item.is_empty()).collect::<Vec<_>>().join(",")
            }
            _ => value.to_owned(),
        })
    }

    pub fn source(&self) -> i8 {
        self.layers[0].origin as i8
    }
}

pub fn has_no_settings(kind: i8) -> Failure {
    Failure::invalid(format!("resource type {kind} has no settings; topics, brokers and groups do"))
}

pub fn handle(call: &Call<'_>, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    // Each resource is answered once, so that a small request cannot ask for a huge reply.
    let mut seen = HashSet::new();
    let resources = request.resources.iter().filter(|asked| seen.insert((asked.resource_type, &asked.resource_name)));
    let mut groups = 0;
    let results = resources.map(|asked| {
        let result = DescribeConfigsResult::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone());
        let keys = asked.configuration_keys.as_deref().unwrap_or_default();
        let is_asked = |setting: &Described| keys.is_empty() || keys.iter().any(|key| key.as_str() == setting.name);
        groups += usize::from(asked.resource_type == GROUP);
        let described = match asked.resource_type {
            GROUP if groups > MAX_GROUPS_IN_REQUEST => Err(Failure(
                ResponseError::PolicyViolation,
                format!("more than {MAX_GROUPS_IN_REQUEST} groups at once"),
            )),
            _ => describe(call.node, asked),
        };
        match described {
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
    let (name, image) = (asked.resource_name.as_str(), node.image.read());
    let settings = node.node_config.settings.iter();
    match asked.resource_type {
        TOPIC => {
            check_topic_name(name).map_err(|why| Failure(ResponseError::InvalidTopicException, why))?;
            let unknown = || Failure(ResponseError::UnknownTopicOrPartition, format!("there is no topic {name}"));
            let topic = image.topic_named(name).ok_or_else(unknown)?;
            Ok(topic_settings(node, &image, &topic.settings, topic.partitions[0].min_isr))
        }
        // As in Kafka, all brokers together have only what was changed for them while they ran.
        BROKER if name.is_empty() => {
            let changed = settings.filter(|setting| image.broker_settings(None).contains_key(setting.key));
            Ok(changed
                .map(|setting| of_broker(node, &image, None, setting))
                .chain(threads(node, &image, None))
                .collect())
        }
        BROKER if name.parse() == Ok(node.id.0) => {
            let known = settings.map(|setting| of_broker(node, &image, Some(node.id), setting));
            Ok(known.chain(threads(node, &image, Some(node.id))).collect())
        }
        BROKER => Err(Failure::invalid(format!("this is broker {}, and describes no other", node.id))),
        GROUP if name.is_empty() => Err(Failure::invalid("the request names no group")),
        GROUP => Ok(group_settings(node, &image, name)),
        other => Err(has_no_settings(other)),
    }
}

/// Those of Kafka's thread pools that someone has given a size.
fn threads<'a>(node: &'a Node, image: &'a Image, broker: Option<NodeId>) -> impl Iterator<Item = Described> + 'a {
    THREAD_KEYS.iter().filter_map(move |&name| {
        let mut layers = broker_layers(node, image, broker, name);
        layers.retain(|layer| layer.value.is_some());
        let doc = "No effect: Highwater has a thread for each core.";
        (!layers.is_empty()).then_some(Described { name, read_only: false, layers, value_type: ValueType::Int, doc })
    })
}

fn group_settings(node: &Node, image: &Image, group: &str) -> Vec<Described> {
    let described = GROUP_KEYS.iter().map(|key| {
        let own = image.group_settings(group).get(key.name).map(|it| Layer::new(key.name, it, Origin::Group));
        let layers = own.into_iter().chain(broker_layers(node, image, Some(node.id), key.node_key)).collect();
        Described { name: key.name, read_only: false, layers, value_type: ValueType::Int, doc: key.doc }
    });
    described.collect()
}

fn of_broker(node: &Node, image: &Image, broker: Option<NodeId>, setting: &Setting) -> Described {
    let mut layers = broker_layers(node, image, broker, setting.key);
    if setting.key == ADMIN_ADDRESS {
        layers[0].value = node.admin.as_ref().map(ToString::to_string);
    }
    let Setting { key: name, value_type, doc, .. } = *setting;
    Described { name, read_only: !is_live(name), layers, value_type, doc }
}

/// What could apply for a broker's key, on one broker or on all. There is at least one.
fn broker_layers(node: &Node, image: &Image, broker: Option<NodeId>, key: &'static str) -> Vec<Layer> {
    let settings = &node.node_config.settings;
    let setting = |key| settings.binary_search_by_key(&key, |setting| setting.key).ok().map(|at| &settings[at]);
    let changed = |broker, origin| image.broker_settings(broker).get(key).map(|value| Layer::new(key, value, origin));
    let mut layers = Vec::from_iter(broker.and_then(|_| changed(broker, Origin::Broker)));
    layers.extend(changed(None, Origin::AllBrokers));
    let names = [key].into_iter().chain(SYNONYMS.iter().filter(|it| it.of == key).map(|it| it.name));
    let given = names.filter_map(setting).filter(|setting| setting.source == Source::Node);
    layers.extend(given.map(|setting| Layer { key: setting.key, value: setting.value.clone(), origin: Origin::Node }));
    let default = setting(key).and_then(|setting| setting.default);
    if default.is_some() || layers.is_empty() {
        layers.push(Layer { key, value: default.map(str::to_owned), origin: Origin::Default });
    }
    layers
}

/// Every setting of a topic with these overrides, whose partitions have this minimum ISR.
pub fn topic_settings(
    node: &Node,
    image: &Image,
    overrides: &BTreeMap<String, String>,
    min_isr: u16,
) -> Vec<Described> {
    let described = TOPIC_KEYS.iter().map(|key| {
        let mut layers = Vec::from_iter(overrides.get(key.name).map(|it| Layer::new(key.name, it, Origin::Topic)));
        match key.node_key {
            Some(node_key) => layers.extend(broker_layers(node, image, Some(node.id), node_key)),
            None => layers.push(Layer::new(key.name, key.default, Origin::Default)),
        }
        // Of the nodes' files the strictest counts, and without any the controller goes by the replica count.
        if key.name == MIN_ISR && matches!(layers[0].origin, Origin::Node | Origin::Default) {
            layers.retain(|layer| layer.origin == Origin::Default);
            match image.default_min_isr() {
                Some(strictest) => layers.insert(0, Layer::new(MIN_ISR, strictest, Origin::Node)),
                None => layers[0].value = Some(min_isr.to_string()),
            }
        }
        Described { name: key.name, read_only: false, layers, value_type: key.value_type, doc: key.doc }
    });
    described.collect()
}

fn entry(request: &DescribeConfigsRequest, setting: Described) -> DescribeConfigsResourceResult {
    let synonyms = setting.layers.iter().filter(|_| request.include_synonyms).map(|Layer { key, value, origin }| {
        let synonym = DescribeConfigsSynonym::default().with_name(text(key));
        synonym.with_value(value.as_ref().map(text)).with_source(*origin as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(text(setting.name))
        .with_value(setting.value().map(text))
        .with_read_only(setting.read_only)
        .with_is_sensitive(setting.value_type == ValueType::Password)
        .with_config_source(setting.source())
        .with_synonyms(synonyms.collect())
        .with_config_type(setting.value_type as i8)
        .with_documentation(request.include_documentation.then(|| text(setting.doc)))
}
