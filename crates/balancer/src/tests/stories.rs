use super::{GB, MB, TB, assert_notes, check, cluster, plan};
use crate::{Effect, Goal, Options, Snapshot, Verdict, survey};

/// Three brokers lead 100 partitions each, and send 1600, 780 and 420 MB/s. Rates fall with rank, as Zipf's law has it.
fn equal_counts() -> Snapshot {
    let mut snapshot = cluster("abc");
    let harmonic: f64 = (2..102).map(|rank| 1.0 / f64::from(rank)).sum();
    for (replicas, outbound) in [([1, 2, 3], 1600e6), ([2, 3, 1], 780e6), ([3, 1, 2], 420e6)] {
        for rank in 2..102 {
            let quarter = (outbound / harmonic / f64::from(rank) / 4.0) as u64;
            snapshot.add(&replicas, 2 * GB, quarter, 2 * quarter);
        }
    }
    snapshot
}

#[test]
fn equal_counts_with_uneven_traffic_take_a_few_leader_moves_and_no_copy() {
    let snapshot = equal_counts();
    let proposal = plan(&snapshot, Goal::Balance);
    assert_eq!(format!("{:.2}", proposal.before.outbound.unwrap()), "1.71");
    assert!(check::is_even(&check::after(&snapshot, &proposal)));
    // The five hottest come to 553 MB/s, and broker 1 must lose 573.
    assert_eq!(proposal.summary, "6 leader moves, copying nothing.");
    assert_eq!(proposal.partitions[0].replicas, [3, 1, 2]);
    assert_eq!(
        proposal.partitions[0].reason,
        "takes 191 MB/s off broker 1, whose outbound load is 1.71 times the mean"
    );
}

#[test]
fn large_replicas_are_evened_out_for_little_more_than_the_excess() {
    let mut snapshot = cluster("abcabc");
    for rank in 1..=300 {
        let replicas = [1, 2, 3].map(|first| if rank < 4 || (rank + first) % 2 == 0 { first } else { first + 3 });
        snapshot.add(&replicas, 480 * GB / rank as u64, 0, 0);
    }
    let proposal = plan(&snapshot, Goal::Balance);
    assert!(proposal.before.disk.unwrap() > 1.25 && check::is_even(&check::after(&snapshot, &proposal)));
    let held = Vec::from_iter(proposal.brokers.iter().map(|it| it.before.disk_bytes as f64));
    let top = 1.1 * held.iter().sum::<f64>() / 6.0;
    let excess: f64 = held.iter().map(|held| (held - top).max(0.0)).sum();
    assert!(
        (proposal.bytes_to_copy as f64) < 1.1 * excess && proposal.replica_moves < 20,
        "{excess}: {}",
        proposal.summary
    );
}

#[test]
fn an_idle_or_balanced_cluster_is_left_alone() {
    let mut snapshot = cluster("abc");
    (0..20).for_each(|_| _ = snapshot.add(&[1], 1000, 30, 60));
    assert_eq!(plan(&snapshot, Goal::Balance).summary, "Nothing to move: the cluster is idle.");
    assert_eq!(survey(&snapshot).verdict, Verdict::Idle);
    for (broker, tenths) in [(1, 108), (2, 100), (3, 92)] {
        (0..tenths).for_each(|_| _ = snapshot.add(&[broker], GB, MB, MB));
    }
    assert_eq!(plan(&snapshot, Goal::Balance).summary, "Nothing to move: the cluster is balanced.");
    assert_eq!(survey(&snapshot).verdict, Verdict::Balanced);
}

#[test]
fn one_hot_partition_is_named_and_the_other_brokers_are_evened_out_among_themselves() {
    let mut snapshot = cluster("abc");
    snapshot.add(&[1, 2, 3], GB, 0, 900 * MB);
    (0..20).for_each(|_| _ = snapshot.add(&[2, 3, 1], GB, 0, 15 * MB));
    let proposal = plan(&snapshot, Goal::Balance);
    assert_notes(&proposal, "impossible to balance outbound load: t-0 alone is 900 MB/s, 2.25 times");
    let outbound = Vec::from_iter(proposal.brokers.iter().map(|it| it.after.outbound_bytes_per_sec / MB));
    assert!(outbound == [900, 150, 150] || outbound == [900, 165, 135], "{outbound:?}");
}

#[test]
fn two_hot_partitions_and_nothing_else_are_kept_apart() {
    let mut snapshot = cluster("abc");
    (0..2).for_each(|_| _ = snapshot.add(&[1, 2, 3], GB, 0, 900 * MB));
    assert_eq!(plan(&snapshot, Goal::Balance).summary, "1 leader move, copying nothing.");
}

#[test]
fn leaders_are_exchanged_or_passed_on_where_no_single_move_helps() {
    let mut snapshot = cluster("ab");
    for (replicas, consume) in [([1, 2], 60), ([1, 2], 60), ([2, 1], 40), ([2, 1], 40)] {
        snapshot.add(&replicas, GB, 0, consume * MB);
    }
    assert_eq!(plan(&snapshot, Goal::BalanceLeaders).after.outbound, Some(1.0));

    let mut snapshot = cluster("abc");
    for (replicas, consume) in [([1, 2], 50), ([1, 2], 100), ([2, 3], 50), ([2, 1], 50), ([3, 2], 50)] {
        snapshot.add(&replicas, 0, 0, consume * MB);
    }
    assert_eq!(plan(&snapshot, Goal::BalanceLeaders).after.outbound, Some(1.0));
}

#[test]
fn replicas_are_exchanged_where_one_alone_would_upset_the_disks() {
    let mut snapshot = cluster("aa");
    for (broker, produce) in [(1, 10), (1, 10), (2, 1), (2, 1)] {
        snapshot.add(&[broker], 100 * GB, produce * MB, 0);
    }
    let proposal = plan(&snapshot, Goal::Balance);
    assert_eq!((proposal.replica_moves, proposal.after.inbound, proposal.after.disk), (2, Some(1.0), Some(1.0)));
}

#[test]
fn of_two_replicas_that_gain_alike_the_smaller_is_copied() {
    let mut snapshot = cluster("aa");
    snapshot.add(&[1], 40 * GB, 10 * MB, 0);
    snapshot.add(&[1], GB, 10 * MB, 0);
    [1, 2].into_iter().for_each(|broker| _ = snapshot.add(&[broker], TB, 0, 0));
    assert_eq!(plan(&snapshot, Goal::Balance).bytes_to_copy, GB);
}

#[test]
fn disks_are_evened_out_by_their_capacity() {
    let mut snapshot = cluster("aa");
    snapshot.brokers[1].disk_capacity_bytes = 12 * TB;
    (0..200).for_each(|index| _ = snapshot.add(&[1 + index % 2], 10 * GB, 0, 0));
    assert_eq!(plan(&snapshot, Goal::Balance).brokers[0].replicas_after, 54);
}

/// Broker 4 is new.
fn with_newcomer(racks: &str) -> Snapshot {
    let mut snapshot = cluster(racks);
    for index in 0..60 {
        snapshot.add(&[0, 1, 2].map(|nth| 1 + (index + nth) % 3), 10 * GB, MB, 2 * MB);
    }
    snapshot
}

#[test]
fn a_new_broker_is_filled_as_far_as_the_racks_allow() {
    let snapshot = with_newcomer("aaaa");
    let proposal = plan(&snapshot, Goal::Balance);
    assert!(check::is_even(&check::after(&snapshot, &proposal)));
    assert_eq!(proposal.brokers[3].replicas_after, 41);

    let proposal = plan(&with_newcomer("abca"), Goal::Balance);
    assert_eq!([1, 2].map(|at| proposal.brokers[at].replicas_after), [60, 60]);
    assert!(proposal.brokers[3].replicas_after >= 28 && proposal.after.outbound.unwrap() <= 1.1);
    assert_notes(&proposal, "would put two replicas in one rack");
    assert_notes(&plan(&snapshot, Goal::BalanceLeaders), "only copying replicas could change that");
}

#[test]
fn a_saturated_or_dead_broker_is_given_nothing() {
    let mut snapshot = with_newcomer("aaaa");
    snapshot.brokers[3].disk_busy = 0.9;
    let proposal = plan(&snapshot, Goal::Balance);
    assert_eq!(proposal.summary, "Nothing to move: the cluster is not balanced, but no move would help.");
    assert_notes(&proposal, "Broker 4's outbound load stays at 0.00 times the mean: broker 4 is saturated.");
    snapshot.brokers[3].down = true;
    assert_eq!(plan(&snapshot, Goal::Balance).summary, "Nothing to move: the cluster is balanced.");
}

#[test]
fn a_weeks_growth_must_fit_unless_retention_stops_it() {
    let mut snapshot = with_newcomer("aaaa");
    snapshot.partitions.iter_mut().for_each(|it| it.growth_bytes_per_sec = MB as i64);
    // Each grows to 615 GB, and 3400 may be used.
    let proposal = plan(&snapshot, Goal::Balance);
    assert_eq!(proposal.brokers[3].replicas_after, 5);
    assert_notes(&proposal, "615 GB more would take broker 4 past 85% of its disk, with 7 days of growth");
    let without_growth = crate::plan(&snapshot, &Goal::Balance, Options { growth_days: 0, ..Options::default() });
    assert_eq!(without_growth.unwrap().brokers[3].replicas_after, 41);

    for (retention_ms, retention_bytes) in [(Some(100_000_000), Some(-1)), (None, Some(100 * GB as i64))] {
        snapshot
            .partitions
            .iter_mut()
            .for_each(|it| (it.retention_ms, it.retention_bytes) = (retention_ms, retention_bytes));
        assert_eq!(plan(&snapshot, Goal::Balance).brokers[3].replicas_after, 34);
    }
}

#[test]
fn the_time_is_the_busiest_brokers_at_what_the_throttle_leaves_beside_new_records() {
    let at = |throttle| {
        let options = Options { bytes_per_second: Some(throttle), ..Options::default() };
        crate::plan(&with_newcomer("aaaa"), &Goal::Balance, options).unwrap()
    };
    assert_eq!(at(101 * MB).seconds, Some(4100));
    assert!(at(101 * MB).summary.ends_with("copying 410 GB in about 1 h 8 min at 101 MB/s."));
    assert_eq!(at(MB).seconds, None);
    assert_notes(&at(MB), "would never catch up: it is written at 1.00 MB/s");
}

#[test]
fn a_preferred_election_is_used_where_it_helps_and_forestalled_where_it_hurts() {
    let mut snapshot = with_newcomer("abc");
    assert_eq!(survey(&snapshot).preferred_election.effect, Effect::None);
    snapshot.partitions.iter_mut().filter(|it| it.replicas[0] == 3).for_each(|it| it.leader = Some(1));
    let election = survey(&snapshot).preferred_election;
    assert_eq!((election.effect, election.partitions), (Effect::Helps, 20));
    assert_eq!((election.outbound_now, election.outbound_after), (Some(2.0), Some(1.0)));
    let proposal = plan(&snapshot, Goal::Balance);
    assert!(proposal.leader_moves >= 18 && proposal.partitions.iter().all(|it| it.replicas == it.from));

    let mut snapshot = with_newcomer("abc");
    snapshot.partitions.iter_mut().for_each(|it| (it.leader, it.replicas) = (Some(it.replicas[0]), vec![1, 2, 3]));
    assert_eq!(survey(&snapshot).preferred_election.effect, Effect::Hurts);
    let after = check::after(&snapshot, &plan(&snapshot, Goal::Balance));
    assert!(check::is_even(&after) && survey(&after).preferred_election.effect == Effect::None);
}

#[test]
fn a_survey_has_counts_beside_loads_and_the_heaviest_partitions() {
    let mut snapshot = equal_counts();
    snapshot.partitions[250].size_bytes = 3 * GB;
    let survey = survey(&snapshot);
    assert_eq!(survey.verdict, Verdict::Unbalanced);
    assert!(survey.brokers.iter().all(|it| (it.leaders, it.replicas) == (100, 300)));
    assert_eq!(Vec::from_iter(survey.hottest.iter().take(5).map(|it| it.partition)), [0, 1, 2, 100, 3]);
    assert_eq!((survey.largest[0].partition, survey.largest.len()), (250, 10));
}
