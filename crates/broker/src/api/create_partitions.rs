//! CreatePartitions. The controller decides; the reply waits until this broker knows the new partitions.

use highwater_common::control::{CreatePartitions, MorePartitions};
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use uuid::Uuid;

use super::Call;
use super::translate::{Failure, control_deadline, node_ids, outcome, repeated};

pub async fn handle(call: &Call<'_>, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let twice = repeated(request.topics.iter().map(|topic| &topic.name));
    let checked = request.topics.iter().map(|topic| {
        if twice.contains(&topic.name) {
            return Err(Failure::invalid("the request names it twice"));
        }
        let assignments = topic.assignments.as_ref().map(|all| all.iter().map(|it| node_ids(&it.broker_ids)).collect());
        Ok(MorePartitions { topic: topic.name.to_string(), count: topic.count, assignments })
    });
    let ask = |topics| CreatePartitions { request: Uuid::new_v4(), topics, validate_only: request.validate_only };
    let results = call.decide_each(checked.collect(), ask, control_deadline(request.timeout_ms)).await;
    let results = request.topics.iter().zip(results).map(|(topic, result)| {
        let (code, message) = outcome(result);
        let result = CreatePartitionsTopicResult::default().with_name(topic.name.clone());
        result.with_error_code(code).with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}
