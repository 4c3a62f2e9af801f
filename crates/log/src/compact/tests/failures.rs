//! Passes that do not reach their end.

use std::path::Path;

use super::*;

const COMPACTED: &str = "2:c=1 5:d=2 6:a=3 7:b 8:e=1";

/// Three segments, each too large to merge.
fn dirty(seed: u64) -> Replica {
    let mut replica = Replica::seeded(seed, TopicConfig { segment_bytes: 250, ..compacted() });
    for batches in ["a=1, b=1, c=1", "a=2, d=1, d=2", "a=3, b, e=1"] {
        replica.segment(batches);
    }
    replica
}

#[test]
fn power_loss_at_any_step_loses_no_key_and_the_next_pass_finishes() {
    for operations in 0.. {
        let mut replica = dirty(operations);
        let before = table(&replica.rows());
        replica.disk.cut_power_after(operations);
        let finished = replica.try_pass().is_ok() && !replica.disk.is_down();
        replica.lose_power();
        assert_eq!(table(&replica.rows()), before, "after {operations} operations");
        replica.roll();
        replica.compact();
        assert_eq!(replica.shown(), COMPACTED, "after {operations} operations");
        if finished {
            return assert!(operations > 20);
        }
    }
}

#[test]
fn a_full_disk_at_any_write_leaves_the_log_and_its_folder_working() {
    let mut failures = 0;
    for writes in 0..20 {
        let mut replica = dirty(0);
        let (rows, files) = (replica.rows(), replica.files());
        replica.disk.fail_write_after(writes);
        // The log tries a small file again, so not every failed write fails the pass.
        if let Err(error) = replica.try_pass() {
            assert!(matches!(&error, RewriteError::Fault(fault) if fault.is_full()), "{error}");
            failures += 1;
        }
        if writes == 0 {
            assert_eq!((&replica.rows(), replica.files()), (&rows, files));
        }
        assert_eq!((table(&replica.rows()), replica.dir.fault()), (table(&rows), None));
        replica.compact();
        assert_eq!(replica.shown(), COMPACTED);
    }
    assert!(failures >= 3, "each of the three segments is written");
}

#[test]
fn damage_below_the_start_does_not_hold_up_compaction() {
    let mut replica = Replica::new(compacted());
    replica.write("a=1");
    replica.segment("b=1 c=1");
    replica.segment("b=2");
    replica.disk.flip_byte(&Path::new(FOLDER).join(format!("{:020}.log", 0)), 65).unwrap();
    replica.log.advance_start(Offset(1));
    replica.log.plan_trim().unwrap().run().unwrap();
    replica.pass();
    assert_eq!(replica.shown(), "2:c=1 3:b=2");
}

#[test]
fn a_damaged_batch_is_reported_and_never_given_a_good_crc() {
    for is_clean in [false, true] {
        let mut replica = Replica::new(compacted());
        replica.segment("a=1 b=1");
        if is_clean {
            replica.pass();
        }
        replica.segment("a=2");
        let (path, files) = (Path::new(FOLDER).join(format!("{:020}.log", 0)), replica.files());
        // The value of b.
        replica.disk.flip_byte(&path, 77).unwrap();
        assert!(matches!(replica.try_pass(), Err(RewriteError::Damaged(_))));
        assert_eq!((replica.log.damage().len(), replica.files(), replica.dir.fault()), (1, files, None));

        replica.disk.flip_byte(&path, 77).unwrap();
        replica.reopen();
        replica.roll();
        replica.compact();
        assert_eq!(replica.shown(), "1:b=1 2:a=2");
    }
}

#[test]
fn a_cancelled_pass_keeps_its_swaps_and_leaves_no_file_behind() {
    let mut replica = dirty(0);
    let mut job = replica.plan();
    while job.step(1).unwrap() != CompactionStep::Swapped {}
    drop(replica.log.settle());
    let files = replica.files();
    while replica.files() == files {
        assert_eq!(job.step(1).unwrap(), CompactionStep::Working);
    }
    drop(job);
    assert_eq!((replica.files(), replica.log.cleaned().cleaned_to), (files, Offset(3)));
    replica.compact();
    assert_eq!(replica.shown(), COMPACTED);
}

#[test]
fn a_pass_that_a_truncation_overtakes_removes_nothing() {
    let mut replica = dirty(0);
    let mut job = replica.plan();
    while job.stats().keys == 0 {
        job.step(1).unwrap();
    }
    replica.log.truncate_to(Offset(3)).unwrap();
    assert!(matches!(finish(&mut replica.log, job, 1), Err(RewriteError::Stale)));
    assert_eq!(replica.shown(), "0:a=1 1:b=1 2:c=1");
}
