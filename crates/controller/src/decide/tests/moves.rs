use super::*;

/// Brokers 1 to 6, and a partition on the first three.
fn cluster() -> (Cluster, PartitionId) {
    let (mut cluster, id) = Cluster::with_partition(3);
    (4..=6).for_each(|broker| cluster.start(broker, false));
    (cluster, id)
}

fn has_ended(cluster: &Cluster, id: PartitionId) -> bool {
    cluster.state(id).reassignment.is_none()
}

#[test]
fn a_move_adds_before_it_removes_and_keeps_a_leader_that_stays() {
    let (mut cluster, id) = cluster();
    cluster.reassign(id, Some(&[4, 5, 1])).unwrap();
    cluster.propose(id, &[1, 2, 3, 4]).unwrap();
    assert_eq!((cluster.replicas(id), cluster.state(id).leader_epoch.0), (vec![4, 5, 1, 2, 3], 0));

    cluster.propose(id, &[1, 2, 3, 4, 5]).unwrap();
    assert_eq!((cluster.replicas(id), cluster.lists(id)), (vec![4, 5, 1], "[4, 5, 1] [] []".into()));
    assert_eq!((cluster.leader(id), cluster.state(id).leader_epoch.0), (Some(1), 1));
    assert!(has_ended(&cluster, id) && cluster.image().has_departed(NodeId(2), id));
}

#[test]
fn a_removed_leader_hands_over_as_the_move_ends() {
    let (mut cluster, id) = cluster();
    cluster.reassign(id, Some(&[3, 2, 4])).unwrap();
    assert_eq!(cluster.leader(id), Some(1));
    cluster.propose(id, &[1, 2, 3, 4]).unwrap();
    assert_eq!((cluster.replicas(id), cluster.leader(id)), (vec![3, 2, 4], Some(3)));
}

#[test]
fn only_the_clusters_own_moves_carry_a_rate_and_elect_the_first_replica() {
    let (mut cluster, id) = cluster();
    cluster.reassign(id, Some(&[2, 1, 3])).unwrap();
    assert_eq!((cluster.replicas(id), cluster.leader(id), has_ended(&cluster, id)), (vec![2, 1, 3], Some(1), true));
    cluster.decider.start_move(id, &nodes(&[3, 2, 1]), None).unwrap();
    assert_eq!((cluster.leader(id), has_ended(&cluster, id)), (Some(3), true));

    cluster.decider.start_move(id, &nodes(&[4, 3, 2]), Some(1000)).unwrap();
    cluster.reassign(id, Some(&[4, 3, 2])).unwrap();
    assert_eq!(cluster.state(id).reassignment.as_ref().unwrap().bytes_per_second, Some(1000));
    cluster.propose(id, &[1, 2, 3, 4]).unwrap();
    assert_eq!((cluster.leader(id), has_ended(&cluster, id)), (Some(4), true));
}

#[test]
fn a_dead_broker_that_stays_or_goes_does_not_block_a_move() {
    for dead in [2, 3] {
        let (mut cluster, id) = cluster();
        cluster.kill(dead);
        cluster.reassign(id, Some(&[1, 2, 4])).unwrap();
        cluster.propose(id, &[1, 5 - dead, 4]).unwrap();
        assert_eq!((cluster.replicas(id), has_ended(&cluster, id)), (vec![1, 2, 4], true));
    }
}

#[test]
fn a_move_waits_rather_than_take_the_isr_below_its_minimum() {
    let (mut cluster, id) = cluster();
    cluster.propose(id, &[1]).unwrap();
    cluster.reassign(id, Some(&[4, 2, 3])).unwrap();
    cluster.propose(id, &[1, 4]).unwrap();
    assert_eq!(cluster.lists(id), "[4, 1] [] []");
    cluster.propose(id, &[1, 4, 2]).unwrap();
    assert_eq!((cluster.lists(id), has_ended(&cluster, id)), ("[4, 2] [] []".into(), true));
}

#[test]
fn the_minimum_follows_the_replica_count_once_all_that_stay_are_in_sync() {
    let (mut cluster, id) = cluster();
    cluster.propose(id, &[1, 3]).unwrap();
    cluster.reassign(id, Some(&[1, 2])).unwrap();
    assert_eq!((cluster.replicas(id), cluster.state(id).min_isr), (vec![1, 2, 3], 2));
    cluster.propose(id, &[1, 2, 3]).unwrap();
    assert_eq!((cluster.replicas(id), cluster.state(id).min_isr), (vec![1, 2], 1));

    cluster.reassign(id, Some(&[1, 2, 5])).unwrap();
    assert_eq!(cluster.state(id).min_isr, 1);
    cluster.propose(id, &[1, 2, 5]).unwrap();
    assert_eq!(cluster.state(id).min_isr, 2);
}

#[test]
fn a_second_move_replaces_the_first_and_cancelling_restores_the_original_order() {
    let (mut cluster, id) = cluster();
    cluster.reassign(id, Some(&[4, 5, 3])).unwrap();
    cluster.propose(id, &[1, 2, 3, 4]).unwrap();
    cluster.reassign(id, Some(&[6, 3, 2])).unwrap();
    assert_eq!(cluster.replicas(id), [6, 3, 2, 4, 1], "broker 5 had not caught up, and goes at once");

    cluster.reassign(id, None).unwrap();
    assert_eq!((cluster.replicas(id), cluster.lists(id)), (vec![1, 2, 3], "[1, 2, 3] [] []".into()));
    assert_eq!(reason(cluster.reassign(id, None)), Reason::NoReassignmentInProgress);
}

#[test]
fn cancelling_never_removes_a_replica_that_the_committed_log_depends_on() {
    let (mut cluster, id) = cluster();
    cluster.reassign(id, Some(&[4, 5, 6])).unwrap();
    cluster.propose(id, &[1, 4]).unwrap();
    cluster.reassign(id, None).unwrap();
    assert_eq!((cluster.replicas(id), cluster.lists(id)), (vec![1, 2, 3, 4], "[1, 4] [] []".into()));

    cluster.kill(4);
    cluster.kill(1);
    cluster.start(1, false);
    cluster.start(4, true);
    assert_eq!((cluster.leader(id), has_ended(&cluster, id)), (Some(4), false));
    cluster.propose(id, &[4, 1, 2]).unwrap();
    assert_eq!((cluster.replicas(id), cluster.leader(id)), (vec![1, 2, 3], Some(1)));
}

#[test]
fn bad_moves_get_kafkas_errors_and_change_nothing() {
    let (mut cluster, id) = cluster();
    cluster.reassign(id, Some(&[4, 5, 6])).unwrap();
    cluster.propose(id, &[1, 4, 5]).unwrap();
    cluster.kill(1);
    cluster.decider.take_records();
    let cases = [
        ("u", 0, Some(nodes(&[1, 2, 3])), Reason::UnknownTopicOrPartition),
        ("t", -1, Some(nodes(&[1, 2, 3])), Reason::UnknownTopicOrPartition),
        ("t", 0, Some(nodes(&[])), Reason::InvalidReplicaAssignment),
        ("t", 0, Some(nodes(&[1, 2, 2])), Reason::InvalidReplicaAssignment),
        ("t", 0, Some(nodes(&[1, 2, 9])), Reason::InvalidReplicaAssignment),
        ("t", 0, Some(nodes(&[1, 2])), Reason::InvalidReplicationFactor),
        ("t", 0, None, Reason::InvalidReplicaAssignment),
    ];
    let moves = cases.iter().map(|(topic, index, to, _)| (topic.to_string(), *index, to.clone())).collect();
    let answers =
        cluster.decider.reassign(&Reassign { request: Uuid::nil(), moves, may_change_replication_factor: false });
    assert_eq!(Vec::from_iter(answers.into_iter().map(reason)), cases.map(|case| case.3));
    assert_eq!(cluster.decider.take_records(), []);
}

#[test]
fn a_repeated_cancel_succeeds_again_and_leaves_a_later_move_alone() {
    let (mut cluster, id) = cluster();
    cluster.reassign(id, Some(&[1, 2, 4])).unwrap();
    let cancel =
        Reassign { request: Uuid::nil(), moves: vec![("t".into(), 0, None)], may_change_replication_factor: true };
    assert_eq!(cluster.decider.reassign(&cancel), [Ok(())]);
    cluster.reassign(id, Some(&[1, 2, 5])).unwrap();
    assert_eq!((cluster.decider.reassign(&cancel), has_ended(&cluster, id)), (vec![Ok(())], false));
}

#[test]
fn an_unregistered_broker_loses_its_places_and_can_be_replaced() {
    let (mut cluster, id) = cluster();
    cluster.set(Configured::Broker(NodeId(1)), "log.roll.ms", "5").unwrap();
    cluster.unregister(1).unwrap();
    assert_eq!((cluster.leader(id), cluster.lists(id)), (Some(2), "[2, 3] [] []".into()));
    assert!(cluster.image().broker_settings(Some(NodeId(1))).is_empty());
    assert_eq!(reason(cluster.unregister(1)), Reason::BrokerIdNotRegistered);

    cluster.reassign(id, Some(&[2, 3, 4])).unwrap();
    cluster.propose(id, &[2, 3, 4]).unwrap();
    assert_eq!(cluster.replicas(id), [2, 3, 4]);
}
