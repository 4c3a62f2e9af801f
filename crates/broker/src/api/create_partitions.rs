//! CreatePartitions. The controller decides; the reply waits until this broker knows the new partitions.

use highwater_common::control::{CreatePartitions, MorePartitions};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use uuid::Uuid;

use super::Call;
use super::translate::{Failure, control_deadline, node_ids, outcome, repeated};

const FIRST_STRICT_VERSION: i16 = 3;

pub async fn handle(call: &Call<'_>, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let twice = repeated(request.topics.iter().map(|topic| &topic.name));
    let cost = |topic: &CreatePartitionsTopic| {
        let present = call.node.image.read().topic_named(&topic.name).map(|it| it.partitions.len() as i64);
        Some(
            present
                .filter(|_| !request.validate_only)
                .map_or(0, |present| (i64::from(topic.count) - present).max(0) as u32),
        )
    };
    let (deadline, is_strict) = (control_deadline(request.timeout_ms), call.head.version >= FIRST_STRICT_VERSION);
    let admission = call.admit_changes(request.topics.iter().map(cost).collect(), is_strict, deadline).await;
    let checked = request.topics.iter().zip(admission.verdicts).map(|(topic, verdict)| {
        verdict?;
        if twice.contains(&topic.name) {
            return Err(Failure::invalid("the request names it twice"));
        }
        let assignments = topic.assignments.as_ref().map(|all| all.iter().map(|it| node_ids(&it.broker_ids)).collect());
        Ok(MorePartitions { topic: topic.name.to_string(), count: topic.count, assignments })
    });
    let ask = |topics| CreatePartitions { request: Uuid::new_v4(), topics, validate_only: request.validate_only };
    let results = call.decide_each(checked.collect(), ask, deadline).await;
    let results = request.topics.iter().zip(results).map(|(topic, result)| {
        let (code, message) = outcome(result);
        let result = CreatePartitionsTopicResult::default().with_name(topic.name.clone());
        result.with_error_code(code).with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect()).with_throttle_time_ms(admission.throttle_ms)
}
