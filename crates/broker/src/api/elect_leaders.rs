//! ElectLeaders: preferred or unclean elections. The controller decides; the reply waits until this broker knows.

use highwater_common::control::{ElectLeaders, Election};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use tracing::warn;

use super::translate::{Failure, control_deadline, text, topic_name};
use super::{Call, Caller};

const FIRST_TOP_LEVEL_ERROR_VERSION: i16 = 1;

pub async fn handle(call: &Call<'_>, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let deadline = control_deadline(request.timeout_ms);
    let partitions: Option<Vec<_>> = request
        .topic_partitions
        .map(|topics| topics.into_iter().map(|it| (it.topic.to_string(), it.partitions)).collect());
    let decided = async {
        let election = match request.election_type {
            0 => Election::Preferred,
            1 => Election::Unclean,
            other => return Err(Failure::invalid(format!("election type {other} is neither preferred nor unclean"))),
        };
        if election == Election::Unclean {
            let Caller { principal, peer, .. } = call.caller;
            warn!("{principal} at {peer} asks for unclean elections");
        }
        call.decide(&ElectLeaders { election, partitions: partitions.clone() }, deadline).await
    };
    let response = ElectLeadersResponse::default();
    match decided.await {
        Ok(decided) => {
            let topics = decided.into_iter().map(|it| {
                topic(
                    &it.topic,
                    it.partitions.into_iter().map(|(index, result)| (index, result.err().map(Failure::from))),
                )
            });
            response.with_replica_election_results(topics.collect())
        }
        Err(failure) => {
            let asked = partitions.into_iter().flatten();
            let topics = asked.map(|(name, all)| topic(&name, all.into_iter().map(|it| (it, Some(failure.clone())))));
            let code = if call.head.version >= FIRST_TOP_LEVEL_ERROR_VERSION { failure.0.code() } else { 0 };
            response.with_replica_election_results(topics.collect()).with_error_code(code)
        }
    }
}

fn topic(name: &str, results: impl Iterator<Item = (i32, Option<Failure>)>) -> ReplicaElectionResult {
    let results = results.map(|(index, failure)| {
        let (code, message) = failure.map_or((0, None), |Failure(error, why)| (error.code(), Some(text(why))));
        PartitionResult::default().with_partition_id(index).with_error_code(code).with_error_message(message)
    });
    ReplicaElectionResult::default().with_topic(topic_name(name)).with_partition_result(results.collect())
}
