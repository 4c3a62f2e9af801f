//! Bytes that change on the disk, long after they were written.

use std::fs;

use highwater_common::NodeId;
use highwater_drill::launcher::Shape;

use crate::scene::{Scene, TOPIC};
use crate::stores::filler;

const RECORD_BYTES: usize = 10_000;

/// Changes a byte in the fourth record.
fn flip(scene: &Scene, victim: NodeId) {
    let path = &scene.segments(victim, 0)[0];
    let mut bytes = fs::read(path).unwrap();
    bytes[RECORD_BYTES * 7 / 2] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn a_reader_gets_every_record_while_one_sound_replica_is_left() {
    let scene =
        Scene::new(Shape::Split { controllers: 1, brokers: 3 }, 1, &[("log.scrub.bytes.per.second", "0")]).await;
    let first = scene.settle().await;
    scene.write(first, &filler(10, RECORD_BYTES)).await;
    let (written, sound) = (scene.read_from(first, 0).await, scene.besides(first)[1]);
    scene.stop().await.unwrap();
    scene.besides(sound).into_iter().for_each(|victim| flip(&scene, victim));
    scene.start_all().unwrap();
    scene.settle().await;
    scene.restart(sound).await.unwrap();
    let leader = scene.settle().await;
    assert_ne!(leader, sound);

    assert_eq!(scene.read_from(leader, 0).await, written);
    scene.metric_until(leader, "highwater_log_repairs_total", "", |repairs| repairs == 1.0).await;
    assert_eq!(scene.stored(leader, 0), scene.stored(sound, 0));
}

#[tokio::test]
async fn the_scrub_finds_damage_in_a_sole_replica_and_the_loss_is_kept_on_record() {
    let scene = Scene::new(Shape::Combined { nodes: 1 }, 1, &[("log.scrub.bytes.per.second", "10000000000")]).await;
    let node = scene.settle().await;
    scene.write(node, &filler(10, RECORD_BYTES)).await;
    scene.stop().await.unwrap();
    flip(&scene, node);
    scene.start_all().unwrap();
    scene.settle().await;
    scene.metric_until(node, "highwater_log_lost_records", "", |lost| lost == 1.0).await;
    assert!(scene.log(node).contains("offsets 3 to 3 of story-0 are lost"));

    scene.restart(node).await.unwrap();
    scene.metric_until(node, "highwater_log_lost_records", "", |lost| lost == 1.0).await;
    assert_eq!(Vec::from_iter(scene.read_from(node, 0).await.iter().map(|it| it.0)), [0, 1, 2, 4, 5, 6, 7, 8, 9]);
    let files = fs::read_dir(scene.node(node).data_dir.join(format!("{TOPIC}-0"))).unwrap().flatten();
    let aside = Vec::from_iter(files.filter(|file| file.path().extension().is_some_and(|it| it == "aside")));
    assert!(matches!(&aside[..], [file] if file.metadata().unwrap().len() > 10 * RECORD_BYTES as u64), "{aside:?}");
}

#[tokio::test]
async fn a_lost_segment_is_put_together_from_replicas_that_are_damaged_too() {
    let scene =
        Scene::new(Shape::Split { controllers: 1, brokers: 2 }, 1, &[("log.scrub.bytes.per.second", "0")]).await;
    let first = scene.settle().await;
    let second = scene.besides(first)[0];
    scene.write(first, &filler(10, RECORD_BYTES)).await;
    scene.write(first, &filler(2, 1_000_000)).await;
    scene.stop().await.unwrap();
    fs::remove_file(&scene.segments(first, 0)[0]).unwrap();
    flip(&scene, second);
    scene.start_all().unwrap();
    let leader = scene.settle().await;

    for broker in [first, second] {
        scene.metric_until(broker, "highwater_log_lost_records", "", |lost| lost == 1.0).await;
    }
    let offsets = Vec::from_iter(scene.read_from(leader, 0).await.iter().map(|it| it.0));
    assert_eq!(offsets, [0, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11]);
    scene.assert_replicas_identical().await;
}
