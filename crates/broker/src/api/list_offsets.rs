//! ListOffsets: a partition's first or next offset, or the first record at a time.

use highwater_common::{LeaderEpoch, Offset, Timestamp};
use highwater_log::{TimeSearch, TimeTarget, TimedOffset};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::Call;
use super::translate::{epoch, isolation, repeated};
use crate::partition::Isolation;

const FIRST_EPOCH_VERSION: i16 = 4;
const FIRST_OFFSET_NOT_AVAILABLE_VERSION: i16 = 5;
const CONSUMER: i32 = -1;

#[derive(Clone, Copy)]
enum Question {
    Earliest,
    Latest,
    /// The end of the log in tiered storage, of which there is none.
    LatestTiered,
    Time(TimeTarget),
}

enum Found {
    Nothing,
    At(Offset, LeaderEpoch),
    Search { search: TimeSearch, is_settled: bool },
}

pub fn handle(call: &Call<'_>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let version = call.head.version;
    let asked = request.topics.iter().flat_map(|t| t.partitions.iter().map(move |p| (&t.name, p.partition_index)));
    let repeated = repeated(asked);
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            if repeated.contains(&(&topic.name, asked.partition_index)) {
                return answer.with_error_code(ResponseError::InvalidRequest.code());
            }
            let consumer = (request.replica_id.0 == CONSUMER).then(|| isolation(request.isolation_level));
            match look_up(call, &topic.name, asked, consumer) {
                Ok(None) => answer,
                Ok(Some(TimedOffset { offset, timestamp, epoch })) => {
                    let epoch = if version >= FIRST_EPOCH_VERSION { epoch.0 } else { -1 };
                    answer.with_offset(offset.0).with_timestamp(timestamp.0).with_leader_epoch(epoch)
                }
                Err(ResponseError::OffsetNotAvailable) if version < FIRST_OFFSET_NOT_AVAILABLE_VERSION => {
                    answer.with_error_code(ResponseError::LeaderNotAvailable.code())
                }
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

fn question(timestamp: i64, version: i16) -> Result<Question, ResponseError> {
    Ok(match (timestamp, version) {
        (0.., _) => Question::Time(TimeTarget::AtOrAfter(Timestamp(timestamp))),
        (-1, _) => Question::Latest,
        (-2, _) | (-4, 8..) => Question::Earliest,
        (-3, 7..) => Question::Time(TimeTarget::Greatest),
        (-5, 9..) => Question::LatestTiered,
        _ => return Err(ResponseError::UnsupportedVersion),
    })
}

fn look_up(
    call: &Call<'_>,
    topic: &str,
    asked: &ListOffsetsPartition,
    consumer: Option<Isolation>,
) -> Result<Option<TimedOffset>, ResponseError> {
    let node = call.node;
    let question = question(asked.timestamp, call.head.version)?;
    let found = node.replica_named(topic, asked.partition_index)?.look(|partition| {
        let (leading, log) = (partition.replica.leading(epoch(asked.current_leader_epoch))?, &partition.log);
        let end = if consumer.is_some() { partition.replica.high_watermark() } else { log.end() };
        // Until then, the previous leader may have given a later offset than this one can (KIP-207).
        let is_settled = end >= leading.epoch_start();
        let end = if consumer == Some(Isolation::Committed) { partition.last_stable_offset() } else { end };
        Ok(match question {
            Question::Earliest => Found::At(log.start(), log.epoch_at(log.start()).unwrap_or(leading.epoch())),
            Question::Latest if is_settled => Found::At(end, leading.epoch()),
            Question::Latest => return Err(ResponseError::OffsetNotAvailable),
            Question::LatestTiered => Found::Nothing,
            Question::Time(target) => Found::Search { search: log.plan_time_search(target, end), is_settled },
        })
    })?;
    match found {
        Found::Nothing => Ok(None),
        Found::At(offset, epoch) => Ok(Some(TimedOffset { offset, timestamp: Timestamp(-1), epoch })),
        Found::Search { search, is_settled } => {
            match node.progress.track(true, || search.run()).map_err(|error| node.read_failed(error))? {
                None if !is_settled => Err(ResponseError::OffsetNotAvailable),
                found => Ok(found),
            }
        }
    }
}
