//! The rules for describing and changing topics, and for settings. No refusal tells whether a topic exists.

use highwater_common::TopicId;
use highwater_common::authorize::Operation::{Alter, AlterConfigs, Create, Delete, Describe, DescribeConfigs};
use highwater_common::authorize::Resource::{self, Cluster, Group, Topic};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::describe_topic_partitions_response::DescribeTopicPartitionsResponseTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    AlterConfigsRequest, CreatePartitionsRequest, CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest,
    DescribeConfigsRequest, DescribeTopicPartitionsRequest, IncrementalAlterConfigsRequest, MetadataRequest,
    MetadataResponse, alter_configs_response, incremental_alter_configs_response,
};

use super::{Permit, Screening, and, build, each, rules, then};
use crate::api::describe_configs::{GROUP, TOPIC};

/// Whose settings they are, by Kafka's number for the type.
fn configured(kind: i8, name: &str) -> Resource<'_> {
    match kind {
        TOPIC => Topic(name),
        GROUP => Group(name),
        _ => Cluster,
    }
}

/// The three requests about settings refuse alike, each in a type of its own.
macro_rules! settings {
    ($request:ident, $permit:ident, $operation:ident, $list:ident, $answer:ty) => {
        each(
            &mut $request.resources,
            |it: &mut Self::Response| &mut it.$list,
            |it| {
                let denied = $permit.lacks($operation, configured(it.resource_type, &it.resource_name))?;
                let answer =
                    build!($answer { resource_type: it.resource_type, resource_name: it.resource_name.clone() });
                Some(answer.with_error_code(denied.code()).with_error_message(denied.message()))
            },
        )
    };
}

rules! {
    MetadataRequest(request, permit) => metadata(request, permit);

    // A listing of all is paged, so its handler passes over what the caller may not describe.
    DescribeTopicPartitionsRequest(request, permit) => each(&mut request.topics, |it: &mut Self::Response| &mut it.topics, |it| {
        let code = permit.lacks(Describe, Topic(&it.name))?.code();
        Some(build!(DescribeTopicPartitionsResponseTopic { name: Some(it.name.clone()), error_code: code }))
    });

    CreateTopicsRequest(request, permit) => {
        let may_create_any = permit.has(Create, Cluster);
        let screening = each(&mut request.topics, |it: &mut Self::Response| &mut it.topics, |topic| {
            let denied = (!may_create_any).then(|| permit.lacks(Create, Topic(&topic.name)))??;
            Some(build!(CreatableTopicResult { name: topic.name.clone(), error_code: denied.code(), error_message: denied.message() }))
        });
        and(screening, conceal_settings)
    };

    DeleteTopicsRequest(request, permit) => {
        let named = request.topic_names.drain(..).map(|name| build!(DeleteTopicState { name: Some(name) }));
        request.topics.extend(named);
        let may_delete_any = permit.has(Delete, Cluster);
        each(&mut request.topics, |it: &mut Self::Response| &mut it.responses, |it| {
            (!may_delete_any).then(|| refuse_deletion(it, permit))?
        })
    };

    CreatePartitionsRequest(request, permit) => each(&mut request.topics, |it: &mut Self::Response| &mut it.results, |topic| {
        let denied = permit.lacks(Alter, Topic(&topic.name))?;
        let result = build!(CreatePartitionsTopicResult { name: topic.name.clone() });
        Some(result.with_error_code(denied.code()).with_error_message(denied.message()))
    });

    DescribeConfigsRequest(request, permit) => settings!(request, permit, DescribeConfigs, results, DescribeConfigsResult);

    AlterConfigsRequest(request, permit) =>
        settings!(request, permit, AlterConfigs, responses, alter_configs_response::AlterConfigsResourceResponse);

    IncrementalAlterConfigsRequest(request, permit) =>
        settings!(request, permit, AlterConfigs, responses, incremental_alter_configs_response::AlterConfigsResourceResponse);
}

/// It is all done to the answer. Creating what is missing asks for its own permission.
fn metadata(request: &MetadataRequest, permit: &Permit<'_>) -> Screening<MetadataResponse> {
    let is_of_all = request.topics.as_ref().is_none_or(|topics| topics.is_empty());
    let by_id = request.topics.iter().flatten().any(|topic| !topic.topic_id.is_nil());
    let creates = request.allow_auto_topic_creation && permit.call.node.config.auto_create_topics;
    then(move |response: &mut MetadataResponse, permit| {
        response.topics.retain(|topic| !is_of_all || topic.name.as_ref().is_some_and(|name| permit.sees(name)));
        for topic in
            response.topics.iter_mut().filter(|it| !is_of_all && it.error_code != ResponseError::InvalidRequest.code())
        {
            let Some(name) = &topic.name else { continue };
            let is_missing = topic.error_code == ResponseError::UnknownTopicOrPartition.code();
            let to_create = || {
                (creates && is_missing && !permit.call.may_create(name)).then(|| permit.lacks(Create, Topic(name)))?
            };
            if let Some(denied) = permit.lacks(Describe, Topic(name)).or_else(to_create) {
                let refusal = build!(MetadataResponseTopic {
                    name: topic.name.take().filter(|_| !by_id),
                    error_code: denied.code()
                });
                *topic = if by_id { refusal.with_topic_id(topic.topic_id) } else { refusal };
            }
        }
    })
}

fn conceal_settings(response: &mut CreateTopicsResponse, permit: &Permit<'_>) {
    for topic in
        response.topics.iter_mut().filter(|it| it.error_code == 0 && !permit.has(DescribeConfigs, Topic(&it.name)))
    {
        (topic.configs, topic.num_partitions, topic.replication_factor) = (Some(Vec::new()), -1, -1);
        topic.topic_config_error_code = ResponseError::TopicAuthorizationFailed.code();
    }
}

fn refuse_deletion(asked: &DeleteTopicState, permit: &Permit<'_>) -> Option<DeletableTopicResult> {
    let answer = build!(DeletableTopicResult { name: asked.name.clone(), topic_id: asked.topic_id });
    let by_id = || permit.call.node.image.read().topic(TopicId(asked.topic_id)).map(|topic| topic.name.to_string());
    let Some(name) = asked.name.as_ref().map(|name| name.to_string()).or_else(by_id) else {
        let error = if asked.topic_id.is_nil() { ResponseError::InvalidRequest } else { ResponseError::UnknownTopicId };
        return Some(answer.with_error_code(error.code()));
    };
    let denied = permit.lacks(Describe, Topic(&name)).or_else(|| permit.lacks(Delete, Topic(&name)))?;
    Some(answer.with_error_code(denied.code()).with_error_message(denied.message()))
}
