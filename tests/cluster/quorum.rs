//! The planes fail apart: what needs no decision goes on without the controllers.

use std::time::{Duration, Instant};

use highwater_client::{Acks, Outcome};

use crate::scene::{PATIENCE, SPLIT, Scene, deadline};

#[tokio::test]
async fn with_one_controller_down_everything_works() {
    let scene = Scene::new(SPLIT, 3, &[]).await;
    let load = scene.load().await;
    scene.kill(scene.active_controller().await);
    scene.create_topic("made-meanwhile", 1, deadline()).await.unwrap();

    let leader = scene.settle().await;
    scene.kill(leader);
    assert!(load.makes_progress(PATIENCE).await, "a new leader is elected");
    scene.start(leader).unwrap();
    scene.assert_intact(&load.stop().await).await;
}

#[tokio::test]
async fn with_two_controllers_down_records_flow_and_topic_changes_wait() {
    let scene = Scene::new(SPLIT, 3, &[]).await;
    let load = scene.load().await;
    let active = scene.active_controller().await;
    let survivor = scene.controllers().into_iter().find(|&id| id != active).unwrap();
    scene.controllers().into_iter().filter(|&id| id != survivor).for_each(|id| scene.kill(id));

    // This outlasts the brokers' sessions.
    let refused = scene.create_topic("blocked", 1, Instant::now() + Duration::from_secs(5)).await.unwrap_err();
    assert!(refused.is_retriable(), "{refused}");
    assert!(load.makes_progress(PATIENCE).await);
    let newcomer = scene.load().await;
    let ledger = newcomer.stop().await;
    let findings = ledger.verify(scene.bootstrap(), deadline()).await.unwrap();
    assert!(findings.passed(), "a new idempotent producer and a new consumer work: {findings}");
    for broker in scene.brokers() {
        scene.admin_of(broker).ready(deadline()).await.unwrap();
    }
    assert!(scene.admin_of(survivor).ready(deadline()).await.is_err());

    scene.start_all().unwrap();
    scene.create_topic("resumed", 1, deadline()).await.unwrap();
    let ledger = load.stop().await;
    assert_eq!(ledger.first_error, None);
    scene.assert_intact(&ledger).await;
}

#[tokio::test]
async fn a_controller_that_has_lost_its_followers_decides_nothing() {
    let scene = Scene::new(SPLIT, 1, &[]).await;
    let (active, leader) = (scene.active_controller().await, scene.settle().await);
    scene.controllers().into_iter().filter(|&id| id != active).for_each(|id| scene.kill(id));
    assert!(scene.create_topic("blocked", 1, Instant::now() + Duration::from_secs(2)).await.is_err());
    assert!(matches!(scene.send(leader, Acks::All, "flows", PATIENCE).await, Outcome::Acknowledged(_)));

    scene.start_all().unwrap();
    scene.create_topic("resumed", 1, deadline()).await.unwrap();
    assert_eq!(scene.readable(leader).await, ["flows"]);
}
