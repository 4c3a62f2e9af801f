//! DeleteTopics. The controller decides; the reply waits until this broker has forgotten the topics.

use highwater_common::TopicId;
use highwater_common::control::{DeleteTopics, TopicRef};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use tracing::info;
use uuid::Uuid;

use super::translate::{Failure, control_deadline, repeated, text, topic_name};
use super::{Call, Caller};

const FIRST_DELETION_DISABLED_VERSION: i16 = 3;
const FIRST_STRICT_VERSION: i16 = 5;

pub async fn handle(call: &Call<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let node = call.node;
    let deadline = control_deadline(request.timeout_ms);
    let mut results = Vec::new();
    let mut topics: Vec<_> = request.topic_names.iter().map(|name| TopicRef::Name(name.to_string())).collect();
    for topic in request.topics {
        match (&topic.name, topic.topic_id.is_nil()) {
            (Some(name), true) => topics.push(TopicRef::Name(name.to_string())),
            (None, false) => topics.push(TopicRef::Id(TopicId(topic.topic_id))),
            _ => {
                let result = DeletableTopicResult::default().with_name(topic.name).with_topic_id(topic.topic_id);
                results.push(with_failure(result, Failure::invalid("name a topic or give its id, and not both")));
            }
        }
    }
    let repeated = repeated(topics.iter().cloned());
    topics.retain(|topic| !repeated.contains(topic));
    results.extend(repeated.iter().map(|topic| failed(topic, Failure::invalid("the request names it twice"))));

    let cost = |topic: &TopicRef| {
        let image = node.image.read();
        let found = match topic {
            TopicRef::Name(name) => image.topic_named(name),
            TopicRef::Id(id) => image.topic(*id),
        };
        Some(found.filter(|_| node.config.delete_topics).map_or(0, |topic| topic.partitions.len() as u32))
    };
    let admission = call
        .admit_changes(topics.iter().map(cost).collect(), call.head.version >= FIRST_STRICT_VERSION, deadline)
        .await;
    admission.sift(&mut topics, |topic, failure| results.push(failed(topic, failure)));

    let asked = DeleteTopics { request: Uuid::new_v4(), topics };
    let decided = match (node.config.delete_topics, call.head.version >= FIRST_DELETION_DISABLED_VERSION) {
        (true, _) => call.decide(&asked, deadline).await,
        (false, true) => Err(Failure(ResponseError::TopicDeletionDisabled, "delete.topic.enable is false".into())),
        (false, false) => Err(Failure::invalid("delete.topic.enable is false")),
    };
    match decided {
        Ok(decided) => {
            results.extend(asked.topics.iter().zip(decided).map(|(topic, result)| match result {
                Ok(deleted) => {
                    let Caller { principal, peer, .. } = call.caller;
                    info!("{principal} at {peer} deleted topic {}", deleted.name);
                    DeletableTopicResult::default()
                        .with_name(Some(topic_name(&deleted.name)))
                        .with_topic_id(deleted.id.0)
                }
                Err(refusal) => failed(topic, refusal.into()),
            }));
        }
        Err(failure) => results.extend(asked.topics.iter().map(|topic| failed(topic, failure.clone()))),
    }
    DeleteTopicsResponse::default().with_responses(results).with_throttle_time_ms(admission.throttle_ms)
}

fn failed(topic: &TopicRef, failure: Failure) -> DeletableTopicResult {
    let result = match topic {
        TopicRef::Name(name) => DeletableTopicResult::default().with_name(Some(topic_name(name))),
        TopicRef::Id(id) => DeletableTopicResult::default().with_name(None).with_topic_id(id.0),
    };
    with_failure(result, failure)
}

fn with_failure(result: DeletableTopicResult, Failure(error, message): Failure) -> DeletableTopicResult {
    result.with_error_code(error.code()).with_error_message(Some(text(message)))
}
