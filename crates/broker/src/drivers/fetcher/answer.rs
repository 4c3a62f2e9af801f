//! Reads a leader's answer for one partition, and applies it.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use highwater_common::metadata::is_internal_topic;
use highwater_common::{EpochEnd, LeaderEpoch, NodeId, Offset, Timestamp};
use highwater_log::ReplicateError;
use highwater_wire::fetch_reply::{COMPACTED_TAG, SETTLED_TAG};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;

use crate::folders::Writer;
use crate::hosted::Hosted;
use crate::node::Node;
use crate::partition::{Cursor, Replicated};
use crate::throttles::Side;

/// The value of a [`COMPACTED_TAG`] or a [`SETTLED_TAG`].
pub fn tagged_offset(field: Option<&Bytes>) -> Option<Offset> {
    Some(Offset(i64::from_be_bytes(field?[..].try_into().ok()?)))
}

pub fn is_diverging(data: &PartitionData) -> bool {
    data.error_code == 0 && data.diverging_epoch.epoch >= 0
}

/// Says whether the answer was meant to move the log's end.
pub fn apply(
    node: &Node,
    hosted: &Arc<Hosted>,
    wall: Timestamp,
    leader: NodeId,
    asked: Cursor,
    data: &PartitionData,
) -> Result<bool, String> {
    let offered = data.records.as_deref().unwrap_or_default();
    // Without room the records are dropped, and the rest is still taken: the leader's start is what frees some.
    let has_room = hosted.folder.has_room_for(Writer::Background) || is_internal_topic(&hosted.topic);
    let batches = if has_room { offered } else { &[] };
    let (log_start, epoch) = (Offset(data.log_start_offset), LeaderEpoch(data.diverging_epoch.epoch));
    let answer = match ResponseError::try_from_code(data.error_code) {
        Some(ResponseError::OffsetOutOfRange) if log_start > asked.offset => {
            Replicated::Outrun { log_start, epoch: (epoch.0 >= 0).then_some(epoch) }
        }
        Some(error) => return Err(format!("it answered {error}")),
        None if is_diverging(data) => {
            Replicated::Diverging(EpochEnd { epoch, end: Offset(data.diverging_epoch.end_offset) })
        }
        None => {
            let [removable_below, settled_below] =
                [COMPACTED_TAG, SETTLED_TAG].map(|tag| tagged_offset(data.unknown_tagged_fields.get(&tag)));
            let high_watermark = Offset(data.high_watermark);
            Replicated::Records { batches, high_watermark, log_start, removable_below, settled_below }
        }
    };
    let moves_end = !matches!(answer, Replicated::Records { batches: [], .. });
    let result = hosted.change(|partition| {
        if let Some(pace) = partition.replica.pace().filter(|_| !offered.is_empty()) {
            let brakes = node.throttles.brakes(node, Side::Follower, partition.log.config(), hosted.id.index, pace);
            brakes.count(Instant::now(), offered.len());
        }
        let may_wait = partition.replicate_may_wait(&answer, wall);
        node.progress.track(may_wait, || partition.replicate(wall, leader, asked, answer))
    });
    if let Err(ReplicateError::Fault(fault)) = &result {
        node.disk_failed(fault);
    }
    result.map_err(|error| error.to_string())?;
    hosted.count(|it| &it.follower_bytes_in, batches.len() as u64);
    hosted.folder.note_written(batches.len());
    if batches.len() < offered.len() { Err(hosted.folder.lack_of_room()) } else { Ok(moves_end) }
}
