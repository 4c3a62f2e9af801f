//! The cleaner's speed and memory on a real disk, under `TMPDIR`.

use std::time::Instant;

use highwater_common::disk::OsDisk;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const KEYS: u64 = 5_000_000;
const LOG_BYTES: u64 = 2_000_000_000;
const BATCH_BYTES: usize = 16 << 10;

#[test]
#[ignore = "a benchmark: it needs --release and 3 GB of disk"]
fn two_gigabytes_with_five_million_keys() {
    let root = tempfile::tempdir().unwrap();
    let Recovered { dir, .. } = LogDir::scan(Arc::new(OsDisk), root.path(), OPTIONS).unwrap().recover().unwrap();
    let mut log = dir.new_log(partition(), "users".into(), Arc::new(compacted()));
    let (mut rng, mut records) = (ChaCha8Rng::seed_from_u64(1), 0);
    while log.size_bytes() < LOG_BYTES {
        let mut builder = plain();
        while builder.len_bytes() < BATCH_BYTES {
            // Every key once, and then at random, so that most batches lose some of their records.
            let key = if records < KEYS { records } else { rng.random_range(0..KEYS) };
            builder.push(START, Some(format!("key-{key:012}").as_bytes()), Some(&[b'v'; 100]), &[]);
            records += 1;
        }
        log.append_as_leader(validate(builder.finish(), &Rules::UNLIMITED).unwrap(), LeaderEpoch(1), START).unwrap();
    }
    log.roll();
    keep_up(&mut log).unwrap();

    let limits = CompactionLimits { now: START, high_watermark: log.end(), removable_below: EVERYWHERE };
    let began = Instant::now();
    let job = log.plan_compaction(limits, 128 << 20, rng.random()).unwrap();
    let stats = finish(&mut log, job, 4 << 20).unwrap();
    let (took, status) = (began.elapsed(), std::fs::read_to_string("/proc/self/status").unwrap_or_default());
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
    println!("{records} records in {took:.2?}, peak memory {peak}: {stats:?}");
    assert_eq!((stats.keys, stats.removed_records, log.cleaned().cleaned_to), (KEYS, records - KEYS, log.end()));
}
