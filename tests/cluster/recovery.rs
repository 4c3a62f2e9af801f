//! Starting again after `kill -9` everywhere, with logs that the crash has harmed.

use std::fs::{self, File};
use std::io::Write;

use highwater_drill::launcher::Shape;
use highwater_drill::ledger::{Ledger, Load};

use crate::scene::{COMBINED, PATIENCE, SPLIT, Scene, TOPIC, deadline, until};

/// Enough to fill more than one segment.
async fn fill(scene: &Scene) -> Load {
    let load = scene.load().await;
    until("there are records", async || if load.acknowledged() > 2500 { Ok(()) } else { Err(load.acknowledged()) })
        .await;
    load
}

async fn fill_and_kill_all(scene: &Scene) -> Ledger {
    let ledger = fill(scene).await.stop().await;
    scene.kill_all();
    ledger
}

#[tokio::test]
async fn all_metadata_and_acknowledged_records_survive_killing_every_node_under_load() {
    for shape in [SPLIT, COMBINED] {
        // Tiny snapshots make the restart read one, and a purged log after it.
        let scene = Scene::new(shape, 3, &[("metadata.log.max.record.bytes.between.snapshots", "1024")]).await;
        scene.create_topic("other", 7, deadline()).await.unwrap();
        let before = scene.client().topic("other", deadline()).await.unwrap();
        let load = fill(&scene).await;
        scene.kill_all();

        scene.start_all().unwrap();
        assert!(load.makes_progress(PATIENCE).await);
        scene.assert_intact(&load.stop().await).await;
        let after = scene.client().topic("other", deadline()).await.unwrap();
        let replicas =
            |topic: &highwater_client::Topic| topic.partitions.iter().map(|it| it.replicas.clone()).collect::<Vec<_>>();
        assert_eq!((after.id, replicas(&after)), (before.id, replicas(&before)));
        let configs = scene.admin().topic("other", deadline()).await.unwrap().configs;
        assert_eq!(configs["segment.bytes"], "1048576");
    }
}

#[tokio::test]
async fn a_single_node_recovers_alone_and_cuts_off_a_torn_tail() {
    let scene = Scene::new(Shape::Combined { nodes: 1 }, 1, &[]).await;
    let node = scene.brokers()[0];
    let ledger = fill_and_kill_all(&scene).await;
    let whole = scene.stored(node, 0);
    let last = scene.segments(node, 0).pop().unwrap();
    File::options().append(true).open(&last).unwrap().write_all(&whole[..100]).unwrap();

    scene.start(node).unwrap();
    scene.assert_intact(&ledger).await;
    assert_eq!(scene.stored(node, 0), whole);
    let log = scene.log(node);
    assert!(log.lines().any(|line| line.contains(last.to_str().unwrap()) && line.contains("100")), "{log}");
}

#[tokio::test]
async fn a_leader_that_returns_first_with_half_its_log_does_not_cost_the_others_theirs() {
    let scene = Scene::new(SPLIT, 1, &[]).await;
    let leader = scene.settle().await;
    let ledger = fill_and_kill_all(&scene).await;
    let mut keep = scene.stored(leader, 0).len() as u64 / 2;
    for segment in scene.segments(leader, 0) {
        let size = fs::metadata(&segment).unwrap().len();
        match keep {
            0 => fs::remove_file(segment).unwrap(),
            _ => File::options().write(true).open(segment).unwrap().set_len(size.min(keep)).unwrap(),
        }
        keep -= size.min(keep);
    }

    scene.controllers().into_iter().chain([leader]).for_each(|node| scene.start(node).unwrap());
    scene.wait_ready(leader).await.unwrap();
    let waiting = scene.partition_until(leader, "the others are fenced", |it| it.isr.is_empty()).await;
    assert_eq!(waiting.leader_id, None);
    assert!(waiting.waiting_for.unwrap().node_ids.iter().any(|&id| id != leader.0));

    scene.start_all().unwrap();
    scene.assert_intact(&ledger).await;
}

#[tokio::test]
async fn a_log_that_shrank_after_a_clean_stop_is_not_trusted() {
    let scene = Scene::new(Shape::Split { controllers: 1, brokers: 3 }, 1, &[]).await;
    let ledger = fill(&scene).await.stop().await;
    for broker in scene.brokers() {
        scene.terminate(broker).await.unwrap();
    }
    // The last to stop was the last leader, and would be elected at once.
    let last = *scene.brokers().last().unwrap();
    fs::remove_dir_all(scene.node(last).data_dir.join(format!("{TOPIC}-0"))).unwrap();
    scene.start(last).unwrap();
    scene.wait_ready(last).await.unwrap();
    assert_eq!(scene.partition_until(last, "it answers", |_| true).await.leader_id, None);

    scene.start_all().unwrap();
    scene.assert_intact(&ledger).await;
}
