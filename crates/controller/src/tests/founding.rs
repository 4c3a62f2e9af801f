//! Who may found a quorum, and who may pass for one.

use std::fs;
use std::time::{Duration, Instant};

use highwater_common::control::DescribeQuorum;
use highwater_common::{ClusterId, DirectoryId};
use highwater_net::{CallError, ControllerClient};

use super::rig::{Broker, Rig, admin_of};
use super::{eventually, patiently};
use crate::StartError;

#[tokio::test]
async fn a_sole_voter_may_take_any_port_and_keeps_its_quorum_over_a_restart() {
    let mut rig = Rig::new(1);
    let mut quorums = Vec::new();
    for _ in 0..2 {
        rig.nodes[0].address.port = 0;
        rig.start(0).await;
        rig.nodes[0].address = rig.controller(0).address();
        let status = rig.describe().await;
        assert_eq!(status.voters[0].endpoint.as_ref().unwrap().address, rig.nodes[0].address);
        eventually("it has applied what it has committed", || rig.controller(0).is_in_sync()).await;
        quorums.push(status.quorum);
        rig.stop(0).await;
    }
    assert_eq!(quorums[0], quorums[1]);

    let mut rig = Rig::new(3);
    rig.nodes[0].address.port = 0;
    assert!(matches!(rig.try_start(0).await, Err(StartError::UnknownPort)));
}

#[tokio::test]
async fn a_quorum_is_founded_in_any_start_order_but_only_by_all_its_voters() {
    let orders = [&[0, 1, 2][..], &[2, 1, 0], &[2, 0, 1], &[3, 0, 4, 1, 2]];
    let stories = orders.map(async |order| {
        let mut rig = Rig::new(order.len());
        let (last, others) = order.split_last().unwrap();
        for id in others {
            rig.start(*id).await;
        }
        rig.waits_saying(order[0], &format!("{last} is missing")).await;
        rig.start(*last).await;
        rig.settled().await;

        let status = rig.describe().await;
        for (id, node) in rig.nodes.iter().enumerate() {
            assert_eq!(rig.controller(id).status().quorum, Some(status.quorum));
            assert_eq!(status.voters[id].member.directory, Some(node.directory));
        }
        let deadline = patiently();
        while !rig.describe().await.voters.into_iter().enumerate().all(|(id, v)| v.admin == Some(admin_of(id).into())) {
            assert!(Instant::now() < deadline);
        }
    });
    futures_util::future::join_all(stories).await;
}

#[tokio::test]
async fn a_wiped_controller_does_not_rejoin_under_either_directory_id() {
    let mut rig = Rig::new(3).started().await;
    let broker = Broker::join(&rig, 10).await;
    rig.settled().await;
    for directory in [rig.nodes[0].directory, DirectoryId::random()] {
        rig.stop(0).await;
        fs::remove_dir_all(rig.files(0)).unwrap();
        rig.nodes[0].directory = directory;
        rig.start(0).await;
        rig.waits_saying(0, "waits to be added").await;
        broker.create(&format!("without-{directory}")).await;
        assert_eq!(rig.controller(0).status().last_offset.0, 0);
    }
    rig.stop(1).await;
    let outcome = broker.try_create("minority", 1, Instant::now() + Duration::from_millis(1500)).await;
    assert!(matches!(outcome, Err(CallError::Unavailable(_))));
}

#[tokio::test]
async fn reformatted_controllers_cannot_pass_for_the_old_ones() {
    let mut rig = Rig::new(3).started().await;
    let broker = Broker::join(&rig, 10).await;
    for id in 0..3 {
        rig.stop(id).await;
        fs::remove_dir_all(rig.files(id)).unwrap();
    }
    let rig = rig.started().await;
    let new = rig.describe().await.quorum;
    let Err(CallError::Foreign(why)) = broker.beat().await else { panic!("the broker has pinned the old quorum") };
    assert!(why.contains(&new.to_string()) && why.contains(&broker.registered.quorum.to_string()), "{why}");
}

#[tokio::test]
async fn a_client_of_another_cluster_is_refused() {
    let rig = Rig::new(1).started().await;
    let stranger = ControllerClient::new(rig.voters(), ClusterId::random(), None);
    let outcome = stranger.call(&DescribeQuorum, patiently()).await;
    assert!(matches!(outcome, Err(CallError::Foreign(why)) if why.contains(&rig.cluster.to_string())));
}

#[tokio::test]
async fn voters_find_each_other_after_every_address_has_changed() {
    let mut rig = Rig::new(3).started().await;
    let quorum = rig.describe().await.quorum;
    rig.settled().await;
    let elsewhere = Rig::new(3);
    for id in 0..3 {
        rig.stop(id).await;
        rig.nodes[id].address = elsewhere.nodes[id].address.clone();
    }
    assert_eq!(rig.started().await.describe().await.quorum, quorum);
}
