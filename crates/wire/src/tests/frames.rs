use bytes::Bytes;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::*;

use super::{allocated, head};
use crate::*;

fn parse(frame: &'static [u8]) -> Result<RequestHead, Malformed> {
    parse_head(&mut Bytes::from_static(frame))
}

#[test]
fn an_impossible_array_length_is_refused_by_name() {
    let body = Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff, 0, 0]);
    let error = decode_request::<MetadataRequest>(&head(ApiKey::Metadata, 1), body).unwrap_err();
    assert_eq!(error.to_string(), "the message's topics has the impossible length 2147483647, with 2 bytes left");
}

#[test]
fn too_many_elements_are_refused_before_any_is_decoded() {
    let empty_names = |count: usize| [&(count as i32).to_be_bytes()[..], &vec![0; 2 * count]].concat().into();
    let (head, over) = (head(ApiKey::DeleteGroups, 0), empty_names(MAX_REQUEST_ELEMENTS + 1));
    assert!(decode_request::<DeleteGroupsRequest>(&head, empty_names(MAX_REQUEST_ELEMENTS)).is_ok());
    let refusal = Err(Malformed::TooManyElements(MAX_REQUEST_ELEMENTS));
    assert_eq!(allocated(|| decode_request::<DeleteGroupsRequest>(&head, over)), (refusal, 0));
}

#[test]
fn strings_are_bounded_in_flexible_versions_too() {
    let long = |bytes: usize| kafka_protocol::protocol::StrBytes::from_string("x".repeat(bytes));
    let decode = |request: FetchRequest| {
        let mut frame = encode_request(&head(ApiKey::Fetch, 12), &request).unwrap().split_off(LENGTH_BYTES);
        decode_request::<FetchRequest>(&parse_head(&mut frame).unwrap(), frame).map(drop)
    };
    let with_topic = |bytes| {
        FetchRequest::default().with_topics(vec![fetch_request::FetchTopic::default().with_topic(long(bytes).into())])
    };
    assert_eq!(decode(with_topic(255)), Ok(()));
    assert_eq!(decode(with_topic(256)), Err(Malformed::TooLong { field: "topic", length: 256, limit: 255 }));
    let refusal = Malformed::TooLong { field: "rack_id", length: 32_768, limit: 32_767 };
    assert_eq!(decode(FetchRequest::default().with_rack_id(long(32_768))), Err(refusal));
}

#[test]
fn a_tag_cannot_hide_an_array_from_the_guard() {
    // No error, no APIs, no throttle, and then tag 0, which claims a size of zero and 268 million features.
    let frame = Bytes::from_static(&[0, 0, 0, 7, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0xff, 0xff, 0xff, 0x7f]);
    let error = decode_response::<ApiVersionsRequest>(&head(ApiKey::ApiVersions, 3), frame).unwrap_err();
    assert!(matches!(error, Malformed::Length { field: "supported_features", .. }), "{error}");
}

#[test]
fn a_tag_has_31_bits() {
    // All topics, two flags, and one empty tagged field.
    let decode = |tag: [u8; 5]| {
        let body = [&[0, 0, 0, 1][..], &tag, &[0]].concat();
        decode_request::<MetadataRequest>(&head(ApiKey::Metadata, 12), body.into()).map(drop)
    };
    assert_eq!(decode([0xff, 0xff, 0xff, 0xff, 7]), Ok(()));
    let refusal = Malformed::Content("no field can have the tag 2147483648".into());
    assert_eq!(decode([0x80, 0x80, 0x80, 0x80, 8]), Err(refusal));
}

#[test]
fn bytes_after_a_request_are_ignored() {
    let all_topics = Bytes::from_static(&[0, 0, 0, 0, 1, 0, 0]);
    assert_eq!(decode_request::<MetadataRequest>(&head(ApiKey::Metadata, 12), all_topics).unwrap().topics, None);
}

#[test]
fn an_unknown_version_of_api_versions_is_answered_in_v0() {
    let head = parse(&[0, 18, 0, 99, 0, 0, 0, 7, 0x7f]).unwrap();
    assert!(!head.is_served());
    let expected = [0, 0, 0, 16, 0, 0, 0, 7, 0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 4];
    assert_eq!(unsupported_api_versions_reply(head.correlation_id), expected[..]);
}

#[test]
fn produce_is_advertised_from_v0_and_served_from_v3() {
    let produce = &versions::api_versions_response().api_keys[0];
    assert_eq!((produce.api_key, produce.min_version, produce.max_version), (0, 0, 13));
    assert_eq!(parse(&[0, 0, 0, 2, 0, 0, 0, 7, 0, 0]), Err(Malformed::Version { api: ApiKey::Produce, version: 2 }));
    assert!(parse(&[0, 0, 0, 3, 0, 0, 0, 7, 0, 0]).unwrap().is_served());
}

#[test]
fn unserved_apis_and_unstable_versions_are_malformed() {
    assert_eq!(parse(&[0, 38, 0, 1, 0, 0, 0, 7, 0, 0]), Err(Malformed::Api(38)));
    assert_eq!(parse(b"GET / HTTP/1.1"), Err(Malformed::Api(0x4745)));
    assert!(!versions::is_served(ApiKey::OffsetFetch, 10) && !versions::is_served(ApiKey::InitProducerId, 6));
}

#[test]
fn a_client_id_may_be_null_or_not_utf8() {
    assert_eq!(parse(&[0, 3, 0, 1, 0, 0, 0, 7, 0xff, 0xff]).unwrap().client_id, None);
    assert_eq!(parse(&[0, 3, 0, 1, 0, 0, 0, 7, 0, 2, b'a', 0xe9]).unwrap().client_id, Some("a\u{fffd}".into()));
}

#[test]
fn a_response_takes_one_allocation_of_its_size() {
    let (head, response) = (head(ApiKey::ApiVersions, 4), versions::api_versions_response());
    let (frame, bytes) = allocated(|| encode_response(&head, &response).unwrap());
    assert_eq!(bytes, frame.len());
}

#[test]
fn a_field_that_a_version_cannot_ignore_fails_the_encoding() {
    let partition = ListOffsetsPartitionResponse::default().with_leader_epoch(3);
    let topic = ListOffsetsTopicResponse::default().with_partitions(vec![partition]);
    let response = ListOffsetsResponse::default().with_topics(vec![topic]);
    assert!(encode_response(&head(ApiKey::ListOffsets, 4), &response).is_ok());
    let error = encode_response(&head(ApiKey::ListOffsets, 3), &response).unwrap_err();
    assert_eq!((error.api, error.version), (ApiKey::ListOffsets, 3));
}

#[test]
fn the_answer_to_another_request_is_malformed() {
    let error = decode_response::<HeartbeatRequest>(&head(ApiKey::Heartbeat, 0), vec![0, 0, 0, 8, 0, 0].into());
    assert_eq!(error, Err(Malformed::Correlation { expected: 7, found: 8 }));
}
