//! Idempotent producers, batch by batch: retries, pipelining, and order after a refusal.

use highwater_client::Connection;
use highwater_common::{NodeId, ProducerId, Timestamp};
use highwater_drill::launcher::Shape;
use highwater_wire::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use crate::scene::{PATIENCE, Scene, deadline};

const THREE_BROKERS: Shape = Shape::Split { controllers: 1, brokers: 3 };

/// One record, whose value is its sequence number.
async fn numbered(scene: &Scene, through: NodeId, sequence: i32) -> ProduceRequest {
    let mut batch = BatchBuilder::new(Codec::None).producer(ProducerId(7), 0, sequence);
    batch.push(Timestamp::now(), None, Some(sequence.to_string().as_bytes()), &[]);
    scene.produce_request(through, batch.finish()).await
}

fn outcome(response: ProduceResponse) -> Result<i64, ResponseError> {
    let answer = &response.responses[0].partition_responses[0];
    ResponseError::try_from_code(answer.error_code).map_or(Ok(answer.base_offset), Err)
}

async fn connect(scene: &Scene, broker: NodeId) -> Connection {
    Connection::open(scene.node(broker).broker.as_ref().unwrap(), "story", PATIENCE).await.unwrap()
}

/// Sends to whichever broker leads, once it has taken its role.
async fn send(scene: &Scene, witness: NodeId, sequence: i32) -> Result<i64, ResponseError> {
    crate::scene::until("a leader answers", async || {
        let leader = scene.partition_until(witness, "there is a leader", |it| it.leader_id.is_some()).await.leader_id;
        let request = numbered(scene, witness, sequence).await;
        let response = scene.client_of(witness).call_node(NodeId(leader.unwrap()), &request, deadline()).await;
        match response.map(outcome) {
            Ok(answer) if !answer.is_err_and(|error| error.is_retriable()) => Ok(answer),
            other => Err(other),
        }
    })
    .await
}

#[tokio::test]
async fn a_retry_gets_its_original_offset_after_a_failover_a_restart_and_a_crash() {
    let scene = Scene::new(THREE_BROKERS, 1, &[]).await;
    let leader = scene.settle().await;
    let witness = scene.besides(leader)[0];
    let check = async || {
        assert_eq!(send(&scene, witness, 0).await, Ok(0));
        assert_eq!(send(&scene, witness, 1).await, Ok(1));
        assert_eq!(send(&scene, witness, 5).await, Err(ResponseError::OutOfOrderSequenceNumber));
        assert_eq!(scene.readable(witness).await, ["0", "1"]);
    };
    check().await;

    scene.kill(leader);
    scene.partition_until(witness, "another leads", |it| it.leader_id != Some(leader.0)).await;
    check().await;

    scene.stop().await.unwrap();
    scene.start_all().unwrap();
    scene.settle().await;
    check().await;

    scene.kill_all();
    scene.start_all().unwrap();
    scene.wait_all_ready().await.unwrap();
    scene.settle().await;
    check().await;
}

#[tokio::test]
async fn later_requests_are_appended_while_earlier_ones_wait_and_all_are_answered_in_order() {
    let scene = Scene::new(THREE_BROKERS, 1, &[("broker.session.timeout.ms", "3600000")]).await;
    let leader = scene.settle().await;
    let stopped = scene.besides(leader)[0];
    scene.pause(stopped);
    let mut connection = connect(&scene, leader).await;
    let mut pending = Vec::new();
    for sequence in [0, 1, 0, 2] {
        pending.push(connection.send(&numbered(&scene, leader, sequence).await, deadline()).await.unwrap());
    }
    let log_end = |it: &highwater_admin::report::Partition| it.replicas.iter().filter_map(|it| it.log_end_offset).max();
    let waiting = scene.partition_until(leader, "all three are appended", |it| log_end(it) == Some(3)).await;
    assert_eq!(waiting.high_watermark, Some(0));

    scene.resume(stopped);
    for (pending, offset) in pending.iter().zip([0, 1, 0, 2]) {
        assert_eq!(outcome(connection.receive(pending, deadline()).await.unwrap()), Ok(offset));
    }
}

#[tokio::test]
async fn a_new_producers_second_batch_cannot_overtake_its_refused_first() {
    let scene = Scene::new(THREE_BROKERS, 1, &[]).await;
    let leader = scene.settle().await;
    let mut connection = connect(&scene, leader).await;
    let mut call =
        async |sequence| outcome(connection.call(&numbered(&scene, leader, sequence).await, deadline()).await.unwrap());
    scene.besides(leader).into_iter().for_each(|follower| scene.kill(follower));
    scene.partition_until(leader, "the leader is alone", |it| it.isr.len() == 1).await;
    assert!(call(0).await.is_err_and(|error| error.is_retriable()));

    scene.start_all().unwrap();
    scene.settle().await;
    assert_eq!(call(1).await, Err(ResponseError::OutOfOrderSequenceNumber));
    assert_eq!((call(0).await, call(1).await), (Ok(0), Ok(1)));
}
