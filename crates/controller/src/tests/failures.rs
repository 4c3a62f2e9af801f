//! Controllers that die, freeze or lose their disks.

use std::time::{Duration, Instant};

use highwater_common::control::Reason;
use highwater_net::CallError;

use super::rig::{Broker, Rig};
use super::{eventually, patiently};

fn soon() -> Instant {
    Instant::now() + Duration::from_millis(500)
}

#[tokio::test]
async fn five_controllers_outlive_two_leaders_and_forget_nothing() {
    let mut rig = Rig::new(5).started().await;
    let broker = Broker::join(&rig, 10).await;
    let mut dead = Vec::new();
    for name in ["first", "second"] {
        broker.create(name).await;
        dead.push(rig.leader().await);
        rig.stop(dead[dead.len() - 1]).await;
    }
    broker.create("third").await;
    for id in dead {
        rig.start(id).await;
    }
    let image = rig.settled().await;
    assert!(["first", "second", "third"].iter().all(|name| image.topic_named(name).is_some()));
    assert!(image.is_unfenced(broker.id));
}

#[tokio::test]
async fn a_frozen_leader_is_replaced_and_follows_when_it_thaws() {
    let rig = Rig::new(3).started().await;
    let broker = Broker::join(&rig, 10).await;
    let old = rig.leader().await;
    let frozen = rig.freeze(old).await;
    // The old leader finds this request in its socket when it thaws, and must not decide it a second time.
    broker.create("meanwhile").await;
    assert_ne!(rig.leader().await, old);
    drop(frozen);
    assert!(rig.settled().await.topic_named("meanwhile").is_some());
}

#[tokio::test]
async fn a_follower_that_returns_does_not_depose_the_leader() {
    let mut rig = Rig::new(3).started().await;
    rig.settled().await;
    let before = rig.describe().await;
    let follower = (before.leader.0 as usize + 1) % 3;
    rig.stop(follower).await;
    rig.start(follower).await;
    rig.settled().await;
    assert_eq!(rig.describe().await.term, before.term);
}

#[tokio::test]
async fn without_a_majority_calls_fail_by_their_deadline_and_all_resumes_with_one() {
    let mut rig = Rig::new(3).started().await;
    let broker = Broker::join(&rig, 10).await;
    broker.create("before").await;
    let leader = rig.leader().await;
    let followers = [(leader + 1) % 3, (leader + 2) % 3];
    for id in followers {
        rig.stop(id).await;
    }
    // Even a refusal needs a majority: a successor could have deleted the topic.
    let (refusable, doubtful) =
        tokio::join!(broker.try_create("before", 1, soon()), broker.try_create("doubtful", 1, soon()));
    assert!(matches!((refusable, doubtful), (Err(CallError::Unavailable(_)), Err(CallError::Unavailable(_)))));
    eventually("the leader stops acting", || !rig.controller(leader).is_ready()).await;
    assert!(matches!(broker.client.call(&broker.heartbeat(), soon()).await, Err(CallError::Unavailable(_))));

    rig.start(followers[0]).await;
    broker.create("after").await;
    // Whichever way the doubtful proposal went, the rebuilt decider knows.
    let committed = rig.settled().await.topic_named("doubtful").is_some();
    match broker.try_create("doubtful", 1, patiently()).await {
        Err(CallError::Refused(refusal)) => assert!(committed && refusal.reason == Reason::TopicAlreadyExists),
        outcome => assert!(!committed && outcome.is_ok()),
    }
}

#[tokio::test]
async fn an_answer_waits_for_the_disk_but_an_idle_heartbeat_does_not() {
    let rig = Rig::new(1).started().await;
    let broker = Broker::join(&rig, 10).await;
    rig.nodes[0].disk.hold_syncs(true);
    assert!(matches!(broker.try_create("held", 1, soon()).await, Err(CallError::Unavailable(_))));
    // This refusal rests on a decision that has not committed.
    assert!(matches!(broker.try_create("held", 1, soon()).await, Err(CallError::Unavailable(_))));
    broker.beat().await.unwrap();
    assert!(rig.image(0).topic_named("held").is_none());

    rig.nodes[0].disk.hold_syncs(false);
    assert!(matches!(broker.try_create("held", 1, patiently()).await, Err(CallError::Refused(_))));
}

#[tokio::test]
async fn a_failed_sync_stops_the_controller() {
    let rig = Rig::new(1).started().await;
    let broker = Broker::join(&rig, 10).await;
    rig.nodes[0].disk.fail_next_sync();
    assert!(matches!(broker.try_create("lost", 1, soon()).await, Err(CallError::Unavailable(_))));
    let fault = tokio::time::timeout_at(patiently().into(), rig.controller(0).failed()).await.unwrap();
    assert!(fault.contains("the device failed") && fault.contains(rig.files(0).to_str().unwrap()), "{fault}");
}

#[tokio::test]
async fn an_idle_cluster_writes_nothing() {
    let rig = Rig::new(3).started().await;
    let broker = Broker::join(&rig, 10).await;
    rig.settled().await;
    let files = |id: usize| std::fs::metadata(rig.files(id).join("log/db")).unwrap().modified().unwrap();
    let written = || [0, 1, 2].map(|id| (rig.nodes[id].disk.syncs(), files(id)));
    // The last entry may still be on its way to one disk, so the quiet spell need not be the first.
    let deadline = patiently();
    loop {
        let before = written();
        for _ in 0..10 {
            broker.beat().await.unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        if written() == before {
            break;
        }
        assert!(Instant::now() < deadline);
    }
}
