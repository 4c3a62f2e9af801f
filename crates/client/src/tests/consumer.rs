use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_common::{Offset, Timestamp};
use highwater_wire::batch::{BatchBuilder, BatchHeader, Codec, HEADER_BYTES, Header};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ApiKey;

use super::generous;
use super::mock::{Fault, Mock};
use crate::*;

/// Appends a batch of two records.
fn append(mock: &Mock, partition: usize, codec: Codec) {
    let mut builder = BatchBuilder::new(codec);
    for _ in 0..2 {
        builder.push(Timestamp(5), Some(b""), Some(b"value"), &[Header { key: b"h", value: None }]);
    }
    mock.world().logs[partition].append(builder.finish()).unwrap();
}

fn rewrite(mock: &Mock, batch: usize, change: impl FnOnce(&mut BatchHeader)) {
    let stored = &mut mock.world().logs[0].batches[batch];
    let (mut header, records) = (BatchHeader::parse(stored).unwrap(), stored.slice(HEADER_BYTES..));
    change(&mut header);
    header.seal(&records);
    *stored = [&header.to_bytes()[..], &records].concat().into();
}

async fn open(mock: &Mock, from: i64, options: ConsumerOptions) -> Consumer {
    let mut consumer = Consumer::open(&mock.cluster, "t", options).await.unwrap();
    consumer.assign(0, Offset(from)).unwrap();
    consumer
}

/// Polls until the partition's position is `end`, and returns the offsets on the way.
async fn read_to(consumer: &mut Consumer, partition: i32, end: i64) -> Result<Vec<i64>, Error> {
    let (deadline, mut offsets) = (generous(), Vec::new());
    while consumer.position(partition) != Some(Offset(end)) {
        assert!(Instant::now() < deadline);
        for record in consumer.poll(deadline).await? {
            let (key, value, headers) = (Some(Bytes::new()), Some("value".into()), vec![("h".into(), None)]);
            let (offset, timestamp) = (record.offset, Timestamp(5));
            assert_eq!(record, ConsumedRecord { partition, offset, timestamp, key, value, headers });
            offsets.push(offset.0);
        }
    }
    Ok(offsets)
}

#[tokio::test]
async fn reading_starts_inside_a_batch_and_goes_on_past_cut_ones() {
    for old in [false, true] {
        let mock = Mock::start().await;
        mock.world().old = old;
        Codec::ALL.into_iter().for_each(|codec| append(&mock, 0, codec));
        let mut consumer = open(&mock, 1, ConsumerOptions { partition_bytes: 170, ..ConsumerOptions::default() }).await;
        assert_eq!(read_to(&mut consumer, 0, 10).await.unwrap(), Vec::from_iter(1..10));
        assert_eq!(consumer.high_watermark(0), Some(Offset(10)));
    }
}

#[tokio::test]
async fn control_batches_and_the_gaps_of_compaction_are_stepped_over() {
    let mock = Mock::start().await;
    (0..2).for_each(|_| append(&mock, 0, Codec::None));
    rewrite(&mock, 0, |header| header.attributes = 1 << 5);
    rewrite(&mock, 1, |header| header.last_offset_delta = 7);
    assert_eq!(read_to(&mut open(&mock, 0, ConsumerOptions::default()).await, 0, 10).await.unwrap(), [2, 3]);
}

#[tokio::test]
async fn no_record_is_lost_or_repeated_when_the_leader_moves_or_dies() {
    let mut mock = Mock::start().await;
    let mut consumer = open(&mock, 0, ConsumerOptions::default()).await;
    append(&mock, 0, Codec::None);
    assert_eq!(read_to(&mut consumer, 0, 2).await.unwrap(), [0, 1]);
    mock.world().logs[0].leader = 1;
    append(&mock, 0, Codec::None);
    assert_eq!(read_to(&mut consumer, 0, 4).await.unwrap(), [2, 3]);
    mock.kill(1).await;
    mock.world().logs[0].leader = 0;
    mock.fail(ApiKey::Fetch, [Fault::HangUp, Fault::Refuse(UnknownLeaderEpoch)]);
    append(&mock, 0, Codec::None);
    assert_eq!(read_to(&mut consumer, 0, 6).await.unwrap(), [4, 5]);
}

#[tokio::test]
async fn a_partition_without_a_leader_delays_no_other_and_is_reported_in_the_end() {
    let mock = Mock::start().await;
    mock.world().logs[0].leader = -1;
    append(&mock, 1, Codec::None);
    let options = ConsumerOptions { retry_for: Duration::from_secs(2), ..ConsumerOptions::default() };
    let mut consumer = open(&mock, 0, options).await;
    consumer.assign(1, Offset(0)).unwrap();
    assert_eq!(read_to(&mut consumer, 1, 2).await.unwrap(), [0, 1]);
    assert!(matches!(consumer.poll(generous()).await, Err(Error::NoLeader { partition: 0, .. })));
}

#[tokio::test]
async fn after_an_offset_out_of_range_the_caller_can_start_elsewhere() {
    let mock = Mock::start().await;
    append(&mock, 0, Codec::None);
    let mut consumer = open(&mock, 9, ConsumerOptions::default()).await;
    assert_eq!(consumer.poll(generous()).await.unwrap_err().code(), Some(OffsetOutOfRange));
    for _ in 0..2 {
        consumer.assign(0, Offset(1)).unwrap();
        assert_eq!(read_to(&mut consumer, 0, 2).await.unwrap(), [1]);
    }
}

#[tokio::test]
async fn a_damaged_batch_is_reported_after_the_records_before_it_and_none_of_it_is_returned() {
    let mock = Mock::start().await;
    (0..2).for_each(|_| append(&mock, 0, Codec::None));
    rewrite(&mock, 1, |header| header.record_count = 3);
    let mut consumer = open(&mock, 0, ConsumerOptions::default()).await;
    assert_eq!(read_to(&mut consumer, 0, 2).await.unwrap(), [0, 1]);
    for _ in 0..2 {
        assert!(matches!(consumer.poll(generous()).await, Err(Error::Batch { offset: Offset(2), .. })));
    }
}

#[tokio::test]
async fn a_small_batch_that_decodes_to_much_comes_in_parts_and_with_bounded_headers() {
    let mock = Mock::start().await;
    let (mut builder, value) = (BatchBuilder::new(Codec::Lz4), vec![0; 12 << 20]);
    for _ in 0..4 {
        builder.push(Timestamp(5), None, Some(&value), &[Header { key: b"", value: None }; 100]);
    }
    mock.world().logs[0].batches.push(builder.finish());
    let mut consumer = open(&mock, 0, ConsumerOptions { max_headers: 7, ..Default::default() }).await;
    for offsets in [0..3, 3..4] {
        let polled = consumer.poll(generous()).await.unwrap();
        assert!(polled.iter().map(|it| (it.offset.0, it.headers.len())).eq(offsets.map(|offset| (offset, 7))));
    }
}
