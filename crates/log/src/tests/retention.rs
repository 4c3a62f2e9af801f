//! The log's start, retention, and rolling by age.

use highwater_common::EpochEnd;

use super::*;

fn timed(time: i64) -> ValidBatch {
    valid(builder(Codec::None, &[time, time], b"v").finish())
}

/// A segment of four batches for each time.
fn with_segments(times: &[i64]) -> Node {
    let mut node = Node::with_batches(0);
    for &time in times.iter().flat_map(|time| [time; 4]) {
        node.offer(timed(time)).unwrap();
    }
    node
}

#[test]
fn time_retention_takes_the_oldest_expired_segments_below_the_high_watermark() {
    let mut node = with_segments(&[100, 300, 200]);
    node.configure(|config| config.retention_ms = Some(1000));
    let mut start = |now, high_watermark| node.log.retention_start(Timestamp(now), Offset(high_watermark)).0;
    assert_eq!([start(1100, 24), start(1101, 24), start(1201, 24), start(1301, 24)], [0, 8, 8, 24]);
    assert_eq!([start(1301, 23), start(1301, 7)], [16, 0]);
    node.configure(|config| config.deletes = false);
    assert_eq!(node.log.retention_start(NOW, Offset(24)), Offset(0));
}

#[test]
fn size_retention_leaves_at_least_the_limit() {
    let mut node = with_segments(&[5, 5, 5]);
    for (limit, start) in [(8 * BATCH + 1, 0), (8 * BATCH, 8), (1, 16), (0, 24)] {
        node.configure(|config| config.retention_bytes = Some(limit as u64));
        assert_eq!(node.log.retention_start(NOW, Offset(24)), Offset(start));
    }
}

#[test]
fn records_without_timestamps_age_by_the_brokers_clock_also_across_a_stop() {
    let mut node = with_segments(&[-1]);
    node.stop_cleanly().unwrap();
    node.reopen();
    node.configure(|config| config.retention_ms = Some(60_000));
    assert_eq!([1, 2].map(|minutes| node.log.retention_start(minutes_later(minutes), Offset(8)).0), [0, 8]);
}

#[test]
fn a_start_inside_a_batch_hides_its_first_records_from_a_search() {
    let mut node = Node::with_batches(0);
    for times in [[10, 90], [80, 20], [30, 25]] {
        node.offer(valid(builder(Codec::None, &times, b"v").finish())).unwrap();
    }
    node.log.advance_start(Offset(3));
    let find = |target| node.log.plan_time_search(target, Offset(6)).run().unwrap().unwrap().offset.0;
    assert_eq!([find(TimeTarget::AtOrAfter(Timestamp(0))), find(TimeTarget::Greatest)], [3, 4]);
    assert_eq!((node.log.durable_start(), node.log.needs_trim()), (Offset(0), true));
}

#[test]
fn a_read_goes_on_from_a_segment_that_is_trimmed_under_it() {
    let mut node = Node::stopped_with_batches(12);
    let plan = node.log.plan_read(Offset(2), Offset(24), BATCH, true).unwrap();
    node.trim_to(17).unwrap();
    assert_eq!((node.bases(), node.names(FOLDER, ".hwindex").len()), (vec![16], 1));
    assert_eq!(bytes_of(&plan.resolve_checked(Wait::Yes, NOW).unwrap().unwrap()).unwrap(), stored(plain(), 2, 1));
}

#[test]
fn producers_and_epochs_outlive_all_their_records_and_a_power_cut() {
    let mut node = Node::with_batches(1);
    node.log.append_as_leader(sequenced(9, 0, 0), LeaderEpoch(3), NOW).unwrap();
    node.trim_to(4).unwrap();
    node.disk.cut_power();
    node.reopen();
    assert_eq!((node.bases(), node.log.start(), node.log.end()), (vec![], Offset(4), Offset(4)));
    assert_eq!(node.log.last_epoch(), Some(LeaderEpoch(3)));
    assert_eq!(node.log.end_of_epoch(LeaderEpoch(2)), Some(EpochEnd { epoch: EPOCH, end: Offset(2) }));
    let mut offer = |sequence| node.log.append_as_leader(sequenced(9, 0, sequence), LeaderEpoch(3), NOW);
    assert_eq!(offer(0), Ok(Appended { base: Offset(2), next: Offset(4), duplicate: true }));
    assert_eq!(offer(4), Err(AppendError::OutOfOrderSequence { expected: 2, found: 4 }));
    assert_eq!(offer(2).unwrap().base, Offset(4));
    // A leader that lacks even what is gone here takes the start back, and the epoch with it.
    node.log.truncate_to(Offset(2)).unwrap();
    assert_eq!((node.log.start(), node.log.end(), node.log.last_epoch()), (Offset(2), Offset(2), Some(EPOCH)));
}

#[test]
fn the_history_of_epochs_whose_records_are_gone_is_bounded() {
    let mut node = Node::with_batches(0);
    for epoch in 0..300 {
        node.log.append_as_leader(plain(), LeaderEpoch(epoch), NOW).unwrap();
    }
    node.trim_to(600).unwrap();
    assert_eq!((node.log.epochs().len(), node.log.last_epoch(), node.bases()), (65, Some(LeaderEpoch(299)), vec![]));
}

#[test]
fn a_follower_that_restarts_inside_a_batch_takes_all_of_it() {
    let mut node = Node::with_batches(0);
    node.log.restart_at(Offset(11)).unwrap();
    let batches = [stored(plain(), 10, 1), stored(plain(), 12, 1)].concat();
    assert!(node.log.append_as_follower(&stored(plain(), 8, 1), EPOCH, NOW).is_err());
    node.log.append_as_follower(&batches, EPOCH, NOW).unwrap();
    node.reopen();
    assert_eq!((node.log.start(), node.log.end(), read_all(&node.log).unwrap()), (Offset(11), Offset(14), batches));
}

#[test]
fn a_follower_that_restarts_after_an_epoch_keeps_it_with_no_record() {
    let (mut node, last) = (Node::with_batches(2), EpochEnd { epoch: LeaderEpoch(4), end: Offset(11) });
    node.log.restart_after(last).unwrap();
    node.disk.cut_power();
    node.reopen();
    assert_eq!((node.log.epochs().collect::<Vec<_>>(), node.log.last_epoch()), (vec![last], Some(last.epoch)));
    node.log
        .append_as_follower(&[stored(plain(), 10, 4), stored(plain(), 12, 5)].concat(), LeaderEpoch(5), NOW)
        .unwrap();
    node.reopen();
    assert_eq!(node.log.end_of_epoch(last.epoch), Some(EpochEnd { end: Offset(12), ..last }));
}

#[test]
fn a_crash_in_a_trim_leaves_the_old_start_or_the_new_with_all_after_it() {
    let setup = |disk: &SimDisk| {
        let mut node = Node::open(disk).unwrap();
        node.append(14);
        node.keep_up();
        node
    };
    at_every_step(
        setup,
        |node| node.trim_to(19).is_ok(),
        |node| {
            let is_trimmed = node.log.start() == Offset(19);
            let (bases, batches) = if is_trimmed { (vec![16, 24], 5) } else { (vec![0, 8, 16, 24], 14) };
            assert_eq!((node.bases(), read_all(&node.log).unwrap().len()), (bases, batches * BATCH));
            assert_eq!(node.dir.unsaved_bytes(), 0, "the checkpoint is of no use any more");
            is_trimmed
        },
    );
}

#[test]
fn a_segment_rolls_at_its_age_and_says_so_first() {
    let mut node = Node::with_batches(1);
    node.configure(|config| config.segment_ms = 60_000);
    for (now, rolls) in [(Timestamp(NOW.0 + 59_999), false), (minutes_later(1), true), (minutes_later(1), false)] {
        assert_eq!(node.log.append_may_wait_at(BATCH, now), rolls);
        node.log.append_as_leader(plain(), EPOCH, now).unwrap();
    }
    assert_eq!(node.bases(), [0, 4]);
}

#[test]
fn jitter_spreads_the_rolls_of_partitions_the_same_way_each_time() {
    let ages = || {
        let dir = Node::with_batches(0).dir;
        let config = Arc::new(TopicConfig { segment_ms: 1000, segment_jitter_ms: 200, ..TopicConfig::default() });
        let age = |index| {
            let mut log = dir.new_log(partition(index), "orders".into(), Arc::clone(&config));
            log.append_as_leader(plain(), EPOCH, NOW).unwrap();
            (0..=1000).find(|age| log.append_may_wait_at(BATCH, Timestamp(NOW.0 + age))).unwrap()
        };
        (0..20).map(age).collect::<Vec<_>>()
    };
    let (least, most) = (ages().into_iter().min().unwrap(), ages().into_iter().max().unwrap());
    assert!(ages() == ages() && least > 800 && most - least > 100, "{:?}", ages());
}

#[test]
fn a_compacted_log_closes_its_segment_at_the_lag_without_an_append() {
    let mut node = Node::with_batches(1);
    node.configure(|config| (config.compacts, config.max_compaction_lag_ms) = (true, 60_000));
    node.log.expire(minutes_later(1));
    node.keep_up();
    assert!(node.log.segment_infos().all(|segment| segment.is_closed));
    node.append(1);
    assert_eq!(node.bases(), [0, 2]);
}
