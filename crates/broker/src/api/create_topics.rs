//! CreateTopics. The controller decides; the reply waits until this broker knows the new topics.

use std::time::{Duration, Instant};

use highwater_common::control::{CreateTopics, CreatedTopic, Layout, NewTopic, Reason};
use highwater_common::{NodeId, TopicId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::Call;
use super::describe_configs::topic_settings;
use super::translate::{Failure, control_deadline, repeated, text};
use crate::node::Node;

const DEFAULT: i32 = -1;
const FIRST_STRICT_VERSION: i16 = 6;
/// How often a creation that waits for brokers to register is tried again.
const RETRY: Duration = Duration::from_millis(200);

pub async fn handle(call: &Call<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let node = call.node;
    let deadline = control_deadline(request.timeout_ms);
    let repeated = repeated(request.topics.iter().map(|topic| &topic.name));
    let mut results: Vec<_> =
        repeated.iter().map(|name| failed(name, Failure::invalid("the request names it twice"))).collect();
    let mut topics = Vec::new();
    for topic in request.topics.iter().filter(|topic| !repeated.contains(&topic.name)) {
        match new_topic(node, topic) {
            Ok(new) => topics.push(new),
            Err(failure) => results.push(failed(&topic.name, failure)),
        }
    }

    let costs = topics.iter().map(|topic| if request.validate_only { Some(0) } else { cost(node, topic) }).collect();
    let admission = call.admit_changes(costs, call.head.version >= FIRST_STRICT_VERSION, deadline).await;
    admission.sift(&mut topics, |topic, failure| results.push(failed(&topic.name, failure)));

    while !topics.is_empty() {
        let asked = CreateTopics { topics: std::mem::take(&mut topics), validate_only: request.validate_only };
        let decided = match call.decide(&asked, deadline).await {
            Ok(decided) => decided,
            Err(failure) => {
                results.extend(asked.topics.iter().map(|topic| failed(&topic.name, failure.clone())));
                break;
            }
        };
        let can_retry = Instant::now() + 2 * RETRY < deadline;
        for (topic, result) in asked.topics.into_iter().zip(decided) {
            match result {
                Ok(shape) => results.push(created(node, &topic, shape)),
                Err(refusal) if refusal.reason == Reason::AwaitingBrokers && can_retry => topics.push(topic),
                Err(refusal) => results.push(failed(&topic.name, refusal.into())),
            }
        }
        if !topics.is_empty() {
            tokio::time::sleep(RETRY).await;
        }
    }
    CreateTopicsResponse::default().with_topics(results).with_throttle_time_ms(admission.throttle_ms)
}

/// Applications create their topics at every start, so one that exists is free.
fn cost(node: &Node, topic: &NewTopic) -> Option<u32> {
    match &topic.layout {
        _ if node.image.read().topic_named(&topic.name).is_some() => Some(0),
        Layout::Placed { partitions, .. } => partitions.map(|count| count.max(0) as u32),
        Layout::Assigned(assignments) => Some(assignments.len() as u32),
    }
}

fn new_topic(node: &Node, topic: &CreatableTopic) -> Result<NewTopic, Failure> {
    let partitions = Some(topic.num_partitions).filter(|&count| count != DEFAULT);
    let replication_factor = Some(topic.replication_factor).filter(|&factor| i32::from(factor) != DEFAULT);
    let layout = if topic.assignments.is_empty() {
        Layout::Placed {
            partitions: partitions.or(node.config.default_partitions),
            replication_factor: replication_factor.or(node.config.default_replication_factor),
        }
    } else if partitions.is_some() || replication_factor.is_some() {
        return Err(Failure::invalid(
            "with a replica assignment, the partition count and the replication factor must be -1",
        ));
    } else {
        let assigned = topic.assignments.iter();
        Layout::Assigned(
            assigned.map(|a| (a.partition_index, a.broker_ids.iter().map(|id| NodeId(id.0)).collect())).collect(),
        )
    };
    let settings = topic.configs.iter().map(|config| match &config.value {
        Some(value) => Ok((config.name.to_string(), value.to_string())),
        None => {
            Err(Failure(ResponseError::InvalidConfig, format!("the setting {:?} has no value", config.name.as_str())))
        }
    });
    let settings = settings.collect::<Result<_, _>>()?;
    Ok(NewTopic { id: TopicId::random(), name: topic.name.to_string(), layout, settings })
}

fn failed(name: &str, Failure(error, message): Failure) -> CreatableTopicResult {
    let result = CreatableTopicResult::default().with_name(text(name).into());
    result.with_error_code(error.code()).with_error_message(Some(text(message)))
}

fn created(node: &Node, topic: &NewTopic, shape: CreatedTopic) -> CreatableTopicResult {
    let configs = topic_settings(node, &node.image.read(), &topic.settings, shape.min_isr).into_iter().map(|setting| {
        let config = CreatableTopicConfigs::default().with_name(text(setting.name)).with_read_only(setting.read_only);
        config.with_value(setting.value().map(text)).with_config_source(setting.source())
    });
    CreatableTopicResult::default()
        .with_name(text(&topic.name).into())
        .with_topic_id(topic.id.0)
        .with_error_message(None)
        .with_num_partitions(shape.partitions)
        .with_replication_factor(shape.replication_factor)
        .with_configs(Some(configs.collect()))
}
