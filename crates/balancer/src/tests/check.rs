//! Judges a plan from the snapshot and the moves alone. It shares no code with the planner.

use std::collections::{BTreeMap, BTreeSet};

use super::{GB, MB, TB, cluster};
use crate::{BrokerSample, Goal, Options, PartitionSample, Proposal, ProposedMove, Snapshot};

fn broker(snapshot: &Snapshot, id: i32) -> &BrokerSample {
    snapshot.brokers.iter().find(|it| it.id == id).unwrap()
}

fn leader(snapshot: &Snapshot, it: &PartitionSample) -> Option<i32> {
    let mut candidates = it.leader.iter().chain(&it.replicas).copied();
    candidates.find(|id| !broker(snapshot, *id).down && !it.out_of_sync.contains(id))
}

fn in_a_week(it: &PartitionSample) -> f64 {
    let (size, growth) = (it.size_bytes as f64, it.growth_bytes_per_sec.max(0) as f64);
    let mut grown = size + growth * 604_800.0;
    if let Some(ms @ 0..) = it.retention_ms {
        grown = grown.min(growth.max(it.produce_bytes_per_sec as f64) * ms as f64 / 1000.0);
    }
    if let Some(bytes @ 0..) = it.retention_bytes {
        grown = grown.min(bytes as f64);
    }
    grown.max(size)
}

fn positions(snapshot: &Snapshot) -> BTreeMap<(&str, i32), usize> {
    snapshot.partitions.iter().enumerate().map(|(at, it)| ((it.topic.as_str(), it.partition), at)).collect()
}

/// The snapshot as it is once the plan has been carried out.
pub fn after(snapshot: &Snapshot, proposal: &Proposal) -> Snapshot {
    let (mut after, positions) = (snapshot.clone(), positions(snapshot));
    for step in &proposal.partitions {
        let it = &mut after.partitions[positions[&(step.topic.as_str(), step.partition)]];
        (it.replicas, it.leader) = (step.replicas.clone(), None);
        it.out_of_sync.retain(|id| step.replicas.contains(id));
    }
    after
}

/// Outbound, inbound and disk: each staying broker's multiple of the mean. An idle load has none.
pub fn ratios(snapshot: &Snapshot) -> [Vec<f64>; 3] {
    let staying = snapshot.brokers.iter().filter(|it| !it.down && !it.cordoned);
    let mut loads = BTreeMap::from_iter(staying.map(|it| (it.id, [0.0; 3])));
    for it in &snapshot.partitions {
        let (produce, leader) = (it.produce_bytes_per_sec as f64, leader(snapshot, it));
        for id in &it.replicas {
            let Some([outbound, inbound, disk]) = loads.get_mut(id) else { continue };
            if leader == Some(*id) {
                *outbound += it.consume_bytes_per_sec as f64 + produce * (it.replicas.len() - 1) as f64;
            }
            *inbound += produce;
            *disk += it.size_bytes as f64;
        }
    }
    [(0, 1e4), (1, 1e4), (2, 1e7)].map(|(load, idle)| {
        let room = |id: &i32| if load == 2 { broker(snapshot, *id).disk_capacity_bytes as f64 } else { 1.0 };
        let total: f64 = loads.values().map(|it| it[load]).sum();
        let mean = total / loads.keys().map(room).sum::<f64>();
        let busy = loads.iter().filter(|_| total >= idle * loads.len() as f64);
        busy.map(|(id, it)| it[load] / room(id) / mean).collect()
    })
}

pub fn worst(snapshot: &Snapshot) -> [f64; 3] {
    ratios(snapshot).map(|ratios| ratios.into_iter().fold(0.0, f64::max))
}

pub fn is_even(snapshot: &Snapshot) -> bool {
    ratios(snapshot).iter().flatten().all(|ratio| (0.9..=1.1).contains(ratio))
}

/// No load's greatest ratio may rise, but within the tolerance.
pub fn no_worse(snapshot: &Snapshot, proposal: &Proposal) -> Result<(), String> {
    let (before, after) = (worst(snapshot), worst(&after(snapshot, proposal)));
    let is_worse = (0..3).any(|load| after[load] > before[load].max(1.1) + 1e-9);
    if is_worse { Err(format!("worse: {before:?} became {after:?}")) } else { Ok(()) }
}

pub fn hard_rules(snapshot: &Snapshot, proposal: &Proposal) -> Result<(), String> {
    let (mut used, mut positions) = (BTreeMap::<i32, f64>::new(), positions(snapshot));
    for it in &snapshot.partitions {
        it.replicas.iter().for_each(|id| *used.entry(*id).or_default() += in_a_week(it));
    }
    // Moves run at once, so one that does not wait cannot count on any earlier one having ended.
    let mut if_none_ends = used.clone();
    let racks = |ids: &[i32]| BTreeSet::from_iter(ids.iter().map(|id| &broker(snapshot, *id).rack)).len();
    let mut has_copied = false;
    for ProposedMove { topic, partition, replicas, from, bytes, waits_for_room, reason } in &proposal.partitions {
        let fail = |rule: &str| Err(format!("{rule}: {topic}-{partition} from {from:?} to {replicas:?}"));
        let Some(at) = positions.remove(&(topic.as_str(), *partition)) else { return fail("twice") };
        let it = &snapshot.partitions[at];
        let added = Vec::from_iter(replicas.iter().copied().filter(|id| !from.contains(id)));
        let removed = Vec::from_iter(from.iter().copied().filter(|id| !replicas.contains(id)));
        let new_leader = Some(replicas[0]).filter(|id| leader(snapshot, it) != Some(*id));
        let given = || added.iter().chain(&new_leader).map(|id| broker(snapshot, *id));
        // A rack may only be left along with its last broker, or with fewer replicas.
        let staying = snapshot.brokers.iter().filter(|it| !it.cordoned).map(|it| it.id);
        let staying = Vec::from_iter(staying.chain(replicas.iter().copied()));
        let least_racks = if replicas.len() < from.len() { 1 } else { racks(from).min(racks(&staying)) };

        if *from != it.replicas || BTreeSet::from_iter(replicas).len() != replicas.len() || reason.is_empty() {
            return fail("form");
        } else if *bytes != it.size_bytes * added.len() as u64 {
            return fail("bytes");
        } else if it.reassigning || leader(snapshot, it).is_none() || (from == replicas && new_leader.is_none()) {
            return fail("not to be moved");
        } else if given().any(|it| it.down || it.cordoned) || it.out_of_sync.contains(&replicas[0]) {
            return fail("absent");
        } else if given().any(|it| it.busy >= 0.85 || it.disk_busy >= 0.85) {
            return fail("saturated");
        } else if racks(replicas) < least_racks {
            return fail("rack");
        } else if added.is_empty() && has_copied {
            return fail("leaders first");
        }
        has_copied |= !added.is_empty();
        for id in added {
            let BrokerSample { disk_capacity_bytes, disk_other_bytes, .. } = broker(snapshot, id);
            let [used, if_none_ends] = [&mut used, &mut if_none_ends].map(|sums| {
                *sums.entry(id).or_default() += in_a_week(it);
                sums[&id]
            });
            let limit = 0.85 * disk_capacity_bytes.saturating_sub(*disk_other_bytes) as f64;
            if (if *waits_for_room { used } else { if_none_ends }) > limit + 1.0 {
                return fail("headroom");
            }
        }
        removed.into_iter().for_each(|id| *used.entry(id).or_default() -= in_a_week(it));
    }
    Ok(())
}

#[test]
fn the_checker_finds_each_planted_fault() {
    let mut snapshot = cluster("abaaaa");
    snapshot.add(&[1, 2], TB, MB, MB);
    snapshot.add(&[5, 2], 3 * TB, 0, MB);
    snapshot.add(&[6, 1], GB, 0, 5 * MB);
    (snapshot.brokers[2].down, snapshot.brokers[3].busy) = (true, 0.9);
    let moving = |replicas: &[i32]| {
        let (topic, replicas, reason) = ("t".into(), replicas.to_vec(), "planted".into());
        let step =
            ProposedMove { topic, partition: 0, replicas, from: vec![1, 2], bytes: TB, waits_for_room: true, reason };
        Proposal { partitions: vec![step], ..crate::plan(&snapshot, &Goal::Balance, Options::default()).unwrap() }
    };
    for (replicas, rule) in [([3, 2], "absent"), ([4, 2], "saturated"), ([5, 2], "headroom"), ([6, 6], "form")] {
        assert!(hard_rules(&snapshot, &moving(&replicas)).unwrap_err().starts_with(rule), "{rule}");
    }
    assert!(hard_rules(&snapshot, &moving(&[1, 6])).unwrap_err().starts_with("rack"));
    assert_eq!(hard_rules(&snapshot, &moving(&[6, 2])), Ok(()));
    assert!(no_worse(&snapshot, &moving(&[6, 2])).is_err());
}
