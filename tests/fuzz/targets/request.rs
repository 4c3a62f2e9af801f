//! The request guard, and the decoder behind it, for every served request and response.
//!
//! An input is a request's frame without its length. With the top bit of its first byte set, its body is a response's.

#![no_main]

// The tables are private to their crate, and seeds are written from them.
#[allow(dead_code)]
#[path = "../../../crates/wire/src/shape/mod.rs"]
mod shape;
#[allow(dead_code)]
#[path = "../../../crates/wire/src/versions.rs"]
mod versions;

use bytes::{BufMut, Bytes};
use highwater_fuzz::{sow, within};
use highwater_wire::{Malformed, RequestHead, decode_request, decode_response, parse_head};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use shape::Shape;

const RESPONSE: u8 = 0x80;

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| run(input));

/// A request and a response of every served version, with every field and tag set.
fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (api, version) in versions::SERVED.iter().flat_map(|api| api.versions.clone().map(move |it| (api, it))) {
        let sample = Sample { version, flexible: api.key.request_header_version(version) >= 2 };
        for (side, shape) in [(0, api.request), (RESPONSE, api.response)] {
            let mut seed = [&[side, api.key as u8], &version.to_be_bytes()[..], b"\0\0\0\x07\0\x01c"].concat();
            seed.extend(sample.flexible.then_some(0));
            sample.write(shape, &mut seed);
            assert!(is_accepted(&seed), "the seed of {:?} v{version} is sound", api.key);
            seeds.push(seed);
        }
    }
    seeds
}

struct Sample {
    version: i16,
    flexible: bool,
}

impl Sample {
    fn one(&self, width: usize, out: &mut Vec<u8>) {
        if self.flexible { out.push(2) } else { out.put_uint(1, width) }
    }

    fn write(&self, shape: &Shape, out: &mut Vec<u8>) {
        match *shape {
            Shape::Fixed(bytes) => out.put_bytes(1, bytes),
            Shape::String(_) | Shape::Bytes => {
                self.one(if matches!(shape, Shape::Bytes) { 4 } else { 2 }, out);
                out.push(b'a');
            }
            Shape::Array(element) => {
                self.one(4, out);
                self.write(element, out);
            }
            Shape::Nullable(inner) => {
                out.push(1);
                self.write(inner, out);
            }
            Shape::Struct(fields) => {
                let present = || fields.iter().filter(|field| field.versions.contains(&self.version));
                present().filter(|field| field.tag.is_none()).for_each(|field| self.write(&field.shape, out));
                let mut tagged = Vec::from_iter(present().filter_map(|field| Some((field.tag?, &field.shape))));
                tagged.sort_by_key(|(tag, _)| *tag);
                out.extend(self.flexible.then_some(tagged.len() as u8));
                for (tag, shape) in tagged.into_iter().filter(|_| self.flexible) {
                    let mut value = Vec::new();
                    self.write(shape, &mut value);
                    out.extend([tag as u8, value.len() as u8].into_iter().chain(value));
                }
            }
        }
    }
}

fn run(input: &[u8]) {
    is_accepted(input);
}

fn is_accepted(input: &[u8]) -> bool {
    let Some((&first, rest)) = input.split_first() else { return false };
    let mut body = Bytes::from([&[first & !RESPONSE], rest].concat());
    let Some(head) = parse_head(&mut body).ok().filter(RequestHead::is_served) else { return false };
    macro_rules! route {
        ($($request:ty),* $(,)?) => {
            match head.api as i16 {
                $(<$request>::KEY => check::<$request>(&head, first & RESPONSE != 0, body),)*
                _ => panic!("{:?} is served, and missing from this list", head.api),
            }
        };
    }
    route! {
        ProduceRequest, FetchRequest, ListOffsetsRequest, MetadataRequest, OffsetCommitRequest, OffsetFetchRequest,
        FindCoordinatorRequest, JoinGroupRequest, HeartbeatRequest, LeaveGroupRequest, SyncGroupRequest,
        DescribeGroupsRequest, ListGroupsRequest, ApiVersionsRequest, CreateTopicsRequest, DeleteTopicsRequest,
        DeleteRecordsRequest, InitProducerIdRequest, OffsetForLeaderEpochRequest, DescribeConfigsRequest,
        AlterConfigsRequest, AlterReplicaLogDirsRequest, DescribeLogDirsRequest, CreatePartitionsRequest,
        DeleteGroupsRequest, ElectLeadersRequest, IncrementalAlterConfigsRequest, AlterPartitionReassignmentsRequest,
        ListPartitionReassignmentsRequest, OffsetDeleteRequest, DescribeQuorumRequest, DescribeClusterRequest,
        UnregisterBrokerRequest, ConsumerGroupHeartbeatRequest, ConsumerGroupDescribeRequest,
        ListConfigResourcesRequest, DescribeTopicPartitionsRequest, SaslHandshakeRequest, SaslAuthenticateRequest,
        DescribeAclsRequest, CreateAclsRequest, DeleteAclsRequest, DescribeClientQuotasRequest,
        AlterClientQuotasRequest, DescribeUserScramCredentialsRequest, AlterUserScramCredentialsRequest,
        AddPartitionsToTxnRequest, AddOffsetsToTxnRequest, EndTxnRequest, WriteTxnMarkersRequest,
        TxnOffsetCommitRequest, DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest,
    }
}

fn check<R: Request>(head: &RequestHead, is_response: bool, body: Bytes) -> bool {
    if !is_response {
        return check_message(head.version, body, |body| decode_request::<R>(head, body));
    }
    let tags: &[u8] = if R::Response::header_version(head.version) >= 1 { &[0] } else { &[] };
    let framed = |body: Bytes| [&head.correlation_id.to_be_bytes(), tags, &body].concat().into();
    check_message(head.version, body, |body| decode_response::<R>(head, framed(body)))
}

fn check_message<M: Decodable + Encodable>(
    version: i16,
    body: Bytes,
    guarded: impl Fn(Bytes) -> Result<M, Malformed>,
) -> bool {
    // The costliest bytes are the two of an unknown tag, which start a tree.
    let Ok(message) = within((16 << 10) + 256 * body.len(), || guarded(body.clone())) else { return false };

    // Were the guard and the decoder to end in different places, the one would not have checked what the other reads.
    let mut unread = body.clone();
    M::decode(&mut unread, version).unwrap();
    let length = body.len() - unread.len();
    assert_eq!(guarded(body.slice(..length)).err(), None);
    if let Some(shorter) = length.checked_sub(1) {
        let refusal = guarded(body.slice(..shorter)).err();
        assert!(matches!(refusal, Some(Malformed::Truncated { .. } | Malformed::Length { .. })), "{refusal:?}");
    }

    let encode = |message: &M| {
        let mut bytes = Vec::new();
        message.encode(&mut bytes, version).unwrap();
        assert_eq!(message.compute_size(version).unwrap(), bytes.len());
        Bytes::from(bytes)
    };
    let encoded = encode(&message);
    assert_eq!(encode(&guarded(encoded.clone()).unwrap()), encoded);
    true
}
