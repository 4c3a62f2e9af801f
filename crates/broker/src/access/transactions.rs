//! The rules for producer ids and transactions.

use highwater_common::authorize::Operation::{Alter, ClusterAction, Describe, IdempotentWrite, Read, Write};
use highwater_common::authorize::Resource::{Cluster, Group, Topic, TransactionalId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, DescribeTransactionsRequest,
    EndTxnRequest, InitProducerIdRequest, ListTransactionsRequest, ProducerId, TxnOffsetCommitRequest,
    WriteTxnMarkersRequest,
};

use super::{Permit, Screening, and, build, each, rules, then, unless};

rules! {
    InitProducerIdRequest(request, permit) => {
        let denied = match &request.transactional_id {
            Some(id) => permit.lacks(Write, TransactionalId(id)),
            None if writes_somewhere(permit) => None,
            None => permit.lacks(IdempotentWrite, Cluster),
        };
        unless(denied, |it| build!(Self::Response { error_code: it.code(), producer_id: ProducerId(-1), producer_epoch: -1 }))
    };

    AddPartitionsToTxnRequest(request, permit) => add_partitions(request, permit);

    AddOffsetsToTxnRequest(request, permit) => {
        let denied = permit.lacks(Write, TransactionalId(&request.transactional_id));
        let denied = denied.or_else(|| permit.lacks(Read, Group(&request.group_id)));
        unless(denied, |it| build!(Self::Response { error_code: it.code() }))
    };

    EndTxnRequest(request, permit) => {
        let denied = permit.lacks(Write, TransactionalId(&request.transactional_id));
        unless(denied, |it| build!(Self::Response { error_code: it.code() }))
    };

    TxnOffsetCommitRequest(request, permit) => {
        let of_all = permit.lacks(Write, TransactionalId(&request.transactional_id));
        let of_all = of_all.or_else(|| permit.lacks(Read, Group(&request.group_id)));
        if of_all.is_some() && request.topics.is_empty() {
            return Err(Self::Response::default());
        }
        each(&mut request.topics, |it: &mut Self::Response| &mut it.topics, |topic| {
            let code = of_all.or_else(|| permit.lacks(Read, Topic(&topic.name)))?.code();
            let refuse = |index| build!(TxnOffsetCommitResponsePartition { partition_index: index, error_code: code });
            let partitions = topic.partitions.iter().map(|it| refuse(it.partition_index)).collect();
            Some(build!(TxnOffsetCommitResponseTopic { name: topic.name.clone(), partitions: partitions }))
        })
    };

    // From a coordinator, or from an operator who aborts a transaction that hangs.
    WriteTxnMarkersRequest(request, permit) => {
        let denied = if permit.has(Alter, Cluster) { None } else { permit.lacks(ClusterAction, Cluster) };
        unless(denied, |it| {
            let refuse = |at: &i32| build!(WritableTxnMarkerPartitionResult { partition_index: *at, error_code: it.code() });
            let markers = request.markers.iter().map(|marker| {
                let topics = marker.topics.iter().map(|topic| {
                    let partitions = topic.partition_indexes.iter().map(refuse).collect();
                    build!(WritableTxnMarkerTopicResult { name: topic.name.clone(), partitions: partitions })
                });
                build!(WritableTxnMarkerResult { producer_id: marker.producer_id, topics: topics.collect() })
            });
            build!(Self::Response { markers: markers.collect() })
        })
    };

    DescribeTransactionsRequest(request, permit) => {
        let screening = each(&mut request.transactional_ids, |it: &mut Self::Response| &mut it.transaction_states, |id| {
            let code = permit.lacks(Describe, TransactionalId(id))?.code();
            Some(build!(TransactionState { transactional_id: id.clone(), error_code: code }))
        });
        and(screening, |response, permit| {
            response.transaction_states.iter_mut().for_each(|state| state.topics.retain(|it| permit.sees(&it.topic)));
        })
    };

    ListTransactionsRequest(_, _) => then(|response: &mut Self::Response, permit| {
        response.transaction_states.retain(|it| permit.has(Describe, TransactionalId(&it.transactional_id)));
    });
}

fn writes_somewhere(permit: &Permit<'_>) -> bool {
    let (node, caller) = (permit.call.node, permit.call.caller);
    let image = node.image.read();
    node.node_config.security.policy.allows_writing_somewhere(&image.access().acls, &caller.principal, caller.peer.ip())
}

/// From version 4, only brokers send it. A client's partitions are added all or none.
fn add_partitions(request: &AddPartitionsToTxnRequest, permit: &Permit<'_>) -> Screening<AddPartitionsToTxnResponse> {
    if permit.version() >= 4 {
        return unless(permit.lacks(ClusterAction, Cluster), |it| {
            build!(AddPartitionsToTxnResponse { error_code: it.code() })
        });
    }
    let (topics, of_all) =
        (&request.v3_and_below_topics, permit.lacks(Write, TransactionalId(&request.v3_and_below_transactional_id)));
    let lacks = |topic: &str| of_all.or_else(|| permit.lacks(Write, Topic(topic)));
    unless(of_all.or_else(|| topics.iter().find_map(|topic| lacks(&topic.name))), |_| {
        let results = topics.iter().map(|topic| {
            let code = lacks(&topic.name).map_or(ResponseError::OperationNotAttempted, |denied| denied.0).code();
            let refuse = |at: &i32| {
                build!(AddPartitionsToTxnPartitionResult { partition_index: *at, partition_error_code: code })
            };
            let partitions = topic.partitions.iter().map(refuse).collect();
            build!(AddPartitionsToTxnTopicResult { name: topic.name.clone(), results_by_partition: partitions })
        });
        build!(AddPartitionsToTxnResponse { results_by_topic_v3_and_below: results.collect() })
    })
}
