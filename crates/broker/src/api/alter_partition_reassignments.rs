//! AlterPartitionReassignments: starts, replaces or cancels moves. The reply waits until this broker knows of them.

use highwater_common::control::Reassign;
use highwater_net::protocol::MAX_REQUEST_BYTES;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};
use tracing::info;
use uuid::Uuid;

use super::translate::{Failure, control_deadline, node_ids, outcome, text};
use super::{Call, Caller};

pub async fn handle(
    call: &Call<'_>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let (deadline, may_change) = (control_deadline(request.timeout_ms), request.allow_replication_factor_change);
    let response = AlterPartitionReassignmentsResponse::default().with_allow_replication_factor_change(may_change);
    // Each move carries its topic's name, so a small request could make a huge one.
    if request.topics.iter().map(|topic| topic.name.len() * topic.partitions.len()).sum::<usize>() > MAX_REQUEST_BYTES {
        let why = text("the request moves more partitions than the controller takes at once; split it");
        return response.with_error_code(ResponseError::InvalidRequest.code()).with_error_message(Some(why));
    }
    let moves = request.topics.iter().flat_map(|topic| {
        let partitions = topic.partitions.iter();
        partitions.map(|it| (topic.name.to_string(), it.partition_index, it.replicas.as_deref().map(node_ids)))
    });
    let asked = Reassign { request: Uuid::new_v4(), moves: moves.collect(), may_change_replication_factor: may_change };
    let results = match call.decide(&asked, deadline).await {
        Ok(results) => results,
        Err(Failure(error, why)) => return response.with_error_code(error.code()).with_error_message(Some(text(why))),
    };
    if let accepted @ 1.. = results.iter().flatten().count() {
        let Caller { principal, peer, .. } = call.caller;
        info!("{principal} at {peer} started or cancelled the reassignment of {accepted} partitions");
    }
    let mut results = results.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(partition, result)| {
            let (code, message) = outcome(result.map_err(Failure::from));
            let answer = ReassignablePartitionResponse::default().with_partition_index(partition.partition_index);
            answer.with_error_code(code).with_error_message(message)
        });
        ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    response.with_error_message(None).with_responses(topics.collect())
}
