use highwater_common::NodeId;

use super::{GB, MB, TB, check, cluster, plan, refusal};
use crate::{Assignment, Goal};

fn factor(factor: u16) -> Goal {
    Goal::ReplicationFactor { topic: "t".into(), factor }
}

fn given(moves: &[(i32, &[i32])]) -> Goal {
    let assignment = |(partition, replicas): &(i32, &[i32])| Assignment {
        topic: "t".into(),
        partition: *partition,
        replicas: replicas.to_vec(),
        from: None,
    };
    Goal::Given(moves.iter().map(assignment).collect())
}

#[test]
fn a_drained_brokers_replicas_stay_in_its_rack_and_are_shared_out_even_if_they_are_empty() {
    for (size, rate) in [(GB, MB), (0, 0)] {
        let mut snapshot = cluster("abaab");
        (0..20).for_each(|_| _ = snapshot.add(&[1, 2], size, rate, rate));
        let proposal = plan(&snapshot, Goal::Drain(NodeId(1)));
        assert_eq!(Vec::from_iter(proposal.brokers.iter().map(|it| it.replicas_after)), [0, 20, 10, 10, 0]);
        assert!(proposal.brokers[1..4].iter().all(|it| (6..=8).contains(&it.leaders_after)), "{:#?}", proposal.brokers);
    }
}

#[test]
fn a_dead_broker_is_drained_from_the_other_replicas() {
    let mut snapshot = cluster("aaa");
    snapshot.add(&[1, 2], GB, 0, 0);
    snapshot.brokers[0].down = true;
    assert_eq!(plan(&snapshot, Goal::Drain(NodeId(1))).partitions[0].replicas, [2, 3]);
    snapshot.add(&[1], GB, 0, 0);
    assert_eq!(refusal(&snapshot, Goal::Drain(NodeId(1))), "t-1 has no leader to copy from");
}

#[test]
fn a_drain_that_would_break_a_hard_rule_is_refused_with_the_cause() {
    let mut snapshot = cluster("ab");
    snapshot.add(&[1, 2], TB, 0, 0);
    let drain = |snapshot: &_| refusal(snapshot, Goal::Drain(NodeId(1)));
    assert!(drain(&snapshot).starts_with("t-0 needs 2 replicas, and there would be 1 broker"));
    assert_eq!(refusal(&snapshot, Goal::Drain(NodeId(9))), "there is no broker 9");

    snapshot.brokers = cluster("abab").brokers;
    snapshot.brokers[2].down = true;
    assert_eq!(drain(&snapshot), "no broker can take a replica of t-0: broker 3 is down");
    (snapshot.brokers[2].down, snapshot.brokers[2].disk_other_bytes) = (false, 3 * TB);
    assert!(drain(&snapshot).ends_with("1.00 TB more would take broker 3 past 85% of its disk"));
}

#[test]
fn a_replication_factor_grows_into_new_racks_and_shrinks_without_losing_one_or_a_leader() {
    let mut snapshot = cluster("aabbcc");
    (0..12).for_each(|index| _ = snapshot.add(&[1 + index % 6], GB, MB, 0));
    let grown = check::after(&snapshot, &plan(&snapshot, factor(4)));
    let shrunk = check::after(&grown, &plan(&grown, factor(3)));
    for (before, after) in snapshot.partitions.iter().zip(&shrunk.partitions) {
        let mut racks = Vec::from_iter(after.replicas.iter().map(|id| (id - 1) / 2));
        racks.sort_unstable();
        assert_eq!((racks, after.replicas[0]), (vec![0, 1, 2], before.replicas[0]));
    }
    assert_eq!(plan(&shrunk, factor(3)).summary, "Nothing to move: t has a replication factor of 3 already.");
    assert!(refusal(&shrunk, factor(7)).ends_with("needs 7 replicas, and there would be 6 brokers: add a broker"));
}

#[test]
fn given_moves_are_put_in_an_order_that_fits_or_refused() {
    let mut snapshot = cluster("aaa");
    snapshot.add(&[1], 2 * TB, 0, 0);
    snapshot.add(&[2], 2 * TB, 0, 0);
    let proposal = plan(&snapshot, given(&[(0, &[2]), (1, &[3])]));
    let turns = Vec::from_iter(proposal.partitions.iter().map(|it| (it.partition, it.waits_for_room)));
    assert_eq!(turns, [(1, false), (0, true)]);
    assert!(refusal(&snapshot, given(&[(0, &[2]), (1, &[1])])).starts_with("t-0 cannot be moved in any order"));
}

#[test]
fn given_moves_are_held_to_the_hard_rules_and_to_what_they_were_made_for() {
    let mut snapshot = cluster("abab");
    snapshot.add(&[1, 2], GB, 0, 0);
    snapshot.brokers[3].busy = 0.9;
    for (goal, why) in [
        (given(&[(0, &[1, 3])]), "it is in 2 racks, and would be in 1"),
        (given(&[(0, &[1, 4])]), "broker 4 is saturated"),
        (given(&[(0, &[1, 9])]), "there is no broker 9"),
        (given(&[(0, &[])]), "replicas is empty"),
        (given(&[(0, &[2, 1]), (0, &[2, 1])]), "it is listed twice"),
    ] {
        assert_eq!(refusal(&snapshot, goal), format!("topic \"t\", partition 0: {why}"));
    }
    let stale = Assignment { topic: "t".into(), partition: 0, replicas: vec![3, 2], from: Some(vec![2, 1]) };
    assert!(refusal(&snapshot, Goal::Given(vec![stale])).contains("the plan is stale"));
}
