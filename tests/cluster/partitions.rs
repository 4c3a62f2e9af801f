//! Network partitions between real processes.

use std::time::Duration;

use highwater_client::{Acks, Outcome};
use highwater_common::{NodeId, Offset, Timestamp};
use highwater_drill::links::Fault;
use highwater_wire::batch::{BatchBuilder, Codec};
use kafka_protocol::ResponseError;

use crate::scene::{COMBINED, PATIENCE, SPLIT, Scene, deadline};

/// One attempt at one broker, since a producer would go on to find the new leader.
async fn write_to(scene: &Scene, broker: NodeId, acks: i16) -> Option<ResponseError> {
    let mut batch = BatchBuilder::new(Codec::None);
    batch.push(Timestamp::now(), None, Some(b"doomed"), &[]);
    let request = scene.produce_request(broker, batch.finish()).await.with_acks(acks).with_timeout_ms(2000);
    let response = scene.client_of(broker).call_node(broker, &request, deadline()).await.unwrap();
    ResponseError::try_from_code(response.responses[0].partition_responses[0].error_code)
}

#[tokio::test]
async fn an_isolated_leader_acknowledges_nothing_with_acks_all_and_truncates_on_return() {
    for (shape, fault) in [(SPLIT, Fault::BlackHole), (COMBINED, Fault::Cut)] {
        let scene = Scene::with_links(shape, 1).await;
        let leader = scene.settle().await;
        let other = scene.besides(leader)[0];
        assert!(matches!(scene.send(leader, Acks::All, "shared", PATIENCE).await, Outcome::Acknowledged(_)));

        scene.links().isolate(leader, fault);
        assert_eq!(write_to(&scene, leader, -1).await, Some(ResponseError::RequestTimedOut));
        scene.partition_until(other, "another leads", |it| it.leader_id.is_some_and(|id| id != leader.0)).await;
        // It still believes that it leads, which is the price of acks=1.
        assert_eq!(write_to(&scene, leader, 1).await, None);
        assert_eq!(scene.readable(leader).await, ["shared"]);
        let confirmed = scene.send(other, Acks::All, "in their place", PATIENCE).await;
        assert!(matches!(confirmed, Outcome::Acknowledged(Offset(1))), "{confirmed:?}");

        scene.links().heal();
        scene.partition_until(leader, "it has heard", |it| it.leader_id != Some(leader.0)).await;
        scene.settle().await;
        assert_eq!(scene.readable(leader).await, ["shared", "in their place"]);
        scene.assert_replicas_identical().await;
        assert!(scene.log(leader).contains("cut offsets 1 to 2"));
    }
}

#[tokio::test]
async fn nothing_is_lost_through_one_way_partitions_slow_links_and_a_kill_behind_a_proxy() {
    let scene = Scene::with_links(SPLIT, 3).await;
    let load = scene.load().await;
    let leader = scene.settle().await;
    let witness = scene.besides(leader)[0];
    // It hears the controllers, and they do not hear it.
    scene.controllers().into_iter().for_each(|controller| scene.links().one_way(leader, controller, Fault::BlackHole));
    let moved =
        scene.partition_until(witness, "another leads", |it| it.leader_id.is_some_and(|id| id != leader.0)).await;
    assert!(load.makes_progress(PATIENCE).await);
    scene.links().heal();
    scene.settle().await;

    scene.links().isolate(scene.active_controller().await, Fault::Delay(Duration::from_millis(30)));
    scene.kill(NodeId(moved.leader_id.unwrap()));
    assert!(load.makes_progress(PATIENCE).await);
    scene.links().heal();
    scene.start_all().unwrap();
    scene.assert_intact(&load.stop().await).await;
}
