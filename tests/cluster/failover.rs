//! The loss of any one node costs no acknowledged record.

use highwater_client::{Acks, Outcome};
use highwater_common::Offset;
use highwater_drill::launcher::Shape;

use crate::scene::{COMBINED, PATIENCE, SPLIT, Scene, until};

async fn kill_the_leader_ten_times(shape: Shape) {
    let scene = Scene::new(shape, 3, &[]).await;
    let load = scene.load().await;
    for _ in 0..10 {
        let leader = scene.settle().await;
        scene.kill(leader);
        assert!(load.makes_progress(PATIENCE).await, "writes resume without broker {leader}");
        scene.start(leader).unwrap();
    }
    let ledger = load.stop().await;
    assert_eq!(ledger.first_error, None, "every send is acknowledged in the end");
    scene.assert_intact(&ledger).await;
}

#[tokio::test]
async fn a_split_cluster_survives_ten_killed_leaders() {
    kill_the_leader_ten_times(SPLIT).await;
}

#[tokio::test]
async fn combined_nodes_survive_ten_killed_leaders() {
    kill_the_leader_ten_times(COMBINED).await;
}

#[tokio::test]
async fn combined_nodes_survive_killing_the_active_controller_with_its_partitions() {
    let scene = Scene::new(COMBINED, 3, &[]).await;
    let load = scene.load().await;
    for _ in 0..3 {
        let victim = scene.active_controller().await;
        scene.kill(victim);
        assert!(load.makes_progress(PATIENCE).await);
        scene.start(victim).unwrap();
        scene.settle().await;
    }
    scene.assert_intact(&load.stop().await).await;
}

#[tokio::test]
async fn a_paused_leader_is_replaced_and_rejoins_as_a_follower() {
    let scene = Scene::new(SPLIT, 1, &[]).await;
    let load = scene.load().await;
    let leader = scene.settle().await;
    scene.pause(leader);
    let witness = scene.besides(leader)[0];
    scene.partition_until(witness, "another leads", |it| it.leader_id.is_some_and(|id| id != leader.0)).await;
    scene.resume(leader);
    assert!(load.makes_progress(PATIENCE).await);
    scene.assert_intact(&load.stop().await).await;
}

#[tokio::test]
async fn every_node_can_be_restarted_in_turn_under_load() {
    let scene = Scene::new(SPLIT, 3, &[]).await;
    let load = scene.load().await;
    for node in scene.nodes() {
        scene.restart(node.id).await.unwrap();
        scene.wait_in_sync(node.id).await.unwrap();
        assert!(load.makes_progress(PATIENCE).await);
    }
    let ledger = load.stop().await;
    assert_eq!(ledger.first_error, None);
    scene.assert_intact(&ledger).await;
    let log = |controller| scene.log(controller).replace("unclean.leader.election.enable", "");
    assert!(scene.controllers().iter().all(|&controller| !log(controller).contains("unclean")));
}

#[tokio::test]
async fn where_it_is_enabled_an_unclean_election_follows_by_itself_and_its_loss_is_logged() {
    let settings = [("unclean.leader.election.enable", "true"), ("leader.imbalance.check.interval.seconds", "1")];
    let scene = Scene::new(Shape::Split { controllers: 1, brokers: 2 }, 1, &settings).await;
    let leader = scene.settle().await;
    let follower = scene.besides(leader)[0];
    scene.send(leader, Acks::All, "shared", PATIENCE).await;
    scene.kill(follower);
    assert!(matches!(scene.send(leader, Acks::All, "lost", PATIENCE).await, Outcome::Acknowledged(Offset(1))));
    scene.terminate(leader).await.unwrap();

    scene.start(follower).unwrap();
    scene.partition_until(follower, "the stale replica leads", |it| it.leader_id == Some(follower.0)).await;
    let logged = || scene.log(scene.controllers()[0]).find("may have lost the offsets from 1 on");
    until("the controller has logged it", async || logged().ok_or(())).await;

    scene.start(leader).unwrap();
    scene.partition_until(follower, "the preferred leader is back", |it| it.leader_id == Some(leader.0)).await;
    assert!(scene.log(leader).contains("lacks committed offsets 1 to 1"));
    assert_eq!(scene.readable(leader).await, ["shared"]);
    scene.assert_replicas_identical().await;
}
