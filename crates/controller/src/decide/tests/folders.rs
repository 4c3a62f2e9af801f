use highwater_common::control::{ElectLeaders, Election};

use super::*;

#[test]
fn a_replica_in_a_failed_folder_neither_leads_nor_rejoins_until_its_broker_registers_again() {
    let (mut cluster, id) = Cluster::with_partition(3);
    cluster.fail_folder(1, id);
    assert_eq!((cluster.leader(id), ids(&cluster.state(id).offline)), (Some(2), vec![1]));
    cluster.decider.take_records();
    cluster.fail_folder(1, id);
    assert_eq!(cluster.decider.take_records(), []);
    assert_eq!(reason(cluster.propose(id, &[1, 2, 3])), Reason::IneligibleReplica);

    cluster.start(1, true);
    cluster.propose(id, &[1, 2, 3]).unwrap();
}

#[test]
fn an_eligible_replica_is_not_elected_by_the_heartbeat_that_reports_its_folder() {
    let (mut cluster, id) = Cluster::with_partition(3);
    (1..=3).for_each(|broker| cluster.kill(broker));
    cluster.fail_folder(3, id);
    assert_eq!((cluster.state(id).leader_epoch.0, cluster.lists(id)), (3, "[] [2] [3]".into()));
}

/// Brokers 2 and 3 are the last known replicas, and 3's folder has failed since.
fn leaderless(reports_first: bool) -> (Cluster, PartitionId) {
    let (mut cluster, id) = Cluster::with_partition(3);
    (1..=3).for_each(|broker| cluster.kill(broker));
    (1..=3).for_each(|broker| cluster.start(broker, false));
    if reports_first {
        cluster.report(3, id, &[(0, 9)]);
    }
    cluster.fail_folder(3, id);
    (cluster, id)
}

#[test]
fn an_election_waits_for_a_failed_folder_that_may_hold_the_best_log() {
    let (mut cluster, id) = leaderless(false);
    (1..=3).for_each(|broker| cluster.report(broker, id, &[(0, 5)]));
    cluster.pass(SESSION * 2, &[1, 2, 3]);
    assert_eq!((cluster.leader(id), cluster.lists(id)), (None, "[] [] [2, 3]".into()));

    cluster.start(3, false);
    cluster.report(3, id, &[(0, 9)]);
    assert_eq!(cluster.leader(id), Some(3));
}

#[test]
fn what_a_folder_held_before_it_failed_sets_the_bar_for_the_others() {
    for (end, leader, lists) in [(9, Some(2), "[2] [] [3]"), (8, None, "[] [] [2, 3]")] {
        let (mut cluster, id) = leaderless(true);
        cluster.report(1, id, &[(0, 5)]);
        cluster.report(2, id, &[(0, end)]);
        assert_eq!((cluster.leader(id), cluster.lists(id)), (leader, lists.into()));
    }
}

#[test]
fn an_unclean_election_passes_over_a_failed_folder() {
    let (mut cluster, id) = leaderless(true);
    cluster.report(1, id, &[(0, 5)]);
    cluster.report(2, id, &[(0, 6)]);
    cluster.decider.elect_leaders(cluster.now, &ElectLeaders { election: Election::Unclean, partitions: None });
    assert_eq!(cluster.leader(id), Some(2));
}

#[test]
fn a_clean_stop_counts_if_a_folder_was_added_and_not_if_one_was_dropped() {
    let (mut cluster, id) = Cluster::with_partition(1);
    cluster.start_with(1, true, |broker| broker.directories.insert(0, DirectoryId(Uuid::max())));
    assert_eq!(cluster.lists(id), "[1] [] []");
    cluster.start(1, true);
    assert_eq!(cluster.lists(id), "[] [] [1]");
}
