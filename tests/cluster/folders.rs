//! A broker with several data folders, of which one fails.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use highwater_client::{Acks, Outcome};
use highwater_common::NodeId;
use highwater_drill::launcher::{Plan, Shape};

use crate::scene::{PATIENCE, Scene, TOPIC, deadline, until};

const PARTITIONS: i32 = 6;

async fn with_two_folders(shape: Shape) -> Scene {
    let scene =
        Scene::planned(shape, |plan| Plan { data_folders: 2, ..plan.with_disk_faults() }).open(PARTITIONS).await;
    scene.set(scene.brokers()[0], &[("flush.messages", "1")]).await;
    scene
}

/// The partitions of the topic in one of a broker's folders.
async fn held(scene: &Scene, broker: NodeId, nth: usize) -> BTreeSet<i32> {
    let folder = scene.client_of(broker).log_dirs(broker, deadline()).await.unwrap().swap_remove(nth);
    folder.replicas.into_iter().filter(|(topic, ..)| topic == TOPIC).map(|(_, index, _)| index).collect()
}

#[tokio::test]
async fn a_failed_sync_takes_one_folder_offline_and_a_new_disk_fills_up_again() {
    let scene = with_two_folders(Shape::Split { controllers: 1, brokers: 3 }).await;
    let victim = scene.settle().await;
    let (first, second) = (held(&scene, victim, 0).await, held(&scene, victim, 1).await);
    assert!(!first.is_empty() && !second.is_empty(), "{first:?} {second:?}");
    // The one with a partition that it leads.
    let (nth, doomed) = if first.contains(&0) { (0, first) } else { (1, second) };
    let folder = scene.node(victim).data_dirs[nth].clone();
    let load = scene.load().await;

    scene.set_disk_faults(&folder, |faults| faults.data.fail_syncs = true).unwrap();
    until("just that folder's replicas are offline", async || {
        let partitions = scene.client_of(victim).topic(TOPIC, deadline()).await.unwrap().partitions;
        let is_right = (0..).zip(&partitions).all(|(index, it)| match doomed.contains(&index) {
            true => it.offline == [victim] && !it.isr.contains(&victim) && it.leader.is_some(),
            false => it.offline.is_empty() && it.isr.contains(&victim),
        });
        if is_right { Ok(()) } else { Err(partitions) }
    })
    .await;
    assert!(load.makes_progress(PATIENCE).await && scene.exited().is_empty());
    let folders = scene.client_of(victim).log_dirs(victim, deadline()).await.unwrap();
    assert_eq!(Vec::from_iter(folders.iter().map(|it| it.error.is_some())), [nth == 0, nth == 1]);

    scene.terminate(victim).await.unwrap();
    fs::remove_dir_all(&folder).unwrap();
    scene.format(victim).unwrap();
    scene.start(victim).unwrap();
    scene.settle().await;
    let findings = load.stop().await.verify(scene.bootstrap(), deadline()).await.unwrap();
    assert!(findings.passed(), "{findings}");
}

#[tokio::test]
async fn a_record_whose_sync_fails_is_acknowledged_to_nobody() {
    let scene = with_two_folders(Shape::Split { controllers: 1, brokers: 1 }).await;
    let broker = scene.settle().await;
    assert!(matches!(scene.send(broker, Acks::Leader, "synced", PATIENCE).await, Outcome::Acknowledged(_)));
    let nth = usize::from(!held(&scene, broker, 0).await.contains(&0));
    scene.set_disk_faults(&scene.node(broker).data_dirs[nth], |faults| faults.data.fail_syncs = true).unwrap();
    let outcome = scene.send(broker, Acks::Leader, "in doubt", Duration::from_secs(1)).await;
    assert!(!matches!(outcome, Outcome::Acknowledged(_)), "{outcome:?}");
    scene.partition_until(broker, "it has no leader", |it| it.leader_id.is_none()).await;

    scene.clear_disk_faults(broker).unwrap();
    scene.restart(broker).await.unwrap();
    assert_eq!(scene.readable(broker).await[0], "synced");
}
