//! A majority of controllers is lost for good, and the cluster goes on from metadata that is out of date.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use highwater_client::{Message, Outcome, Producer, ProducerOptions};
use highwater_common::NodeId;
use highwater_drill::ledger::Load;
use serde_json::Value;

use crate::scene::{PATIENCE, SPLIT, Scene, TOPIC, deadline};
use crate::voters::{add, follow, quorum, refusal, says, wipe};

const SURVIVOR: NodeId = NodeId(1);
const LOST: [NodeId; 2] = [NodeId(2), NodeId(3)];
const LATER: &str = "made-later";

/// Makes a topic and changes leaders, and ends with the first leader down and behind the others.
async fn move_on(scene: &Scene, load: &Load) -> NodeId {
    scene.create_topic(LATER, 1, deadline()).await.unwrap();
    let producer = Producer::open(&scene.client(), LATER, ProducerOptions::default()).await.unwrap();
    let sent = producer.send(Message { value: Some(b"unknown"), ..Default::default() }).await.unwrap();
    assert!(matches!(sent.await, Outcome::Acknowledged(_)));

    let first = scene.settle().await;
    scene.restart(scene.besides(first)[0]).await.unwrap();
    scene.settle().await;
    scene.kill(first);
    let is_replaced = |it: &highwater_admin::report::Partition| it.leader_id.is_some_and(|leader| leader != first.0);
    scene.partition_until(scene.besides(first)[0], "another broker leads", is_replaced).await;
    assert!(load.makes_progress(PATIENCE).await);
    first
}

/// Two brokers have run throughout, and `stopped` comes back pinned to the lost quorum.
async fn assert_recovered(scene: &Scene, load: Load, stopped: NodeId) {
    scene.start(SURVIVOR).unwrap();
    scene.start(stopped).unwrap();
    for broker in scene.besides(stopped) {
        says(scene, broker, &format!("no {LATER}-0")).await;
        let mut names = fs::read_dir(&scene.node(broker).data_dir).unwrap().map(|it| it.unwrap().file_name());
        assert!(names.any(|name| name.to_str().is_some_and(|it| it.starts_with(LATER) && it.ends_with("aside"))));
    }
    scene.settle().await;
    assert!(load.makes_progress(PATIENCE).await);
    scene.assert_intact(&load.stop().await).await;
    assert!(follow(scene, "After a recovery", SURVIVOR, &[]).contains(LATER));
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read =
        |path: PathBuf| if path.is_dir() { contents(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() };
    paths.flat_map(read).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn recovery_from_a_stale_controller_keeps_every_acknowledged_record() {
    let scene = Scene::new(SPLIT, 3, &[]).await;
    let (load, node) = (scene.load().await, scene.node(SURVIVOR));
    let (config, folder) = (node.config_file.to_str().unwrap(), node.data_dir.join("__cluster_metadata"));
    assert!(refusal(&["dump", "--config", config]).contains("is running"));
    refusal(&["recover", "--config", config, "--accept-loss"]);
    scene.wait_in_sync(SURVIVOR).await.unwrap();
    scene.kill(SURVIVOR);
    let stopped = move_on(&scene, &load).await;
    LOST.iter().for_each(|id| scene.kill(*id));

    let before = contents(&folder);
    let dumped = follow(&scene, "Choose the survivor", SURVIVOR, &[]);
    assert!(dumped.contains(" term "), "{dumped}");
    let dumped = String::from_utf8(quorum(&["dump", "--json", "--config", config]).stdout).unwrap();
    let lines = dumped.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let created = Vec::from_iter(lines.filter(|line| line["kind"] == "create_topic").map(|line| line["name"].clone()));
    assert!(created.contains(&TOPIC.into()) && !created.contains(&LATER.into()), "{dumped}");
    let plan = refusal(&["recover", "--config", config]);
    assert!(plan.contains(TOPIC) && plan.contains("nothing was changed"), "{plan}");
    assert!(contents(&folder) == before);

    follow(&scene, "Recover from the survivor", SURVIVOR, &[]);
    assert!(contents(&folder.with_extension("before.1")).into_values().eq(before.into_values()));
    assert_recovered(&scene, load, stopped).await;

    // The old majority turns up after all.
    LOST.iter().for_each(|id| scene.start(*id).unwrap());
    for id in LOST {
        says(&scene, id, "a forced recovery has replaced").await;
    }
    for id in LOST {
        scene.terminate(id).await.unwrap();
        assert!(!scene.log(id).contains("was removed"));
        follow(&scene, "An old voter", id, &[]);
        add(&scene, id).await;
    }
    scene.kill(SURVIVOR);
    scene.create_topic(LATER, 1, deadline()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn recovery_from_a_backup_keeps_every_acknowledged_record() {
    let scene = Scene::new(SPLIT, 3, &[]).await;
    let (load, folder) = (scene.load().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("metadata.backup");
    let backup = [("BACKUP", file.to_str().unwrap())];
    follow(&scene, "Back up", SURVIVOR, &backup);
    let stopped = move_on(&scene, &load).await;
    scene.controllers().into_iter().for_each(|id| wipe(&scene, id));

    let stranger = Scene::stopped(crate::scene::COMBINED, &[]);
    let config = stranger.node(SURVIVOR).config_file.to_str().unwrap();
    assert!(refusal(&["recover", "--config", config, "--backup", backup[0].1]).contains("is of cluster"));
    assert!(refusal(&["recover", "--config", config, "--backup", config]).contains(config));
    assert!(refusal(&["recover", "--config", config]).contains("--backup"));

    follow(&scene, "Recover from a backup", SURVIVOR, &backup);
    let config = scene.node(SURVIVOR).config_file.to_str().unwrap();
    assert!(refusal(&["recover", "--config", config, "--backup", backup[0].1, "--accept-loss"]).contains("already"));
    assert_recovered(&scene, load, stopped).await;
}
