//! What the listening end does with bytes that are not the protocol.

use std::time::Duration;

use highwater_common::codec;
use highwater_common::control::DescribeQuorum;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{PATIENCE, cluster, listen};
use crate::frames::Frames;
use crate::protocol::{Affiliation, MAX_REQUEST_BYTES, Request, Response};
use crate::{LinkError, MAX_FRAME_BYTES, accept, dial, serve};

fn frame(id: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes()[..], &id.to_be_bytes(), body].concat()
}

fn greeted(then: &[u8]) -> Vec<u8> {
    let greeting = frame(0, &codec::encode(&Affiliation { cluster: cluster(), quorum: None }));
    [&b"HWCP\0\x01"[..], &greeting, then].concat()
}

async fn pair() -> (TcpStream, TcpStream) {
    let (listener, address) = listen();
    (dial(&address, PATIENCE).await.unwrap(), accept(&listener).await.0)
}

/// Why the listener hangs up on a peer that sends `bytes` and stays.
async fn ending_after(bytes: &[u8]) -> LinkError {
    let (mut dialled, accepted) = pair().await;
    let ending = serve(accepted.into(), MAX_FRAME_BYTES, |_, _| std::future::pending::<Response>());
    tokio::join!(ending, dialled.write_all(bytes)).0
}

#[tokio::test]
async fn a_kafka_client_is_told_apart_by_its_first_byte() {
    let api_versions = [0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 255, 255];
    assert_eq!(ending_after(&api_versions).await, LinkError::Stranger);
    assert_eq!(ending_after(&api_versions[..1]).await, LinkError::Stranger);
}

#[tokio::test]
async fn another_protocol_version_is_refused_by_name() {
    assert_eq!(ending_after(b"HWCP\0\x02").await, LinkError::Version(2));
}

#[tokio::test]
async fn a_frame_over_the_limit_is_refused_on_its_header() {
    let header = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 1];
    let size = u32::MAX as usize;
    assert_eq!(ending_after(&greeted(&header)).await, LinkError::TooLarge { size, limit: MAX_FRAME_BYTES });
    let before_greeting = [&b"HWCP\0\x01"[..], &frame(0, &[0; 300])].concat();
    assert_eq!(ending_after(&before_greeting).await, LinkError::TooLarge { size: 300, limit: 256 });
}

#[tokio::test]
async fn an_oversized_request_is_never_decoded() {
    let size = MAX_REQUEST_BYTES + 1;
    let ending = ending_after(&greeted(&frame(1, &vec![0; size]))).await;
    assert_eq!(ending, LinkError::TooLarge { size, limit: MAX_REQUEST_BYTES });
}

#[tokio::test]
async fn a_malformed_request_ends_the_connection() {
    let impossible_topic_count = [&[3][..], &codec::encode(&u64::MAX)].concat();
    let trailing_byte = [codec::encode(&Request::from(DescribeQuorum)), vec![0]].concat();
    for body in [vec![], vec![200], impossible_topic_count, trailing_byte] {
        assert!(matches!(ending_after(&greeted(&frame(1, &body))).await, LinkError::Malformed(_)), "{body:?}");
    }
}

#[tokio::test]
async fn a_half_sent_frame_times_out() {
    let (mut dialled, accepted) = pair().await;
    dialled.write_all(&[&b"HWCP\0\x01"[..], &frame(1, b"whole")[..10]].concat()).await.unwrap();
    let mut frames = Frames::new(accepted.into()).await.unwrap();
    frames.stall_limit = Duration::from_millis(20);
    let ending = loop {
        assert_eq!(frames.pop(MAX_FRAME_BYTES), Ok(None));
        if let Err(error) = frames.exchange(true).await {
            break error;
        }
    };
    assert_eq!(ending, LinkError::Stalled);
}
