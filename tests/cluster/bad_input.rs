//! Broken requests get Kafka's error or a closed connection. The node stays up, its memory flat, its log unchanged.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use highwater_client::{Acks, Connection, Outcome};
use highwater_common::{Address, Timestamp};
use highwater_drill::launcher::Shape;
use highwater_wire::batch::{BatchBuilder, Codec, HEADER_BYTES};
use kafka_protocol::ResponseError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::scene::{PATIENCE, Scene, deadline};

const ROUNDS: usize = 10;
/// Several times less than any one of the requests below claims or unpacks to.
const MAX_GROWTH_KIB: u64 = 24 << 10;

fn batch_of(codec: Codec, value: &[u8]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec);
    builder.push(Timestamp::now(), None, Some(value), &[]);
    builder.finish().to_vec()
}

/// One record that claims a gigabyte, and has it: a mebibyte of zeros in each of many gzip members.
fn bomb() -> Vec<u8> {
    let gzip = |bytes: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let varint = |value: u32| {
        let groups = (0..5).map(move |group| ((value << 1) >> (7 * group)) as u8 & 0x7f);
        groups.enumerate().map(|(group, bits)| if group < 4 { bits | 0x80 } else { bits })
    };
    const MEMBERS: u32 = 900;
    let value_bytes = (MEMBERS << 20) - 1;
    // Length, attributes, timestamp and offset deltas, a null key, the value's length. The last zero counts headers.
    let start: Vec<_> = varint(value_bytes + 10).chain([0, 0, 0, 1]).chain(varint(value_bytes)).collect();
    let mut batch = batch_of(Codec::Gzip, b"")[..HEADER_BYTES].to_vec();
    batch.extend(gzip(&start));
    batch.extend(gzip(&vec![0; 1 << 20]).repeat(MEMBERS as usize));
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    assert!(batch.len() < 1 << 20, "it passes max.message.bytes");
    batch
}

async fn is_closed_after(address: &Address, bytes: &[u8], hang_up: bool) -> bool {
    let mut stream = highwater_net::dial(address, PATIENCE).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    if hang_up {
        stream.shutdown().await.unwrap();
    }
    matches!(tokio::time::timeout(PATIENCE, stream.read(&mut [0])).await, Ok(Ok(0) | Err(_)))
}

/// The most that the process has ever held in memory.
fn peak_kib(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[tokio::test]
async fn broken_requests_change_nothing() {
    let scene = Scene::new(Shape::Combined { nodes: 1 }, 1, &[]).await;
    let node = scene.brokers()[0];
    let (address, pid) = (scene.node(node).broker.clone().unwrap(), scene.pid(node).unwrap());
    assert!(matches!(scene.send(node, Acks::All, "before", PATIENCE).await, Outcome::Acknowledged(_)));
    let (stored, peak) = (scene.stored(node, 0), peak_kib(pid));

    // Metadata v1 from a client without an id, with two billion topics.
    let endless_array = [&[0, 0, 0, 14, 0, 3, 0, 1, 0, 0, 0, 1, 0xff, 0xff][..], &i32::MAX.to_be_bytes()].concat();
    let cut_short = [&(90i32 << 20).to_be_bytes()[..], &[0; 100]].concat();
    let mut bad_crc = batch_of(Codec::None, b"flipped");
    *bad_crc.iter_mut().nth_back(2).unwrap() ^= 1;
    let batches = [
        (bad_crc, ResponseError::CorruptMessage),
        (batch_of(Codec::None, &vec![7; 2 << 20]), ResponseError::MessageTooLarge),
        (bomb(), ResponseError::MessageTooLarge),
    ];
    let mut connection = Connection::open(&address, "story", PATIENCE).await.unwrap();
    for _ in 0..ROUNDS {
        assert!(is_closed_after(&address, &cut_short, true).await);
        assert!(is_closed_after(&address, &[0, 0, 0, 3, 0, 3, 0], false).await, "a frame shorter than a header");
        assert!(is_closed_after(&address, &i32::MAX.to_be_bytes(), false).await, "a frame beyond the limit");
        assert!(is_closed_after(&address, &(-1i32).to_be_bytes(), false).await, "a negative length");
        assert!(is_closed_after(&address, &endless_array, false).await);
        for (batch, error) in &batches {
            let request = scene.produce_request(node, Bytes::copy_from_slice(batch)).await;
            let response = connection.call(&request, deadline()).await.unwrap();
            let answer = &response.responses[0].partition_responses[0];
            assert_eq!((answer.error_code, answer.base_offset), (error.code(), -1), "{:?}", answer.error_message);
        }
    }

    assert_eq!(scene.pid(node), Some(pid));
    assert_eq!(scene.stored(node, 0), stored);
    let growth = peak_kib(pid) - peak;
    assert!(growth < MAX_GROWTH_KIB, "its peak memory grew by {growth} KiB");
    assert!(matches!(scene.send(node, Acks::All, "after", PATIENCE).await, Outcome::Acknowledged(_)));
    assert_eq!(scene.readable(node).await, ["before", "after"]);
}
