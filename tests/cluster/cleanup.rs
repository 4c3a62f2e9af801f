//! Retention, DeleteRecords and compaction, with replicas that are away meanwhile.

use highwater_common::NodeId;
use highwater_drill::launcher::Shape;

use crate::scene::{Scene, TOPIC, deadline, until};
use crate::stores::filler;

const ONE_CONTROLLER: Shape = Shape::Split { controllers: 1, brokers: 3 };
const EAGER: &[(&str, &str)] = &[("log.retention.check.interval.ms", "50"), ("log.cleaner.backoff.ms", "20")];

/// Makes `broker` the only replica that is up, and so the leader.
async fn leave_only(scene: &Scene, broker: NodeId) {
    for other in scene.besides(broker) {
        scene.terminate(other).await.unwrap();
    }
    scene.partition_until(broker, "it leads", |it| it.leader_id == Some(broker.0)).await;
}

#[tokio::test]
async fn a_follower_that_retention_has_outrun_starts_over_and_can_lead() {
    let scene = Scene::new(ONE_CONTROLLER, 1, EAGER).await;
    let leader = scene.settle().await;
    let away = scene.besides(leader)[0];
    scene.write(leader, &filler(2, 100)).await;
    scene.terminate(away).await.unwrap();

    scene.write(leader, &filler(12, 400_000)).await;
    scene.set(leader, &[("retention.bytes", "1200000")]).await;
    scene.metric_until(leader, "kafka_log_log_size", TOPIC, |bytes| bytes < 2_000_000.0).await;
    let start = scene.log_start(leader);
    assert_eq!(start, 10);

    scene.start(away).unwrap();
    scene.settle().await;
    scene.assert_replicas_identical().await;
    leave_only(&scene, away).await;
    assert_eq!(Vec::from_iter(scene.read_from(away, start).await.iter().map(|it| it.0)), [10, 11, 12, 13]);
}

#[tokio::test]
async fn deleted_records_stay_deleted_when_every_broker_is_killed_at_once() {
    let scene = Scene::new(ONE_CONTROLLER, 1, &[]).await;
    let leader = scene.settle().await;
    scene.write(leader, &filler(10, 100)).await;
    assert_eq!(scene.client_of(leader).delete_records(TOPIC, 0, 7, deadline()).await.unwrap(), 7);
    scene.kill_all();
    scene.start_all().unwrap();
    let leader = scene.settle().await;
    assert_eq!(Vec::from_iter(scene.brokers().into_iter().map(|broker| scene.log_start(broker))), [7, 7, 7]);
    assert_eq!(scene.read_from(leader, 7).await.len(), 3);
}

#[tokio::test]
async fn a_tombstone_waits_for_a_replica_that_is_away_so_its_key_never_comes_back() {
    let scene = Scene::new(ONE_CONTROLLER, 1, EAGER).await;
    let leader = scene.settle().await;
    let away = scene.besides(leader)[0];
    let record = |key: &str, value: Option<&str>| (key.to_owned(), value.map(str::to_owned));
    let keys = async |through| Vec::from_iter(scene.read_from(through, 0).await.into_iter().map(|it| (it.1, it.2)));
    let becomes = async |through, expected: &[(String, Option<String>)]| {
        until("the log is compacted", async || {
            Some(keys(through).await).filter(|it| it != expected).map_or(Ok(()), Err)
        })
        .await
    };
    scene.write(leader, &[record("gone", Some("secret")), record("kept", Some("old"))]).await;
    scene.terminate(away).await.unwrap();

    scene.write(leader, &[record("gone", None), record("kept", Some("new"))]).await;
    scene
        .set(leader, &[("cleanup.policy", "compact"), ("delete.retention.ms", "0"), ("max.compaction.lag.ms", "1")])
        .await;
    becomes(leader, &[record("gone", None), record("kept", Some("new"))]).await;
    // A later pass, with the horizon long past, keeps it too.
    scene.write(leader, &[record("kept", Some("newest"))]).await;
    becomes(leader, &[record("gone", None), record("kept", Some("newest"))]).await;

    scene.start(away).unwrap();
    scene.settle().await;
    becomes(leader, &[record("kept", Some("newest"))]).await;
    leave_only(&scene, away).await;
    assert!(!keys(away).await.contains(&record("gone", Some("secret"))));
}
