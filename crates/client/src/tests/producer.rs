use std::time::{Duration, Instant};

use highwater_common::Offset;
use highwater_wire::batch::Codec;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::ApiKey;

use super::generous;
use super::mock::{Fault, MAX_MESSAGE_BYTES, Mock};
use crate::*;

async fn start(options: ProducerOptions) -> (Mock, Producer) {
    let mock = Mock::start().await;
    let producer = Producer::open(&mock.cluster, "t", options).await.unwrap();
    (mock, producer)
}

fn impatient() -> ProducerOptions {
    ProducerOptions { delivery_timeout: Duration::from_secs(2), ..ProducerOptions::default() }
}

async fn send_one(producer: &Producer) -> Outcome {
    producer.send(Message { partition: Some(0), value: Some(b"v"), ..Message::default() }).await.unwrap().await
}

fn sequences(mock: &Mock) -> Vec<(i16, i32)> {
    mock.headers(0).iter().map(|batch| (batch.producer_epoch, batch.base_sequence)).collect()
}

#[tokio::test]
async fn a_flood_leaves_in_batches_that_the_topic_takes_and_each_record_learns_its_offset() {
    let options = ProducerOptions { codec: Codec::Lz4, buffer_bytes: 100_000, ..ProducerOptions::default() };
    let ((mock, producer), mut deliveries) = (start(options).await, Vec::new());
    for number in 0..10_000u64 {
        let key = number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
        let delivery = producer.send(Message { key: Some(&key), ..Message::default() }).await.unwrap();
        assert_eq!(delivery.partition, partition_for_key(&key, 2));
        deliveries.push(delivery);
    }
    assert!(producer.totals().acknowledged > 0, "a full buffer makes the sender wait");
    assert_eq!(producer.flush().await.acknowledged, 10_000);
    let mut next = [0, 0];
    for delivery in deliveries {
        let next = &mut next[delivery.partition as usize];
        assert!(matches!(delivery.peek(), Some(Outcome::Acknowledged(offset)) if offset == Offset(*next)));
        *next += 1;
    }
    assert!(mock.headers(0).len() < 500 && mock.headers(0).iter().all(|batch| batch.codec() == Codec::Lz4));
}

#[tokio::test]
async fn records_without_a_key_stay_with_a_partition_for_a_batch_and_then_move_on() {
    let (_mock, producer) = start(ProducerOptions { batch_bytes: 1000, ..ProducerOptions::default() }).await;
    let mut partitions = Vec::new();
    for _ in 0..6 {
        let delivery = producer.send(Message { value: Some(&[0; 400]), ..Message::default() }).await.unwrap();
        partitions.push(delivery.partition);
    }
    assert!(partitions == [0, 0, 0, 1, 1, 1] || partitions == [1, 1, 1, 0, 0, 0], "{partitions:?}");
}

#[tokio::test]
async fn a_retry_after_a_lost_answer_keeps_its_sequence() {
    let options = ProducerOptions { request_timeout: Duration::from_secs(1), ..ProducerOptions::default() };
    let (mock, producer) = start(options).await;
    mock.fail(ApiKey::Produce, [Fault::Ignore, Fault::HangUp, Fault::Refuse(RequestTimedOut)]);
    assert!(matches!(send_one(&producer).await, Outcome::Acknowledged(Offset(0))));
    assert!(matches!(send_one(&producer).await, Outcome::Acknowledged(Offset(1))));
    assert_eq!(sequences(&mock), [(0, 0), (0, 1)]);
}

#[tokio::test]
async fn a_producer_follows_the_leader_when_it_moves_or_dies() {
    let (mut mock, producer) = start(ProducerOptions::default()).await;
    mock.world().logs[0].leader = 1;
    assert!(matches!(send_one(&producer).await, Outcome::Acknowledged(Offset(0))));
    mock.kill(1).await;
    mock.world().logs[0].leader = 0;
    assert!(matches!(send_one(&producer).await, Outcome::Acknowledged(Offset(1))));
}

#[tokio::test]
async fn a_record_is_refused_only_if_no_attempt_can_have_been_appended() {
    let (mock, producer) = start(ProducerOptions::default()).await;
    mock.fail(ApiKey::Produce, [NotEnoughReplicas, InvalidRecord].map(Fault::Refuse));
    assert!(matches!(send_one(&producer).await, Outcome::Refused(error) if error.code() == Some(InvalidRecord)));
    for doubt in [Fault::HangUp, Fault::Refuse(NotLeaderOrFollower), Fault::Refuse(NotEnoughReplicasAfterAppend)] {
        mock.fail(ApiKey::Produce, [doubt, Fault::Refuse(InvalidRecord)]);
        assert!(matches!(send_one(&producer).await, Outcome::Unknown(_)), "{doubt:?}");
    }
    // The batch that was hung up on is in the log, and the next is not taken for its retry.
    assert!(matches!(send_one(&producer).await, Outcome::Acknowledged(Offset(1))));
    let totals = producer.flush().await;
    assert_eq!((totals.acknowledged, totals.refused, totals.unknown), (1, 1, 3));
    assert_eq!(totals.first_error.unwrap().code(), Some(InvalidRecord));
}

#[tokio::test]
async fn without_a_leader_records_are_refused_by_their_deadline() {
    let mock = Mock::start().await;
    mock.world().logs[0].leader = -1;
    let producer = Producer::open(&mock.cluster, "t", impatient()).await.unwrap();
    assert!(matches!(send_one(&producer).await, Outcome::Refused(Error::NoLeader { partition: 0, .. })));
}

#[tokio::test]
async fn a_leader_that_has_lost_earlier_batches_gets_a_new_sequence_unless_the_batch_is_in_doubt() {
    let (mock, producer) = start(ProducerOptions::default()).await;
    send_one(&producer).await;
    mock.world().logs[0].batches.clear();
    assert!(matches!(send_one(&producer).await, Outcome::Acknowledged(Offset(0))));
    assert_eq!(sequences(&mock), [(1, 0)]);

    mock.fail(ApiKey::Produce, [Fault::HangUp, Fault::Refuse(OutOfOrderSequenceNumber)]);
    assert!(matches!(send_one(&producer).await, Outcome::Unknown(_)));
    assert_eq!(sequences(&mock), [(1, 0), (1, 1)]);
}

#[tokio::test]
async fn an_oversized_record_fails_alone() {
    let (_mock, producer) = start(ProducerOptions { buffer_bytes: 50_000, ..ProducerOptions::default() }).await;
    let value = vec![0; 50_000];
    let message = |size: usize| Message { partition: Some(0), value: Some(&value[..size]), ..Message::default() };
    assert!(matches!(producer.send(message(50_000)).await, Err(Error::RecordTooLarge { .. })));
    for size in [1, MAX_MESSAGE_BYTES as usize, 1] {
        producer.send(message(size)).await.unwrap();
    }
    let totals = producer.flush().await;
    assert_eq!((totals.acknowledged, totals.refused), (2, 1));
}

#[tokio::test]
async fn with_acks_0_nothing_is_awaited_and_a_moved_leader_is_still_found() {
    let ((mock, producer), deadline) = (start(ProducerOptions { acks: Acks::None, ..impatient() }).await, generous());
    mock.world().logs[0].leader = 1;
    while mock.headers(0).is_empty() {
        assert!(matches!(send_one(&producer).await, Outcome::Sent) && Instant::now() < deadline);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(!mock.headers(0)[0].is_idempotent());
}
