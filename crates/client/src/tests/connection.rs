use std::time::{Duration, Instant};

use highwater_common::Timestamp;
use highwater_wire::batch::{BatchBuilder, Codec};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::mock::{Fault, Mock, listen};
use super::{GENEROUS, brief, generous};
use crate::{Connection, Error, MAX_RESPONSE_BYTES};

/// The mock's answer echoes the number.
fn ping(number: i32) -> HeartbeatRequest {
    HeartbeatRequest::default().with_generation_id(number)
}

async fn connect(mock: &Mock) -> Connection {
    Connection::open(&mock.address(0), "test", GENEROUS).await.unwrap()
}

/// Connects to a server that says `script`, a byte at a time, whatever it is asked.
async fn connect_to_script(script: Vec<u8>) -> Result<Connection, Error> {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        for byte in script {
            stream.write_u8(byte).await?;
            tokio::task::yield_now().await;
        }
        stream.shutdown().await?;
        stream.read_to_end(&mut Vec::new()).await
    });
    Connection::open(&address, "test", GENEROUS).await
}

#[tokio::test]
async fn the_highest_common_version_is_used() {
    let mock = Mock::start().await;
    assert_eq!(connect(&mock).await.version::<FetchRequest>().unwrap(), 18);
    mock.world().old = true;
    let mut connection = connect(&mock).await;
    let unsupported = connection.call(&ListGroupsRequest::default(), generous()).await.unwrap_err();
    assert!(matches!(unsupported, Error::Unsupported { api: ApiKey::ListGroups, .. }), "{unsupported}");
    connection.call(&MetadataRequest::default(), generous()).await.unwrap();
    assert_eq!(mock.world().seen.last().unwrap().1.version, 5);
}

#[tokio::test]
async fn pipelined_answers_come_in_order_and_abandoned_ones_are_skipped() {
    let mock = Mock::start().await;
    let (mut connection, mut pending) = (connect(&mock).await, Vec::new());
    for number in 0..1000 {
        pending.push((number, connection.send(&ping(number), generous()).await.unwrap()));
    }
    assert!(!connection.is_idle());
    for (number, pending) in pending.into_iter().step_by(3) {
        assert_eq!(connection.receive(&pending, generous()).await.unwrap().throttle_time_ms, number);
    }
    assert!(connection.is_idle());
}

#[tokio::test]
async fn fetched_records_lie_in_a_buffer_that_is_used_again() {
    let mock = Mock::start().await;
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(Timestamp(0), None, Some(&vec![7; 3 << 20]), &[]);
    let batch = builder.finish();
    mock.world().logs[0].batches.push(batch.clone());
    let topic = FetchTopic::default().with_partitions(vec![FetchPartition::default()]);
    let (mut connection, request) = (connect(&mock).await, FetchRequest::default().with_topics(vec![topic]));
    let (mut places, mut decoys) = (Vec::new(), Vec::new());
    for _ in 0..6 {
        let mut response = connection.call(&request, generous()).await.unwrap();
        let records = response.responses[0].partitions[0].records.take().unwrap();
        assert!(records == batch);
        places.push(records.as_ptr() as usize);
        drop((records, response));
        // Would take the memory, had it been freed.
        decoys.push(vec![1u8; 3 << 20]);
    }
    assert!(places[2..].iter().all(|place| places[..2].contains(place)), "{places:x?}");
}

#[tokio::test]
async fn a_server_of_another_protocol_is_named_as_such() {
    for (script, expected) in [
        (&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], "does not speak the Kafka protocol: it answers in HTTP"),
        (b"HWCP\0\x01", "it is a controller listener"),
        (&[0x15, 3, 3, 0, 2, 2, 50], "does not speak the Kafka protocol: it answers in TLS"),
        (b"\x1b[2J", "does not speak the Kafka protocol: its answer starts with \"\\x1b[2J\""),
        (&[0, 0, 0, 10, 0, 0, 0, 1, 0, 0, 0x7f, 0, 0, 0], "api_keys has the impossible length"),
        (b"", "hung up on its first request"),
    ] {
        let error = connect_to_script(script.to_vec()).await.unwrap_err().to_string();
        assert!(error.starts_with("127.0.0.1:") && error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_frame_over_the_limit_ends_the_connection() {
    let greeting = [0, 0, 0, 16, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 12, 0, 0, 0, 4];
    let script = [&greeting[..], &(MAX_RESPONSE_BYTES as u32 + 1).to_be_bytes()].concat();
    let mut connection = connect_to_script(script).await.unwrap();
    assert!(matches!(connection.call(&ping(0), generous()).await, Err(Error::FrameTooLarge { .. })));
    assert!(matches!(connection.call(&ping(0), generous()).await, Err(Error::Broken { .. })));
}

#[tokio::test]
async fn silence_ends_at_the_deadline() {
    let mock = Mock::start().await;
    let mut connection = connect(&mock).await;
    mock.fail(ApiKey::Heartbeat, [Fault::Ignore]);
    let error = connection.call(&ping(0), brief()).await.unwrap_err();
    assert_eq!(error.to_string(), format!("{} did not answer Heartbeat in time", mock.address(0)));
    assert!(!connection.is_idle());
}

#[tokio::test]
async fn a_connection_that_its_broker_closes_is_no_longer_idle() {
    let mut mock = Mock::start().await;
    let (connection, deadline) = (connect(&mock).await, generous());
    assert!(connection.is_idle());
    mock.kill(0).await;
    while connection.is_idle() {
        assert!(Instant::now() < deadline);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
