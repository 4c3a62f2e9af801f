//! What must hold for any cluster. `BALANCER_SEEDS` sets how many are generated.

use highwater_common::NodeId;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::{GB, MB, TB, check, cluster, plan};
use crate::{Assignment, Goal, Options, Snapshot};

/// A heavy tail: most are near 1, and a few are hundreds of times that.
fn skewed(random: &mut impl Rng, tail: f64) -> f64 {
    random.random_range(0.002..1.0f64).powf(-tail)
}

pub fn any_cluster(seed: u64) -> Snapshot {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let (brokers, racks) = (random.random_range(1..=9), random.random_range(1..=4));
    let mut snapshot = cluster(&String::from_iter((0..brokers).map(|at| (b'a' + at % racks) as char)));
    let (is_troubled, tail) = (random.random_bool(0.5), random.random_range(0.2..1.3));
    let [has_traffic, has_data, grows] = [0.85, 0.85, 0.5].map(|chance| u64::from(random.random_bool(chance)));
    let pulls = Vec::from_iter((1..=i32::from(brokers)).map(|id| (id, skewed(random, 0.7))));
    for _ in 0..random.random_range(0..70) {
        let factor = random.random_range(1..=3);
        let chosen = pulls.choose_multiple_weighted(random, factor, |it| it.1).unwrap();
        let replicas = Vec::from_iter(chosen.map(|it| it.0));
        let [size, produce, consume] =
            [GB * has_data, MB * has_traffic, MB * has_traffic].map(|unit| (unit as f64 * skewed(random, tail)) as u64);
        let it = snapshot.add(&replicas, size, produce, consume);
        it.growth_bytes_per_sec = grows as i64 * random.random_range(-1000..5000);
        it.retention_ms = random.random_bool(0.3).then_some(3_600_000);
        it.retention_bytes = random.random_bool(0.3).then_some(2 * GB as i64);
        if is_troubled {
            it.leader = replicas.choose(random).copied().filter(|_| random.random_bool(0.3));
            it.out_of_sync.extend(replicas.choose(random).filter(|_| random.random_bool(0.1)));
            it.reassigning = random.random_bool(0.01);
        }
    }
    // From disks that are over their limit to disks that are nearly empty.
    let grown: u64 = snapshot.partitions.iter().map(|it| it.size_after(7) * it.replicas.len() as u64).sum();
    let usual = (grown / u64::from(brokers)) as f64 * [1.1, 1.3, 1.6, 2.5, 10.0].choose(random).unwrap();
    for broker in &mut snapshot.brokers {
        broker.disk_capacity_bytes = (usual * [1.0, 1.0, 1.0, 2.0].choose(random).unwrap()) as u64 + GB;
        if is_troubled {
            (broker.down, broker.cordoned) = (random.random_bool(0.1), random.random_bool(0.05));
            (broker.busy, broker.disk_busy) = (random.random_range(0.0..0.93), random.random_range(0.0..0.9));
            broker.disk_other_bytes = random.random_range(0..broker.disk_capacity_bytes / 5);
        }
    }
    snapshot
}

pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("BALANCER_SEEDS").map_or(200, |seeds| seeds.parse().unwrap())
}

fn balancing_is_safe_and_final(goal: Goal) {
    let (mut moved, mut unfinished) = (0, 0);
    for seed in seeds() {
        let snapshot = any_cluster(seed);
        let proposal = crate::plan(&snapshot, &goal, Options::default()).unwrap();
        assert_eq!(check::hard_rules(&snapshot, &proposal), Ok(()), "seed {seed}");
        assert_eq!(check::no_worse(&snapshot, &proposal), Ok(()), "seed {seed}");
        assert!(goal == Goal::Balance || proposal.replica_moves == 0, "seed {seed}");

        let after = check::after(&snapshot, &proposal);
        for (told, found) in proposal.after.ratios().into_iter().zip(check::worst(&after)) {
            assert!((told.unwrap_or(0.0) - found).abs() < 1e-9, "seed {seed}: {told:?} is {found}");
        }
        let again = crate::plan(&after, &goal, Options::default()).unwrap();
        assert!(again.partitions.is_empty() || !proposal.complete, "seed {seed}: {:#?}", again.partitions);
        moved += u64::from(!proposal.partitions.is_empty());
        unfinished += u64::from(!proposal.complete);
    }
    assert!(moved > seeds().end / 2 && unfinished <= seeds().end / 200, "{moved} moved, {unfinished} unfinished");
}

#[test]
fn no_plan_breaks_a_hard_rule_or_makes_a_load_worse_and_a_second_one_is_empty() {
    balancing_is_safe_and_final(Goal::Balance);
}

#[test]
fn that_holds_for_leaders_alone_too() {
    balancing_is_safe_and_final(Goal::BalanceLeaders);
}

#[test]
fn a_plan_is_the_same_each_time_and_passes_its_own_review() {
    for snapshot in seeds().step_by(5).map(any_cluster) {
        let proposal = plan(&snapshot, Goal::Balance);
        assert_eq!(
            plan(&Snapshot::parse(&serde_json::to_string(&snapshot).unwrap()).unwrap(), Goal::Balance),
            proposal
        );
        let given = plan(&snapshot, Goal::Given(proposal.partitions.iter().map(Assignment::from).collect()));
        assert_eq!(check::after(&snapshot, &given), check::after(&snapshot, &proposal));
    }
}

#[test]
fn forced_moves_reach_their_goal_within_the_hard_rules_or_are_refused() {
    let mut reached = 0;
    for seed in seeds() {
        let (mut snapshot, factor) = (any_cluster(seed), 1 + seed as u16 % 3);
        if let Ok(proposal) =
            crate::plan(&snapshot, &Goal::ReplicationFactor { topic: "t".into(), factor }, Options::default())
        {
            assert_eq!(check::hard_rules(&snapshot, &proposal), Ok(()), "seed {seed}");
            assert!(
                check::after(&snapshot, &proposal).partitions.iter().all(|it| it.replicas.len() == usize::from(factor))
            );
            reached += 1;
        }
        if let Ok(proposal) = crate::plan(&snapshot, &Goal::Drain(NodeId(1)), Options::default()) {
            snapshot.brokers[0].cordoned = true;
            assert_eq!(check::hard_rules(&snapshot, &proposal), Ok(()), "seed {seed}");
            assert!(check::after(&snapshot, &proposal).partitions.iter().all(|it| !it.replicas.contains(&1)));
            reached += 1;
        }
    }
    assert!(reached > seeds().end / 2, "{reached}");
}

/// Three replicas in three racks. Low ids get more than their share, and the last `empty` brokers nothing.
fn roomy_cluster(seed: u64, brokers: usize, empty: usize, partitions: usize) -> Snapshot {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut snapshot = cluster(&"abc".repeat(brokers / 3));
    snapshot.brokers.iter_mut().for_each(|broker| broker.disk_capacity_bytes = 40 * TB);
    for _ in 0..partitions {
        let mut replicas = [1, 2, 3]
            .map(|first| first + 3 * (random.random::<f64>().powf(1.5) * ((brokers - empty) / 3) as f64) as i32);
        replicas.rotate_left(random.random_range(0..5) % 3);
        let [size, produce, consume] = [GB, MB, 2 * MB].map(|unit| (unit as f64 * skewed(random, 0.55)) as u64);
        snapshot.add(&replicas, size, produce, consume);
    }
    snapshot
}

#[test]
fn a_cluster_with_room_and_no_giant_always_becomes_even() {
    for seed in 0..seeds().end / 20 {
        let snapshot = roomy_cluster(seed, 12, 3 * (seed as usize % 2), 400);
        assert!(!check::is_even(&snapshot));
        let proposal = plan(&snapshot, Goal::Balance);
        assert!(check::is_even(&check::after(&snapshot, &proposal)), "seed {seed}: {:#?}", proposal.notes);
    }
}

#[test]
fn a_large_cluster_becomes_even_with_few_of_its_replicas_moved() {
    let snapshot = roomy_cluster(1, 60, 3, 6000);
    let proposal = plan(&snapshot, Goal::Balance);
    assert!(proposal.complete && check::is_even(&check::after(&snapshot, &proposal)), "{:#?}", proposal.notes);
    assert!(proposal.replica_moves < 3 * 6000 / 10, "{}", proposal.summary);
}
