//! DeleteRecords: moves the start of logs that this broker leads. The reply waits for their live replicas.

use highwater_common::metadata::is_internal_topic;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use tracing::info;

use super::translate::control_deadline;
use super::{Call, Caller};

pub async fn handle(call: &Call<'_>, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let (mut asked, mut refusals) = (Vec::new(), Vec::new());
    for topic in &request.topics {
        for partition in &topic.partitions {
            let hosted = match call.node.replica_named(&topic.name, partition.partition_index) {
                // Only the coordinator knows which of its records are obsolete.
                Ok(_) if is_internal_topic(&topic.name) => Err(ResponseError::InvalidTopicException),
                found => found,
            };
            refusals.push(hosted.map(|hosted| asked.push((hosted, partition.offset))).err());
        }
    }
    let mut starts = call.node.delete_records(asked, control_deadline(request.timeout_ms)).await.into_iter();
    let mut results =
        refusals.into_iter().map(|refusal| refusal.map_or_else(|| starts.next().expect("each has a result"), Err));

    let Caller { principal, peer, .. } = call.caller;
    let topics = request.topics.iter().map(|topic| {
        let mut moved = 0;
        let partitions = topic.partitions.iter().zip(&mut results).map(|(partition, result)| {
            let answer = DeleteRecordsPartitionResult::default().with_partition_index(partition.partition_index);
            moved += usize::from(result.is_ok());
            match result {
                Ok(start) => answer.with_low_watermark(start.0),
                Err(error) => answer.with_low_watermark(-1).with_error_code(error.code()),
            }
        });
        let answer = DeleteRecordsTopicResult::default().with_partitions(partitions.collect());
        if moved > 0 {
            info!("{principal} at {peer} deleted records in {moved} partitions of topic {}", topic.name.as_str());
        }
        answer.with_name(topic.name.clone())
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}
