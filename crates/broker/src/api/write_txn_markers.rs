//! WriteTxnMarkers: from a coordinator that has decided, or from an operator who aborts a transaction that hangs.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::Call;
use crate::transactions::orders_of;

/// All are appended before any is waited for, so that they are replicated together.
pub async fn handle(call: &Call<'_>, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let mut markings = Vec::new();
    for entry in &request.markers {
        for topic in &entry.topics {
            for (index, order) in orders_of(entry, topic) {
                markings.push(match entry.producer_id.0 >= 0 && entry.producer_epoch >= 0 {
                    true => call.node.mark(&topic.name, index, order).await,
                    false => Err(ResponseError::InvalidRequest),
                });
            }
        }
    }
    let mut codes = Vec::with_capacity(markings.len());
    for marking in markings {
        codes.push(async { marking?.committed().await }.await.err().map_or(0, |error| error.code()));
    }
    let mut codes = codes.into_iter();
    let results = request.markers.into_iter().map(|entry| {
        let topics = entry.topics.into_iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().zip(&mut codes).map(|(&index, code)| {
                WritableTxnMarkerPartitionResult::default().with_partition_index(index).with_error_code(code)
            });
            WritableTxnMarkerTopicResult::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        WritableTxnMarkerResult::default().with_producer_id(entry.producer_id).with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(results.collect())
}
