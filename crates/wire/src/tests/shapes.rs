//! Holds the table of shapes against `kafka-protocol`, for every served message at every version.
//!
//! A sample is written from the shape, with every field and tag set. The crate must decode all of it and encode the
//! same bytes again, so the sample is also what its encoder writes for a fully populated message.

use std::fmt::Debug;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Message, Request};
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use super::{allocated, head, mutate, rng};
use crate::guard::Walk;
use crate::shape::Shape;
use crate::versions::{self, SERVED};
use crate::*;

/// Above every tag that Kafka has given out in a served message.
const TAGS: u32 = 6;

struct Sample {
    out: Vec<u8>,
    version: i16,
    flexible: bool,
    rng: ChaCha8Rng,
}

impl Sample {
    fn of(shape: &Shape, head: &RequestHead) -> Bytes {
        let mut sample = Self { out: Vec::new(), version: head.version, flexible: head.is_flexible(), rng: rng() };
        sample.write(shape);
        sample.out.into()
    }

    fn length(&mut self, length: usize, width: usize) {
        match self.flexible {
            true => put_unsigned_varint(&mut self.out, length as u64 + 1),
            false => self.out.put_uint(length as u64, width),
        }
    }

    fn letters(&mut self, count: usize) {
        (0..count).for_each(|_| self.out.push(self.rng.random_range(b'a'..=b'z')));
    }

    fn write(&mut self, shape: &Shape) {
        match *shape {
            // The one value that a boolean keeps, other than its default.
            Shape::Fixed(1) => self.out.push(1),
            Shape::Fixed(bytes) => self.letters(bytes),
            Shape::String(_) | Shape::Bytes => {
                self.length(3, if matches!(shape, Shape::String(_)) { 2 } else { 4 });
                self.letters(3);
            }
            Shape::Array(element) => {
                self.length(2, 4);
                (0..2).for_each(|_| self.write(element));
            }
            Shape::Nullable(inner) => {
                self.out.push(1);
                self.write(inner);
            }
            Shape::Struct(fields) => {
                let version = self.version;
                let present = |tag| fields.iter().filter(move |f| f.tag == tag && f.versions.contains(&version));
                present(None).for_each(|field| self.write(&field.shape));
                if !self.flexible {
                    return;
                }
                // A tag that the table lacks is given bytes that only pass if the crate does not know it either.
                let unknown = |tag| fields.iter().all(|field| field.tag != Some(tag));
                let tags = (0..TAGS).filter(|&tag| unknown(tag) || present(Some(tag)).next().is_some());
                self.out.push(tags.clone().count() as u8);
                for tag in tags {
                    let before = std::mem::take(&mut self.out);
                    present(Some(tag)).for_each(|field| self.write(&field.shape));
                    let value = std::mem::replace(&mut self.out, before);
                    self.out.push(tag as u8);
                    put_unsigned_varint(&mut self.out, value.len() as u64);
                    self.out.extend(value);
                }
            }
        }
    }
}

fn agrees_with_the_crate<M: Encodable + Decodable + Debug>(shape: &Shape, head: &RequestHead) -> M {
    let sample = Sample::of(shape, head);
    let (mut unread, mut encoded) = (sample.clone(), Vec::new());
    let message = M::decode(&mut unread, head.version).unwrap_or_else(|error| panic!("{head:?}: {error}"));
    message.encode(&mut encoded, head.version).unwrap();
    assert_eq!((&encoded[..], unread.len()), (&sample[..], 0), "{head:?}: {message:?}");

    let mut walk = Walk::new(&sample, head.version, head.is_flexible(), MAX_REQUEST_ELEMENTS);
    assert_eq!(allocated(|| walk.over(shape)), (Ok(()), 0), "{head:?}");
    assert!(walk.rest.is_empty(), "{head:?}");
    message
}

/// The frames, without their lengths, of a full request and a full response, once both have come back unchanged.
fn frames<R: Request<Response: Debug + PartialEq> + Debug + PartialEq>(head: &RequestHead) -> [Bytes; 2] {
    let api = versions::find(R::KEY).unwrap();
    let request: R = agrees_with_the_crate(api.request, head);
    let response: R::Response = agrees_with_the_crate(api.response, head);
    let frames = [encode_request(head, &request).unwrap(), encode_response(head, &response).unwrap()].map(|frame| {
        assert_eq!(frame[..LENGTH_BYTES], (frame.len() as i32 - 4).to_be_bytes());
        frame.slice(LENGTH_BYTES..)
    });

    let theirs = RequestHeader::decode(&mut frames[0].clone(), R::header_version(head.version)).unwrap();
    assert_eq!((theirs.request_api_key, theirs.correlation_id, &theirs.client_id), (R::KEY, 7, &head.client_id));
    let mut rest = frames[1].clone();
    ResponseHeader::decode(&mut rest, head.api.response_header_version(head.version)).unwrap();
    assert_eq!(rest, Sample::of(api.response, head));

    let mut body = frames[0].clone();
    assert_eq!(parse_head(&mut body).as_ref(), Ok(head));
    assert_eq!(decode_request::<R>(head, body), Ok(request));
    assert_eq!(decode_response::<R>(head, frames[1].clone()), Ok(response));
    frames
}

/// Whether a frame is accepted as the request, or as the response, and how much that allocates.
fn accepts<R: Request>(head: &RequestHead, response: bool, mut frame: Bytes) -> (bool, usize) {
    allocated(|| match response {
        true => decode_response::<R>(head, frame).is_ok(),
        false => parse_head(&mut frame).is_ok_and(|h| h.api == head.api && decode_request::<R>(&h, frame).is_ok()),
    })
}

struct Case {
    head: RequestHead,
    frames: [Bytes; 2],
    accepts: fn(&RequestHead, bool, Bytes) -> (bool, usize),
}

fn cases() -> Vec<Case> {
    let (mut cases, mut keys) = (Vec::new(), Vec::new());
    macro_rules! add {
        ($($request:ty),*) => {$(
            let api = versions::find(<$request>::KEY).unwrap();
            assert_eq!(api.versions, <$request>::VERSIONS.min..=<$request>::VERSIONS.max, "{:?}", api.key);
            keys.push(api.key);
            cases.extend(api.versions.clone().map(|version| head(api.key, version)).map(|head| Case {
                frames: frames::<$request>(&head),
                accepts: accepts::<$request>,
                head,
            }));
        )*};
    }
    add! {
        ProduceRequest, FetchRequest, ListOffsetsRequest, MetadataRequest, OffsetCommitRequest, OffsetFetchRequest,
        FindCoordinatorRequest, JoinGroupRequest, HeartbeatRequest, LeaveGroupRequest, SyncGroupRequest,
        DescribeGroupsRequest, ListGroupsRequest, SaslHandshakeRequest, ApiVersionsRequest, CreateTopicsRequest,
        DeleteTopicsRequest, DeleteRecordsRequest, InitProducerIdRequest, OffsetForLeaderEpochRequest,
        AddPartitionsToTxnRequest, AddOffsetsToTxnRequest, EndTxnRequest, WriteTxnMarkersRequest,
        TxnOffsetCommitRequest, DescribeAclsRequest, CreateAclsRequest, DeleteAclsRequest, DescribeConfigsRequest,
        AlterConfigsRequest, AlterReplicaLogDirsRequest, DescribeLogDirsRequest, SaslAuthenticateRequest,
        CreatePartitionsRequest, DeleteGroupsRequest, ElectLeadersRequest, IncrementalAlterConfigsRequest,
        AlterPartitionReassignmentsRequest, ListPartitionReassignmentsRequest, OffsetDeleteRequest,
        DescribeClientQuotasRequest, AlterClientQuotasRequest, DescribeUserScramCredentialsRequest,
        AlterUserScramCredentialsRequest, DescribeQuorumRequest, DescribeClusterRequest, DescribeProducersRequest,
        UnregisterBrokerRequest, DescribeTransactionsRequest, ListTransactionsRequest, ConsumerGroupHeartbeatRequest,
        ConsumerGroupDescribeRequest, ListConfigResourcesRequest, DescribeTopicPartitionsRequest
    }
    assert_eq!(keys, SERVED.iter().map(|api| api.key).collect::<Vec<_>>());
    cases
}

#[test]
fn a_full_message_is_accepted_and_every_truncation_of_it_is_refused() {
    for Case { head, frames, accepts } in cases() {
        for (response, frame) in [false, true].into_iter().zip(frames) {
            for length in 0..=frame.len() {
                let (accepted, _) = accepts(&head, response, frame.slice(..length));
                assert_eq!(accepted, length == frame.len(), "{head:?}, response: {response}, cut to {length}");
            }
        }
    }
}

#[test]
fn a_mutated_message_never_panics_or_allocates_much() {
    let (mut rng, mut verdicts) = (rng(), [0; 2]);
    for Case { head, frames, accepts } in cases() {
        for (response, frame) in [false, true].into_iter().zip(frames) {
            for _ in 0..300 {
                let mut mutated = frame.to_vec();
                mutate(&mut mutated, &mut rng);
                let (accepted, bytes) = accepts(&head, response, mutated.clone().into());
                assert!(bytes < 256 << 10, "{head:?} allocated {bytes} bytes for {mutated:02x?}");
                verdicts[usize::from(accepted)] += 1;
            }
        }
    }
    assert!(verdicts.iter().all(|&count| count > 1000), "mutations reach both the guard and the decoder: {verdicts:?}");
}
