//! Forced recovery: what it starts from, whom it lets in, and a crash halfway.

use std::fs;
use std::time::{Duration, Instant};

use highwater_common::NodeId;
use highwater_common::control::{DescribeQuorum, Reason};
use highwater_net::CallError;

use super::rig::{Broker, Rig};
use super::{eventually, patiently};
use crate::{Backup, Recovery, Remains};

fn recovery_of(rig: &Rig, id: usize) -> Recovery {
    let remains = Remains::read(&rig.files(id)).unwrap();
    let (voter, quorum, predecessors) = (remains.owner, remains.quorum, remains.predecessors.clone());
    assert_eq!(voter.node, NodeId(id as i32));
    Recovery::new((voter, rig.nodes[id].address.clone()), remains.into_image(), quorum, predecessors).unwrap()
}

#[tokio::test]
async fn a_survivor_keeps_what_it_never_saw_commit_and_the_old_voters_are_locked_out() {
    let mut rig = Rig::new(3).started().await;
    let broker = Broker::join(&rig, 10).await;
    rig.settled().await;
    let survivor = rig.leader().await;
    let others = [(survivor + 1) % 3, (survivor + 2) % 3];
    others.iter().for_each(|id| rig.nodes[*id].disk.hold_syncs(true));
    let before = rig.controller(survivor).status().last_offset;
    tokio::select! {
        _ = broker.create("doubtful") => panic!("it was acknowledged without a majority"),
        () = eventually("it is logged", || rig.controller(survivor).status().last_offset > before) => {}
    }
    rig.stop(survivor).await;
    for id in others {
        rig.nodes[id].disk.hold_syncs(false);
        rig.stop(id).await;
    }

    let recovery = recovery_of(&rig, survivor);
    recovery.carry_out(&rig.files(survivor)).unwrap();
    rig.start(survivor).await;
    assert!(rig.settled().await.topic_named("doubtful").is_some());
    for id in others {
        rig.start(id).await;
    }
    for id in others {
        rig.waits_saying(id, &format!("has replaced this controller's quorum with {}", recovery.quorum())).await;
    }
    let status = rig.describe().await;
    assert_eq!((status.quorum, status.voters.len()), (recovery.quorum(), 1));
}

#[tokio::test]
async fn a_broker_of_any_predecessor_may_only_register() {
    let mut rig = Rig::new(1).started().await;
    let broker = Broker::join(&rig, 10).await;
    let mut predecessors = Vec::new();
    for _ in 0..2 {
        predecessors.push(rig.describe().await.quorum);
        rig.stop(0).await;
        recovery_of(&rig, 0).carry_out(&rig.files(0)).unwrap();
        rig.start(0).await;
    }
    assert_eq!(Backup::take(&rig.client(), rig.cluster, patiently()).await.unwrap().predecessors, predecessors);
    assert!(matches!(broker.beat().await, Err(CallError::Refused(it)) if it.reason == Reason::StaleBrokerEpoch));
    let declined = broker.client.call(&DescribeQuorum, Instant::now() + Duration::from_millis(300)).await;
    assert!(matches!(declined, Err(CallError::Unavailable(_))));
    let again = Broker::join_by(broker.client.clone(), 10).await;
    assert!(again.registered.epoch > broker.registered.epoch);
    again.create("after").await;
}

#[tokio::test]
async fn a_crash_at_any_step_leaves_the_old_quorum_or_the_new_and_never_a_blank_controller() {
    let mut rig = Rig::new(1).started().await;
    Broker::join(&rig, 10).await.create("kept").await;
    let files = rig.files(0);
    for step in ["unfinished", "recovered", "moved away"] {
        let old = rig.describe().await.quorum;
        rig.stop(0).await;
        let recovery = recovery_of(&rig, 0);
        recovery.prepare(&files).unwrap();
        match step {
            "unfinished" => fs::rename(files.with_extension("recovered"), files.with_extension(step)).unwrap(),
            "moved away" => fs::rename(&files, files.with_extension("before.2")).unwrap(),
            _ => {}
        }
        rig.start(0).await;
        assert!(rig.settled().await.topic_named("kept").is_some());
        assert_eq!(rig.describe().await.quorum, if step == "unfinished" { old } else { recovery.quorum() });
        if step == "recovered" {
            assert_eq!(Remains::read(&files.with_extension("before.1")).unwrap().quorum, old);
        }
    }
}
