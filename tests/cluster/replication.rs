//! The high watermark and the ISR, with followers that stop and come back.

use std::time::Duration;

use highwater_admin::report::Partition;
use highwater_client::{Acks, Outcome};
use highwater_common::{NodeId, Offset};
use highwater_drill::launcher::Shape;
use kafka_protocol::ResponseError;

use crate::scene::{PATIENCE, Scene, TOPIC, deadline, until};

const ONE_CONTROLLER: Shape = Shape::Split { controllers: 1, brokers: 3 };
const BRIEFLY: Duration = Duration::from_secs(1);
const NEVER_MS: &str = "3600000";

fn log_end(partition: &Partition, broker: NodeId) -> Option<i64> {
    partition.replicas.iter().find(|replica| replica.node_id == broker.0)?.log_end_offset
}

fn acknowledged(outcome: Outcome) -> Offset {
    match outcome {
        Outcome::Acknowledged(offset) => offset,
        other => panic!("not acknowledged: {other:?}"),
    }
}

#[tokio::test]
async fn a_stopped_follower_stalls_the_high_watermark_while_it_is_in_the_isr() {
    let patient = [("replica.lag.time.max.ms", NEVER_MS), ("broker.session.timeout.ms", NEVER_MS)];
    let scene = Scene::new(ONE_CONTROLLER, 1, &patient).await;
    let leader = scene.settle().await;
    let [running, stopped] = scene.besides(leader)[..] else { panic!("three brokers") };
    acknowledged(scene.send(leader, Acks::All, "before", PATIENCE).await);

    scene.pause(stopped);
    assert_eq!(acknowledged(scene.send(leader, Acks::Leader, "during", PATIENCE).await), Offset(1));
    let stalled =
        scene.partition_until(leader, "the other follower has it", |it| log_end(it, running) == Some(2)).await;
    assert_eq!((stalled.high_watermark, log_end(&stalled, leader), stalled.isr.len()), (Some(1), Some(2), 3));
    assert_eq!(scene.readable(leader).await, ["before"]);

    scene.resume(stopped);
    scene.partition_until(leader, "the record commits", |it| it.high_watermark == Some(2)).await;
    assert_eq!(scene.readable(leader).await, ["before", "during"]);
}

#[tokio::test]
async fn a_lagging_follower_leaves_the_isr_cannot_be_elected_and_rejoins() {
    // Its session never ends, so only the leader can have it dropped.
    let by_lag = [("replica.lag.time.max.ms", "2000"), ("broker.session.timeout.ms", NEVER_MS)];
    let scene = Scene::new(ONE_CONTROLLER, 1, &by_lag).await;
    let leader = scene.settle().await;
    let [running, stopped] = scene.besides(leader)[..] else { panic!("three brokers") };
    scene.pause(stopped);
    acknowledged(scene.send(leader, Acks::Leader, "sent to its socket", PATIENCE).await);
    acknowledged(scene.send(leader, Acks::All, "missed", PATIENCE).await);
    scene.partition_until(leader, "it has left the ISR", |it| !it.isr.contains(&stopped.0)).await;

    scene.kill(leader);
    scene.kill(running);
    scene.resume(stopped);
    let offline = scene.partition_until(stopped, "it sees both gone", |it| it.isr.is_empty()).await;
    assert_eq!(offline.leader_id, None, "it is the only live replica, and lacks a committed record");

    scene.start_all().unwrap();
    assert_ne!(scene.settle().await, stopped);
    assert_eq!(scene.readable(stopped).await, ["sent to its socket", "missed"]);
    scene.assert_replicas_identical().await;
}

#[tokio::test]
async fn below_the_minimum_isr_acks_all_is_refused_and_nothing_new_is_readable() {
    let scene = Scene::new(ONE_CONTROLLER, 1, &[]).await;
    let leader = scene.settle().await;
    acknowledged(scene.send(leader, Acks::All, "before", PATIENCE).await);
    scene.besides(leader).into_iter().for_each(|follower| scene.pause(follower));
    scene.partition_until(leader, "the leader is alone", |it| it.isr == [leader.0]).await;

    let Outcome::Refused(error) = scene.send(leader, Acks::All, "refused", BRIEFLY).await else {
        panic!("not refused")
    };
    assert_eq!(error.code(), Some(ResponseError::NotEnoughReplicas));
    assert_eq!(acknowledged(scene.send(leader, Acks::Leader, "unreplicated", PATIENCE).await), Offset(1));
    assert_eq!(scene.readable(leader).await, ["before"]);

    scene.besides(leader).into_iter().for_each(|follower| scene.resume(follower));
    scene.settle().await;
    acknowledged(scene.send(leader, Acks::All, "after", PATIENCE).await);
    assert_eq!(scene.readable(leader).await, ["before", "unreplicated", "after"]);
}

#[tokio::test]
async fn a_former_leader_cuts_off_what_only_it_held() {
    let scene = Scene::new(ONE_CONTROLLER, 1, &[]).await;
    let leader = scene.settle().await;
    let followers = scene.besides(leader);
    acknowledged(scene.send(leader, Acks::All, "shared", PATIENCE).await);
    for &follower in &followers {
        scene.terminate(follower).await.unwrap();
    }
    acknowledged(scene.send(leader, Acks::Leader, "only on the old leader", PATIENCE).await);
    scene.kill(leader);

    // The follower that stopped last is an eligible leader replica.
    followers.iter().for_each(|&follower| scene.start(follower).unwrap());
    scene
        .partition_until(followers[0], "the followers have taken over", |it| {
            it.isr.len() == 2 && !it.isr.contains(&leader.0)
        })
        .await;
    assert_eq!(acknowledged(scene.send(followers[0], Acks::All, "in its place", PATIENCE).await), Offset(1));
    scene.start(leader).unwrap();
    scene.settle().await;
    assert_eq!(scene.readable(leader).await, ["shared", "in its place"]);
    scene.assert_replicas_identical().await;
    assert!(scene.log(leader).contains("cut offsets 1 to 1"));
}

#[tokio::test]
async fn a_topic_made_again_shows_no_old_records_on_a_broker_that_was_away() {
    let scene = Scene::new(ONE_CONTROLLER, 1, &[]).await;
    let leader = scene.settle().await;
    let away = scene.besides(leader)[0];
    acknowledged(scene.send(leader, Acks::All, "old", PATIENCE).await);
    scene.kill(away);
    scene.client_of(leader).delete_topic(TOPIC, deadline()).await.unwrap();
    scene.create_topic(TOPIC, 1, deadline()).await.unwrap();
    acknowledged(scene.send(leader, Acks::All, "new", PATIENCE).await);

    scene.start(away).unwrap();
    scene.settle().await;
    assert_eq!(scene.readable(away).await, ["new"]);
    scene.assert_replicas_identical().await;
    until("the old folder is gone", async || {
        let names = std::fs::read_dir(&scene.node(away).data_dir).unwrap().map(|entry| entry.unwrap().file_name());
        let folders: Vec<_> = names.filter(|name| name.to_string_lossy().starts_with(TOPIC)).collect();
        if folders.len() == 1 { Ok(()) } else { Err(folders) }
    })
    .await;
}
