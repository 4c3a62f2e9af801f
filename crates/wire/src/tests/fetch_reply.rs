use bytes::Bytes;
use highwater_common::{EpochEnd, LeaderEpoch, NodeId, Offset, ProducerId};
use kafka_protocol::messages::{ApiKey, FetchResponse, fetch_response as theirs};
use kafka_protocol::protocol::StrBytes;

use super::head;
use crate::encode_response;
use crate::fetch_reply::*;

/// Every combination of what a partition may carry, with payloads on both sides of a varint's first step.
fn full_reply() -> FetchReply<Bytes> {
    let partition = |index: i32| FetchedPartition {
        index,
        error: index as i16 % 3,
        high_watermark: 900,
        last_stable_offset: 800,
        log_start_offset: 100,
        diverging: (index & 1 != 0).then_some(EpochEnd { epoch: LeaderEpoch(4), end: Offset(700) }),
        current_leader: (index & 2 != 0).then_some((NodeId(2), LeaderEpoch(5))),
        read_from: (index % 5 == 0).then_some(NodeId(3)),
        removable_below: (index % 3 == 1).then_some(600),
        settled_below: (index % 7 == 1).then_some(500),
        aborted: (index & 4 != 0).then(|| (0..i64::from(index % 3)).map(|n| (ProducerId(n + 7), Offset(n))).collect()),
        records: [None, Some(0), Some(126), Some(127)][index as usize / 8].map(|size| vec![index as u8; size].into()),
    };
    let topic = |name: &str, partitions| FetchedTopic {
        name: name.into(),
        id: "MkU3OEVBNTcwNTJENDM2Qg".parse().unwrap(),
        partitions: (0..partitions).map(partition).collect(),
    };
    let node = |id: i32| NodeEndpoint {
        id: NodeId(id),
        address: "broker.test:65000".parse().unwrap(),
        rack: (id % 2 == 0).then(|| "a".to_owned()),
    };
    let topics = vec![topic("first", 32), topic("none", 0), topic("last", 25)];
    FetchReply { throttle_ms: 0, error: 70, session_id: 33, topics, node_endpoints: (0..9).map(node).collect() }
}

fn in_the_crates_types(reply: &FetchReply<Bytes>, version: i16) -> FetchResponse {
    let partition = |ours: &FetchedPartition<Bytes>| {
        let mut partition = theirs::PartitionData::default()
            .with_partition_index(ours.index)
            .with_error_code(ours.error)
            .with_high_watermark(ours.high_watermark)
            .with_last_stable_offset(ours.last_stable_offset)
            .with_log_start_offset(ours.log_start_offset)
            .with_aborted_transactions(ours.aborted.as_ref().map(|aborted| {
                aborted
                    .iter()
                    .map(|(producer, first)| {
                        theirs::AbortedTransaction::default()
                            .with_producer_id(producer.0.into())
                            .with_first_offset(first.0)
                    })
                    .collect()
            }))
            .with_records(Some(ours.records.clone().unwrap_or_default()));
        if let Some(replica) = ours.read_from.filter(|_| version >= 11) {
            partition.preferred_read_replica = replica.0.into();
        }
        for (tag, offset) in [(COMPACTED_TAG, ours.removable_below), (SETTLED_TAG, ours.settled_below)] {
            partition.unknown_tagged_fields.extend(offset.map(|it| (tag, it.to_be_bytes().to_vec().into())));
        }
        if let Some(EpochEnd { epoch, end }) = ours.diverging {
            (partition.diverging_epoch.epoch, partition.diverging_epoch.end_offset) = (epoch.0, end.0);
        }
        if let Some((leader, epoch)) = ours.current_leader {
            (partition.current_leader.leader_id.0, partition.current_leader.leader_epoch) = (leader.0, epoch.0);
        }
        partition
    };
    let topic = |ours: &FetchedTopic<Bytes>| {
        theirs::FetchableTopicResponse::default()
            .with_topic(StrBytes::from(ours.name.to_string()).into())
            .with_topic_id(ours.id.0)
            .with_partitions(ours.partitions.iter().map(partition).collect())
    };
    let node = |ours: &NodeEndpoint| {
        theirs::NodeEndpoint::default()
            .with_node_id(ours.id.0.into())
            .with_host(ours.address.host.clone().into())
            .with_port(ours.address.port.into())
            .with_rack(ours.rack.clone().map(StrBytes::from))
    };
    FetchResponse::default()
        .with_error_code(reply.error)
        .with_session_id(if version >= 7 { reply.session_id } else { 0 })
        .with_responses(reply.topics.iter().map(topic).collect())
        .with_node_endpoints(reply.node_endpoints.iter().map(node).collect())
}

#[test]
fn with_its_holes_filled_a_reply_is_what_the_crate_encodes() {
    let empty = FetchReply { throttle_ms: 0, error: 0, session_id: 0, topics: Vec::new(), node_endpoints: Vec::new() };
    for (version, reply) in (4..=18).flat_map(|version| [(version, full_reply()), (version, empty.clone())]) {
        let head = head(ApiKey::Fetch, version);
        let expected = encode_response(&head, &in_the_crates_types(&reply, version)).unwrap();
        let Spliced { bytes, holes } = reply.encode(&head);
        let mut filled = bytes.to_vec();
        for (at, payload) in holes.into_iter().rev() {
            assert!(!payload.is_empty());
            filled.splice(at..at, payload);
        }
        assert_eq!(filled, expected, "v{version}");
    }
}
