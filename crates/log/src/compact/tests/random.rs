//! Random stories, checked against the list of every record that was written.

use std::collections::BTreeSet;

use highwater_common::ProducerId;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// `COMPACTION_SEEDS=5000` makes a longer search.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("COMPACTION_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn tiny(seed: u64, rng: &mut ChaCha8Rng) -> Replica {
    let config = TopicConfig {
        segment_bytes: rng.random_range(170..700),
        index_interval_bytes: rng.random_range(0..200),
        delete_retention_ms: *[0, DELETE_RETENTION_MS].choose(rng).unwrap(),
        ..compacted()
    };
    Replica { map_bytes: *[0, 64, 128, 4096].choose(rng).unwrap(), ..Replica::seeded(seed, config) }
}

/// Writes one batch of a few keys, and gives its records.
fn write_some(replica: &mut Replica, rng: &mut ChaCha8Rng) -> Vec<Row> {
    let records: Vec<_> = (0..rng.random_range(1..5))
        .map(|_| match (rng.random_range(0..12), rng.random_bool(0.3)) {
            (key, true) => format!("k{key}"),
            (key, false) => format!("k{key}={}", rng.random::<u16>()),
        })
        .collect();
    let mut builder = BatchBuilder::new(*[Codec::None, Codec::None, Codec::Snappy].choose(rng).unwrap());
    if rng.random_bool(0.1) {
        builder = builder.producer(ProducerId(rng.random_range(0..i64::MAX)), 0, 0);
    }
    let appended = replica.write_with(builder, &records.join(" "));
    rows_of(&replica.bytes_from(appended.base))
}

/// Checks that the replica holds only records of `written`, each key's latest value among them, and no more than one
/// record of a key below `cleaned_to`. A record may be missing only if one below `committed` replaces it.
fn check(replica: &Replica, written: &[Row], committed: Offset, seed: u64) {
    let (rows, (start, end)) = (replica.rows(), (replica.log.start(), replica.log.end()));
    assert!(rows.is_sorted_by(|a, b| a.offset < b.offset), "seed {seed}");
    let by_offset: BTreeMap<_, _> = written.iter().map(|row| (row.offset, row)).collect();
    assert!(rows.iter().all(|row| by_offset.get(&row.offset) == Some(&row)), "seed {seed}");

    let present: BTreeSet<_> = rows.iter().map(|row| row.offset).collect();
    let mut replaced = BTreeSet::new();
    for row in written.iter().rev().filter(|row| row.offset >= start) {
        let may_go = row.offset < committed && (!replaced.insert(&row.key) || row.value.is_none());
        assert!(may_go || row.offset >= end || present.contains(&row.offset), "seed {seed}: {row:?} is lost");
    }
    if written.last().is_none_or(|last| last.offset < end) {
        assert_eq!(table(&rows), table(written.iter().filter(|row| row.offset >= start)), "seed {seed}");
    }

    let mut keys = BTreeSet::new();
    let mut clean = rows.iter().filter(|row| row.offset < replica.log.cleaned().cleaned_to);
    assert!(clean.all(|row| keys.insert(&row.key)), "seed {seed}: a key is twice below cleaned_to");
}

/// Once all is committed and every horizon has passed, only the latest values are left.
fn check_at_rest(replica: &mut Replica, written: &[Row], seed: u64) {
    replica.roll();
    replica.removable_below = EVERYWHERE;
    for _ in 0..2 {
        replica.compact();
        replica.wait(100 * DELETE_RETENTION_MS);
    }
    check(replica, written, EVERYWHERE, seed);
    assert_eq!(replica.rows().len(), table(&replica.rows()).len(), "seed {seed}: {}", replica.shown());
}

/// Takes a few steps of the pass, and starts one if none is under way.
fn work(replica: &mut Replica, job: &mut Option<Compaction>, high_watermark: Offset, rng: &mut ChaCha8Rng) {
    let limits = CompactionLimits { high_watermark, ..replica.limits() };
    *job = job.take().or_else(|| replica.log.plan_compaction(limits, replica.map_bytes, rng.random()));
    for _ in 0..rng.random_range(1..25) {
        let Some(step) = job.as_mut().map(|job| job.step(rng.random_range(0..400))) else { break };
        if rng.random() {
            drop(replica.log.settle());
        }
        match step {
            Ok(CompactionStep::Working | CompactionStep::Swapped) => {}
            Ok(CompactionStep::Done) | Err(RewriteError::Stale) => *job = None,
            Err(_) if replica.disk.is_down() => *job = None,
            Err(error) => panic!("{error}"),
        }
    }
    drop(replica.log.settle());
}

/// Stops the process or the machine at some operation of a pass.
fn crash(replica: &mut Replica, job: &mut Option<Compaction>, high_watermark: Offset, rng: &mut ChaCha8Rng) {
    let loses_power = rng.random();
    match loses_power {
        true => replica.disk.cut_power_after(rng.random_range(0..40)),
        false => replica.disk.kill_after(rng.random_range(0..40)),
    }
    work(replica, job, high_watermark, rng);
    *job = None;
    if loses_power { replica.lose_power() } else { replica.reopen() }
}

#[test]
fn whatever_happens_to_a_log_each_key_keeps_its_latest_value() {
    let mut removed = 0;
    for seed in seeds(20) {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let (mut replica, mut job) = (tiny(seed, rng), None);
        let (mut written, mut committed) = (Vec::<Row>::new(), Offset(0));
        for _ in 0..120 {
            match rng.random_range(0..20) {
                0..8 => written.extend(write_some(&mut replica, rng)),
                8..10 => {
                    // Only what is durable commits here, so that a power cut takes no committed record.
                    committed = committed.max(replica.log.synced_end());
                    replica.removable_below = Offset(rng.random_range(0..=committed.0 + 10));
                }
                10..15 => work(&mut replica, &mut job, committed, rng),
                15 => replica.wait(rng.random_range(0..2 * DELETE_RETENTION_MS)),
                16 => crash(&mut replica, &mut job, committed, rng),
                17 => {
                    replica.log.truncate_to(Offset(rng.random_range(committed.0..=replica.log.end().0))).unwrap();
                    replica.epoch = LeaderEpoch(replica.epoch.0 + 1);
                    keep_up(&mut replica.log).unwrap();
                }
                18 if rng.random_bool(0.3) => {
                    replica.log.advance_start(Offset(rng.random_range(0..=committed.0)));
                    while let Some(trim) = replica.log.plan_trim() {
                        trim.run().unwrap();
                        drop(replica.log.settle());
                    }
                }
                _ => replica.roll(),
            }
            assert!(replica.log.end() >= committed, "seed {seed}");
            written.retain(|row| row.offset < replica.log.end());
            check(&replica, &written, committed, seed);
        }
        drop(job);
        removed += written.iter().filter(|row| row.offset >= replica.log.start()).count() - replica.rows().len();
        check_at_rest(&mut replica, &written, seed);
    }
    assert!(removed > 200, "only {removed} records were removed along the way");
}

/// Three replicas that fetch, lead and compact at their own times. Gives how many end with a deleted key.
fn replicas_with_a_deleted_key(seed: u64, waits_for_all: bool) -> usize {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let (mut replicas, mut jobs) = ([0, 1, 2].map(|nth| tiny(3 * seed + nth, rng)), [None, None, None]);
    let (mut written, mut leader, mut away) = (Vec::new(), 0, 2);
    let follow = |replicas: &mut [Replica; 3], follower: usize, leader: usize| {
        if let Ok([follower, leader]) = replicas.get_disjoint_mut([follower, leader]) {
            follower.follow(leader);
        }
    };
    for _ in 0..200 {
        let nth = rng.random_range(0..3);
        let end = replicas[nth].log.end();
        match rng.random_range(0..40) {
            0..10 => {
                written.extend(write_some(&mut replicas[leader], rng));
                // All that is written commits, and so it must outlast a crash.
                replicas[leader].roll();
            }
            10..14 => replicas.iter_mut().for_each(|replica| replica.wait(DELETE_RETENTION_MS)),
            14 => away = (leader + rng.random_range(1..3)) % 3,
            _ if nth == away => {}
            15..21 => {
                follow(&mut replicas, nth, leader);
                replicas[nth].roll();
            }
            21..23 => {
                follow(&mut replicas, nth, leader);
                replicas[nth].roll();
                (replicas[nth].epoch, leader) = (LeaderEpoch(replicas[leader].epoch.0 + 1), nth);
            }
            23 => crash(&mut replicas[nth], &mut jobs[nth], end, rng),
            _ => {
                let least = replicas.iter().map(|replica| replica.log.cleaned().cleaned_to).min().unwrap();
                replicas[nth].removable_below = if waits_for_all { least } else { EVERYWHERE };
                work(&mut replicas[nth], &mut jobs[nth], end, rng);
            }
        }
        if waits_for_all {
            check(&replicas[nth], &written, EVERYWHERE, seed);
        }
    }
    (0..3).for_each(|nth| follow(&mut replicas, nth, leader));
    replicas.iter().filter(|replica| table(&replica.rows()) != table(&written)).count()
}

#[test]
fn replicas_that_compact_at_different_times_never_bring_a_deleted_key_back() {
    seeds(8).for_each(|seed| assert_eq!(replicas_with_a_deleted_key(seed, true), 0, "seed {seed}"));
}

#[test]
fn they_do_if_a_tombstone_waits_for_its_horizon_alone() {
    assert!((0..100).any(|seed| replicas_with_a_deleted_key(seed, false) > 0));
}
