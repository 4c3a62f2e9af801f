//! OffsetForLeaderEpoch: where an epoch ends, by which a consumer notices that the log was truncated under it.

use highwater_common::LeaderEpoch;
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::Call;
use super::translate::epoch;

pub fn handle(call: &Call<'_>, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let found = call.node.replica_named(&topic.topic, asked.partition).and_then(|hosted| {
                let (claimed, wanted) = (epoch(asked.current_leader_epoch), LeaderEpoch(asked.leader_epoch));
                hosted.look(|partition| partition.end_of_epoch(claimed, wanted))
            });
            let answer = EpochEndOffset::default().with_partition(asked.partition);
            match found {
                Ok(Some(end)) if asked.leader_epoch >= 0 => {
                    answer.with_leader_epoch(end.epoch.0).with_end_offset(end.end.0)
                }
                Ok(_) => answer,
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
