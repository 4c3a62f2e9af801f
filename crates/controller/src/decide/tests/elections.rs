use super::*;

/// All three stop uncleanly, broker 1 while the others still made the minimum.
fn after_a_power_cut() -> (Cluster, PartitionId) {
    let (mut cluster, t) = Cluster::with_partition(3);
    (1..=3).for_each(|broker| cluster.kill(broker));
    (1..=3).for_each(|broker| {
        let request = cluster.registration(broker, false);
        cluster.register(&request).unwrap();
    });
    assert_eq!(cluster.lists(t), "[] [] [2, 3]");
    (cluster, t)
}

#[test]
fn only_replicas_dropped_below_the_minimum_stay_eligible() {
    let (mut cluster, t) = Cluster::with_partition(3);
    (1..=3).for_each(|broker| cluster.kill(broker));
    assert_eq!(cluster.lists(t), "[] [2, 3] []");
    assert_eq!((cluster.leader(t), cluster.state(t).leader_epoch), (None, LeaderEpoch(3)));
    cluster.start(1, true);
    assert_eq!(cluster.leader(t), None);
    cluster.start(3, true);
    assert_eq!((cluster.leader(t), cluster.lists(t).as_str()), (Some(3), "[3] [2] []"));
    cluster.propose(t, &[1, 3]).unwrap();
    assert_eq!(cluster.lists(t), "[1, 3] [] []");
}

#[test]
fn brokers_that_fall_silent_together_all_stay_eligible() {
    let (mut cluster, t) = Cluster::with_partition(3);
    cluster.pass(SESSION, &[]);
    assert_eq!((cluster.lists(t).as_str(), cluster.state(t).leader_epoch), ("[] [1, 2, 3] []", LeaderEpoch(1)));
}

#[test]
fn the_last_replica_standing_does_not_lead_again_after_an_unclean_stop() {
    let (mut cluster, t) = Cluster::with_partition(3);
    cluster.propose(t, &[1]).unwrap();
    cluster.start(1, false);
    assert_eq!((cluster.leader(t), cluster.lists(t).as_str()), (Some(2), "[2] [3] [1]"));
}

#[test]
fn a_fenced_broker_is_not_admitted() {
    let (mut cluster, t) = Cluster::with_partition(3);
    cluster.kill(3);
    assert_eq!(reason(cluster.propose(t, &[1, 2, 3])), Reason::IneligibleReplica);
}

#[test]
fn a_delayed_proposal_does_not_admit_a_restarted_broker() {
    let (mut cluster, t) = Cluster::with_partition(3);
    cluster.propose(t, &[1, 2]).unwrap();
    let delayed = cluster.proposal(t, &[1, 2, 3]);
    cluster.start(3, false);
    assert_eq!(reason(cluster.alter(&delayed)), Reason::IneligibleReplica);
}

#[test]
fn a_proposal_that_changes_nothing_voids_an_earlier_one() {
    let (mut cluster, t) = Cluster::with_partition(3);
    let delayed = cluster.proposal(t, &[1, 2]);
    cluster.propose(t, &[1, 2, 3]).unwrap();
    assert_eq!(reason(cluster.alter(&delayed)), Reason::InvalidUpdateVersion);
    assert_eq!(cluster.state(t).leader_epoch, LeaderEpoch(0));
}

#[test]
fn a_stale_or_malformed_proposal_changes_nothing() {
    let (mut cluster, t) = Cluster::with_partition(3);
    cluster.propose(t, &[1, 2]).unwrap();
    cluster.decider.take_records();
    type Spoil = fn(&mut AlterIsr);
    let cases: [(Spoil, Reason); 9] = [
        (|request| request.epoch.0 += 1, Reason::StaleBrokerEpoch),
        (|request| (request.broker, request.epoch) = (NodeId(2), BrokerEpoch(2)), Reason::InvalidRequest),
        (|request| request.proposals[0].leader_epoch.0 -= 1, Reason::FencedLeaderEpoch),
        (|request| request.proposals[0].partition.index = -1, Reason::UnknownTopicOrPartition),
        (|request| request.proposals[0].partition.topic = TopicId(Uuid::max()), Reason::UnknownTopicId),
        (|request| request.proposals[0].keep.retain(|id| id.0 != 1), Reason::InvalidRequest),
        (|request| request.proposals[0].keep.push(NodeId(3)), Reason::InvalidRequest),
        (|request| request.proposals[0].keep.push(NodeId(2)), Reason::InvalidRequest),
        (|request| request.proposals[0].admit.push((NodeId(9), BrokerEpoch(1))), Reason::InvalidRequest),
    ];
    for (spoil, expected) in cases {
        let mut request = cluster.proposal(t, &[1, 2]);
        spoil(&mut request);
        assert_eq!(reason(cluster.alter(&request)), expected, "{request:?}");
    }
    assert_eq!(cluster.decider.take_records(), []);
}

#[test]
fn the_best_log_waits_for_every_last_known_replica_however_long() {
    let (mut cluster, t) = after_a_power_cut();
    cluster.report(1, t, &[(0, 40)]);
    cluster.report(2, t, &[(0, 500)]);
    cluster.pass(SESSION * 3, &[1, 2]);
    assert_eq!(cluster.leader(t), None);
    cluster.report(3, t, &[(0, 90), (1, 100)]);
    assert_eq!((cluster.leader(t), cluster.lists(t).as_str()), (Some(3), "[3] [] [2]"));
}

#[test]
fn a_report_counts_only_under_the_current_epochs() {
    let (mut cluster, t) = after_a_power_cut();
    cluster.report(2, t, &[(0, 100)]);
    cluster.start(2, false);
    cluster.report(1, t, &[]);
    cluster.report(3, t, &[(0, 90)]);
    cluster.beat(2, true, vec![LogReport { leader_epoch: LeaderEpoch(1), ..cluster.log_report(t, &[(0, 100)]) }]);
    assert_eq!(cluster.leader(t), None);
    cluster.report(2, t, &[(0, 50)]);
    assert_eq!(cluster.leader(t), Some(3));
}

#[test]
fn another_replica_wins_only_with_a_log_that_continues_the_best() {
    for (outsider, best, winner) in [
        (&[(0, 80), (2, 200)][..], &[(0, 100)][..], 2),
        (&[(0, 80), (2, 200)], &[(0, 80), (1, 100)], 2),
        (&[(0, 100), (2, 101)], &[(0, 100)], 1),
        (&[(0, 101)], &[(0, 100)], 1),
        (&[(0, 1)], &[], 1),
    ] {
        let (mut cluster, t) = after_a_power_cut();
        cluster.report(2, t, best);
        cluster.report(3, t, &[]);
        cluster.report(1, t, outsider);
        assert_eq!(cluster.leader(t), Some(winner), "{outsider:?} against {best:?}");
    }
}

#[test]
fn another_replica_is_waited_for_no_longer_than_a_session() {
    let (mut cluster, t) = after_a_power_cut();
    cluster.report(2, t, &[(0, 100)]);
    cluster.report(3, t, &[(0, 100)]);
    cluster.pass(SESSION - TICK, &[2, 3]);
    assert_eq!(cluster.leader(t), None);
    cluster.pass(TICK, &[2, 3]);
    assert_eq!(cluster.lists(t), "[2] [3] []");
}

#[test]
fn the_best_log_waits_for_its_broker_to_be_unfenced_unless_another_has_it_too() {
    for (third, leader) in [(90, None), (100, Some(3))] {
        let (mut cluster, t) = after_a_power_cut();
        cluster.beat(2, false, vec![cluster.log_report(t, &[(0, 100)])]);
        cluster.report(1, t, &[]);
        cluster.report(3, t, &[(0, third)]);
        cluster.pass(SESSION * 2, &[1, 3]);
        assert_eq!(cluster.leader(t), leader);
        cluster.beat(2, true, vec![]);
        assert_eq!(cluster.leader(t), leader.or(Some(2)));
    }
}

#[test]
fn a_second_crash_before_the_isr_regrows_waits_for_the_runner_up() {
    let (mut cluster, t) = after_a_power_cut();
    for (broker, end) in [(1, 10), (2, 101), (3, 100)] {
        cluster.report(broker, t, &[(0, end)]);
    }
    assert_eq!(cluster.leader(t), Some(2));
    cluster.start(2, false);
    cluster.report(2, t, &[(0, 50)]);
    cluster.report(1, t, &[(0, 10)]);
    cluster.pass(SESSION * 2, &[1, 2]);
    cluster.report(3, t, &[(0, 100)]);
    assert_eq!(cluster.leader(t), Some(3));
    cluster.propose(t, &[2, 3]).unwrap();
    assert_eq!(cluster.lists(t), "[2, 3] [] []");
}

#[test]
fn a_single_node_recovers_alone() {
    let (mut cluster, t) = Cluster::with_partition(1);
    cluster.start(1, false);
    cluster.report(1, t, &[(0, 7)]);
    assert_eq!((cluster.leader(t), cluster.state(t).leader_epoch), (Some(1), LeaderEpoch(2)));
}

#[test]
fn a_new_minimum_empties_the_elr_unless_there_is_no_leader() {
    let (mut cluster, t) = Cluster::with_partition(3);
    cluster.propose(t, &[1]).unwrap();
    let epoch = cluster.state(t).partition_epoch;
    cluster.start_with(4, false, |broker| broker.min_isr = Some(5));
    assert_eq!((cluster.state(t).min_isr, cluster.lists(t).as_str()), (3, "[1] [] [2, 3]"));
    assert!(cluster.state(t).partition_epoch > epoch);

    cluster.kill(1);
    cluster.start_with(4, true, |broker| broker.min_isr = Some(1));
    assert_eq!((cluster.state(t).min_isr, cluster.lists(t).as_str()), (1, "[] [1] [2, 3]"));
}

#[test]
fn the_default_minimum_is_the_greatest_that_any_node_asks_for() {
    let mut cluster = Cluster::with(Settings { min_isr: Some(2), ..settings() }, 0);
    for (broker, asked, default) in [(1, Some(1), 2), (2, Some(3), 3), (3, None, 3), (2, None, 2)] {
        cluster.start_with(broker, false, |registration| registration.min_isr = asked);
        assert_eq!(cluster.image().default_min_isr(), Some(default));
    }
    let mut topic = cluster.new_topic("t", placed(1, 3));
    topic.settings.insert("min.insync.replicas".into(), " 1".into());
    assert_eq!(cluster.submit(&topic).unwrap().min_isr, 1);
}
