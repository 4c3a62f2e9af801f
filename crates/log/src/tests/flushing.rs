//! Syncs for `flush.messages` and `flush.ms`, and the budget for what a start has to check.

use parking_lot::Mutex;

use super::*;

#[test]
fn a_flush_is_due_by_count_or_by_the_age_of_the_oldest_unsynced_record() {
    let mut node = Node::with_batches(1);
    assert_eq!(node.log.flush_due_at(), None);
    node.configure(|config| (config.flush_messages, config.flush_ms) = (6, 500));
    node.log.append_as_leader(plain(), EPOCH, minutes_later(1)).unwrap();
    assert_eq!(node.log.flush_due_at(), Some(Timestamp(NOW.0 + 500)));
    node.append(1);
    assert_eq!(node.log.flush_due_at(), Some(Timestamp(0)));

    let flush = node.log.plan_flush().unwrap();
    node.log.append_as_leader(plain(), EPOCH, minutes_later(2)).unwrap();
    assert!(node.log.flush_due_at().is_none() && node.log.plan_flush().is_none());
    node.log.finish_flush(flush.run().unwrap());
    assert_eq!(
        (node.log.synced_end(), node.log.flush_due_at()),
        (Offset(6), Some(Timestamp(minutes_later(2).0 + 500)))
    );
}

#[test]
fn the_first_flush_makes_a_new_log_durable_and_a_later_one_is_one_sync() {
    for seed in 0..20 {
        let mut node = Node::open(&blank_disk(seed)).unwrap();
        let flush = |node: &mut Node| {
            let done = node.log.plan_flush().unwrap().run().unwrap();
            node.log.finish_flush(done);
        };
        node.append(5);
        flush(&mut node);
        node.append(3);
        assert_eq!(node.cost(flush), 1);
        node.disk.cut_power();
        node.reopen();
        assert_eq!(node.log.end(), Offset(16));
    }
}

#[test]
fn a_flush_that_a_truncation_has_overtaken_counts_for_nothing() {
    let mut node = Node::with_batches(3);
    let done = node.log.plan_flush().unwrap().run().unwrap();
    node.log.truncate_to(Offset(2)).unwrap();
    node.append(2);
    node.log.finish_flush(done);
    assert!(node.log.synced_end() <= Offset(2) && node.log.plan_flush().is_some());
}

#[test]
fn a_failed_flush_fails_the_folder() {
    let mut node = Node::with_batches(1);
    node.disk.fail_sync_after(0);
    let fault = node.log.plan_flush().unwrap().run().unwrap_err();
    assert_eq!((node.dir.fault(), node.log.synced_end()), (Some(&fault), Offset(0)));
    assert_eq!(node.stop_cleanly(), Err(fault));
}

#[test]
fn however_much_is_written_to_however_many_logs_a_start_checks_no_more_than_the_budget() {
    let (Node { disk, dir, .. }, budget) = (Node::with_batches(0), 100 * BATCH as u64);
    dir.set_unsaved_budget(budget);
    let new = |index| dir.new_log(partition(index), "orders".into(), config(1 << 30, 4096));
    let (mut logs, mut upkeeps) = ((0..40).map(new).collect::<Vec<_>>(), [0; 40]);
    for round in 0..2000 {
        logs[if round < 40 { round } else { round % 4 }].append_as_leader(plain(), EPOCH, NOW).unwrap();
        for (log, count) in logs.iter_mut().zip(&mut upkeeps) {
            if let Some(upkeep) = log.upkeep() {
                log.finish_upkeep(upkeep.run().unwrap());
                *count += 1;
            }
        }
        assert!(!dir.is_over_budget());
    }
    assert!(upkeeps[4..] == [0; 36], "the logs with the least are synced: {upkeeps:?}");
    let unsaved = dir.unsaved_bytes();
    drop(logs);
    assert_eq!(dir.unsaved_bytes(), 0);

    let reports = Mutex::new(Vec::new());
    let logs = scan(&disk).unwrap().recover_with(3, &|progress| reports.lock().push(progress)).unwrap().logs;
    assert_eq!(logs.iter().map(|(log, _)| log.end().0).sum::<i64>(), 4000);
    let reports = reports.into_inner();
    assert!(reports.iter().map(|progress| progress.logs_done).eq(0..=40));
    assert_eq!(
        reports[40],
        RecoveryProgress { logs_done: 40, logs_total: 40, bytes_done: unsaved, bytes_total: unsaved }
    );
}
