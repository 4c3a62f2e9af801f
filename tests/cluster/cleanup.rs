//! Retention, DeleteRecords and compaction, with replicas that are away meanwhile.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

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

/// A file that another process waits to open for writing, until this is dropped or some 45 seconds have passed.
struct Lease(File);

#[expect(unsafe_code, reason = "rustix has no leases, and these calls take only numbers")]
impl Lease {
    fn on(path: &Path) -> Self {
        const F_SETSIG: i32 = 10;
        File::create(path).unwrap();
        let file = File::open(path).unwrap();
        // The holder is told of whoever waits, by default with a signal that would end it.
        assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) }, 0);
        assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) }, 0);
        Self(file)
    }

    fn is_waited_for(&self) -> bool {
        unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_GETLEASE) == libc::F_UNLCK }
    }
}

#[tokio::test]
async fn a_partition_whose_trim_waits_for_the_disk_holds_up_no_other() {
    let scene = Scene::new(Shape::Combined { nodes: 1 }, 2, &[]).await;
    let (node, kafka) = (scene.settle().await, scene.client());
    for index in [0, 1] {
        scene.write_to(node, index, &filler(1, 100)).await;
    }
    let lease = Lease::on(&scene.segments(node, 0)[0].with_file_name("partition.partial"));
    let meanwhile = async {
        until("the first trim waits", async || lease.is_waited_for().then_some(()).ok_or(())).await;
        assert_eq!(scene.client().delete_records(TOPIC, 1, 1, deadline()).await.unwrap(), 1);
        until("the second is done", async || scene.segments(node, 1).is_empty().then_some(()).ok_or(())).await;
        assert_eq!(scene.segments(node, 0).len(), 1);
        drop(lease);
    };
    let (first, ()) = tokio::join!(kafka.delete_records(TOPIC, 0, 1, deadline()), meanwhile);
    assert_eq!(first.unwrap(), 1);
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
