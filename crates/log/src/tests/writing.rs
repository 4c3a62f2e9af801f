//! Appends, upkeep, deletion, faults, and what a log costs.

use std::sync::atomic::{AtomicBool, Ordering};

use highwater_common::disk::OsDisk;
use highwater_wire::batch::batches;
use parking_lot::Mutex;

use super::*;

#[test]
fn an_empty_log_costs_no_io_from_creation_to_deletion() {
    let mut node = Node::with_batches(0);
    let cost = node.cost(|node| {
        let mut log = node.dir.new_log(partition(1), "orders".into(), small());
        log.truncate_to(Offset(0)).unwrap();
        log.restart_at(Offset(0)).unwrap();
        log.expire(NOW);
        assert_eq!(log.append_as_follower(&[], EPOCH, NOW), Ok(0));
        assert_eq!(log.plan_time_search(TimeTarget::Greatest, Offset(0)).run(), Ok(None));
        log.close().unwrap();
        assert!(log.set_aside().unwrap().is_none() && log.delete().unwrap().is_none());
    });
    assert_eq!(cost, 0);
}

#[test]
fn open_files_are_bounded_and_idle_logs_hold_none() {
    let Node { disk, dir, .. } = Node::with_batches(0);
    let mut logs: Vec<_> = (0..20).map(|index| dir.new_log(partition(index), "orders".into(), small())).collect();
    for nth in (0..20).chain(0..20) {
        assert!(logs[nth].append_may_wait(BATCH));
        logs[nth].append_as_leader(plain(), EPOCH, NOW).unwrap();
        assert!(!logs[nth].append_may_wait(BATCH) && disk.open_files() <= OPTIONS.max_open_files);
    }
    logs.iter_mut().for_each(|log| log.expire(minutes_later(2)));
    assert_eq!(disk.open_files(), 0);
    assert!(logs.iter().all(|log| log.active.is_none() && log.segments[0].live_index.is_none() && !log.needs_upkeep()));
    assert!(size_of::<Log>() + size_of::<folder::Folder>() + size_of::<segment::Segment>() <= 704);
}

#[test]
fn an_idle_log_with_much_unsaved_is_saved_before_its_index_is_dropped() {
    let mut node = Node::with_batches(0);
    node.log.set_config(config(1 << 30, 4096));
    for _ in 0..20 {
        node.offer(valid(builder(Codec::None, &[5], &[0; 100_000]).finish())).unwrap();
    }
    node.log.expire(minutes_later(2));
    node.keep_up();
    assert!(node.log.segments[0].live_index.is_none());
    assert!(node.cost(|node| node.append(1)) < 10);
}

#[test]
fn the_index_has_the_configured_interval() {
    let mut node = Node::with_batches(0);
    node.log.set_config(config(1 << 30, 10 * BATCH as u32));
    node.append(101);
    assert_eq!(node.log.segments[0].live_index.as_ref().unwrap().len(), 10);
}

#[test]
fn a_follower_rolls_where_its_leader_did_and_otherwise_writes_once() {
    let (leader, mut follower) = (Node::with_batches(11), Node::with_batches(0));
    let bytes = read_all(&leader.log).unwrap();
    let (first, rest) = bytes.split_at(9 * BATCH);
    assert_eq!(follower.log.append_as_follower(first, EPOCH, NOW), Ok(first.len()));
    assert_eq!(follower.cost(|node| assert_eq!(node.log.append_as_follower(rest, EPOCH, NOW), Ok(rest.len()))), 1);
    assert_eq!(follower.names(FOLDER, ".log"), leader.names(FOLDER, ".log"));
    assert_eq!(read_all(&follower.log).unwrap(), bytes);
}

#[test]
fn a_follower_takes_nothing_of_a_fetch_with_an_unsound_batch() {
    let mut corrupt = stored(plain(), 4, 1);
    corrupt[BATCH - 2] ^= 1;
    let cases = [
        (corrupt, "CRC"),
        (stored(plain(), 3, 1), "starts at offset 3"),
        (stored(plain(), 2, 1), "starts at offset 2"),
        (stored(plain(), 4, 0), "cannot follow"),
        (stored(plain(), 4, 3), "was fetched in 2"),
        (vec![0; BATCH], "magic"),
    ];
    for (batch, cause) in cases {
        let mut log = Node::with_batches(1).log;
        let answer = log.append_as_follower(&[stored(plain(), 2, 1), batch].concat(), LeaderEpoch(2), NOW);
        assert!(matches!(&answer, Err(ReplicateError::Rejected(why)) if why.contains(cause)), "{answer:?}");
        assert_eq!(log.end(), Offset(2));
    }
}

#[test]
fn a_batch_larger_than_a_segment_is_refused_only_by_the_leader_of_an_ordinary_topic() {
    let (mut node, large) = (Node::with_batches(1), valid(builder(Codec::None, &[5], &[0; 1000]).finish()));
    assert_eq!(node.offer(large.clone()), Err(AppendError::LargerThanSegment));
    node.log.append_as_follower(&stored(large.clone(), 2, 1), EPOCH, NOW).unwrap();
    assert_eq!(node.log.end(), Offset(3));

    let (name, config) = (highwater_common::metadata::OFFSETS_TOPIC.into(), node.log.config().clone());
    let mut coordinators = node.log.folder.dir.new_log(partition(1), name, config);
    for end in [1, 2] {
        assert_eq!(coordinators.append_as_leader(large.clone(), EPOCH, NOW).unwrap().next, Offset(end));
    }
}

#[test]
fn a_failed_sync_is_not_retried_and_its_cached_pages_are_not_trusted() {
    let mut node = Node::stopped_with_batches(1);
    node.reopen();
    node.append(2);
    node.disk.fail_sync_after(0);
    assert_eq!(node.log.close().unwrap_err(), node.log.close().unwrap_err());
    node.reopen();
    assert_eq!(node.log.end(), Offset(2));
}

#[test]
fn upkeep_that_was_planned_before_a_truncation_writes_nothing() {
    let mut node = Node::with_batches(6);
    let upkeep = node.log.upkeep().unwrap();
    node.log.truncate_to(Offset(2)).unwrap();
    node.append(5);
    node.log.finish_upkeep(upkeep.run().unwrap());
    assert!(node.names(FOLDER, ".checkpoint").is_empty() && node.log.needs_upkeep());
}

#[test]
fn a_deleted_logs_name_is_free_at_once_and_its_jobs_leave_the_new_log_alone() {
    let mut node = Node::with_batches(6);
    let id = PartitionId { topic: "AAAAAAAAAAAAAAAAAAAAAQ".parse().unwrap(), index: 0 };
    let (upkeep, removal) = (node.log.upkeep().unwrap(), node.log.delete().unwrap().unwrap());
    assert_eq!((node.log.end(), node.log.last_epoch()), (Offset(0), None));
    node.log = node.dir.new_log(id, "orders".into(), small());
    node.append(1);
    drop(upkeep.run().unwrap());
    removal.run().unwrap();
    node.reopen();
    assert_eq!((node.log.id(), node.log.end()), (id, Offset(2)));
    assert_eq!((node.names(ROOT, ""), node.names(FOLDER, "").len()), (vec!["orders-0".to_owned()], 2));
}

#[test]
fn a_new_log_never_writes_into_anothers_folder() {
    let mut node = Node::with_batches(2);
    let mut twin = node.dir.new_log(partition(0), "orders".into(), small());
    assert!(matches!(twin.append_as_leader(plain(), EPOCH, NOW), Err(AppendError::Fault(_))));
    node.reopen();
    assert_eq!(node.log.end(), Offset(4));
}

#[test]
fn the_longest_topic_name_can_be_set_aside_and_deleted() {
    let mut node = Node::with_batches(0);
    node.log = node.dir.new_log(partition(99_999), "t".repeat(249).into(), small());
    for _ in 0..2 {
        node.append(1);
        node.log.set_aside().unwrap().unwrap();
    }
    node.append(1);
    let _never_run = node.log.delete().unwrap().unwrap();
    node.reopen();
    assert_eq!(node.names(ROOT, ""), [0, 1].map(|number| format!("{}-99999.{number}.aside", "t".repeat(200))));
}

#[test]
fn on_a_real_disk_reads_and_upkeep_race_truncations_and_see_only_sound_batches() {
    let root = tempfile::tempdir().unwrap();
    let open = || LogDir::scan(Arc::new(OsDisk), root.path(), OPTIONS).unwrap();
    let dir = open().recover().unwrap().dir;
    let (log, finished) =
        (Mutex::new(dir.new_log(partition(0), "orders".into(), config(600, 100))), AtomicBool::new(false));
    let repeat = |work: &dyn Fn()| {
        while !finished.load(Ordering::Relaxed) {
            work();
            std::thread::yield_now();
        }
    };
    let keep_up = || {
        let upkeep = log.lock().upkeep();
        upkeep.map(|upkeep| upkeep.run().unwrap()).into_iter().for_each(|done| log.lock().finish_upkeep(done));
    };
    let read = || {
        let plan = |log: &Log| log.plan_read(Offset((log.end().0 - 12).max(0)), log.end(), 500, true);
        let Some(plan) = plan(&log.lock()) else { return };
        match plan.resolve_unchecked(Wait::Yes).and_then(|slice| bytes_of(&slice.unwrap())) {
            Ok(bytes) => batches(&bytes).for_each(|batch| batch.unwrap().verify_crc().unwrap()),
            Err(error) => assert_eq!(error, ReadError::Truncated),
        }
    };
    let write = || {
        for round in 0..400 {
            let mut log = log.lock();
            let batch = valid(builder(Codec::None, &[5, 6], &vec![1; round % 37]).finish());
            let end = log.append_as_leader(batch, EPOCH, NOW).unwrap().next;
            if round % 20 == 19 {
                log.truncate_to(end + -14).unwrap();
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| repeat(&keep_up));
        scope.spawn(|| repeat(&read));
        let written = scope.spawn(write).join();
        finished.store(true, Ordering::Relaxed);
        written.unwrap();
    });
    let mut log = log.into_inner();
    dir.mark_clean(BrokerEpoch(7), vec![log.close().unwrap()]).unwrap();
    let scanned = open();
    assert_eq!(scanned.clean_stop(), Some(BrokerEpoch(7)));
    assert_eq!(read_all(&scanned.recover().unwrap().logs[0].0).unwrap(), read_all(&log).unwrap());
}
