//! Snapshots: restarting from one, catching up by one, and noticing a damaged one.

use std::fs;
use std::path::PathBuf;

use highwater_common::control::{CreateTopics, DeleteTopics, Layout, NewTopic, Reason, TopicRef};
use highwater_common::metadata::Image;
use highwater_common::{DirectoryId, MetadataOffset, TopicId};
use highwater_net::CallError;
use highwater_net::protocol::{FetchMetadata, Fetched};

use super::rig::{Broker, Rig};
use super::{eventually, patiently};

async fn snapshotting(voters: usize) -> (Rig, Broker) {
    let mut rig = Rig::new(voters);
    rig.snapshot_after_bytes = 10_000;
    let rig = rig.started().await;
    let broker = Broker::join(&rig, 10).await;
    (rig, broker)
}

fn snapshot_files(rig: &Rig, id: usize) -> Vec<PathBuf> {
    let paths = fs::read_dir(rig.files(id)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "snapshot")).collect()
}

/// Creates a topic that is larger than the threshold, and waits until the log has been purged through it.
async fn create_and_purge(broker: &Broker, name: &str, partitions: i32) {
    let offset = broker.try_create(name, partitions, patiently()).await.unwrap();
    let deadline = patiently();
    loop {
        let fetch =
            FetchMetadata { broker: broker.id, directory: DirectoryId::random(), after: MetadataOffset(offset.0 - 1) };
        if let Fetched::Snapshot { .. } = broker.client.call(&fetch, deadline).await.unwrap() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn a_restart_rebuilds_the_image_from_the_snapshot_and_the_log() {
    let (mut rig, broker) = snapshotting(1).await;
    create_and_purge(&broker, "in-an-old-snapshot", 1500).await;
    create_and_purge(&broker, "in-the-snapshot", 1500).await;
    broker.create("in-the-log").await;
    let mut before = rig.settled().await;
    rig.stop(0).await;
    assert_eq!(snapshot_files(&rig, 0).len(), 1);

    rig.start(0).await;
    let after = rig.settled().await;
    before.advance_to(after.offset());
    assert_eq!(after, before);
}

#[tokio::test]
async fn a_lagging_voter_and_a_new_broker_catch_up_by_a_snapshot_of_several_chunks() {
    let (mut rig, broker) = snapshotting(3).await;
    rig.settled().await;
    let laggard = (rig.leader().await + 1) % 3;
    rig.stop(laggard).await;
    create_and_purge(&broker, "large", 25_000).await;
    broker.create("later").await;

    rig.start(laggard).await;
    let committed = rig.settled().await;
    eventually("it has one snapshot", || snapshot_files(&rig, laggard).len() == 1).await;
    assert!(fs::metadata(&snapshot_files(&rig, laggard)[0]).unwrap().len() > 256 << 10);

    let mut image = Image::default();
    assert_eq!(broker.follow(&mut image, committed.offset()).await, 1);
    assert!(image == committed);

    // What it was sent is on its own disk now.
    for id in 0..3 {
        rig.stop(id).await;
    }
    rig.start(laggard).await;
    eventually("it has replayed", || rig.controller(laggard).with_image(|image| *image == committed)).await;
}

#[tokio::test]
async fn a_controller_with_a_damaged_or_missing_file_does_not_start() {
    let (mut rig, broker) = snapshotting(1).await;
    create_and_purge(&broker, "topic", 1500).await;
    rig.stop(0).await;
    let (files, snapshot) = (rig.files(0), snapshot_files(&rig, 0).remove(0));

    let mut refuses = async |path: PathBuf, contents: Option<Vec<u8>>, complaint: &str| {
        let aside = path.with_extension("aside");
        fs::rename(&path, &aside).unwrap();
        if let Some(contents) = contents {
            fs::write(&path, contents).unwrap();
        }
        let error = rig.try_start(0).await.unwrap_err().to_string();
        assert!(error.contains(complaint) && error.contains(files.to_str().unwrap()), "{error}");
        let _ = fs::remove_dir_all(&path);
        fs::rename(&aside, &path).unwrap();
    };
    let mut flipped = fs::read(&snapshot).unwrap();
    flipped[100] ^= 1;
    refuses(snapshot, Some(flipped), "checksum").await;
    refuses(files.join("checkpoint"), None, "its snapshot is missing").await;
    refuses(files.join("charter"), None, "its charter is missing").await;
    refuses(files.join("log"), None, "it holds 0 of the").await;

    rig.start(0).await;
    assert!(rig.settled().await.topic_named("topic").is_some());
}

#[tokio::test]
async fn metadata_that_is_full_takes_no_more_until_some_is_deleted() {
    let mut rig = Rig::new(1);
    // More than is ever written, so that no snapshot is due by itself.
    rig.snapshot_after_bytes = 1 << 30;
    let rig = rig.started().await;
    let broker = Broker::join(&rig, 10).await;
    let throttled = format!("{}0:1", "0:1,".repeat(8000));
    let heavy = |nth| NewTopic {
        id: TopicId::random(),
        name: format!("heavy-{nth}"),
        layout: Layout::Placed { partitions: Some(1), replication_factor: None },
        settings: [("leader.replication.throttled.replicas".into(), throttled.clone())].into(),
    };
    let topics = Vec::from_iter((0..300).map(heavy));
    let doomed = topics.iter().map(|topic| TopicRef::Id(topic.id)).collect();
    let created = broker.client.call(&CreateTopics { topics, validate_only: false }, patiently()).await.unwrap();
    assert!(created.value.iter().all(Result::is_ok));

    let becomes = async |is_full| {
        let deadline = patiently();
        loop {
            assert!(std::time::Instant::now() < deadline);
            let outcome = broker.try_create(&TopicId::random().to_string(), 1, patiently()).await;
            match outcome {
                Err(CallError::Refused(refusal)) if is_full && refusal.reason == Reason::PolicyViolation => return,
                Ok(_) if !is_full => return,
                _ => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
            }
            broker.beat().await.unwrap();
        }
    };
    becomes(true).await;
    broker.client.call(&DeleteTopics { request: TopicId::random().0, topics: doomed }, patiently()).await.unwrap();
    becomes(false).await;
}
