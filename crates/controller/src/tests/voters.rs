//! Handing over the leadership, and changing the voters.

use highwater_common::control::{AddVoter, RemoveVoter, VoterChange};
use highwater_common::metadata::FEATURE_LEVEL;
use highwater_common::{DirectoryId, NodeId};

use super::rig::{Broker, Node, Rig};
use super::{eventually, patiently};
use crate::Role;

impl Rig {
    async fn try_add(&self, id: usize) -> Result<VoterChange, String> {
        let request = AddVoter { node: NodeId(id as i32), address: Some(self.nodes[id].address.clone()) };
        self.client().call(&request, patiently()).await.map_err(|error| error.to_string())
    }

    async fn add(&self, id: usize) {
        let deadline = patiently();
        while matches!(self.try_add(id).await.unwrap(), VoterChange::CatchingUp { .. }) {
            assert!(std::time::Instant::now() < deadline);
        }
    }

    async fn remove(&self, id: usize) -> Result<VoterChange, String> {
        self.client().call(&RemoveVoter { node: NodeId(id as i32) }, patiently()).await.map_err(|it| it.to_string())
    }

    async fn voter_ids(&self) -> Vec<i32> {
        self.describe().await.voters.iter().map(|voter| voter.member.id.0).collect()
    }

    async fn start_blank(&mut self) -> usize {
        self.nodes.push(Node::blank());
        let id = self.nodes.len() - 1;
        self.start(id).await;
        id
    }
}

#[tokio::test]
async fn a_leader_has_a_successor_by_the_time_it_has_stopped_and_passes_over_a_dead_voter() {
    let mut rig = Rig::new(5).started().await;
    let broker = Broker::join(&rig, 10).await;
    let old = rig.leader().await;
    rig.stop((old + 1) % 5).await;
    broker.create("ahead").await;
    rig.controller(old).stop().await;
    assert!((2..5).any(|step| rig.controller((old + step) % 5).status().role == Role::Leader));
}

#[tokio::test]
async fn a_leader_whose_followers_are_frozen_still_stops() {
    let rig = Rig::new(3).started().await;
    let leader = rig.leader().await;
    let _frozen = (rig.freeze((leader + 1) % 3).await, rig.freeze((leader + 2) % 3).await);
    tokio::time::timeout_at(patiently().into(), rig.controller(leader).stop()).await.unwrap();
}

#[tokio::test]
async fn a_controller_does_not_vote_until_it_has_caught_up_and_others_wait_their_turn() {
    let mut rig = Rig { snapshot_after_bytes: 1, ..Rig::new(1) }.started().await;
    let broker = Broker::join(&rig, 10).await;
    broker.create("before").await;
    let (slow, next) = (rig.start_blank().await, rig.start_blank().await);
    rig.nodes[slow].disk.hold_syncs(true);
    assert!(matches!(rig.try_add(slow).await, Ok(VoterChange::CatchingUp { .. })));
    assert_eq!(rig.voter_ids().await, [0]);
    broker.create("meanwhile").await;

    rig.nodes[slow].disk.hold_syncs(false);
    eventually("the learner follows", || rig.controller(slow).is_in_sync()).await;
    assert!(rig.try_add(next).await.unwrap_err().contains("one at a time"));
    rig.add(slow).await;
    rig.add(next).await;
    assert_eq!(rig.try_add(next).await, Ok(VoterChange::Needless));
    assert!(rig.describe().await.voters.iter().all(|voter| voter.feature_level == Some(FEATURE_LEVEL)));
    rig.stop(0).await;
    assert!(rig.settled().await.topic_named("meanwhile").is_some());
}

#[tokio::test]
async fn a_wiped_voter_is_removed_and_then_added_under_either_directory_id() {
    let mut rig = Rig::new(3).started().await;
    Broker::join(&rig, 10).await.create("kept").await;
    for directory in [rig.nodes[0].directory, DirectoryId::random()] {
        rig.settled().await;
        rig.stop(0).await;
        std::fs::remove_dir_all(rig.files(0)).unwrap();
        rig.nodes[0].directory = directory;
        rig.start(0).await;
        assert!(rig.try_add(0).await.unwrap_err().contains("remove it first"));
        assert_eq!(rig.remove(0).await, Ok(VoterChange::Committed));
        rig.add(0).await;
        assert_eq!(rig.describe().await.voters[0].member.directory, Some(directory));
        assert!(rig.settled().await.topic_named("kept").is_some());
    }
}

#[tokio::test]
async fn no_removal_leaves_the_quorum_without_a_live_majority_or_without_a_voter() {
    let mut rig = Rig::new(3).started().await;
    rig.settled().await;
    let leader = rig.leader().await;
    let (dead, other) = ((leader + 1) % 3, (leader + 2) % 3);
    rig.stop(dead).await;
    for id in [leader, other] {
        let why = rig.remove(id).await.unwrap_err();
        assert!(why.contains("1 of 2 voters") && why.contains(&format!("controller {dead}")), "{why}");
    }
    rig.remove(dead).await.unwrap();
    assert!(rig.try_add(dead).await.unwrap_err().contains("must be running"));
    rig.remove(leader).await.unwrap();
    assert_eq!(rig.voter_ids().await, [other as i32]);
    rig.waits_saying(leader, "was removed").await;
    assert!(rig.remove(other).await.unwrap_err().contains("last voter"));
}

#[tokio::test]
async fn a_removed_voter_that_returns_disturbs_nothing_and_can_be_added_again() {
    let mut rig = Rig::new(3).started().await;
    rig.settled().await;
    rig.stop(0).await;
    rig.remove(0).await.unwrap();
    let term = rig.describe().await.term;
    rig.start(0).await;
    rig.waits_saying(0, "was removed").await;
    assert_eq!(rig.describe().await.term, term);
    rig.add(0).await;
    rig.settled().await;
    assert_eq!(rig.voter_ids().await, [0, 1, 2]);
}
